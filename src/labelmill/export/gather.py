"""Collecting the cards and notes that the readers left in scratch files."""

from collections.abc import Iterable

import msgspec

from labelmill.export import identity
from labelmill.export.job import Job
from labelmill.export.spool import Card, Spooled, file_identity
from labelmill.model import codes
from labelmill.model.limits import MAX_JSON_BYTES
from labelmill.model.notes import Notes
from labelmill.model.text import plural


def gather(
    job: Job, spooled: Iterable[str], noted: Iterable[str]
) -> tuple[list[Card], Notes, set[str]]:
    notes, arrived = Notes(list(job.findings)), Notes()
    each = job.scratch.folder.each
    for data in each(lambda url: job.storage.read(url, MAX_JSON_BYTES), noted):
        notes.extend(msgspec.msgpack.decode(data, type=Notes))
    cards: list[Card] = []
    names: set[str] = set()
    for spool in each(lambda name: job.scratch.get(name, Spooled), spooled):
        cards += spool.cards
        names.update(spool.names)
        arrived.extend(spool.notes)
    _account_for_steps(notes, arrived)
    notes.findings += arrived.findings
    cards = identity.once_each(cards, notes.findings)
    claimed = {card.file for card in cards} if notes.unlabelled else set()
    for image in set(notes.unlabelled):
        if file_identity(image.root, image.path) not in claimed:
            notes.reject(codes.IMAGE_UNLABELLED.at(image.where, "it has no label file", images=1))
    return cards, notes, names


def _account_for_steps(notes: Notes, arrived: Notes) -> None:
    """A user's own step may have dropped or added samples and objects since they were read."""
    images = notes.images - sum(f.images for f in notes.findings) - arrived.images
    objects = notes.objects - sum(f.objects for f in notes.findings) - arrived.objects
    notes.images -= min(images, 0)
    notes.objects -= min(objects, 0)
    images, objects = max(images, 0), max(objects, 0)
    if images or objects:
        message = f"{plural(images, 'image')} and {plural(objects, 'object')} were dropped"
        notes.findings.append(
            codes.STEP_DROPPED.at("pipeline", message, images=images, objects=objects)
        )

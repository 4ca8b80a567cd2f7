"""Collecting the cards and notes that the readers left in scratch files."""

from collections.abc import Iterable

import msgspec

from labelmill.export import identity
from labelmill.export.job import Job
from labelmill.export.stage import SampleSummary, StagedBatch, file_identity
from labelmill.model import codes
from labelmill.model.limits import MAX_JSON_BYTES
from labelmill.model.read_log import ReadLog
from labelmill.model.text import plural


def gather(
    job: Job, staged: Iterable[str], noted: Iterable[str]
) -> tuple[list[SampleSummary], ReadLog, set[str]]:
    log, arrived = ReadLog(list(job.findings)), ReadLog()
    each = job.scratch.folder.each
    for data in each(lambda url: job.storage.read(url, MAX_JSON_BYTES), noted):
        log.extend(msgspec.msgpack.decode(data, type=ReadLog))
    summaries: list[SampleSummary] = []
    names: set[str] = set()
    for spool in each(lambda name: job.scratch.get(name, StagedBatch), staged):
        summaries += spool.summaries
        names.update(spool.names)
        arrived.extend(spool.log)
    _account_for_steps(log, arrived)
    log.findings += arrived.findings
    summaries = identity.once_each(summaries, log.findings)
    claimed = {summary.file for summary in summaries} if log.unlabelled else set()
    for image in set(log.unlabelled):
        if file_identity(image.root, image.path) not in claimed:
            log.reject(codes.IMAGE_UNLABELLED.at(image.place, "it has no label file", images=1))
    return summaries, log, names


def _account_for_steps(log: ReadLog, arrived: ReadLog) -> None:
    """A user's own step may have dropped or added samples and objects since they were read."""
    images = log.images - sum(f.images for f in log.findings) - arrived.images
    objects = log.objects - sum(f.objects for f in log.findings) - arrived.objects
    log.images -= min(images, 0)
    log.objects -= min(objects, 0)
    images, objects = max(images, 0), max(objects, 0)
    if images or objects:
        message = f"{plural(images, 'image')} and {plural(objects, 'object')} were dropped"
        log.findings.append(
            codes.STEP_DROPPED.at("pipeline", message, images=images, objects=objects)
        )

"""The one rule for an image file that several samples claim."""

from itertools import islice

import numpy as np

from labelmill.model import codes
from labelmill.model.fingerprint import sample_digest
from labelmill.model.schema import Sample
from labelmill.model.text import list_briefly
from labelmill.samples import slots
from labelmill.samples.job import ReadJob
from labelmill.samples.notes import Findings
from labelmill.samples.slots import Slot
from labelmill.samples.stage import SAMPLES_PER_BATCH, store_candidates
from labelmill.storage.tables import Table, group_numbers, in_blocks, joined, repeats, rows_of

_PRECEDENCE = {"train": 0, "val": 1, None: 2, "test": 3}


def once_each(candidates: Table, job: ReadJob, findings: Findings) -> Table:
    """Keep at most one sample of each image file, whichever worker read it."""
    stays, added = np.ones(len(candidates), bool), []
    for groups in in_blocks(repeats(group_numbers(candidates["file"])), SAMPLES_PER_BATCH):
        positions, merged = np.concatenate(groups), []
        loaded = slots.load(Sample, rows_of(Slot, candidates.take(positions)), job.scratch)
        stays[positions] = False
        for group in groups:
            claims = sorted(zip(islice(loaded, len(group)), group, strict=True), key=_rank)
            samples = [sample for sample, _ in claims]
            if samples[0].image.span and len(set(map(sample_digest, samples))) > 1:
                merged.append(_join(samples, findings))
            else:
                stays[claims[0][1]] = _first_wins(samples, job, findings)
        added += [store_candidates(merged, job)] if merged else []
    return candidates if stays.all() else joined([candidates.filter(stays), *added])


def _rank(claim: tuple[Sample, object]) -> tuple[object, ...]:
    """The closest match wins, then the one in train, then one that has objects."""
    sample, place = claim[0], str(claim[0].place_of())
    precedence = sample.image.match_distance, _PRECEDENCE[sample.split], not sample.objects
    return precedence, len(place), place, sample_digest(sample), sample.key, sample.source


def _first_wins(samples: list[Sample], job: ReadJob, findings: Findings) -> bool:
    first, distance = samples[0], samples[0].image.match_distance
    # Across splits or files, there is a reason to prefer one. Within one file there is none.
    rivals = [
        other
        for other in samples
        if (other.place_of().file, other.split) == (first.place_of().file, first.split)
        and (other.image.match_distance, bool(other.objects)) == (distance, True)
    ]
    if len(set(map(sample_digest, rivals))) > 1:
        places = list_briefly(str(rival.place_of()) for rival in rivals)
        for each in samples:
            message = f"{each.key} has different labels in {places}, and nothing tells which fit"
            where, objects = each.place_of(), len(each.objects)
            findings.append(codes.LABELS_CONFLICT.at(where, message, images=1, objects=objects))
        return False
    for other in samples[1:]:
        if distance < other.image.match_distance:
            kind = codes.IMAGE_MISSING
            message = f"no image of its own: {other.key} belongs to {first.place_of()}"
        else:
            kind = codes.IMAGE_REPEATED
            split = f", in {first.split}" if first.split != other.split and first.split else ""
            message = f"{other.key} is written with the labels of {first.place_of()}{split}"
            if split and other.split and job.command == "check":
                leak = f"{other.key} is in {other.split} here, and in {first.split} too"
                findings.append(codes.SPLIT_LEAK.at(other.place_of(), leak))
        findings.append(kind.at(other.place_of(), message, images=1, objects=len(other.objects)))
    return True


def _join(samples: list[Sample], findings: Findings) -> Sample:
    """Some scripts write one record a box, each with the whole image."""
    first, objects = samples[0], list(samples[0].objects)
    seen = {(item.name, item.box) for item in objects}
    for other in samples[1:]:
        new = [item for item in other.objects if (item.name, item.box) not in seen]
        seen.update((item.name, item.box) for item in new)
        objects += new
        message, again = f"it has the image of {first.place}", len(other.objects) - len(new)
        findings.append(codes.RECORDS_JOINED.at(other.place, message, images=1, objects=again))
    return first.replace(objects=tuple(objects))

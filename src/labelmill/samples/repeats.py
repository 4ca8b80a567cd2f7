"""The one rule for an image that several samples claim."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice

import numpy as np
from msgspec import structs

from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.text import list_briefly
from labelmill.samples.job import ReadJob
from labelmill.samples.stage import SAMPLES_PER_BATCH, SampleSummary, load_staged, store_samples
from labelmill.storage.hashed import hashes, is_repeated, repeats
from labelmill.storage.spill import Positions, SpillList, Taken, fetch, spill_sorted

_PRECEDENCE = {"train": 0, "val": 1, None: 2, "test": 3}


def once_each(
    summaries: Iterable[SampleSummary], job: ReadJob, findings: list[Finding]
) -> Sequence[SampleSummary]:
    """At most one sample an image file, in an order that does not depend on who read what."""
    ordered = spill_sorted(SampleSummary, summaries, _order)
    files = hashes(summary.file for summary in ordered)
    is_shared = is_repeated(files)
    if not is_shared.any():
        return ordered
    kept, scattered = SpillList[SampleSummary](SampleSummary), []
    for group in _claims(ordered, files):
        if len(group) > 1 and group[0].image.span and len({each.digest for each in group}) > 1:
            scattered.append(group)
        else:
            kept.extend(_settle(group, job, findings))
        if len(scattered) == SAMPLES_PER_BATCH:
            kept.extend(_join(scattered, job, findings))
            scattered = []
    kept.extend(_join(scattered, job, findings) if scattered else ())
    alone = Taken(ordered, np.flatnonzero(~is_shared))
    settled = spill_sorted(SampleSummary, kept, _order)
    return SpillList(SampleSummary, heapq.merge(alone, settled, key=_order))


def _order(summary: SampleSummary) -> tuple[str, str, str]:
    return summary.key, summary.source, str(summary.place)


def _claims(summaries: Sequence[SampleSummary], files: Positions) -> Iterator[list[SampleSummary]]:
    """Those of each file that has several, the best first."""
    for positions in repeats(files):
        alike = sorted(fetch(summaries, positions), key=lambda each: (each.file, _rank(each)))
        yield from (list(group) for _, group in groupby(alike, lambda each: each.file))


def _rank(summary: SampleSummary) -> tuple[object, ...]:
    """The closest match wins, then the one in train, then one that has objects."""
    place, split = str(summary.place), _PRECEDENCE[summary.split]
    return (
        summary.image.match_distance,
        split,
        not summary.objects,
        len(place),
        place,
        summary.digest,
    )


def _settle(
    group: list[SampleSummary], job: ReadJob, findings: list[Finding]
) -> list[SampleSummary]:
    first, distance = group[0], group[0].image.match_distance
    # Across splits or files, there is a reason to prefer one. Within one file there is none.
    rivals = [
        other
        for other in group
        if (other.place.file, other.split) == (first.place.file, first.split)
        and (other.image.match_distance, bool(other.objects)) == (distance, True)
    ]
    if len({rival.digest for rival in rivals}) > 1:
        places = list_briefly(str(rival.place) for rival in rivals)
        for each in group:
            message = f"{each.key} has different labels in {places}, and nothing tells which fit"
            findings.append(
                codes.LABELS_CONFLICT.at(each.place, message, images=1, objects=each.objects)
            )
        return []
    for other in group[1:]:
        if distance < other.image.match_distance:
            kind = codes.IMAGE_MISSING
            message = f"no image of its own: {other.key} belongs to {first.place}"
        else:
            kind = codes.IMAGE_REPEATED
            split = f", in {first.split}" if first.split != other.split and first.split else ""
            message = f"{other.key} is written with the labels of {first.place}{split}"
            if split and other.split and job.command == "check":
                leak = f"{other.key} is in {other.split} here, and in {first.split} too"
                findings.append(codes.SPLIT_LEAK.at(other.place, leak))
        findings.append(kind.at(other.place, message, images=1, objects=other.objects))
    return [first]


def _join(
    groups: list[list[SampleSummary]], job: ReadJob, findings: list[Finding]
) -> list[SampleSummary]:
    """Some scripts write one record a box, each with the whole image."""
    loaded = load_staged([summary.slot for group in groups for summary in group], job.scratch)
    joined = []
    for group in groups:
        first, *others = islice(loaded, len(group))
        objects = list(first.objects)
        seen = {(item.name, item.box) for item in objects}
        for other in others:
            new = [item for item in other.objects if (item.name, item.box) not in seen]
            seen.update((item.name, item.box) for item in new)
            objects += new
            message, again = f"it has the image of {first.place}", len(other.objects) - len(new)
            findings.append(codes.RECORDS_JOINED.at(other.place, message, images=1, objects=again))
        joined.append(structs.replace(first, objects=tuple(objects)))
    return store_samples(joined, job)

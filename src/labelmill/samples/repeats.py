"""The one rule for an image that several samples claim."""

from collections import defaultdict
from itertools import islice

from msgspec import structs

from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.text import list_briefly
from labelmill.samples.job import ReadJob
from labelmill.samples.stage import SAMPLES_PER_BATCH, SampleSummary, load_staged, store_samples

_PRECEDENCE = {"train": 0, "val": 1, None: 2, "test": 3}


def once_each(
    summaries: list[SampleSummary], job: ReadJob, findings: list[Finding]
) -> list[SampleSummary]:
    """At most one sample an image file, in an order that does not depend on who read what."""
    claims = defaultdict(list)
    for summary in summaries:
        claims[summary.file].append(summary)
    kept = [group[0] for group in claims.values() if len(group) == 1]
    scattered = []
    for group in (sorted(group, key=_rank) for group in claims.values() if len(group) > 1):
        if group[0].image.span and len({summary.digest for summary in group}) > 1:
            scattered.append(group)
        else:
            kept += _settle(group, job, findings)
    for start in range(0, len(scattered), SAMPLES_PER_BATCH):
        kept += _join(scattered[start : start + SAMPLES_PER_BATCH], job, findings)
    return sorted(kept, key=lambda summary: (summary.key, summary.source, str(summary.place)))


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
            message, repeats = f"it has the image of {first.place}", len(other.objects) - len(new)
            findings.append(
                codes.RECORDS_JOINED.at(other.place, message, images=1, objects=repeats)
            )
        joined.append(structs.replace(first, objects=tuple(objects)))
    return store_samples(joined, job)

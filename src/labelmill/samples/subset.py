"""Options that choose among the images. A seeded rank decides, and earlier choices stand."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from labelmill.formats.sources import paths
from labelmill.model import codes
from labelmill.model.findings import Finding, FindingType
from labelmill.model.schema import SPLITS, ImageRef
from labelmill.model.text import list_briefly
from labelmill.samples.job import ReadJob
from labelmill.samples.stage import SampleSummary
from labelmill.samples.twins import identical_files, no_contents
from labelmill.storage.hashed import as_array, hashes, repeats
from labelmill.storage.spill import Positions, SpillList, Taken

Summaries = Sequence[SampleSummary]
_Dropped = Iterable[tuple[int, str]]
"""Positions, each with what to say of that image after its key."""


def choose_images(
    job: ReadJob, summaries: Summaries, is_written: NDArray[np.bool_], findings: list[Finding]
) -> Summaries:
    """`is_written` tells those that the previous export holds."""
    settings, positions, kept = job.settings, np.arange(len(summaries)), summaries

    def ranked() -> Positions:
        keys = (f"sample {settings.seed} {summary.key}".encode() for summary in kept)
        digests = (hashlib.blake2b(key, digest_size=8).digest() for key in keys)
        ranks = np.fromiter(map(int.from_bytes, digests), np.uint64)
        return np.lexsort((ranks, ~is_written[positions]))

    def leave_out(kind: FindingType, dropped: _Dropped) -> None:
        nonlocal positions, kept
        stays = np.ones(len(kept), bool)
        for n, why in dropped:
            stays[n], gone = False, kept[n]
            findings.append(
                kind.at(gone.place, f"{gone.key} {why}", images=1, objects=gone.objects)
            )
        kept = Taken(summaries, positions := positions[stays])

    if job.excluded:
        listed = _excluded(kept, job.excluded, findings)
        leave_out(codes.IMAGE_EXCLUDED, ((n, "is listed") for n in listed))
    if settings.dedupe:
        leave_out(codes.DUPLICATE_DROPPED, _copies(kept, is_written[positions], job))
    if amount := settings.sample:
        share = max(round(amount.amount * len(kept) / 100), 1)
        size, order = share if amount.is_percent else amount.allows(0), ranked()
        earlier = int(is_written[positions].sum())
        is_chosen = _sample(Taken(kept, order), earlier, size, settings.max_background)
        leave_out(codes.IMAGE_UNSAMPLED, ((n, "is not drawn") for n in np.sort(order[~is_chosen])))
    if (background := settings.max_background) is not None:
        order = ranked()
        empty = order[np.array([not summary.classes for summary in kept], bool)[order]]
        most = int(round((len(kept) - len(empty)) * background / (1 - background), 6))
        leave_out(codes.BACKGROUND_CAPPED, ((n, "has no object") for n in empty[most:]))
    return kept


def chooses_images(job: ReadJob) -> bool:
    settings = job.settings
    return (
        bool(job.excluded or settings.dedupe or settings.sample)
        or settings.max_background is not None
    )


def _endings(path: str) -> list[str]:
    parts = paths.foreign_parts(paths.folded(path))
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _excluded(summaries: Summaries, lines: Collection[str], findings: list[Finding]) -> list[int]:
    """A line is the end of an image's path, with or without its extension, or ends in that path."""
    whole, ends = (defaultdict[str, list[str]](list) for _ in range(2))
    for line in lines:
        for number, ending in enumerate(_endings(line)):
            (ends if number else whole)[ending].append(line)
    listed, unused = [], set(lines)
    for position, summary in enumerate(summaries):
        keys = {summary.key, summary.window.of if summary.window else summary.key}
        own = [e for key in keys for e in _endings(f"{summary.source}/{key}")]
        own += map(paths.without_suffix, list(own))
        found = [line for ending in own for line in whole.get(ending, [])]
        found += [line for key in keys for line in ends.get(paths.folded(key), ())]
        listed += [position] if found else []
        unused.difference_update(found)
    if unused:
        message = f"no image is {list_briefly(sorted(unused))}"
        findings.append(codes.EXCLUDE_UNUSED.at("--exclude", message, count=len(unused)))
    return listed


def _copies(summaries: Summaries, is_written: NDArray[np.bool_], job: ReadJob) -> _Dropped:
    """The one that was written before stays, else one with objects, else the one in train."""
    images = SpillList[ImageRef](ImageRef, (summary.image for summary in summaries))
    names = identical_files(images, no_contents(len(images)), job.storage)
    copies = np.flatnonzero(names)
    corners = (
        each.window and (each.window.left, each.window.top) for each in Taken(summaries, copies)
    )

    def precedence(n: int) -> tuple[object, ...]:
        summary = summaries[n]
        split = SPLITS.index(summary.split) if summary.split in SPLITS else 0
        return not is_written[n], not summary.objects, split, len(summary.key), summary.key

    for group in repeats(hashes(zip(as_array(names[copies]), corners, strict=True))):
        first, *rest = sorted(copies[group].tolist(), key=precedence)
        yield from ((n, f"is the same image as {summaries[first].key}") for n in rest)


def _sample(
    ranked: Summaries, earlier: int, size: int, background: float | None
) -> NDArray[np.bool_]:
    """Each class, the rarest first, and each split gets an image before any gets more.

    The first `earlier` were written before.
    """
    is_chosen, covered = np.zeros(len(ranked), bool), set[tuple[str, object]]()
    left, room = size, size if background is None else int(round(size * background, 6))

    def signs(summary: SampleSummary) -> list[tuple[str, object]]:
        return [*(("class", name) for name in summary.learnable), ("split", summary.split)]

    def take(candidates: range) -> None:
        nonlocal left, room
        for n, summary in zip(candidates, Taken(ranked, candidates), strict=True):
            if not left:
                return
            if not is_chosen[n] and (summary.classes or room):
                is_chosen[n], left, room = True, left - 1, room - (not summary.classes)
                covered.update(signs(summary))

    take(range(earlier if earlier <= size else 0))
    first, counts = dict[tuple[str, object], int](), Counter[tuple[str, object]]()
    for n, summary in enumerate(ranked):
        counts.update(own := signs(summary))
        for sign in own if summary.classes else ():
            first.setdefault(sign, n)
    for sign in sorted(first, key=lambda sign: (counts[sign], str(sign))):
        if sign not in covered:
            take(range(first[sign], first[sign] + 1))
    take(range(len(ranked)))
    return is_chosen

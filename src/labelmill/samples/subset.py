"""Options that choose among the images. A seeded rank decides, and earlier choices stand.

The tables here have the columns that Candidate and ImageRow share.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from msgspec import Struct
from pyarrow import compute as pc

from labelmill.formats.sources import paths
from labelmill.formats.sources.source import Source
from labelmill.model import codes
from labelmill.model.findings import FindingType
from labelmill.model.options import Settings
from labelmill.model.schema import SPLITS, Place
from labelmill.samples.duplicates import identical_images
from labelmill.samples.notes import Findings
from labelmill.storage.tables import (
    Column,
    Flags,
    Positions,
    Table,
    as_text,
    distinct,
    flags_of,
    group_numbers,
    joined,
    repeats,
    rows_of,
    values_of,
)

_LISTED = "is listed"
Written = Callable[[Table], Column]
"""It gives each row's split in the previous export, or null if that does not hold the image."""


class _Image(Struct, gc=False):
    key: str
    source: str
    place: Place
    split: str | None
    objects: int


def none_written(images: Table) -> Column:
    return pa.nulls(len(images), pa.string())


@dataclass
class Subset:
    images: Table
    settings: Settings
    findings: Findings
    written: Written

    def exclude(self, lines: Collection[str]) -> set[str]:
        """Leave out the images that these lines name, and return the lines that name none.

        A line is the end of an image's path, with or without its extension, or ends in that path.
        Of the images that a line fits, it names those with which it shares the longest path.
        """
        whole, ends = (defaultdict[str, list[str]](list) for _ in range(2))
        for line in lines:
            for number, ending in enumerate(_endings(line)):
                (ends if number else whole)[ending].append(line)
        # For each line, the images that it names, by the length of the path that they share.
        named = defaultdict[str, dict[int, list[int]]](dict)
        sources = set(map(paths.folded, distinct(self.images["source"]))) if lines else set()
        names = zip(*(values_of(self.images[name]) for name in ("source", "key")), strict=True)
        for position, (source, key) in enumerate(names if lines else ()):
            own = _endings(f"{source}/{key}")
            for ending in (*own, *map(paths.without_suffix, own)):
                for line in whole.get(ending, ()):
                    named[line].setdefault(len(line), []).append(position)
            for ending in (own[0], paths.folded(key)):
                for line in ends.get(ending, ()):
                    # Where sources share file names, night/a.jpg is not the a.jpg of day.
                    folder = paths.name_of(_endings(line)[0].removesuffix(ending).rstrip("/"))
                    if ending == own[0] or folder not in sources:
                        named[line].setdefault(len(ending), []).append(position)
        listed = sorted({n for found in named.values() for n in found[max(found)]})
        unused = set(lines) - named.keys()
        self._leave_out(codes.IMAGE_EXCLUDED, listed, [_LISTED] * len(listed))
        return unused

    def leave_out_incomplete(self) -> None:
        """An image that has lost an annotation would teach that object as background."""
        rejected = Findings(self.findings.with_effect("rejected"))
        places = {
            Place(f.place.file, f.place.entry) for f in rejected if f.objects and not f.images
        }
        if places:
            rows = rows_of(_Image, self.images.select(_Image.__struct_fields__))
            found = [position for position, row in enumerate(rows) if row.place in places]
            self._leave_out(codes.IMAGE_INCOMPLETE, found, ["lacks an object"] * len(found))

    def sample(self, size: int) -> None:
        """Each split, and then each class from the rarest, gets an image before any gets more."""
        ranked, written = self._ranked()
        earlier = len(written) - written.null_count
        splits = pc.coalesce(as_text(self.images["split"]), written).take(ranked)
        is_empty, share = self._are_empty()[ranked], self.settings.max_background
        is_chosen = np.zeros(len(ranked), bool)
        room = size if share is None else int(round(size * share, 6))

        def take(wanted: Positions) -> None:
            wanted = wanted[~is_chosen[wanted]]
            fits = is_empty[wanted].cumsum() <= room - is_empty[is_chosen].sum()
            is_chosen[wanted[fits | ~is_empty[wanted]][: size - is_chosen.sum()]] = True

        take(np.arange(earlier if earlier <= size else 0))
        for stratum in _strata(splits, self.images["learnable"].take(ranked)):
            if not is_chosen[stratum].any():
                take(stratum[~is_empty[stratum]][:1])
        take(np.arange(len(ranked)))
        dropped = ranked[~is_chosen]
        self._leave_out(codes.IMAGE_UNSAMPLED, dropped, ["is not drawn"] * len(dropped))

    def dedupe(self) -> None:
        """The copy that was written before stays, else one with objects, else the one in train."""
        is_written = flags_of(self.written(self.images).is_valid())
        dropped, reasons = list[int](), list[str]()

        def precedence(pair: tuple[int, _Image]) -> tuple[object, ...]:
            n, image = pair
            split = SPLITS.index(image.split) if image.split in SPLITS else 0
            return not is_written[n], not image.objects, split, len(image.key), image.key

        groups = list(repeats(identical_images(self.images)))
        rows = rows_of(_Image, self.images.take(np.concatenate(groups))) if groups else iter(())
        for group in groups:
            (_, first), *rest = sorted(zip(group.tolist(), rows, strict=False), key=precedence)
            dropped += [n for n, _ in rest]
            reasons += [f"is the same image as {first.key}"] * len(rest)
        self._leave_out(codes.DUPLICATE_DROPPED, dropped, reasons)

    def cap_background(self, share: float) -> None:
        ranked, _ = self._ranked()
        empty = ranked[self._are_empty()[ranked]]
        dropped = empty[int(round((len(ranked) - len(empty)) * share / (1 - share), 6)) :]
        self._leave_out(codes.BACKGROUND_CAPPED, dropped, ["has no object"] * len(dropped))

    def _ranked(self) -> tuple[Positions, Column]:
        """Returns the positions with the written images first, and each image's earlier split."""
        self.images = joined([self.images], ("key", "source", "place"))
        keys = (f"sample {self.settings.seed} {key}" for key in values_of(self.images["key"]))
        digests = (hashlib.blake2b(key.encode(), digest_size=8).digest() for key in keys)
        ranks = np.fromiter(map(int.from_bytes, digests), np.uint64)
        written = self.written(self.images)
        return np.lexsort((ranks, flags_of(written.is_null()))), written

    def _are_empty(self) -> Flags:
        return flags_of(pc.equal(pc.list_value_length(self.images["classes"]), 0))

    def _leave_out(
        self, kind: FindingType, positions: Positions | list[int], reasons: Iterable[str]
    ) -> None:
        if len(positions):
            rows = rows_of(_Image, self.images.select(_Image.__struct_fields__).take(positions))
            self.findings.extend(
                kind.at(row.place, f"{row.key} {reason}", images=1, objects=row.objects)
                for row, reason in zip(rows, reasons, strict=True)
            )
            self.images = self.images.take(np.delete(np.arange(len(self.images)), positions))


def excluded_images(findings: Findings, sources: Sequence[Source]) -> Iterator[str]:
    """Name each image that --exclude has left out, by its source and its path there."""
    for finding in Findings(findings.having(code=[codes.IMAGE_EXCLUDED.code])):
        own = (s.name for s in sources if s.prefix and finding.place.file.startswith(s.prefix))
        yield paths.join(next(own, ""), finding.message.removesuffix(f" {_LISTED}"))


def _endings(path: str) -> list[str]:
    parts = paths.foreign_parts(paths.folded(path))
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _strata(splits: Column, classes: Column) -> Iterator[Positions]:
    """Yield the positions of each split's images, train first, and then of each class's."""
    for split in SPLITS:
        yield np.flatnonzero(flags_of(pc.equal(splits, split)))
    names, holders = as_text(pc.list_flatten(classes)), np.array(pc.list_parent_indices(classes))
    numbers = group_numbers(names)
    members = np.split(numbers.argsort(kind="stable"), np.bincount(numbers).cumsum())[:-1]
    for own in sorted(members, key=lambda own: (len(own), names[own[0]].as_py())):
        yield holders[own]

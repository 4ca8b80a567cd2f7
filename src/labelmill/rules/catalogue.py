"""The images that a report lists, those that need attention first.

The order does not depend on how the work was shared.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec import Struct, json
from pyarrow import compute as pc

from labelmill.model.findings import Finding, FindingGroup, Severity
from labelmill.model.schema import UNSPLIT, Place
from labelmill.rules.predictions.result import LIKELY, Suspect
from labelmill.samples.notes import Findings
from labelmill.storage.tables import (
    Positions,
    Table,
    as_text,
    components,
    flags_of,
    group_numbers,
    in_blocks,
    occurrences,
    rows_of,
    to_column,
    values_of,
)

MOST_LISTED = 150_000
_MOST_DESCRIBED, _FINDINGS_PER_IMAGE, _FINDINGS_PER_BLOCK = 5000, 10, 200_000
# So many cases of each kind come before the first image of each class and split.
_FIRST_CASES = 24
_CLASSES_SERVED, _IMAGES_PER_CLASS = 150, 3
# An image's rank is its tier, and then its place in the queue that gave it that tier.
_TIER = 1 << 32
_FIRST, _REPRESENTATIVE, _FAULTY, _NOTED, _ORDINARY = range(0, 5 * _TIER, _TIER)

Pairs = Mapping[tuple[str, str], tuple[int, int]]
"""The rows of a duplicate and its original, by their finding's code and place."""


class Entry(Struct, array_like=True, gc=False):
    key: str
    exclude: str
    """The line that names it for --exclude."""
    split: str
    width: int
    height: int
    classes: list[str]
    counts: list[int]
    """The number of objects of each of `classes`."""
    kinds: list[tuple[str, Severity]]
    """The code and severity of each kind of finding that it has."""
    findings: list[Finding]
    """Only the first few images have these, and only their first few."""
    group: int | None
    """The number of its group of duplicates."""
    is_duplicate: bool
    """Whether it repeats an earlier image of its group."""
    suspect: int | None
    """Its position in the result's suspects."""


class Catalogue(Struct):
    entries: list[Entry] = []
    duplicate_groups: int = 0
    """The number in the whole dataset, listed or not."""


def label_place(place: Place) -> str:
    """Give the text that the table of images holds for the image of this place."""
    return json.encode(Place(place.file, place.entry)).decode()


def make_catalogue(
    images: Table,
    lines: Sequence[str],
    findings: Findings,
    groups: Sequence[FindingGroup],
    pairs: Pairs,
    suspects: Sequence[Suspect],
) -> tuple[Catalogue, Positions]:
    """Return the catalogue, and the row of each of its entries. `lines` name rows for --exclude."""
    owners, originals = _rows_of_findings(images, findings, pairs)
    cases = {
        (group.code, group.severity): _cases(findings.table, group, owners, originals)
        for group in groups
    }
    doubted = _rows_of_suspects(images, lines, suspects)
    likely = sum(suspect.score >= LIKELY for suspect in suspects)
    queues = [(doubted[:likely], _FAULTY), (doubted[likely:], _NOTED)]
    queues += [(own, _NOTED if kind[1] == "info" else _FAULTY) for kind, own in cases.items()]
    rows = _by_attention(images, queues)[:MOST_LISTED]

    duplicates = owners[originals >= 0]
    numbers = _group_duplicates(len(images), duplicates, originals[originals >= 0])
    entries = list(_entries(images, lines, rows))
    positions = np.full(len(images) + 1, -1)
    positions[rows] = np.arange(len(rows))

    def listed(some: Positions) -> Iterator[tuple[int, Entry]]:
        """Yield the index in `some` of each listed row, with its entry."""
        found = positions[some]
        return ((n, entries[found[n]]) for n in np.flatnonzero(found >= 0).tolist())

    for kind, own in cases.items():
        for _, entry in listed(own):
            entry.kinds.append(kind)
    for row, entry in listed(np.where(numbers >= 0, np.arange(len(images)), -1)):
        entry.group = int(numbers[row])
    for _, entry in listed(duplicates):
        entry.is_duplicate = True
    for rank, entry in listed(doubted):
        entry.suspect = rank
    described = np.flatnonzero((positions[owners] >= 0) & (positions[owners] < _MOST_DESCRIBED))
    described = described[occurrences(owners[described]) < _FINDINGS_PER_IMAGE]
    own_findings = rows_of(Finding, findings.table.take(described))
    for position, finding in zip(positions[owners[described]], own_findings, strict=True):
        entries[position].findings.append(finding)
    return Catalogue(entries, int(numbers.max(initial=-1)) + 1), rows


def _rows_of_findings(
    images: Table, findings: Findings, pairs: Pairs
) -> tuple[Positions, Positions]:
    """For each finding, give the row of its image and that of the image's original, or -1."""
    places, blocks = images["place"].combine_chunks(), [np.empty((0, 2), np.int64)]
    for block in in_blocks(findings, _FINDINGS_PER_BLOCK):
        found = pc.index_in(to_column(label_place(f.place) for f in block), places).fill_null(-1)
        both = zip(block, values_of(found), strict=True)
        blocks.append(np.array([pairs.get((f.code, f.where), (row, -1)) for f, row in both]))
    owners, originals = np.concatenate(blocks).T
    return owners, originals


def _cases(table: Table, group: FindingGroup, owners: Positions, originals: Positions) -> Positions:
    """List the rows that have a finding of the group. A duplicate follows its original."""
    is_own = flags_of(pc.equal(as_text(table["code"]), group.code))
    is_own &= flags_of(pc.equal(as_text(table["severity"]), group.severity))
    rows = np.c_[originals[is_own], owners[is_own]].ravel()
    return np.asarray(rows[(rows >= 0) & (occurrences(rows) == 0)])


def _rows_of_suspects(
    images: Table, lines: Sequence[str], suspects: Sequence[Suspect]
) -> Positions:
    rows = {(suspect.image, suspect.exclude): -1 for suspect in suspects}
    for row, name in enumerate(zip(values_of(images["key"]), lines, strict=True) if rows else ()):
        if name in rows:
            rows[name] = row
    return np.array([rows[suspect.image, suspect.exclude] for suspect in suspects], np.int64)


def _by_attention(images: Table, queues: Sequence[tuple[Positions, int]]) -> Positions:
    """Each queue comes with its tier. Within a tier the queues take turns."""
    mixed = np.lexsort((np.array(images["order"]), np.array(images["objects"]) == 0))
    ranks = np.empty(len(images), np.int64)
    ranks[mixed] = _ORDINARY + np.arange(len(mixed))
    for rows, tier in queues:
        turns = np.arange(len(rows))
        tiers = np.where((turns < _FIRST_CASES) & (tier == _FAULTY), _FIRST, tier)
        np.minimum.at(ranks, rows, tiers + turns)
    for rows, turns in _representatives(images.select(["classes", "split"]).take(mixed)):
        np.minimum.at(ranks, mixed[rows], np.where(turns, _NOTED, _REPRESENTATIVE) + turns)
    return mixed[ranks[mixed].argsort(kind="stable")]


def _representatives(images: Table) -> Iterator[tuple[Positions, Positions]]:
    """Yield the first few rows of each split and of the rarest classes, with their turns."""
    names = as_text(pc.list_flatten(images["classes"]))
    holders = np.array(pc.list_parent_indices(images["classes"]), np.int64)
    known = pc.unique(names).sort()
    classes = np.array(pc.index_in(names, known), np.int64)
    is_served = np.isin(classes, np.bincount(classes).argsort(kind="stable")[:_CLASSES_SERVED])
    strata = (
        (np.arange(len(images)), group_numbers(images["split"])),
        (holders[is_served], classes[is_served]),
    )
    for rows, numbers in strata:
        turns = occurrences(numbers)
        yield rows[turns < _IMAGES_PER_CLASS], turns[turns < _IMAGES_PER_CLASS]


def _group_duplicates(count: int, duplicates: Positions, originals: Positions) -> Positions:
    """Number the groups of rows that the pairs connect. A row in no pair gets -1."""
    roots = components(count, duplicates, originals)
    numbers, paired = np.full(count, -1), np.union1d(duplicates, originals)
    numbers[paired] = np.unique(roots[paired], return_inverse=True)[1]
    return numbers


def _entries(images: Table, lines: Sequence[str], rows: Positions) -> Iterator[Entry]:
    names = ["key", "split", "width", "height", "classes", "counts"]
    columns = map(values_of, images.select(names).take(rows).columns)
    for row, key, split, width, height, classes, counts in zip(rows.data, *columns, strict=True):
        yield Entry(
            key=key,
            exclude=lines[row],
            split=split or UNSPLIT,
            width=width,
            height=height,
            classes=classes,
            counts=counts,
            kinds=[],
            findings=[],
            group=None,
            is_duplicate=False,
            suspect=None,
        )

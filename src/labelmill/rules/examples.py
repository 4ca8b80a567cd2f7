"""The samples that a report draws. The choice does not depend on how the work was shared."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
from msgspec import Struct, json, structs
from pyarrow import compute as pc

from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.schema import Place, Sample
from labelmill.rules.base import RuleContext
from labelmill.samples import slots
from labelmill.samples.image_rows import Repaired
from labelmill.samples.notes import Findings
from labelmill.samples.slots import Slot
from labelmill.storage.tables import (
    Positions,
    Table,
    flags_of,
    group_numbers,
    rows_of,
    to_column,
    values_of,
)

_GALLERY_SIZE, _EXAMPLES_PER_CODE = 240, 4
# Some findings concern an image that was left out, so more are tried than are drawn.
_TRIED_PER_CODE = 100


class Example(Struct):
    sample: Sample
    finding: Finding | None = None
    """None for one of the gallery."""
    codes: list[str] = []
    """The codes of all the image's own findings."""
    twin: Sample | None = None
    """The image that it is a copy of."""


def gallery(context: RuleContext, findings: Findings) -> list[Example]:
    """The first picture of each class and split comes before the rest."""
    images = context.inventory.images
    images = images.filter(images["sha256"].is_valid())
    ranked = np.lexsort((np.array(images["order"]), np.array(images["objects"]) == 0))
    strata = images.select(["classes", "split"]).take(ranked)
    holders = np.array(pc.list_parent_indices(strata["classes"]))
    _, of_classes = np.unique(group_numbers(pc.list_flatten(strata["classes"])), return_index=True)
    _, of_splits = np.unique(group_numbers(strata["split"]), return_index=True)
    is_first = np.isin(np.arange(len(ranked)), np.r_[holders[of_classes], of_splits])
    samples = list(
        _samples(context, images, ranked[(~is_first).argsort(kind="stable")][:_GALLERY_SIZE])
    )
    found = {sample.place_of(): set[str]() for sample in samples}
    for finding in findings:
        found.get(_label_place(finding.place), set()).add(finding.code)
    return [Example(sample, codes=sorted(found[sample.place_of()])) for sample in samples]


def offenders(context: RuleContext, findings: Findings) -> Iterator[Example]:
    """Yield the first few cases of each finding that have a picture."""
    images, tried = context.inventory.images, defaultdict[str, list[Finding]](list)
    found = set(values_of(findings.table["code"]))
    for finding in (each for part in (findings, _clues(context, found)) for each in part):
        if finding.place.file and len(tried[finding.code]) < _TRIED_PER_CODE:
            tried[finding.code].append(finding)
    listed = [finding for same in tried.values() for finding in same]
    places = to_column(json.encode(_label_place(each.place)).decode() for each in listed)
    rows, shown = pc.index_in(places, images["place"].combine_chunks()), Counter[str]()
    has_pixels = flags_of(images["sha256"].take(rows).is_valid())
    for finding, row, is_drawn in zip(listed, values_of(rows), has_pixels, strict=True):
        if is_drawn and shown[finding.code] < _EXAMPLES_PER_CODE:
            shown[finding.code] += 1
            pair = context.pairs.get((finding.code, finding.where), (row,))
            sample, *original = _samples(context, images, np.array(pair))
            yield Example(sample, finding, twin=original[0] if original else None)


def _clues(context: RuleContext, found: set[str]) -> Iterable[Finding]:
    """Clues to a fault are drawn only if it was found. A box outside is a clue to several."""
    boxes = (codes.BOXES_ARE_CORNERS, codes.AXES_SWAPPED)
    outside = next((kind for kind in boxes if kind.code in found), codes.BOXES_OUTSIDE)
    for clue in sorted(context.inventory.clues):
        code = outside.code if clue.code == codes.BOXES_OUTSIDE.code else clue.code
        if code in found:
            yield structs.replace(clue, code=code)


def _label_place(place: Place) -> Place:
    return Place(place.file, place.entry)


def _samples(context: RuleContext, images: Table, rows: Positions) -> Iterator[Sample]:
    loaded = slots.load(Repaired, rows_of(Slot, images.take(rows)), context.job.scratch)
    return (repaired.unrepaired or repaired.sample for repaired in loaded)

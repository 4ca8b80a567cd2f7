"""The samples that a report draws. The choice does not depend on how the work was shared."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
from msgspec import Struct, structs
from pyarrow import compute as pc

from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.schema import Sample
from labelmill.rules.base import RuleContext
from labelmill.rules.catalogue import label_place
from labelmill.samples import slots
from labelmill.samples.image_rows import Repaired
from labelmill.samples.notes import Findings
from labelmill.samples.slots import Slot
from labelmill.storage.tables import Positions, Table, flags_of, rows_of, to_column, values_of

_GALLERY_SIZE, _EXAMPLES_PER_CODE = 600, 4
# Some findings concern an image that was left out, so more are tried than are drawn.
_TRIED_PER_CODE = 100


class Example(Struct):
    sample: Sample
    finding: Finding | None = None
    """None for one of the gallery."""
    position: int | None = None
    """The image's position in the catalogue, if it is listed."""
    original: "Example | None" = None
    """The image that it is a duplicate of."""


def gallery(context: RuleContext, listed: Positions) -> list[Example]:
    """Take the first images of the catalogue that have pixels. `listed` holds its rows."""
    images = context.inventory.images
    positions = np.flatnonzero(flags_of(images["sha256"].is_valid())[listed])[:_GALLERY_SIZE]
    samples = _samples(context, images, listed[positions])
    return [Example(s, position=n) for s, n in zip(samples, positions.tolist(), strict=True)]


def offenders(context: RuleContext, findings: Findings, listed: Positions) -> Iterator[Example]:
    """Yield the first few cases of each finding that have a picture."""
    images, found = context.inventory.images, set(values_of(findings.table["code"]))
    tried = defaultdict[tuple[str, str], list[Finding]](list)
    for finding in (each for part in (findings, _clues(context, found)) for each in part):
        same = tried[finding.code, finding.severity]
        if finding.place.file and len(same) < _TRIED_PER_CODE:
            same.append(finding)
    cases = [finding for same in tried.values() for finding in same]
    places = to_column(label_place(each.place) for each in cases)
    rows, shown = pc.index_in(places, images["place"].combine_chunks()), Counter[tuple[str, str]]()
    has_pixels = flags_of(images["sha256"].take(rows).is_valid())
    for finding, row, is_drawn in zip(cases, values_of(rows), has_pixels, strict=True):
        if is_drawn and shown[finding.code, finding.severity] < _EXAMPLES_PER_CODE:
            pair = np.array(context.pairs.get((finding.code, finding.where), (row,)))
            shown[finding.code, finding.severity] += len(pair)
            positions = (next(map(int, np.flatnonzero(listed == each)), None) for each in pair)
            samples = zip(_samples(context, images, pair), positions, strict=True)
            own, *original = (Example(sample, position=n) for sample, n in samples)
            yield structs.replace(own, finding=finding, original=next(iter(original), None))


def _clues(context: RuleContext, found: set[str]) -> Iterable[Finding]:
    """Clues to a fault are drawn only if it was found. A box outside is a clue to several."""
    boxes = (codes.BOXES_ARE_CORNERS, codes.AXES_SWAPPED)
    outside = next((kind for kind in boxes if kind.code in found), codes.BOXES_OUTSIDE)
    for clue in sorted(context.inventory.clues):
        code = outside.code if clue.code == codes.BOXES_OUTSIDE.code else clue.code
        if code in found:
            yield structs.replace(clue, code=code)


def _samples(context: RuleContext, images: Table, rows: Positions) -> Iterator[Sample]:
    loaded = slots.load(Repaired, rows_of(Slot, images.take(rows)), context.job.scratch)
    return (repaired.unrepaired or repaired.sample for repaired in loaded)

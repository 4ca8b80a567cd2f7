"""The samples that a report draws. The choice does not depend on how the work was shared."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from labelmill.model.findings import SEVERITIES, Finding
from labelmill.model.schema import Sample

_GALLERY_SIZE, EXAMPLES_PER_CODE = 240, 4
_DIGITS = re.compile(r"\d+")


class Example(Struct):
    sample: Sample
    finding: Finding | None = None
    """None for one of the gallery."""
    codes: list[str] = []
    """Those of all the image's own findings."""
    twin: Sample | None = None
    """The image that it is a copy of."""


def choose_examples(given: Iterable[Example]) -> list[Example]:
    examples = list(given)
    gallery = sorted(
        (example for example in examples if not example.finding),
        key=lambda e: (not e.sample.objects, hashlib.sha256(e.sample.key.encode()).digest()),
    )
    # The first picture of each class and split comes before the rest.
    firsts = {sign: n for n, e in reversed(list(enumerate(gallery))) for sign in _signs(e.sample)}
    covering = set(firsts.values())
    order = sorted(range(len(gallery)), key=lambda n: n not in covering)
    chosen, shown = [gallery[n] for n in order[:_GALLERY_SIZE]], Counter[str]()
    pairs = [(example.finding, example) for example in examples if example.finding]
    for finding, example in sorted(pairs, key=lambda pair: finding_order(pair[0])):
        shown[finding.code] += 1
        if shown[finding.code] <= EXAMPLES_PER_CODE:
            chosen.append(example)
    return chosen


def _signs(sample: Sample) -> set[object]:
    return {(sample.split,), *sample.region_names, *(item.name for item in sample.objects)}


def finding_order(finding: Finding) -> tuple[int, str, str, Finding]:
    """With line 9 before line 10."""
    place = _DIGITS.sub(lambda match: match[0].zfill(12), finding.where)
    return SEVERITIES.index(finding.severity), finding.code, place, finding

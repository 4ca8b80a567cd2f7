"""Names for the files of a folder format, whatever the source called its images."""

import itertools
import re
from collections.abc import Iterator

from labelmill.formats.sources import paths
from labelmill.model.prepared import Prepared

# What Windows or a line of a split list cannot hold, and what would hide a file or a line.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f<>:"/\\|?*\u2028\u2029\ufeff\ufffe\uffff]|^[.#\s]|[.\s]$')
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.I)
_MOST_BYTES = 200


def safe_stems(key: str) -> Iterator[str]:
    """The image's own stem first, then ever less likely names for when that is taken."""
    whole = paths.without_image_suffix(key)
    yield _safe(paths.name_of(whole))
    yield _safe(whole)
    for number in itertools.count(2):
        yield f"{_safe(paths.name_of(whole))}-{number}"


def image_name(item: Prepared) -> str:
    """The name with its old extension, unless that lied about the content."""
    own = item.sample.key.rpartition(".")[2]
    fitting = ("jpg", "jpeg") if item.format == "jpeg" else ("png",)
    return f"{item.name}.{own.lower() if own.lower() in fitting else fitting[0]}"


def _safe(stem: str) -> str:
    stem = _UNSAFE.sub("_", stem.encode()[-_MOST_BYTES:].decode(errors="ignore"))
    if (shorter := paths.without_image_suffix(stem)) != stem:
        # Readers take a.jpg.xml for the labels of a.jpg.
        stem = f"{shorter}_{stem[len(shorter) + 1 :]}"
    return f"_{stem}" if not stem or _RESERVED.fullmatch(stem) else stem

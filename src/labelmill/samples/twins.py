"""Images that must share a split: identical files, and Roboflow's augmented copies."""

import re
from array import array
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from labelmill.model import codes
from labelmill.model.errors import BadInputError
from labelmill.model.findings import Finding
from labelmill.model.fingerprint import fingerprint
from labelmill.model.schema import SPLITS, ImageRef, Place
from labelmill.storage.folder import ahead
from labelmill.storage.hashed import as_array, first_positions, hashes, is_repeated
from labelmill.storage.local import LocalFolder
from labelmill.storage.roots import Storage
from labelmill.storage.spill import Positions, Taken

_ROBOFLOW = re.compile(r"([^/]+)\.rf\.[0-9A-Za-z]+(\.\w+)?$")
_PROBE_BYTES, _PROBE_DIGITS, _WHOLE_DIGITS = 256, 16, 32
_MIXER = 0x1E3779B97F4A7C15

Contents = NDArray[np.bytes_]
"""For each image, what `read_content` gave, or nothing."""


def augmented_from(key: str) -> str | None:
    """The original's name, for Roboflow's NAME.rf.HASH.jpg."""
    return match[1] if ".rf." in key and (match := _ROBOFLOW.search(key)) else None


def no_contents(count: int) -> Contents:
    return np.zeros(count, f"S{_PROBE_DIGITS + 1 + _WHOLE_DIGITS}")


def identical_files(images: Sequence[ImageRef], known: Contents, storage: Storage) -> Positions:
    """For each image, a number that it shares with its identical copies, or 0 if it has none.

    Only files of one size can be identical, and checksums from the listing tell those apart.
    Failing that, a few bytes of each are compared, and only then the whole. `known` holds what has
    been read of each image before, and gets what is read here.
    """
    columns = array("q")
    for image in images:
        kind = hash(image.checksum.partition(":")[0])
        columns.extend((hash(image), image.size, hash((image.size, image.checksum)), kind))
    identities, sizes, checksums, kinds = np.asarray(columns).reshape(-1, 4).T
    # The tiles of an image are one file.
    owners = first_positions(identities)
    files = np.flatnonzero(owners == np.arange(len(owners)))
    has_checksum = kinds != hash("")
    alike = np.where(has_checksum, checksums, identities)
    names = np.zeros(len(images), np.int64)
    names[files] = np.where(is_repeated(alike[files]), alike[files], 0)
    # One file stands for all that have its checksum.
    proxies = files[first_positions(alike[files])]
    distinct = files[proxies == files]
    same_size = first_positions(sizes[distinct])
    is_odd = ~has_checksum[distinct] | (kinds[distinct] != kinds[distinct][same_size])
    unsure = distinct[is_repeated(same_size) & np.isin(same_size, same_size[is_odd])]
    _learn(unsure[known[unsure] == b""], images, known, storage, is_whole=False)
    probes = known[unsure].astype(f"S{_PROBE_DIGITS}").view(np.int64).reshape(-1, 2)
    close = unsure[is_repeated(sizes[unsure] ^ probes[:, 0] ^ probes[:, 1] * _MIXER)]
    _learn(close[np.char.str_len(known[close]) <= _PROBE_DIGITS], images, known, storage, True)
    close = close[known[close] != b""]
    wholes, by_content = hashes(map(bytes, known[close])), np.zeros_like(names)
    by_content[close] = np.where(is_repeated(wholes), wholes, 0)
    names[files] = np.where(by_content[proxies], by_content[proxies], names[files])
    known[:] = known[owners]
    return names[owners]


def leaks(images: Iterable[tuple[Hashable, str, str, Place | str]]) -> Iterator[Finding]:
    """Each image is the name of its twins, its split, its key and its place."""
    held = sorted((i for i in images if i[0] and i[1] in SPLITS), key=lambda i: SPLITS.index(i[1]))
    first: dict[Hashable, tuple[str, str]] = {}
    for twins, split, key, place in held:
        other_split, other = first.setdefault(twins, (split, key))
        if split != other_split:
            message = f"{key} is in {split}, and its copy {other} in {other_split}"
            yield codes.SPLIT_LEAK.at(place, f"{message}; evaluation then flatters the model")


def read_content(image: ImageRef, storage: Storage, is_whole: bool = False) -> str:
    """A hash of three stretches, and after a space one of the whole, if that was read."""
    starts = 0, image.size // 2, max(image.size - _PROBE_BYTES, 0)
    try:
        folder = storage.root(image.root)
        # Elsewhere a request or an unpacking costs the same however little is read.
        if type(folder) is LocalFolder and not (is_whole or image.span):
            stretches = folder.read_stretches(image.path, starts, _PROBE_BYTES)
            return fingerprint(stretches)[:_PROBE_DIGITS]
        data = storage.read_image(image)
    except (BadInputError, FileNotFoundError, PermissionError):
        # It is reported when it is prepared.
        return ""
    stretches = [data[start : start + _PROBE_BYTES] for start in starts]
    return f"{fingerprint(stretches)[:_PROBE_DIGITS]} {fingerprint(data)}"


def _learn(
    numbers: Positions,
    images: Sequence[ImageRef],
    known: Contents,
    storage: Storage,
    is_whole: bool,
) -> None:
    chosen, read = Taken(images, numbers), partial(read_content, storage=storage, is_whole=is_whole)
    is_remote = any(storage.root(root).remote for root in {image.root for image in chosen})
    for n, text in zip(as_array(numbers), (ahead if is_remote else map)(read, chosen), strict=True):
        known[n] = text

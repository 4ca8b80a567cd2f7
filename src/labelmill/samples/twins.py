"""Images that must share a split: identical files, and Roboflow's augmented copies."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from labelmill.model import codes
from labelmill.model.errors import BadInputError
from labelmill.model.findings import Finding
from labelmill.model.fingerprint import fingerprint
from labelmill.model.schema import SPLITS, ImageRef, Place
from labelmill.storage.folder import ahead
from labelmill.storage.local import LocalFolder
from labelmill.storage.roots import Storage

_ROBOFLOW = re.compile(r"([^/]+)\.rf\.[0-9A-Za-z]+(\.\w+)?$")
_PROBE_BYTES = 256


def augmented_from(key: str) -> str | None:
    """The original's name, for Roboflow's NAME.rf.HASH.jpg."""
    return match[1] if ".rf." in key and (match := _ROBOFLOW.search(key)) else None


def identical_files(
    images: Sequence[ImageRef], known: list[str], storage: Storage
) -> list[str | None]:
    """For each image, a name that it shares with its identical copies, or None if it has none."""
    # The tiles of an image are one file.
    first: dict[ImageRef, int] = {}
    owners = [first.setdefault(image, n) for n, image in enumerate(images)]
    learned = [known[n] for n in first.values()]
    names = dict(zip(first.values(), _identical(list(first), learned, storage), strict=True))
    texts = dict(zip(first.values(), learned, strict=True))
    known[:] = map(texts.__getitem__, owners)
    return list(map(names.__getitem__, owners))


def _identical(images: Sequence[ImageRef], known: list[str], storage: Storage) -> list[str | None]:
    """Only files of one size can be identical, and checksums from the listing tell those apart.
    Failing that, a few bytes of each are compared, and only then the whole. `known` holds what an
    earlier run read of each image, and gets what this one reads.
    """
    names: list[str | None] = [None] * len(images)
    unsure: list[list[int]] = []
    for same_size in _shared(range(len(images)), lambda n: images[n].size):
        alike = list(_grouped(same_size, lambda n: images[n].checksum or n))
        for group in (group for group in alike if len(group) > 1):
            for n in group:
                names[n] = f"{images[n].size} {images[n].checksum}"
        kinds = {images[n].checksum.partition(":")[0] for n in same_size}
        if len(alike) > 1 and (len(kinds) > 1 or "" in kinds):
            unsure += alike
    # One file stands for all that have its checksum.
    members = {group[0]: group for group in unsure}
    _learn([n for n in members if not known[n]], images, known, storage, is_whole=False)
    close = list(_shared(members, lambda n: (images[n].size, known[n].partition(" ")[0])))
    _learn(
        [n for g in close for n in g if " " not in known[n]], images, known, storage, is_whole=True
    )
    for group in (
        found for alike_start in close for found in _shared(alike_start, known.__getitem__)
    ):
        for n in (n for first in group if known[first] for n in members[first]):
            names[n] = known[group[0]]
    return names


def leaks(images: Iterable[tuple[str | None, str, str, Place | str]]) -> Iterator[Finding]:
    """Each image is the name of its twins, its split, its key and its place."""
    held = sorted((i for i in images if i[0] and i[1] in SPLITS), key=lambda i: SPLITS.index(i[1]))
    first: dict[str | None, tuple[str, str]] = {}
    for twins, split, key, place in held:
        other_split, other = first.setdefault(twins, (split, key))
        if split != other_split:
            message = f"{key} is in {split}, and its copy {other} in {other_split}"
            yield codes.SPLIT_LEAK.at(place, f"{message}; evaluation then flatters the model")


def _grouped(numbers: Iterable[int], key: Callable[[int], Hashable]) -> Iterable[list[int]]:
    groups = defaultdict(list)
    for n in numbers:
        groups[key(n)].append(n)
    return groups.values()


def _shared(numbers: Iterable[int], key: Callable[[int], Hashable]) -> Iterator[list[int]]:
    return (group for group in _grouped(numbers, key) if len(group) > 1)


def _learn(
    numbers: list[int],
    images: Sequence[ImageRef],
    known: list[str],
    storage: Storage,
    is_whole: bool,
) -> None:
    def read(n: int) -> str:
        """A hash of three stretches, and after a space one of the whole, if that was read."""
        image = images[n]
        starts = 0, image.size // 2, max(image.size - _PROBE_BYTES, 0)
        try:
            folder = storage.root(image.root)
            # Elsewhere a request or an unpacking costs the same however little is read.
            if isinstance(folder, LocalFolder) and not (is_whole or image.span):
                return fingerprint(folder.read_stretches(image.path, starts, _PROBE_BYTES))[:16]
            data = storage.read_image(image)
        except (BadInputError, FileNotFoundError, PermissionError):
            # It is reported when it is prepared.
            return ""
        stretches = [data[start : start + _PROBE_BYTES] for start in starts]
        return f"{fingerprint(stretches)[:16]} {fingerprint(data)}"

    is_remote = any(storage.root(root).remote for root in {images[n].root for n in numbers})
    for n, text in zip(numbers, (ahead if is_remote else map)(read, numbers), strict=True):
        known[n] = text

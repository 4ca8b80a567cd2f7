"""The caches that Ultralytics leaves in a dataset, and does not always refresh.

It keeps the labels of a folder in FOLDER.cache, which older releases trust while the paths and
the total size stay the same. With cache="disk", it keeps an image's pixels in an .npy beside it.
"""

from collections.abc import Iterable, Mapping

from labelmill.formats.sources import paths


def cache_of(path: str) -> str | None:
    """The cache that holds a copy of this image or label file."""
    if paths.is_image(path):
        return f"{path.rpartition('.')[0]}.npy"
    return f"{paths.folder_of(path)}.cache" if paths.suffix_of(path) == "txt" else None


def is_cache(path: str) -> bool:
    return paths.suffix_of(path) in ("cache", "npy")


def outdated_caches(times: Mapping[str, int], slack: int = 0) -> dict[str, str]:
    """Map each cache to a file that was modified over `slack` after it. `times` are by path."""
    return {
        cache: path
        for path, time in times.items()
        if (cache := cache_of(path)) and times.get(cache, time) + slack < time
    }


def caches_of(files: Iterable[str]) -> set[str]:
    return set(filter(None, map(cache_of, files)))

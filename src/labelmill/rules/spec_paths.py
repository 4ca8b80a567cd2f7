"""Finding, on this machine, the paths that a spec gives for the trainer's container."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from labelmill.formats.sources import paths
from labelmill.model.options import Settings
from labelmill.storage.roots import ZIP_PREFIX, Storage, absolute, scheme_of, split_url

_WILDCARD = re.compile(r"[*?\[]")
_ESCAPED = re.compile(r"\[([*?\[])\]")


def unescape(pattern: str) -> str:
    return _ESCAPED.sub(r"\1", pattern)


class SpecPaths:
    def __init__(self, settings: Settings, roots: Sequence[str], storage: Storage) -> None:
        """`roots` are those being checked. A mount without a local part means the first folder."""
        self._roots = [root for root in roots if not root.startswith(ZIP_PREFIX)]
        self._storage, mounts = storage, settings.mounted_at(next(iter(self._roots), ".")).mount
        placed = ((mount.container, str(mount.local)) for mount in mounts)
        self._mounts = sorted(placed, key=lambda pair: -len(pair[0]))

    def local(self, path: str) -> tuple[str, bool]:
        """Map a path to this machine. The flag says whether its absence there is a fault."""
        if mounted := self._mounted(path):
            return mounted, True
        if scheme_of(path):
            # A bucket is contacted only if the user has pointed the check at it.
            buckets = {_bucket(root) for root in self._roots if scheme_of(root)}
            return path, _bucket(path) in buckets
        url = absolute(path)
        parent = split_url(url)[0]
        # Every machine has /mnt, /opt and /home, so they are no sign that the path is meant here.
        is_telling = path.startswith("/") and parent.count("/") > 1
        return url, is_telling and self._storage.kind(parent) == "folder"

    def find(self, path: str, kind: str) -> tuple[str | None, bool]:
        """Find a path, in the checked folders too. The flag says whether the answer is certain."""
        url, is_certain = self.local(path)
        if self._is_there(url, kind, is_certain):
            return url, True
        if is_certain:
            return None, True
        parts = paths.foreign_parts(path)
        bases = [base for root in self._roots for base in (root, split_url(root)[0])]
        guesses = ("/".join([base, *parts[n:]]) for n in range(len(parts)) for base in bases)
        return next((guess for guess in guesses if self._storage.kind(guess) == kind), None), False

    def matches(self, pattern: str, known: Sequence[str]) -> tuple[list[str] | None, bool]:
        """List a glob's files, or None if its folder is unknown, and say if that is certain."""
        literal, tail = _split_at_wildcard(pattern)
        folder, is_certain = self.local(literal)
        if self._is_there(folder, "folder", is_certain):
            found = self._glob(folder, tail)
            if found or literal.count("/") > 1 or self._mounted(literal):
                return found, True
        if self._mounted(literal):
            return [], True
        if home := _likely_home(pattern, known):
            return self._glob(home, tail[-1:]), False
        return ([], True) if is_certain else (None, False)

    def _mounted(self, path: str) -> str | None:
        for container, local in self._mounts:
            if f"{path}/".startswith(f"{container}/"):
                return absolute(local + path[len(container) :])
        return None

    def _is_there(self, url: str, kind: str, is_certain: bool) -> bool:
        return (is_certain or not scheme_of(url)) and self._storage.kind(url) == kind

    def _glob(self, folder: str, tail: Sequence[str]) -> list[str]:
        names = (n for n in self._storage.folder(folder).names("") if not n.startswith("."))
        urls = [f"{folder.rstrip('/')}/{name}" for name in names if fnmatchcase(name, tail[0])]
        if len(tail) > 1:
            folders = (url for url in urls if self._storage.kind(url) == "folder")
            return [found for url in folders for found in self._glob(url, tail[1:])]
        # TAO's TensorFlow 2 trainers take a folder for the records in it.
        if urls and not _has_wildcard(tail[0]) and self._storage.kind(urls[0]) == "folder":
            return self._glob(urls[0], ["*.tfrecord"])
        return urls


def _bucket(url: str) -> str:
    return "/".join(url.split("/")[:3])


def _has_wildcard(name: str) -> bool:
    return bool(_WILDCARD.search(_ESCAPED.sub("", name)))


def _split_at_wildcard(pattern: str) -> tuple[str, list[str]]:
    """The folder before the first wildcard, and the names from there on."""
    parts = pattern.rstrip("/").split("/")
    fixed = next((n for n, part in enumerate(parts) if _has_wildcard(part)), len(parts) - 1)
    return unescape("/".join(parts[:fixed])) or ("/" if fixed else "."), parts[fixed:]


def _likely_home(pattern: str, known: Sequence[str]) -> str | None:
    """Of the checked folders with matching names, pick the one whose path is most alike."""
    *folders, name = pattern.split("/")
    homes = {split_url(url)[0] for url in known if fnmatchcase(paths.name_of(url), name)}
    likeness = {home: paths.shared_end(home.split("/"), folders) for home in homes}
    best = [home for home in homes if likeness[home] == max(likeness.values())]
    return best[0] if len(best) == 1 and not best[0].startswith(ZIP_PREFIX) else None

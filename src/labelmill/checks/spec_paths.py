"""Finding, on this machine, the paths that a spec gives for the trainer's container."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from labelmill.formats import paths
from labelmill.settings.values import Mount
from labelmill.storage.roots import Storage, absolute, scheme_of, split_url

_WILDCARD = re.compile(r"[*?\[]")
_ESCAPED = re.compile(r"\[([*?\[])\]")


def unescape(pattern: str) -> str:
    return _ESCAPED.sub(r"\1", pattern)


class SpecPaths:
    def __init__(self, mounts: Sequence[Mount], roots: Sequence[str], storage: Storage) -> None:
        """`roots` are the folders being checked. A mount without a local part means the first."""
        self._roots, self._storage = roots, storage
        placed = [(m.container, m.local or next(iter(roots), ".")) for m in mounts]
        self._mounts = sorted(placed, key=lambda pair: -len(pair[0]))

    def local(self, path: str) -> tuple[str, bool]:
        """The path here, and whether that is certain enough to call its absence a fault."""
        for container, local in self._mounts:
            if f"{path}/".startswith(f"{container}/"):
                return absolute(local + path[len(container) :]), True
        if scheme_of(path):
            # A bucket is contacted only if the user has pointed the check at it.
            return path, any(
                f"{path}/".startswith("/".join(r.split("/")[:3]) + "/")
                for r in self._roots
                if scheme_of(r)
            )
        url = absolute(path)
        parent = split_url(url)[0]
        return url, path.startswith("/") and parent != "/" and self._storage.kind(
            parent
        ) == "folder"

    def find(self, path: str, kind: str) -> tuple[str | None, bool]:
        """Where it is, and whether its absence is certain. The checked folders are tried too."""
        url, is_certain = self.local(path)
        if (is_certain or not scheme_of(url)) and self._storage.kind(url) == kind:
            return url, True
        parts = paths.foreign_parts(path)
        for start in range(len(parts)) if not is_certain else ():
            for root in self._roots:
                for base in (root, split_url(root)[0]):
                    if self._storage.kind(guess := "/".join([base, *parts[start:]])) == kind:
                        return guess, False
        return None, is_certain

    def matches(self, pattern: str, known: Sequence[str]) -> tuple[list[str] | None, bool]:
        """The files that a glob matches, and whether that is certain. None if it is unplaced."""
        parts = pattern.split("/")
        fixed = next(
            (n for n, p in enumerate(parts) if _WILDCARD.search(_ESCAPED.sub("", p))),
            len(parts) - 1,
        )
        literal = unescape("/".join(parts[:fixed])) or ("/" if fixed else ".")
        folder, is_certain = self.local(literal)
        tail = parts[fixed:]
        if (is_certain or not scheme_of(folder)) and self._storage.kind(folder) == "folder":
            found = self._glob(folder, tail)
            if found or fixed:
                return found, True
        if is_certain and any(f"{literal}/".startswith(f"{c}/") for c, _ in self._mounts):
            return [], True
        # The container's folder is likely the one that holds the records being checked.
        homes = {split_url(url)[0] for url in known if fnmatchcase(paths.name_of(url), parts[-1])}
        likeness = {home: paths.shared_end(home.split("/"), parts[:-1]) for home in homes}
        best = [home for home in sorted(homes) if likeness[home] == max(likeness.values())]
        if len(best) == 1 and not best[0].startswith("zip://"):
            return self._glob(best[0], parts[-1:]), False
        return ([], True) if is_certain else (None, False)

    def _glob(self, folder: str, tail: Sequence[str]) -> list[str]:
        names = (n for n in self._storage.folder(folder).names("") if not n.startswith("."))
        urls = [f"{folder.rstrip('/')}/{name}" for name in names if fnmatchcase(name, tail[0])]
        if len(tail) > 1:
            return [found for url in urls for found in self._glob(url, tail[1:])]
        # TAO's TensorFlow 2 trainers take a folder for the records in it.
        if len(urls) == 1 and self._storage.kind(urls[0]) == "folder":
            return self._glob(urls[0], ["*.tfrecord"])
        return urls

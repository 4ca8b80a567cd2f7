"""From a path or URL to a folder."""

import logging
import os
import re
import threading
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from labelmill.model.errors import UsageError
from labelmill.model.limits import MAX_IMAGE_BYTES
from labelmill.model.schema import ImageRef
from labelmill.storage.file_kinds import has_archive_suffix
from labelmill.storage.folder import Folder, WritableFolder, check_size
from labelmill.storage.joined import SEPARATOR, JoinedFolder, Part, spell_parts
from labelmill.storage.local import LocalFolder
from labelmill.storage.remote import RemoteFolder
from labelmill.storage.schemes import STORES, without_credentials
from labelmill.storage.tar import is_tar
from labelmill.storage.unpacking import HEAD_BYTES, ZIP_MAGIC, open_archive
from labelmill.storage.web import WebFolder

Location = str | os.PathLike[str]

ZIP_PREFIX = "zip://::"
"""It starts every root that is no plain folder: a zip, a tar, or several roots joined."""
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+_-]+)://")
_FILE_NAME = re.compile(r"\.(json|xml|txt|gz|(tf)?records?)$", re.I)
_EXTRAS = {scheme: store.extra for scheme, store in STORES.items()}


def scheme_of(url: str) -> str | None:
    match = _SCHEME.match(url.removeprefix(ZIP_PREFIX))
    return match[1] if match else None


def absolute(location: Location) -> str:
    """Spell a location so that it means the same in every process."""
    text = os.fspath(location)
    text = re.sub(r"^zip://[/*]*::", "", text).removeprefix("file://")
    if is_web(text) and "?" in text:
        return text
    return text.rstrip("/") if scheme_of(text) else os.path.abspath(os.path.expanduser(text))


def split_url(url: str) -> tuple[str, str]:
    """The parent and the last name. A web address's query stays with the name."""
    path, mark, query = url.partition("?") if "?" in url and is_web(url) else (url, "", "")
    parent, _, name = path.replace(os.sep, "/").rpartition("/")
    return parent or "/", name + mark + query


def path_under(url: str, folder: str) -> str | None:
    """The relative path, which is empty for the folder itself. None if it is elsewhere."""
    start = folder.rstrip("/") + "/"
    return url[len(start) :] if f"{url}/".startswith(start) else None


def is_web(url: str) -> bool:
    return scheme_of(url) in ("http", "https")


def join_roots(parts: Sequence[Part]) -> str:
    return ZIP_PREFIX + spell_parts(parts)


def is_joined(root: str) -> bool:
    return SEPARATOR in root


class Storage:
    """Opens roots, each once. Only its options and its scratch URL travel to another process."""

    may_list = True
    """Whether it may ask a remote store what is there before a job starts."""

    def __init__(
        self, options: Mapping[str, Mapping[str, Any]] | None = None, scratch: str | None = None
    ) -> None:
        self._options, self._scratch = dict(options or {}), scratch
        self._folders: dict[tuple[int, str], WritableFolder] = {}
        self._archives: dict[str, Folder] = {}
        self._lock = threading.Lock()
        self._real: dict[str, str] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage, (self._options, self._scratch)

    def unpack_into(self, scratch: str) -> None:
        """Share tars among a job's workers in this folder. The job removes it when it ends."""
        self._scratch = scratch
        self._archives.clear()

    def root(self, url: str) -> Folder:
        if not url.startswith(ZIP_PREFIX):
            return self.folder(url)
        with self._lock:
            if url not in self._archives:
                self._archives[url] = self._open(url)
            return self._archives[url]

    def origin(self, root: str, path: str) -> tuple[str, str]:
        """The folder or archive that holds a file, and its path there."""
        if is_joined(root) and isinstance(folder := self.root(root), JoinedFolder):
            return folder.origin(path)
        return root, path

    def _open(self, url: str) -> Folder:
        location = url.removeprefix(ZIP_PREFIX)
        if is_joined(url):
            is_remote = any(map(scheme_of, location.split(SEPARATOR)))
            return JoinedFolder(url, location, self.root, is_remote)
        parent, name = split_url(location)
        scratch = self.folder(self._scratch) if self._scratch else None
        return open_archive(url, self.folder(parent), name, scratch)

    def folder(self, url: str) -> WritableFolder:
        # A store's connections do not survive a fork, so each process opens its own.
        if (key := (os.getpid(), url)) not in self._folders:
            scheme = scheme_of(url)
            self._folders[key] = self._remote(url, scheme) if scheme else LocalFolder(url)
        return self._folders[key]

    def real_path(self, url: str) -> str:
        """One spelling for each place, whatever links or scheme names lead to it."""
        if url not in self._real:
            scheme = scheme_of(url)
            if scheme or url.startswith(ZIP_PREFIX):
                self._real[url] = url.replace(
                    f"{scheme}://", f"{_EXTRAS.get(scheme or '', scheme)}://", 1
                )
            else:
                self._real[url] = os.path.realpath(url)
        return self._real[url]

    def kind(self, url: str) -> Literal["file", "folder"] | None:
        if isinstance(folder := self.folder(url), RemoteFolder):
            return folder.kind()
        return "file" if os.path.isfile(url) else "folder" if os.path.isdir(url) else None

    def is_archive(self, url: str) -> bool:
        """Whether the file is a zip or a tar. A download link need not end in their suffixes."""
        if has_archive_suffix(without_credentials(url)):
            return True
        if not (is_web(url) and self.may_list):
            return False
        parent, name = split_url(url)
        head = self.folder(parent).read(name, 0, HEAD_BYTES)
        return head.startswith(ZIP_MAGIC) or is_tar(head)

    def read(self, url: str, limit: int) -> bytes:
        parent, name = split_url(url)
        folder = self.folder(parent)
        check_size(folder.size(name) or 0, limit)
        return folder.read(name)

    def read_image(self, image: ImageRef) -> bytes:
        check_size(image.size, MAX_IMAGE_BYTES)
        if span := image.span:
            return self.root(span.root).read(span.path, span.start, span.end)
        return self.root(image.root).read(image.path)

    def _remote(self, url: str, scheme: str) -> RemoteFolder:
        # Imported late: it takes longer than the rest of a small local run's set-up.
        import fsspec

        options = {"use_listings_cache": False, **self._options.get(scheme, {})}
        if _EXTRAS.get(scheme) == "s3":
            # botocore's pool of 10 would hold the concurrent reads back.
            given = options.get("config_kwargs", {})
            options["config_kwargs"] = {"max_pool_connections": 64} | given
        if is_web(url):
            options["headers"] = {"User-Agent": "labelmill"} | options.get("headers", {})
        # It logs a traceback of each error that it raises.
        logging.getLogger("gcsfs").setLevel(logging.CRITICAL)
        try:
            fs, base = fsspec.core.url_to_fs(url, **options)
        except ImportError as error:
            extra = _EXTRAS.get(scheme)
            fix = f"install labelmill with its [{extra}] extra" if extra else str(error)
            raise UsageError(f"{scheme}:// needs a package that is missing: {fix}") from None
        except (ValueError, TypeError, OSError) as error:
            raise UsageError(without_credentials(f"{url} cannot be opened: {error}")) from None
        return (WebFolder if is_web(url) else RemoteFolder)(url, fs, base)


class NoLookupStorage(Storage):
    """Tells remote files from folders by their names. In a worker it is a plain Storage."""

    may_list = False

    def kind(self, url: str) -> Literal["file", "folder"] | None:
        if not scheme_of(url):
            return super().kind(url)
        name = without_credentials(url)
        return "file" if _FILE_NAME.search(name) or has_archive_suffix(name) else "folder"

"""From a path or URL to a folder."""

import logging
import os
import re
import threading
from collections.abc import Mapping
from typing import Any, Literal

from labelmill.model.errors import UsageError
from labelmill.model.limits import MAX_IMAGE_BYTES
from labelmill.model.schema import ImageRef
from labelmill.storage.archive import ZipFolder
from labelmill.storage.folder import Folder, WritableFolder, check_size
from labelmill.storage.local import LocalFolder
from labelmill.storage.remote import RemoteFolder
from labelmill.storage.schemes import STORES, without_credentials
from labelmill.storage.web import WebFolder

Location = str | os.PathLike[str]

ZIP_PREFIX = "zip://::"
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+_-]+)://")
_FILE_NAME = re.compile(r"\.(zip|json|xml|txt|gz|(tf)?records?)$", re.I)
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


class Storage:
    """Opens roots, each once. Only its options travel to another process."""

    may_list = True
    """Whether it may ask a remote store what is there before a job starts."""

    def __init__(self, options: Mapping[str, Mapping[str, Any]] | None = None) -> None:
        self._options = dict(options or {})
        self._folders: dict[tuple[int, str], WritableFolder] = {}
        self._archives: dict[str, ZipFolder] = {}
        self._lock = threading.Lock()
        self._real: dict[str, str] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage, (self._options,)

    def root(self, url: str) -> Folder:
        if not url.startswith(ZIP_PREFIX):
            return self.folder(url)
        with self._lock:
            if url not in self._archives:
                parent, name = split_url(url.removeprefix(ZIP_PREFIX))
                self._archives[url] = ZipFolder(url, self.folder(parent), name)
            return self._archives[url]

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

    def is_zip(self, url: str) -> bool:
        """Whether the file is a zip. A download link need not end in .zip."""
        parent, name = split_url(url)
        if split_url(without_credentials(url))[1].lower().endswith(".zip"):
            return True
        return is_web(url) and self.may_list and self.folder(parent).read(name, 0, 4) == b"PK\3\4"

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
        return "file" if _FILE_NAME.search(without_credentials(url)) else "folder"

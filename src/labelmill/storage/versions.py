"""Versioned exports: v000001/, v000002/ ... and `latest`, which names one of them.

On disk `latest` is a symbolic link. On an object store it is a small file that holds the name.
Either is replaced in one step.
"""

import os
import re
import uuid

from labelmill.storage.folder import WORK_FOLDER, WritableFolder
from labelmill.storage.local import LocalFolder
from labelmill.storage.roots import Storage, scheme_of

LATEST = "latest"
_VERSION = re.compile(r"v(\d{6,})")


def version_name(number: int) -> str:
    return f"v{number:06d}"


def version_number(name: str) -> int:
    """0 if it is no version's name."""
    match = _VERSION.fullmatch(name.strip())
    return int(match[1]) if match else 0


def latest_version(folder: WritableFolder) -> int:
    """0 if there is none."""
    if isinstance(folder, LocalFolder) and os.path.islink(folder.path(LATEST)):
        return version_number(os.readlink(folder.path(LATEST)))
    if not 0 < (folder.size(LATEST) or 0) < 32:
        return 0
    return version_number((folder.read_if_there(LATEST) or b"").decode(errors="replace"))


def point_at(folder: WritableFolder, number: int) -> None:
    if not isinstance(folder, LocalFolder):
        folder.write(LATEST, f"{version_name(number)}\n".encode())
        return
    os.makedirs(folder.path(WORK_FOLDER), exist_ok=True)
    temporary = folder.path(f"{WORK_FOLDER}/{uuid.uuid4().hex}.link")
    os.symlink(version_name(number), temporary)
    os.replace(temporary, folder.path(LATEST))


def current_export(url: str, storage: Storage) -> str:
    """The version that a versioned folder, or its `latest`, stands for. Any other URL as it is."""
    if scheme_of(url) and not storage.may_list:
        return url
    root = url.removesuffix(f"/{LATEST}")
    number = latest_version(storage.folder(root))
    return f"{root}/{version_name(number)}" if number else url

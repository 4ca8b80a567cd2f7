"""From the address of a task's image to a file in the source."""

import hashlib
import re
from collections.abc import Sequence
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import numpy as np

from labelmill.formats.sources import paths
from labelmill.formats.sources.files import PathIndex
from labelmill.formats.sources.image_index import ImageIndex
from labelmill.formats.sources.matches import Matches
from labelmill.formats.sources.matching import match_images
from labelmill.model.schema import Split

# A signed address changes each time it is given out, though the image does not.
_SIGNING_KEY = re.compile(
    r"x-(amz|goog)-.*|.*(signature|token)|expires|policy|key-pair-id|awsaccesskeyid|googleaccessid",
    re.I,
)
# Azure's are so short that they count only beside its "sig".
_AZURE_SIGNING_KEY = re.compile(r"s(ig|ip|pr|rt|es|[eiprstv]|k[a-z]+)")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_MOST_NAME_BYTES = 200


def image_path(reference: str) -> str:
    """A relative path that stands for an image's address, the same in every export."""
    parts = paths.foreign_parts(_address_as_path(reference.strip()))
    visible = (re.sub(r"^\.|[\x00-\x1f]", "_", part) for part in parts)
    return "/".join(map(_shortened, visible))


def match_uploads(
    names: Sequence[str], images: ImageIndex, folder: str, split: Split | None
) -> Matches:
    """An upload is renamed by the server, so the user's own copy has another name."""
    matches = match_images(images, names, folder, split)
    missing = np.setdiff1d(np.arange(len(names)), matches.names)
    if not len(missing):
        return matches
    spare = images.photographs.without(matches.files)
    originals = PathIndex(spare, lambda path: _as_uploaded(paths.name_of(path)))
    pairs = []
    for number, name in enumerate(names[n] for n in missing):
        plain, is_upload = _UPLOAD_PREFIX.subn("", paths.name_of(name))
        pairs += [(number, n) for n in originals.get(_as_uploaded(plain)) if is_upload]
    numbers, positions = np.array(pairs, np.int64).reshape(-1, 2).T
    uploads = Matches(len(missing), numbers, spare[positions], np.full(len(pairs), 2))
    return matches.replace(missing, uploads, images.files)


def _address_as_path(reference: str) -> str:
    if "://" not in reference and "/data/" not in reference and "?" not in reference:
        return reference
    try:
        url = urlsplit(reference)
    except ValueError:
        return reference
    host = url.netloc.rpartition("@")[2].replace(":", "_")
    if url.netloc and url.scheme not in ("http", "https", ""):
        # An object's key is no URL: # and % are part of it.
        return f"{host}/{reference.partition(url.netloc)[2]}"
    query = parse_qsl(url.query, keep_blank_values=True)
    if url.path.rstrip("/").endswith("/data/local-files") and "d" in dict(query):
        return dict(query)["d"]
    if "/data/upload/" in url.path:
        return "upload/" + unquote(url.path.partition("/data/upload/")[2])
    path = f"{host}/{unquote(url.path)}"
    is_azure = "sig" in dict(query)
    lasting = [
        (key, value)
        for key, value in query
        if not (_SIGNING_KEY.fullmatch(key) or (is_azure and _AZURE_SIGNING_KEY.fullmatch(key)))
    ]
    if not lasting:
        return path
    return f"{paths.folder_of(path)}/{_digest(urlencode(lasting))}/{paths.name_of(path)}"


def _shortened(name: str) -> str:
    encoded = name.encode()
    if len(encoded) <= _MOST_NAME_BYTES:
        return name
    return f"{_digest(name)}_{encoded[-_MOST_NAME_BYTES:].decode(errors='ignore')}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _as_uploaded(name: str) -> str:
    return re.sub(r"[^-\w.]", "", paths.folded(name).strip().replace(" ", "_"))

"""The URL schemes that need a package, and URLs' secrets."""

import re
from importlib import metadata
from typing import NamedTuple


class Store(NamedTuple):
    extra: str
    package: str


STORES = {
    **dict.fromkeys(("s3", "s3a"), Store("s3", "s3fs")),
    **dict.fromkeys(("gs", "gcs"), Store("gcs", "gcsfs")),
    **dict.fromkeys(("az", "abfs", "abfss"), Store("azure", "adlfs")),
    **dict.fromkeys(("http", "https"), Store("http", "aiohttp")),
}
_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]+@")
_QUERY = re.compile(r"""(https?://[^\s?'"]*)\?[^\s'"]*""")


def without_credentials(text: str) -> str:
    """Remove passwords from the URLs in a text, and queries, which may be signatures."""
    return _QUERY.sub(r"\1", _CREDENTIALS.sub("", text))


def requirements(scheme: str) -> list[str]:
    """What a worker must install to open the scheme, with the versions that labelmill declares."""
    if store := STORES.get(scheme):
        declared = (need.partition(";")[0] for need in metadata.requires("labelmill") or ())
        return [next(need.strip() for need in declared if need.startswith(store.package))]
    import fsspec

    package = fsspec.get_filesystem_class(scheme).__module__.partition(".")[0]
    return [] if package == "fsspec" else metadata.packages_distributions().get(package, [])[:1]

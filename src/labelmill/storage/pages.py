"""Listing a bucket a page at a time. fsspec's `find` and `ls` hold a dict for every object."""

from collections.abc import Callable, Iterator
from typing import Any

Info = dict[str, Any]
"""As fsspec gives it."""


def _s3(fs: Any, bucket: str, prefix: str, delimiter: str) -> Iterator[Info]:
    query = {"Bucket": bucket, "Prefix": prefix, "Delimiter": delimiter, **fs.req_kw}
    while True:
        page = fs.call_s3("list_objects_v2", **query)
        for item in page.get("CommonPrefixes", ()):
            yield {"name": f"{bucket}/{item['Prefix']}", "type": "directory"}
        for item in page.get("Contents", ()):
            yield item | {"name": f"{bucket}/{item['Key']}", "type": "file", "size": item["Size"]}
        if not page.get("IsTruncated"):
            return
        query["ContinuationToken"] = page["NextContinuationToken"]


def _gcs(fs: Any, bucket: str, prefix: str, delimiter: str) -> Iterator[Info]:
    query = {"prefix": prefix or None, "delimiter": delimiter or None}
    while True:
        page = fs.call("GET", "b/{}/o", bucket, json_out=True, **query)
        for name in page.get("prefixes", ()):
            yield {"name": f"{bucket}/{name}", "type": "directory"}
        for item in page.get("items", ()):
            yield item | {"name": f"{bucket}/{item['name']}", "type": "file"}
        if not page.get("nextPageToken"):
            return
        query["pageToken"] = page["nextPageToken"]


_STORES: dict[str, Callable[[Any, str, str, str], Iterator[Info]]] = {"s3": _s3, "gs": _gcs}


def list_under(fs: Any, protocols: set[str], path: str, deep: bool) -> Iterator[Info]:
    """The files at any depth, or else the files and folders directly inside."""
    store = next((_STORES[name] for name in protocols & _STORES.keys()), None)
    if store is None or getattr(fs, "version_aware", False):
        if not deep:
            return (info for info in fs.ls(path, detail=True))
        return (info | {"name": name} for name, info in fs.find(path, detail=True).items())
    bucket, key = fs.split_path(path)[:2]
    return store(fs, bucket, f"{key}/" if key else "", "" if deep else "/")

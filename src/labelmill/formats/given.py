"""Samples that come from Python, where other sources have label files."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct, structs

from labelmill.formats.base import ReadContext, UnitName
from labelmill.formats.sources import paths
from labelmill.formats.sources.source import Source
from labelmill.model import codes
from labelmill.model.errors import UsageError
from labelmill.model.findings import Finding
from labelmill.model.given import checked
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import ImageRef, Sample, Span
from labelmill.storage.roots import (
    ZIP_PREFIX,
    Location,
    Storage,
    absolute,
    is_web,
    scheme_of,
    split_url,
)
from labelmill.storage.scratch import Scratch

GIVEN = "samples"
"""The name of their source. It also stands in place of a format in the name of a unit."""


class Spooled(Struct):
    """The table of contents of a folder of samples."""

    units: list[str]
    """The scratch name of each list of samples."""
    log: ReadLog


def sample_from_file(
    path: Location, objects: Iterable[Any], key: str | None, **more: Any
) -> Sample:
    """A relative path is its own key. Any other is known by its last folder and its name."""
    if not isinstance(path, str | os.PathLike):
        raise UsageError(
            f"Sample.from_file needs a path or a URL, and got a value of type "
            f"{type(path).__name__}; save the image to a file first"
        )
    text = os.path.expanduser(path)
    parts = os.path.normpath(text).split(os.sep)
    is_relative = not (os.path.isabs(text) or scheme_of(text))
    root, name = split_url(absolute(text))
    image = ImageRef(root, name)
    for _ in range(len(parts) - parts.count("..") - 1 if is_relative else 1):
        image = from_parent(image) or image
    own = key_of(image)
    sample = Sample(own if key is None else key, image, source=GIVEN, first_key=own)
    return checked(sample.replace(objects=objects, **more), "the sample")


def from_parent(image: ImageRef) -> ImageRef | None:
    """Move the root's last folder into the path. A host or a bucket stays in the root."""
    parent, name = split_url(image.root)
    if not name or parent.endswith(":/") or image.span or image.root.startswith(ZIP_PREFIX):
        return None
    return structs.replace(image, root=parent, path=f"{name}/{image.path}")


def key_of(image: ImageRef) -> str:
    """The query of a web address may be a signature, so it is left out."""
    return paths.normal(image.path.partition("?")[0] if is_web(image.root) else image.path)


def with_file_state(sample: Sample, storage: Storage) -> Sample | None:
    """Fill in what a listing would tell of the image file. Returns None if it is not there."""
    image = sample.image
    is_local = not (scheme_of(image.root) or image.root.startswith(ZIP_PREFIX))
    if image.span or (image.size and not is_local):
        return sample
    if not (entry := storage.folder(image.root).entry(image.path)):
        return None
    image = structs.replace(
        image,
        size=entry.size,
        stamp=entry.stamp,
        checksum=entry.checksum,
        change_time=entry.change_time,
    )
    if is_web(image.root) and "?" in image.path:
        # Findings and exports show the path, and never the span.
        span = Span(image.root, image.path, 0, entry.size)
        image = structs.replace(image, path=key_of(image), span=span)
    return sample.replace(image=image)


def describe_missing(sample: Sample) -> Finding:
    return codes.IMAGE_MISSING.at(
        sample.place_of(),
        f"there is no file {key_of(sample.image)}",
        "Correct the sample's path. A relative one starts at the working directory.",
        images=1,
        objects=len(sample.objects),
    )


def list_given(source: Source, context: ReadContext) -> Iterator[UnitName]:
    spooled = Scratch(context.scratch.storage, source.root).get(source.only, Spooled)
    context.log.extend(spooled.log)
    return ((GIVEN, f"{source.root}/{name}") for name in spooled.units)


def read_given(url: str, context: ReadContext) -> list[Sample]:
    folder, name = split_url(url)
    return Scratch(context.scratch.storage, folder).get(name, list[Sample])

"""Giving the sources on a command line what an export's job.yaml says of them."""

import os
from collections.abc import Sequence

from msgspec import structs

from labelmill.formats.sources.source import Source, images_root, side_by_side
from labelmill.model.errors import UsageError
from labelmill.model.source_spec import SourceSpec
from labelmill.model.text import list_briefly
from labelmill.storage.roots import ZIP_PREFIX, Storage, split_url


def as_described(
    sources: Sequence[Source], described: Sequence[SourceSpec], has_images: bool, storage: Storage
) -> list[Source]:
    """Match by name, and else in order. What the command says of a source wins."""
    by_name, wanted = {s.name: s for s in sources}, [d for d in described if not d.same_path_as]
    left = [source for source in sources if source.name not in {spec.name for spec in wanted}]
    lacking = [spec.name for spec in wanted if spec.name not in by_name]
    if left and lacking and len(left) != len(lacking):
        raise UsageError(
            f"the job file describes the sources {list_briefly(d.name for d in wanted)}; "
            "give each of them, in that order"
        )
    by_name |= zip(lacking, left, strict=False)
    result = [
        _with_spec(by_name[name], spec, has_images, storage)
        for spec in described
        if (name := spec.same_path_as or spec.name) in by_name
    ] + left[len(lacking) :]
    return side_by_side(result)


def _with_spec(source: Source, spec: SourceSpec, has_images: bool, storage: Storage) -> Source:
    options = dict(spec.options)
    if (folder := options.pop("images", None)) and not (has_images or "images" in source.options):
        options["images"] = url = _from_source(source, folder)
        if not storage.kind(url):
            raise UsageError(
                f"the images of {spec.name} were at {folder}, seen from the source, and are not "
                "there; give --images, or correct images: in the job file"
            )
        source = structs.replace(source, images_root=images_root(url, storage))
    pinned = source.pinned or spec.split
    return structs.replace(source, name=spec.name, pinned=pinned, options=options | source.options)


def _from_source(source: Source, path: str) -> str:
    if os.path.isabs(path) or "://" in path:
        return path
    url = source.root.removeprefix(ZIP_PREFIX)
    for part in path.split("/"):
        url = split_url(url)[0] if part == ".." else url if part in (".", "") else f"{url}/{part}"
    return url

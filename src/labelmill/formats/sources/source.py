"""A source as the user has it: a folder, a file or an archive."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct, structs

from labelmill.formats.sources import paths
from labelmill.model.errors import BadInputError, UsageError
from labelmill.model.schema import ImageRef, Object, Place, Sample, Split
from labelmill.model.source_spec import SourceSpec, parse_source
from labelmill.storage.file_kinds import describe_suffix, without_archive_suffix
from labelmill.storage.roots import (
    ZIP_PREFIX,
    Storage,
    absolute,
    is_web,
    path_under,
    split_url,
)
from labelmill.storage.schemes import without_credentials
from labelmill.storage.versions import current_export


class Source(Struct, frozen=True):
    name: str
    root: str
    images_root: str
    only: str = ""
    """The file or folder under the root that the annotations are taken from."""
    prefix: str = ""
    """Tells this source from the others in messages."""
    split: Split | None = None
    """The split that its name gives, as when train/ and valid/ are given side by side."""
    output: str = ""
    """The folder that is being written to. The export there is never part of a source."""
    wrapper: str = ""
    """The folder that an archive puts everything in. Keys leave it out."""
    images_under: str | None = None
    """Set when the user has named both folders, so that nothing else need be listed."""
    images_suffix: str = ""
    """If any image ends in this, the others are passed over."""
    beside: tuple[str, ...] = ()
    """The roots of the sources given together that may turn out to hold only images."""
    format: str | None = None
    """Its format, if that is known. Otherwise --from decides."""
    group: str | None = None
    """Keeps all its images in one split."""
    crowd_classes: tuple[str, ...] | None = None
    """The classes whose RLEs are crowds, if the labelling tool tells them."""
    spare_classes: tuple[str, ...] = ()
    """Labels that are classes only if an object has them."""
    records: dict[str, Split | None] | None = None
    """The record files that a training spec uses, with their splits. The others are not read."""
    matched: tuple[str, ...] = ()
    """The scratch files in which other workers have matched its label files with images."""
    other_roots: tuple[str, ...] = ()
    """For samples from Python: a folder of their images on each kind of store."""
    extent: tuple[int, int] | None = None
    """For samples from Python: the number of their images, and the bytes of those."""
    pinned: Split | None = None
    """The split that the user puts all of it in, as with test=PATH."""
    options: dict[str, Any] = {}
    """The read options and the map that a job file gives it."""

    @property
    def renames(self) -> dict[str, str]:
        return dict(self.options.get("map", {}))

    def holds(self, url: str, storage: Storage) -> bool:
        return path_under(storage.real_path(url), storage.real_path(self.root)) is not None

    def place(self, path: str, entry: str = "") -> Place:
        return Place(self.prefix + path, entry)

    def sample(
        self,
        image: ImageRef,
        objects: Iterable[Object],
        split: Split | None,
        at: Place,
        **more: Any,
    ) -> Sample:
        more |= {"source": self.name, "place": at, "group": self.group}
        return Sample(self.key(image.path), image, tuple(objects), split, **more)

    def key(self, image_path: str) -> str:
        return paths.normal(image_path.removeprefix(self.wrapper))


def source_specs(locations: Iterable[object]) -> list[SourceSpec]:
    try:
        return list(map(parse_source, locations))
    except BadInputError as error:
        raise UsageError(f"sources: {error}") from None


def locate_sources(
    locations: Sequence[str | SourceSpec], images: str | None, storage: Storage, output: str = ""
) -> list[Source]:
    if not locations:
        raise UsageError("no source is given; name a folder, file or archive")
    specs = _once_each(source_specs(locations), storage)
    folders = [spec.options.get("images", images) for spec in specs]
    roots = {each: images_root(absolute(each), storage) for each in set(folders) if each}
    sources = [
        _locate(spec.path, roots.get(folder), storage, output)
        for spec, folder in zip(specs, folders, strict=True)
    ]
    uses = Counter(spec.name or source.name for spec, source in zip(specs, sources, strict=True))
    named: dict[str, Source] = {}
    for number, (spec, source) in enumerate(zip(specs, sources, strict=True), 1):
        name = spec.name or source.name
        if uses[name] > 1 and not spec.name:
            name = f"{paths.name_of(split_url(spec.path)[0])}-{name}"
        if name in named:
            name = f"{name}-{number}"
        source = structs.replace(source, name=name, pinned=spec.split, options=spec.options)
        if len(sources) > 1:
            folder = without_archive_suffix(split_url(without_credentials(source.root))[1])
            split = paths.settled(paths.split_named(folder))
            source = structs.replace(source, split=split)
        named[name] = source
    return side_by_side(list(named.values()))


def side_by_side(sources: Sequence[Source]) -> list[Source]:
    """Tell each of several sources of the others, and give it its prefix."""
    if len(sources) == 1:
        return [structs.replace(sources[0], prefix="", beside=())]
    whole = tuple(s.root for s in sources if not (s.only or s.format or s.pinned))
    return [structs.replace(s, prefix=f"{s.name}: ", beside=whole) for s in sources]


def _once_each(specs: Iterable[SourceSpec], storage: Storage) -> list[SourceSpec]:
    """A path may come twice only if each time other labels are chosen in it."""
    kept: dict[tuple[str, str], SourceSpec] = {}
    for spec in specs:
        if not spec.path:
            raise UsageError(f"the job file has no path for {spec.name}; name the source too")
        spec = structs.replace(spec, path=current_export(absolute(spec.path), storage))
        if kept.setdefault((spec.path, str(spec.options.get("annotations"))), spec) != spec:
            raise UsageError(
                f"{without_credentials(spec.path)} is given twice, with different splits or "
                "options; give it once"
            )
    return list(kept.values())


def _locate(url: str, images: str | None, storage: Storage, output: str) -> Source:
    kind = storage.kind(url)
    name = split_url(without_credentials(url))[1]
    if kind is None and "*" in url:
        home = url[: url.index("*")].rpartition("/")[0]
        if not home.endswith(":/") and storage.kind(home) == "folder":
            root, name = _above_labels(home), split_url(without_credentials(home))[1]
            return Source(name, root, images or root, url[len(root) + 1 :], output=output)
    if kind is None:
        raise UsageError(f"{without_credentials(url)} does not exist; check the source's path")
    root, only = url, ""
    if kind == "file" and storage.is_archive(url):
        root = ZIP_PREFIX + url
    elif kind == "file" and paths.suffix_of(name) in ("yaml", "yml", "data"):
        # YOLO's trainers are given this file, and the labels lie around it.
        root = split_url(url)[0]
        return Source(name, root, images or root, output=output, format="yolo")
    else:
        root = _above_labels(split_url(url)[0] if kind == "file" else url)
        only = url.replace(os.sep, "/")[len(root) :].lstrip("/")
        if is_web(url) and "?" in url:
            raise UsageError(
                f"{without_credentials(url)} is not a zip or a tar, and its signature would not "
                "open the files beside it; give a link to an archive, or download the files"
            )
    return Source(name, root, images or root, only, output=output)


def _above_labels(folder: str) -> str:
    """The images of annotations/, annotations/xmls/ or labels/train/ lie beside it, not in it."""
    root = folder
    for depth in range(2):
        folder, name = split_url(folder)
        if folder.endswith(":/"):
            break
        if paths.is_label_folder(name):
            root = folder
        elif depth or not paths.split_named(name):
            break
    return root


def images_root(url: str, storage: Storage) -> str:
    kind = storage.kind(url)
    if kind == "file" and storage.is_archive(url):
        return ZIP_PREFIX + url
    if kind != "folder":
        name = without_credentials(url)
        fault = describe_suffix(name) if kind else None
        raise UsageError(f"--images: {name} {fault or 'is not a folder, zip or tar'}")
    return url

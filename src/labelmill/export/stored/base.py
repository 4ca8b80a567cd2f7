"""What each format supplies so that its images can be read in any order."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct, msgpack
from numpy.typing import NDArray
from pyarrow import compute as pc

from labelmill.export.destination import Destination
from labelmill.export.manifest import Manifest
from labelmill.export.previous import load_previous, load_stored_result
from labelmill.model.errors import BadInputError, UsageError
from labelmill.model.prepared import FileInfo
from labelmill.model.schema import Object, Size
from labelmill.storage.folder import WORK_FOLDER, Folder, WritableFolder
from labelmill.storage.roots import Storage
from labelmill.storage.tables import values_of


class LabelledImage(Struct, kw_only=True):
    pixels: NDArray[np.uint8]
    name: str
    image_id: int
    objects: Sequence[Object]
    labels: Sequence[int]
    """Each object's class id."""
    has_masks: bool
    keypoints: Sequence[str] = ()
    """The names of the slots that each object has."""
    class_mask: NDArray[Any] | None = None


class StoredImages(ABC):
    """The images of one split. Reading changes nothing that another thread or process relies on."""

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def classes(self) -> dict[int, str]: ...

    @abstractmethod
    def place(self, position: int) -> str:
        """Name the file and the record, for a message."""

    @abstractmethod
    def read(self, position: int, masks: bool) -> LabelledImage:
        """Raises BadInputError or OSError if the image is damaged or gone."""


class IndexEntry(Struct, array_like=True, gc=False):
    """Where one image is stored."""

    shard: int
    number: int
    """Its position in the shard, from 1."""
    start: int
    end: int
    """Its record lies between these bytes of the shard. They are equal if it has none."""
    image_id: int | None = None
    name: str = ""
    files: list[FileInfo] = []
    fragment: str = ""
    has_regions: bool = False


class Index:
    """Holds entries in one buffer, which forked workers share without copying it."""

    _decoder = msgpack.Decoder(IndexEntry)

    def __init__(self, entries: Iterable[IndexEntry]) -> None:
        self._packed = pa.array(map(msgpack.encode, entries), pa.large_binary())

    def __len__(self) -> int:
        return len(self._packed)

    def __getitem__(self, position: int) -> IndexEntry:
        return self._decoder.decode(self._packed[position].as_py())


@dataclass(frozen=True)
class Export:
    storage: Storage
    url: str
    manifest: Manifest

    @property
    def folder(self) -> WritableFolder:
        return self.storage.folder(self.url)

    @property
    def has_index(self) -> bool:
        return "index" in self.folder.names(WORK_FOLDER)

    def load_index(self, split: str, keeps_fragments: bool) -> tuple[list[str], Index]:
        """Return the names of the split's shard files, and an entry for each of its images."""
        if not self.has_index:
            raise UsageError(
                f"{self.url} lacks its index; copy the hidden folder {WORK_FOLDER} with it, "
                "or convert it into a new folder"
            )
        stored = load_previous(Destination(self.storage, self.url, self.url))
        held = stored.images.filter(pc.field("shard").is_valid())
        ids = dict(zip(values_of(held["name"]), values_of(held["source_id"]), strict=True))
        shards = [shard for shard in stored.shards if shard.split == split]

        def entries() -> Iterator[IndexEntry]:
            results = self.folder.each(lambda each: load_stored_result(self.folder, each), shards)
            for shard, result in enumerate(results):
                for number, row in enumerate(result.rows, 1):
                    entry = IndexEntry(shard, number, row.start, row.end, ids[row.name], row.name)
                    entry.files, entry.has_regions = row.files or [], row.regions > 0
                    entry.fragment = row.fragment if keeps_fragments else ""
                    yield entry

        index = Index(entries())
        if len(index) != (count := self.manifest.counts.splits[split].images):
            raise UsageError(
                f"the index in {self.url}/{WORK_FOLDER} lists {len(index):,} of the {count:,} "
                f"images of {split}; restore it, or convert again with --fresh"
            )
        return [shard.file or "" for shard in shards], index


class ExportedImages(StoredImages):
    """A split of an export, whose manifest tells the classes and the kinds of label."""

    def __init__(self, export: Export) -> None:
        self.export, self.ids = export, export.manifest.labels
        self.keypoints = export.manifest.keypoints or ()

    @property
    def classes(self) -> dict[int, str]:
        return {id: name for name, id in self.ids.items()}

    def labelled(
        self, pixels: NDArray[np.uint8], name: str, image_id: int, objects: Sequence[Object]
    ) -> LabelledImage:
        return LabelledImage(
            pixels=pixels,
            name=name,
            image_id=image_id,
            objects=objects,
            labels=[self.ids[item.name] for item in objects],
            has_masks=self.export.manifest.masks,
            keypoints=self.keypoints,
        )


def read_verified(folder: Folder, file: FileInfo) -> bytes:
    if (data := folder.read_if_there(file.path)) is None:
        raise BadInputError(f"{file.path} is gone")
    if hashlib.sha256(data).hexdigest() != file.sha256:
        raise BadInputError(f"{file.path} has changed since it was written")
    return data


def size_of(pixels: NDArray[np.uint8]) -> Size:
    return pixels.shape[1], pixels.shape[0]

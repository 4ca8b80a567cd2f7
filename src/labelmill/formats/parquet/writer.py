"""Writing Parquet shards that `datasets.load_dataset` decodes into images and class names."""

import base64
import json
import threading
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache, partial
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from labelmill.formats.container import Container, HashingFile
from labelmill.formats.writer import ExportContents, SideFile, Writer
from labelmill.model.keypoints import to_slots
from labelmill.model.limits import MB
from labelmill.model.prepared import Encoded, ImageResult, Prepared
from labelmill.storage.folder import Folder

# A reader holds a whole row group, and Hugging Face's viewer takes 100 images at a time.
_GROUP_ROWS, _GROUP_BYTES = 100, 64 * MB
_Column = tuple[Any, Any]
"""An Arrow type, and the feature that describes it."""
_Record = tuple[Any, dict[str, Any]]
"""The shard's schema, and one row."""

_MAGIC = b"PAR1"
# A shard usually reuses one stored shard. After resharding it draws on all of them, and the limit
# keeps their row groups from filling the memory: the images of the other shards are encoded anew.
_MOST_STORED_SHARDS = 4
_group_readers: dict[tuple[str, str], Callable[[int], dict[str, _Record]]] = {}
_reading = threading.Lock()


class ParquetContainer(Container):
    def __init__(self, file: HashingFile) -> None:
        super().__init__(file)
        self._writer: Any = None
        self._rows: list[dict[str, Any]] = []
        self._size = 0
        # A run that failed may have left the row groups of files that were since replaced.
        _group_readers.clear()

    def append(self, record: _Record) -> None:
        schema, row = record
        # Images do not compress, and their least and greatest bytes are of no use.
        plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
        self._writer = self._writer or parquet.ParquetWriter(self.file, schema, **plain)
        self._rows.append(row)
        self._size += len(row["image"]["bytes"])
        if len(self._rows) >= _GROUP_ROWS or self._size >= _GROUP_BYTES:
            self._flush()

    def close(self) -> None:
        _group_readers.clear()
        if self._writer:
            self._flush()
            self._writer.close()

    @staticmethod
    def reuse(folder: Folder, path: str, row: ImageResult) -> _Record | None:
        with _reading:
            reader = _group_readers.get((folder.url, path))
            if not reader and len(_group_readers) < _MOST_STORED_SHARDS:
                # Threads ask for rows slightly out of order, so the previous group is kept too.
                reader = lru_cache(maxsize=2)(partial(_read_group, folder, path))
                _group_readers[folder.url, path] = reader
            # Rows are buffered, so all rows of a group start at the group's offset.
            return reader(max(row.start, len(_MAGIC))).get(row.name) if reader else None

    def _flush(self) -> None:
        if self._rows:
            self._writer.write_table(pa.Table.from_pylist(self._rows, self._writer.schema))
        self._rows, self._size = [], 0


class ParquetWriter(Writer):
    stored_name = "ParquetWriter"
    supports = frozenset({"mask", "crowd flag", "keypoint"})
    container = ParquetContainer
    divides = True

    def shared_token(self) -> list[object]:
        # Every shard names all the classes.
        return [*super().shared_token(), list(self.ids)]

    @cached_property
    def _schema(self) -> Any:
        of_objects = {
            "id": _value("int64"),
            "area": _value("float32"),
            "bbox": _list(_value("float32"), 4),
            "category": (pa.int64(), {"_type": "ClassLabel", "names": list(self.ids)}),
            "is_crowd": _value("bool"),
        }
        if self.masks:
            of_objects["segmentation"] = _value("string")
        if points := self.skeleton.points:
            of_objects["keypoints"] = _list(_value("float32"), 3 * len(points))
        image = pa.struct({"bytes": pa.binary(), "path": pa.string()}), {"_type": "Image"}
        columns = {"image": image, "image_id": _value("int64")}
        columns |= {"width": _value("int32"), "height": _value("int32")}
        columns["objects"] = _struct({name: _list(each) for name, each in of_objects.items()})
        kind, features = _struct(columns)
        return pa.schema(kind, {"huggingface": json.dumps({"info": {"features": features}})})

    def encode(self, item: Prepared) -> Encoded:
        objects, image, points = item.sample.objects, item.sample.image, self.skeleton.points
        # The schema takes only the columns that it names.
        of_objects = {
            "id": [o.id or number for number, o in enumerate(objects, 1)],
            "area": [o.area for o in objects],
            "bbox": [(o.box.xmin, o.box.ymin, o.box.width, o.box.height) for o in objects],
            "category": [self.indices[o.name] for o in objects],
            "is_crowd": [o.crowd for o in objects],
            "segmentation": [runs and runs.counts.decode() for runs in item.runs],
            "keypoints": [[v for s in to_slots(o.keypoints, points) for v in s] for o in objects],
        }
        row = {"image": {"bytes": item.data, "path": item.name}, "image_id": item.source_id}
        row |= {"width": image.width, "height": image.height, "objects": of_objects}
        return Encoded((self._schema, row))

    def shard_name(self, split: str, index: int, count: int) -> str:
        return f"data/{stored_split(split)}-{index:05d}-of-{count:05d}.parquet"

    def pattern(self, split: str) -> str:
        return shard_pattern(split)

    def side_files(self, contents: ExportContents) -> Iterator[SideFile]:
        return iter(())


def shard_pattern(split: str) -> str:
    return f"data/{stored_split(split)}-*.parquet"


def stored_split(split: str) -> str:
    """`datasets` names a split after its files, and its users' scripts look for "validation"."""
    return "validation" if split == "val" else split


def _read_group(folder: Folder, path: str, offset: int) -> dict[str, _Record]:
    """Read the row group at this offset, by image name. A damaged group gives no records."""
    try:
        with folder.open(path) as file:
            stored = parquet.ParquetFile(file)
            groups = map(stored.metadata.row_group, range(stored.num_row_groups))
            number = [group.column(0).data_page_offset for group in groups].index(offset)
            rows = stored.read_row_group(number, use_threads=False).to_pylist()
        # `schema_arrow` renames the items of lists, which would change the new shard's bytes.
        written = base64.b64decode(stored.metadata.metadata[b"ARROW:schema"])
        schema = pa.ipc.read_schema(pa.py_buffer(written))
        return {row["image"]["path"]: (schema, row) for row in rows}
    except (OSError, ValueError, KeyError):
        return {}


def _value(dtype: str) -> _Column:
    return pa.type_for_alias(dtype), {"_type": "Value", "dtype": dtype}


def _list(item: _Column, length: int = -1) -> _Column:
    return pa.list_(item[0], length), {"_type": "Sequence", "feature": item[1], "length": length}


def _struct(columns: dict[str, _Column]) -> _Column:
    kinds, features = ({name: each[n] for name, each in columns.items()} for n in (0, 1))
    return pa.struct(kinds), features

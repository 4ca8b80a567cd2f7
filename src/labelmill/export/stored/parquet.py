"""A Parquet export. A row group's labels are read when its first image is asked for."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import parquet

from labelmill.export.stored.base import Export, ExportedImages, LabelledImage
from labelmill.formats.parquet.rows import image_spans, objects_of
from labelmill.model.errors import BadInputError
from labelmill.samples.rgb import decode_rgb
from labelmill.storage.tables import Table

_LABEL_COLUMNS = ["image.path", "image_id", "width", "height", "objects"]


class _RowGroup(NamedTuple):
    path: str
    metadata: Any
    """The file's footer."""
    number: int
    rows_before: int
    """In its file."""


class ParquetRows(ExportedImages):
    def __init__(self, export: Export, split: str) -> None:
        super().__init__(export)
        shards = export.folder.each(self._row_groups, export.manifest.shards.get(split, []))
        self._groups = [group for groups in shards for group in groups]
        sizes = (group.metadata.row_group(group.number).num_rows for group in self._groups)
        self._starts, self._names = list(accumulate(sizes, initial=0)), list(self.ids)
        self._loaded: dict[int, tuple[Table, list[tuple[int, int]]]] = {}

    def __len__(self) -> int:
        return self._starts[-1]

    def place(self, position: int) -> str:
        number, row = self._locate(position)
        group = self._groups[number]
        return f"{self.export.url}/{group.path}, row {group.rows_before + row + 1}"

    def read(self, position: int, masks: bool) -> LabelledImage:
        number, at = self._locate(position)
        if number not in self._loaded:
            self._loaded[number] = self._load(self._groups[number])
        labels, spans = self._loaded[number]
        (row,) = labels.slice(at, 1).to_pylist()
        pixels = decode_rgb(self.export.folder.read(self._groups[number].path, *spans[at]))
        if not masks:
            row["objects"].pop("segmentation", None)
        objects = objects_of(row, self._names, self.keypoints)
        return self.labelled(pixels, row["image"]["path"], row["image_id"], objects)

    def _locate(self, position: int) -> tuple[int, int]:
        number = bisect_right(self._starts, position) - 1
        return number, position - self._starts[number]

    def _row_groups(self, path: str) -> list[_RowGroup]:
        with self._opened(path) as file:
            footer = parquet.read_metadata(file)
        sizes = [footer.row_group(number).num_rows for number in range(footer.num_row_groups)]
        return [_RowGroup(path, footer, n, sum(sizes[:n])) for n in range(len(sizes))]

    def _load(self, group: _RowGroup) -> tuple[Table, list[tuple[int, int]]]:
        with self._opened(group.path) as file:
            spans = image_spans(file, group.metadata.row_group(group.number).column(0))
            shard = parquet.ParquetFile(
                file, metadata=group.metadata, pre_buffer=False, page_checksum_verification=True
            )
            return shard.read_row_group(group.number, _LABEL_COLUMNS, use_threads=False), spans

    @contextmanager
    def _opened(self, path: str) -> Iterator[Any]:
        try:
            with self.export.folder.open(path) as file:
                yield file
        except FileNotFoundError:
            raise BadInputError(f"{path} is gone") from None
        except (pa.ArrowException, OSError) as error:
            # pyarrow reports damage as an OSError without a number.
            if getattr(error, "errno", None):
                raise
            raise BadInputError(f"{path} is damaged ({str(error).splitlines()[0]})") from None

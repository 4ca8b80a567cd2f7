"""Opening a Parquet shard, and going through its rows in bounded memory."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from labelmill.formats.parquet.layout import Row
from labelmill.model.errors import BadInputError
from labelmill.model.limits import MB
from labelmill.storage.file_kinds import LFS_POINTER
from labelmill.storage.folder import Folder
from labelmill.storage.roots import ZIP_PREFIX

UNREADABLE = (pa.ArrowException, OSError, UnicodeDecodeError, BadInputError)
_ROWS_AT_ONCE = 16


@contextmanager
def open_shard(folder: Folder, path: str) -> Iterator[Any]:
    if folder.read(path, 0, len(LFS_POINTER)) == LFS_POINTER:
        raise BadInputError("it is a Git LFS pointer, not Parquet; run git lfs pull")
    with ExitStack() as stack:
        file = stack.enter_context(folder.open(path))
        if folder.url.startswith(ZIP_PREFIX):
            # Parquet is read from its end, and a packed member cannot be sought in.
            packed, file = file, stack.enter_context(tempfile.TemporaryFile(prefix="labelmill-"))
            shutil.copyfileobj(packed, file)
        # A store is asked for whole column chunks, and a disk for pages.
        yield parquet.ParquetFile(
            file,
            pre_buffer=False,
            buffer_size=0 if folder.remote else MB,
            page_checksum_verification=True,
        )


def rows_of(shard: Any, columns: list[str]) -> Iterator[Row]:
    for group in range(shard.num_row_groups):
        for batch in shard.iter_batches(_ROWS_AT_ONCE, [group], columns, use_threads=False):
            yield from batch.to_pylist()

"""The file format of a shard, apart from what its records hold."""

import hashlib
import io
from typing import IO, Any

from labelmill.model.prepared import ImageResult
from labelmill.storage.folder import Folder


class HashingFile(io.RawIOBase):
    """Counts and hashes what is written through it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._size, self.sha256 = file, 0, hashlib.sha256()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.sha256.update(data)
        self._file.write(data)
        self._size += len(data)
        return len(data)

    def tell(self) -> int:
        return self._size


class Container:
    """Writes one shard file. This one writes none, as suits a format of folders."""

    def __init__(self, file: HashingFile) -> None:
        self.file = file

    def append(self, record: Any) -> None:
        """Take the record that a writer has encoded. It may be buffered until `close`."""

    def close(self) -> None:
        """Write whatever is left."""

    @staticmethod
    def reuse(folder: Folder, path: str, row: ImageResult) -> Any:
        """The record that `append` wrote for this row of a shard, or None to encode it anew."""

"""Files that one run's steps hand to each other, so that only their names are shuffled."""

import hashlib
from typing import TypeVar

import msgspec

from labelmill.storage.folder import WritableFolder
from labelmill.storage.roots import Storage
from labelmill.storage.tables import Table, packed, unpacked

T = TypeVar("T")


class Scratch:
    """Names come from the content, so a step that runs twice writes the same file twice."""

    def __init__(self, storage: Storage, url: str) -> None:
        self.storage = storage
        self.url = url

    @property
    def folder(self) -> WritableFolder:
        return self.storage.folder(self.url)

    def put_bytes(self, data: bytes) -> str:
        name = hashlib.sha256(data).hexdigest()[:32]
        self.folder.write(name, data)
        return name

    def put(self, value: object) -> str:
        return self.put_bytes(msgspec.msgpack.encode(value))

    def get(self, name: str, kind: type[T]) -> T:
        return msgspec.msgpack.decode(self.folder.read(name), type=kind)

    def put_table(self, table: Table) -> str:
        return self.put_bytes(packed(table))

    def get_table(self, name: str) -> Table:
        return unpacked(self.folder.read(name))

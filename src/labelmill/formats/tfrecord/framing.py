"""TFRecord's framing: length, its checksum, the payload, its checksum."""

import struct

import google_crc32c

from labelmill.formats.container import Container
from labelmill.model.prepared import ImageResult
from labelmill.storage.folder import Folder

HEADER_SIZE, FOOTER_SIZE = 12, 4
_CRC_MASK_DELTA = 0xA282EAD8


class TFRecordContainer(Container):
    def append(self, record: bytes) -> None:
        # In three writes, to spare a copy of the payload.
        self.file.write(_header(record))
        self.file.write(record)
        self.file.write(checksum(record))

    @staticmethod
    def reuse(folder: Folder, path: str, row: ImageResult) -> bytes | None:
        return unframed(folder.read(path, row.start, row.end))


def unframed(framed: bytes) -> bytes | None:
    """Return one record's payload, or None if a checksum is wrong."""
    payload = framed[HEADER_SIZE:-FOOTER_SIZE]
    is_sound = framed.startswith(_header(payload)) and framed.endswith(checksum(payload))
    return payload if is_sound else None


def _header(payload: bytes) -> bytes:
    length = struct.pack("<Q", len(payload))
    return length + checksum(length)


def checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + _CRC_MASK_DELTA) & 0xFFFFFFFF)

"""TFRecord's framing: length, its checksum, the payload, its checksum."""

import struct

import google_crc32c

HEADER_SIZE, FOOTER_SIZE = 12, 4
_CRC_MASK_DELTA = 0xA282EAD8


def frame(payload: bytes) -> tuple[bytes, bytes, bytes]:
    """The pieces of one record, apart, to spare a copy of the payload."""
    length = struct.pack("<Q", len(payload))
    return length + checksum(length), payload, checksum(payload)


def unframe(record: bytes) -> bytes | None:
    """The payload of one whole record, or None if it is damaged."""
    payload = record[HEADER_SIZE:-FOOTER_SIZE]
    header, _, footer = frame(payload)
    return payload if record.startswith(header) and record.endswith(footer) else None


def checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + _CRC_MASK_DELTA) & 0xFFFFFFFF)

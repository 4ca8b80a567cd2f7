"""Going through a record file, with every checksum that is met verified."""

import gzip
import io
import struct
from collections.abc import Iterator
from typing import NamedTuple

from labelmill.formats.tfrecord.compression import expand_start, expanded, has_compression_header
from labelmill.formats.tfrecord.framing import FOOTER_SIZE, HEADER_SIZE, checksum
from labelmill.model.errors import BadInputError
from labelmill.model.limits import MAX_RECORD_BYTES, MAX_ZIP_RATIO, MB, ZIP_SUSPECT_BYTES
from labelmill.model.text import plural
from labelmill.storage.archive import ZIP_FAULTS
from labelmill.storage.folder import Entry, Folder

HEAD_SIZE = 64
"""This many of a file's first bytes tell whether it is compressed."""


class Record(NamedTuple):
    number: int
    """From 1."""
    offset: int
    """Of its header, in the uncompressed stream."""
    payload: bytes | None
    """None if its checksum is wrong."""

    @property
    def place(self) -> str:
        return f"record {self.number} at offset {self.offset}"


class TornFileError(BadInputError):
    """Nothing from this place on can be read."""

    def __init__(self, record: Record, fault: str) -> None:
        super().__init__(fault)
        self.record = record


def is_compressed(head: bytes) -> bool:
    """A record's length may happen to start with the same bytes."""
    return has_compression_header(head) and not _is_header(head)


def starts_with_record(head: bytes) -> bool:
    return _is_header(expand_start(head, HEADER_SIZE) if is_compressed(head) else head)


def read_records(folder: Folder, entry: Entry, head: bytes) -> Iterator[Record]:
    """`head` is the file's first bytes. Raises TornFileError where the framing is lost."""
    record = Record(1, 0, None)
    try:
        with folder.open(entry.path) as packed:
            file = expanded(packed, head) if is_compressed(head) else packed
            most = max(ZIP_SUSPECT_BYTES, MAX_ZIP_RATIO * entry.size)
            while header := file.read(HEADER_SIZE):
                size = _payload_size(header, record, head)
                if record.offset + size > most and file is not packed:
                    raise BadInputError(
                        f"it expands past the limit of {MAX_ZIP_RATIO} times its size; "
                        "decompress it first"
                    )
                payload, footer = file.read(size), file.read(FOOTER_SIZE)
                if len(payload) + len(footer) < size + FOOTER_SIZE:
                    there = f"{len(payload):,} of {size:,} bytes are there"
                    raise BadInputError(f"the file is cut short: {there}")
                yield record._replace(payload=payload if footer == checksum(payload) else None)
                end = record.offset + HEADER_SIZE + size + FOOTER_SIZE
                record = Record(record.number + 1, end, None)
    except BadInputError as error:
        raise TornFileError(record, str(error)) from None
    except (*ZIP_FAULTS, gzip.BadGzipFile, io.UnsupportedOperation) as error:
        fault = f"the compressed data is cut short or damaged ({error})"
        raise TornFileError(record, fault) from None


def record_spans(folder: Folder, entry: Entry) -> Iterator[tuple[int, int]]:
    """Yield where each record of an uncompressed file starts and ends. Only headers are read."""
    record = Record(1, 0, None)
    try:
        while record.offset < entry.size:
            header = folder.read(entry.path, record.offset, record.offset + HEAD_SIZE)
            size = _payload_size(header, record, header)
            end = record.offset + HEADER_SIZE + size + FOOTER_SIZE
            if end > entry.size:
                raise BadInputError(f"the file is cut short by {plural(end - entry.size, 'byte')}")
            yield record.offset, end
            record = Record(record.number + 1, end, None)
    except BadInputError as error:
        raise TornFileError(record, str(error)) from None


def _is_header(data: bytes) -> bool:
    return len(data) >= HEADER_SIZE and data[8:HEADER_SIZE] == checksum(data[:8])


def _payload_size(header: bytes, record: Record, head: bytes) -> int:
    if not _is_header(header):
        if head.startswith(b"version https://git-lfs"):
            raise BadInputError("the file is a Git LFS pointer, not records; run git lfs pull")
        if record.number == 1:
            raise BadInputError("not a TFRecord file, or its first bytes are damaged")
        is_cut = len(header) < HEADER_SIZE
        raise BadInputError("the file is cut short" if is_cut else "the length's checksum is wrong")
    size = int(struct.unpack_from("<Q", header)[0])
    if size > MAX_RECORD_BYTES:
        raise BadInputError(
            f"the record has {size // MB:,} MB, over the limit of {MAX_RECORD_BYTES // MB:,} MB"
        )
    return size

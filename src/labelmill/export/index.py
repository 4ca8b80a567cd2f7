"""The index under .labelmill/: what a later run needs in order to carry on from this one."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import msgspec
from msgspec import Struct

from labelmill.export.manifest import FINDINGS, Manifest, load_manifest
from labelmill.model.errors import UsageError
from labelmill.model.findings import Finding
from labelmill.model.limits import MB
from labelmill.model.prepared import ImageResult
from labelmill.storage.folder import WORK_FOLDER, Entry, Folder, WritableFolder
from labelmill.storage.hashed import HashSet
from labelmill.storage.spill import SpillList, in_blocks
from labelmill.storage.tables import rows_of

INDEX = f"{WORK_FOLDER}/index"
IMAGES = f"{INDEX}/images.jsonl"
SHARDS = f"{INDEX}/shards.jsonl"
CHANGES = f"{INDEX}/changes.jsonl"
STAMP = f"{WORK_FOLDER}/stamp"
SUMMARY = f"{WORK_FOLDER}/summary.json"
FAILED_FINDINGS = f"{WORK_FOLDER}/{FINDINGS}"


class Assignment(Struct, gc=False):
    """One line of images.jsonl. It outlives its image, so that ids are never given twice."""

    key: str
    source: str
    name: str
    split: str
    source_id: int
    size: int
    digest: str
    group: str | None = None
    record: str = ""
    shard: str = ""
    """The shard's fingerprint; empty once the image has been removed."""
    content: str = ""
    """What was read of the image in the search for identical files."""
    checksum: str = ""
    """Of the image, if its source's listing told it. Release 0.1.0 recorded none."""
    fold: int = 0
    """Its part under --fold, from 1."""


class ShardEntry(Struct):
    """One line of shards.jsonl."""

    split: str
    fingerprint: str
    file: str | None
    settled: bool
    """False if an image could not be opened, and may do better next time."""
    judged: bool = False
    """Whether each of its images has its signs recorded. Release 0.1.0 recorded none."""
    verified: bool = False


class ShardResult(Struct):
    """What a shard's writer did. It is stored under the shard's fingerprint."""

    rows: list[ImageResult]
    size: int
    sha256: str


def shard_result_path(fingerprint: str) -> str:
    return f"{INDEX}/{fingerprint}.json"


def load_shard_result(folder: Folder, path: str) -> ShardResult:
    try:
        return msgspec.json.decode(folder.read(path), type=ShardResult)
    except msgspec.DecodeError as error:
        raise _damaged(folder, path, error) from None


def json_lines(items: Iterable[object]) -> Iterable[bytes]:
    return map(msgspec.json.Encoder().encode_lines, in_blocks(items, 1000))


def whole_lines(folder: Folder, path: str) -> Iterator[bytes]:
    """A large file, in blocks that end where a line does."""
    with folder.open(path) as file:
        rest = b""
        while block := file.read(MB):
            lines, mark, rest = (rest + block).rpartition(b"\n")
            yield lines + mark
        yield rest


@dataclass
class Previous:
    manifest: Manifest | None = None
    images: Sequence[Assignment] = field(default_factory=list)
    shards: list[ShardEntry] = field(default_factory=list)
    intact: set[str] = field(default_factory=set)
    """The shards whose files are all still there, at their sizes."""


def load_previous(folder: WritableFolder) -> Previous:
    manifest = load_manifest(folder)
    if manifest is None:
        return Previous()
    if not folder.size(IMAGES):
        raise UsageError(
            f"{folder.url}/{IMAGES} is missing or empty, and without it images would change split "
            f"and id; restore the hidden folder {WORK_FOLDER}, or start over with --fresh"
        )
    try:
        path = IMAGES
        images, decoder = SpillList[Assignment](Assignment), msgspec.json.Decoder(Assignment)
        for block in whole_lines(folder, path):
            images.extend(decoder.decode_lines(block))
        path = SHARDS
        shards = msgspec.json.Decoder(ShardEntry).decode_lines(folder.read_if_there(path) or b"")
    except msgspec.DecodeError as error:
        raise _damaged(folder, path, error) from None
    stored, lost = set(folder.files(INDEX)["path"].to_pylist()), lost_files(folder, manifest)

    def is_intact(shard: ShardEntry) -> bool:
        path = shard_result_path(shard.fingerprint)
        if path not in stored or shard.file in lost:
            return False
        rows = load_shard_result(folder, path).rows if lost else []
        return not any(file.path in lost for row in rows for file in row.files)

    is_suspect = not all(shard.judged for shard in shards) and _has_many_faults(folder, manifest)
    trusted = (shard for shard in shards if shard.judged or not is_suspect)
    return Previous(manifest, images, shards, {s.fingerprint for s in trusted if is_intact(s)})


def _has_many_faults(folder: Folder, manifest: Manifest) -> bool:
    """Whether an export that was never judged as a whole has findings enough to fail that."""
    try:
        findings = msgspec.json.Decoder(Finding).decode_lines(folder.read_if_there(FINDINGS) or b"")
    except msgspec.DecodeError:
        return True
    count, read = Counter(finding.code for finding in findings), manifest.counts.read
    boxes = sum(
        map(count.__getitem__, ("box-clipped", "box-empty", "box-swapped", "mask-box-mismatch"))
    )
    return boxes >= max(read.objects / 4, 3) or count["size-wrong"] >= max(read.images / 10, 2)


def lost_files(folder: Folder, manifest: Manifest) -> set[str]:
    """Those that are gone, or have another size."""
    present = HashSet((entry.path, entry.size) for entry in rows_of(Entry, folder.files()))
    return {file.path for file in manifest.files if (file.path, file.size) not in present}


def _damaged(folder: Folder, path: str, error: Exception) -> UsageError:
    fix = "restore it, or start over with --fresh"
    return UsageError(f"{folder.url}/{path} is damaged ({error}); {fix}")

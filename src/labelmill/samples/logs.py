"""A log in scratch files. It may have a finding for every image, so those go in blocks."""

from msgspec import Struct, structs

from labelmill.model.findings import Finding
from labelmill.model.read_log import ReadLog, Unlabelled
from labelmill.storage.blocks import load_blocks, store_blocks
from labelmill.storage.scratch import Scratch
from labelmill.storage.spill import spilling

# So many stay with the log, which spares most units a second file.
_FEW = 2000


class StoredLog(Struct):
    rest: ReadLog
    findings: list[str] = []
    unlabelled: list[str] = []


def growing_log() -> ReadLog:
    """For a step that sees a whole source."""
    return ReadLog(spilling(Finding), unlabelled=spilling(Unlabelled))


def store_log(log: ReadLog, scratch: Scratch) -> StoredLog:
    if len(log.findings) + len(log.unlabelled) <= _FEW:
        return StoredLog(
            structs.replace(log, findings=list(log.findings), unlabelled=list(log.unlabelled))
        )
    rest = structs.replace(log, findings=[], unlabelled=[])
    return StoredLog(
        rest, store_blocks(log.findings, scratch), store_blocks(log.unlabelled, scratch)
    )


def load_log(stored: StoredLog, scratch: Scratch) -> ReadLog:
    (log := growing_log()).extend(stored.rest)
    log.findings += load_blocks(stored.findings, list[Finding], scratch)
    log.unlabelled += load_blocks(stored.unlabelled, list[Unlabelled], scratch)
    return log

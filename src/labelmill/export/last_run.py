"""Ending a local conversion at once if no file has changed since the last one.

A file's change time cannot be set back, so an edit shows even if it keeps the size and date.
"""

import hashlib
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import msgspec
from msgspec import Struct, structs

import labelmill
from labelmill.export.job import Job, Partitioner
from labelmill.formats.sources.source import Source
from labelmill.model import codes
from labelmill.model.summary import Changes, Summary
from labelmill.storage.folder import WORK_FOLDER, Contents
from labelmill.storage.local import LocalFolder
from labelmill.storage.lock import LOCK
from labelmill.storage.roots import ZIP_PREFIX, scheme_of

_LAST_RUN = f"{WORK_FOLDER}/last-run"
# A second run might not give these.
_ONE_OFF = (codes.SPLIT_MOVED.code, codes.SEED_UNUSED.code, codes.IMAGE_UNREADABLE.code)
# How long a clock may give one time. Some file systems count in whole seconds.
_TICK_NS, _COARSE_TICK_NS, _SECOND = 20_000_000, 2_000_000_000, 1_000_000_000


class _LastRun(Struct):
    input: str
    output: str
    summary: Summary


def input_state(job: Job, sources: Sequence[Source]) -> str | None:
    """Fingerprint all that decides the export. Returns None if it is not all on this machine."""
    settings = job.settings
    roots = sorted(
        {url.removeprefix(ZIP_PREFIX) for s in sources for url in (s.root, s.images_root)}
    )
    is_plain = type(job.partitioner) is Partitioner and not (settings.previous or settings.beam)
    is_from_python = any(source.extent for source in sources)
    if is_from_python or not is_plain or any(map(scheme_of, (*roots, job.destination.root))):
        return None
    asked = replace(settings, workers=None, fresh=False), job.fixed_ids, job.excluded, job.findings
    code = os.path.dirname(labelmill.__file__)
    states = _state(code, skip=("__pycache__",)), *map(_state, roots)
    return _digest(asked, sources, job.locate(), states)


def summary_if_repeated(job: Job, state: str) -> Summary | None:
    with suppress(msgspec.DecodeError):
        last = msgspec.json.decode(
            job.destination.home.read_if_there(_LAST_RUN) or b"", type=_LastRun
        )
        summary = last.summary
        if (
            not job.settings.fresh
            and last.input == state
            and last.output == _output_state(job, summary)
        ):
            summary.shards_kept, summary.shards_written = (
                summary.shards_kept + summary.shards_written,
                0,
            )
            same = {"status": "unchanged", "changes": Changes(), "changed_images": {}}
            return structs.replace(summary, run=job.run, **same)
    return None


def remember(job: Job, state: str, summary: Summary) -> None:
    """The note is no part of the export, which is whole without it."""
    if summary.status == "failed" or any(group.code in _ONE_OFF for group in summary.findings):
        return
    with suppress(OSError):
        last = _LastRun(state, _output_state(job, summary), summary)
        # By way of the scratch folder, where the next run clears what a kill leaves.
        job.scratch.folder.write("last-run", msgspec.json.encode(last))
        job.destination.home.move(f"{job.scratch_path}/last-run", _LAST_RUN)
        job.destination.home.remove_tree(job.scratch_path)


def _output_state(job: Job, summary: Summary) -> str:
    homes = sorted({job.destination.root, summary.output})
    work = (_state(home, WORK_FOLDER, skip=(LOCK, _LAST_RUN)) for home in homes)
    return " ".join((_state(job.destination.root), *work))


def _state(url: str, under: str = "", skip: tuple[str, ...] = ()) -> str:
    """Fingerprint a file, or all in a folder whose paths do not hold one of `skip`."""
    total, newest, found = 0, 0, Contents([], [], {})
    files = (
        [("", os.stat(url), False)]
        if os.path.isfile(url)
        else LocalFolder(url).statuses(under, found)
    )
    for path, status, _ in files:
        if not (skip and any(part in path for part in skip)):
            facts = os.fsencode(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns
            # A sum, since the files come in no order.
            total += int.from_bytes(
                hashlib.blake2b(b"%s %d %d %d" % facts, digest_size=16).digest()
            )
            newest = max(newest, status.st_ctime_ns)
    # Within one tick a file could change again and keep its times, so that tick is waited out.
    tick = _TICK_NS if newest % _SECOND else _COARSE_TICK_NS
    time.sleep(min(max(newest + tick - time.time_ns(), 0), tick) / _SECOND)
    return _digest(total, sorted(found.gaps), sorted(found.links.items()))


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()

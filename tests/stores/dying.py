"""A conversion in a process of its own, which is killed at a chosen step of its commit."""

import itertools
import multiprocessing
import os
import signal
import sys

import labelmill

_CHANGES_ON_DISK = ("os.rename", "os.link", "os.symlink", "os.remove", "os.rmdir")
_READS_FROM_S3 = ("get_", "head_", "list_")

# Forks of a process that has only imported: an S3 client does not survive a fork.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["labelmill.beam.transforms", "labelmill.beam.runners", "s3fs"])


def convert_and_die(step, *arguments, **options):
    """False if the commit has fewer steps, so that the run ended by itself."""
    process = _context.Process(target=_convert, args=(step, arguments, options))
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def _convert(step, arguments, options):
    import s3fs

    from labelmill.beam import steps
    from labelmill.storage import commit

    claim_commit, call_s3, changes = (
        steps.claim_commit,
        s3fs.S3FileSystem._call_s3,
        itertools.count(),
    )

    def before_change():
        if next(changes) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    async def counted_call(fs, method, *rest, **named):
        if not method.startswith(_READS_FROM_S3):
            before_change()
        return await call_s3(fs, method, *rest, **named)

    def counted_commit(*given):
        s3fs.S3FileSystem._call_s3 = counted_call
        sys.addaudithook(lambda event, _: event in _CHANGES_ON_DISK and before_change())
        return claim_commit(*given)

    steps.claim_commit = counted_commit
    # So that some moves are made by the step for them.
    commit._PART_MOVES = 4
    labelmill.convert(*arguments, **options)

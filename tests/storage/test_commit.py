import itertools
import socket
import subprocess
import time

import msgspec
import pytest

from labelmill.model.errors import TryAgainError
from labelmill.storage import commit
from labelmill.storage.commit import Journal, Move
from labelmill.storage.local import LocalFolder
from labelmill.storage.lock import LOCK, Lease, locked
from labelmill.storage.roots import Storage


class Killed(BaseException):
    pass


class Dying(LocalFolder):
    """Stops dead before its nth change."""

    def __init__(self, path, changes):
        super().__init__(path)
        self.changes = changes

    def __getattribute__(self, name):
        if name in ("write", "claim", "move", "remove", "remove_tree"):
            self.changes -= 1
            if self.changes < 0:
                raise Killed
        return super().__getattribute__(name)


def staged_journal(folder, sequence, content):
    moves = []
    for name in ("a", "b", "manifest"):
        path = f"{commit.staging_folder(sequence)}/{content}-{name}"
        folder.write(path, content.encode())
        moves.append(Move(path, name, len(content)))
    folder.write(
        part := f"{commit.staging_folder(sequence)}/{content}", msgspec.json.encode(moves[1:2])
    )
    return Journal(moves[:1], ["stale"], moves[2:], [part])


def committed(folder, sequence, run, journal):
    commit.claim(folder, sequence, run, journal)
    commit.carry_out(folder, sequence)


def contents(folder):
    return {path: folder.read(path) for path in folder.files()["path"].to_pylist()}


def test_a_commit_cut_at_any_step_is_absent_or_gets_finished(tmp_path):
    old = {"a": b"old", "stale": b"old", "manifest": b"old"}
    new = dict.fromkeys(("a", "b", "manifest"), b"new")
    outcomes = set()
    for changes in itertools.count():
        folder = LocalFolder(str(tmp_path / str(changes)))
        for name, data in old.items():
            folder.write(name, data)
        try:
            committed(Dying(folder.url, changes), 1, "run", staged_journal(folder, 1, "new"))
            break
        except Killed:
            assert commit.is_unfinished(folder) or contents(folder) in (old, new)
            sequence = commit.finish_pending(folder)
            assert contents(folder) == (old if sequence == 1 else new)
            assert not commit.is_unfinished(folder)
            outcomes.add(sequence)
    assert outcomes == {1, 2}


def test_the_loser_of_a_sequence_number_publishes_nothing(tmp_path):
    folder = LocalFolder(str(tmp_path))
    winner, loser = staged_journal(folder, 1, "winner"), staged_journal(folder, 1, "loser")
    committed(folder, 1, "first", winner)
    with pytest.raises(TryAgainError):
        committed(folder, 1, "second", loser)
    assert set(contents(folder).values()) == {b"winner"}


def test_a_late_repeat_changes_nothing(tmp_path):
    folder = LocalFolder(str(tmp_path))
    first = staged_journal(folder, 1, "first")
    committed(folder, 1, "first", first)
    committed(folder, 2, "second", staged_journal(folder, 2, "second"))
    committed(folder, 1, "first", first)
    assert set(contents(folder).values()) == {b"second"}


@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_one_writer_at_a_time(tmp_path, scheme):
    folder = Storage().folder(f"{scheme}{tmp_path}")
    with locked(folder), pytest.raises(TryAgainError, match="another run"), locked(folder):
        pass
    with locked(folder):
        assert folder.size(LOCK) is not None


@pytest.mark.parametrize(
    ("host", "seconds_left", "is_taken_over"),
    [(None, 100, True), ("elsewhere", 100, False), ("elsewhere", -1, True)],
)
def test_a_dead_holder_s_lease(tmp_path, host, seconds_left, is_taken_over):
    with subprocess.Popen(["true"]) as dead:
        pass
    folder = Storage().folder(f"memory://{tmp_path}")
    lease = Lease(host or socket.gethostname(), dead.pid, time.time() + seconds_left, "theirs")
    folder.write(LOCK, msgspec.json.encode(lease))
    try:
        with locked(folder):
            taken = b"theirs" not in folder.read(LOCK)
    except TryAgainError:
        taken = False
    assert taken == is_taken_over

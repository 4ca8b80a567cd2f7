"""Publishing staged files as one step that can be repeated, or finished by another run.

A commit first writes a journal of its moves and removals, then claims the next sequence
number with a create-only write. Whoever holds the claim has committed: from then on anybody
may carry the journal out, any number of times. The journal's removal marks the end.
"""

from collections.abc import Iterable

from msgspec import Struct, json

from labelmill.model.errors import LabelmillError, TryAgainError
from labelmill.model.limits import MB
from labelmill.storage.folder import PARTIAL, WORK_FOLDER, WritableFolder, is_inside

_CLAIMS = f"{WORK_FOLDER}/commits"
_STAGING = f"{WORK_FOLDER}/staging"
_CLAIMS_KEPT = 16
# On a store a move is a copy, so there a part is about a shard.
_PART_MOVES, _PART_BYTES = 1000, 100 * MB


class Move(Struct, frozen=True, array_like=True):
    path: str
    target: str
    size: int


class Journal(Struct):
    moves: list[Move]
    removals: list[str]
    last: list[Move]
    """Made in order once all else is done."""
    parts: list[str] = []
    """Files that hold further moves, so that several workers can make them."""


def staging_folder(sequence: int) -> str:
    """Runs that aim at one number share it, which lets a run reuse a killed run's shards."""
    return f"{_STAGING}/{sequence:08d}"


def latest_sequence(folder: WritableFolder) -> int:
    return max(_numbers(folder, _CLAIMS), default=0)


def claimant(folder: WritableFolder, sequence: int) -> str | None:
    claim = folder.read_if_there(f"{_CLAIMS}/{sequence:08d}")
    return None if claim is None else claim.decode()


def is_unfinished(folder: WritableFolder) -> bool:
    return folder.size(_journal_path(folder, latest_sequence(folder))) is not None


def finish_pending(folder: WritableFolder) -> int:
    """Finish a commit that was cut short, and return the next sequence number."""
    sequence = latest_sequence(folder)
    if sequence:
        carry_out(folder, sequence)
    return sequence + 1


def in_parts(
    folder: WritableFolder, sequence: int, run: str, moves: Iterable[Move]
) -> tuple[list[Move], list[str]]:
    """The moves that are left for a journal itself, and its parts."""
    parts, waiting, size = list[str](), list[Move](), 0
    for move in moves:
        waiting.append(move)
        size += move.size * folder.remote
        if len(waiting) >= _PART_MOVES or size >= _PART_BYTES:
            parts.append(f"{staging_folder(sequence)}/moves-{run}-{len(parts)}")
            folder.write(parts[-1], json.encode(waiting))
            waiting, size = [], 0
    return waiting, parts


def claim(folder: WritableFolder, sequence: int, run: str, journal: Journal) -> None:
    if claimant(folder, sequence) is None and latest_sequence(folder) < sequence:
        folder.write(f"{staging_folder(sequence)}/journal-{run}", json.encode(journal))
        folder.claim(f"{_CLAIMS}/{sequence:08d}", run.encode())
    if claimant(folder, sequence) != run:
        raise lost_race()


def pending_parts(folder: WritableFolder, sequence: int) -> list[str]:
    data = folder.read_if_there(_journal_path(folder, sequence))
    return json.decode(data, type=Journal).parts if data else []


def move_part(folder: WritableFolder, part: str) -> None:
    """A part is gone once its commit has ended, so a late repeat moves nothing."""
    moves = json.decode(folder.read_if_there(part) or b"[]", type=list[Move])
    _refuse_outside(part, moves)
    list(folder.each(lambda move: _move(folder, move), moves))


def lost_race() -> TryAgainError:
    return TryAgainError(
        "another run published to the output first, so this one published nothing; run it again"
    )


def carry_out(folder: WritableFolder, sequence: int, *, parts_are_moved: bool = False) -> None:
    path = _journal_path(folder, sequence)
    if (data := folder.read_if_there(path)) is not None:
        journal = json.decode(data, type=Journal)
        _refuse_outside(path, journal.moves + journal.last, *journal.removals, *journal.parts)
        for part in () if parts_are_moved else journal.parts:
            move_part(folder, part)
        list(folder.each(lambda move: _move(folder, move), journal.moves))
        list(folder.each(folder.remove, journal.removals))
        for move in journal.last:
            _move(folder, move)
        folder.remove(path)
    for number in _numbers(folder, _STAGING):
        if number <= sequence:
            folder.remove_tree(staging_folder(number))
    for name in folder.names(_CLAIMS):
        # What is no number is the temporary file of a claim that was cut short.
        if not name.isdecimal() or int(name) <= sequence - _CLAIMS_KEPT:
            folder.remove(f"{_CLAIMS}/{name}")
    for name in () if folder.remote else folder.names(WORK_FOLDER):
        if name.endswith(PARTIAL):
            folder.remove(f"{WORK_FOLDER}/{name}")


def _refuse_outside(where: str, moves: list[Move], *paths: str) -> None:
    if not all(map(is_inside, (*paths, *(m.path for m in moves), *(m.target for m in moves)))):
        raise LabelmillError(f"{where} names files outside the output; delete it")


def _move(folder: WritableFolder, move: Move) -> None:
    try:
        folder.move(move.path, move.target)
    except FileNotFoundError:
        if folder.size(move.target) != move.size:
            raise LabelmillError(
                f"{move.target} was lost from {_STAGING} during the commit; "
                f"delete {WORK_FOLDER} and the export's files, and convert again"
            ) from None


def _journal_path(folder: WritableFolder, sequence: int) -> str:
    return f"{staging_folder(sequence)}/journal-{claimant(folder, sequence)}"


def _numbers(folder: WritableFolder, under: str) -> list[int]:
    return [int(name) for name in folder.names(under) if name.isdecimal()]

"""A source is read in one way. Its reader offers the readings, and this module chooses one."""

from collections.abc import Sequence
from typing import NamedTuple

from labelmill.formats.base import ReadContext
from labelmill.model import codes
from labelmill.model.errors import UsageError
from labelmill.model.options import suggestion
from labelmill.model.schema import Place

# The names that the readers offer, on one line for each kind of choice.
NAMES = """
    yolo score-last track-last track-first score-first landmarks keypoints degrees radians box-only
    centre two-corners top-left size-first height-first by-axis y-first
    pixels pixels-two-corners pixels-top-left
    point-flags point-scores
    frames-from-0 frames-from-1 frames-in-order
    background-holes background-class
    numbered-classes numbered-instances class-and-instance
    zero-background border-background
    names-from-0 names-from-1
    class-folders
    colours grey
    class-numbers one-class threshold grey-levels
    as-headed four-corners image-size box-size
    others-train others-val others-test no-split-column
""".split()  # noqa: SIM905
# A table's reading may also name its columns in order, as "class-box" does.
_COLUMNS = {"box", "class", "size", "xmin", "ymin", "xmax", "ymax", "cx", "cy", "width", "height"}


class Reading(NamedTuple):
    name: str
    """The word for it in --reading."""
    meaning: str
    """It completes "read as", as in "read as a box and then a track id"."""
    objection: str = ""
    """What in the source speaks against it. It is empty if nothing does."""
    is_guess: bool = False
    """Whether it would be a guess even if no other reading made sense."""


def choose_reading(
    readings: Sequence[Reading], where: Place | str, context: ReadContext
) -> Reading | None:
    """The first of `readings` is the usual one. Returns None, with a finding, to stop the run.

    A reader whose files state their reading follows that, and does not ask.
    """
    usual, findings = readings[0], context.log.findings
    for name in context.settings.reading:
        _check_name(name, [reading.name for reading in readings])
    if asked := [reading for reading in readings if reading.name in context.settings.reading]:
        return asked[0]
    sensible = [reading for reading in readings if not reading.objection]
    if len(sensible) == 1 and not sensible[0].is_guess:
        if sensible[0] is not usual:
            message = f"it is read as {sensible[0].meaning}, since {usual.objection}"
            hint = f"If that is wrong, give --reading {usual.name} for {usual.meaning}."
            findings.append(codes.READING_CHOSEN.at(where, message, hint))
        return sensible[0]
    offered = [*sensible, usual] if usual.objection else sensible
    evidence = f"it does not read as {usual.meaning}: {usual.objection}" * bool(usual.objection)
    choices = f"it may be {', or '.join(each.meaning for each in sensible)}" * bool(sensible)
    message = "; ".join(filter(None, (evidence, choices)))
    hint = f"Give {'; or '.join(f'--reading {each.name} for {each.meaning}' for each in offered)}."
    flags = f"--reading {offered[0].name}"
    findings.append(codes.READING_UNCLEAR.at(where, message, hint, flags=flags))
    return None


def _check_name(name: str, offered: list[str]) -> None:
    known = [*NAMES, *offered]
    if name not in known and not ("-" in name and _COLUMNS.issuperset(name.split("-"))):
        raise UsageError(
            f"--reading: no reading is named {name!r}{suggestion(name, known)} "
            "(without the flag, a run that needs one names the choices)"
        )

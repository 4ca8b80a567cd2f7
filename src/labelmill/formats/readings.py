"""A source is read in one way. Its reader offers the readings, and this module chooses one."""

from collections.abc import Sequence
from typing import NamedTuple

from labelmill.formats.base import ReadContext
from labelmill.model import codes
from labelmill.model.schema import Place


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
    if asked := [reading for reading in readings if reading.name in context.settings.reading]:
        return asked[0]
    sensible = [reading for reading in readings if not reading.objection]
    if len(sensible) == 1 and not sensible[0].is_guess:
        if sensible[0] is not usual:
            message = f"it is read as {sensible[0].meaning}, since {usual.objection}"
            findings.append(codes.READING_CHOSEN.at(where, message))
        return sensible[0]
    offered = [*sensible, usual] if usual.objection else sensible
    evidence = f"it does not read as {usual.meaning}: {usual.objection}" * bool(usual.objection)
    choices = f"it may be {', or '.join(each.meaning for each in sensible)}" * bool(sensible)
    message = "; ".join(filter(None, (evidence, choices)))
    hint = f"Give {'; or '.join(f'--reading {each.name} for {each.meaning}' for each in offered)}."
    flags = f"--reading {offered[0].name}"
    findings.append(codes.READING_UNCLEAR.at(where, message, hint, flags=flags))
    return None

"""Every loss has a ceiling. A few lossy findings are warnings, and many stop the run."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

from labelmill.model import codes
from labelmill.model.findings import Finding, FindingType
from labelmill.model.limits import LEAST_LOSSES, MOST_LOST
from labelmill.model.options import Settings
from labelmill.model.trainer import RecordLayout
from labelmill.rules.base import EVERYWHERE, RuleContext, rule
from labelmill.rules.check_job import CheckJob
from labelmill.rules.hints import first_flags
from labelmill.samples.notes import Findings
from labelmill.storage.tables import distinct


class Ceiling(NamedTuple):
    fault: str
    """It completes "8 of 20 objects"."""
    hint: str = ""
    """The options that settle it, besides --allow-loss."""
    is_asked: Callable[[Settings], object] = lambda settings: False
    unit: Literal["objects", "images"] = "objects"
    stops_as: FindingType = codes.LOSS_TOO_LARGE
    share: float = MOST_LOST


_FILL_OR_DROP = (
    "Give --missing-masks box to fill each missing mask from its box, or --missing-masks drop to "
    "leave those objects out."
)
_MASK_CHOICES = (
    "Give --masks off to write no masks, or --masks require --missing-masks box to write them, "
    "with each missing one filled from its box. "
    "--missing-masks drop leaves those objects out instead."
)
# These have one finding for many cases, or findings for harmless cases too.
_COUNTED = (codes.SIZE_WRONG, codes.MASKS_FEW, codes.KEYPOINTS_DROPPED)
CEILINGS: dict[FindingType, Ceiling] = {
    codes.MASK_FILLED: Ceiling(
        "have no mask, and would get their rectangle for one",
        _MASK_CHOICES,
        lambda settings: settings.missing_masks,
    ),
    codes.MASKS_FEW: Ceiling(
        "would lose their masks",
        _MASK_CHOICES,
    ),
    codes.KEYPOINTS_DROPPED: Ceiling(
        "would lose their keypoints, since YOLO's rows hold masks or keypoints",
        "Give --masks require to write the masks, or --masks off to write the keypoints.",
        lambda settings: settings.masks == "require",
    ),
    codes.MASK_BOX_MISMATCH: Ceiling(
        "have a box that disagrees with their mask",
        codes.BOXES_OFF_MASKS.hint,
        lambda settings: settings.boxes in ("xywh", "from-masks"),
    ),
    codes.CROWD_DROPPED: Ceiling(
        "are crowds, which this output cannot mark",
        "Give --crowds drop to leave them out, or --crowds objects if they are single objects.",
        lambda settings: settings.crowds == "drop",
        # Trainers skip crowds anyway. So many of them are more likely single objects.
        share=0.5,
    ),
    codes.MANY_CROWDS: Ceiling(
        "are crowds, which evaluation and most trainers skip",
        "Give --crowds keep if they are crowds, or --crowds objects if they are single objects.",
    ),
    codes.SIZE_WRONG: Ceiling(
        "have another size, and their boxes do not show which is meant",
        codes.IMAGES_RESIZED.hint,
        lambda settings: settings.declared_size != "auto",
        unit="images",
        stops_as=codes.IMAGES_RESIZED,
    ),
    codes.IMAGE_FLAT: Ceiling(
        "are 16-bit, and use little of it",
        codes.IMAGES_FLAT.hint,
        unit="images",
        stops_as=codes.IMAGES_FLAT,
    ),
    codes.BOX_EMPTY: Ceiling(
        "have no area inside their image, and would be dropped",
        # It says that the boxes are right, however far they reach.
        is_asked=lambda settings: settings.boxes == "xywh",
    ),
    codes.KEYPOINT_OUTSIDE: Ceiling("would lose keypoints that lie outside their image"),
    codes.RING_INVALID: Ceiling("would lose a broken polygon ring"),
    codes.SHAPES_LOST: Ceiling("are shapes that CVAT's export leaves out"),
    codes.SHAPES_MERGED: Ceiling("are groups of several objects, which arrive as one"),
}


@dataclass
class _Loss:
    cases: int = 0
    example: Finding | None = None


@rule(lambda c: not c.is_judged, commands=EVERYWHERE)
def ceilings(context: RuleContext) -> Iterator[Finding]:
    settings, counts = context.job.settings, context.stats.counts_by_source()
    losses = _reported(context, counts) | dict(_counted(context, counts))
    # A misreading explains the losses that follow from it, and has a better cure.
    misread = Findings(context.findings.having(code=(kind.code for kind in codes.MISREADINGS)))
    explained = {finding.where for finding in misread}
    for (kind, source), loss in sorted(losses.items(), key=lambda x: (x[0][0].code, x[0][1])):
        ceiling, where = CEILINGS[kind], source or "samples"
        if kind.code in settings.allow_loss or ceiling.is_asked(context.job.settings_of(source)):
            continue
        if any(f"{each},".startswith(f"{where},") for each in explained):
            continue
        total = counts.get(source, sum(counts.values(), Counter()))[ceiling.unit]
        # These were left out before the others were counted.
        total += loss.cases if kind in (codes.CROWD_DROPPED, codes.SHAPES_LOST) else 0
        if loss.cases >= LEAST_LOSSES and loss.cases > ceiling.share * total:
            yield _stop(kind, where, loss, total, context)


def _stop(kind: FindingType, where: str, loss: _Loss, total: int, context: RuleContext) -> Finding:
    ceiling, allow = CEILINGS[kind], f"--allow-loss {kind.code}"
    message = f"{loss.cases:,} of {total:,} {ceiling.unit} {ceiling.fault} [{kind.code}]"
    if (case := loss.example) and case.count < loss.cases:
        message += f". For example, {case.where}: {case.fault or case.message}"
    hint = ceiling.hint or f"{kind.hint} To accept the loss, give {allow}."
    if hint == _MASK_CHOICES and _needs_masks(context):
        hint = _FILL_OR_DROP
    return ceiling.stops_as.at(where, message, hint, flags=first_flags(hint))


def _needs_masks(context: RuleContext) -> bool:
    return context.trainer.masks == "needed" or context.job.settings.masks == "require"


def _reported(
    context: RuleContext, counts: dict[str, Counter[str]]
) -> dict[tuple[FindingType, str], _Loss]:
    """Count the cases that have findings of their own. An object counts once for each code."""
    losses = defaultdict[tuple[FindingType, str], _Loss](_Loss)
    for kind in CEILINGS.keys() - set(_COUNTED):
        findings = Findings(context.findings.having(code=[kind.code]))
        for _, same in groupby(findings, lambda finding: (finding.where, finding.place)):
            first = next(same)
            loss = losses[kind, _source_of(first, counts)]
            loss.cases += first.count
            loss.example = min(loss.example or first, first)
    return losses


def _source_of(finding: Finding, counts: dict[str, Counter[str]]) -> str:
    """A finding that names no source is set against the whole dataset."""
    if len(counts) == 1:
        return next(iter(counts))
    return next((name for name in counts if finding.where.startswith(f"{name}: ")), "labels")


def _counted(
    context: RuleContext, counts: dict[str, Counter[str]]
) -> Iterator[tuple[tuple[FindingType, str], _Loss]]:
    """Yield the losses whose cases are in the evidence of the images."""
    objects, masked = (
        sum(each[clue] for each in counts.values()) for clue in ("objects", "masked")
    )
    found = distinct(context.findings.table["code"])
    # A check takes masks as they are, so it works out what convert would do.
    job, trainer = context.job, context.trainer
    foresees = isinstance(job, CheckJob) and not job.exports and job.settings.masks != "off"
    foresees &= not context.stats.files and (not trainer or trainer.layout is RecordLayout.IMAGE)
    is_required = _needs_masks(context)
    evidence = context.stats.evidence_by_source()
    for source, count in counts.items():
        if not _is_size_disproved(count):
            example = evidence[source].examples.get("other size")
            yield (codes.SIZE_WRONG, source), _Loss(count["other size"], example)
        if codes.KEYPOINTS_DROPPED.code in found:
            yield (codes.KEYPOINTS_DROPPED, source), _Loss(count["posed"])
        if trainer.masks == "unused":
            yield (codes.MASK_FILLED, source), _Loss()
        elif codes.MASKS_FEW.code in found or (
            foresees and 2 * masked < objects and not is_required
        ):
            yield (codes.MASKS_FEW, source), _Loss(count["masked"])
        elif foresees and masked:
            yield (codes.MASK_FILLED, source), _Loss(count["objects"] - count["masked"])


def _is_size_disproved(count: Counter[str]) -> bool:
    """Whether the boxes show that they were drawn at the true size, and not the declared one."""
    return count["fit only true size"] > max(count["fit only declared size"], count["sized"] / 10)

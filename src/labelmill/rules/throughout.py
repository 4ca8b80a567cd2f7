"""Labels that are wrong throughout: a fault in many boxes or images stops the run."""

from collections import Counter
from collections.abc import Iterator

from labelmill.model import codes
from labelmill.model.findings import Finding, FindingType
from labelmill.model.prepared import LabelEvidence
from labelmill.model.trainer import RecordLayout
from labelmill.rules.base import ALWAYS, EVERYWHERE, RuleContext, rule
from labelmill.rules.hints import first_flags
from labelmill.samples.evidence import MUCH_LOST

# Fewer cases than this are strays, whatever share of a small set they are.
_LEAST_IN_SOURCE, _LEAST_IN_SPLIT = 3, 10
_NEARLY_ALL = 0.98
# With this share of boxes centred on one axis, overshoot is a crop of the subject.
_CENTRED = 0.75
# Nobody draws a box beyond the image, so one such box makes fewer cut ones suspect.
_SOME_IF_BEYOND = 0.25


@rule(
    # Drawn splits, tiles and resizing shift the shares, so a second verdict could differ.
    lambda c: c.stats.evidence and not c.is_judged,
    "labels that are wrong throughout",
    codes.BOXES_ARE_CORNERS,
    codes.BOXES_ARE_SIZES,
    codes.AXES_SWAPPED,
    codes.BOXES_OFF_MASKS,
    codes.BOXES_OUTSIDE,
    codes.IMAGES_RESIZED,
    codes.IMAGES_FLAT,
    commands=EVERYWHERE,
    is_conclusive=lambda c: c.job.settings.boxes == c.job.settings.declared_size == "auto",
)
def wrong_throughout(context: RuleContext) -> Iterator[Finding]:
    """Each source is judged by itself, and then each of its splits: a sound one hides nothing."""
    for source, whole in context.stats.evidence_by_source().items():
        parts = [
            part for (name, _), part in sorted(context.stats.evidence.items()) if name == source
        ]
        found = list(_faults(whole, source or "samples", _LEAST_IN_SOURCE, context))
        for part in parts if len(parts) > 1 and not found else ():
            where = f"{source}, {part.split or 'unsplit images'}"
            found += _faults(part, where, _LEAST_IN_SPLIT, context)
        yield from found


def _faults(
    evidence: LabelEvidence, where: str, least: int, context: RuleContext
) -> Iterator[Finding]:
    count, settings = Counter(evidence.counts), context.job.settings_of(evidence.source)
    is_coco = any(
        d.name == evidence.source and "coco" in d.format.lower() for d in context.log.detected
    )

    def fault(kind: FindingType, clue: str, total: str, text: str) -> Finding:
        case, share = evidence.examples[clue], f"{count[clue]:,} of {count[total]:,}"
        message = f"{share} {text}. For example, {case.where}: {case.message}"
        # Without COCO's bbox or a mask, --boxes has no other reading to offer.
        is_incurable = (kind is codes.BOXES_ARE_CORNERS and not is_coco) or (
            kind is codes.BOXES_ARE_SIZES and not count["outlined"]
        )
        return kind.at(where, message, flags="" if is_incurable else first_flags(kind.hint))

    def over(share: float, clue: str, total: str, fewest: int = least) -> bool:
        return count[clue] >= fewest and count[clue] > share * count[total]

    def all_fit(clue: str) -> bool:
        is_outlined = count["outlined"] > 2 * count["off outline"]
        return count[clue] >= _NEARLY_ALL * count["boxes"] and not is_outlined

    if over(0.5, "flat", "images", 1):
        yield fault(codes.IMAGES_FLAT, "flat", "images", "images are 16-bit, and use little of it")
    clue = "fit only declared size"
    if settings.declared_size == "auto" and (
        over(0.1, clue, "sized") or over(0.5, clue, "sized", 2)
    ):
        text = "images have boxes that fit only their declared size"
        yield fault(codes.IMAGES_RESIZED, clue, "sized", text)
        return
    if settings.boxes != "auto":
        return
    is_centred = max(count["centred across"], count["centred down"]) >= _CENTRED * count["boxes"]
    # Only some of a busy image's outlines are compared.
    if over(0.5, "proved corners", "outlined" if count["outlined"] else "boxes", least - 1):
        yield fault(codes.BOXES_ARE_CORNERS, "proved corners", "boxes", "boxes are proved corners")
    elif over(0.25, "outside", "boxes") and all_fit("fit as corners") and not is_centred:
        text = "boxes overshoot, and all would fit if their last two numbers were a corner"
        yield fault(codes.BOXES_ARE_CORNERS, "outside", "boxes", text)
    elif over(0.25, "reversed", "boxes", 2 * least) and all_fit("fit as sizes"):
        text = "boxes end before they start, and all would fit if their second corner were a size"
        yield fault(codes.BOXES_ARE_SIZES, "reversed", "boxes", text)
    elif (
        over(0.1, "outside", "boxes", 2 * least)
        and all_fit("fit with axes swapped")
        and not is_centred
    ):
        text = "boxes overshoot, and all would fit with x and y swapped"
        yield fault(codes.AXES_SWAPPED, "outside", "boxes", text)
    elif over(0.5, "off outline", "outlined"):
        text = "boxes that were compared with their masks disagree with them"
        yield fault(codes.BOXES_OFF_MASKS, "off outline", "outlined", text)
    elif over(_SOME_IF_BEYOND if count["beyond"] else 0.5, "mostly outside", "boxes"):
        text = f"boxes would lose over {MUCH_LOST:.0%} of their area to clipping"
        yield fault(codes.BOXES_OUTSIDE, "mostly outside", "boxes", text)


@rule(
    lambda c: (
        (c.trainer.layout is RecordLayout.IMAGE or (c.job.command == "check" and not c.trainer))
        and c.job.settings.crowds == "auto"
    ),
    commands=ALWAYS,
)
def many_crowds(context: RuleContext) -> Iterator[Finding]:
    total = context.stats.total()
    # The rule only_crowds stops a trainer that would skip every object.
    is_stopped = total.crowds == total.objects and context.trainer.skips_crowds
    if total.crowds > total.objects / 2 and not is_stopped:
        share = f"{total.crowds:,} of {total.objects:,}"
        message = f"{share} objects are crowds, which evaluation and most trainers skip"
        yield codes.MANY_CROWDS.at("labels", message, count=total.crowds)

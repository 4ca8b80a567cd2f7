"""What a check prints about a model's predictions."""

from labelmill.commands.cli.terminal import more_line, table
from labelmill.commands.report.splits import of_splits
from labelmill.model.text import plural
from labelmill.rules.predictions.result import LIKELY, Evaluation, Suspect
from labelmill.rules.result import CheckResult

_CLASSES_SHOWN, _SUSPECTS_SHOWN = 20, 10


def evaluation_lines(result: CheckResult, listed_in: str | None) -> list[str]:
    if not (evaluation := result.evaluation):
        return []
    others = [split for split in result.splits if split not in evaluation.splits]
    scope = f" {of_splits(evaluation.splits)}" if len(result.splits) > 1 else ""
    heading = (
        f"Compared {plural(evaluation.predictions, 'prediction')} with the labels of "
        f"{plural(evaluation.images, 'image')}{scope}"
    )
    return [
        f"{heading}; those {of_splits(others)} had none, and were not judged"
        if others
        else heading,
        *(f"Note: {note}" for note in evaluation.notes),
        *_precision_table(evaluation),
        "",
        *_suspect_lines(evaluation, result.suspects, listed_in),
    ]


def _precision_table(evaluation: Evaluation) -> list[str]:
    if not (classes := evaluation.classes):
        return ["These images have no labels, so there is no AP."]
    total = sum(each.objects for each in classes.values())
    shown = sorted(classes, key=lambda name: -classes[name].objects)[:_CLASSES_SHOWN]
    rows = [
        ["", "objects", "AP", "AP50"],
        ["all", f"{total:,}", f"{evaluation.ap:.3f}", f"{evaluation.ap50:.3f}"],
    ]
    for name in shown:
        each = classes[name]
        rows.append([f"  {name}", f"{each.objects:,}", f"{each.ap:.3f}", f"{each.ap50:.3f}"])
    return [*table(rows), *more_line(len(classes) - len(shown))]


def _suspect_lines(
    evaluation: Evaluation, suspects: list[Suspect], listed_in: str | None
) -> list[str]:
    count = evaluation.likely_wrong
    outcome = f"Likely to have a wrong label (score {LIKELY} or more): {plural(count, 'image')}."
    lines = [f"{outcome} The likeliest:" if suspects else outcome]
    for suspect in suspects[:_SUSPECTS_SHOWN]:
        lines.append(
            f"  {suspect.score:.2f}  {suspect.kind:7}  {suspect.image}: {suspect.describe()}"
        )
    if listed_in:
        return [
            *lines,
            f"Listed {plural(count, 'image')} for relabelling or --exclude: {listed_in}",
        ]
    return (
        [*lines, "--suspects FILE.txt lists them for relabelling or --exclude."] if count else lines
    )

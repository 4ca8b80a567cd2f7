"""What a conversion prints at its end."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence

from labelmill.commands.cli.terminal import (
    finding_lines,
    paragraphs,
    print_json,
    print_lines,
    table,
)
from labelmill.model.read_log import Detected
from labelmill.model.summary import SplitCounts, Summary, Tally, describe_leakage
from labelmill.model.text import list_briefly, plural

_CLASSES_SHOWN = 20


def print_summary(summary: Summary, command: Sequence[str], *, as_json: bool) -> None:
    """`command` holds the words that the user gave."""
    failed = summary.status == "failed"
    if failed or not as_json:
        print_lines(summary_lines(summary, command), to_stderr=failed)
    if as_json:
        print_json(summary)


def summary_lines(summary: Summary, command: Sequence[str]) -> list[str]:
    if summary.status == "built":
        return ["The job was built, and has not been run."]
    if summary.status == "submitted":
        return [f"Submitted. The job will publish {summary.output}/manifest.json when it is done."]
    sources, findings = source_lines(summary.sources), finding_lines(summary.findings, command)
    if findings:
        findings.append(f"Every finding is in {summary.output}/{summary.findings_file}")
    if summary.status == "failed":
        errors = sum(group.count for group in summary.findings if group.severity == "error")
        outcome = f"Nothing was published, because of {plural(errors, 'error')}."
        return paragraphs([outcome], sources, findings)
    gaps = [f"Not looked for: {gap}" for gap in summary.not_checked]
    counts = counts_table(summary.counts.splits, _ids_as_written(summary))
    lines = paragraphs([*_outcome(summary), *gaps], counts, sources, findings)
    if summary.spec:
        is_command = str(summary.spec_file).endswith(".sh")
        purpose = "To start training" if is_command else f"For the {summary.trainer} config"
        lines += ["", f"{purpose} (saved as {summary.spec_file}):", "", *summary.spec.splitlines()]
    return lines


def _ids_as_written(summary: Summary) -> dict[str, int]:
    """YOLO's and Parquet's files hold a class's position, from 0."""
    if summary.format in ("yolo", "parquet"):
        return {name: position for position, name in enumerate(summary.labels)}
    return summary.labels


def source_lines(sources: Iterable[Detected]) -> list[str]:
    lines = [
        f"Read {source.name} as {source.format}: annotations {source.annotations}; "
        f"images {source.images}; splits {source.splits}{_passed_over(source.passed_over)}"
        for source in sources
    ]
    # Each task of a CVAT project is a source.
    return [*lines[:8], f"... and {len(lines) - 8:,} more sources"] if len(lines) > 9 else lines


def _passed_over(counts: dict[str, int]) -> str:
    kinds = (
        plural(count, "image" if kind == "images" else f"{kind} file")
        for kind, count in Counter(counts).most_common()
    )
    return f"; passed over {list_briefly(kinds, 5)}" if counts else ""


def counts_table(by_split: dict[str, SplitCounts], ids: dict[str, int] | None = None) -> list[str]:
    splits = by_split.values()
    rows = [["", "id" if ids else "", *by_split]]
    for what in ("images", "objects", "masks", "shards"):
        if any(numbers := [getattr(split, what) for split in splits]):
            rows.append([what, "", *(f"{number:,}" for number in numbers)])
    totals = sum((Counter(split.classes) for split in splits), Counter[str]())
    shown = {name for name, _ in totals.most_common(_CLASSES_SHOWN)}
    for name in ids or sorted(totals):
        if name in shown:
            cells = (f"{split.classes.get(name, 0):,}" for split in splits)
            rows.append([f"  {name}", str(ids[name]) if ids else "", *cells])
    lines = table(rows)
    if rarer := len(totals) - len(shown):
        lines.append(f"    and {plural(rarer, 'rarer class')}, which --json lists")
    if ids and (unused := len(ids) - len(totals)):
        lines.append(f"    and {plural(unused, 'class')} with an id but no objects")
    return lines


def _outcome(summary: Summary) -> list[str]:
    counts = summary.counts
    verb = "Nothing changed:" if summary.status == "unchanged" else "Wrote"
    place = "in" if summary.status == "unchanged" else "to"
    lines = [f"{verb} {_tally(counts.written)} {place} {summary.output}"]
    if background := sum(source.background for source in summary.sources):
        lines.append(f"Among them: {plural(background, 'background image')}, without objects")
    if summary.leakage:
        lines.append(describe_leakage(summary.leakage))
    if counts.left_out != Tally():
        lines.append(f"Read {_tally(counts.read)}; left out {_tally(counts.left_out)}")
    if (changes := summary.changes) and summary.status != "unchanged":
        shards = f"; shards: {summary.shards_written} written, {summary.shards_kept} kept"
        lines.append(
            f"Since the last export: {changes.added:,} added, {changes.changed:,} changed, "
            f"{changes.removed:,} removed{shards if summary.patterns else ''}"
        )
        for change, names in summary.changed_images.items():
            more = getattr(changes, change) - len(names)
            lines.append(f"  {change}: {', '.join(names)}{f' and {more:,} more' if more else ''}")
    if summary.changed_settings:
        lines.append("Settings that differ from the last export's:")
        lines += [
            f"  {name}: {_setting(change.before)} -> {_setting(change.after)}"
            for name, change in summary.changed_settings.items()
        ]
    return lines


def _setting(value: object) -> str:
    if value is None or value == {}:
        return "not set"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _tally(tally: Tally) -> str:
    return f"{plural(tally.images, 'image')} and {plural(tally.objects, 'object')}"

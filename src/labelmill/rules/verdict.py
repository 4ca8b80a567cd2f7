"""The last step of a check, which applies the rules to the merged statistics."""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import Struct, structs

from labelmill.export.manifest import FINDINGS
from labelmill.export.publish import finding_lines
from labelmill.model import codes
from labelmill.model.errors import BadInputError, UsageError
from labelmill.model.findings import FINDING_TYPES, Finding, group_findings
from labelmill.model.prepared import LabelPolicy
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import UNSPLIT
from labelmill.model.summary import SplitCounts
from labelmill.rules.apply import apply_rules
from labelmill.rules.base import Rule, RuleContext, shown_path
from labelmill.rules.check_job import CheckJob
from labelmill.rules.coverage import not_checked, ruled_out
from labelmill.rules.examples import EXAMPLES_PER_CODE, Example, choose_examples, finding_order
from labelmill.rules.inspection import Inspected
from labelmill.rules.reading import Parsed
from labelmill.rules.result import CheckResult, Histogram
from labelmill.rules.statistics import BOX_SIZE_EDGES, Copies, Statistics
from labelmill.samples.logs import load_log
from labelmill.samples.prepare import prepare, with_images
from labelmill.samples.stage import ByteRange, load_staged
from labelmill.storage.blocks import load_blocks
from labelmill.storage.hashed import HashSet
from labelmill.storage.spill import spill_sorted, spilling
from labelmill.trainers.base import find_trainer

VERDICT = "verdict"
_KEPT_PER_GROUP, _SIZES_KEPT = 100, 12


class Verdict(Struct):
    """Small enough for the launcher, whatever the dataset's size."""

    result: CheckResult
    gallery: list[Example]
    offenders: list[Example]


def judge(job: CheckJob, selected: str, inspected: Inspected, copies: Iterable[str]) -> Verdict:
    parsed, examples, scratch = job.scratch.get(selected, Parsed), inspected.examples, job.scratch
    stats, log = parsed.stats, load_log(parsed.log, scratch)
    stats.merge(inspected.stats)
    log.findings += load_blocks([*parsed.findings, *inspected.findings], list[Finding], scratch)
    for found in scratch.folder.each(lambda name: scratch.get(name, Copies), copies):
        stats.copies.identical += found.identical
        stats.copies.alike += found.alike
        stats.copies.leaks += found.leaks
    stats.put_in_order()
    for file in stats.files:
        stats.splits.get(file.split or UNSPLIT, SplitCounts()).shards += 1
    ran = apply_check_rules(job, stats, log)
    findings = spilling(Finding, _tidy(log.findings, job, {file.where for file in stats.files}))
    groups = group_findings(findings)
    if job.keeps_findings:
        with scratch.folder.create(FINDINGS) as lines:
            lines.writelines(finding_lines(findings))
    examples = [*examples, *(_copies_side_by_side(job, stats) if job.examples else [])]
    examples = choose_examples(_with_evidence(examples, {group.code for group in groups}))
    for group in groups:
        group.title = FINDING_TYPES[group.code].check_title or group.title
    result = CheckResult(
        ok=all(group.severity != "error" for group in groups),
        trainer=job.spec.trainer,
        sources=sorted(log.detected, key=structs.astuple),
        splits=stats.splits,
        findings=[f for group in group_findings(findings, _KEPT_PER_GROUP) for f in group.examples],
        groups=groups,
        ruled_out=ruled_out(job, stats, ran, findings),
        not_checked=not_checked(job, stats, findings),
        image_sizes=dict(zip(stats.size_names[:_SIZES_KEPT], stats.sizes.values(), strict=False)),
        box_sizes=Histogram(list(map(float, BOX_SIZE_EDGES)), stats.box_sizes),
    )
    offenders = [example for example in examples if example.finding]
    return Verdict(result, [example for example in examples if not example.finding], offenders)


def _copies_side_by_side(job: CheckJob, stats: Statistics) -> Iterator[Example]:
    shown = Counter[str]()
    for finding, *pair in sorted(stats.pairs, key=lambda pair: finding_order(pair[0])):
        shown[finding.code] += 1
        if shown[finding.code] <= EXAMPLES_PER_CODE:
            staged = load_staged([ByteRange(*image.slot) for image in pair], job.scratch)
            fetched = with_images(staged, job.storage)
            both = [prepare(*each, job, LabelPolicy(), [])[0] for each in fetched]
            if both[0] and both[1]:
                yield Example(both[0].unrepaired, finding, twin=both[1].unrepaired)


def _with_evidence(examples: list[Example], found: set[str]) -> Iterator[Example]:
    """Signs of a fault are pictured only if it was found. A box outside is a sign of several."""
    boxes = (codes.BOXES_ARE_CORNERS, codes.AXES_SWAPPED)
    shown_as = next((kind.code for kind in boxes if kind.code in found), None)
    for example in examples:
        finding = example.finding
        if finding and shown_as and finding.code == codes.BOXES_OUTSIDE.code:
            yield structs.replace(example, finding=structs.replace(finding, code=shown_as))
        elif not finding or finding.code in found:
            yield example


def apply_check_rules(job: CheckJob, stats: Statistics, log: ReadLog) -> list[Rule]:
    context = RuleContext(job, stats, log, job.spec, job.sources, job.gpus)
    try:
        return apply_rules(context, find_trainer(job.trainer.name).rules if job.trainer else ())
    except BadInputError as error:
        raise UsageError(f"--spec: {job.spec.name}: {error}") from None


def _tidy(findings: list[Finding], job: CheckJob, record_files: set[str]) -> Iterator[Finding]:
    """One finding of a code a place, in order, with the user's own words in the commands."""
    path, trainer = shown_path(job.sources), job.trainer.name or "NAME"
    words = {"convert": job.convert, "path": path, "trainer": trainer}
    torn = {f.place.file for f in findings if f.code == codes.CORRUPT_RECORD.code}
    met = HashSet()
    for finding in spill_sorted(Finding, findings, finding_order):
        kind, place = FINDING_TYPES[finding.code], finding.place
        if kind in (codes.FILE_SKIPPED, codes.SOURCE_INVALID) and place.file in torn:
            continue
        hint = kind.hint.format(**words) if finding.hint == kind.hint else finding.hint
        # The reader and the rules for records may both see one fault of a record.
        detail = "" if place.entry and place.file in record_files else finding.message
        if met.add((kind.code, finding.where, detail)):
            yield structs.replace(finding, hint=hint)

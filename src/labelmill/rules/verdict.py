"""The last step of a check, which applies the rules to the dataset as it stands."""

from collections.abc import Iterator
from itertools import groupby

from msgspec import Struct, field, structs

from labelmill.model import codes
from labelmill.model.errors import BadInputError, UsageError
from labelmill.model.findings import FINDING_TYPES, SEVERITIES, Finding, group_findings
from labelmill.model.schema import UNSPLIT, Skeleton
from labelmill.model.summary import SplitCounts
from labelmill.rules.apply import apply_rules
from labelmill.rules.base import RuleContext, shown_path
from labelmill.rules.catalogue import Catalogue, make_catalogue
from labelmill.rules.check_job import CheckJob
from labelmill.rules.coverage import not_checked, ruled_out
from labelmill.rules.examples import Example, gallery, offenders
from labelmill.rules.predictions.exclusions import exclusion_lines
from labelmill.rules.predictions.result import SuspectExample
from labelmill.rules.predictions.review import Review, review
from labelmill.rules.result import CheckResult, Histogram
from labelmill.rules.severity import as_they_stand
from labelmill.samples.inventory import Gathered, Inventory, take_inventory
from labelmill.samples.notes import Findings
from labelmill.samples.statistics import BOX_SIZE_EDGES

# Both are names of scratch files.
VERDICT, ALL_FINDINGS = "verdict", "findings"
_KEPT_PER_GROUP, _SIZES_KEPT = 100, 12


class Verdict(Struct):
    """It is small enough for the launcher, whatever the dataset's size."""

    result: CheckResult
    gallery: list[Example]
    offenders: list[Example]
    suspects: list[SuspectExample] = []
    catalogue: Catalogue = field(default_factory=Catalogue)
    skeletons: list[tuple[str, Skeleton]] = []
    """Each pair is a class and its skeleton."""
    convert: str = "labelmill convert PATH -o OUTPUT"
    """The command that the findings' hints name."""


def judge(job: CheckJob, selected: str, found: Gathered) -> Verdict:
    job.progress.begin("Judging")
    inventory = take_inventory(job, selected, found)
    stats, graded = (
        inventory.stats,
        Findings(job.scratch.get_table(inventory.selection.own_findings)),
    )
    graded.extend(as_they_stand(inventory.findings, job, stats))
    inventory.findings = graded
    inventory.count(job.trainer.object_limit)
    for file in stats.files:
        stats.splits.get(file.split or UNSPLIT, SplitCounts()).shards += 1
    context = RuleContext(job, inventory, job.spec, job.sources, job.gpus, is_judged=job.is_judged)
    try:
        ran = apply_rules(context)
    except BadInputError as error:
        raise UsageError(f"--spec: {job.spec.name}: {error}") from None
    reviewed = _review(job, inventory)
    findings = Findings()
    findings.extend(_tidy(graded, job, {file.where for file in stats.files}))
    findings.sort()
    if job.keeps_findings:
        with job.scratch.folder.create(ALL_FINDINGS) as lines:
            lines.writelines(findings.lines())
    groups = group_findings(findings)
    for group in groups:
        group.title = FINDING_TYPES[group.code].check_title or group.title
    result = CheckResult(
        ok=all(group.severity != "error" for group in groups),
        trainer=job.spec.trainer,
        sources=sorted(inventory.log.detected, key=structs.astuple),
        splits=stats.splits,
        leakage=inventory.leakage() if stats.did("headers") else {},
        findings=[f for group in group_findings(findings, _KEPT_PER_GROUP) for f in group.examples],
        groups=groups,
        ruled_out=ruled_out(job, stats, ran, findings),
        not_checked=not_checked(job, stats, findings),
        image_sizes=dict(zip(stats.size_names[:_SIZES_KEPT], stats.sizes.values(), strict=False)),
        box_sizes=Histogram(list(map(float, BOX_SIZE_EDGES)), stats.box_sizes),
        evaluation=reviewed.evaluation,
        suspects=reviewed.suspects,
    )
    if not job.keeps_examples:
        return Verdict(result, [], [])
    images = inventory.images
    catalogue, listed = make_catalogue(
        images, exclusion_lines(job, images), findings, groups, context.pairs, reviewed.suspects
    )
    return Verdict(
        result=result,
        gallery=gallery(context, listed),
        offenders=list(offenders(context, findings, listed)),
        suspects=reviewed.examples,
        catalogue=catalogue,
        skeletons=sorted(set(inventory.log.skeletons)),
        convert=job.convert,
    )


def _review(job: CheckJob, inventory: Inventory) -> Review:
    if job.predictions and len(inventory.images):
        try:
            return review(job, inventory, job.predictions)
        except BadInputError as error:
            inventory.findings.append(codes.PREDICTIONS_UNUSABLE.at("--predictions", str(error)))
    return Review()


def _tidy(findings: Findings, job: CheckJob, record_files: set[str]) -> Iterator[Finding]:
    """Give one finding of a code a place, in order, with the user's own words in the commands."""
    path, trainer = shown_path(job.sources), job.trainer.name or "NAME"
    words = {"convert": job.convert, "path": path, "trainer": trainer}
    torn = {f.place.file for f in Findings(findings.having(code=[codes.CORRUPT_RECORD.code]))}
    findings.sort(by_severity=False)
    for _, same in groupby(findings, lambda finding: (finding.code, finding.where)):
        met = set()
        for finding in sorted(same, key=lambda each: SEVERITIES.index(each.severity)):
            kind, place = FINDING_TYPES[finding.code], finding.place
            # The reader and the rules for records may both see one fault of a record.
            detail = "" if place.entry and place.file in record_files else finding.message
            is_moot = kind in (codes.FILE_SKIPPED, codes.SOURCE_INVALID) and place.file in torn
            if not (is_moot or detail in met):
                met.add(detail)
                hint = kind.hint.format(**words) if finding.hint == kind.hint else finding.hint
                yield structs.replace(finding, hint=hint)

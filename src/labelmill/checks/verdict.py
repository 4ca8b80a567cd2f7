"""The one step of a check that sees everything."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from msgspec import Struct, structs

from labelmill.checks import health, labels, training
from labelmill.checks.coverage import not_checked, ruled_out
from labelmill.checks.image_paths import check_image_paths
from labelmill.checks.inspection import EXAMPLES_PER_CODE, GALLERY_SIZE, gallery_order
from labelmill.checks.job import CheckJob
from labelmill.checks.records import check_record_files
from labelmill.checks.result import CheckResult
from labelmill.checks.severity import retitled
from labelmill.checks.spec_files import assign_roles, check_val_json, locate
from labelmill.checks.spec_paths import SpecPaths
from labelmill.checks.statistics import Example, Statistics
from labelmill.formats.tfrecord.label_map import parse_label_map
from labelmill.model import codes
from labelmill.model.errors import BadInputError
from labelmill.model.findings import SEVERITIES, Finding, group_findings
from labelmill.model.limits import MAX_CONFIG_BYTES
from labelmill.model.text import decode_text
from labelmill.storage.roots import ZIP_PREFIX, without_credentials

VERDICT = "verdict"
_KEPT_PER_GROUP, _SIZES_KEPT = 100, 12
_DIGITS = re.compile(r"\d+")


class Verdict(Struct):
    """Small enough for the launcher, whatever the dataset's size."""

    result: CheckResult
    gallery: list[Example]
    offenders: list[Example]


def judge(job: CheckJob, surveys: Iterable[str]) -> Verdict:
    stats = Statistics()
    for part in job.scratch.folder.each(lambda name: job.scratch.get(name, Statistics), surveys):
        stats.extend(part)
    stats.images.sort(key=lambda image: image.where)
    stats.files.sort(key=lambda file: file.where)
    splits = health.count_splits(stats)
    findings = [
        *stats.log.findings,
        *check_record_files(job, stats),
        *health.class_findings(splits),
        *health.duplicate_findings(stats.images),
        *_for_the_trainer(job, stats),
    ]
    if not any(finding.severity == "error" for finding in findings):
        findings += health.nothing_to_learn(splits, job.sources[0].name)
    findings = _tidy(findings, job)
    groups = group_findings(findings, _KEPT_PER_GROUP)
    kept = [finding for group in groups for finding in group.examples]
    result = CheckResult(
        ok=all(group.severity != "error" for group in groups),
        trainer=job.spec.trainer,
        sources=sorted(stats.log.detected, key=structs.astuple),
        splits=splits,
        findings=kept,
        groups=retitled(group_findings(findings)),
        ruled_out=ruled_out(job, stats, findings),
        not_checked=not_checked(job, stats, findings),
        image_sizes=dict(health.image_sizes(stats.images).most_common(_SIZES_KEPT)),
        box_sizes=health.box_sizes(stats.images),
    )
    gallery = sorted((e for e in stats.examples if not e.finding), key=gallery_order)
    return Verdict(result, gallery[:GALLERY_SIZE], list(_offenders(stats.examples)))


def spec_places(job: CheckJob) -> SpecPaths:
    roots = [source.root for source in job.sources if not source.root.startswith(ZIP_PREFIX)]
    return SpecPaths(job.settings.mount, roots, job.storage)


def _for_the_trainer(job: CheckJob, stats: Statistics) -> list[Finding]:
    spec, places = job.spec, spec_places(job)
    findings = [
        *training.check_layout(job, stats),
        *labels.check_class_ids(job, stats),
        *labels.check_masks(job, stats),
        *labels.check_mapping(job, stats),
        *training.check_sizes(job, stats),
        *training.check_anchors(job, stats),
        *training.check_object_limit(job, stats),
        *training.check_ignored_objects(job, stats),
        *training.give_advice(job),
    ]
    # A spec's files say nothing about labels that have yet to be converted.
    roles = assign_roles(job if stats.files else _without_files(job), stats, places)
    findings += roles.findings
    findings += check_image_paths(job, stats, roles, places)
    findings += training.check_shards(job, roles)
    findings += training.check_counts(job, roles)
    findings += labels.check_source_ids(job, roles)
    if not stats.files:
        return findings
    for folder in spec.val_folders:
        locate("validation_data_sources", folder, "folder", job, places, findings)
    if spec.val_json and (
        url := locate("validation JSON", spec.val_json, "file", job, places, findings)
    ):
        findings += check_val_json(url, job, roles.val)
    if spec.label_map and (
        url := locate("label_map_path", spec.label_map, "file", job, places, findings)
    ):
        try:
            text = decode_text(job.storage.read(url, MAX_CONFIG_BYTES), spec.label_map, findings)
            findings += labels.check_label_map(parse_label_map(text), text, job, stats)
        except BadInputError as error:
            findings.append(codes.SOURCE_INVALID.at(spec.label_map, str(error)))
    return findings


def _without_files(job: CheckJob) -> CheckJob:
    return replace(job, spec=structs.replace(job.spec, train=[], val=[]))


def _tidy(findings: list[Finding], job: CheckJob) -> list[Finding]:
    """One finding of a code a place, in order, with the user's own words in the commands."""
    source = job.sources[0]
    path = f"{source.root.removeprefix(ZIP_PREFIX)}/{source.only}".rstrip("/")
    path = shlex.quote(without_credentials(path)) if len(job.sources) == 1 else "PATH"
    torn = {
        f.where.partition(", record")[0].partition(", offset")[0]
        for f in findings
        if f.code == codes.CORRUPT_RECORD.code
    }
    unique: dict[tuple[str, ...], Finding] = {}
    for finding in sorted(findings, key=_order):
        is_echo = finding.code in (codes.FILE_SKIPPED.code, codes.SOURCE_INVALID.code)
        if is_echo and finding.where.partition(", offset")[0] in torn:
            continue
        hint = re.sub(
            r"(?<=labelmill convert )PATH|(?<=labelmill anchors )PATH", lambda _: path, finding.hint
        )
        hint = hint.replace("--trainer NAME", f"--trainer {job.spec.trainer or 'NAME'}")
        # The reader and the rules for records may both see one fault of a record.
        detail = "" if " at offset " in finding.where else finding.message
        unique.setdefault(
            (finding.code, finding.where, detail), structs.replace(finding, hint=hint)
        )
    return list(unique.values())


def _order(finding: Finding) -> tuple[int, str, str, Finding]:
    place = _DIGITS.sub(lambda match: match[0].zfill(12), finding.where)
    return SEVERITIES.index(finding.severity), finding.code, place, finding


def _offenders(examples: list[Example]) -> Iterator[Example]:
    shown: Counter[str] = Counter()
    pairs = [(example.finding, example) for example in examples if example.finding]
    for finding, example in sorted(pairs, key=lambda pair: _order(pair[0])):
        shown[finding.code] += 1
        if shown[finding.code] <= EXAMPLES_PER_CODE:
            yield example

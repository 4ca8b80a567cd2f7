"""labelmill.check"""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

from labelmill.beam.arguments import BeamFlags, is_detached
from labelmill.beam.faults import explaining_faults
from labelmill.beam.launch import launch
from labelmill.commands.api.arguments import (
    Locations,
    as_locations,
    locations_or_samples,
    merge_options,
)
from labelmill.commands.api.spool import spooled
from labelmill.commands.report.page import claim_report, write_report
from labelmill.export.manifest import Manifest, load_manifest
from labelmill.export.verify import export_tags
from labelmill.formats.sources import paths
from labelmill.formats.sources.source import Source, locate_sources
from labelmill.model import values
from labelmill.model.errors import BadInputError, UsageError
from labelmill.model.job_file import SYNC_KEYS, load_job_file
from labelmill.model.limits import MAX_CONFIG_BYTES
from labelmill.model.options import Options, Settings, make_settings
from labelmill.model.schema import Sample
from labelmill.model.source_spec import SourceSpec
from labelmill.model.text import decode_text
from labelmill.rules.check_job import CheckJob
from labelmill.rules.predictions.review import SUSPECT_LIST
from labelmill.rules.result import CheckResult
from labelmill.rules.spec import TrainingSpec
from labelmill.rules.spec_paths import unescape
from labelmill.rules.spec_sources import following_spec, sources_of
from labelmill.rules.verdict import ALL_FINDINGS, VERDICT, Verdict
from labelmill.samples.job import NO_PROGRESS, Progress, new_run, with_listed_files
from labelmill.storage.folder import WORK_FOLDER
from labelmill.storage.roots import ZIP_PREFIX, Location, Storage, absolute, split_url
from labelmill.storage.schemes import without_credentials
from labelmill.storage.scratch import Scratch
from labelmill.trainers.base import facts_under, parse_spec, with_masks_flag

_HOW_TO_RUN = ("workers", "shared_paths", "beam", "storage_options")


@dataclass(frozen=True, kw_only=True)
class CheckFiles:
    """A check reads the first three, and writes the others."""

    config: Location | None
    spec: Location | None
    predictions: Location | None
    report: Location | None
    findings: Location | None
    suspects: Location | None


def check(
    paths: Locations | Iterable[Sample] | None = None,
    *,
    trainer: str | None = None,
    spec: Location | None = None,
    gpus: int = 1,
    quick: bool = False,
    report: Location | None = None,
    config: Location | None = None,
    findings: Location | None = None,
    predictions: Location | None = None,
    suspects: Location | None = None,
    **options: Any,
) -> CheckResult:
    """Judge datasets, exports, anybody's records or an iterable of samples as they stand.

    `spec` is the trainer's spec file. A model's `predictions` give its AP, and the images that
    likely have a wrong label. Three files can be written: a `report` in HTML, all `findings` as
    lines of JSON, and the `suspects` as a list for `exclude`. Other options are those of `convert`
    that concern reading. Faults in the data are in the result, and never raised.
    Of the job file `config`, the stores and the runner apply, and its output is the default path.
    """
    options["trainer"] = trainer
    files = CheckFiles(
        config=config,
        spec=spec,
        predictions=predictions,
        report=report,
        findings=findings,
        suspects=suspects,
    )
    return run_check(paths, files, options, gpus, quick)


def run_check(
    paths: Locations | Iterable[Sample] | None,
    files: CheckFiles,
    options: Options,
    gpus: object,
    quick: bool,
    progress: Progress = NO_PROGRESS,
) -> CheckResult:
    config, spec, report = files.config, files.spec, files.report
    locations, samples = locations_or_samples(paths, may_be_empty=bool(config or spec))
    settings, trainer = make_settings(options), options["trainer"]
    if config:
        stored = load_job_file(os.fspath(config), SYNC_KEYS)
        # Its other options say how to convert the sources, and would misread the output.
        settings = merge_options({n: stored[n] for n in _HOW_TO_RUN if n in stored}, options)
        locations = locations or as_locations(stored.get("output"))
    settings = replace(settings, verify=settings.verify and not quick)
    try:
        gpu_count = values.whole_number(1, 4096)(gpus)
    except BadInputError as error:
        raise UsageError(f"--gpus: {error}") from None
    _check_files(files, Storage(settings.storage_options))
    with (
        spooled(samples, settings) if samples else nullcontext() as given,
        checking(locations, settings, settings.trainer if trainer else None, spec, given) as job,
    ):
        job = replace(job, gpus=gpu_count, progress=progress, keeps_examples=bool(report))
        predictions = absolute(files.predictions) if files.predictions else None
        job = replace(job, keeps_findings=bool(files.findings), predictions=predictions)
        verdict = run_check_job(job)
        if files.findings:
            _save(job.scratch, ALL_FINDINGS, files.findings)
        if files.suspects and verdict.result.evaluation:
            _save(job.scratch, SUSPECT_LIST, files.suspects)
        if report:
            write_report(absolute(report), verdict, job.storage, settings.exif)
    return verdict.result


def _check_files(files: CheckFiles, storage: Storage) -> None:
    """Refuse a wrong path before the work rather than after it."""
    if files.suspects and not files.predictions:
        raise UsageError("--suspects needs --predictions: what a model predicted for this data")
    with explaining_faults():
        if files.predictions and not storage.kind(url := absolute(files.predictions)):
            raise UsageError(f"--predictions: {without_credentials(url)} does not exist")
    if files.report:
        claim_report(absolute(files.report), storage)
    if files.findings:
        claim_report(absolute(files.findings), storage, "--findings", (".jsonl",))
    if files.suspects:
        claim_report(absolute(files.suspects), storage, "--suspects", (".txt",))


def _save(scratch: Scratch, name: str, destination: Location) -> None:
    parent, new_name = split_url(absolute(destination))
    scratch.storage.folder(parent).copy_from(scratch.folder, name, new_name)


@contextmanager
def checking(
    locations: Sequence[str | SourceSpec],
    settings: Settings,
    trainer: str | None,
    spec_path: Location | None,
    given: Source | None = None,
) -> Iterator[CheckJob]:
    """A job whose scratch files, which a report draws from, last until the block ends.

    `given` holds samples from Python, and takes the place of the locations.
    """
    storage = Storage(settings.storage_options)
    with explaining_faults(), _scratch(settings, storage) as scratch:
        spec = _load_spec(absolute(spec_path), trainer, storage) if spec_path else None
        if given:
            sources = [given]
        elif spec and spec_path and not locations:
            settings = settings.mounted_at(home := split_url(absolute(spec_path))[0])
            sources = sources_of(spec, home, settings, storage)
        else:
            sources = locate_sources(locations, settings.images, storage)
        is_own = False
        exports = {s.root: _manifest(s, storage) for s in sources if _is_export(s, storage)}
        if len(sources) == 1 and (manifest := exports.get(sources[0].root)) and manifest.spec:
            url = os.path.normpath(f"{sources[0].root}/{manifest.spec}")
            is_own = not spec_path or os.path.normpath(absolute(spec_path)) == url
            if is_own and trainer in (None, manifest.settings["trainer"]):
                spec, settings = _own_spec(sources[0].root, manifest, settings, storage)
        if settings.boxes == "auto" and any(m and "boxes" in m.settings for m in exports.values()):
            # The doubt was settled when they were written.
            settings = replace(settings, boxes="xywh")
        if spec and spec.trainer is None:
            raise UsageError(f"{spec.name} does not show which trainer it is for; add --trainer")
        stated = spec or TrainingSpec(trainer=trainer)
        job = CheckJob(settings=settings, scratch=scratch, sources=sources, spec=stated)
        # An export of format 1 may come from a release that did not judge its labels.
        is_judged = all((m := exports.get(s.root)) and m.format_version > 1 for s in sources)
        job = replace(job, has_spec=bool(spec), exports=tuple(exports), is_judged=is_judged)
        try:
            facts = facts_under(job.spec)
        except BadInputError as error:
            raise UsageError(f"--spec: {job.spec.name}: {error}") from None
        facts = with_masks_flag(facts, settings.masks == "require" or None)
        yield following_spec(with_listed_files(replace(job, trainer=facts)), is_own)


@contextmanager
def _scratch(settings: Settings, storage: Storage) -> Iterator[Scratch]:
    flags = BeamFlags(settings.beam)
    if is_detached(settings):
        raise UsageError("check has to wait for its job in order to give its verdict")
    if not (flags.works_here or flags["temp_location"]):
        raise UsageError("on a cluster, check needs --temp_location: a folder that workers reach")
    with tempfile.TemporaryDirectory(prefix="labelmill-") as local:
        home, name = absolute(flags["temp_location"] or local), f"labelmill-{new_run()}"
        storage.unpack_into(f"{home}/{name}")
        try:
            yield Scratch(storage, f"{home}/{name}")
        finally:
            with suppress(OSError):
                storage.folder(home).remove_tree(name)


def run_check_job(job: CheckJob) -> Verdict:
    def build(pipeline: Any) -> None:
        from labelmill.beam.graph import check_sources

        check_sources(pipeline, job)

    launch(build, job.settings, job.sources, job.scratch.url)
    return job.scratch.get(VERDICT, Verdict)


def _load_spec(url: str, trainer: str | None, storage: Storage) -> TrainingSpec:
    try:
        return parse_spec(
            decode_text(storage.read(url, MAX_CONFIG_BYTES), url, []), paths.name_of(url), trainer
        )
    except OSError as error:
        raise UsageError(f"--spec: cannot read {url}: {error.strerror or error}") from None
    except BadInputError as error:
        raise UsageError(f"--spec: {url}: {error}") from None


def _is_export(source: Source, storage: Storage) -> bool:
    if source.root.startswith(ZIP_PREFIX) or source.only:
        return False
    folder = storage.folder(source.root)
    return bool(folder.names(WORK_FOLDER) or export_tags(folder)[1:] or _manifest(source, storage))


def _manifest(source: Source, storage: Storage) -> Manifest | None:
    # The check itself reports a manifest that cannot be read.
    with suppress(UsageError):
        return load_manifest(storage.folder(source.root))
    return None


def _own_spec(
    root: str, manifest: Manifest, settings: Settings, storage: Storage
) -> tuple[TrainingSpec, Settings]:
    """An export is checked against the spec that came with it, wherever it has been moved."""
    made_for, url = manifest.settings["trainer"], f"{root}/{manifest.spec}"
    if storage.kind(url) != "file":
        return TrainingSpec(trainer=made_for), settings
    spec = _load_spec(url, made_for, storage)
    homes = {paths.folder_of(source.pattern) for source in (*spec.train, *spec.val)}
    homes |= {paths.folder_of(paths.folder_of(each.labels)) for each in spec.folders}
    mounts = (values.Mount(root, unescape(home)) for home in sorted(homes))
    return spec, replace(settings, mount=(*settings.mount, *mounts))

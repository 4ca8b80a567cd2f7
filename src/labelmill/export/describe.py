"""Adding job.yaml and images.csv to a commit, and telling how it differs from an earlier export."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import pyarrow as pa
from pyarrow import compute as pc

import labelmill
from labelmill.export.image_list import encode_list, keys_of, listed_images, load_list
from labelmill.export.job import Job, Partitioner
from labelmill.export.job_text import job_text, portable_options, recorded_inputs
from labelmill.export.manifest import Manifest, recorded_settings, sound_manifest
from labelmill.export.plan import PLANNED_IMAGES
from labelmill.export.previous import manifest_of
from labelmill.export.staging import Include, Staging
from labelmill.export.write_shard import FinishedShard
from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.fingerprint import fingerprint
from labelmill.model.options import Settings
from labelmill.model.recipe import Recipe
from labelmill.model.summary import SettingChange
from labelmill.model.text import list_briefly, plural
from labelmill.samples.notes import Findings
from labelmill.storage.exports import IMAGE_LIST, JOB_FILE, SPARE_PREFIX
from labelmill.storage.tables import Table, in_blocks, values_of, with_columns


def describe_export(
    job: Job,
    staging: Staging,
    manifest: Manifest,
    shards: Sequence[FinishedShard],
    files: Table,
    findings: Findings,
) -> list[Include]:
    """Stage both files, and fill in the manifest's inputs. `files` hold the images and labels."""
    # dataset-convert is run from TAO's spec, which no job file can stand for.
    if type(job.partitioner) is not Partitioner:
        return []
    options, defaults = portable_options(job, findings), recorded_settings(Settings())
    manifest.inputs = recorded_inputs(options)

    def stage(name: str, chunks: Iterator[bytes]) -> Include:
        file = staging.stage(name, chunks)
        if staging.is_users(file):
            file.path = SPARE_PREFIX + name
            message = f"it is left as it is, and the export's own is {file.path}"
            findings.append(codes.NAME_TAKEN.at(name, message))
        return file

    images = stage(IMAGE_LIST, encode_list(_rows(job, shards)))
    settings = {n: value for n, value in manifest.settings.items() if value != defaults.get(n)}
    recipe = Recipe(images.path, _checksum(files), manifest.labels, settings, manifest.inputs)
    if job.recipe:
        findings.extend(_differences(job, job.recipe, recipe, shards))
    return [images, stage(JOB_FILE, iter([job_text(options, recipe)]))]


def changed_settings(job: Job, staging: Staging, now: Manifest) -> dict[str, SettingChange]:
    """Compare the settings with those of the export that this one continues or replaces."""
    destination, earlier = job.destination, staging.current
    if destination.previous not in (None, destination.url):
        earlier = sound_manifest(destination.previous_folder)
    if not earlier and job.recipe:
        earlier = manifest_of(job.recipe)
    if not earlier:
        return {}
    before, after = earlier.settings | earlier.inputs, now.settings | now.inputs
    # An export without a job.yaml does not tell its exclusions or its label map.
    is_told = earlier.inputs or earlier.is_described or job.recipe
    names = (before.keys() | after.keys()) - (set() if is_told else {"exclude", "label_map"})
    pairs = {name: SettingChange(before.get(name), after.get(name)) for name in sorted(names)}
    return {name: pair for name, pair in pairs.items() if pair.before != pair.after}


def _rows(job: Job, shards: Sequence[FinishedShard]) -> Iterator[Table]:
    by_name = sorted(shards, key=lambda shard: (shard.planned.split, shard.name or ""))
    numbers = {
        shard.planned.fingerprint: number
        for _, own in groupby(by_name, lambda shard: shard.planned.split)
        for number, shard in enumerate(own)
    }
    with job.scratch.folder.open(PLANNED_IMAGES) as index:
        yield from listed_images(index, numbers)


def _checksum(files: Table) -> str:
    listed = files.select(["path", "sha256"]).filter(pc.field("sha256") != "").sort_by("path")
    pairs = zip(*map(values_of, listed.columns), strict=True)
    return fingerprint(*map(fingerprint, in_blocks(pairs, 10_000)))


def _differences(
    job: Job, recorded: Recipe, made: Recipe, shards: Sequence[FinishedShard]
) -> Iterator[Finding]:
    ours, theirs = pa.concat_tables(_rows(job, shards)), load_list(recorded.images, job.storage)
    tables = (with_columns(rows, key=keys_of(rows)) for rows in (ours, theirs))
    ours, theirs = (rows.select(["source", "key", "sha256", "split", "id"]) for rows in tables)
    both = ours.join(theirs, ["source", "key"], join_type="full outer", right_suffix="_was")
    kinds = {
        "missing": pc.field("id").is_null(),
        "new": pc.field("id_was").is_null(),
        "with other content": pc.field("sha256") != pc.field("sha256_was"),
        "in another split": pc.field("split") != pc.field("split_was"),
        "with another id": pc.field("id") != pc.field("id_was"),
    }
    found = {kind: both.filter(is_so)["key"] for kind, is_so in kinds.items()}
    parts = [
        f"{plural(len(keys), 'image')} {kind} ({list_briefly(values_of(keys.sort()))})"
        for kind, keys in found.items()
        if len(keys)
    ]
    is_asked = (recorded.settings, recorded.inputs) != (made.settings, made.inputs)
    if parts:
        yield codes.NOT_AS_RECORDED.at(IMAGE_LIST, f"the images differ: {'; '.join(parts)}")
    elif recorded.checksum != made.checksum and not is_asked:
        message = "the images are the same, but the records are not: the labels have changed"
        if recorded.version != labelmill.__version__:
            message += f", or labelmill {recorded.version} wrote them in another way"
        else:
            message += ", or another release of labelmill or of Pillow wrote the records"
        yield codes.NOT_AS_RECORDED.at(JOB_FILE, message)

"""The export that a run continues."""

from dataclasses import dataclass, field

from labelmill.export import format_1, index
from labelmill.export.destination import Destination
from labelmill.export.image_list import as_index, load_list
from labelmill.export.index import Assignment, ShardEntry, ShardResult, naming_damage
from labelmill.export.intact import lost_files
from labelmill.export.job import Job
from labelmill.export.manifest import Manifest, load_manifest, recorded_settings
from labelmill.model.errors import UsageError
from labelmill.model.options import Settings
from labelmill.model.prepared import FileInfo
from labelmill.model.recipe import Recipe
from labelmill.model.summary import Changes, Counts
from labelmill.storage import commit
from labelmill.storage.exports import INDEX, INDEXED_IMAGES
from labelmill.storage.folder import WORK_FOLDER, Folder
from labelmill.storage.tables import Table, distinct, read_parquet, rows_of, to_table


@dataclass
class Previous:
    manifest: Manifest | None = None
    images: Table = field(default_factory=lambda: to_table(Assignment, ()))
    shards: list[ShardEntry] = field(default_factory=list)
    is_recipe: bool = False
    """Whether it is known only from its job.yaml and images.csv."""

    @property
    def is_format_1(self) -> bool:
        return bool(self.manifest and self.manifest.format_version == 1)


def load_previous(destination: Destination, with_index: bool = True) -> Previous:
    url, folder = destination.previous, destination.previous_folder
    manifest = load_manifest(folder) if url else None
    if url not in (None, destination.url) and (not manifest or commit.is_unfinished(folder)):
        raise UsageError(f"--previous: {url} is not a finished labelmill export")
    if manifest is None:
        return Previous()
    path = format_1.IMAGES if manifest.format_version == 1 else INDEXED_IMAGES
    if not folder.size(path):
        raise UsageError(
            f"{folder.url}/{path} is missing or empty, and without it images would change split "
            f"and id; restore the hidden folder {WORK_FOLDER}, or start over with --fresh"
        )
    if not with_index:
        return Previous(manifest)
    if manifest.format_version == 1:
        return Previous(manifest, *format_1.load_index(folder, manifest))
    with naming_damage(folder, path):
        previous = Previous(manifest, read_parquet(folder.read(path), Assignment))
    if data := folder.read_if_there(index.SHARDS):
        with naming_damage(folder, index.SHARDS):
            previous.shards = list(rows_of(ShardEntry, read_parquet(data, ShardEntry)))
    return previous


def previous_of(job: Job, with_index: bool = True) -> Previous:
    """An export in the output, or that of --previous, comes before the job file's."""
    previous = load_previous(job.destination, with_index)
    if previous.manifest or not job.recipe:
        return previous
    previous = Previous(manifest_of(job.recipe), is_recipe=True)
    if with_index:
        previous.images = as_index(load_list(job.recipe.images, job.storage))
        names = distinct(previous.images["shard"])
        previous.shards = [ShardEntry(name.split()[0], name, None, "") for name in names]
    return previous


def manifest_of(recipe: Recipe) -> Manifest:
    return Manifest(
        settings=recorded_settings(Settings()) | recipe.settings,
        inputs=recipe.inputs,
        sources=[],
        labels=recipe.labels,
        masks=False,
        counts=Counts(),
        changes=Changes(),
        files=to_table(FileInfo, ()),
    )


def load_stored_result(folder: Folder, shard: ShardEntry) -> ShardResult:
    load = format_1.load_shard_result if shard.result.endswith(".json") else index.load_shard_result
    return load(folder, shard.result)


def intact_shards(previous: Previous, folder: Folder) -> set[str]:
    """Find the fingerprints of the shards whose files are all as they were written."""
    if previous.manifest is None:
        return set()
    stored = set(folder.files(INDEX)["path"].to_pylist())
    lost = lost_files(folder, previous.manifest)

    def is_intact(shard: ShardEntry) -> bool:
        if shard.result not in stored or shard.file in lost:
            return False
        rows = load_stored_result(folder, shard).rows if lost else ()
        return not any(file.path in lost for row in rows for file in row.files or ())

    return {shard.fingerprint for shard in previous.shards if is_intact(shard)}

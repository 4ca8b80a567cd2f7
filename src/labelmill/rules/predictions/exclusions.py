"""Names for --exclude that fit an image both in its source and in an export of that."""

import re
from collections import Counter

from labelmill.formats.sources import paths
from labelmill.rules.check_job import CheckJob
from labelmill.storage.exports import INDEXED_IMAGES
from labelmill.storage.tables import Table, read_parquet, values_of

# A list loses these from the start of a line, or takes the line for a comment.
_LOST_START = re.compile(r'[\s#",;]')


def exclusion_lines(job: CheckJob, images: Table) -> list[str]:
    """Return each image's file name, or its path in the source if the name would not do."""
    own = _paths(images)
    originals = _originals(job)
    stems = Counter(map(paths.folded_stem, originals.values() or own))

    def line(path: str) -> str:
        original = originals.get(paths.stem_of(path), path)
        if stems[paths.folded_stem(original)] > 1:
            return original
        is_transcoded = paths.suffix_of(original) != paths.suffix_of(path)
        return paths.stem_of(original) if is_transcoded else paths.name_of(original)

    return [f"./{name}" if _LOST_START.match(name) else name for name in map(line, own)]


def _originals(job: CheckJob) -> dict[str, str]:
    """For an export, return the path in the source by the name that the export gave the image."""
    if len(job.sources) > 1 or not job.exports:
        return {}
    if not (data := job.storage.folder(job.exports[0]).read_if_there(INDEXED_IMAGES)):
        return {}
    index = read_parquet(data)
    return dict(zip(values_of(index["name"]), _paths(index), strict=True))


def _paths(images: Table) -> list[str]:
    sources, keys = list(values_of(images["source"])), list(values_of(images["key"]))
    if len(set(sources)) > 1:
        return list(map("{}/{}".format, sources, keys))
    # A key that is the end of another would name both images.
    endings = (key.split("/", n + 1)[-1] for key in keys for n in range(key.count("/")))
    shared = set(keys).intersection(endings)
    return [f"{sources[0]}/{key}" if key in shared else key for key in keys]

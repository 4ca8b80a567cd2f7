"""The facts of every image that a run has opened, kept so that no later run opens it again.

The file is no part of the commit. A run that fails keeps it too, and it may be deleted.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import pyarrow as pa
from pyarrow import compute as pc

from labelmill.export.job import Job
from labelmill.model.errors import BadInputError
from labelmill.samples.facts import Facts
from labelmill.samples.inspect import InspectedBatch
from labelmill.storage.folder import WORK_FOLDER
from labelmill.storage.tables import Table, in_blocks, read_parquet, to_table, write_parquet

FACTS = f"{WORK_FOLDER}/facts.parquet"
# Parquet has a cost for each table that it is given.
_BATCHES_AT_ONCE = 16


def load_facts(job: Job) -> Table:
    folders = job.destination.home, job.destination.previous_folder
    for folder in {folder.url: folder for folder in folders}.values():
        with suppress(BadInputError):
            if data := folder.read_if_there(FACTS):
                return read_parquet(data, Facts)
    return to_table(Facts, ())


def save_facts(job: Job, inspected: Sequence[InspectedBatch]) -> None:
    """The facts of images that this run did not choose stay, for a run with other options."""

    def tables() -> Iterator[Table]:
        files = []
        loaded = job.scratch.folder.each(job.scratch.get_table, [b.facts for b in inspected])
        for table in map(pa.concat_tables, in_blocks(loaded, _BATCHES_AT_ONCE)):
            files += table["file"].chunks
            digests = table["sha256"]
            yield table.filter(digests.is_valid()) if digests.null_count else table
        if len(earlier := load_facts(job)):
            yield earlier.filter(pc.invert(pc.is_in(earlier["file"], pa.concat_arrays(files))))

    if any(batch.opened for batch in inspected):
        # By way of the scratch folder, where the next run clears what a kill leaves.
        with job.scratch.folder.create("facts") as file:
            write_parquet(file, tables())
        job.destination.home.move(f"{job.scratch_path}/facts", FACTS)

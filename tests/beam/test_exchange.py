import apache_beam as beam

from labelmill.beam.exchange import GroupBytes
from labelmill.storage.roots import Storage
from labelmill.storage.scratch import Scratch
from tests.support.eager import run_eagerly


def test_more_keys_than_parcels_each_get_all_their_bytes(tmp_path):
    keys = [(round, bucket) for round in range(7) for bucket in range(20)]
    lists = [[(key, f"{key} {part}".encode()) for key in keys] for part in "ab"]
    grouped = []

    def build(pipeline):
        step = GroupBytes(Scratch(Storage(None), str(tmp_path)))
        grouped.extend((pipeline | beam.Create([*lists, []]) | step).values)

    run_eagerly(build)
    assert sorted((key, sorted(parts)) for key, parts in grouped) == [
        (key, [f"{key} {part}".encode() for part in "ab"]) for key in keys
    ]

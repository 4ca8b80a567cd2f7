"""A format, a container and a trainer are each a module and a line; a filter is a function."""

import shutil
import subprocess
import sys

import pyarrow.parquet as parquet
import pytest

from tests.support.corpus import ROOT
from tests.support.datasets import make_voc, numbered, put
from tests.support.outputs import manifest

TABLE = """
import pyarrow as pa
import pyarrow.parquet as pq
from labelmill.formats.container import Container
from labelmill.formats.writer import Writer
from labelmill.model.prepared import Encoded

class Table(Container):
    rows = ()
    def append(self, record):
        self.rows += (record,)
    def close(self):
        pq.write_table(pa.Table.from_pylist(list(self.rows)), self.file)

class TableWriter(Writer):
    stored_name, supports, container, divides = "table", frozenset(), Table, True
    def encode(self, item):
        return Encoded({"name": item.name, "objects": len(item.sample.objects)})
    def shard_name(self, split, index, count):
        return f"{split}-{index}.parquet"
    def side_files(self, contents):
        return ()
"""
TRAINER = """
from labelmill.model.trainer import RecordLayout, TrainerFacts
from labelmill.trainers.base import Trainer
from labelmill.trainers.image_records import ImageRecords

facts = TrainerFacts(name="new", layout=RecordLayout.IMAGE, reserved_classes=("dog",))
TRAINER = Trainer(facts=facts, writer=ImageRecords, template="tf-od.config")
"""
FILTER = """
@sample_filter("no_zero", "after repair")
def no_zero(sample, settings, findings):
    if not sample.key.endswith("0000.jpg"):
        return sample
    findings.append(codes.STEP_DROPPED.at("x", "x", images=1, objects=len(sample.objects)))
"""


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """Runs a copy of the package that has been added to as docs/architecture.md says."""

    def insert(name, before, line):
        path = package / name
        put(path, path.read_text().replace(before, f"{line}\n{before}", 1))

    def run(*words):
        command = [sys.executable, "-m", "labelmill", *map(str, words)]
        return subprocess.run(command, cwd=package.parent, capture_output=True, text=True)

    package = tmp_path_factory.mktemp("copy") / "labelmill"
    shutil.copytree(ROOT / "src/labelmill", package)
    put(package / "formats/table.py", TABLE)
    insert(
        "model/registry.py",
        '    "voc": ',
        '    "table": Format(writer="formats.table:TableWriter"),',
    )
    put(package / "trainers/new.py", TRAINER)
    insert("model/registry.py", '    "dl4j-yolo": ', '    "new": "trainers.new:TRAINER",')
    insert("samples/filters.py", "@sample_filter(", FILTER)
    insert("model/options.py", "    fresh: bool", '    no_zero: bool = switch("prepare", "x")')
    return run


def test_a_container_and_a_filter(extended, tmp_path):
    def rows():
        return sum(parquet.read_table(path).num_rows for path in output.glob("*.parquet"))

    source, output = make_voc(tmp_path / "voc", numbered(5)), tmp_path / "out"
    assert extended("convert", source, "-o", output, "--to", "table").returncode == 0
    assert rows() == 5 and "no_zero" not in manifest(output)["settings"]
    assert extended("convert", source, "-o", output, "--to", "table", "--no-zero").returncode == 0
    assert rows() == 4 and manifest(output)["settings"]["no_zero"] is True


def test_a_trainer_and_a_filter_reach_check(extended, tmp_path):
    done = extended("check", make_voc(tmp_path, numbered(5)), "--trainer", "new", "--no-zero")
    assert done.returncode == 1
    assert "new refuses a class named dog" in done.stdout and "[step-dropped]" in done.stdout

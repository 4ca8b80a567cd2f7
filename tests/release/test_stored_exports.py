"""Exports that release 0.1.0 wrote still open, continue, and come out the same."""

import hashlib
import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import labelmill
from tests.release.cases import CASES, CONTINUED, GROWN, files_of, samples_of, unpack, use_sources
from tests.support.checking import errors
from tests.support.outputs import json_lines, manifest, read_records

# Decoded values of one JPEG may differ by this much between builds of its encoder.
JPEG_TOLERANCE = 4
ADVICE = (b"# Keep eval_batch_size", b"# For TensorFlow 2")
NO_CHANGES = {"added": 0, "changed": 0, "removed": 0}


def over(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


@pytest.fixture
def export(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    unpack(".", "sources", f"exports/{case.name}", f"expected/{case.name}")
    return Path("exports", case.name)


def expected(case, name):
    return json.loads(Path("expected", case.name, name).read_bytes())


def data_files(case, export):
    """Records, images, labels and specs: all but what labelmill keeps about the export."""
    return {
        name: path
        for name, path in files_of(export / "latest" if case.versioned else export).items()
        if ".labelmill" not in Path(name).parts
        and path.name not in ("manifest.json", "findings.jsonl", "tao-efficientdet-tf2.yaml")
    }


def settings_in(spec):
    """A later release may add advice to a spec, and nothing else."""
    return [line for line in spec.read_bytes().splitlines() if not line.startswith(ADVICE)]


def identities(files):
    return {
        name: (0, 0, settings_in(path))
        if path.parent.name == "spec"
        else (path.stat().st_ino, path.stat().st_mtime_ns, path.read_bytes())
        for name, path in files.items()
    }


class Picture:
    """An encoded image that is compared by its pixels."""

    def __init__(self, data):
        image = Image.open(io.BytesIO(data))
        self.header = image.format, image.mode, image.size, getattr(image, "quantization", None)
        self.pixels = np.asarray(image, int)
        self.tolerance = JPEG_TOLERANCE if image.format == "JPEG" else 0

    def __eq__(self, other):
        if self.header != other.header:
            return False
        return np.abs(self.pixels - other.pixels).max() <= self.tolerance


def content(case, path):
    if path.parent.name == "spec":
        return settings_in(path)
    if not (case.encodes and path.suffix == ".tfrecord"):
        return path.read_bytes()
    records = read_records(path.parent, path.name)
    for record in records:
        digest = hashlib.sha256(record["image/encoded"][0]).hexdigest()
        assert record.pop("image/key/sha256") == [digest.encode()]
        is_resized = "--resize" in case.command
        for key in ["image/object/mask", *["image/encoded"] * is_resized]:
            record[key] = [Picture(data) for data in record[key]]
    return records


def state(case, export):
    """The manifest, the index and the findings, without wording and encoder-dependent hashes."""
    home = case.home(export)
    index, described = home / ".labelmill/index", manifest(home)
    for file in described["files"]:
        if file["path"] == "findings.jsonl" or (case.encodes and ".tfrecord" in file["path"]):
            del file["size"], file["sha256"]
    findings = json_lines(home / "findings.jsonl")
    return {
        "manifest": described,
        "images": json_lines(index / "images.jsonl"),
        "shards": json_lines(index / "shards.jsonl"),
        "index files": dict.fromkeys(os.listdir(index)),
        "findings": sorted(
            [f["code"], f["severity"], f.get("images", 0), f.get("objects", 0), f.get("count", 1)]
            for f in findings
            if f["code"] != "trainer-assumed"
        ),
    }


def without_new_keys(value, stored):
    if isinstance(value, dict) and isinstance(stored, dict):
        return {key: without_new_keys(value[key], stored[key]) for key in stored if key in value}
    if isinstance(value, list) and isinstance(stored, list) and len(value) == len(stored):
        return list(map(without_new_keys, value, stored))
    return value


def assert_same(case, made, stored):
    ours, theirs = data_files(case, made), data_files(case, stored)
    assert list(ours) == list(theirs)
    for name in theirs:
        assert content(case, ours[name]) == content(case, theirs[name]), name
    released = state(case, stored)
    assert without_new_keys(state(case, made), released) == released
    if case.versioned:
        assert sorted(os.listdir(made)) == sorted(os.listdir(stored))
        assert os.readlink(made / "latest") == os.readlink(stored / "latest")


@over(CASES)
def test_it_reads_as_the_same_samples(case, export):
    samples = expected(case, "samples.json")
    if case.name == "folds-ssd":
        # The release did not find the hidden label map, and gave the ids for names.
        names = {str(id): name for name, id in manifest(case.home(export))["labels"].items()}
        for item in (item for sample in samples for item in sample[4]):
            item[0] = names[item[0]]
    assert samples_of(case, export) == samples != []


@over([case for case in CASES if case.name in ("tf-od", "versions")])
def test_it_loads_as_a_dataset(case, export):
    loaded = {
        example["filename"].decode(): [name.decode() for name in example["class_names"]]
        for split in ("train", "val")
        for example in labelmill.load_dataset(export, split).as_numpy_iterator()
    }
    samples = expected(case, "samples.json")
    assert loaded == {key: [item[0] for item in objects] for key, *_, objects, _ in samples}


@over(CASES)
def test_it_passes_the_check(case, export):
    result = labelmill.check(export, images=case.images, workers=1)
    assert errors(result) == []
    images = sum(split.images for split in result.splits.values())
    assert images == len(expected(case, "samples.json"))


@over(CONTINUED)
def test_the_same_source_rewrites_nothing(case, export):
    before, described = identities(data_files(case, export)), state(case, export)
    summary = case.run(export)
    assert (summary["status"], summary["shards_written"]) == ("unchanged", 0)
    assert without_new_keys(summary["changes"], NO_CHANGES) == NO_CHANGES
    assert identities(data_files(case, export)) == before
    assert without_new_keys(state(case, export), described) == described


@over(GROWN)
def test_one_more_image_rewrites_only_what_the_release_did(case, export):
    grown = Path("grown", case.name)
    unpack(".", grown)
    before, after = identities(data_files(case, export)), identities(data_files(case, grown))
    untouched = {name for name in before if name in after and before[name][2] == after[name][2]}
    use_sources("sources-after")
    summary = case.run(export)
    counts = expected(case, "grown.json")
    assert without_new_keys(summary, counts) == counts
    assert_same(case, export, grown)
    now = identities(data_files(case, export))
    # A new version links to the shards and images of the last, and writes small files anew.
    kept = [name for name in untouched if not case.versioned or name.endswith(".tfrecord")]
    assert kept
    assert [name for name in kept if now[name] != before[name]] == []


@over(CASES)
def test_a_fresh_export_is_the_same(case, export):
    if case.versioned:
        use_sources("sources-before")
        case.run("fresh")
        unpack(".", "sources")
    if case.prefix:
        # Files that the stored manifest lists must be replaced, and not refused as foreign.
        shutil.copytree(export, "fresh")
    summary = case.run("fresh")
    assert summary["shards_kept"] == 0 or case.versioned
    assert_same(case, Path("fresh"), export)

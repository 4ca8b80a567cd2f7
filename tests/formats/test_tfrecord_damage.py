"""Record files that are torn, damaged or not records at all."""

import random
import re

import pytest

from tests.formats.reading import CAT, read, zipped
from tests.support.datasets import put
from tests.support.records import features, mask_png, serialize, write_records

RECORDS = [features("C", f"{n}.jpg", CAT) for n in range(4)]


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 0x40]) + data[at + 1 :]


def place(result):
    return next(f.where for f in result.findings if f.code == "corrupt-record")


def test_a_wrong_checksum_costs_one_record(tmp_path):
    path = tmp_path / "x.record"
    offsets = write_records(path, RECORDS)
    put(path, flipped(path.read_bytes(), offsets[1] + 900))
    assert read(path).failed
    result = read(path, max_errors=1)
    assert (result.failed, list(result.names)) == (False, ["0.jpg", "2.jpg", "3.jpg"])
    assert place(result) == f"x.record, record 2 at offset {offsets[1]}"


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data, at: data[: at + 5], "cut short"),
        (lambda data, at: data[: at + 500], "cut short"),
        (lambda data, at: flipped(data, at + 1), "length's checksum"),
        (lambda data, at: data[:at] + bytes(4096), "length's checksum"),
    ],
)
def test_a_torn_file_gives_its_name_and_offset(tmp_path, damage, words):
    path = tmp_path / "x.record"
    offsets = write_records(path, RECORDS)
    put(path, damage(path.read_bytes(), offsets[2]))
    result = read(path, max_errors=1)
    assert (result.failed, list(result.names)) == (False, ["0.jpg", "1.jpg"])
    assert place(result) == f"x.record, record 3 at offset {offsets[2]}"
    assert words in result.message("corrupt-record")


@pytest.mark.parametrize("budget", ["1%", "5%"])
def test_a_share_does_not_cover_a_torn_file(tmp_path, budget):
    path = tmp_path / "x.record"
    offsets = write_records(path, [features("C", f"{n}.jpg", CAT) for n in range(160)])
    put(path, path.read_bytes()[: offsets[120] + 30])
    result = read(path, max_errors=budget)
    assert (result.failed, len(result.samples)) == (True, 120)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 9\n", "git lfs pull"),
        ("<!DOCTYPE html><title>Sign in</title>", "not a TFRecord file"),
        ("x", "not a TFRecord file"),
    ],
)
def test_files_that_only_have_the_name(tmp_path, content, words):
    put(tmp_path / "train.record", content)
    result = read(tmp_path)
    assert result.failed
    assert place(result) == "train.record, record 1 at offset 0"
    assert words in result.message("corrupt-record")


def test_an_empty_shard_is_passed_over(tmp_path):
    write_records(tmp_path / "x-00000-of-00002", [])
    write_records(tmp_path / "x-00001-of-00002", RECORDS)
    result = read(tmp_path)
    assert (result.failed, len(result.samples), result.codes) == (False, 4, ["file-skipped"])


def test_a_damaged_shard_without_a_usual_name_is_not_lost_in_silence(tmp_path):
    for name in ("part0", "part1"):
        write_records(tmp_path / name, RECORDS)
    put(tmp_path / "part1", flipped((tmp_path / "part1").read_bytes(), 2))
    result = read(tmp_path)
    assert result.failed
    assert place(result) == "part1, record 1 at offset 0"


@pytest.mark.parametrize("compression", ["GZIP", "ZLIB"])
def test_expansion_has_a_limit(tmp_path, compression):
    write_records(tmp_path / "x.record", [bytes(65 << 20)], compression)
    assert "limit of 200 times" in read(tmp_path).message("corrupt-record")


@pytest.mark.slow
@pytest.mark.parametrize("in_zip", [False, True])
@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_damage_anywhere_is_found_or_harmless(tmp_path, compression, in_zip):
    path, chance = tmp_path / "set/x.record", random.Random(3)
    offsets = write_records(path, RECORDS, compression)
    whole = path.read_bytes()
    for _ in range(40):
        at = chance.choice([chance.randrange(1, 20), chance.randrange(1, len(whole)), -3])
        if at in offsets:
            continue
        put(path, chance.choice([whole[:at], flipped(whole, at), whole[:at] + whole[at:][1:]]))
        result = read(zipped(path.parent) if in_zip else path)
        assert result.boxes == CAT * len(result.samples)
        if result.failed:
            assert re.fullmatch(r"x\.record, record \d at offset \d+", place(result))
        else:
            # A gzip header has a time and a system, which nothing checks.
            assert (compression, len(result.samples)) == ("GZIP", 4)


@pytest.mark.parametrize("layout", "ABC")
def test_odd_features_are_read_or_reported(tmp_path, layout):
    odd = [None, [], [""], [b"\xff\0"], ["/"], [0], [-1], [2**63 - 1], [1e38], [-1e38], [0.5] * 2]
    odd += [[float("inf")], [mask_png([[1]])], ["x" * 5000]]
    record, chance = features(layout, "a.jpg", CAT), random.Random(5)
    keys = [*record, "image/source_id", "image/object/mask", "image/object/area"]
    changed = [record | {key: value} for key in keys for value in odd]
    payload = serialize(record)
    changed += [flipped(payload, chance.randrange(len(payload))) for _ in range(100)]
    put(tmp_path / "a.jpg", RECORDS[0]["image/encoded"][0])
    write_records(tmp_path / "x.record", changed)
    result = read(tmp_path)
    assert len(result.samples) + sum(f.images for f in result.findings) == len(changed)
    assert all(0 <= box[0] < box[2] <= 64 for _, box in result.boxes)

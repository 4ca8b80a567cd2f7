import glob
import struct
from pathlib import Path

import pytest

import labelmill
from tests.support import tao
from tests.support.datasets import make_voc, numbered, put
from tests.support.outputs import findings

NAMES = ["Zebra", "traffic light", "traffic_light", "Émeu", 'a "b"', "ZEBRA"]
IMAGES = numbered(12, NAMES)


@pytest.fixture(scope="module", params=["tao-ssd", "tao-dssd", "tao-retinanet"])
def export(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("b")
    source = make_voc(folder / "in", IMAGES)
    for split, numbers in (("train", range(6)), ("val", range(6, 12))):
        put(source / f"ImageSets/Main/{split}.txt", "".join(f"{n:04d}\n" for n in numbers))
    summary = labelmill.convert(source, folder / "out", trainer=request.param, shards=2)
    return source, tao.parse_spec(summary.spec, request.param)


def training_files(config):
    [source] = config.data_sources
    return [Path(path) for path in sorted(glob.glob(source.tfrecords_path))]


def trainer_classes(config):
    """What the trainer takes each id to mean."""
    values = {value.lower() for value in tao.class_mapping(config).values()}
    return dict(enumerate(sorted(values), 1))


def test_records_hold_the_image_float_ids_and_boxes_up_to_one(export):
    source, config = export
    records = [record for file in training_files(config) for record in tao.records_of(file)]
    assert sorted(record["frame/id"][0] for record in records) == [b"%04d" % n for n in range(6)]
    for record in records:
        file = f"{record['frame/id'][0].decode()}.jpg"
        [(name, (left, top, right, bottom))] = IMAGES[file]
        [id] = record["target/object_class_id"]
        assert isinstance(id, float)
        assert trainer_classes(config)[id] == name.lower()
        assert tao.boxes(record) == [pytest.approx((left / 64, top / 48, right / 64, bottom / 48))]
        assert record["frame/encoded"] == [(source / "JPEGImages" / file).read_bytes()]


def assert_indexed(file):
    data, start, lines = file.read_bytes(), 0, []
    while start < len(data):
        length = struct.unpack_from("<Q", data, start)[0] + 16
        lines.append(f"{start} {length}\n")
        start += length
    assert lines
    assert file.with_name(f"idx-{file.name}").read_text() == "".join(lines)


def test_each_file_has_its_index(export):
    files = training_files(export[1])
    assert [file.name for file in files] == [
        f"train-fold-000-of-001-shard-0000{n}-of-00002" for n in range(2)
    ]
    for file in files:
        assert_indexed(file)


def test_validation_folders_agree_with_the_mapping(export):
    source, config = export
    [folders] = config.validation_data_sources
    images = sorted(Path(folders.image_directory_path).iterdir())
    assert [image.name for image in images] == list(IMAGES)[6:]
    for image in images:
        [(name, box)] = IMAGES[image.name]
        label = Path(folders.label_directory_path, f"{image.stem}.txt")
        fields = label.read_text("ascii").split()
        assert len(fields) == 15
        assert tao.class_mapping(config)[fields[0].lower()] == name.lower()
        assert tuple(map(float, fields[4:8])) == box
        assert image.read_bytes() == (source / "JPEGImages" / image.name).read_bytes()


def test_indexes_follow_a_second_export(tmp_path):
    source, output = make_voc(tmp_path / "in", numbered(8)), tmp_path / "out"
    labelmill.convert(source, output, trainer="tao-ssd", shards=3)
    make_voc(source, {"new.jpg": [("cat", (-5, -5, 90, 90))], "empty.jpg": []})
    put(source / "JPEGImages/0003.jpg", b"not an image")
    for shards in (3, 2):
        options = {"shards": shards, "max_errors": 1, "val_split": 0}
        spec = labelmill.convert(source, output, trainer="tao-ssd", **options).spec
        files = training_files(tao.parse_spec(spec, "tao-ssd"))
        assert len(files) == len(list(output.glob("idx-*"))) == shards
        for file in files:
            assert_indexed(file)
    records = {r["frame/id"][0]: r for file in files for r in tao.records_of(file)}
    assert len(records) == 9
    assert tao.boxes(records[b"new"]) == [(0, 0, 1, 1)]
    assert records[b"empty"]["target/object_class_id"] == []
    assert list(output.glob("val/*/*")) == []


@pytest.mark.parametrize(("test_split", "folders"), [(0.4, ["/data/test/label_2"]), (0, [])])
def test_without_val(tmp_path, test_split, folders):
    source, output = make_voc(tmp_path / "in", numbered(5)), tmp_path / "out"
    options = {"val_split": 0, "test_split": test_split, "mount": "/data"}
    spec = labelmill.convert(source, output, trainer="tao-ssd", **options).spec
    config = tao.parse_spec(spec, "tao-ssd")
    assert [each.label_directory_path for each in config.validation_data_sources] == folders
    assert ("Add validation_data_sources" in spec) == (not folders)
    assert len(list(output.glob("test/label_2/*"))) == 5 * test_split
    assert len(findings(output, "split-missing")) == 1

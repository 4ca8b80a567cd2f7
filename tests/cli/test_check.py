import json

import pytest

from labelmill.cli import main
from tests.support.datasets import make_coco, numbered
from tests.support.records import features, write_records


@pytest.fixture
def run(capsys):
    def run(*arguments, status):
        got = main(["check", *map(str, arguments)])
        printed = capsys.readouterr()
        assert got == status, printed
        return printed.err if status == 2 else printed.out

    return run


@pytest.fixture
def without_pixels(tmp_path):
    records = [
        features("C", name, objects) | {"image/encoded": None, "image/source_id": [name[:4]]}
        for name, objects in numbered(12).items()
    ]
    write_records(tmp_path / "train.tfrecord", records)
    return tmp_path


def test_sound_data_is_called_sound_with_what_was_ruled_out(run, tmp_path):
    printed = run(make_coco(tmp_path, numbered(4)), status=0)
    assert "Ruled out:\n  - unreadable annotations\n" in printed
    assert "Not checked:\n  - a trainer's needs" in printed
    assert printed.startswith("Nothing is wrong")


def test_repeats_are_grouped_and_the_fix_names_the_path(run, without_pixels):
    printed = run(without_pixels, status=1)
    assert "error: records hold no image data (12) [no-image-data]" in printed
    assert "  and 9 more\n" in printed
    assert f"labelmill convert {without_pixels} --images DIR" in printed
    assert printed.endswith("This will not train as it stands: 1 kind of error.\n")


def test_json_holds_the_findings(run, without_pixels):
    result = json.loads(run(without_pixels, "--json", "--quick", status=1))
    assert (result["ok"], len(result["findings"])) == (False, 12)
    assert list(result["findings"][0]) == ["code", "severity", "where", "message", "hint"]


@pytest.mark.parametrize(
    ("flags", "named"),
    [(["--gpus", "0"], "--gpus"), (["--spec", "gone.txt"], "gone.txt"), (["gone"], "gone")],
)
def test_wrong_usage_is_named(run, tmp_path, flags, named):
    assert named in run(tmp_path, *flags, status=2)

import json
import os
import pty
import re
import subprocess
import sys

import pytest

from labelmill.cli import main
from labelmill.storage.lock import locked
from labelmill.storage.roots import Storage
from tests.support.command import COMMAND
from tests.support.datasets import make_coco, make_voc, numbered, put, put_image
from tests.support.outputs import manifest


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    make_voc(tmp_path / "voc", numbered(10))
    monkeypatch.chdir(tmp_path)

    def run(line):
        status = main(line.split())
        return status, *capsys.readouterr()

    return run


def test_summary_says_what_was_detected_written_and_what_to_paste(run, tmp_path):
    status, out, _ = run("convert voc -o out --trainer tao-efficientdet")
    words = " ".join(out.split())
    assert status == 0
    assert out.startswith(f"Wrote 10 images and 10 objects to {tmp_path}/out\n")
    assert "Read voc as voc: annotations Annotations/; images JPEGImages/; splits none" in words
    assert "images 8 2 objects 8 2 shards 8 2 cat 1 4 1 dog 2 4 1" in words
    assert f'training_file_pattern: "{tmp_path}/out/train-*.tfrecord"' in words
    assert "num_classes: 3" in words


@pytest.mark.parametrize("line", ["convert kitti -o out", "check kitti"])
def test_findings_come_in_the_order_of_their_lines(run, tmp_path, line):
    good = "cat 0 0 0 2 3 30 40 0 0 0 0 0 0 0"
    rows = ["cat" if number in (2, 10) else good for number in range(1, 12)]
    put(tmp_path / "kitti/label_2/a.txt", "\n".join(rows).encode())
    put_image(tmp_path / "kitti/image_2/a.png")
    status, out, err = run(line)
    assert status == 1
    assert re.findall(r"line (\d+) has 1 field,", out + err) == ["2", "10"]


def test_the_summary_shows_the_class_numbers_of_yolos_files(run, tmp_path):
    words = " ".join(run("convert voc -o out --to yolo")[1].split())
    assert "cat 0 4 1 dog 1 4 1" in words
    assert "names: {0: cat, 1: dog}" in (tmp_path / "out/data.yaml").read_text()


def test_json_is_all_that_stdout_gets(run):
    status, out, _ = run("convert voc -o out --json")
    assert (status, json.loads(out)["counts"]["written"]) == (0, {"images": 10, "objects": 10})


@pytest.mark.runner
def test_faults_in_the_data_are_reported_together(run, tmp_path):
    put(tmp_path / "voc/Annotations/0001.xml", "")
    put(tmp_path / "voc/JPEGImages/0002.jpg", "text")
    status, out, err = run("convert voc -o out --json")
    assert (status, json.loads(out)["status"]) == (1, "failed")
    assert "Annotations/0001.xml: not valid XML, line 1" in err
    assert "JPEGImages/0002.jpg" in err and "--max-errors" in err and "Fix: " in err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("convert nowhere -o out", "nowhere does not exist"),
        ("convert voc", "name a folder with -o"),
        ("convert -o out", "no source is given"),
        ("convert voc -o out --val-splitt 0.2", "did you mean --val-split?"),
        ("convert voc -o out --val-splitt=0.2", "did you mean --val-split?"),
        ("convert voc -o out --shards 0", "--shards: '0' is not a whole number"),
        ("convert voc -o out --runner=Nope", "Nope"),
        ("convert voc -o voc/Annotations/0001.xml", "is a file"),
        ("convert voc -o voc/Annotations/0001.xml/out", "check the path"),
        ("convert voc -o nope://bucket", "nope://bucket cannot be opened"),
        ("convert voc -o out --config none.yaml", "cannot read the job file"),
    ],
)
def test_wrong_usage_exits_2(run, line, message):
    status, _, err = run(line)
    assert status == 2 and message in err


def test_sources_and_beam_flags_may_come_anywhere(run, tmp_path):
    make_coco(tmp_path / "coco", numbered(3), masks=False)
    assert run("convert voc -o out --runner DirectRunner coco --no_save_main_session")[0] == 0
    assert manifest(tmp_path / "out")["counts"]["written"]["images"] == 13


def test_flags_win_over_the_job_file(run, tmp_path):
    put(tmp_path / "jobs/job.yaml", "sources: ../voc\noutput: ../out\nshards: 3\nval-split: 50%\n")
    assert run("convert --config jobs/job.yaml --shards 2")[0] == 0
    splits = manifest(tmp_path / "out")["counts"]["splits"]
    assert [(split["images"], split["shards"]) for split in splits.values()] == [(5, 2), (5, 2)]


def test_a_second_writer_exits_75(run, tmp_path):
    with locked(Storage().folder(str(tmp_path / "out"))):
        status, _, err = run("convert voc -o out")
    assert status == 75 and "another run" in err


def test_names_cannot_steer_the_terminal(run, tmp_path):
    make_coco(tmp_path / "coco", numbered(2, ("\x1b[2Jcat",)))
    out = run("convert coco -o out")[1]
    assert "\\x1b[2Jcat" in out and "\x1b" not in out


def test_a_terminal_gets_a_progress_bar(run):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    command = [*COMMAND, "convert", "voc", "-o", "out"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        try:
            while chunk := os.read(ours, 4096):
                shown += chunk
        except OSError:
            pass
    os.close(ours)
    assert b"10/10" in shown and b"Reading annotations" not in shown


def test_help_imports_neither_beam_nor_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "labelmill", "convert", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--val-split" in done.stdout and "labelmill.cli" in done.stderr
    assert "apache_beam" not in done.stderr and "numpy" not in done.stderr

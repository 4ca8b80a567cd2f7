"""The programs in pipelines/ and the job files in configs/."""

import subprocess
import sys

import pytest

import labelmill
from labelmill.model.job_file import SYNC_KEYS, load_job_file
from tests.support.corpus import ROOT
from tests.support.datasets import make_coco, make_kitti, make_voc, numbered
from tests.support.outputs import findings, manifest, read_records

pytestmark = pytest.mark.slow


def run_pipeline(name, source, output, workers=1):
    command = [sys.executable, ROOT / "pipelines" / name, source, output]
    done = subprocess.run(
        [*command, f"--direct_num_workers={workers}"], capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, "")
    return read_records(output)


def test_voc_pipeline_shifts_the_first_corner(tmp_path):
    source = make_voc(tmp_path / "voc", {"a.jpg": [("cat", (17, 13, 32, 24))]})
    (record,) = run_pipeline("voc_to_tfrecord.py", source, tmp_path / "out")
    assert (record["image/object/bbox/xmin"], record["image/object/bbox/xmax"]) == ([0.25], [0.5])


def test_kitti_pipeline_merges_vans(tmp_path):
    source = make_kitti(tmp_path / "kitti", numbered(4, ("Car", "Van")))
    records = run_pipeline("kitti_to_tfrecord.py", source, tmp_path / "out")
    assert [record["image/object/class/text"] for record in records] == [[b"Car"]] * 4


def test_coco_pipeline_writes_masks(tmp_path):
    source = make_coco(tmp_path / "coco", numbered(4))
    records = run_pipeline("coco_to_tfrecord.py", source, tmp_path / "out")
    assert [len(record["image/object/mask"]) for record in records] == [1] * 4


def test_own_step_runs_on_workers_and_its_drops_are_counted(tmp_path):
    big, small = ("cat", (0, 0, 30, 30)), ("cat", (0, 0, 5, 30))
    source = make_voc(tmp_path / "voc", {"a.jpg": [big, small], "b.jpg": [small], "c.jpg": [big]})
    records = run_pipeline("own_step.py", source, tmp_path / "out", workers=2)
    assert [len(record["image/object/class/label"]) for record in records] == [1, 1]
    assert manifest(tmp_path / "out")["counts"]["left_out"] == {"images": 1, "objects": 2}
    assert len(findings(tmp_path / "out", "step-dropped")) == 1


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda p: p.name)
def test_job_file_loads(path):
    assert load_job_file(str(path), SYNC_KEYS if path.name.startswith("sync-") else ())


def test_mask_rcnn_job(tmp_path):
    source = make_coco(tmp_path / "coco", numbered(10))
    summary = labelmill.convert(
        source, tmp_path / "out", config=ROOT / "configs/coco-mask-rcnn.yaml"
    )
    assert (summary.num_classes, summary.counts.splits["train"].shards) == (3, 8)


def test_video_job_keeps_clips_together(tmp_path):
    frames = {f"clip{c}_{f:03d}.jpg": [("cat", (1, 1, 9, 9))] for c in range(10) for f in range(3)}
    source = make_voc(tmp_path / "voc", frames)
    labelmill.convert(source, tmp_path / "out", config=ROOT / "configs/video-frames.yaml")
    clips = [
        {
            r["image/filename"][0].split(b"_")[0]
            for r in read_records(tmp_path / "out", f"{split}-*")
        }
        for split in ("train", "val", "test")
    ]
    assert all(clips) and sum(map(len, clips)) == 10


def test_road_users_job_merges_formats(tmp_path):
    kitti = make_kitti(tmp_path / "kitti", numbered(3, ("Van", "Pedestrian", "Tram")))
    voc = make_voc(tmp_path / "voc", numbered(2, ("car", "person")))
    summary = labelmill.convert(
        [kitti, voc], tmp_path / "out", config=ROOT / "configs/road-users.yaml"
    )
    assert summary.labels == {"car": 1, "person": 2}
    assert (summary.counts.written.images, summary.counts.written.objects) == (5, 4)

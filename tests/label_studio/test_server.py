"""Label in a real Label Studio, sync, and read the records with TensorFlow."""

import json
import os
import re

import numpy as np
import pytest

from tests.label_studio.server import CONFIG
from tests.support.command import labelmill_command
from tests.support.datasets import image_bytes, put
from tests.support.label_studio import brush, polygon, rectangle
from tests.support.outputs import findings, read_records

pytestmark = pytest.mark.label_studio

SIZE = (100, 80)
BOX = (10, 20, 50, 60)
ANY_JWT = re.compile(rb"eyJ[\w-]+\.eyJ")


class Project:
    def __init__(self, studio, folder, token):
        self.studio, self.folder, self.token = studio, folder, token
        self.id, self.output, self.pixels = studio.new_project(), folder / "records", {}
        job = {
            "label_studio": {"url": studio.url, "project": self.id},
            "output": "records",
            "val_split": 0.25,
            "shards": 2,
        }
        self.job = put(folder / "job.yaml", json.dumps(job))

    def add(self, name, *results):
        """Without results, the task stays unlabelled."""
        data = image_bytes(SIZE, "PNG" if name.endswith("png") else "JPEG", len(self.pixels))
        task = self.studio.upload(self.id, name, data)
        self.pixels[task] = data
        return task, results and self.studio.annotate(task, *results)

    def sync(self, *flags, status=0):
        """Every run is searched for tokens."""
        position = self.studio.log.stat().st_size
        environment = os.environ | {"LABEL_STUDIO_API_KEY": self.token}
        self.run = labelmill_command(
            "sync", "--config", self.job, "--json", *flags, env=environment
        )
        assert self.run.returncode == status, self.run.stdout + self.run.stderr
        log = self.studio.log_since(position)
        self.fetched = re.findall(r'"GET (/data/\S+) HTTP', log)
        self.exports = len(re.findall(r'"GET \S+/export\?', log))
        written = [path.read_bytes() for path in self.folder.rglob("*") if path.is_file()]
        for text in (*written, self.run.stdout.encode(), self.run.stderr.encode(), log.encode()):
            assert self.token.encode() not in text and not ANY_JWT.search(text)
        return json.loads(self.run.stdout) if status == 0 else None

    def records(self):
        return {int(r["image/source_id"][0]): r for r in read_records(self.output)}

    def splits(self):
        return {
            int(record["image/source_id"][0]): split
            for split in ("train", "val")
            for record in read_records(self.output, f"{split}-*.tfrecord")
        }

    def stamps(self, pattern):
        files = (path for path in self.output.glob(pattern) if path.is_file())
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in files}


def objects(record):
    edges = (record[f"image/object/bbox/{edge}"] for edge in ("xmin", "ymin", "xmax", "ymax"))
    return [
        (name.decode(), tuple(round(edge * SIZE[n % 2], 2) for n, edge in enumerate(box)))
        for name, *box in zip(record["image/object/class/text"], *edges, strict=True)
    ]


def masks(record):
    import tensorflow as tf

    return [tf.io.decode_png(png).numpy()[..., 0] for png in record["image/object/mask"]]


def box(label, edges=BOX, **options):
    return rectangle(label, edges, SIZE, **options)


@pytest.fixture(scope="module")
def tokens(studio):
    return {"legacy": studio.token, "personal": studio.call("POST", "/api/token/")["token"]}


@pytest.fixture
def project(studio, tmp_path):
    return Project(studio, tmp_path, studio.token)


def test_shapes_reach_the_records(studio, project):
    y, x = np.mgrid[:80, :100]
    ring = (np.hypot(x - 60, y - 30) < 20) & (np.hypot(x - 60, y - 30) > 8)
    specks = np.random.default_rng(0).random((80, 100)) < 0.3
    painted = studio.encode_masks(ring * 255, specks * 255)
    corner = [(10, 10), (60, 10), (60, 30), (30, 30), (30, 70), (10, 70)]
    boxes, _ = project.add("boxes.jpg", box("cat"), box("dog", (30, 10, 70, 30), rotation=30))
    outline, _ = project.add("outline.png", polygon("dog", corner, SIZE))
    strokes, _ = project.add("strokes.jpg", *(brush("cat", rle, SIZE) for rle in painted))

    project.sync()

    records = project.records()
    assert {id: record["image/encoded"][0] for id, record in records.items()} == project.pixels
    # A 40x20 box turned about (30, 10) reaches 20 sin 30 to the left, 40 cos 30 to the right,
    # and 40 sin 30 + 20 cos 30 down.
    assert objects(records[boxes]) == [("cat", BOX), ("dog", (20, 10, 64.64, 47.32))]
    assert objects(records[outline]) == [("dog", (10, 10, 60, 70))]
    filled = np.zeros((80, 100))
    filled[10:30, 10:60] = filled[10:70, 10:30] = 1
    assert np.array_equal(masks(records[outline]), [filled])
    assert objects(records[strokes]) == [("cat", (41, 11, 80, 50)), ("cat", (0, 0, 100, 80))]
    assert np.array_equal(masks(records[strokes]), [ring, specks])
    assert records[strokes]["image/object/is_crowd"] == [0, 0]


def test_which_annotation_counts(studio, project):
    untouched, skipped, empty = (project.add(f"{n}.jpg")[0] for n in range(3))
    studio.annotate(skipped, box("ant"), was_cancelled=True)
    studio.annotate(empty)
    twice, first = project.add("twice.jpg", box("cat"))
    second = studio.annotate(twice, box("dog"))
    studio.annotate(twice, was_cancelled=True)

    project.sync()
    found = {id: objects(record) for id, record in project.records().items()}
    assert found == {empty: [], twice: [("dog", BOX)]}
    assert untouched not in found and len(project.fetched) == 2
    assert [f["message"] for f in findings(project.output, "task-unlabelled")] == ["it was skipped"]
    assert len(findings(project.output, "several-annotations")) == 1

    studio.edit(first, result=[box("cat", (1, 2, 30, 40))])
    project.sync()
    assert objects(project.records()[twice]) == [("cat", (1, 2, 30, 40))]

    studio.edit(second, ground_truth=True)
    studio.edit(first, result=[box("cat")])
    project.sync()
    assert objects(project.records()[twice]) == [("dog", BOX)]


@pytest.mark.parametrize("kind", ["legacy", "personal"])
def test_only_what_changed_is_fetched_and_written(studio, tokens, tmp_path, kind):
    project = Project(studio, tmp_path, tokens[kind])
    tasks = dict(project.add(f"{n}.jpg", box(("cat", "dog")[n % 2])) for n in range(8))
    edited, deleted, cleared = list(tasks)[:3]
    first = project.sync()
    assert (first["status"], len(project.fetched), project.exports) == ("written", 8, 1)
    splits = project.splits()
    assert splits.keys() == tasks.keys()

    before = project.stamps("**/*")
    assert project.sync()["status"] == "unchanged"
    assert (project.fetched, project.exports) == ([], 0)
    after = project.stamps("**/*")
    assert {path.name for path in before | after if before.get(path) != after.get(path)} <= {"lock"}

    before = project.stamps("*.tfrecord")
    studio.edit(tasks[edited], result=[box("cat", (5, 6, 70, 75))])
    assert project.sync()["changes"] == {"added": 0, "changed": 1, "removed": 0}
    assert project.fetched == []
    assert len(project.stamps("*.tfrecord").items() - before.items()) == 1
    assert objects(project.records()[edited]) == [("cat", (5, 6, 70, 75))]

    added, _ = project.add("new.jpg", box("ant"))
    studio.call("DELETE", f"/api/tasks/{deleted}/")
    last = project.sync()
    assert last["changes"] == {"added": 1, "changed": 0, "removed": 1}
    assert [path.rpartition("-")[2] for path in project.fetched] == ["new.jpg"]
    assert last["labels"] == {"cat": 1, "dog": 2, "ant": 3}
    assert project.records()[added]["image/object/class/label"] == [3]

    studio.call("DELETE", f"/api/annotations/{tasks[cleared]}/")
    assert project.sync()["changes"] == {"added": 0, "changed": 0, "removed": 1}
    now = project.splits()
    del now[added], splits[deleted], splits[cleared]
    assert now == splits


def test_a_changed_config_is_noticed_and_rewrites_no_shard(studio, project):
    project.add("a.jpg", box("cat"))
    project.sync()
    before = project.stamps("*.tfrecord")
    config = CONFIG.replace('<Label value="ant"/>', '<Label value="bee"/>')
    studio.call("PATCH", f"/api/projects/{project.id}/", json={"label_config": config})
    project.sync()
    assert (project.exports, project.fetched) == (1, [])
    assert project.stamps("*.tfrecord") == before


def test_local_storage_and_lost_images(studio, tokens, tmp_path):
    project = Project(studio, tmp_path, tokens["personal"])
    folder = studio.files / f"pets{project.id}"
    pixels = {name: image_bytes(SIZE, seed=len(name)) for name in ("a.jpg", "b c&é.jpg", "xy.jpg")}
    for name, data in pixels.items():
        put(folder / name, data)
    settings = {"project": project.id, "path": str(folder), "use_blob_urls": True}
    storage = studio.call("POST", "/api/storages/localfiles/", json=settings)["id"]
    studio.call("POST", f"/api/storages/localfiles/{storage}/sync")
    for task in studio.call("GET", f"/api/tasks/?project={project.id}")["tasks"]:
        studio.annotate(task["id"], box("cat"))
    project.add("upload.jpg", box("cat"))
    (upload,) = (studio.folder / f"data/media/upload/{project.id}").iterdir()
    lost = {path: path.read_bytes() for path in (upload, folder / "xy.jpg")}
    for path in lost:
        path.unlink()

    project.sync("--max-errors", "2")
    assert len(project.records()) == len(findings(project.output, "fetch-failed")) == 2

    for path, data in lost.items():
        put(path, data)
    project.sync("--max-errors", "2")
    assert len(project.fetched) == 2
    found = {record["image/encoded"][0] for record in project.records().values()}
    assert found == {*pixels.values(), *project.pixels.values()}


def test_an_edit_past_the_first_page_is_noticed(studio, project):
    waiting = [{"image": f"/data/local-files/?d={n}.jpg"} for n in range(1001)]
    studio.add_task(project.id, json=waiting)
    task, annotation = project.add("last.jpg", box("cat"))
    project.sync()
    studio.edit(annotation, result=[box("dog")])
    project.sync()
    assert objects(project.records()[task]) == [("dog", BOX)]


def test_a_saved_export_converts_with_the_users_own_images(studio, project, tmp_path):
    task, _ = project.add("my cat (1).jpg", box("cat"))
    put(tmp_path / "photos/my cat (1).jpg", project.pixels[task])
    runs = {}
    for kind in ("JSON", "JSON_MIN"):
        export = studio.call("GET", f"/api/projects/{project.id}/export?exportType={kind}")
        saved = put(tmp_path / kind / "project.json", json.dumps(export))
        runs[kind] = labelmill_command(
            "convert", saved, "--images", tmp_path / "photos", "-o", project.output
        )
    assert runs["JSON"].returncode == 0, runs["JSON"].stderr
    assert objects(project.records()[task]) == [("cat", BOX)]
    refused = runs["JSON_MIN"]
    assert refused.returncode == 1 and "JSON-MIN" in refused.stdout + refused.stderr


@pytest.mark.parametrize("kind", ["legacy", "personal"])
def test_a_wrong_token_is_named_and_not_shown(studio, tokens, tmp_path, kind):
    project = Project(studio, tmp_path, tokens[kind][:-8] + "0" * 8)
    project.sync(status=2)
    assert "check the token" in project.run.stderr


def test_an_unknown_project(project):
    job = json.loads(project.job.read_text())
    job["label_studio"]["project"] = 99999
    put(project.job, json.dumps(job))
    project.sync(status=2)
    assert "check the url and the id" in project.run.stderr

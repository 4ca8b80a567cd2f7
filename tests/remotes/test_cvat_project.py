"""What CVAT does to a project's names and shapes. `make test-peers` has Datumaro write the zips."""

import io
import json
import shutil
import zipfile

import pytest

import labelmill
from tests.formats.reading import zipped
from tests.remotes.cvat_export import imitated_zip
from tests.remotes.cvat_server import Task, brush, export_items, frames, rectangle, video
from tests.remotes.syncing import images_by_split, records
from tests.support.datasets import put
from tests.support.drawings import cvat, cvat_image
from tests.support.outputs import findings, read_records

CHECKBOX = {"attributes": [{"name": "is_crowd", "input_type": "checkbox"}]}
SKELETON = {"type": "skeleton", "sublabels": [{"name": "1"}, {"name": "2"}]}


@pytest.fixture(params=["imitated", pytest.param("datumaro", marks=pytest.mark.peers)])
def exporter(request):
    return imitated_zip if request.param == "imitated" else request.getfixturevalue("datumaro")


def saved(server, path):
    """The project's export, as somebody downloads it."""
    server.start_export("project", 12)
    data = server.files.popitem()[1]
    server.forget_exports()
    return put(path, data)


def crowd_flags(folder):
    flags = (r["image/object/is_crowd"] for r in read_records(folder))
    return sorted(flag for listed in flags for flag in listed)


def test_no_frame_changes_split_when_the_first_of_three_videos_is_deleted(server, sync, tmp_path):
    server.tasks = {1: video(7), 2: video(9), 3: video(8)}
    sync()
    before = records(tmp_path / "out")
    del server.tasks[1]
    assert sync().summary["changes"] == {"added": 0, "changed": 0, "removed": 7}
    after = records(tmp_path / "out")
    assert len(after) == 17 and after.items() <= before.items()
    server.tasks[3].edits, server.tasks[4] = 1, video(3)
    assert sync().summary["changes"] == {"added": 3, "changed": 0, "removed": 0}
    assert server.exported() == [f"tasks/{n}" for n in (1, 2, 3, 3, 4)]


def test_a_saved_project_keeps_its_splits_though_its_frames_are_renamed(server, tmp_path):
    server.tasks = {1: video(7), 2: video(9), 3: video(8)}
    labelmill.convert(saved(server, tmp_path / "project.zip"), tmp_path / "out")
    before = records(tmp_path / "out")
    del server.tasks[1]
    for shapes in server.tasks[2].frames.values():
        shapes[0]["box"] = (1, 1, 9, 9)
    labelmill.convert(saved(server, tmp_path / "project.zip"), tmp_path / "out")
    after = records(tmp_path / "out")
    assert len(after) == 17 and after.items() <= before.items()


@pytest.mark.parametrize("is_edited", [False, True])
def test_sync_continues_the_export_of_a_saved_project(server, sync, tmp_path, is_edited):
    server.tasks, output = {1: video(7), 2: video(9), 3: video(8)}, tmp_path / "out"
    whole, cache = saved(server, tmp_path / "project.zip"), output / ".labelmill/cache"
    labelmill.convert(whole, output, shards=1)
    # The first release cached the whole project's zip, under this name.
    put(cache / "cvat-project-12/.state", '{"fetched": "", "source": "export.zip"}')
    shutil.copy(whole, cache / "cvat-project-12/export.zip")
    before = records(output)
    del server.tasks[1]
    if is_edited:
        for shapes in server.tasks[2].frames.values():
            shapes[0]["box"] = (1, 1, 9, 9)
    sync()
    assert len(after := records(output)) == 17 and after.items() <= before.items()
    assert sorted(path.name for path in cache.iterdir()) == ["cvat-task-2", "cvat-task-3"]


def test_a_task_can_be_a_group(server, sync):
    server.tasks = {1: video(5), 2: video(6), 3: video(12)}
    assert images_by_split(sync(r"--group-by=task-\d+"))["val"] in (5, 6)


@pytest.mark.parametrize("only_completed", [False, True])
def test_a_partial_list_of_tasks_is_refused(server, sync, only_completed):
    server.tasks = {n: Task(frames(f"t{n}", 2), is_own=n == 1) for n in (1, 2, 3)}
    assert sum(images_by_split(sync(project=12, only_completed=only_completed)).values()) == 6
    server.is_maintainer = False
    outcome = sync(project=12, only_completed=only_completed)
    assert outcome.status == 2 and "has 3 tasks, but CVAT lists 1" in outcome.stderr


def test_crowds_are_told_by_the_labels_checkbox_and_a_file_says_that_it_cannot(
    server, sync, tmp_path
):
    shapes = [brush("cat", 0, 8, is_crowd=True), brush("cat", 20, 9, is_crowd=False)]
    server.tasks[1].frames["a0.jpg"] = [*shapes, brush("dog", 40, 9)]
    server.label_fields["cat"] = CHECKBOX
    sync()
    assert crowd_flags(tmp_path / "out") == [0, 0, 0, 1]
    assert not findings(tmp_path / "out", "crowds-unknown")
    labelmill.convert(file := saved(server, tmp_path / "p.zip"), tmp_path / "file")
    assert [finding["count"] for finding in findings(tmp_path / "file", "crowds-unknown")] == [2]
    labelmill.convert(file, tmp_path / "file", crowds="keep")
    assert crowd_flags(tmp_path / "file") == [0, 0, 1, 1]


@pytest.mark.parametrize("label", ["background", "pose"])
def test_holes_and_skeletons_arrive_as_from_the_saved_xml(server, sync, tmp_path, label):
    shapes = {
        "background": '<polygon label="background" z_order="1" points="20,0;50,0;50,48;20,48"/>',
        "pose": '<skeleton label="pose" group_id="1"><points label="1" points="16,12"/></skeleton>',
    }
    cat = '<polygon label="cat" group_id="1" points="8,6;40,6;40,30;8,30"/>'
    source = cvat(tmp_path / "in", cvat_image(cat + shapes[label]))
    server.labels.append(label)
    server.label_fields, server.xml_zip = {"pose": SKELETON}, zipped(source).read_bytes()
    assert sync().summary["labels"] == {"cat": 1}
    labelmill.convert(source, tmp_path / "file")
    (synced,), (converted,) = read_records(tmp_path / "out"), read_records(tmp_path / "file")
    assert synced == converted
    found = synced["image/object/bbox/xmax"], synced.get("image/object/keypoint/x")
    assert found == {"background": ([20 / 64], None), "pose": ([40 / 64], [16 / 64])}[label]


def test_splits_and_ids_stay_when_a_task_first_arrives_as_xml(server, sync, tmp_path):
    server.tasks[1] = Task(frames("a", 10, "dog"))
    sync()
    before, body = records(tmp_path / "out"), ""
    for item in export_items(server.tasks, False):
        put(tmp_path / "in/images" / item["name"], bytes.fromhex(item["pixels"]))
        body += cvat_image('<box label="dog" xtl="8" ytl="12" xbr="40" ybr="36"/>', item["name"])
    server.labels.append("background")
    server.xml_zip = zipped(cvat(tmp_path / "in", body, images=())).read_bytes()
    assert sync().status == 0 and server.seen("/dataset/export")[-1].query["format"][:4] == "CVAT"
    assert records(tmp_path / "out") == before


def test_without_xml_groups_and_skeletons_are_reported_and_make_no_classes(server, sync, tmp_path):
    server.labels += ["pose", "night"]
    server.label_fields = {"pose": SKELETON, "night": {"type": "tag"}}
    grouped = [rectangle("cat", group=1), rectangle("dog", (1, 1, 9, 9), group=1)]
    server.tasks[1].frames |= {"g.jpg": grouped, "s.jpg": [rectangle("pose", type="skeleton")]}
    # The second run takes the zip from the cache.
    for flags in ([], ["--shards=2"]):
        assert sync(*flags).summary["labels"] == {"cat": 1, "dog": 2}
        said = {finding["code"]: finding["message"] for finding in findings(tmp_path / "out")}
        assert "in frame 2" in said["shapes-merged"] and "skeleton (1)" in said["shapes-lost"]
    summary = labelmill.convert(saved(server, tmp_path / "p.zip"), tmp_path / "file")
    assert list(summary.labels) == ["cat", "dog", "night"]
    assert "'1', '2', 'pose'" in findings(tmp_path / "file", "category-unused")[0]["message"]


def test_a_frame_of_two_jobs_is_written_once(server, sync, tmp_path):
    server.tasks[1] = video(10)
    server.jobs = {1: (1, slice(7), {}), 2: (1, slice(4, 10), {"type": "ground_truth"})}
    assert sum(images_by_split(sync(job=[1, 2])).values()) == 10
    assert len(findings(tmp_path / "out", "image-repeated")) == 3
    assert [each["where"] for each in findings(tmp_path / "out", "job-repeats")] == ["job 2"]


def test_a_job_counts_as_completed_only_once_it_is_accepted(server, sync):
    server.jobs = {1: (1, slice(2), {"state": "completed", "status": "validation"})}
    outcome = sync(job=1, only_completed=True)
    assert outcome.status == 1 and "stage acceptance" in outcome.stderr


@pytest.mark.peers
def test_the_imitation_is_what_datumaro_writes(datumaro):
    shapes = [
        rectangle("dog", rotation=30.0),
        brush("cat", 8, 16),
        brush("cat", 30, 4, is_crowd=True),
    ]
    items = export_items({1: Task({"day 1/a.jpg": shapes, "b.jpg": []}, "Train")}, False)
    labels = [{"name": "cat"}, {"name": "dog"}, {"name": "pose", **SKELETON}]

    def content(data):
        archive = zipfile.ZipFile(io.BytesIO(data))
        document = json.loads(archive.read("annotations/instances_Train.json"))
        images = {name: archive.read(name) for name in archive.namelist() if name.endswith("jpg")}
        kept = document["annotations"]
        return images, kept, document["categories"], [i["file_name"] for i in document["images"]]

    assert content(imitated_zip(items, labels)) == content(datumaro(items, labels))

"""CVAT files whose frames or shapes can mean several things."""

import pytest

from labelmill.model import masks
from labelmill.model.schema import Box, Keypoint
from tests.formats.reading import read
from tests.support.datasets import put, put_image
from tests.support.drawings import class_mask, convert_as_advised, cvat, cvat_image
from tests.support.outputs import read_records

SIZE = "<original_size><width>64</width><height>48</height></original_size>"


def task(start, stop, step=1, mode="interpolation", size=None):
    size = size or len(range(start, stop + 1, step))
    frames = f"<start_frame>{start}</start_frame><stop_frame>{stop}</stop_frame>"
    step = f"<frame_filter>step={step}</frame_filter>"
    return f"<size>{size}</size><mode>{mode}</mode>{frames}{step}{SIZE}"


def box(frame, outside=0, keyframe=1):
    """Its left edge tells its frame."""
    edges = f'xtl="{frame + 1}" ytl="4" xbr="40" ybr="30"'
    return f'<box frame="{frame}" keyframe="{keyframe}" outside="{outside}" {edges}/>'


def track(*shapes, more=""):
    return f'<track id="0" label="car" {more}>{"".join(shapes)}</track>'


def named(numbers):
    return [f"frame_{number:06d}.jpg" for number in numbers]


def frames_in(result):
    """For each file's number, the frames that its boxes were drawn on."""
    assert not result.failed, result.findings
    return {int(s.key[-10:-4]): [o.box.xmin - 1 for o in s.objects] for s in result.samples}


def unseen(result):
    return sum(finding.images for finding in result.findings if finding.code == "image-unseen")


@pytest.mark.parametrize("first", [0, 1])
def test_frames_numbered_from_1_are_shifted(tmp_path, first):
    shapes = track(*map(box, range(first, 3)), box(3, outside=1))
    result = read(cvat(tmp_path, shapes, task(0, 3), named(range(1, 5))))
    assert frames_in(result) == {1: [0][first:], 2: [1], 3: [2], 4: []}
    assert "there is no frame_000000" in result.message("reading-chosen")


def test_frames_that_are_listed_as_images_are_shifted_too(tmp_path):
    size = 'width="64" height="48"'
    shapes = (box(n).replace("<box", '<box label="car"') for n in range(3))
    body = (
        f'<image id="{n}" name="frame_{n:06d}" {size}>{s}</image>' for n, s in enumerate(shapes)
    )
    result = read(cvat(tmp_path, "".join(body), task(0, 2), named([1, 2, 3])))
    assert frames_in(result) == {1: [0], 2: [1], 3: [2]}


@pytest.mark.parametrize("meta", ["", task(0, 2)])
def test_tracks_that_are_numbered_from_1_too_are_not_shifted(tmp_path, meta):
    result = read(cvat(tmp_path, track(box(1), box(2), box(3)), meta, named([1, 2, 3])))
    assert frames_in(result) == {1: [1], 2: [2], 3: [3]}


def test_a_step_counts_from_frame_0_of_frames_numbered_from_1(tmp_path):
    result = read(cvat(tmp_path, track(box(0), box(3)), task(0, 3, 3), named(range(1, 7))))
    assert frames_in(result) == {1: [0], 4: [3]}


@pytest.mark.parametrize("start", [0, 1])
def test_an_export_that_starts_at_frame_1_is_not_shifted(tmp_path, start):
    """With a start of 0, the first frame was deleted in CVAT."""
    result = read(cvat(tmp_path, track(box(1), box(2)), task(start, 3), named([1, 2, 3])))
    assert (frames_in(result), result.codes) == ({1: [1], 2: [2], 3: []}, [])


@pytest.mark.parametrize(
    ("meta", "files", "frames", "words", "wanted"),
    [
        (task(2, 3), named(range(1, 7)), (2, 3), "no frame_000000", {3: 2, 4: 3}),
        ("", named([1, 2]), (0, 1), "no frame_000000", {1: 0, 2: 1}),
        (task(0, 6, 3), named([0, 1, 2]), (0, 3, 6), "from 0 to 6", {0: 0, 1: 3, 2: 6}),
        (task(0, 6, 3), named([1, 2, 3]), (0, 3, 6), "in order", {1: 0, 2: 3, 3: 6}),
        (task(0, 1), ["9.jpg", "10.jpg"], (0, 1), "other names", {9: 0, 10: 1}),
        (task(0, 1, 1, "annotation"), named([1, 2]), (0, 1), "CVAT for images", {1: 0, 2: 1}),
        (task(0, 1, 1, "annotation"), ["9.jpg", "10.jpg"], (0, 1), "of images", {10: 0, 9: 1}),
    ],
    ids=["part", "no task", "step", "step from 1", "names", "images from 1", "images"],
)
def test_a_guess_stops_and_its_command_works(tmp_path, capsys, meta, files, frames, words, wanted):
    source = cvat(tmp_path / "in", track(*map(box, frames)), meta, files)
    status, said, _ = convert_as_advised(capsys, source, tmp_path / "out")
    assert status == 1 and words in said
    found = {
        r["image/filename"][0].decode().rpartition("/")[2]: r["image/object/bbox/xmin"][0] * 64 - 1
        for r in read_records(tmp_path / "out")
    }
    assert {int(name.removeprefix("frame_")[:-4]): at for name, at in found.items()} == wanted


def test_a_task_of_images_that_are_not_all_there_must_be_exported_again(tmp_path):
    result = read(cvat(tmp_path, track(box(1)), task(0, 2, 1, "annotation"), ["a.jpg", "b.jpg"]))
    (finding,) = (finding for finding in result.findings if finding.code == "source-invalid")
    assert result.failed and '"CVAT for images"' in finding.hint


def test_frames_outside_the_task_are_counted_and_left_out(tmp_path):
    shapes = track(box(2), box(4), box(6, outside=1))
    result = read(cvat(tmp_path, shapes, task(2, 6, 2), named(range(9))))
    assert (frames_in(result), unseen(result)) == ({2: [2], 4: [4], 6: []}, 6)


def test_a_ground_truth_job_does_not_say_which_empty_frames_it_showed(tmp_path):
    shapes = track(box(1), box(2, outside=1))
    result = read(cvat(tmp_path, shapes, task(0, 4, size=2), named(range(5))))
    assert (frames_in(result), unseen(result)) == ({1: [1]}, 4)


def test_a_project_numbers_its_tasks_on_within_each_subset(tmp_path):
    subsets = {1: "Train", 2: "Train", 3: "Test"}
    tasks = (
        f"<task><id>{n}</id><subset>{s}</subset>{task(0, 1)}</task>" for n, s in subsets.items()
    )
    meta = f"<meta><project><tasks>{''.join(tasks)}</tasks></project></meta>"
    shapes = track(box(2), box(3), more='task_id="2" subset="Train"')
    put(tmp_path / "annotations.xml", f"<annotations>{meta}{shapes}</annotations>")
    for subset, count in (("Train", 5), ("Test", 2)):
        for name in named(range(count)):
            put_image(tmp_path / "images" / subset / name)
    result = read(tmp_path)
    found = sorted((s.split, s.key[-5], len(s.objects)) for s in result.samples)
    train = [("train", "0", 0), ("train", "1", 0), ("train", "2", 1), ("train", "3", 1)]
    assert (found, unseen(result)) == ([("test", "0", 0), ("test", "1", 0), *train], 1)


def test_each_of_two_videos_has_its_own_numbering(tmp_path):
    cvat(tmp_path / "a", track(box(0), box(1)), task(0, 1), named([0, 1]))
    cvat(tmp_path / "b", track(box(0), box(1)), task(0, 1), named([1, 2]))
    found = {s.key[0] + s.key[-5]: s.objects[0].box.xmin - 1 for s in read(tmp_path).samples}
    assert found == {"a0": 0, "a1": 1, "b1": 0, "b2": 1}


@pytest.mark.parametrize(
    ("shapes", "wanted"),
    [
        (track(box(0), box(3, outside=1)), [[0], [1], [2], [], []]),
        (track(box(0), box(2)), [[0], [1], [2], [2], [2]]),
        (track(box(1)), [[], [1], [1], [1], [1]]),
        (track(box(0), box(1, outside=1), box(4)), [[0], [], [], [], [4]]),
        (track(box(0), box(1)) + track(box(2)), [[0], [1], [2], [], []]),
        (track(box(3)), [[], [], [], [3], []]),
    ],
    ids=["closed", "open", "still", "away", "every frame listed", "single shape"],
)
def test_boxes_are_interpolated_as_in_cvat(tmp_path, shapes, wanted):
    result = read(cvat(tmp_path, shapes, task(0, 4), named(range(5))))
    assert frames_in(result) == dict(enumerate(wanted))


def test_a_box_turns_the_shorter_way(tmp_path):
    shapes = box(0).replace("/>", ' rotation="350"/>'), box(2).replace("/>", ' rotation="10"/>')
    result = read(cvat(tmp_path, track(*shapes), task(0, 2), named(range(3))))
    assert Box(2, 4, 40, 30) in [item.box for item in result.objects]


def test_frames_between_the_keyframes_of_an_outline_are_left_out(tmp_path):
    shapes = (f'<polygon frame="{n}" outside="0" points="{n + 1},4;40,4;40,30"/>' for n in (0, 3))
    result = read(cvat(tmp_path, track(*shapes), task(0, 3), named(range(4))))
    assert (frames_in(result), unseen(result)) == ({0: [0], 3: [3]}, 2)


def square(label, left, top, side, layer=0):
    right, bottom = left + side, top + side
    points = f"{left},{top};{right},{top};{right},{bottom};{left},{bottom}"
    return f'<polygon label="{label}" z_order="{layer}" points="{points}"/>'


RING = square("ring", 4, 4, 30, layer=1)
HOLE_BOX = '<box label="background" z_order="2" xtl="10" ytl="10" xbr="20" ybr="20"/>'


@pytest.mark.parametrize(
    ("shapes", "areas"),
    [
        (square("Background", 10, 10, 10, layer=2) + RING, [800]),
        (RING + square("background", 10, 10, 10, layer=1), [800]),
        (RING + HOLE_BOX, [800]),
        (RING + square("background", 10, 10, 10, layer=0), [900]),
        (RING + square("background", 0, 0, 48, layer=1), [900]),
        (RING + HOLE_BOX + square("gem", 12, 12, 4, layer=3), [800, 16]),
    ],
    ids=["higher", "later", "box", "lower", "over all", "object in the hole"],
)
def test_a_background_cuts_the_shapes_behind_it(tmp_path, shapes, areas):
    objects = read(cvat(tmp_path, cvat_image(shapes))).objects
    assert [masks.to_pixels(item.mask, 64, 48).sum() for item in objects] == areas


def test_background_is_a_class_among_boxes_or_on_request(tmp_path):
    assert read(cvat(tmp_path, cvat_image(HOLE_BOX))).boxes == [("background", (10, 10, 20, 20))]
    result = read(cvat(tmp_path, cvat_image(RING + HOLE_BOX)), reading="background-class")
    assert [item.name for item in result.objects] == ["ring", "background"]


def test_a_class_mask_follows_the_z_order(tmp_path):
    shapes = RING + HOLE_BOX + square("gem", 30, 30, 10, layer=0)
    mask = class_mask(cvat(tmp_path / "in", cvat_image(shapes)), tmp_path / "out")
    assert [(mask == name).sum() for name in ("ring", "gem", "background")] == [800, 84, 0]


@pytest.mark.parametrize("group", [1, 0])
def test_a_skeleton_joins_only_the_box_of_its_group(tmp_path, group):
    points = '<points label="head" points="9,9"/><points label="foot" points="12,28"/>'
    shapes = (
        f'<skeleton label="body" group_id="{group}">{points}</skeleton>'
        '<box label="person" xtl="4" ytl="4" xbr="20" ybr="30" group_id="1"/>'
    )
    objects = read(cvat(tmp_path, cvat_image(shapes))).objects
    pose = Keypoint("head", 9, 9), Keypoint("foot", 12, 28)
    wanted = [("person", pose)] if group else [("person", ()), ("body", pose)]
    assert [(item.name, item.keypoints) for item in objects] == wanted
    assert objects[0].box == Box(4, 4, 20, 30)

"""Every image is inspected before the plan is made, and is opened as seldom as possible."""

import os
import shutil
import time
import zipfile
import zlib
from collections import Counter

import pytest
from msgspec.structs import astuple
from pyarrow import parquet

import labelmill
from labelmill.beam import steps
from labelmill.commands.cli.summary import summary_lines
from labelmill.model.errors import TryAgainError
from labelmill.model.summary import Changes
from labelmill.samples import facts
from labelmill.samples.job import Progress
from tests.formats.reading import zipped
from tests.support.command import labelmill_command
from tests.support.datasets import cut_from_the_middle, image_bytes, make_voc, numbered, put
from tests.support.labelling import Project, stamps, stored, touched
from tests.support.outputs import findings, published

pytestmark = pytest.mark.slow

NAMES = sorted(numbered(8))
EDITED = {"0003.jpg": [("cat", (8, 12, 32, 36))]}
OUTPUTS = ["tfrecord", "parquet", "coco"]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "coco", numbered(8))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def decoded(monkeypatch):
    """The bytes of each image that Inspect decodes."""
    images, verify = [], facts.verify_image
    monkeypatch.setattr(facts, "verify_image", lambda data: images.append(data) or verify(data))
    return images


def overwrite_unseen(path, data):
    """The file keeps its inode, its size and its modification time."""
    status = path.stat()
    assert len(data) == status.st_size and data != path.read_bytes()
    # The clock that stamps files ticks only every few milliseconds.
    time.sleep(0.02)
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def cut_five(source):
    images = sorted(source.rglob("*.jpg"))[:20]
    return [cut_from_the_middle(path, 5000).name for path in images[::4]]


def damaged(out):
    return sorted(finding["where"] for finding in findings(out, "image-invalid"))


@pytest.mark.parametrize("data", ["voc-bccd", "drawn"])
def test_five_cut_jpegs_stop_a_plain_convert_before_it_writes(
    request, tmp_path, out, monkeypatch, data
):
    source = tmp_path / "voc"
    if data == "drawn":
        make_voc(source, numbered(20), size=(160, 120))
    else:
        original = request.getfixturevalue("corpus") / data
        shutil.copytree(original, source, copy_function=shutil.copyfile)
    names, written = cut_five(source), []
    monkeypatch.setattr(steps, "write_shard", lambda *arguments: written.append(arguments))
    with pytest.raises(labelmill.DataError) as raised:
        labelmill.convert(source, out)
    assert (raised.value.exit_status, written, published(out)) == (1, [], {})
    assert [p for p in out.rglob("*") if p.suffix in (".records", ".tfrecord")] == []
    places = damaged(out)
    assert [place.split()[0].rpartition("/")[2] for place in places] == names and len(names) == 5
    checked = labelmill.check(source)
    assert not checked.ok
    assert sorted(f.where for f in checked.findings if f.code == "image-invalid") == places


def test_the_command_exits_1_and_names_all_five(tmp_path, out):
    names = cut_five(source := make_voc(tmp_path / "voc", numbered(20), size=(160, 120)))
    done = labelmill_command("convert", source, "-o", out)
    assert done.returncode == 1
    assert [name for name in numbered(20) if name in done.stdout + done.stderr] == names


def test_no_verify_decodes_nothing_and_a_later_run_finds_the_damage(project, out, decoded):
    cut_from_the_middle(project.root / "images/0002.jpg", 600)
    summary = labelmill.convert(project.root, out, verify=False)
    assert (sorted(stored(out)), decoded) == (NAMES, [])
    assert "Not looked for: damaged pixels" in "\n".join(summary_lines(summary, []))
    with pytest.raises(labelmill.DataError):
        labelmill.convert(project.root, out)
    assert ([place.split()[0] for place in damaged(out)], len(decoded)) == (["images/0002.jpg"], 8)
    summary = labelmill.convert(project.root, out, max_errors=1)
    assert (summary.not_checked, set(NAMES) - stored(out).keys()) == ([], {"0002.jpg"})


@pytest.mark.parametrize("options", [{}, {"tile": "40x40", "dedupe": True}], ids=["plain", "tiled"])
@pytest.mark.parametrize("to", OUTPUTS)
def test_an_image_is_opened_twice_and_again_only_if_its_labels_change(
    project, out, tmp_path, opened, to, options
):
    shutil.copy(project.root / "images/0000.jpg", project.root / "images/0006.jpg")
    project.images["0006.jpg"] = project.images["0000.jpg"]
    labelmill.convert(project.save(), out, to=to, **options)
    counts = Counter(opened)
    copies = sorted(counts.pop(name) for name in ("0000.jpg", "0006.jpg"))
    assert (copies, list(counts.values())) == ([1, 2] if options else [2, 2], [2] * 6)

    opened.clear()
    project.images |= EDITED
    labelmill.convert(project.save(), out, to=to, **options)
    assert opened == ["0003.jpg"]
    labelmill.convert(project.root, tmp_path / "fresh", to=to, **options)
    assert boxes(out) == boxes(tmp_path / "fresh")


def boxes(folder):
    """Each image's name, with the corners of its boxes."""
    if shards := list(folder.glob("data/*.parquet")):
        rows = [row for path in shards for row in parquet.read_table(path).to_pylist()]
        return sorted(
            (
                row["image"]["path"].rpartition("/")[2],
                [(x, y, x + width, y + height) for x, y, width, height in row["objects"]["bbox"]],
            )
            for row in rows
        )
    return sorted(
        (sample.key.rpartition("/")[2], [astuple(o.box) for o in sample.objects])
        for sample in labelmill.read(folder)
    )


def test_a_parquet_shard_of_several_row_groups_reuses_its_other_rows(tmp_path, out, opened):
    project = Project(tmp_path / "coco", numbered(220))
    options = {"to": "parquet", "shards": 1, "val_split": 0}
    labelmill.convert(project.root, out, **options)
    opened.clear()
    project.images |= EDITED
    labelmill.convert(project.save(), out, **options)
    assert opened == ["0003.jpg"]
    assert dict(boxes(out)) == {
        name: [box for _, box in objects] for name, objects in project.images.items()
    }


@pytest.mark.parametrize(
    "options",
    [{"resize": "32x32"}, {"tile": "40x40"}, {"dedupe": True}, {"fresh": True}, {"to": "voc"}],
    ids=lambda options: next(iter(options)),
)
def test_a_run_with_other_options_inspects_nothing_again(project, out, opened, decoded, options):
    labelmill.convert(project.root, out)
    assert len(decoded) == 8
    opened.clear()
    labelmill.convert(project.root, out, **options)
    assert len(decoded) == 8 and len(opened) == len(set(opened))


def test_a_run_after_a_failed_one_inspects_only_the_replaced_image(project, out, opened):
    cut_from_the_middle(project.root / "images/0002.jpg", 600)
    for _ in range(2):
        with pytest.raises(labelmill.DataError):
            labelmill.convert(project.root, out)
        assert sorted(opened) == NAMES
    opened.clear()
    project.repaint("0002.jpg", seed=1)
    labelmill.convert(project.root, out)
    assert sorted(opened) == sorted([*NAMES, "0002.jpg"])


@pytest.mark.parametrize(("option", "count"), [("sample", 3), ("exclude", 6)])
def test_only_the_chosen_images_are_opened(project, out, tmp_path, opened, option, count):
    excluded = put(tmp_path / "excluded.txt", "images/0001.jpg\nimages/0004.jpg\n")
    labelmill.convert(project.root, out, **{option: {"sample": 3, "exclude": excluded}[option]})
    assert len(chosen := stored(out)) == count
    assert Counter(opened) == dict.fromkeys(chosen, 2)
    assert option == "sample" or not chosen.keys() & {"0001.jpg", "0004.jpg"}


def uncompressed(seed):
    return image_bytes(format="PNG", seed=seed, compress_level=0)


def test_new_pixels_under_the_old_size_and_date_are_noticed(tmp_path, out):
    source = make_voc(tmp_path / "voc", numbered(4) | {"a.png": EDITED["0003.jpg"]})
    path = put(source / "JPEGImages/a.png", uncompressed(1))
    labelmill.convert(source, out)
    overwrite_unseen(path, uncompressed(2))
    assert labelmill.convert(source, out).changes == Changes(changed=1)
    assert stored(out)["a.png"].pixels == uncompressed(2)


@pytest.mark.parametrize("to", OUTPUTS)
def test_touching_or_copying_the_images_rewrites_nothing(project, out, tmp_path, to):
    labelmill.convert(project.root, out, to=to)
    before = stamps(out, "**/*")
    for path in project.root.rglob("*.jpg"):
        os.utime(path, (10**9, 10**9))
    copy = shutil.copytree(project.root, tmp_path / "copy/coco", copy_function=shutil.copyfile)
    for source in (project.root, copy):
        assert labelmill.convert(source, out, to=to).status == "unchanged"
        assert touched(before, stamps(out, "**/*")) == set()


@pytest.mark.parametrize("setting", ["in place", "versioned", "copied"])
@pytest.mark.parametrize(
    ("to", "pattern"),
    [
        ("tfrecord", "train-*.tfrecord"),
        ("tfrecord", "label_map.*"),
        ("parquet", "data/train*.parquet"),
        ("coco", "images/*/0003.jpg"),
    ],
)
def test_a_file_damaged_in_place_is_written_again(project, out, tmp_path, to, pattern, setting):
    options = {"to": to, "keep": 2 if setting == "versioned" else None}
    first = tmp_path / labelmill.convert(project.root, out, **options).output
    sound = without_manifest(first)
    if setting == "copied":
        first = out = shutil.copytree(out, tmp_path / "copy")
    data = bytearray((path := min(first.glob(pattern))).read_bytes())
    data[len(data) // 2] ^= 1
    overwrite_unseen(path, data)
    summary = labelmill.convert(project.root, out, **options)
    assert without_manifest(summary.output) == sound
    assert summary.shards_written == int("train" in pattern)
    assert labelmill.convert(project.root, out, **options).status == "unchanged"


def without_manifest(folder):
    return {name: data for name, data in published(folder).items() if name != "manifest.json"}


def test_zip_members_that_share_a_size_and_a_crc_are_no_duplicates(tmp_path, out):
    source = make_voc(tmp_path / "voc", dict.fromkeys(["a.jpg", "b.jpg"], EDITED["0003.jpg"]))
    images = {name: image_bytes(seed=seed) for seed, name in enumerate(["a.jpg", "b.jpg"])}
    for name, data in images.items():
        # Any bytes that end in their own CRC-32 have one and the same CRC-32.
        padded = data.ljust(4096, b"\0")
        images[name] = padded + zlib.crc32(padded).to_bytes(4, "little")
        put(source / "JPEGImages" / name, images[name])
    with zipfile.ZipFile(path := zipped(source)) as archive:
        members = [archive.getinfo(f"JPEGImages/{name}") for name in images]
    assert len({(member.file_size, member.CRC) for member in members}) == 1
    labelmill.convert(path, out, dedupe=True)
    assert {name: image.pixels for name, image in stored(out).items()} == images


@pytest.mark.edits_source
def test_an_image_that_changes_after_inspect_exits_75(project, out, monkeypatch):
    plan = steps.make_plan
    with monkeypatch.context() as patch:
        patch.setattr(steps, "make_plan", lambda *a: project.repaint("0002.jpg", 1) or plan(*a))
        with pytest.raises(TryAgainError, match=r"0002\.jpg .* has changed") as raised:
            labelmill.convert(project.root, out)
    assert (raised.value.exit_status, published(out)) == (75, {})
    labelmill.convert(project.root, out)
    images = stored(out)
    assert (sorted(images), images["0002.jpg"].pixels) == (NAMES, image_bytes(seed=1))


def test_a_change_after_inspect_shows_under_an_old_size_and_date(project, out, monkeypatch):
    plan, path = steps.make_plan, project.root / "images/0002.jpg"
    other = path.read_bytes()[::-1]
    monkeypatch.setattr(steps, "make_plan", lambda *a: overwrite_unseen(path, other) or plan(*a))
    with pytest.raises(TryAgainError, match=r"0002\.jpg .* has changed"):
        labelmill.convert(project.root, out)


def test_progress_counts_every_image_of_each_phase(project, out, monkeypatch):
    phases, counted = [], Counter()
    monkeypatch.setattr(Progress, "begin", lambda _, name, total=0: phases.append((name, total)))
    monkeypatch.setattr(Progress, "add", lambda _, count: counted.update({len(phases): count}))
    labelmill.convert(project.root, out)
    assert phases[-3:] == [("Inspecting", 8), ("Planning", 0), ("Writing", 8)]
    # The annotations are read first.
    assert [counted[n] for n in range(len(phases) + 1)][-4:] == [8, 8, 0, 8]
    phases.clear()
    labelmill.check(project.root)
    assert phases[-2:] == [("Inspecting", 8), ("Judging", 0)]

"""A table's columns are read in the one way that all its rows allow, or the run stops."""

import random
import shlex

import pytest

from labelmill.cli import main
from tests.formats.reading import read
from tests.support.datasets import put, put_image

WIDTH, HEIGHT = 160, 90
XYXY = "xmin ymin xmax ymax"
QUAD = "x1 y1 x2 y2 x3 y3 x4 y4"


def make_rows(seed=0, images=8, classes=("cat", "dog")):
    """Each row has every column that a table may show."""
    draw, rows = random.Random(seed), []
    for n in range(images * 3):
        w, h = 2 * draw.randint(6, 24), 2 * draw.randint(6, 18)
        x, y = draw.randint(0, WIDTH - w), draw.randint(0, HEIGHT - h)
        row = {"filename": f"{n // 3}.jpg", "class": draw.choice(classes)}
        row |= {"xmin": x, "ymin": y, "xmax": x + w, "ymax": y + h, "w": w, "h": h}
        row |= {"cx": x + w // 2, "cy": y + h // 2, "width": WIDTH, "height": HEIGHT}
        quad = (x + 3, y, x + w, y + 3, x + w - 3, y + h, x, y + h - 3)
        rows.append(row | dict(zip(QUAD.split(), quad, strict=True)))
    return rows


def write(root, rows, columns, header=None, name="labels.csv"):
    """The header names the `columns` unless it is given. An empty one is left out."""
    header = columns if header is None else header
    lines = [header.split(), *([row[column] for column in columns.split()] for row in rows)]
    put(root / name, "".join(",".join(map(str, line)) + "\n" for line in lines if line))
    for image in {row["filename"] for row in rows}:
        put_image(root / image, (WIDTH, HEIGHT))
    return root


def boxes(rows):
    return sorted((r["filename"], r["class"], [r[c] for c in XYXY.split()]) for r in rows)


def boxes_read(result):
    return sorted(
        (
            sample.key.split("/")[-1],
            o.name,
            [round(getattr(o.box, corner), 2) for corner in XYXY.split()],
        )
        for sample in result.samples
        for o in sample.objects
    )


def stop_then_run(source, output, capsys, *flags):
    """Runs the command that the stop prints, and returns the stop's words."""
    assert main(["convert", str(source), "-o", str(output), *flags]) == 1
    said = "".join(capsys.readouterr())
    assert main(shlex.split(said.split("Run: ")[1].splitlines()[0])[1:]) == 0
    return said


@pytest.mark.parametrize(
    ("columns", "header"),
    [
        (f"filename {QUAD} class", None),
        (f"filename {QUAD} class", ""),
        ("filename class x1 x2 x3 x4 y1 y2 y3 y4", None),
        (f"filename class {QUAD}", "image label x0 y0 x1 y1 x2 y2 x3 y3"),
        (f"filename class {XYXY}", "image label x0 y0 x1 y1"),
        (f"filename {XYXY} class width height", ""),
        (f"filename width height class {XYXY}", ""),
        (f"filename class width height {XYXY}", ""),
        (f"filename class {XYXY} width height", ""),
        (f"class {XYXY} filename", ""),
        (f"filename class {XYXY} w h", f"filename class {XYXY} width height"),
        (f"filename {XYXY} class w h", ""),
        ("filename class xmin ymin w h", "filename class left top width height"),
        ("filename width height class xmin ymin w h", None),
        ("filename class cx cy w h", "filename class x_center y_center width height"),
        ("filename class xmin ymin w h", "filename class x y w h"),
    ],
)
def test_columns_with_one_sensible_reading(tmp_path, columns, header):
    result = read(write(tmp_path, rows := make_rows(), columns, header))
    assert not result.failed and set(result.codes) <= {"reading-chosen", "not-carried"}
    assert boxes_read(result) == boxes(rows)


@pytest.mark.parametrize(
    ("columns", "header", "words"),
    [
        (f"filename class {XYXY}", "filename class xmin xmax ymin ymax", "xmin, xmax, ymin, ymax"),
        ("filename xmin xmax ymin ymax class", "", "columns 2, 3, 4, 5"),
        ("filename class xmin ymin w h", f"filename class {XYXY}", "xmin/ymin/width/height"),
        ("filename class cx cy w h", "filename class x y w h", "cx/cy/width/height"),
        ("filename class ymin xmax ymax xmin", f"filename class {XYXY}", "ymin/xmax/ymax/xmin"),
        (
            "filename width height class ymin xmin ymax xmax",
            f"filename width height class {XYXY}",
            "ymin/xmin/ymax/xmax",
        ),
        (
            f"filename class width height {XYXY}",
            f"filename width height class {XYXY}",
            "a word for the image's width",
        ),
        (
            f"filename class width height {XYXY}",
            f"filename class {XYXY} width height",
            "starts outside its image",
        ),
    ],
)
def test_a_stop_names_the_columns_and_its_command_works(tmp_path, capsys, columns, header, words):
    source = write(tmp_path / "in", rows := make_rows(), columns, header)
    assert words in stop_then_run(source, tmp_path / "out", capsys, "--to", "coco")
    assert boxes_read(read(tmp_path / "out")) == boxes(rows)


def test_numbered_classes_without_a_header(tmp_path):
    rows = make_rows(classes=("0", "1"))
    assert boxes_read(read(write(tmp_path, rows, f"filename {XYXY} class", ""))) == boxes(rows)
    assert read(write(tmp_path, rows, f"filename class {XYXY}", "")).codes == ["reading-unclear"]
    assert boxes_read(read(tmp_path, reading="class-box")) == boxes(rows)


def test_unknown_columns_are_refused_by_name(tmp_path):
    result = read(write(tmp_path, make_rows(), f"filename {XYXY} class", "pic a b c d kind"))
    assert result.failed
    assert "xmax and ymax; it starts with 'pic,a,b,c,d,kind'" in result.message("source-invalid")


def test_a_sound_table_does_not_hide_a_misordered_one(tmp_path):
    rows, header = make_rows(images=60), f"filename class {XYXY}"
    write(tmp_path, rows[9:], header, name="train.csv")
    write(tmp_path, rows[:9], "filename class xmin xmax ymin ymax", header, name="val.csv")
    result = read(tmp_path)
    assert result.failed
    assert [f.where for f in result.findings if f.code == "source-invalid"] == ["val.csv"]


def test_a_reading_for_one_table_leaves_a_sound_one_alone(tmp_path):
    rows = make_rows(images=16)
    write(tmp_path, rows[:24], f"filename class {XYXY}", name="train.csv")
    columns = "filename class xmin xmax ymin ymax"
    write(tmp_path, rows[24:], columns, "image label x1 y1 x2 y2", name="val.csv")
    assert boxes_read(read(tmp_path, reading="xmin-xmax-ymin-ymax")) == boxes(rows)


def test_boxes_that_pass_the_lower_edge_are_no_reason_to_stop(tmp_path):
    rows = [row | {"xmin": 40, "xmax": 80, "ymin": 20} for row in make_rows()]
    rows = [row | {"ymax": HEIGHT + (10 if n % 3 == 0 else -5)} for n, row in enumerate(rows)]
    result = read(write(tmp_path, rows, f"filename width height class {XYXY}"))
    assert "reading-unclear" not in result.codes


def with_splits(*values):
    return [row | {"split": values[n // 3 % len(values)]} for n, row in enumerate(make_rows())]


@pytest.mark.parametrize("heading", ["split", "Usage"])
@pytest.mark.parametrize(
    ("value", "split"),
    [
        *((value, "val") for value in ("dev", "DEV", "eval", "valid", "Validation")),
        *((value, "test") for value in ("holdout", "hold-out", "held_out", "test-dev")),
    ],
)
def test_held_out_rows_are_not_trained_on(tmp_path, heading, value, split):
    columns = f"filename class {XYXY} "
    write(tmp_path, with_splits("train", value), columns + "split", columns + heading)
    assert read(tmp_path).splits == {f"{n}.jpg": ("train", split)[n % 2] for n in range(8)}


@pytest.mark.parametrize("value", ["extra", "not_train", "2"])
def test_a_split_that_cannot_be_placed_stops_the_run(tmp_path, capsys, value):
    rows = with_splits("train", "val", "train", value)
    source = write(tmp_path / "in", rows, f"filename class {XYXY} split")
    assert f"says '{value}'" in stop_then_run(source, tmp_path / "out", capsys, "--to", "coco")
    assert sorted(read(tmp_path / "out").splits.values()).count("test") == 2
    assert read(source, reading="others-train").splits["3.jpg"] == "train"


def test_a_set_column_that_is_not_about_splits(tmp_path, capsys):
    source = write(
        tmp_path / "in", rows := with_splits("day", "night"), f"filename class {XYXY} split"
    )
    said = stop_then_run(source, tmp_path / "out", capsys, "--to", "coco")
    assert "--reading no-split-column\n" in said
    assert boxes_read(read(tmp_path / "out")) == boxes(rows)


@pytest.mark.parametrize("seed", range(60))
def test_a_spoilt_table_gives_the_clean_result_or_stops(tmp_path, seed):
    draw, clean = random.Random(seed), make_rows(seed)
    parts = [["filename"], ["class"], XYXY.split(), *[["width", "height"]] * draw.randint(0, 1)]
    header = [column for part in draw.sample(parts, len(parts)) for column in part]
    draw.choice([list, draw.shuffle])(parts[2])
    columns = [column for part in draw.sample(parts, len(parts)) for column in part]
    rows = clean
    shown = draw.choice([columns, header, []])
    # In fractions, nothing shows that x and y have changed places.
    if draw.random() < 0.3 and (shown is columns or parts[2] == XYXY.split()):
        sides = dict(zip(XYXY.split(), (WIDTH, HEIGHT) * 2, strict=True))
        rows = [row | {name: row[name] / side for name, side in sides.items()} for row in clean]
    result = read(write(tmp_path, rows, " ".join(columns), " ".join(shown)))
    assert not (result.failed and shown is columns)
    assert result.failed or boxes_read(result) == boxes(clean), (shown, columns)


def test_a_split_that_is_given_once_for_an_image(tmp_path):
    rows = [r | {"split": ""} if n % 3 else r for n, r in enumerate(with_splits("train", "dev"))]
    result = read(write(tmp_path, rows, f"filename class {XYXY} split"))
    assert boxes_read(result) == boxes(rows)
    assert result.splits == {f"{n}.jpg": ("train", "val")[n % 2] for n in range(8)}


def test_a_faulty_first_row_is_named_in_a_table_without_a_header(tmp_path):
    first, *rest = make_rows()
    result = read(write(tmp_path, [first | {"ymin": "n/a"}, *rest], f"filename {XYXY} class", ""))
    assert result.message("annotation-invalid") == "ymin is 'n/a', not a number"

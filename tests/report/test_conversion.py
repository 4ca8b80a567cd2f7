import json
import subprocess
import sys
import zlib

import pytest
from PIL import Image

import labelmill
from labelmill.cli import main
from labelmill.model.summary import DataError
from tests.report.pages import boxes, parse, pixels
from tests.support.datasets import make_coco, numbered

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "options",
    [
        {"to": "coco"},
        {"to": "voc", "voc_origin": 1},
        {"to": "kitti"},
        {"trainer": "tao-mask-rcnn"},
        {"trainer": "tao-detectnet", "mount": "/data"},
        {"trainer": "tao-ssd"},
    ],
    ids=lambda options: next(iter(options.values())),
)
def test_the_gallery_shows_what_was_written(tmp_path, options):
    images = {f"{n}.png": [("cat", (16, 12, 48, 36))] for n in range(3)}
    source = make_coco(tmp_path / "data", images)
    for n, name in enumerate(images):
        Image.new("RGB", (64, 48), (n, n, n)).save(source / "images" / name)
    page, changes = tmp_path / "report.html", {"resize": "128x128", "letterbox": True}
    labelmill.convert(
        source, tmp_path / "out", map={"cat": "pet"}, report=page, **changes, **options
    )

    document = parse(page)
    assert not document.find_class("error")
    figures = document.find_class("gallery")[0]
    assert [boxes(figure) for figure in figures] == [[("pet", 25, 31.25, 50, 37.5)]] * 3
    has_masks = options.get("to") in ("coco", "voc") or options.get("trainer") == "tao-mask-rcnn"
    styles = (overlay.get("style") for overlay in figures[0].find_class("overlay"))
    drawn = [pixels(style.partition("base64,")[2][:-1], "RGBA")[..., 3] for style in styles]
    assert [(alpha[260, 500] > 60, alpha[460, 220]) for alpha in drawn] == [(True, 0)] * has_masks


def test_repairs_are_pictured_from_the_sources(tmp_path, capsys):
    source = make_coco(tmp_path / "data", {**numbered(3), "far.jpg": [("cat", (40, 4, 90, 40))]})
    page = tmp_path / "report.html"
    arguments = [source, "-o", tmp_path / "out", "--report", page, "--json"]
    assert main(["convert", *map(str, arguments)]) == 0

    printed = capsys.readouterr()
    assert json.loads(printed.out)["status"] == "written"
    assert printed.err.endswith(f"Report: {page}\n")
    (summary,) = [c for c in parse(page).find_class("finding") if "box-clipped" in c.text_content()]
    ((name, _, _, width, height),) = boxes(summary)
    assert name == "cat"
    assert width * 4 / (height * 3) == pytest.approx(50 / 36, abs=0.01)


def test_a_failed_conversion_reports_on_its_sources(tmp_path):
    source = make_coco(tmp_path / "data", numbered(3))
    (source / "images/0001.jpg").unlink()
    with pytest.raises(DataError):
        labelmill.convert(source, tmp_path / "out", max_errors=0, report=tmp_path / "report.html")
    document = parse(tmp_path / "report.html")
    assert "Nothing was published" in document.find_class("verdict")[0].text_content()
    assert document.text_content().count("image-missing") == 1
    assert len(document.find_class("gallery")[0]) == 2


def test_the_path_is_printed_last_and_tensorflow_is_not_imported(tmp_path):
    program = (
        "import sys; from labelmill.cli import main; "
        "sys.exit(main(sys.argv[1:]) or 'tensorflow' in sys.modules)"
    )
    source, page = make_coco(tmp_path / "data", numbered(3)), tmp_path / "report.html"
    arguments = ["convert", source, "-o", tmp_path / "out", "--report", page]
    done = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith(f"Report: {page}\n")


def test_damage_that_only_decoding_shows_stops_the_run_before_publishing(tmp_path, capsys):
    source = make_coco(tmp_path / "data", {**numbered(3), "bad.png": [("cat", (8, 8, 40, 40))]})
    output, page = tmp_path / "out", tmp_path / "report.html"
    # The chunk is whole and has the right checksum, so only decoding shows the damage.
    data = (source / "images/bad.png").read_bytes()
    start, end = data.index(b"IDAT"), data.index(b"IEND") - 8
    chunk = data[start : start + 6].ljust(end - start, b"\xff")
    checksum = zlib.crc32(chunk).to_bytes(4)
    (source / "images/bad.png").write_bytes(data[:start] + chunk + checksum + data[end + 4 :])

    assert main(["convert", *map(str, [source, "-o", output, "--report", page, "--json"])]) == 1
    printed = capsys.readouterr()
    summary = json.loads(printed.out)
    assert summary["status"] == "failed"
    assert "image-invalid" in [group["code"] for group in summary["findings"]]
    assert "bad.png" in printed.err
    assert not (output / "manifest.json").exists()
    assert "Nothing was published" in parse(page).find_class("verdict")[0].text_content()

    assert labelmill.convert(source, output, max_errors=1, report=page).status == "written"
    assert labelmill.check(output).ok

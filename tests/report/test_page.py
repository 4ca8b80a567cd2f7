import re

import pytest

import labelmill
from labelmill.cli import main
from labelmill.commands.report.page import write_report
from labelmill.model.findings import FINDING_TYPES, group_findings
from labelmill.model.read_log import Detected
from labelmill.model.schema import Box, ImageRef, Object, Sample
from labelmill.model.summary import SplitCounts
from labelmill.rules.catalogue import Catalogue, Entry
from labelmill.rules.examples import Example
from labelmill.rules.result import CheckResult, Histogram
from labelmill.rules.verdict import Verdict
from labelmill.storage.roots import Storage
from tests.report.pages import boxes, parse
from tests.support.datasets import make_coco, numbered, put, put_image


@pytest.mark.parametrize("rejected", [0, 1])
def test_the_headline_counts_what_the_page_lists(tmp_path, rejected):
    source = make_coco(tmp_path / "in", numbered(9) | {"b.jpg": [("cat", (40, 4, 70, 40))]})
    if rejected:
        (source / "images/0000.jpg").unlink()
    labelmill.convert(source, tmp_path / "out", report=tmp_path / "r.html", max_errors=1)
    page = parse(tmp_path / "r.html")
    listed = [len(page.xpath(f"//article[contains(@class, '{s}')]")) for s in ("error", "warning")]
    headline = page.find_class("conclusion")[0].text
    assert listed[0] == rejected and re.findall(r"\d+", headline) == [str(n) for n in listed if n]


def test_the_gallery_covers_every_class(tmp_path):
    rare = [f"rare{n}" for n in range(5)]
    images = {f"{n}.jpg": [(name, (2, 2, 12, 12))] for n, name in enumerate(rare + ["cat"] * 55)}
    source = make_coco(tmp_path / "in", images, (16, 16), masks=False)
    labelmill.check(source, report=tmp_path / "r.html")
    names = [boxes(figure)[0][0] for figure in parse(tmp_path / "r.html").find_class("gallery")[0]]
    assert len(names) == 60 and sorted(names[:6]) == ["cat", *rare]


def test_the_worst_dataset_stays_under_10_mb(tmp_path):
    put_image(tmp_path / "noise.jpg", (720, 720))
    long = '"' * 5000
    objects = tuple(Object(f"{n}{long}", Box(n, n, 700, 700)) for n in range(400))
    sample = Sample(long, ImageRef(str(tmp_path), "noise.jpg", 720, 720), objects)
    findings = [
        kind.at(long, long, f"{n}{long}") for kind in FINDING_TYPES.values() for n in range(10)
    ]
    result = CheckResult(
        leakage={},
        ok=False,
        trainer=None,
        sources=[Detected(long, "coco", long, long, long)] * 500,
        splits={"train": SplitCounts(24, classes={f"{n}{long}": n + 1 for n in range(3000)})},
        findings=findings,
        groups=group_findings(findings),
        ruled_out=[],
        not_checked=[],
        image_sizes={},
        box_sizes=Histogram(),
    )
    page, gallery = tmp_path / "report.html", [Example(sample, position=n) for n in range(24)]
    entry = Entry(long, long, "train", 720, 720, [long], [400], [], [], None, False, None)
    catalogue = Catalogue([entry] * 24)
    write_report(str(page), Verdict(result, gallery, [], catalogue=catalogue), Storage())

    assert page.stat().st_size < 10_000_000
    document = parse(page)
    assert 0 < len(document.xpath("//img")) < 24
    assert len(document.find_class("finding")) == len(FINDING_TYPES)
    assert f"pictures of {len(document.xpath('//img'))} of 24 images" in document.text_content()
    assert "of 3,000 classes" in document.text_content()


def test_the_class_chart_counts_by_split(tmp_path):
    make_coco(tmp_path / "data/train", numbered(5))
    make_coco(tmp_path / "data/val", {"v.jpg": [("dog", (2, 4, 30, 40))]})
    labelmill.check(tmp_path / "data", report=tmp_path / "report.html")
    rows = parse(tmp_path / "report.html").find_class("chart")[0].xpath(".//tr")
    assert [list(filter(str.strip, row.itertext())) for row in rows] == [
        ["train", "val"],
        ["cat", "3", "0"],
        ["dog", "2", "1"],
    ]


def test_a_folder_without_a_dataset_gets_a_page(tmp_path):
    put(tmp_path / "data/notes.md", "nothing")
    assert not labelmill.check(tmp_path / "data", report=tmp_path / "report.html").ok
    assert "This will not train" in parse(tmp_path / "report.html").text_content()


@pytest.mark.parametrize("command", ["check", "convert"])
@pytest.mark.parametrize("name", ["file/r.html", "folder.html", "file", "x" * 300 + ".html"])
def test_an_unwritable_path_exits_2_before_the_work(tmp_path, capsys, command, name):
    put(tmp_path / "file", "kept")
    (tmp_path / "folder.html").mkdir()
    output = ["-o", str(tmp_path / "out")] if command == "convert" else []
    source = make_coco(tmp_path / "data", numbered(2))
    assert main([command, str(source), *output, "--report", str(tmp_path / name)]) == 2
    assert "--report: " in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
    assert (tmp_path / "file").read_text() == "kept"

import re

import pytest

import labelmill
from labelmill.cli import main
from labelmill.commands.report.page import write_report
from labelmill.model.findings import FINDING_TYPES, group_findings
from labelmill.model.read_log import Detected
from labelmill.model.schema import Box, ImageRef, Object, Sample
from labelmill.model.summary import SplitCounts
from labelmill.rules.examples import Example
from labelmill.rules.result import CheckResult, Histogram
from labelmill.rules.verdict import Verdict
from labelmill.storage.roots import Storage
from tests.report.browser import CHROMIUM, chromium
from tests.report.pages import boxes, parse
from tests.support.datasets import make_coco, numbered, put, put_image

NAMES = ["<script>", '"><img src=x onerror=alert(1)>', "{{ 7 * 7 }}", "кошка 猫"]


@pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
def test_in_a_browser_names_are_text_and_nothing_is_fetched(tmp_path):
    objects = [(name, (2, 12 * n, 30, 12 * n + 10)) for n, name in enumerate(NAMES)]
    images = {"<b>&amp;.jpg": objects, "b.jpg": [("<script>", (40, 4, 90, 40))]}
    page = tmp_path / "report.html"
    labelmill.check(make_coco(tmp_path / "<i>", images), report=page)

    with chromium(tmp_path / "profile") as browser:

        def texts(selector):
            return browser.evaluate(
                f"[...document.querySelectorAll('{selector}')].map(e => e.innerText)"
            )

        browser.open(page)
        assert set(texts(".gallery .box")) == set(NAMES) <= set(texts(".chart th"))
        assert set(texts(".fault")) == {"<script>"}
        assert "<b>&amp;.jpg" in texts("figcaption bdi")
        assert texts("h1") == ["<i>"]
        assert texts("script") == []
        assert browser.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert browser.console() == []
        assert browser.requests() == [page.as_uri()]

        # The policy holds, and the two checks above can fail.
        put_image(tmp_path / "near.png")
        text = page.read_text("utf-8").replace("<main>", '<main><img src="near.png">')
        browser.open(put(tmp_path / "tampered.html", text))
        assert browser.evaluate("document.images[0].naturalWidth") == 0
        assert "Content Security Policy" in str(browser.console())
        assert (tmp_path / "near.png").as_uri() in browser.requests()


@pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
def test_the_controls(tmp_path):
    make_coco(tmp_path / "in/train", numbered(4) | {"t.jpg": [("owl", (1, 1, 2, 30))]})
    make_coco(tmp_path / "in/val", numbered(1))
    labelmill.check(tmp_path / "in", report=tmp_path / "report.html")
    with chromium(tmp_path / "profile") as browser:

        def shown(selector):
            every = f"[...document.querySelectorAll('{selector}')]"
            return browser.evaluate(f"{every}.filter(e => e.checkVisibility()).length")

        def choose(name, text):
            options = f"[...document.querySelectorAll('#{name} option')]"
            browser.evaluate(f"{options}.find(e => e.text == '{text}').selected = true")
            return shown(".gallery figure")

        browser.open(tmp_path / "report.html")
        assert (shown(".gallery figure"), shown(".pair figure")) == (6, 2)
        assert [choose("class", "cat"), choose("split", "val"), choose("class", "dog")] == [3, 1, 0]
        assert [choose("class", "all"), choose("split", "all")] == [1, 6]
        assert (choose("finding", "tiny-box"), shown(".pair")) == (1, 0)
        choose("finding", "all")
        for switch, selector in (
            ("overlays", ".overlay"),
            ("names", ".box bdi"),
            ("boxes", ".box"),
        ):
            assert shown(selector)
            browser.evaluate(f"document.getElementById('{switch}').click()")
            assert not shown(selector)
        image = "document.querySelector('.gallery img')"
        widths = [browser.evaluate(f"{image}.click(), {image}.width") for _ in range(2)]
        assert widths[0] > 1.3 * widths[1] and browser.console() == []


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
    images = {f"{n}.jpg": [(name, (2, 2, 12, 12))] for n, name in enumerate(rare + ["cat"] * 295)}
    source = make_coco(tmp_path / "in", images, (16, 16), masks=False)
    labelmill.check(source, report=tmp_path / "r.html")
    names = [boxes(figure)[0][0] for figure in parse(tmp_path / "r.html").find_class("gallery")[0]]
    assert len(names) == 240 and sorted(names[:6]) == ["cat", *rare]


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
        splits={"train": SplitCounts(classes={f"{n}{long}": n + 1 for n in range(3000)})},
        findings=findings,
        groups=group_findings(findings),
        ruled_out=[],
        not_checked=[],
        image_sizes={},
        box_sizes=Histogram(),
    )
    page = tmp_path / "report.html"
    write_report(str(page), Verdict(result, [Example(sample)] * 24, []), Storage())

    assert page.stat().st_size < 10_000_000
    document = parse(page)
    assert 0 < len(document.xpath("//img")) < 24
    assert len(document.find_class("finding")) == len(FINDING_TYPES)
    assert "Some pictures were left out" in document.text_content()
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

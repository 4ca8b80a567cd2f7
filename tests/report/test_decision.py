import shlex
import shutil
from itertools import combinations

import pytest
from PIL import ImageColor

import labelmill
from labelmill.cli import main
from labelmill.commands.report.colours import FAULT_COLOUR, class_colours
from labelmill.commands.report.groups import list_groups
from labelmill.model import codes
from labelmill.model.findings import group_findings
from labelmill.model.summary import Summary
from labelmill.rules.result import CheckResult, Histogram
from labelmill.rules.verdict import Verdict
from tests.report.pages import parse
from tests.support.datasets import make_coco, numbered


def text(page, name):
    return parse(page).find_class(name)[0].text_content()


def run_first_step(page, output):
    words = shlex.split(parse(page).find_class("command")[0].findtext("code"))
    assert words[0] == "labelmill"
    words = [str(output) if word == "OUTPUT" else word for word in words[1:]]
    return main([*words, "--report", str(page)])


@pytest.mark.parametrize("command", ["check", "convert"])
def test_the_first_step_ends_a_leak(tmp_path, command):
    source, page = tmp_path / "my data", tmp_path / "r.html"
    make_coco(source / "train", numbered(8, ["cat"]) | {"far.jpg": [("cat", (40, 4, 90, 40))]})
    make_coco(source / "val", {name: [("cat", (2, 4, 30, 40))] for name in ("a.jpg", "b.jpg")})
    shutil.copy(source / "train/images/0000.jpg", source / "val/images/a.jpg")
    output = ["-o", str(tmp_path / "out")] * (command == "convert")
    assert main([command, str(source), *output, "--report", str(page)]) == 0

    assert text(page, "headline") == "Look before you train"
    assert text(page, "leak") == "val leak: 1 of 2 have a copy or near copy in train50%"
    listed = [card.findtext(".//small/code") for card in parse(page).find_class("finding")]
    assert listed[0] == "split-leak" and "box-clipped" in listed and "split-leak" not in listed[1:]
    assert run_first_step(page, tmp_path / "out") == 0
    assert text(page, "leak").startswith("val leak: 0 of")


def test_the_first_step_merges_names_that_need_quotes(tmp_path):
    source = make_coco(tmp_path / "in", numbered(4, ["it's a cat.", "It's a cat."]))
    labelmill.check(source, report=tmp_path / "r.html")
    assert run_first_step(tmp_path / "r.html", tmp_path / "out") == 0
    assert len(parse(tmp_path / "r.html").find_class("swatch")) == 1


def test_the_first_step_fills_an_empty_split(tmp_path):
    page = tmp_path / "r.html"
    source = make_coco(tmp_path / "in/val", numbered(6, ["cat"])).parent
    main(["convert", str(source), "-o", str(tmp_path / "out"), "--report", str(page)])
    assert "A split is empty" in text(page, "step")
    assert run_first_step(page, None) == 0
    assert text(page, "leak").startswith("val leak: 0 of 1 ")


def test_a_leak_that_the_conversion_found_small_stays_a_note():
    leak = codes.NEAR_DUPLICATE.at("a.jpg", "it looks like b.jpg")
    (small,) = group_findings([leak])
    small.severity = "info"
    result = CheckResult(
        ok=True,
        trainer=None,
        sources=[],
        splits={},
        leakage={},
        findings=[leak],
        groups=group_findings([leak]),
        ruled_out=[],
        not_checked=[],
        image_sizes={},
        box_sizes=Histogram(),
    )
    groups = list_groups(Verdict(result, [], []), Summary(status="written", findings=[small]), "")
    assert groups == ([small], {("near-duplicate", "warning"): 0})


@pytest.mark.parametrize(("count", "least"), [(16, 45), (80, 16)])
def test_colours_differ(count, least):
    colours = [*class_colours([str(n) for n in range(count)]).values(), FAULT_COLOUR]
    pairs = combinations(map(ImageColor.getrgb, colours), 2)
    assert min(max(abs(x - y) for x, y in zip(a, b, strict=True)) for a, b in pairs) >= least

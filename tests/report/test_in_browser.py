"""The report in Chromium, with clicks and keys."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
from msgspec import msgpack

import labelmill
from labelmill.commands.report.page import write_report
from labelmill.model import codes
from labelmill.model.findings import group_findings
from labelmill.model.schema import Box, ImageRef, Object, Place, Sample
from labelmill.model.summary import SplitCounts
from labelmill.rules.catalogue import make_catalogue
from labelmill.rules.examples import Example
from labelmill.rules.result import CheckResult, Histogram
from labelmill.rules.verdict import Verdict
from labelmill.samples.notes import Findings
from labelmill.storage.roots import Storage
from tests.report.browser import chromium
from tests.support.datasets import make_coco, numbered, put, put_image

pytestmark = pytest.mark.browser

CLASSES = ["</script><script>", '"><img src=x onerror=alert(1)>', "{{ 7 * 7 }}", "кошка 猫"]
FILES = ["<b>&amp;.jpg", '"quoted".jpg', "#1.jpg", ",a b.jpg", "é\u202egpj.jpg", "x" * 200 + ".jpg"]
CAT = [("cat", (2, 4, 30, 40))]


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture
def browser(running):
    running.resize(1200, 900)
    running.events.clear()
    yield running
    assert running.console() == []


def open_report(browser, page):
    browser.open(page)
    assert browser.console() == []
    browser.wait_for("document.body.classList.contains('live')")


def saved_list(browser, folder):
    browser.call("Page.setDownloadBehavior", behavior="allow", downloadPath=str(folder))
    browser.click("#marked")
    browser.click("#save")
    while not any(event["params"].get("state") == "completed" for event in browser.events):
        browser.evaluate("new Promise(done => setTimeout(done, 20))")
    return folder / "exclude.txt"


def names_left(source, listed):
    return sorted(sample.key for sample in labelmill.read(source, exclude=listed))


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """The report of 60 images in train and 3 in val. One has a tiny box, and one leaks."""
    folder = tmp_path_factory.mktemp("mixed")
    make_coco(folder / "in/train", numbered(59) | {"tiny.jpg": [("cat", (1, 1, 2, 30)), *CAT]})
    make_coco(folder / "in/val", {"a.jpg": CAT, "b.jpg": CAT, "c.jpg": [("dog", (2, 4, 9, 40))]})
    shutil.copy(folder / "in/train/images/0000.jpg", folder / "in/val/images/a.jpg")
    labelmill.check(folder / "in", report=folder / "report.html")
    return folder / "report.html"


def test_names_are_text_and_nothing_is_fetched(browser, tmp_path):
    objects = [(name, (2, 12 * n, 30, 12 * n + 10)) for n, name in enumerate(CLASSES)]
    images = {"<b>&amp;.jpg": objects, "b.jpg": [(CLASSES[0], (40, 4, 90, 40))]}
    page = tmp_path / "report.html"
    labelmill.check(make_coco(tmp_path / "<i>", images), report=page)
    open_report(browser, page)
    assert set(CLASSES) <= set(browser.texts(".chart th"))
    assert set(browser.texts(".fault")) == {CLASSES[0]}
    assert browser.texts("h1") == ["<i>"]
    browser.type("#search", "<B>")
    browser.click("#gallery .frame")
    assert browser.texts("#details .name") == ["images/<b>&amp;.jpg"]
    assert set(browser.texts("#stage .box")) == set(CLASSES)
    assert set(browser.texts("#details .classes bdi")) == set(CLASSES)
    assert browser.evaluate("document.scripts.length") == 1
    assert browser.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert browser.requests() == [page.as_uri()]


def test_the_policy_refuses_another_script_and_a_file(running, mixed, tmp_path):
    put_image(tmp_path / "near.png")
    added = '<main><img src="near.png"><script>window.ran = true</script>'
    running.open(put(tmp_path / "edited.html", mixed.read_text("utf-8").replace("<main>", added)))
    assert running.evaluate("[document.images[0].naturalWidth, 'ran' in window]") == [0, False]
    assert "Content Security Policy" in str(running.console())


def test_it_reads_without_the_script(browser, mixed):
    browser.call("Emulation.setScriptExecutionDisabled", value=True)
    try:
        browser.call("Page.navigate", url=mixed.as_uri())
        while (
            browser.evaluate("location.href + document.readyState") != f"{mixed.as_uri()}complete"
        ):
            pass
        assert "--val-split 20%" in browser.texts(".step .command")[0]
        assert len(browser.texts("#gallery figure")) == 63
        assert browser.texts("button, select, input") == []
    finally:
        browser.call("Emulation.setScriptExecutionDisabled", value=False)


def test_counts_and_pictures_follow_the_filters(browser, mixed):
    def shown():
        return browser.texts("#count")[0], len(browser.texts("#gallery .frame"))

    open_report(browser, mixed)
    assert shown() == ("63 of 63 images, with 64 objects", 48)
    browser.click("#more")
    assert shown()[1] == 63 and not browser.texts("#more")
    browser.choose("#class", "cat (33)")
    assert shown() == ("33 of 63 images, with 34 objects of cat", 33)
    browser.choose("#split", "val (2)")
    assert shown() == ("2 of 63 images, with 2 objects of cat", 2)
    browser.choose("#finding", "warning: copies of one image in two splits (1)")
    assert browser.texts("#gallery .name") == ["val/images/a.jpg"]

    browser.click(".finding:has(.cases .fault) .review")
    assert browser.texts("#gallery .name") == ["train/images/tiny.jpg"]
    browser.choose("#finding", "Any")
    browser.type("#search", "TRAIN 005")
    assert shown() == ("10 of 63 images, with 10 objects", 10)


def test_the_viewer(browser, mixed):
    open_report(browser, mixed)
    names = browser.texts("#gallery .name")
    assert set(names[:3]) == {"train/images/0000.jpg", "val/images/a.jpg", "train/images/tiny.jpg"}
    browser.click("#gallery .frame", position := names.index("train/images/tiny.jpg"))
    (details,) = browser.texts("#details")
    assert "tiny.jpg" in details and "train · 64x48" in details and "few pixels across" in details
    for layer, part in (("masks", ".overlay"), ("names", ".box bdi"), ("boxes", ".box")):
        assert browser.texts(f"#stage {part}")
        browser.click(f"#viewer [data-layer={layer}]")
        assert not browser.texts(f".frame {part}")
    browser.press("ArrowRight")
    browser.click("#next")
    browser.press("ArrowLeft")
    assert browser.texts("#details > .name") == [names[position + 1]]
    assert browser.texts("#place") == [f"{position + 2} of 63"]
    browser.press("Escape")
    assert not browser.texts("#viewer")

    browser.evaluate("document.querySelector('.cases figure').focus()")
    browser.press("Enter")
    assert browser.texts("#details .name") == ["train/images/0000.jpg", "val/images/a.jpg"]


def test_a_command_is_copied(browser, mixed):
    open_report(browser, mixed)
    browser.call(
        "Browser.grantPermissions", permissions=["clipboardReadWrite", "clipboardSanitizedWrite"]
    )
    browser.click(".step .copy")
    browser.wait_for("document.querySelector('.step .copy').innerText != 'Copy'")
    assert [browser.evaluate("navigator.clipboard.readText()")] == browser.texts(".step code")


@pytest.mark.parametrize("to", [None, "tfrecord", "yolo"])
def test_marked_images_are_left_out_by_exclude(browser, tmp_path, to):
    source, page = tmp_path / "in", tmp_path / "report.html"
    wrong = [("wrong", (2, 4, 30, 40))]
    make_coco(source / "train", dict.fromkeys([*FILES, "same.jpg"], wrong) | {"kept.jpg": CAT})
    # The path of a marked image is the end of this one's.
    make_coco(source / "val", {"train/images/same.jpg": CAT})
    if to:
        labelmill.convert(source, tmp_path / "out", to=to, report=page)
    else:
        labelmill.check(source, report=page)
    open_report(browser, page)
    browser.choose("#class", "wrong")
    browser.click("#gallery .mark input")
    browser.click("#gallery .frame", 1)
    for key in "x", "ArrowRight", "x", "x", "Escape":
        browser.press(key)
    assert browser.texts("#marked") == ["2 marked: get the list"]
    browser.click("#mark-all")

    open_report(browser, page)
    listed = saved_list(browser, tmp_path)
    assert names_left(source, listed) == [
        "train/images/kept.jpg",
        "val/images/train/images/same.jpg",
    ]


def test_every_duplicate_group_is_reached(browser, tmp_path):
    source = make_coco(tmp_path / "in", numbered(60, ["cat"]))
    for n in range(29, 60):
        shutil.copy(source / f"images/{n % 29:04d}.jpg", source / f"images/{n:04d}.jpg")
    labelmill.check(source, report=tmp_path / "report.html")
    open_report(browser, tmp_path / "report.html")
    browser.click(".review")
    browser.click("#more")
    assert browser.texts("#count") == ["29 of 29 groups, with 60 images"]
    assert (len(browser.texts("#gallery h3")), len(browser.texts("#gallery .frame"))) == (29, 60)
    browser.click("#mark-all")
    left = names_left(source, saved_list(browser, tmp_path))
    assert left == [f"images/{n:04d}.jpg" for n in range(29)]


def test_every_suspect_is_reached(browser, tmp_path):
    source = make_coco(tmp_path / "in", numbered(60))
    labels = json.loads((source / "annotations/instances.json").read_text())["annotations"]
    rows = [{key: a[key] for key in ("image_id", "category_id", "bbox")} for a in labels]
    rows += [rows[7] | {"bbox": [45, 5, 15, 30]}]
    predictions = put(tmp_path / "p.json", json.dumps([row | {"score": 0.9} for row in rows]))
    result = labelmill.check(source, predictions=predictions, report=tmp_path / "report.html")
    open_report(browser, tmp_path / "report.html")
    assert f"{result.evaluation.ap:.3f}" in browser.texts(".verdict dd")
    suspects = [suspect.image for suspect in result.suspects if suspect.score >= 0.05]
    assert 0 < len(suspects) < len(result.suspects)
    assert browser.texts("#gallery .name")[: len(suspects)] == suspects
    assert len(browser.texts("#gallery .fault")) == len(suspects)
    assert f"finds {len(suspects)} suspect" in browser.texts(".conclusion")[0]
    assert browser.texts("#doubts .review")[0].startswith(f"Review {len(suspects)} suspect")
    assert browser.texts("#model")[0].endswith("60 images without a split")
    browser.click("#doubts .review")
    assert browser.texts("#gallery .name") == suspects
    browser.click("#gallery .frame")
    assert browser.texts("#details .name") == ["images/0007.jpg"]
    assert browser.texts("#stage .fault.predicted") == ["dog 0.90"]
    browser.click("#viewer [data-layer=predictions]")
    assert browser.texts("#stage .box") == ["dog"]


def test_keypoints_have_names_and_a_skeleton(browser, tmp_path):
    def edit(document):
        points = {"keypoints": ["nose", "<tail>", "paw"], "skeleton": [[1, 2], [2, 3]]}
        document["categories"][0] |= points
        document["annotations"][0]["keypoints"] = [16, 12, 2, 24, 36, 1, 0, 0, 0]

    source = make_coco(tmp_path / "in", {"a.jpg": CAT}, edit=edit)
    labelmill.check(source, report=tmp_path / "report.html")
    open_report(browser, tmp_path / "report.html")
    browser.click("#gallery .frame")
    assert browser.texts("#stage .pose bdi") == ["nose", "<tail>"]
    path = browser.evaluate("document.querySelector('#stage path').getAttribute('d')")
    assert path == "M25.0 25.0L37.5 75.0"
    browser.click("#viewer [data-layer=point-names]")
    assert not browser.texts("#stage .pose bdi") and browser.texts("#stage .pose")


def test_a_phone_shows_long_names_and_wide_bars(browser, tmp_path):
    images = {FILES[-1]: [("a class with a long name " * 2, (2, 4, 30, 40))]}
    labelmill.check(make_coco(tmp_path / "in", images), report=tmp_path / "report.html")
    browser.resize(390, 844)
    open_report(browser, tmp_path / "report.html")
    assert browser.evaluate("document.documentElement.scrollWidth") <= 390
    assert browser.evaluate("document.querySelector('.bar i').offsetWidth") > 300
    assert browser.texts("#gallery .name") == [f"images/{FILES[-1]}"]


def test_a_million_images(browser, tmp_path):
    count, random = 1_000_000, np.random.default_rng(0)
    order = random.integers(1 << 62, size=count)
    keys = [f"{n:07d}_{value:016x}.jpg" for n, value in enumerate(order.tolist())]
    offsets, ones = np.arange(count + 1, dtype=np.int32), np.ones(count, np.int32)
    classes = pa.array(["cat"] * (count - 1) + ["rare"]).dictionary_encode()
    images = pa.table(
        {
            "key": keys,
            "place": [f'{{"file":"{key}"}}' for key in keys],
            "split": pa.array(["train"] * count).dictionary_encode(),
            "order": order,
            "width": 640 * ones,
            "height": 480 * ones,
            "objects": ones,
            "classes": pa.ListArray.from_arrays(offsets, classes),
            "counts": pa.ListArray.from_arrays(offsets, ones),
        }
    )
    findings, copies = Findings(), range(1, count, 1000)
    findings.extend(codes.DUPLICATE_IMAGE.at(Place(keys[n]), "it is a copy") for n in copies)
    findings.append(codes.BOX_EMPTY.at(Place(keys[-2]), "it has no area"))
    pairs = {(codes.DUPLICATE_IMAGE.code, keys[n]): (n, n - 1) for n in copies}
    groups = group_findings(findings)
    catalogue, rows = make_catalogue(images, keys, findings, groups, pairs, [])

    put_image(tmp_path / "noise.jpg", (640, 480))
    image, cat = ImageRef(str(tmp_path), "noise.jpg", 640, 480), Object("cat", Box(9, 9, 99, 99))
    gallery = [Example(Sample(keys[rows[n]], image, (cat,)), position=n) for n in range(600)]
    result = CheckResult(
        ok=True,
        trainer=None,
        sources=[],
        splits={"train": SplitCounts(count, count, classes={"cat": count - 1, "rare": 1})},
        leakage={},
        findings=[finding for group in groups for finding in group.examples],
        groups=groups,
        ruled_out=[],
        not_checked=[],
        image_sizes={},
        box_sizes=Histogram(),
    )
    verdict, page = Verdict(result, gallery, [], catalogue=catalogue), tmp_path / "report.html"
    assert len(msgpack.encode(verdict)) < 20_000_000
    write_report(str(page), verdict, Storage())
    assert page.stat().st_size < 10_000_000

    open_report(browser, page)
    assert "of the 1,000,000 images" in browser.texts("#coverage")[0]
    assert len(browser.texts("#gallery figure")) == 48
    for key in keys[-2:]:
        browser.type("#search", key)
        assert len(browser.texts("#gallery .frame")) == 1
    browser.type("#search", "")
    browser.click("[data-view=duplicates]")
    assert browser.texts("#count")[0].startswith("1,000 of 1,000 groups, with 2,000 images")
    browser.type("#search", keys[copies[-1]])
    assert browser.texts("#gallery .name") == keys[999_000:999_002]
    browser.click("#gallery .name")
    assert browser.texts("#stage") == ["This page has no picture of this image."]

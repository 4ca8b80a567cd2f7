"""The options that choose objects and images."""

import json
import shutil
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import labelmill
from tests.support.datasets import make_coco, make_voc, numbered, put
from tests.support.outputs import findings

BOX = (2, 4, 30, 40)


def written(export):
    """{name: (split, classes)}, from the COCO files."""
    held = {}
    for file in export.glob("annotations/*.json"):
        document = json.loads(file.read_text())
        names = {each["id"]: each["name"] for each in document["categories"]}
        for image in document["images"]:
            own = [a for a in document["annotations"] if a["image_id"] == image["id"]]
            split = file.stem.removeprefix("instances_")
            held[image["file_name"]] = split, [(names[a["category_id"]], a["bbox"]) for a in own]
    return held


def convert(source, output, **options):
    labelmill.convert(source, output, to="coco", **options)
    return written(output)


def test_small_and_difficult_objects_are_left_out_and_counted(tmp_path):
    source = make_voc(
        tmp_path / "in", {"a.jpg": [("cat", BOX), ("dog", (1, 1, 4, 30)), ("ant", (1, 1, 3, 30))]}
    )
    file = source / "Annotations/a.xml"
    put(file, file.read_text().replace("cat</name>", "cat</name><difficult>1</difficult>"))
    summary = labelmill.convert(
        source, tmp_path / "out", min_box=3, drop_difficult=True, renumber=True
    )
    assert (
        summary.counts.splits["train"].classes == {"dog": 1}
        and summary.counts.left_out.objects == 2
    )
    assert {"box-small", "difficult-dropped"} <= {group.code for group in summary.findings}


def test_exclude_takes_names_and_paths_as_people_write_them(tmp_path):
    lines = '\ufeff0000.JPG\r\n\r\n0001\r\n"C:\\x\\JPEGImages\\0002.jpg"\r\n'
    lines += "other/0003.jpg\r\n# 0004.jpg"
    kept = convert(
        make_voc(tmp_path / "in", numbered(5)), tmp_path / "out", exclude=put(tmp_path / "x", lines)
    )
    assert sorted(kept) == ["0003.jpg", "0004.jpg"]
    assert "other/0003.jpg" in findings(tmp_path / "out", "exclude-unused")[0]["message"]


def test_dedupe_keeps_the_copy_that_was_written_before(tmp_path):
    source = make_voc(tmp_path / "in", {"m.jpg": [("cat", BOX)], "n.jpg": [("cat", BOX)]})
    convert(source, tmp_path / "out", dedupe=True)
    make_voc(source, {"a.jpg": [("cat", BOX)]})
    shutil.copy(source / "JPEGImages/m.jpg", source / "JPEGImages/a.jpg")
    assert sorted(convert(source, tmp_path / "out", dedupe=True)) == ["m.jpg", "n.jpg"]
    assert sorted(convert(source, tmp_path / "new", dedupe=True)) == ["a.jpg", "n.jpg"]


def test_a_sample_has_its_size_and_the_rare_class_and_grows(tmp_path):
    images = numbered(40) | {"rare.jpg": [("owl", BOX)]} | {f"e{n}.jpg": [] for n in range(19)}
    source, output = make_voc(tmp_path / "in", images), tmp_path / "out"
    first = convert(source, output, sample="10%", max_background="20%")
    assert len(first) == 6 and "rare.jpg" in first and sum(not v[1] for v in first.values()) <= 1
    assert convert(source, tmp_path / "other", sample=6, seed=1).keys() != first.keys()
    make_voc(source, numbered(60))
    second = convert(source, output, sample=12)
    assert len(second) == 12 and first.items() <= second.items()
    capped = convert(source, tmp_path / "capped", max_background=0.1)
    assert (len(capped), sum(not v[1] for v in capped.values())) == (67, 6)


def test_renumber_closes_gaps_and_later_classes_follow(tmp_path):
    source = make_coco(tmp_path / "in", numbered(6, ("ant", "cat", "dog")))
    assert labelmill.convert(source, tmp_path / "out", classes="cat,dog", renumber=True).labels == {
        "cat": 1,
        "dog": 2,
    }
    assert labelmill.convert(source, tmp_path / "out", renumber=True).labels == {
        "cat": 1,
        "dog": 2,
        "ant": 3,
    }


@pytest.mark.slow
@settings(max_examples=10)
@given(st.integers(2, 4), st.integers(8, 14), st.booleans(), st.integers(0, 9))
def test_the_folds_cover_each_image_once(tmp_path_factory, parts, count, is_grouped, seed):
    home, options = tmp_path_factory.mktemp("folds"), {"seed": seed}
    options |= {"group_by": r"[0-3]\.jpg"} if is_grouped else {}
    earlier = [set() for _ in range(parts)]
    for images in (numbered(count), numbered(count + 5)):
        source = make_voc(home / "in", images)
        exports = (
            convert(source, home / f"{k}", fold=f"{k + 1}/{parts}", **options) for k in range(parts)
        )
        folds = [{name for name, (split, _) in each.items() if split == "val"} for each in exports]
        assert Counter(name for fold in folds for name in fold) == Counter(list(images))
        assert all(before <= now for before, now in zip(earlier, folds, strict=True))
        if is_grouped:
            assert all(
                ("0001.jpg" in fold) == ("0011.jpg" in fold)
                for fold in folds
                if "0011.jpg" in images
            )
        else:
            assert max(map(len, folds)) - min(map(len, folds)) <= 1
            assert all({images[name][0][0] for name in fold} == {"cat", "dog"} for fold in folds)
        earlier = folds


@pytest.mark.slow
@settings(max_examples=12)
@given(
    st.fixed_dictionaries(
        {},
        optional={
            "min_box": st.just(27),
            "dedupe": st.just(True),
            "sample": st.sampled_from([5, "50%"]),
            "max_background": st.just(0.2),
            "max_side": st.just(60),
            "renumber": st.just(True),
        },
    ),
    st.sets(st.integers(0, 9), max_size=3),
)
def test_an_incremental_export_holds_what_a_fresh_one_would(tmp_path_factory, options, deleted):
    home = tmp_path_factory.mktemp("grown")
    source = make_voc(home / "in", numbered(10) | {f"e{n}.jpg": [] for n in range(4)})
    before = convert(source, home / "out", **options)
    make_voc(source, numbered(14) | {"e9.jpg": []})
    for number in deleted:
        for file in source.glob(f"*/{number:04d}.*"):
            file.unlink()
    grown, fresh = (
        convert(source, home / "out", **options),
        convert(source, home / "new", **options),
    )
    assert len(grown) == len(fresh)
    assert all(grown[name] == fresh[name] for name in grown.keys() & fresh.keys())
    if not options.keys() & {"sample", "max_background"}:
        assert grown == fresh
    elif "max_background" not in options and len(grown) >= len(before):
        assert before.keys() - grown.keys() <= {f"{number:04d}.jpg" for number in deleted}


@pytest.mark.parametrize(
    "options",
    [
        {"fold": "0/5"},
        {"fold": "6/5"},
        {"fold": "1/5", "val_split": 0.2},
        {"sample": 0},
        {"overlap": 0.2},
        {"tile": "4x4"},
        {"exclude": "absent.txt"},
    ],
)
def test_what_makes_no_sense_is_refused(tmp_path, options):
    with pytest.raises(labelmill.UsageError, match=next(iter(options))):
        labelmill.convert(make_voc(tmp_path / "in", numbered(1)), tmp_path / "out", **options)

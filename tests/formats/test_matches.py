"""The columns that hold files and matches, against plain lists."""

import os

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from labelmill.formats.base import ReadContext
from labelmill.formats.reading import MATCHING, list_units, read_unit
from labelmill.formats.sources.files import Files, PathIndex
from labelmill.formats.sources.folders import divide_roots, list_folders
from labelmill.formats.sources.image_index import ImageIndex
from labelmill.formats.sources.label_folders import match_task, matched_source
from labelmill.formats.sources.matches import Matches
from labelmill.formats.sources.matching import _Search
from labelmill.formats.sources.source import locate_sources
from labelmill.model.options import Settings
from labelmill.model.read_log import ReadLog
from labelmill.storage.folder import Entry, by_path
from labelmill.storage.roots import Storage
from labelmill.storage.scratch import Scratch
from tests.formats.reading import read, tree

NAMES = st.text("aAé\0/", min_size=1, max_size=3)


def files_of(names):
    return Files.from_table(by_path(Entry(name, 1, "") for name in names))


@given(st.lists(NAMES, max_size=40), NAMES)
def test_an_index_finds_what_a_scan_finds(names, other):
    index = PathIndex(files_of(names), str.lower)
    for key in (*names, other):
        expected = [n for n, name in enumerate(sorted(names)) if name.lower() == key]
        assert list(index.get(key)) == expected
        assert list(index.sole_positions([key])) == (expected if len(expected) == 1 else [-1])


PATHS = st.tuples(
    st.sampled_from(["", "train/", "val/", "masks/", "a/train/", "a b/"]),
    st.sampled_from(["1", "2", "3", "x", "X", "x y", "é"]),
    st.sampled_from([".jpg", ".png", ""]),
).map("".join)


@given(st.sets(PATHS, max_size=8), st.lists(PATHS, max_size=12), st.booleans())
def test_names_have_the_same_candidates_together_and_alone(files, others, stems):
    index, names = ImageIndex(files_of(files), shares_root=True), [*sorted(files), *others]
    names += [name.rpartition("/")[2] for name in names]
    together, alone = (_Search(index, "train", None, stems, "") for _ in range(2))
    expected = [candidate for name in names for candidate in alone.candidates(name)]
    assert together.all_candidates(names).tolist() == expected
    assert (together.votes, together.counts) == (alone.votes, alone.counts)


@given(st.lists(st.lists(st.integers(0, 9), max_size=3), min_size=1, max_size=20), st.data())
def test_taking_matches_is_indexing_a_list(rows, data):
    names = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    found = files_of("0123456789")[np.array([row for own in rows for row in own], int)]
    chosen = data.draw(st.lists(st.integers(0, len(rows) - 1)))
    taken = Matches(len(rows), names, found, names).take(np.array(chosen, int))
    assert [[int(e.path) for e in match.entries] for match in taken] == [rows[n] for n in chosen]
    assert [match.match_distance for match in taken] == [n if rows[n] else 0 for n in chosen]
    assert list(taken.sole_rows()) == [rows[n][0] if len(rows[n]) == 1 else -1 for n in chosen]


def test_an_image_on_disk_has_its_change_time(tmp_path):
    (sample,) = read(tree(tmp_path, "a.jpg a.xml")).samples
    assert sample.image.change_time == os.stat(tmp_path / "a.jpg").st_ctime_ns


def test_a_file_that_appears_while_workers_match_shifts_no_label(tmp_path):
    root = tree(tmp_path / "set", " ".join(f"v{n}/{n}.png v{n}/{n}.txt" for n in range(8)))
    # The link makes each step list the source for itself.
    (root / "v0/link").symlink_to("0.png")
    scratch = Scratch(Storage(), str(tmp_path / "scratch"))
    context = ReadContext(Settings(), scratch, ReadLog())
    (source,) = locate_sources([str(root)], None, scratch.storage)
    tasks, listed = divide_roots([source], scratch)
    listed = [*listed, *(pair for task in tasks for pair in list_folders(task, scratch))]
    kinds, names = zip(*list_units(source, context, listed), strict=True)
    assert set(kinds) == {MATCHING}
    matched = matched_source(("", [match_task(name, scratch)[1] for name in names]))
    tree(root, "a.png")
    units = list(list_units(matched, context, listed))
    pairs = {s.place.file: s.image.path for unit in units for s in read_unit(unit, context)}
    assert pairs == {f"v{n}/{n}.txt": f"v{n}/{n}.png" for n in range(8)}


def test_images_are_told_by_their_suffix():
    names = ["a.JPG", "a.jpg.xml", "b.png/c", "b/c.webp", "d.jpg\n", "jpg", "é.tiff"]
    files = files_of(names)
    assert list(files[files.are_images()].paths()) == ["a.JPG", "b/c.webp", "é.tiff"]
    assert not len(files[:0].are_images())

"""SIGKILL before each change that the commit makes, on disk and on S3."""

import itertools
import shutil

import pytest

import labelmill
from tests.stores.dying import convert_and_die
from tests.support.datasets import make_voc, numbered
from tests.support.outputs import published

# The run that is killed is in a process of its own, and on Beam.
pytestmark = [pytest.mark.stores, pytest.mark.usefixtures("without_runner")]


class Disk:
    def __init__(self, folder):
        self.url, self.options = str(folder), {}
        self._folder = folder

    def upload(self, folder, name):
        return str(shutil.copytree(folder, self._folder / name))

    def download(self, name, folder):
        return shutil.copytree(self._folder / name, folder)


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_a_kill_at_any_step_shows_whole_files_and_the_next_run_ends_clean(request, tmp_path, place):
    store = request.getfixturevalue("s3") if place == "s3" else Disk(tmp_path / "disk")
    options = {"workers": 1, "storage_options": store.options}
    # The new export replaces some files, keeps others, and has fewer shards than the old.
    labelmill.convert(
        make_voc(tmp_path / "voc", numbered(6)), tmp_path / "old", shards=2, workers=1
    )
    source = make_voc(tmp_path / "voc", numbered(9, ("cat", "dog", "ant")))
    options["shards"] = 1
    labelmill.convert(source, store.upload(tmp_path / "old", "clean"), **options)
    clean = store.download("clean", tmp_path / "clean")
    old, new = published(tmp_path / "old"), published(clean)
    assert old.keys() - new.keys() and new.keys() - old.keys()

    states = set()
    for step in itertools.count():
        output = store.upload(tmp_path / "old", f"out{step}")
        if not convert_and_die(step, source, output, **options):
            break
        seen = published(store.download(f"out{step}", tmp_path / f"killed{step}"))
        assert all(data in (old.get(name), new.get(name)) for name, data in seen.items()), step
        states.add("old" if seen == old else "new" if seen == new else "mixed")
        if seen not in (old, new):
            assert seen["manifest.json"] == old["manifest.json"], step
            checked = labelmill.check(output, quick=True, workers=1, storage_options=store.options)
            assert "export-unfinished" in {finding.code for finding in checked.findings}, step

        labelmill.convert(source, output, **options)
        after = store.download(f"out{step}", tmp_path / f"after{step}")
        assert published(after) == new, step
        assert work_files(after) == work_files(clean), step
    assert states == {"old", "mixed", "new"} and step > 25


def work_files(export):
    """A finished commit leaves one claim more when another follows it.

    Only the killed process writes the note that ends a repeated run early.
    """
    paths = (path.relative_to(export) for path in (export / ".labelmill").rglob("*"))
    paths = (path for path in paths if str(path) != ".labelmill/last-run")
    return {path for path in paths if (export / path).is_file() and not path.name.isdecimal()}

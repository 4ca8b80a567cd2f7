import compileall
import gc
import importlib
import os
import re
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from labelmill.beam.launch import launch
from labelmill.storage.roots import Storage
from tests.support.corpus import CORPUS, ROOT

# Cloud clients would otherwise look for a metadata server.
os.environ.setdefault("NO_GCE_CHECK", "true")
os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
os.environ.setdefault("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

# Tests with one of these markers run their graphs on Beam's runners.
_ON_BEAM = {"runner", "peers", "trains", "install", "label_studio", "stores", "dataflow", "flink"}
_SAMPLES_PER_BATCH = 4

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure():
    # Under PYTHONDONTWRITEBYTECODE, every subprocess would compile the package again.
    compileall.compile_dir(ROOT / "src", quiet=1)
    # Each full collection walks all of TensorFlow's and Beam's objects.
    gc.set_threshold(100_000)


@pytest.fixture(scope="session")
def corpus():
    if not CORPUS.is_dir():
        pytest.skip("the corpus of real datasets is not at ../shared/corpus")
    return CORPUS


@pytest.fixture(scope="session")
def corpus_more():
    if not (folder := CORPUS.with_name("corpus-more")).is_dir():
        pytest.skip("the real datasets of further formats are not at ../shared/corpus-more")
    return folder


@pytest.fixture
def opened(monkeypatch):
    """The file name of an image, for each time that this process reads it."""
    names, read_image = [], Storage.read_image

    def noting(storage, image):
        names.append(image.path.rpartition("/")[2])
        return read_image(storage, image)

    monkeypatch.setattr(Storage, "read_image", noting)
    return names


def _launch_eagerly(build, settings, *arguments):
    """A call that asks for several workers, or gives Beam's flags, still gets a real runner."""
    if settings.beam or (settings.workers or 1) > 1:
        return launch(build, settings, *arguments)
    from tests.support.eager import run_eagerly

    # Small batches make small datasets merge results across batches.
    with mock.patch("labelmill.samples.stage.SAMPLES_PER_BATCH", _SAMPLES_PER_BATCH):
        return run_eagerly(build)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Evaluate graphs without a runner, in the test and in its fixtures of every scope."""
    with pytest.MonkeyPatch.context() as patch:
        is_marked = any(marker.name in _ON_BEAM for marker in item.iter_markers())
        if not is_marked or "without_runner" in item.fixturenames:
            for name in ("convert", "check"):
                api = importlib.import_module(f"labelmill.commands.api.{name}")
                patch.setattr(api, "launch", _launch_eagerly)
        return (yield)


@pytest.fixture
def without_runner():
    """A test of a marked suite asks for this to skip the runner. Unmarked tests need not."""


@pytest.fixture(autouse=True)
def repeated_runs_go_the_whole_way(request, monkeypatch):
    """Or no test of an unchanged source would reach the planner."""
    if request.path.name != "test_last_run.py":
        api = importlib.import_module("labelmill.commands.api.convert")
        monkeypatch.setattr(api, "input_state", lambda *_: None)


def _files(sources, destination):
    """Every local file of the sources but those of the export, as the disk describes it."""
    from labelmill.storage.exports import owned_files

    roots = {url.removeprefix("zip://::") for s in sources for url in (s.root, s.images_root)}
    found = [path for root in map(Path, roots) for path in (root, *root.rglob("*"))]
    is_local = "://" not in destination.root
    owned = owned_files(destination.folder) if is_local else ()
    written = {Path(destination.root, name).resolve() for name in owned}
    return {
        path: (status.st_ino, status.st_size, status.st_mtime_ns)
        for path in found
        if os.path.isfile(path) and (status := path.stat())
        if not {".labelmill", "latest"} & {part.partition("-")[0] for part in path.parts}
        if path.resolve() not in written and not re.search(r"/v\d{6}/", str(path))
    }


@pytest.fixture(autouse=True)
def sources_are_left_alone(request, monkeypatch):
    """However a conversion in this process ends, it has changed and removed no source file."""
    api = importlib.import_module("labelmill.commands.api.convert")
    convert = api.convert_under_lock

    def watched(job, sources):
        before = _files(sources, job.destination)
        try:
            return convert(job, sources)
        finally:
            now = _files(sources, job.destination)
            assert [path for path in before if now.get(path) != before[path]] == []

    if not request.node.get_closest_marker("edits_source"):
        monkeypatch.setattr(api, "convert_under_lock", watched)
        monkeypatch.setattr(
            importlib.import_module("labelmill.commands.api.sync"), "convert_under_lock", watched
        )

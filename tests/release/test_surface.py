"""What release 0.1.0 offered is still offered. Additions pass."""

import importlib
import json
import socket
from contextlib import chdir

import pytest

import labelmill
from labelmill.model.options import OPTIONS, flag_of
from tests.release import surface
from tests.release.cases import command, unpack
from tests.support.datasets import put

RELEASED = json.loads(surface.SURFACE.read_bytes())

# A line of a job file for each option.
OPTION_LINES = {
    "format": "format: voc",
    "images": "images: .",
    "to": "to: coco",
    "trainer": "trainer: tao-ssd",
    "val_split": "val_split: 20%",
    "test_split": "test_split: 0.1",
    "seed": "seed: 7",
    "group_by": "group_by: '^(.*)_'",
    "shards": "shards: 2",
    "masks": "masks: off",
    "missing_masks": "missing_masks: drop",
    "map": "map: {van: car}",
    "classes": "classes: [car, person]",
    "label_map": "label_map: ids.pbtxt",
    "resize": "resize: 64x48",
    "letterbox": "letterbox: true\nresize: 64x48",
    "mount": "mount: /data",
    "exif": "exif: stored",
    "voc_origin": "voc_origin: 1",
    "drop_empty": "drop_empty: true",
    "keep_dontcare": "keep_dontcare: true",
    "max_errors": "max_errors: 5%",
    "previous": "previous: earlier",
    "fresh": "fresh: true",
    "keep": "keep: 2",
    "workers": "workers: 1",
    "detach": "detach: false",
    "shared_paths": "shared_paths: true",
    "beam": "beam: [--direct_num_workers=1]",
    "storage_options": "storage_options: {s3: {anon: true}}",
}
OTHER_SPELLINGS = ["from: voc", "val-split: 20"]
SYNC_LINES = [
    "deadline: 30m",
    "allow_shrink: true",
    "cvat: {url: URL, project: 1, organization: team, only_completed: true}",
    "cvat: {url: URL, task: 1, job: 2, token_env: TOKEN}",
    "cvat: {url: URL, projects: [1], tasks: [2], jobs: [3], organisation: team, token_file: token}",
    "label_studio: {url: URL, project: 1}",
    "label_studio: {url: URL, project: 1, token_env: TOKEN}",
    "label_studio: {url: URL, projects: [1, 2], token_file: token}",
]


def lost(released, current):
    return [item for item in released if item not in current]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    unpack(folder, "sources", "exports/tf-od")
    return folder


@pytest.fixture
def accepts(tmp_path, monkeypatch):
    """Whether a job gets as far as looking for its source, which is absent."""
    monkeypatch.chdir(tmp_path)
    put("ids.pbtxt", "item { id: 1 name: 'car' }")

    def accepts(*words, lines="", sources_key="sources"):
        put("job.yaml", f"{sources_key}: absent-source\noutput: out\n{lines}\n")
        status, _, errors = command(*words, "--config", "job.yaml")
        assert status == 2, errors
        return "absent-source" in errors

    return accepts


@pytest.mark.parametrize("name", RELEASED["names"])
def test_names(name):
    module = importlib.import_module(name)
    offered = [name for name in module.__all__ if hasattr(module, name)]
    assert lost(RELEASED["names"][name], offered) == []


@pytest.mark.parametrize("name", RELEASED["signatures"])
def test_signatures(name):
    released, current = RELEASED["signatures"][name], surface.signature_of(name)
    assert current["positional"][: len(released["positional"])] == released["positional"]
    assert lost(released["keywords"], current["keywords"]) == []
    assert lost(released["variadic"], current["variadic"]) == []
    assert lost(released["defaults"].items(), current["defaults"].items()) == []
    assert set(current["required"]) <= set(released["required"])


@pytest.mark.parametrize(("name", "status"), RELEASED["exit_statuses"].items())
def test_errors(name, status):
    error = getattr(labelmill, name)
    assert issubclass(error, labelmill.LabelmillError)
    assert error.exit_status == status


def test_a_data_error_holds_its_summary():
    summary = labelmill.Summary(status="failed")
    assert labelmill.DataError(summary).summary is summary


def test_attributes(unpacked):
    with chdir(unpacked):
        results = surface.results()

    def is_offered(path):
        root, *steps, last = path.split(".")
        holders = results[root]
        assert isinstance(holders[0], getattr(labelmill, root))
        for step in steps:
            holders = surface.values_at(holders, step)
        return any(hasattr(holder, last) for holder in holders)

    assert [path for path in RELEASED["attributes"] if not is_offered(path)] == []


def test_json_keys(unpacked):
    with chdir(unpacked):
        current = surface.json_keys()
    released = RELEASED["json_keys"].items()
    assert [(name, key) for name, keys in released for key in lost(keys, current[name])] == []


def test_finding_codes():
    assert lost(RELEASED["codes"], surface.documented_codes()) == []


def test_the_option_table():
    assert lost(RELEASED["options"].items(), [(name, flag_of(name)) for name in OPTIONS]) == []


@pytest.mark.parametrize("name", RELEASED["flags"])
def test_flags(name):
    assert lost(RELEASED["flags"][name].items(), surface.flags_of(*name.split()).items()) == []


@pytest.mark.parametrize(("flag", "choices"), RELEASED["choices"].items())
def test_choices(accepts, flag, choices):
    assert [choice for choice in choices if not accepts("convert", flag, choice)] == []
    assert not accepts("convert", flag, "unheard-of")


def test_job_file_keys(accepts):
    lines = [*(OPTION_LINES[name] for name in RELEASED["options"]), *OTHER_SPELLINGS]
    assert [line for line in lines if not accepts("convert", lines=line)] == []
    assert accepts("convert", sources_key="source")
    assert not accepts("convert", lines="unheard_of: 1")


def test_sync_keys(accepts, monkeypatch):
    put("token", "secret")
    for variable in ("TOKEN", "CVAT_ACCESS_TOKEN", "LABEL_STUDIO_API_KEY"):
        monkeypatch.setenv(variable, "secret")
    # The port is held and never listened on, so a request could reach no other server.
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        url = f"'http://127.0.0.1:{held.getsockname()[1]}'"
        refused = [s for s in SYNC_LINES if not accepts("sync", lines=s.replace("URL", url))]
        assert refused == []
        assert not accepts("sync", lines=f"cvat: {{url: {url}, project: 1, unheard_of: 1}}")

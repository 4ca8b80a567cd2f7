"""Every flag, key, field and name that the documentation shows works."""

import inspect
import json
import pkgutil
import re
import shlex
from contextlib import chdir
from pathlib import Path

import pytest
import yaml

import labelmill
from labelmill.beam.local.flags import sort_arguments
from labelmill.cli import build_parser
from labelmill.commands.cli.parsing import given_options
from labelmill.model.errors import UsageError
from labelmill.model.job_file import SYNC_KEYS, load_job_file
from labelmill.model.options import OPTIONS, make_settings, option_name
from labelmill.model.remote_options import parse_remote
from tests.release.cases import command, printed_json
from tests.support.corpus import ROOT
from tests.support.datasets import make_coco, make_voc, numbered, put
from tests.support.outputs import json_lines
from tests.support.pages import PAGES, blocks, commands, keys, prose, rows, spans

PYTHON_PAGE = ROOT / "docs/python.md"
SUBCOMMANDS = ("convert", "check", "show", "diff", "anchors", "sync", "dataset-convert")
# These pages also show the flags of make, pytest and the benchmarks.
USER_PAGES = [page for page in PAGES if page.name not in ("development.md", "performance.md")]
FLAG = r"(?<![\w-])--[a-z][\w-]*"
# These belong to Docker and Flink's job server, or stand for any flag.
OTHER_FLAGS = {"--build-arg", "--number_of_execution_retries", "--snake_case"}
EXAMPLES = [words for page in PAGES for words in commands(page)]
JOBS = [
    text
    for page in PAGES
    for text in blocks(page, "yaml")
    if {"output", *OPTIONS, *SYNC_KEYS} & yaml.safe_load(text).keys()
]
SERVER_VALUES = {
    "url": "https://labels.example.com",
    "project": 1,
    "task": [2, 3],
    "job": 4,
    "organization": "team",
    "only_completed": True,
    "token_env": "TOKEN",
    "token_file": "token.txt",
}


def flags_of(subcommand):
    status, text, errors = command(subcommand, "--help")
    assert status == 0, errors
    entries = re.findall(r"^  (-\S+(?: \S+)*)", text, re.M)
    return set(re.findall(FLAG, " ".join(entries)))


def is_beam_flag(flag):
    try:
        sort_arguments([flag])
    except UsageError as error:
        return "there is no option" not in str(error)
    return True


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Make a folder that holds a dataset, `coco`, and its export, `records`."""
    folder = tmp_path_factory.mktemp("project")
    make_coco(folder / "coco", numbered(12))
    labelmill.convert(folder / "coco", folder / "records", workers=1)
    return folder


@pytest.fixture
def in_project(project):
    with chdir(project):
        yield


@pytest.mark.parametrize("page", USER_PAGES, ids=lambda page: page.name)
def test_flags_in_the_text_exist(page):
    script = (ROOT / "src/labelmill/trainers/templates/train_detector.py.jinja").read_text()
    ours = set(re.findall(r'add_argument\("(--\w+)"', script)).union(*map(flags_of, SUBCOMMANDS))
    shown = {flag for span in spans(prose(page)) for flag in re.findall(FLAG, span)}
    assert [flag for flag in sorted(shown - ours - OTHER_FLAGS) if not is_beam_flag(flag)] == []


@pytest.mark.parametrize(
    ("subcommand", "page", "after"),
    [
        ("check", "check.md", "| Option |"),
        ("anchors", "trainers.md", "priorBoxes"),
        ("sync", "sync.md", "| Key | Flag |"),
    ],
)
def test_a_command_has_the_flags_of_its_table(subcommand, page, after):
    listed = set(re.findall(FLAG, " ".join(cell for row in rows(page, after) for cell in row[:2])))
    assert listed and listed - flags_of(subcommand) == set()


def test_the_options_page_lists_exactly_the_flags_of_convert():
    cells = re.findall(r"^\| (`-[^|]*)", (ROOT / "docs/options.md").read_text(), re.M)
    assert set(re.findall(FLAG, " ".join(cells))) == flags_of("convert") - {"--help"}


def test_the_options_page_shows_job_file_keys_and_values_that_are_accepted(tmp_path):
    listed = []
    for stage in ("Read", "Prepare", "Write", "Run"):
        for option, default, meaning in rows("options.md", f"## {stage} options"):
            name = option_name(spans(option)[0].split()[0])
            assert name in OPTIONS
            if re.search(r" (FORMAT|FRAME|FORM|ACTION|MODE|NAME)`", option):
                values = [word for word in spans(default + meaning) if word[0] != "-"]
                # The row of --boxes also names COCO's field.
                listed += [(name, value) for value in values if value != "bbox"]
    assert ("trainer", "tf-od") in listed
    for name, value in listed:
        job = load_job_file(str(put(tmp_path / "job.yaml", f"{name}: {value}")))
        assert getattr(make_settings(job), name) == value


@pytest.mark.parametrize("words", EXAMPLES, ids=shlex.join)
def test_example_commands_are_accepted(words):
    """Many name a bucket, a cluster or a server, so they are checked and not run."""
    arguments, extras = build_parser().parse_known_args(words)
    options, stray_words = given_options(arguments, extras)
    beam_flags = make_settings(options).beam
    assert stray_words + sort_arguments(beam_flags)[1] == []
    # Only a job server can tell its own flags, and the examples use none.
    assert all(is_beam_flag(word.partition("=")[0]) for word in beam_flags if word[0] == "-")


@pytest.mark.parametrize("text", JOBS, ids=range(len(JOBS)))
def test_example_job_files_load(text, tmp_path):
    job = load_job_file(str(put(tmp_path / "job.yaml", text)), SYNC_KEYS)
    assert set(job) == set(map(option_name, yaml.safe_load(text)))
    for tool in job.keys() & {"cvat", "label_studio"}:
        assert parse_remote(tool, job[tool], str(tmp_path)).targets


@pytest.mark.parametrize(
    ("tool", "page", "after"),
    [(tool, "sync.md", f"| Key under `{tool}`") for tool in ("cvat", "label_studio")],
)
def test_a_server_s_keys_take_effect(tool, page, after):
    least = {"url": "https://other.example.com", "project": 9}
    for key in keys(page, after):
        changed = parse_remote(tool, least | {key: SERVER_VALUES[key]}, "/jobs")
        assert changed != parse_remote(tool, least, "/jobs"), key


def test_sync_takes_its_keys_and_prints_its_fields(in_project):
    assert keys("sync.md", "| Key | Flag |") == {*SYNC_KEYS, "sources"}
    put("job.yaml", "sources: [coco]\noutput: synced\ndeadline: 30m\nallow_shrink: true\n")
    summary = printed_json("sync", "--config", "job.yaml")
    assert summary["status"] == "written"
    assert {"changes", "findings", "patterns", "num_classes", "spec"} <= summary.keys()
    failure = printed_json("sync", "--config", "absent.yaml", status=2)
    assert failure.keys() == {"status", "error", "exit_status"}


def test_the_summary_has_its_fields(in_project):
    printed = printed_json("convert", "coco", "-o", "records")
    section = prose(ROOT / "docs/output.md").partition("## Converting again")[2]
    paragraph = section.partition("`--json`")[2].partition("\n\n")[0]
    fields = {name for name in spans(paragraph) if name.isidentifier()}
    assert "shards_kept" in fields
    assert fields - {"written", "unchanged", "diff"} - printed.keys() == set()
    assert [key for key in printed if not hasattr(labelmill.Summary, key)] == []


def test_the_manifest_has_its_fields(in_project):
    manifest = json.loads(Path("records/manifest.json").read_bytes())
    # Only some exports have keypoints, or a second spec.
    assert keys("output.md", "## The manifest") - manifest.keys() <= {"keypoints", "second_spec"}
    assert {"read", "written", "left_out"} <= manifest["counts"].keys()
    assert {"added", "changed", "removed"} <= manifest["changes"].keys()
    assert {"path", "size", "sha256"} <= manifest["files"][0].keys()


def test_the_result_of_check_has_its_fields(in_project):
    fields = keys("check.md", "## JSON")
    assert fields - printed_json("check", "coco", "--quick").keys() == set()
    assert [name for name in fields if not hasattr(labelmill.CheckResult, name)] == []


def test_anchors_prints_its_fields(in_project):
    (meaning,) = (row[-1] for row in rows("trainers.md", "priorBoxes") if "--json" in row[0])
    printed = printed_json("anchors", "coco", "--size", "64x64", "--count", "3")
    assert set(filter(str.isidentifier, spans(meaning))) == printed.keys()


def test_findings_have_their_fields(tmp_path):
    source = make_voc(tmp_path / "voc", numbered(3))
    (source / "JPEGImages/0001.jpg").unlink()
    put(source / "ImageSets/Main/train.txt", "0000\n0001\n0002\nunknown1\nunknown2\n")
    printed_json("convert", source, "-o", tmp_path / "out", status=1)
    findings = json_lines(tmp_path / "out/.labelmill/findings.jsonl")
    for names, meaning in rows("findings.md", "| Field |"):
        for name in spans(names):
            assert hasattr(labelmill.Finding, name)
            assert any(name in found for found in findings) != ("In Python only" in meaning), name


def test_samples_have_their_fields(in_project):
    sample = next(iter(labelmill.read("coco")))
    holders = {"Sample": sample, "Object": sample.objects[0], "Box": sample.objects[0].box}
    fields = [key.split(".") for key in keys("python.md", "| Field |")]
    assert all(isinstance(holder, getattr(labelmill, kind)) for kind, holder in holders.items())
    assert [(kind, name) for kind, name in fields if not hasattr(holders[kind], name)] == []


def test_python_names_can_be_imported():
    text = " ".join(span for page in USER_PAGES for span in spans(prose(page)))
    names = set(re.findall(r"(?<![\w./-])labelmill\.(?!json|yaml)([\w.]*\w)", text))
    transforms = " ".join(
        cell for row in rows("python.md", "| In `labelmill.beam`") for cell in row
    )
    names |= {f"beam.{name}" for name in re.findall(r"`([A-Z][a-z]\w+)[`(]", transforms)}
    assert {"DataError", "beam.ReadKitti"} <= names
    for name in names - {"beam.None"}:
        pkgutil.resolve_name(f"labelmill:{name}")


def test_errors_have_their_exit_statuses():
    for exception, status, _ in rows("python.md", "| Exception |"):
        error = pkgutil.resolve_name(spans(exception)[0])
        assert issubclass(error, labelmill.LabelmillError) and error.exit_status == int(status)


def test_load_dataset_has_the_signature_that_is_shown():
    (shown,) = (span for span in spans(prose(PYTHON_PAGE)) if span.startswith("load_dataset("))
    exec(f"def {shown}: pass", defined := {})
    documented = inspect.signature(defined["load_dataset"]).parameters.values()
    actual = inspect.signature(labelmill.load_dataset).parameters.values()
    positional = [(p.name, p.default) for p in actual if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert [(p.name, p.default) for p in documented] == positional


def test_open_dataset_has_its_arguments_and_keys(in_project):
    arguments = inspect.signature(labelmill.open_dataset).parameters.keys()
    assert keys("python.md", "| Argument | Takes |") == arguments
    given = labelmill.open_dataset("records")[0].keys()
    assert keys("python.md", "| Key | Value, for N") - {"keypoints", "class_mask"} == given


def test_load_dataset_gives_its_keys(in_project):
    given = labelmill.load_dataset(path="records").element_spec.keys()
    # This export has no keypoints and no class mask.
    absent = {"keypoints", "keypoint_visibility", "class_mask"}
    assert keys("python.md", "| Key | Tensor |") - absent == given

import shlex
import subprocess

import pytest

import labelmill
from labelmill.cli import main
from labelmill.formats.tfrecord.label_map import parse_label_map
from tests.support.checking import found
from tests.support.command import COMMAND
from tests.support.datasets import make_voc, numbered, put
from tests.support.outputs import findings, manifest, published


@pytest.fixture
def source(tmp_path):
    return make_voc(tmp_path / "voc", numbered(6))


@pytest.mark.parametrize("kept", [0, 20, 900])
@pytest.mark.parametrize("to", ["tfrecord", "voc"])
def test_a_cut_manifest(source, tmp_path, kept, to):
    output = tmp_path / "out"
    labelmill.convert(source, output, to=to)
    put(output / "manifest.json", (output / "manifest.json").read_bytes()[:kept])
    (source / "Annotations/0005.xml").unlink()
    with pytest.raises(labelmill.UsageError, match=r"manifest\.json is cut short.*--fresh"):
        labelmill.convert(source, output, to=to)
    put(output / "mine.txt", "mine")
    labelmill.convert(source, output, to=to, fresh=True)
    labelmill.convert(source, tmp_path / "clean", to=to)
    assert published(output) == published(tmp_path / "clean") | {"mine.txt": b"mine"}


@pytest.mark.parametrize("name", ["a,b", "a\\b"])
def test_a_path_that_would_break_the_pattern(source, tmp_path, name):
    import tensorflow as tf
    import yaml

    summary = labelmill.convert(source, tmp_path / name, trainer="model-garden")
    pattern = yaml.safe_load(summary.spec)["task"]["train_data"]["input_path"]
    assert (
        "," not in pattern
        and len(tf.io.gfile.glob(pattern)) == summary.counts.splits["train"].shards
    )
    assert findings(tmp_path / name, "output-path")
    assert labelmill.check(tmp_path / name, quick=True).ok


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_full_disk_under_stdout(source, flags):
    with open("/dev/full", "w") as full:
        command = [*COMMAND, "anchors", source, "--size=64x64", "--count=1", *flags]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (
        75,
        "labelmill: cannot print the result: No space left on device\n",
    )


@pytest.mark.parametrize("name", ["size=big", "-dash", "a=1,b=2", "it's"])
def test_a_suggested_command_works(tmp_path, name):
    source = make_voc(tmp_path / "voc", numbered(3, (name, name.upper())))
    (finding,) = found(labelmill.check(source), "similar-names")
    words = shlex.split(
        finding.hint.partition(": labelmill ")[2].replace("OUTPUT", str(tmp_path / "out"))
    )
    assert main(words) == 0
    assert list(manifest(tmp_path / "out")["labels"]) == [name]


def test_a_seed_without_effect_says_so(source, tmp_path):
    def warns(**options):
        labelmill.convert(source, tmp_path / "out", **options)
        return bool(findings(tmp_path / "out", "seed-unused"))

    assert [warns(seed=1), warns(seed=1), warns(seed=2), warns(seed=3, fresh=True)] == [
        False,
        False,
        True,
        False,
    ]
    assert warns(seed=4, fresh=True, to="coco")


@pytest.mark.parametrize(
    ("flag", "answer"),
    [("--val-splt", "--val-split"), ("--num-worker", "--workers"), ("--zones", None)],
)
def test_a_mistyped_option_gets_none_of_beams(source, tmp_path, capsys, flag, answer):
    assert main(["convert", str(source), "-o", str(tmp_path / "out"), flag, "2"]) == 2
    offered = capsys.readouterr().err.partition("did you mean ")[2].strip("?\n")
    assert offered == answer or (answer is None and offered in ("", "--boxes", "--json"))


def test_a_no_break_space_makes_no_second_class(tmp_path):
    source = make_voc(tmp_path / "voc", numbered(4, ("stop sign", "stop\u00a0sign")))
    assert labelmill.convert(source, tmp_path / "out").labels == {"stop sign": 1}


@pytest.mark.parametrize("last", ["cat", "item { id: 1 name: 'cat' }"])
def test_a_label_map_of_blank_lines(last):
    # With a search that starts again at each line, this would take hours.
    assert parse_label_map("\n" * 4_000_000 + last) == {"cat": 1}

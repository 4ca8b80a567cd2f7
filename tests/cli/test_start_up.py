"""The command answers without Beam when it has nothing to run."""

import subprocess
import sys

import pytest

from labelmill.beam.arguments import refuse_mistyped

# The spare worker imports Beam on its own, so only the launcher's modules count.
_PROGRAM = """
import sys
from labelmill.cli import main
try:
    sys.exit(main())
finally:
    print("apache_beam" in sys.modules)
"""


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["convert", ".", "-o", "out", "--val-split", "most"], "--val-split"),
        (["convert", "nowhere", "-o", "out"], "nowhere"),
        (["check", "nowhere"], "nowhere"),
        (["convert", ".", "-o", "out", "--val-spilt", "10%"], "--val-split"),
        (["convert", ".", "-o", "out", "--val_split=10%"], "--val-split"),
        (["check", ".", "--frobnicate"], "there is no option --frobnicate"),
        (["convert", ".", "-o", "out", "--direct_num_worker=2"], "no option --direct_num_worker"),
        (["check", ".", "--runner=DataflowRunner", "--max_workers=2"], "no option --max_workers"),
        (["check", ".", "--runner=FlinkRunner", "--val-spilt=1"], "no option --val-spilt"),
    ],
)
def test_a_mistake_is_answered_without_beam(tmp_path, words, message):
    command = [sys.executable, "-c", _PROGRAM, *words]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)
    assert (done.returncode, done.stdout) == (2, "False\n")
    assert message in done.stderr


def test_no_flag_of_beams_is_taken_for_a_mistake():
    from apache_beam.options.pipeline_options import PipelineOptions

    flags = []

    class Recorder:
        def add_argument(self, *names, **_):
            flags.extend(names)

        add_value_provider_argument = add_argument

    for kind in PipelineOptions.__subclasses__():
        if kind.__module__.startswith("apache_beam") and "_add_argparse_args" in vars(kind):
            kind._add_argparse_args(Recorder())
    assert {"--project", "--direct_num_workers"} < set(flags)
    refuse_mistyped([*flags, "--runner=DirectRunner"])

"""The command answers without Beam when it has nothing to run."""

import subprocess
import sys

import pytest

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
    ],
)
def test_a_mistake_is_answered_without_beam(tmp_path, words, message):
    command = [sys.executable, "-c", _PROGRAM, *words]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)
    assert (done.returncode, done.stdout) == (2, "False\n")
    assert message in done.stderr

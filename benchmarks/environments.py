"""Other tools, each installed on demand in its own environment."""

import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent

# Left to themselves, the peers probe for cloud credentials and GPUs, and log at length.
PEER_VARIABLES = {"NO_GCE_CHECK": "true", "TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": "-1"}


def installed(name: str, mark: str = ".installed") -> Path:
    """The folder .envs/<name>, which the Makefile makes if it is missing or out of date."""
    make = ["make", "--no-print-directory", f"VENV={sys.prefix}", f".envs/{name}/{mark}"]
    if subprocess.run([*make, "--question"], cwd=PROJECT).returncode:
        subprocess.run(make, cwd=PROJECT, check=True)
    return PROJECT / ".envs" / name


def peer_python(name: str) -> Path:
    """The interpreter of the environment that constraints/<name>.txt pins."""
    return installed(name) / "bin" / "python"

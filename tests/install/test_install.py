"""The package works as users get it: no extras, a new environment, away from the checkout."""

import json
import os
import subprocess
import sys
import venv
from collections import Counter

import pytest

from demo.shapes import draw_dataset
from tests.support.corpus import CORPUS, ROOT
from tests.support.outputs import published, read_records

pytestmark = pytest.mark.install

BCCD = CORPUS / "voc-bccd"
PINS = ROOT / "constraints" / "labelmill.txt"


def run(*command, cwd):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def built_wheel(folder):
    # By way of the source archive, so that a file missing from either one shows.
    run(sys.executable, "-m", "build", "--outdir", folder / "dist", ROOT, cwd=folder)
    (wheel,) = (folder / "dist").glob("*.whl")
    return wheel


def git_url(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("the project is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.fixture
def dataset(tmp_path):
    """A source, with the images and the objects of each class that its records should hold."""
    if BCCD.is_dir():
        # Two of its 341 RBC boxes have no area.
        return BCCD, 22, {"Platelets": 19, "RBC": 339, "WBC": 23}
    drawn = json.loads(draw_dataset(tmp_path / "demo").read_text())
    names = {category["id"]: category["name"] for category in drawn["categories"]}
    classes = Counter(names[each["category_id"]] for each in drawn["annotations"])
    return tmp_path / "demo", len(drawn["images"]), classes


@pytest.mark.parametrize("package", [built_wheel, git_url])
def test_a_plain_install_converts(package, dataset, tmp_path):
    source, images, classes = dataset
    requirement = package(tmp_path)
    # The space matters: Beam starts its workers through a shell.
    environment = tmp_path / "new env"
    venv.create(environment, with_pip=True, symlinks=True)
    python, labelmill = environment / "bin" / "python", environment / "bin" / "labelmill"
    run(python, "-m", "pip", "install", "-c", PINS, requirement, cwd=tmp_path)

    listing = json.loads(run(python, "-m", "pip", "list", "--format=json", cwd=tmp_path))
    assert "tensorflow" not in {entry["name"] for entry in listing}
    location = run(python, "-c", "import labelmill; print(labelmill.__file__)", cwd=tmp_path)
    assert location.startswith(str(environment))

    # With two workers, the worker processes have to find the installed package too.
    for output, flags in {"default": [], "parallel": ["--workers=2"]}.items():
        run(labelmill, "convert", source, "-o", output, *flags, cwd=tmp_path)
        records = read_records(tmp_path / output)
        assert len(records) == images
        names = (name.decode() for record in records for name in record["image/object/class/text"])
        assert Counter(names) == classes

    # What it would send to a cluster's workers has to hold the whole package too.
    ship = "from labelmill.beam.shipping import build_wheel; print(build_wheel('.', []))"
    shipped = run(python, "-c", ship, cwd=tmp_path).strip()
    run(python, "-m", "pip", "install", "--no-deps", "--force-reinstall", shipped, cwd=tmp_path)
    run(python, "-m", "labelmill", "convert", source, "-o", "shipped", cwd=tmp_path)
    assert published(tmp_path / "shipped") == published(tmp_path / "default")

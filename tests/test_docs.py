import re
import shutil
import subprocess
import sys

from labelmill.cli import main
from labelmill.model import codes
from labelmill.model.findings import FindingType
from tests.support.corpus import ROOT
from tests.support.datasets import make_voc, numbered
from tests.support.outputs import read_records
from tests.support.pages import PAGES, blocks


def test_every_code_is_listed():
    listed = set(re.findall(r"^\| `([a-z0-9-]+)`", (ROOT / "docs/findings.md").read_text(), re.M))
    kinds = vars(codes).values()
    assert {kind.code for kind in kinds if isinstance(kind, FindingType)} <= listed


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / (path or page.name)
    if not anchor or not target.exists():
        return target.exists()
    headings = re.findall(r"^##+ (.*)", target.read_text(), re.M)
    return anchor in {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}


def test_links_lead_somewhere():
    links = [(p, link) for p in PAGES for link in re.findall(r"\]\(([^:)]+)\)", p.read_text())]
    assert links
    assert [(page.name, link) for page, link in links if not leads_somewhere(page, link)] == []


def test_the_python_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subprocess.run(
        [sys.executable, "-m", "demo.shapes", tmp_path / "build/demo/coco"], cwd=ROOT, check=True
    )
    exec("\n".join(blocks(ROOT / "docs/python.md", "python")), names := {"__name__": "page"})
    losses = names["history"].history["loss"]
    assert losses[-1] < losses[0]
    assert 0 < len(read_records("build/busy")) < len(read_records("build/python"))


def test_the_cleaning_page_runs_on_the_commands_that_check_prints(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    images = list(numbered(12).items())
    for _, objects in images[2:5]:
        objects.append(("cat", (50, 9, 51, 11)))
    make_voc(tmp_path / "pets/train", dict([*images[:8], ("copy.jpg", images[1][1])]))
    make_voc(tmp_path / "pets/val", dict([*images[8:], images[0]]))
    shutil.copy("pets/train/JPEGImages/0001.jpg", "pets/train/JPEGImages/copy.jpg")
    session = (ROOT / "docs/cleaning.md").read_text().split("```console")[1].split("```")[0]
    printed = ""
    for command, *lines in map(str.splitlines, session.split("\n$ ")[1:]):
        if "convert" in command:
            assert re.sub(r"-o \w+", "-o OUTPUT", command) in printed
        assert main(command.split()[1:]) == 0
        printed = capsys.readouterr().out.replace(f"{tmp_path}/", "")
        assert [line for line in lines if line not in printed] == [], printed

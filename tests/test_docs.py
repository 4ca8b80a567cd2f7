import re
import subprocess
import sys

from labelmill.model import codes
from labelmill.model.findings import FindingType
from tests.support.corpus import ROOT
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

import json
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CORPUS = ROOT.parent / "shared" / "corpus"


def expected(name):
    """The counts that outside tools give for a corpus set."""
    return json.loads((CORPUS / "expected.json").read_text())[name]

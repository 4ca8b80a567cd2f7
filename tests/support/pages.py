"""Reads the examples, names and tables of the documentation."""

import re
import shlex

from tests.support.corpus import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.S | re.M)


def blocks(page, *languages):
    return [code for language, code in _BLOCK.findall(page.read_text()) if language in languages]


def prose(page):
    return _BLOCK.sub("", page.read_text())


def spans(text):
    """Return the pieces of inline code."""
    return re.findall(r"`([^`]+)`", text)


def commands(page):
    """Return the arguments of each labelmill command in the page's shell examples."""
    text = "".join(blocks(page, "sh", "console")).replace("\\\n", " ")
    lines = re.findall(r"^(?:\$ )?labelmill (.*)", text, re.M)
    return [shlex.split(line, comments=True) for line in lines]


def rows(name, after=""):
    """Return the cells of the first table that follows the text `after` in a page of docs/."""
    text = (ROOT / "docs" / name).read_text()
    table = re.search(r"^\|[ |-]+\|\n((?:\|.*\n)+)", text[text.index(after) :], re.M)[1]
    return [line.split("|")[1:-1] for line in table.splitlines()]


def keys(name, after=""):
    """Return the names in that table's first column."""
    found = {key for row in rows(name, after) for key in spans(row[0])}
    assert found, f"{name} lists nothing after {after!r}"
    return found

"""The catalogue as the page's script reads it: JSON, compressed, in base64."""

import base64
import gzip
import re
from collections.abc import Mapping, Sequence

from msgspec import json

from labelmill.commands.report.groups import Groups
from labelmill.commands.report.splits import split_label
from labelmill.rules.catalogue import Catalogue, Entry
from labelmill.rules.predictions.result import LIKELY, Suspect

_MOST_BYTES, _LONGEST_NAME = 2_500_000, 1000
_DOUBTS = {
    "missing": "missing label",
    "extra": "extra label",
    "box": "wrong box",
    "class": "wrong class",
}
# Controls, lone surrogates, and marks that would reverse the text after them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def clip(text: str, most: int = 400) -> str:
    """Cut out the middle, since the end of a path or message matters most."""
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[-(most // 2) :]}"
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def pack_listing(
    catalogue: Catalogue,
    groups: Groups,
    suspects: Sequence[Suspect],
    colours: Mapping[str, str],
) -> tuple[str, int]:
    """Return the text, and the number of entries that fit in it."""
    entries = catalogue.entries
    while True:
        names = sorted({name for entry in entries for name in entry.classes})
        classes = {name: number for number, name in enumerate(names)}
        rows = [_row(entry, classes, groups.positions, suspects) for entry in entries]
        data = {
            # Columns compress better than rows.
            "columns": list(zip(*rows, strict=True)),
            "classes": [(clip(name, 100), colours.get(name, "")) for name in classes],
            "kinds": [(clip(group.title), group.severity) for group in groups.listed],
        }
        text = base64.b64encode(gzip.compress(json.encode(data), 6, mtime=0)).decode()
        if len(text) <= _MOST_BYTES:
            return text, len(entries)
        entries = entries[: int(len(entries) * 0.9 * _MOST_BYTES / len(text))]


def _row(
    entry: Entry,
    classes: Mapping[str, int],
    kinds: Mapping[tuple[str, str], int],
    suspects: Sequence[Suspect],
) -> tuple[object, ...]:
    """The script's FIELDS name these values."""
    name, line = clip(entry.key, _LONGEST_NAME), entry.exclude
    # No line of a list can hold a line break.
    line = line if len(line.splitlines()) == 1 else ""
    messages = [
        (kinds[f.code, f.severity], clip(f"{f.place.object}: {f.message}".removeprefix(": ")))
        for f in entry.findings
    ]
    doubt = None
    if entry.suspect is not None and entry.suspect < len(suspects):
        suspect = suspects[entry.suspect]
        title = f"{_DOUBTS[suspect.kind]}? score {suspect.score:.2f}"
        tone = "error" if suspect.score >= LIKELY else "info"
        doubt = {
            "rank": entry.suspect,
            "title": title,
            "tone": tone,
            "text": clip(suspect.describe()),
        }
    return (
        name,
        None if line == name.rpartition("/")[2] else line,
        split_label(entry.split),
        f"{entry.width}x{entry.height}",
        [classes[each] for each in entry.classes],
        entry.counts,
        sorted({kinds[kind] for kind in entry.kinds}),
        messages,
        entry.group,
        entry.is_duplicate,
        doubt,
    )

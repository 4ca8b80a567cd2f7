"""A verdict as one HTML page that needs nothing else."""

import re
import uuid
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources

import jinja2

from labelmill.checks.examples import Example
from labelmill.checks.verdict import Verdict
from labelmill.model.errors import UsageError
from labelmill.model.summary import Summary
from labelmill.model.text import plural
from labelmill.report.charts import charts, class_totals
from labelmill.report.pictures import draw
from labelmill.storage.roots import Storage, split_url
from labelmill.storage.schemes import without_credentials

MAX_REPORT_BYTES = 10_000_000
_EXAMPLES, _PICTURES = 8, 256
# Light enough for dark text. None is the red of a fault.
_PALETTE = (
    *("#4cc9f0", "#ffd23f", "#7ae582", "#c8a2ff", "#ff9f45", "#2ee6c5"),
    *("#f7aef8", "#c5e84a", "#8fa8ff", "#e6c79c", "#b8f2e6", "#d9d9d9"),
)
# Controls, lone surrogates, and marks that would reverse the text after them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True)
class Conversion:
    summary: Summary
    offenders: Sequence[Example]
    """From the sources."""
    exif: str
    is_read_back: bool = True


def claim_report(url: str, storage: Storage) -> None:
    """Refuse a path that could not be written, before the work rather than after it."""
    parent, name = split_url(url)
    shown = without_credentials(url)
    if not name.lower().endswith((".html", ".htm")):
        raise UsageError(f"--report: {shown} does not end in .html; name the page to write")
    try:
        if storage.kind(url) == "folder":
            raise UsageError(f"--report: {shown} is a folder; name a file")
        folder, probe = storage.folder(parent), f".{uuid.uuid4().hex}.partial"
        folder.size(name)
        folder.write(probe, b"")
        folder.remove(probe)
    except OSError as error:
        reason = without_credentials(str(error.strerror or error))
        raise UsageError(f"--report: cannot write {shown}: {reason}; name another path") from None


def write_report(
    url: str, verdict: Verdict, storage: Storage, exif: str = "auto", made: Conversion | None = None
) -> None:
    result, totals = verdict.result, class_totals(verdict.result)
    ranks = {name: rank for rank, (name, _) in enumerate(totals)}

    def colour_of(name: str) -> str:
        rank = ranks.get(name, zlib.crc32(name.encode(errors="replace")))
        return _PALETTE[rank % len(_PALETTE)]

    sets = {
        "gallery": (verdict.gallery, exif),
        "offenders": (verdict.offenders, exif),
        "source_offenders": (made.offenders, made.exif) if made else ([], exif),
    }
    pictures = {
        name: list(filter(None, (draw(e, storage, frame, colour_of) for e in examples[:_PICTURES])))
        for name, (examples, frame) in sets.items()
    }
    template, examples, is_cut = _template(), _EXAMPLES, False
    while True:
        page = template.render(
            result=result,
            summary=made.summary if made else None,
            is_read_back=bool(made and made.is_read_back),
            charts=charts(result),
            classes=len(totals),
            examples=examples,
            is_cut=is_cut,
            **pictures,
        ).encode()
        # Text and lists are clipped, so a page without pictures is far below the limit.
        if len(page) < MAX_REPORT_BYTES or not any(pictures.values()):
            break
        most = max(pictures, key=lambda name: len(pictures[name]))
        del pictures[most][len(pictures[most]) * 2 // 3 :]
        examples, is_cut = max(examples - 1, 2), True
    parent, name = split_url(url)
    storage.folder(parent).write(name, page)


def _clip(text: str, most: int = 400) -> str:
    """The middle goes, since paths and messages end in what matters."""
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[-(most // 2) :]}"
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def _template() -> jinja2.Template:
    files = resources.files("labelmill.report") / "templates"
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (files / name).read_text("utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"clip": _clip, "plural": plural, "number": "{:,}".format}
    environment.filters["public"] = without_credentials
    return environment.get_template("page.html")

"""A verdict as one HTML page that needs nothing else."""

import re
import uuid
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import jinja2
from msgspec import structs

from labelmill.commands.report.charts import charts, class_totals
from labelmill.commands.report.pictures import Thumbnail, draw, draw_suspect
from labelmill.model.errors import UsageError
from labelmill.model.summary import Summary
from labelmill.model.text import plural
from labelmill.rules.examples import Example
from labelmill.rules.result import CheckResult
from labelmill.rules.verdict import Verdict
from labelmill.storage.roots import Storage, split_url
from labelmill.storage.schemes import without_credentials

MAX_REPORT_BYTES = 10_000_000
_EXAMPLES, _PICTURES, _LARGE_PICTURES, _CHOICES = 8, 256, 24, 300
# These colours are light enough for dark text, and none resembles the red of a fault.
_PALETTE = (
    "#4cc9f0", "#ffd23f", "#7ae582", "#c8a2ff", "#ff9f45", "#2ee6c5",
    "#f7aef8", "#c5e84a", "#8fa8ff", "#e6c79c", "#b8f2e6", "#d9d9d9",
)  # fmt: skip
# Controls, lone surrogates, and marks that would reverse the text after them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True)
class Conversion:
    summary: Summary
    offenders: Sequence[Example]
    """These examples come from the sources, not from the export."""
    exif: str
    is_read_back: bool = True


def claim_report(
    url: str, storage: Storage, flag: str = "--report", endings: tuple[str, ...] = (".html", ".htm")
) -> None:
    """Refuse a path that could not be written, before the work rather than after it."""
    parent, name = split_url(url)
    shown = without_credentials(url)
    if not name.lower().endswith(endings):
        raise UsageError(f"{flag}: {shown} does not end in {endings[0]}; name the file to write")
    try:
        if storage.kind(url) == "folder":
            raise UsageError(f"{flag}: {shown} is a folder; name a file")
        folder, probe = storage.folder(parent), f".{uuid.uuid4().hex}.partial"
        folder.size(name)
        folder.write(probe, b"")
        folder.remove(probe)
    except OSError as error:
        reason = without_credentials(str(error.strerror or error))
        raise UsageError(f"{flag}: cannot write {shown}: {reason}; name another path") from None


def write_report(
    url: str, verdict: Verdict, storage: Storage, exif: str = "auto", made: Conversion | None = None
) -> None:
    result, totals = verdict.result, class_totals(verdict.result)
    ranks = {name: rank for rank, (name, _) in enumerate(totals)}

    def colour_of(name: str) -> str:
        rank = ranks.get(name, zlib.crc32(name.encode(errors="replace")))
        return _PALETTE[rank % len(_PALETTE)]

    def thumbnails(examples: Sequence[Example], exif: str) -> list[Thumbnail]:
        drawn = []
        for number, example in enumerate(examples[:_PICTURES]):
            picture = draw(example, storage, exif, colour_of, is_large=number < _LARGE_PICTURES)
            if picture and example.twin:
                duplicate = draw(Example(example.twin), storage, exif, colour_of, is_large=False)
                picture = replace(picture, duplicate=duplicate)
            if picture:
                drawn.append(picture)
        return drawn

    suspects = (draw_suspect(each, storage, exif, colour_of) for each in verdict.suspects)
    pictures = {
        "suspects": list(filter(None, suspects)),
        "gallery": thumbnails(verdict.gallery, exif),
        "offenders": thumbnails(verdict.offenders, exif),
        "source_offenders": thumbnails(made.offenders, made.exif) if made else [],
    }
    template, examples, is_cut = _template(), _EXAMPLES, False
    while True:
        page = template.render(
            choices=_choices([picture for each in pictures.values() for picture in each]),
            conclusion=_conclusion(result, made),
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
        del pictures[most][len(pictures[most]) * 5 // 6 :]
        examples, is_cut = max(examples - 1, 2), True
    parent, name = split_url(url)
    storage.folder(parent).write(name, page)


def _choices(pictures: Sequence[Thumbnail]) -> dict[str, dict[str, int]]:
    """Number each filter's values, since a user's text must not become a CSS selector."""
    filters = ("split", "class", "finding")
    values = {name: sorted({v for p in pictures for v in p.tags[name]}) for name in filters}
    return {
        name: {value: n for n, value in enumerate(each[:_CHOICES])} for name, each in values.items()
    }


def _conclusion(result: CheckResult, made: Conversion | None) -> str:
    """Count all that the page lists, including the conversion's findings."""
    own = made.summary.findings if made else []
    listed = structs.replace(result, groups=[*result.groups, *own])
    if not result.ok or all(group.severity != "error" for group in own):
        return listed.conclusion()
    errors, warnings = (sum(g.severity == s for g in listed.groups) for s in ("error", "warning"))
    return (
        f"Published without what was rejected: {plural(errors, 'kind')} of error "
        f"and {plural(warnings, 'kind')} of warning."
    )


def _clip(text: str, most: int = 400) -> str:
    """Cut out the middle, since the end of a path or message matters most."""
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[-(most // 2) :]}"
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("labelmill.commands.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"clip": _clip, "plural": plural, "number": "{:,}".format}
    environment.filters["public"] = without_credentials
    return environment.get_template("page.html")

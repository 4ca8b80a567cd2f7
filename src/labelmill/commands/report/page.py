"""A verdict as one HTML page that needs nothing else."""

import base64
import hashlib
import shlex
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib import resources

import jinja2

from labelmill.commands.report.charts import charts, class_totals
from labelmill.commands.report.colours import class_colours
from labelmill.commands.report.decision import decide, first_step
from labelmill.commands.report.groups import Groups, list_groups
from labelmill.commands.report.listing import clip, pack_listing
from labelmill.commands.report.pictures import LARGE_SIDE, Painter, Thumbnail
from labelmill.commands.report.splits import of_splits, split_label
from labelmill.commands.report.suspects import LEAST_SCORE, count_suspects, shown_suspects
from labelmill.commands.rerun import rerun_command
from labelmill.model.errors import UsageError
from labelmill.model.summary import Summary
from labelmill.model.text import plural
from labelmill.rules.catalogue import Catalogue
from labelmill.rules.examples import Example
from labelmill.rules.predictions.result import LIKELY
from labelmill.rules.verdict import Verdict
from labelmill.storage.roots import Storage, split_url
from labelmill.storage.schemes import without_credentials

MAX_REPORT_BYTES = 10_000_000
# The findings' own pictures may take this share of the room that the text leaves.
_SHARE_OF_CASES = 0.3
_CASE_SIDE, _SMALL_SIDE = 480, 400
# Of a gallery of up to so many pictures all are large, and of a longer one the first few.
_ALL_LARGE, _FIRST_LARGE = 90, 24
_SPARE_BYTES = 1000


@dataclass(frozen=True, kw_only=True)
class Conversion:
    summary: Summary
    command: Sequence[str]
    """The words of the command that made it."""
    offenders: Sequence[Example]
    """These examples come from the sources, not from the export."""
    exif: str
    is_read_back: bool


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
    result, summary = verdict.result, made.summary if made else None
    words = made.command if made else shlex.split(verdict.convert)
    convert = rerun_command(words, "")
    groups = list_groups(verdict, summary, convert)
    colours = class_colours([name for name, _ in class_totals(result)])
    suspects = shown_suspects(result)
    listing, listed = pack_listing(verdict.catalogue, groups, suspects, colours)
    script = resources.files(__package__).joinpath("templates/page.js").read_text("utf-8")
    parts = {
        "result": result,
        "summary": summary,
        "is_read_back": bool(made and made.is_read_back),
        "decision": decide(result, groups.listed, summary),
        "step": first_step(result, groups.listed, summary, words),
        "convert": convert,
        "groups": groups.listed,
        "suspects": suspects,
        "suspect_count": count_suspects(result),
        "least_score": LEAST_SCORE,
        "likely_score": LIKELY,
        "charts": charts(result, colours),
        "colours": colours,
        "listing": listing,
        "listed": listed,
        "duplicate_groups": verdict.catalogue.duplicate_groups,
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    template = _templates().get_template("page.html")
    # Text and lists are clipped, so a page without pictures is below the limit.
    bare = template.render(parts, cases={}, gallery=[]).encode()
    room = MAX_REPORT_BYTES - len(bare) - _SPARE_BYTES

    edges = {name: skeleton.edges for name, skeleton in verdict.skeletons}
    painter = Painter(storage, exif, colours, edges)
    cases = defaultdict[int, list[str]](list)
    pictured = _cases(groups, verdict.offenders, painter, made)
    for number, html in _within(pictured, room * _SHARE_OF_CASES):
        cases[number].append(html)
        room -= len(html.encode())
    figures = _within(_gallery(verdict, painter, listed, len(suspects)), room)
    gallery = _suspects_first(figures, verdict.catalogue, len(suspects))
    parent, name = split_url(url)
    storage.folder(parent).write(
        name, template.render(parts, cases=cases, gallery=gallery).encode()
    )


def _cases(
    groups: Groups, checked: Sequence[Example], painter: Painter, made: Conversion | None
) -> Iterator[tuple[int, str]]:
    """Yield the figures of each group's first cases, with the group's position."""
    of_sources = replace(painter, exif=made.exif) if made else painter
    for number, group in enumerate(groups.listed):
        kinds = {kind for kind, position in groups.positions.items() if position == number}
        own = [e for e in checked if e.finding and (e.finding.code, e.finding.severity) in kinds]
        for example in own:
            both = filter(None, (example.original, example))
            yield number, "".join(_figure(painter.draw(each, _CASE_SIDE)) for each in both)
        for example in made.offenders if made and not own else ():
            if example.finding and example.finding.code == group.code:
                # The page lists the images of the export, and this is one of the sources.
                unlisted = Example(example.sample, example.finding)
                yield number, _figure(of_sources.draw(unlisted, _CASE_SIDE))


def _gallery(
    verdict: Verdict, painter: Painter, listed: int, suspects: int
) -> Iterator[tuple[int, str]]:
    """Yield the figures of the catalogue's first images, with their positions."""
    for number, example in enumerate(verdict.gallery):
        position = example.position
        if position is None or position >= listed:
            continue
        entry = verdict.catalogue.entries[position]
        is_large = len(verdict.gallery) <= _ALL_LARGE or number < _FIRST_LARGE
        side = LARGE_SIDE if is_large else _SMALL_SIDE
        if entry.suspect is not None and entry.suspect < min(suspects, len(verdict.suspects)):
            doubt = verdict.suspects[entry.suspect]
            note = f"{doubt.suspect.score:.2f}, {doubt.suspect.kind}: {doubt.suspect.describe()}"
            yield position, _figure(painter.draw_suspect(example, doubt, side), note)
        else:
            yield position, _figure(painter.draw(example, side, entry.findings))


def _suspects_first(
    figures: Iterable[tuple[int, str]], catalogue: Catalogue, suspects: int
) -> list[str]:
    """The suspects lead in the order of their ranks. The other figures keep their order."""

    def rank(figure: tuple[int, str]) -> int:
        own = catalogue.entries[figure[0]].suspect
        return suspects if own is None else min(own, suspects)

    return [html for _, html in sorted(figures, key=rank)]


def _within(figures: Iterable[tuple[int, str]], room: float) -> Iterator[tuple[int, str]]:
    """Stop at the first figure that does not fit in so many bytes."""
    for number, html in figures:
        if (room := room - len(html.encode())) < 0:
            return
        if html:
            yield number, html


def _figure(picture: Thumbnail | None, doubt: str = "") -> str:
    template = _templates().get_template("figure.html")
    return template.render(picture=picture, doubt=doubt) if picture else ""


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("labelmill.commands.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"clip": clip, "plural": plural, "number": "{:,}".format}
    environment.filters |= {"of_splits": of_splits, "split_label": split_label}
    environment.filters["public"] = without_credentials
    return environment

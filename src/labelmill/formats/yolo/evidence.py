"""What the rows of a YOLO source say for and against each way to read them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from labelmill.formats.base import ReadContext, spread
from labelmill.formats.readings import Reading, choose_reading
from labelmill.formats.sources.files import Files
from labelmill.formats.sources.listing import Listing
from labelmill.formats.yolo.config import Config, is_of_run
from labelmill.formats.yolo.rows import (
    FORMS,
    LAYOUTS,
    Row,
    RowReading,
    has_point_scores,
    parse_fields,
    sort_values,
    split_row,
)
from labelmill.model.errors import BadInputError
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import Box
from labelmill.model.scores import Scores
from labelmill.model.text import peek_text

_FILES, _ROWS, _ROWS_PER_FILE, _BYTES_PER_FILE = 200, 1000, 10, 65_536
_NEARLY_ALL = 0.9
# A box or a point may stray by this share of the box's size.
_SLACK = 0.1
_POSE_EXTRAS = (lambda row: row.score is not None, has_point_scores)


class Line(NamedTuple):
    path: str
    number: int
    class_index: int
    values: list[float]
    config: Config


def choose_row_reading(
    listing: Listing, labels: Files, config_of: Callable[[str], Config], context: ReadContext
) -> RowReading | None:
    """Returns None, with findings, if the rows leave it open."""
    lines, log = spread(list(_sample(listing, labels, config_of)), _ROWS), ReadLog()
    is_open = False

    def choose(readings: Sequence[Reading]) -> str:
        nonlocal is_open
        # Among several sources, a reading that is given for another must not spoil a sound one.
        if listing.source.prefix and not readings[0].objection:
            readings = readings[:1]
        chosen = choose_reading(readings, listing.source.name, replace(context, log=log))
        is_open |= chosen is None
        # The next choice assumes the reading that the finding advises.
        return chosen.name if chosen else log.findings[-1].flags.split()[-1]

    fits = {name: _fit(lines, name) for name in LAYOUTS}
    layout = choose(_layouts(lines, fits))
    rows = fits[layout].rows
    form = choose(_forms(rows))
    scored = "keypoint flags lie between whole numbers" * any(map(has_point_scores, rows))
    flags = Reading("point-flags", "keypoints with flags", scored)
    scores = Reading("point-scores", "keypoints with confidences", "" if scored else "none has one")
    span = None if any(row.score is None for row in rows) else Scores.of(r.score for r in rows)
    is_predicted = bool(span and (span.are_real or is_of_run(f"{listing.source.root}/")))
    reading = RowReading(layout, form, choose([flags, scores]) == scores.name, is_predicted)
    # One command settles all that is open.
    advised = " ".join(finding.flags for finding in log.findings if finding.flags)
    context.log.findings += (structs.replace(f, flags=f.flags and advised) for f in log.findings)
    return None if is_open else reading


def _sample(listing: Listing, labels: Files, config_of: Callable[[str], Config]) -> Iterator[Line]:
    entries = list(spread(labels.filter(lambda entry: entry.size), _FILES))
    heads = listing.folder.each(lambda entry: listing.head(entry, _BYTES_PER_FILE), entries)
    for entry, head in zip(entries, heads, strict=True):
        texts = peek_text(head).lstrip("\ufeff").splitlines()
        whole = texts[:-1] if len(head) < entry.size else texts
        for number, text in spread(list(enumerate(whole, 1)), _ROWS_PER_FILE):
            with suppress(BadInputError):
                if len(fields := split_row(text)) >= 5:
                    yield Line(entry.path, number, *parse_fields(fields), config_of(entry.path))


class Fit(NamedTuple):
    """How the sampled lines fit a layout."""

    lines: list[Line]
    rows: list[Row]
    """One for each of the `lines`, which are those that fit."""
    faults: list[str]


def _fit(lines: Sequence[Line], layout: str) -> Fit:
    fit = Fit([], [], [])
    for line in lines:
        try:
            row = sort_values(line.class_index, line.values, LAYOUTS[layout], line.config)
        except BadInputError as error:
            fit.faults.append(f"{line.path}, line {line.number}: {error}")
        else:
            fit.lines.append(line)
            fit.rows.append(row)
    return fit


def _is_many(count: int, total: int) -> bool:
    """Fewer are strays, which are rejected one by one."""
    return count > total / 2 or (count >= 3 and count > total / 20)


def _layouts(lines: Sequence[Line], fits: dict[str, Fit]) -> list[Reading]:
    """An unusual layout needs a sign of its own, and must fit as many rows as any other."""
    signs = {name: sign(fits[name]) for name, sign in _SIGNS.items()}
    signs["score-first"] = _score_first_sign(fits["score-first"], fits["yolo"])
    objections = {name: "nothing points to it" for name, sign in signs.items() if not sign}
    # Rows may fit the usual layout and yet plainly mean something else.
    poses = [name for name in ("keypoints", "landmarks") if signs[name]]
    # Points in a large box fit both ways. The simpler needs neither scores nor confidences.
    poses.sort(key=lambda name: [sum(map(has, fits[name].rows)) for has in _POSE_EXTRAS])
    if proved := next((n for n in (*poses, "track-first", "score-first") if signs[n]), None):
        objections |= {name: signs[proved] for name in LAYOUTS if name != proved}
    elif _ends_in_ids(fits["yolo"]) or _ends_in_ids(fits["score-last"]):
        objections |= dict.fromkeys(("yolo", "score-last"), signs["track-last"])
    for name, fit in fits.items():
        if name not in objections and (objection := _against_polygons(fit.rows)):
            objections[name] = objection
    left = [name for name in LAYOUTS if name != "box-only" and not objections.get(name)]
    fewest = min((len(fits[name].faults) for name in left), default=0)
    for name in left:
        faults = fits[name].faults
        if _is_many(len(faults) - fewest, len(lines)) or len(faults) > len(lines) / 2:
            share = f"{len(faults):,} of {len(lines):,} rows looked at"
            objections[name] = f"{share} do not fit ({faults[0]})"
    left = [name for name in left if not objections.get(name)]
    guesses = {"degrees", "radians", "score-first", "box-only"}
    guesses |= {name for name in left if _has_doubtful_ids(fits[name], name)}
    boxes = [Box.around(*row.shape) for row in fits["box-only"].rows if not row.is_in_pixels]
    if set(left) - guesses or _is_many(sum(map(_is_far_outside, boxes)), len(lines)):
        objections["box-only"] = "another reading fits better"
    # The usual layout holds unless something speaks against it.
    names = LAYOUTS.keys() - {"yolo"} if "yolo" in left else ()
    objections |= dict.fromkeys(names, "the usual reading fits")
    return [
        Reading(name, layout.meaning, objections.get(name, ""), name in guesses)
        for name, layout in LAYOUTS.items()
    ]


def _track_last_sign(fit: Fit) -> str:
    ids = [row.track for row in fit.rows if row.track is not None]
    is_common = len(ids) >= _NEARLY_ALL * len(fit.rows) or max(ids, default=0) > 1
    return "the last field is a whole number" * (_is_many(len(ids), len(fit.rows)) and is_common)


def _ends_in_ids(fit: Fit) -> bool:
    """Whether the last field is whole, and no polygon runs along the image's lower edge."""
    ends = [
        line.values[-1].is_integer() and line.values[-1] >= 1 > max(row.shape[1:-2:2])
        for line, row in zip(fit.lines, fit.rows, strict=True)
        if not row.is_box
    ]
    return len(ends) >= 2 and all(ends)


def _track_first_sign(fit: Fit) -> str:
    """Outlines may all start at the left edge, and pixels may all be whole."""
    rows = [row for row in fit.rows if row.track or (row.is_box and row.score is None)]
    is_plain = any(not row.is_in_pixels for row in rows)
    is_common = len(fit.faults) <= (1 - _NEARLY_ALL) * len(fit.rows)
    return "the second field is a whole number" * (is_plain and is_common)


def _has_doubtful_ids(fit: Fit, layout: str) -> bool:
    """Ids before the box may be the classes, and a last 1 in every row may be a coordinate."""
    pairs = list(zip(fit.lines, fit.rows, strict=True))
    if layout != "track-first":
        return layout == "track-last" and all(row.track == 1 for row in fit.rows)
    ids = Counter(
        (line.path, line.class_index, row.track) for line, row in pairs if row.track != -1
    )
    are_classes = all(row.track in line.config.names for line, row in pairs)
    return (are_classes and len({row.track for row in fit.rows}) > 1) or _is_many(
        ids.total() - len(ids), len(pairs)
    )


def _score_first_sign(fit: Fit, usual: Fit) -> str:
    boxes, others = (
        [Box.around(*row.shape) for row in each.rows if row.is_box and not row.is_in_pixels]
        for each in (usual, fit)
    )
    is_better = len(others) == len(boxes) and _fits_better(others, boxes, may_be_one_way=True)
    return "boxes overshoot, and would fit if the second field were a score" * is_better


def _degrees_sign(fit: Fit) -> str:
    angles = {row.degrees for row in fit.rows}
    widest = max(map(abs, angles), default=0)
    # Track ids count up from 1.
    are_ids = all(a % 1 == 0 and a >= -1 for a in angles) and widest <= min(20, 2 * len(angles))
    return "the last field may be an angle" * (2 * np.pi < widest <= 360 and not are_ids)


def _radians_sign(fit: Fit) -> str:
    is_small = all(abs(row.degrees) <= 360.1 for row in fit.rows)
    return "the last field may be an angle" * (
        is_small and any(n.values[-1] % 1 for n in fit.lines)
    )


def _points_sign(fit: Fit) -> str:
    """The vertices of a small polygon lie in the box of its first four numbers too."""
    pairs = zip(fit.lines, fit.rows, strict=True)
    posed = [(line, row) for line, row in pairs if row.slots and not line.config.skeletons]
    if not _is_many(len(posed), len(fit.rows)) or len({len(row.slots) for _, row in posed}) > 1:
        return ""
    flags = {flag for line, _ in posed for flag in line.values[6::3]}
    if 2 in flags and flags <= {0, 1, 2} and len(posed[0][0].values) >= 4 + len(posed[0][1].slots):
        return "every third field after the box is 0, 1 or 2"
    inside, no_outlines = [], 0
    for line, row in posed:
        slots = zip(row.slots[::3], row.slots[1::3], row.slots[2::3], strict=True)
        inside += [_holds(row, x, y) and flag <= 2 for x, y, flag in slots if flag >= 0.5]
        is_apart = not _holds(row, *row.shape[2:]) or min(line.values) == -1
        no_outlines += is_apart or _crosses_itself(line.values)
    is_pose = inside and sum(inside) >= _NEARLY_ALL * len(inside) and no_outlines > len(posed) / 2
    return "the points lie in the box of the first four numbers" * bool(is_pose)


_SIGNS: dict[str, Callable[[Fit], str]] = {
    "track-last": _track_last_sign,
    "track-first": _track_first_sign,
    "landmarks": _points_sign,
    "keypoints": _points_sign,
    "degrees": _degrees_sign,
    "radians": _radians_sign,
}


def _holds(row: Row, x: float, y: float) -> bool:
    centre_x, centre_y, width, height = row.shape
    reach = 0.5 + _SLACK
    return abs(x - centre_x) <= reach * width and abs(y - centre_y) <= reach * height


def _against_polygons(rows: list[Row]) -> str:
    """Rows of one length may be boxes with more columns."""
    polygons = [row for row in rows if not row.is_box]
    if len(polygons) < 3 or len({len(row.shape) for row in polygons}) > 1:
        return ""
    some = spread(polygons, 50)
    if sum(_crosses_itself(row.shape) for row in some) > len(some) / 2:
        return "as polygons, the rows have one length and cross themselves"
    strays = [r for r in some if not r.is_in_pixels and max(abs(v - 0.5) for v in r.shape) > 0.75]
    is_outside = len(strays) >= max(3, len(some) / 4)
    return "as polygons, the rows have one length and lie far outside the image" * is_outside


def _crosses_itself(ring: list[float]) -> bool:
    """Whether one of the edges at the first two vertices crosses another edge."""
    starts = np.array(ring[: len(ring) // 2 * 2]).view(complex)
    edges = np.roll(starts, -1) - starts
    start, edge = starts[[-1, 0, 1], None], edges[[-1, 0, 1], None]

    def parts(line: np.ndarray, offset: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Whether the two ends of `other` lie on different sides of the line."""
        sides = (line.conj() * offset).imag * (line.conj() * (offset + other)).imag
        return np.asarray(sides < -1e-12)

    return bool((parts(edge, starts - start, edges) & parts(edges, start - starts, edge)).any())


def _forms(rows: list[Row]) -> list[Reading]:
    pixels = [row for row in rows if row.is_in_pixels]
    in_pixels = _is_many(len(pixels), len(rows))
    numbers = [row.shape for row in rows if row.is_box and row.is_in_pixels == in_pixels]
    usual = [Box.around(*each) for each in numbers]
    objections = {}
    for name, form in FORMS.items():
        boxes = [form.box(*each) for each in numbers]
        if in_pixels:
            misfits = sum(not box.fits(np.inf, np.inf, _SLACK * box.width) for box in boxes)
            fits = not _is_many(misfits, len(boxes)) and bool(boxes or name == "pixels")
        else:
            fits = _fits_better(boxes, usual, may_be_one_way=name == "top-left")
        objections[name] = "" if fits and form.is_pixels == in_pixels else "the boxes do not fit it"
    if in_pixels:
        objections["centre"] = f"{len(pixels):,} of {len(rows):,} rows looked at are in pixels"
    elif all(objections.values()):
        objections["centre"] = ""
    else:
        share = f"{sum(map(_is_far_outside, usual)):,} of {len(usual):,} boxes looked at"
        objections["centre"] = f"{share} overshoot the image, and would fit if read otherwise"
    return [Reading(n, form.meaning, objections[n], n != "centre") for n, form in FORMS.items()]


def _overshoots(box: Box) -> tuple[float, float]:
    """How far it passes the image's edges, across and down."""
    return max(-box.xmin, box.xmax - 1), max(-box.ymin, box.ymax - 1)


def _is_far_outside(box: Box) -> bool:
    across, down = _overshoots(box)
    return across > max(_SLACK * box.width, 0.005) or down > max(_SLACK * box.height, 0.005)


def _fits_better(boxes: list[Box], usual: list[Box], may_be_one_way: bool = False) -> bool:
    """Objects that the frame cuts often overshoot one way only, which proves little."""
    outside = sum(map(_is_far_outside, usual))
    if outside < 3 or sum(not box.fits(1, 1, 0.02) for box in boxes) > outside / 10:
        return False
    is_both_ways = min(map(max, zip(*map(_overshoots, usual), strict=True))) > 0.01
    return is_both_ways or (may_be_one_way and outside > len(usual) / 10)

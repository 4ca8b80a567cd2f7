"""What the scores of a whole dataset decide in Select. The tables have rows of Candidate."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from msgspec import Struct
from pyarrow import compute as pc

from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.schema import Place
from labelmill.model.scores import LEAST_TRUSTED, LabelSetKey, Predicted, Scores, label_set_of
from labelmill.model.text import plural
from labelmill.samples.job import ReadJob
from labelmill.samples.notes import Findings
from labelmill.storage.tables import Table, flags_of, rows_of, values_of


class _Scored(Struct, gc=False):
    source: str
    place: Place
    objects: int
    scores: Scores | None


def find_predicted(candidates: Table) -> Predicted:
    by_source, real = dict[str, Scores](), set[LabelSetKey]()
    for row in _rows(candidates, only_scored=True):
        if row.scores:
            by_source[row.source] = by_source.get(row.source, row.scores) | row.scores
            real.update(
                [] if row.scores.are_placeholders else [label_set_of(row.source, row.place)]
            )
    sources = frozenset(source for source, scores in by_source.items() if scores.are_real)
    rows = (row for row in _rows(candidates) if row.source in sources) if sources else ()
    return Predicted(sources, frozenset({label_set_of(r.source, r.place) for r in rows} - real))


def without_image_lists(candidates: Table, predicted: Predicted, findings: Findings) -> Table:
    """Leave out each file without any object that lists predicted images.

    It only gives the predictions their ids. Nobody has found its images to be empty.
    """
    if not predicted.sources:
        return candidates
    rows = list(_rows(candidates))
    sets = [label_set_of(row.source, row.place) for row in rows]
    is_predicted = np.array([predicted.covers(row.source, row.place) for row in rows])
    files = candidates["file"].filter(is_predicted).combine_chunks()
    is_listed = np.array([bool(row.place.entry) for row in rows]) & ~is_predicted
    is_shared = is_listed & flags_of(pc.is_in(candidates["file"], files))
    lists = {key for key, shared in zip(sets, is_shared, strict=True) if shared}
    counts = values_of(pc.list_value_length(candidates["classes"]))
    lists -= {key for key, classes in zip(sets, counts, strict=True) if classes}
    for (source, path), count in sorted(Counter(key for key in sets if key in lists).items()):
        message = (
            f"it has no object, so of its {plural(count, 'image')} only the predicted are kept"
        )
        findings.append(codes.IMAGE_UNPREDICTED.at(path or source, message, images=count))
    return candidates.filter(np.array([key not in lists for key in sets]))


def low_scores(candidates: Table, predicted: Predicted, job: ReadJob) -> Iterator[Finding]:
    """Stop a conversion that would take doubtful predictions for labels."""
    if job.command == "read" or not predicted.sources:
        return
    rows = [
        row
        for row in _rows(candidates, only_scored=True)
        if predicted.covers(row.source, row.place)
    ]
    for source in sorted(predicted.sources):
        own = [(r.scores, r.place) for r in rows if r.source == source and r.scores]
        if not own or job.settings_of(source).min_score is not None:
            continue
        most = max(scores.most for scores, _ in own)
        trusted = LEAST_TRUSTED * (100 if 10 < most <= 100 else 1)
        if low := [(scores.least, place) for scores, place in own if scores.least < trusted]:
            least, place = min(low)
            message = (
                f"its scores run from {least:g} to {most:g}, and {len(low):,} of its "
                f"{plural(len(own), 'predicted image')} would have a label that scores under "
                f"{trusted:g}"
            )
            yield codes.SCORES_LOW.at(place, message, flags=f"--min-score {trusted:g}")


def _rows(candidates: Table, only_scored: bool = False) -> Iterator[_Scored]:
    table = candidates.select(_Scored.__struct_fields__)
    return rows_of(_Scored, table.filter(table["scores"].is_valid()) if only_scored else table)

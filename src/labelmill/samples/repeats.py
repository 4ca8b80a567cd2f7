"""The one rule for an image file that several samples claim.

Labels that agree are written once, labels that complete each other are joined, and labels that
differ stop the run. All the images that two label files or folders share decide which it is.
"""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, islice

import numpy as np
from msgspec import Struct

from labelmill.formats.comparison import (
    Comparison,
    LabelSet,
    common_size,
    declared_sizes,
    detail_of,
    is_predicted,
    is_unstated,
    scale_of,
    true_size,
    unshared_objects,
)
from labelmill.formats.sources import paths
from labelmill.model import codes
from labelmill.model.fingerprint import sample_digest
from labelmill.model.prepared import LabelPolicy
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import Place, Sample
from labelmill.model.scores import Predicted
from labelmill.model.text import list_briefly
from labelmill.samples import slots
from labelmill.samples.interpret import to_pixel_frame
from labelmill.samples.job import ReadJob
from labelmill.samples.notes import Findings
from labelmill.samples.slots import Slot
from labelmill.samples.stage import SAMPLES_PER_BATCH, store_candidates
from labelmill.storage.tables import Table, group_numbers, in_blocks, joined, repeats, rows_of

_PRECEDENCE = {"train": 0, "val": 1, "test": 2, None: 3}
# Further claims on one image are compared only with the first.
_MOST_COMPARED = 8

SetKey = tuple[str, str]
"""A source's name, and the label file or the folder of label files in it."""


class _Labelled(Struct, gc=False):
    source: str
    place: Place
    classes: list[str]


def once_each(candidates: Table, job: ReadJob, findings: Findings, predicted: Predicted) -> Table:
    """Keep at most one sample of each image file, whichever worker read it."""
    groups = list(repeats(group_numbers(candidates["file"], candidates["variant"])))
    if not groups:
        return candidates

    def claims() -> Iterator[list[Sample]]:
        for block in in_blocks(groups, SAMPLES_PER_BATCH):
            rows = rows_of(Slot, candidates.take(np.concatenate(block)))
            loaded = map(predicted.mark, slots.load(Sample, rows, job.scratch))
            yield from (sorted(islice(loaded, len(group)), key=_rank) for group in block)

    judge = _Judge(candidates, job, findings)
    for samples in claims():
        judge.compare(samples)
    judge.stop_if_sets_differ()
    settled = in_blocks(filter(None, map(judge.settle, claims())), SAMPLES_PER_BATCH)
    added = [store_candidates(block, job) for block in settled]
    stays = np.delete(np.arange(len(candidates)), np.concatenate(groups))
    return joined([candidates.take(stays), *added])


class _Judge:
    def __init__(self, candidates: Table, job: ReadJob, findings: Findings) -> None:
        self._job, self._findings, self._context = job, findings, job.read_context(ReadLog())
        self._sets: dict[SetKey, LabelSet] = {}
        self._comparisons: dict[tuple[SetKey, SetKey], Comparison] = {}
        # These pairs of sets found an image equally surely, and these name two splits for it.
        self._equally_near: set[tuple[SetKey, SetKey]] = set()
        self._of_two_splits: set[tuple[SetKey, SetKey]] = set()
        for row in rows_of(_Labelled, candidates):
            if row.place.entry or row.classes or not paths.is_image(row.place.file):
                key = _set_of(row.source, row.place)
                if key not in self._sets:
                    is_table = paths.suffix_of(key[1]) in ("csv", "tsv")
                    self._sets[key] = LabelSet(key[1], is_table=is_table)
                self._sets[key].images += 1
                self._sets[key].classes.update(row.classes)

    def compare(self, samples: list[Sample]) -> None:
        for pair, one, other in self._pairs(samples):
            if pair not in self._comparisons:
                self._comparisons[pair] = Comparison(self._sets[pair[0]], self._sets[pair[1]])
            self._comparisons[pair].add(one, other, self._context)
            if one.image.match_distance == other.image.match_distance:
                self._equally_near.add(pair)
            if one.split and other.split and one.split != other.split:
                self._of_two_splits.add(pair)

    def stop_if_sets_differ(self) -> None:
        """Two splits are no alternatives to choose from, so `settle` rejects their images."""
        pairs = sorted(p for p in self._comparisons if self._differ(p) and self._is_choice(p))
        losers = {max(pair, key=self._preference) for pair in pairs}
        # A choice cannot leave out a whole source, nor take back a --annotations that was given.
        is_settled = not self._job.settings.annotations and all(a[0] == b[0] for a, b in pairs)
        flags = _flags_without(losers, set(self._sets)) if pairs and is_settled else ""
        for pair in pairs:
            names = " or ".join(f"--annotations {shlex.quote(_path_of(key))}" for key in pair)
            hint = f"Choose with {names}, or remove the labels that are out of date."
            if pair[0][0] != pair[1][0]:
                hint = (
                    "Give only one of the two sources, or remove the labels that are out of date."
                )
            message = self._comparisons[pair].describe()
            self._findings.append(codes.LABELS_DIFFER.at(pair[0][0], message, hint, flags=flags))

    def settle(self, samples: list[Sample]) -> Sample | None:
        """The one sample to write, or None if the image is rejected."""
        if samples[0].image.span and len(set(map(sample_digest, samples))) > 1:
            return _join_records(samples, self._findings)
        nearest = min(samples, key=lambda s: (is_unstated(s), s.image.match_distance))
        own = [sample for sample in samples if not self._has_strayed(sample, nearest)]
        if rivals := self._rivals(own):
            places = list_briefly(str(rival.place_of()) for rival in rivals)
            message = f"{nearest.key} has different labels in {places}, and nothing tells which fit"
            for each in samples:
                where, objects = each.place_of(), len(each.objects)
                self._findings.append(
                    codes.LABELS_CONFLICT.at(where, message, images=1, objects=objects)
                )
            return None
        for other in (sample for sample in samples if self._has_strayed(sample, nearest)):
            message = f"no image of its own: {other.key} belongs to {nearest.place_of()}"
            self._findings.append(
                codes.IMAGE_MISSING.at(
                    other.place_of(), message, images=1, objects=len(other.objects)
                )
            )
        # Neither a prediction nor an entry without objects decides the split of a labelled image.
        real = own if is_predicted(own[0]) else [s for s in own if not is_predicted(s)]
        stated = [sample for sample in real if sample.objects] or real
        split = min((sample.split for sample in stated), key=_PRECEDENCE.__getitem__)
        if len(declared_sizes(stated)) > 1:
            fitting = {true_size(nearest, self._context)}
            own.sort(key=lambda s: (s not in stated, declared_sizes([s]) != fitting))
        merged = own[0].replace(split=split)
        if pinned := [sample for sample in real if sample.source in self._job.pins]:
            home = min(pinned, key=lambda sample: _PRECEDENCE[sample.split])
            merged = merged.replace(key=home.key, source=home.source, split=home.split)
        for other in own[1:]:
            merged = self._merge(merged, other)
        return merged

    def _merge(self, first: Sample, other: Sample) -> Sample:
        comparison, before = self._comparisons.get(_pair_of(first, other)), len(first.objects)
        is_alike = is_predicted(first) == is_predicted(other)
        if is_alike and comparison and comparison.unequal and not comparison.differs:
            first = self._with_objects_of(first, other)
        added, where = len(first.objects) - before, other.place_of()
        split = f", in {first.split}" if first.split != other.split and first.split else ""
        if added:
            kind, message = codes.LABELS_JOINED, f"its labels of {other.key} join those"
        else:
            kind, message = codes.IMAGE_REPEATED, f"{other.key} is written with the labels"
        message += f" of {first.place_of()}{split}"
        self._findings.append(kind.at(where, message, images=1, objects=len(other.objects) - added))
        if split and other.split and self._job.command == "check":
            leak = f"{other.key} is in {other.split} here, and in {first.split} too"
            self._findings.append(codes.SPLIT_LEAK.at(where, leak))
        return first

    def _with_objects_of(self, first: Sample, other: Sample) -> Sample:
        size = common_size((first, other), self._context)
        boxes = {item.box for item in unshared_objects(first, other, self._context)[1]}
        extra = tuple(o for o in other.objects if o.box.scaled(*scale_of(other, size)) in boxes)
        if scale_of(first, size) == scale_of(other, size):
            return first.replace(objects=(*first.objects, *extra))
        settings = replace(self._job.settings, declared_size="scale")
        first, other = (
            to_pixel_frame(each, size, settings, LabelPolicy(), [])
            for each in (first, other.replace(objects=extra))
        )
        return first.replace(objects=(*first.objects, *other.objects))

    def _pairs(
        self, samples: list[Sample]
    ) -> Iterator[tuple[tuple[SetKey, SetKey], Sample, Sample]]:
        """The pairs of claims from two sets, each in the order of the sets' names."""
        # The jobs of a labelling tool share frames by design, and a record holds its own image.
        if self._job.same_roots or samples[0].image.span:
            return
        stated = [sample for sample in samples if not is_unstated(sample)]
        if not all(map(is_predicted, stated)):
            stated = [sample for sample in stated if not is_predicted(sample)]
        if len({sample.split for sample in stated} - {None}) > 1:
            # Each split may hold only a part of what an undivided file says of the image.
            stated = [sample for sample in stated if sample.split]
        further = ((stated[0], other) for other in stated[_MOST_COMPARED:])
        for two in (*combinations(stated[:_MOST_COMPARED], 2), *further):
            one, other = sorted(two, key=lambda sample: _set_of(sample.source, sample.place_of()))
            pair = _pair_of(one, other)
            if pair[0] != pair[1] and pair[0] in self._sets and pair[1] in self._sets:
                yield pair, one, other

    def _rivals(self, samples: list[Sample]) -> list[Sample]:
        """The claims that contradict each other, within one file or between two splits."""
        by_file = defaultdict(list)
        for sample in (sample for sample in samples if sample.objects):
            by_file[sample.place_of().file, sample.split].append(sample)
        for rivals in by_file.values():
            if len(rivals) > 1 and len(set(map(sample_digest, rivals))) > 1:
                return rivals
        for pair, one, other in self._pairs(samples):
            is_open = pair in self._comparisons and self._differ(pair) and not self._is_choice(pair)
            if is_open and any(unshared_objects(one, other, self._context)):
                return [one, other]
        return []

    def _has_strayed(self, sample: Sample, nearest: Sample) -> bool:
        """Whether it took this image only because its own is missing."""
        is_further = sample.image.match_distance > nearest.image.match_distance
        is_stated = not (is_unstated(sample) or is_unstated(nearest))
        return is_further and is_stated and not self._label_same_images(_pair_of(sample, nearest))

    def _label_same_images(self, pair: tuple[SetKey, SetKey]) -> bool:
        if not (found := self._comparisons.get(pair)):
            return False
        is_most = found.shared > 1 and 2 * found.shared > min(
            found.first.images, found.second.images
        )
        return is_most or found.has_backup

    def _differ(self, pair: tuple[SetKey, SetKey]) -> bool:
        is_meant = pair in self._equally_near or self._label_same_images(pair)
        return is_meant and self._comparisons[pair].differs

    def _is_choice(self, pair: tuple[SetKey, SetKey]) -> bool:
        return pair not in self._of_two_splits or self._comparisons[pair].has_backup

    def _preference(self, key: SetKey) -> tuple[object, ...]:
        return paths.is_backup(key[1]), -self._sets[key].images, len(key[1]), key


def _set_of(source: str, place: Place) -> SetKey:
    prefix = f"{source}: " if place.file.startswith(f"{source}: ") else ""
    folder = paths.folder_of(place.file.removeprefix(prefix))
    return source, place.file if place.entry else f"{prefix}{folder or '.'}/"


def _pair_of(one: Sample, other: Sample) -> tuple[SetKey, SetKey]:
    first, second = sorted(_set_of(sample.source, sample.place_of()) for sample in (one, other))
    return first, second


def _path_of(key: SetKey) -> str:
    """The set as --annotations names it."""
    source, name = key
    return (name.replace(": ", "/", 1) if name.startswith(f"{source}: ") else name).rstrip("/")


def _flags_without(losers: set[SetKey], sets: set[SetKey]) -> str:
    """Name every other set of the losers' sources, each by its widest folder without a loser."""
    sources, lost, chosen = {key[0] for key in losers}, set(map(_path_of, losers)), set[str]()
    for path in (_path_of(key) for key in sets - losers if key[0] in sources):
        parts = path.split("/")
        starts = ("/".join(parts[:depth]) for depth in range(1, len(parts) + 1))
        clear = (
            start for start in starts if not any(f"{p}/".startswith(f"{start}/") for p in lost)
        )
        chosen.add(next(clear, None) or f"{path}/*")
    chosen = {"*" if path in (".", "./*") else path for path in chosen}
    return " ".join(f"--annotations {shlex.quote(path)}" for path in sorted(chosen))


def _rank(sample: Sample) -> tuple[object, ...]:
    """Drawn labels come before predictions and backups, then the most detailed, then train."""
    place = str(sample.place_of())
    doubts = is_unstated(sample), is_predicted(sample), not sample.objects, paths.is_backup(place)
    precedence = -detail_of(sample), sample.image.match_distance, _PRECEDENCE[sample.split]
    if sample.image.span:
        precedence = 0, 0, 0
    return doubts, precedence, len(place), place, sample_digest(sample), sample.key, sample.source


def _join_records(samples: list[Sample], findings: Findings) -> Sample:
    """Some scripts write one record a box, each with the whole image."""
    first, objects = samples[0], list(samples[0].objects)
    seen = {(item.name, item.box) for item in objects}
    for other in samples[1:]:
        new = [item for item in other.objects if (item.name, item.box) not in seen]
        seen.update((item.name, item.box) for item in new)
        objects += new
        message, again = f"it has the image of {first.place}", len(other.objects) - len(new)
        findings.append(codes.RECORDS_JOINED.at(other.place, message, images=1, objects=again))
    return first.replace(objects=tuple(objects))

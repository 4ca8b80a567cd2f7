"""Dividing images into folds by the rules of TAO's dataset_convert."""

import hashlib
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import msgspec
from msgspec import structs

from labelmill.export.job import Partitioner
from labelmill.export.tao.spec import Folds, Modifiers, fold_name, fold_number
from labelmill.export.tao.writers import FOLD_WRITERS
from labelmill.formats.json_text import decode_json
from labelmill.formats.sources import paths
from labelmill.formats.writer import ExportPlan, Writer
from labelmill.model import codes
from labelmill.model.errors import BadInputError, UsageError
from labelmill.model.findings import Finding
from labelmill.model.limits import MAX_IMAGE_BYTES
from labelmill.model.options import Settings
from labelmill.model.read_log import ReadLog
from labelmill.model.text import decode_text, list_briefly, plural
from labelmill.samples.select import Selection
from labelmill.samples.stage import SampleSummary
from labelmill.storage.hashed import HashSet, Lookup
from labelmill.storage.roots import Storage
from labelmill.storage.spill import SpillList, Taken, filtered, spill_sorted, spilling
from labelmill.trainers.base import find_trainer

Summaries = Sequence[SampleSummary]


@dataclass(frozen=True)
class FoldPartitioner(Partitioner):
    folds: Folds

    def arrange(self, selection: Selection, storage: Storage) -> Summaries:
        return _arrange(selection.summaries, self.folds, storage, selection.log)

    def shards_asked(self, split: str, settings: Settings) -> int:
        return self.folds.shards[fold_number(split)] or 1

    def make_writer(self, settings: Settings, plan: ExportPlan) -> Writer:
        return FOLD_WRITERS[find_trainer(settings.trainer).facts.layout](settings, plan, self.folds)


def _arrange(summaries: Summaries, folds: Folds, storage: Storage, log: ReadLog) -> Summaries:
    """The images to write, each with its fold as its split. The modifiers may repeat some."""
    if folds.mode == "by-source":
        members = [filtered(summaries, partial(_is_from, name)) for name in folds.sources]
    else:
        log.findings = spilling(Finding, map(_skip_missing_image, log.findings))
        members = (
            _by_name(summaries, folds, log)
            if folds.mode == "random"
            else _by_sequence(summaries, folds, storage, log)
        )
    training = len(members) - (folds.exempt is not None)
    most = folds.modifiers.most_samples and max(folds.modifiers.most_samples // max(training, 1), 1)
    arranged = SpillList[SampleSummary](SampleSummary)
    for number, fold in enumerate(members):
        if number != folds.exempt:
            fold = _modify(fold, folds.modifiers, most, log)
        arranged.extend(structs.replace(summary, split=fold_name(number)) for summary in fold)
        if 0 < len(fold) < folds.shards[number]:
            message = (
                f"{plural(len(fold), 'image')} cannot fill {folds.shards[number]:,} shards, and an "
                f"empty shard stops training, so there are {len(fold):,}"
            )
            log.findings.append(codes.SPEC_ADJUSTED.at(fold_name(number), message))
    return arranged


def _is_from(source: str, summary: SampleSummary) -> bool:
    return summary.source == source


def _skip_missing_image(finding: Finding) -> Finding:
    """TAO goes by the images, so a label file too many is no fault in a set made for it."""
    if finding.code != codes.IMAGE_MISSING.code:
        return finding
    place, objects = finding.place, finding.objects
    return codes.SAMPLE_SKIPPED.at(place, finding.message, images=1, objects=objects)


def _by_name(summaries: Summaries, folds: Folds, log: ReadLog) -> list[Summaries]:
    """Despite its name, "random" validates on the first file names."""
    ordered = spill_sorted(SampleSummary, summaries, lambda summary: paths.name_of(summary.key))
    if not folds.val_percent:
        message = (
            "it is 0, so as in TAO the training images are in fold 0: "
            "give the trainer a validation source, not a validation_fold"
        )
        log.findings.append(codes.SPEC_ADJUSTED.at("val_split", message))
        return [ordered, []]
    count = int(len(ordered) * folds.val_percent / 100)
    if not count:
        count = int(len(ordered) > 1)
        message = f"{folds.val_percent:g}% is less than one image, so fold 0 gets {count}"
        log.findings.append(codes.SPEC_ADJUSTED.at("val_split", message))
    return [Taken(ordered, range(count)), Taken(ordered, range(count, len(ordered)))]


def _by_sequence(
    summaries: Summaries, folds: Folds, storage: Storage, log: ReadLog
) -> list[Summaries]:
    try:
        data = storage.read(folds.sequences, MAX_IMAGE_BYTES)
        sequences = decode_json(
            decode_text(data, paths.name_of(folds.sequences), log.findings),
            dict[str, list[str | int]],
        )
    except (BadInputError, msgspec.ValidationError) as error:
        raise UsageError(f"{folds.sequences}: expected frame names by sequence: {error}") from None
    by_stem, listed = Lookup(summaries, lambda summary: paths.stem_of(summary.key)), HashSet()
    members = [array("q") for _ in folds.shards]
    unknown = []
    longest_first = sorted(sequences, key=lambda name: (-len(sequences[name]), name))
    for turn, name in enumerate(longest_first):
        for frame in map(str, sequences[name]):
            found = by_stem.positions(frame) if listed.add(frame) else ()
            members[turn % len(members)].extend(found)
            unknown += [] if found else [frame]
    where = paths.name_of(folds.sequences)
    if unknown:
        message = f"no labelled image, or a second listing, for {list_briefly(unknown)}"
        log.findings.append(codes.SPLIT_UNKNOWN_IMAGE.at(where, message, count=len(unknown)))
    for summary in (each for each in summaries if paths.stem_of(each.key) not in listed):
        log.findings.append(_skipped(summary, f"{where} does not list it"))
    if empty := sum(not fold for fold in members):
        message = f"there are too few sequences: {plural(empty, 'fold')} would be empty"
        log.findings.append(codes.SPEC_ADJUSTED.at("num_partitions", message))
    # As in TAO, the order is reversed and the folds after an empty one move down.
    return [*(Taken(summaries, fold) for fold in reversed(members) if fold), *[[]] * empty]


def _modify(fold: Summaries, modifiers: Modifiers, most: int, log: ReadLog) -> Summaries:
    kept = SpillList[SampleSummary](SampleSummary)
    for summary in spill_sorted(SampleSummary, fold, lambda summary: summary.order):
        counts: Counter[str] = Counter()
        for name in summary.classes.keys() & modifiers.targets.keys():
            counts[modifiers.targets[name]] += summary.classes[name]
        if len(counts) == 1 and (only := next(iter(counts))) in modifiers.not_alone:
            log.findings.append(_skipped(summary, f"filter_samples_containing_only names {only}"))
        elif most and len(kept) >= most:
            log.findings.append(_skipped(summary, "max_training_samples is reached"))
        else:
            kept.append(summary)
            copies = modifiers.duplicates if _favours_rare_class(counts, modifiers) else 0
            for copy in range(min(copies, most - len(kept)) if most else copies):
                # Its own place in the order keeps a copy out of its original's batch.
                order = hashlib.blake2b(b"%d" % copy + summary.order, digest_size=8).digest()
                kept.append(structs.replace(summary, order=order))
                log.images += 1
                log.objects += summary.objects
                log.findings.append(codes.SAMPLE_REPEATED.at(summary.place, "it is written again"))
    return kept


def _favours_rare_class(counts: Counter[str], modifiers: Modifiers) -> bool:
    fewest = min((counts[name] for name in modifiers.dominant), default=None)
    return fewest is not None and any(
        count > fewest * modifiers.imbalance.get(name, 1.0)
        for name, count in counts.items()
        if name not in modifiers.dominant
    )


def _skipped(summary: SampleSummary, reason: str) -> Finding:
    return codes.SAMPLE_SKIPPED.at(summary.place, reason, images=1, objects=summary.objects)

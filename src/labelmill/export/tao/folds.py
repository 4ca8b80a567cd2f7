"""Dividing images into folds by the rules of TAO's dataset_convert."""

from collections import Counter
from dataclasses import dataclass

import msgspec
import numpy as np
from msgspec import Struct
from pyarrow import compute as pc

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
from labelmill.model.schema import Place
from labelmill.model.text import decode_text, list_briefly, plural
from labelmill.samples.image_rows import order_of
from labelmill.samples.inventory import Inventory
from labelmill.samples.notes import Findings
from labelmill.storage.roots import Storage
from labelmill.storage.tables import (
    Positions,
    Table,
    as_text,
    flags_of,
    rows_of,
    to_column,
    to_table,
    values_of,
    with_columns,
)
from labelmill.trainers.base import find_trainer


class _Image(Struct, gc=False):
    place: Place
    order: int
    objects: int
    classes: list[str]
    counts: list[int]


@dataclass(frozen=True)
class FoldPartitioner(Partitioner):
    folds: Folds

    def arrange(self, inventory: Inventory, storage: Storage) -> None:
        """Give each image its fold as its split. The modifiers may repeat or skip some."""
        folds, images = self.folds, inventory.images
        members = _members(inventory, folds, storage)
        training = max(len(members) - (folds.exempt is not None), 1)
        most = folds.modifiers.most_samples and max(folds.modifiers.most_samples // training, 1)
        rows, orders, names = list[int](), list[int](), list[str]()
        for number, fold in enumerate(members):
            kept = list(zip(fold.tolist(), values_of(images["order"].take(fold)), strict=True))
            kept = (
                kept if number == folds.exempt else _modify(fold, folds.modifiers, most, inventory)
            )
            rows += (row for row, _ in kept)
            orders += (order for _, order in kept)
            names += [fold_name(number)] * len(kept)
            if 0 < len(kept) < folds.shards[number]:
                message = (
                    f"{plural(len(kept), 'image')} cannot fill {folds.shards[number]:,} shards, "
                    f"and an empty shard stops training, so there are {len(kept):,}"
                )
                inventory.findings.append(codes.SPEC_ADJUSTED.at(fold_name(number), message))
        held_out = folds.held_out
        inventory.role_of = lambda split: "val" if fold_number(split) == held_out else "train"
        taken = images.take(to_column(rows, int))
        inventory.images = with_columns(taken, split=to_column(names), order=to_column(orders, int))

    def shards_asked(self, split: str, settings: Settings) -> int:
        return self.folds.shards[fold_number(split)] or 1

    def make_writer(self, settings: Settings, plan: ExportPlan) -> Writer:
        return FOLD_WRITERS[find_trainer(settings.trainer).facts.layout](settings, plan, self.folds)


def _members(inventory: Inventory, folds: Folds, storage: Storage) -> list[Positions]:
    images = inventory.images
    if folds.mode == "by-source":
        sources = as_text(images["source"])
        return [np.flatnonzero(flags_of(pc.equal(sources, name))) for name in folds.sources]
    findings = Findings(to_table(Finding, map(_skip_missing_image, inventory.findings)))
    inventory.findings = findings
    if folds.mode == "random":
        return _by_name(images, folds, findings)
    return _by_sequence(images, folds, storage, findings)


def _skip_missing_image(finding: Finding) -> Finding:
    """TAO goes by the images, so a label file too many is no fault in a set made for it."""
    if finding.code != codes.IMAGE_MISSING.code:
        return finding
    place, objects = finding.place, finding.objects
    return codes.SAMPLE_SKIPPED.at(place, finding.message, images=1, objects=objects)


def _by_name(images: Table, folds: Folds, findings: Findings) -> list[Positions]:
    """Despite its name, "random" validates on the first file names."""
    names = to_column(map(paths.name_of, values_of(images["key"])))
    ordered, count = np.array(pc.sort_indices(names), np.int64), len(images)
    if not folds.val_percent:
        message = (
            "it is 0, so as in TAO the training images are in fold 0: "
            "give the trainer a validation source, not a validation_fold"
        )
        findings.append(codes.SPEC_ADJUSTED.at("val_split", message))
    elif not (count := int(len(images) * folds.val_percent / 100)):
        count = int(len(images) > 1)
        message = f"{folds.val_percent:g}% is less than one image, so fold 0 gets {count}"
        findings.append(codes.SPEC_ADJUSTED.at("val_split", message))
    return [ordered[:count], ordered[count:]]


def _by_sequence(
    images: Table, folds: Folds, storage: Storage, findings: Findings
) -> list[Positions]:
    where, guessed = paths.name_of(folds.sequences), list[Finding]()
    try:
        text = decode_text(storage.read(folds.sequences, MAX_IMAGE_BYTES), where, guessed)
        sequences = decode_json(text, dict[str, list[str | int]])
    except (BadInputError, msgspec.ValidationError) as error:
        raise UsageError(f"{folds.sequences}: expected frame names by sequence: {error}") from None
    findings.extend(guessed)
    longest_first = sorted(sequences, key=lambda name: (-len(sequences[name]), name))
    frames = to_column(str(frame) for name in longest_first for frame in sequences[name])
    lengths = [len(sequences[name]) for name in longest_first]
    fold_of = np.r_[np.arange(len(lengths)).repeat(lengths) % len(folds.shards), -1]
    stems = to_column(map(paths.stem_of, values_of(images["key"])))
    listed_at = np.array(pc.index_in(stems, frames).fill_null(-1))
    if len(unknown := frames.filter(~np.isin(np.arange(len(frames)), listed_at))):
        message = f"no labelled image, or a second listing, for {list_briefly(values_of(unknown))}"
        findings.append(codes.SPLIT_UNKNOWN_IMAGE.at(where, message, count=len(unknown)))
    for image in rows_of(_Image, images.filter(listed_at < 0)):
        findings.append(_skipped(image, f"{where} does not list it"))
    members = [np.flatnonzero(fold_of[listed_at] == n) for n in range(len(folds.shards))]
    if empty := sum(not len(fold) for fold in members):
        message = f"there are too few sequences: {plural(empty, 'fold')} would be empty"
        findings.append(codes.SPEC_ADJUSTED.at("num_partitions", message))
    # As in TAO, the order is reversed and the folds after an empty one move down.
    return [fold for fold in members[::-1] if len(fold)] + [np.arange(0)] * empty


def _modify(
    fold: Positions, modifiers: Modifiers, most: int, inventory: Inventory
) -> list[tuple[int, int]]:
    """Returns the row of each image to write, with its place in the stored order."""
    images, findings, kept = inventory.images, inventory.findings, list[tuple[int, int]]()
    fold = fold[np.array(images["order"])[fold].argsort(kind="stable")]
    for row, image in zip(fold.tolist(), rows_of(_Image, images.take(fold)), strict=True):
        counts: Counter[str] = Counter()
        for name, count in zip(image.classes, image.counts, strict=True):
            if name in modifiers.targets:
                counts[modifiers.targets[name]] += count
        if len(counts) == 1 and (only := next(iter(counts))) in modifiers.not_alone:
            findings.append(_skipped(image, f"filter_samples_containing_only names {only}"))
        elif most and len(kept) >= most:
            findings.append(_skipped(image, "max_training_samples is reached"))
        else:
            kept.append((row, image.order))
            copies = modifiers.duplicates if _favours_rare_class(counts, modifiers) else 0
            for copy in range(min(copies, most - len(kept)) if most else copies):
                # Its own place in the order keeps a copy out of its original's batch.
                kept.append((row, order_of(b"%d" % copy + (image.order + 2**63).to_bytes(8))))
                inventory.log.images += 1
                inventory.log.objects += image.objects
                findings.append(codes.SAMPLE_REPEATED.at(image.place, "it is written again"))
    return kept


def _favours_rare_class(counts: Counter[str], modifiers: Modifiers) -> bool:
    fewest = min((counts[name] for name in modifiers.dominant), default=None)
    return fewest is not None and any(
        count > fewest * modifiers.imbalance.get(name, 1.0)
        for name, count in counts.items()
        if name not in modifiers.dominant
    )


def _skipped(image: _Image, reason: str) -> Finding:
    return codes.SAMPLE_SKIPPED.at(image.place, reason, images=1, objects=image.objects)

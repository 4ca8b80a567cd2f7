"""Dividing images into folds by the rules of TAO's dataset_convert."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence

import msgspec
from msgspec import structs

from labelmill.export.spool import Card
from labelmill.formats import paths
from labelmill.formats.json_text import as_utf8, decode_json
from labelmill.model import codes
from labelmill.model.errors import BadInputError, UsageError
from labelmill.model.findings import Finding
from labelmill.model.limits import MAX_IMAGE_BYTES
from labelmill.model.notes import Notes
from labelmill.model.text import plural, some
from labelmill.storage.roots import Storage
from labelmill.trainers.tao_convert_spec import Folds, Modifiers, fold_name


def arrange_folds(
    cards: Sequence[Card], folds: Folds, storage: Storage, notes: Notes
) -> list[Card]:
    """The cards to write, each with its fold as its split. The modifiers may repeat some."""
    if folds.mode == "by-source":
        members = [[card for card in cards if card.source == name] for name in folds.sources]
    else:
        notes.findings[:] = map(_pardon_missing_image, notes.findings)
        members = (
            _by_name(cards, folds, notes)
            if folds.mode == "random"
            else _by_sequence(cards, folds, storage, notes)
        )
    training = len(members) - (folds.exempt is not None)
    most = folds.modifiers.most_samples and max(folds.modifiers.most_samples // max(training, 1), 1)
    arranged = []
    for number, fold in enumerate(members):
        if number != folds.exempt:
            fold = _modify(fold, folds.modifiers, most, notes)
        arranged += [structs.replace(card, split=fold_name(number)) for card in fold]
        if 0 < len(fold) < folds.shards[number]:
            message = (
                f"{plural(len(fold), 'image')} cannot fill {folds.shards[number]:,} shards, and an "
                f"empty shard stops training, so there are {len(fold):,}"
            )
            notes.findings.append(codes.SPEC_ADJUSTED.at(fold_name(number), message))
    return arranged


def _pardon_missing_image(finding: Finding) -> Finding:
    """TAO goes by the images, so a label file too many is no fault in a set made for it."""
    if finding.code != codes.IMAGE_MISSING.code:
        return finding
    return codes.SAMPLE_SKIPPED.at(
        finding.where, finding.message, images=1, objects=finding.objects
    )


def _by_name(cards: Sequence[Card], folds: Folds, notes: Notes) -> list[list[Card]]:
    """Despite its name, "random" validates on the first file names."""
    ordered = sorted(cards, key=lambda card: paths.name_of(card.key))
    if not folds.val_percent:
        message = (
            "it is 0, so as in TAO the training images are in fold 0: "
            "give the trainer a validation source, not a validation_fold"
        )
        notes.findings.append(codes.SPEC_ADJUSTED.at("val_split", message))
        return [ordered, []]
    count = int(len(ordered) * folds.val_percent / 100)
    if not count:
        count = int(len(ordered) > 1)
        message = f"{folds.val_percent:g}% is less than one image, so fold 0 gets {count}"
        notes.findings.append(codes.SPEC_ADJUSTED.at("val_split", message))
    return [ordered[:count], ordered[count:]]


def _by_sequence(
    cards: Sequence[Card], folds: Folds, storage: Storage, notes: Notes
) -> list[list[Card]]:
    try:
        data, _ = as_utf8(storage.read(folds.sequences, MAX_IMAGE_BYTES))
        sequences = decode_json(data, dict[str, list[str | int]])
    except (BadInputError, msgspec.ValidationError) as error:
        raise UsageError(f"{folds.sequences}: expected frame names by sequence: {error}") from None
    waiting = defaultdict(list)
    for card in cards:
        waiting[paths.stem_of(card.key)].append(card)
    members: list[list[Card]] = [[] for _ in folds.shards]
    unknown = []
    longest_first = sorted(sequences, key=lambda name: (-len(sequences[name]), name))
    for turn, name in enumerate(longest_first):
        for frame in map(str, sequences[name]):
            members[turn % len(members)] += (found := waiting.pop(frame, []))
            unknown += [] if found else [frame]
    where = paths.name_of(folds.sequences)
    if unknown:
        message = f"no labelled image, or a second listing, for {some(unknown)}"
        notes.findings.append(codes.SPLIT_UNKNOWN_IMAGE.at(where, message, count=len(unknown)))
    for card in (card for left in waiting.values() for card in left):
        notes.findings.append(_skipped(card, f"{where} does not list it"))
    if empty := members.count([]):
        message = f"there are too few sequences: {plural(empty, 'fold')} would be empty"
        notes.findings.append(codes.SPEC_ADJUSTED.at("num_partitions", message))
    # As in TAO, the order is reversed and the folds after an empty one move down.
    return [fold for fold in reversed(members) if fold] + [[] for _ in range(empty)]


def _modify(fold: list[Card], modifiers: Modifiers, most: int, notes: Notes) -> list[Card]:
    kept: list[Card] = []
    for card in sorted(fold, key=lambda card: card.order):
        counts: Counter[str] = Counter()
        for name in card.classes.keys() & modifiers.targets.keys():
            counts[modifiers.targets[name]] += card.classes[name]
        if len(counts) == 1 and (only := next(iter(counts))) in modifiers.not_alone:
            notes.findings.append(_skipped(card, f"filter_samples_containing_only names {only}"))
        elif most and len(kept) >= most:
            notes.findings.append(_skipped(card, "max_training_samples is reached"))
        else:
            kept.append(card)
            copies = modifiers.duplicates if _favours_rare_class(counts, modifiers) else 0
            for copy in range(min(copies, most - len(kept)) if most else copies):
                # Its own place in the order keeps a copy out of its original's batch.
                order = hashlib.blake2b(b"%d" % copy + card.order, digest_size=8).digest()
                kept.append(structs.replace(card, order=order))
                notes.images += 1
                notes.objects += card.objects
                notes.findings.append(codes.SAMPLE_REPEATED.at(card.origin, "it is written again"))
    return kept


def _favours_rare_class(counts: Counter[str], modifiers: Modifiers) -> bool:
    fewest = min((counts[name] for name in modifiers.dominant), default=None)
    return fewest is not None and any(
        count > fewest * modifiers.imbalance.get(name, 1.0)
        for name, count in counts.items()
        if name not in modifiers.dominant
    )


def _skipped(card: Card, reason: str) -> Finding:
    return codes.SAMPLE_SKIPPED.at(card.origin, reason, images=1, objects=card.objects)

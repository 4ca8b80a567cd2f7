"""Each image's split, name and id, carried on from the previous export."""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from labelmill.export import identity
from labelmill.export.groups import Member, components, twin_number
from labelmill.export.index import Assignment, Previous
from labelmill.export.job import Job
from labelmill.export.manifest import recorded_settings
from labelmill.export.splits import assign_folds, assign_splits
from labelmill.formats.writer import Writer
from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.limits import MAX_SOURCE_ID
from labelmill.model.options import Settings
from labelmill.model.schema import SPLITS, UNSPLIT, ImageRef
from labelmill.model.text import list_briefly, plural
from labelmill.samples.select import Selection
from labelmill.samples.stage import SampleSummary
from labelmill.samples.twins import Contents, augmented_from, identical_files, leaks, no_contents
from labelmill.storage.hashed import as_array, first_positions, repeats
from labelmill.storage.roots import Storage
from labelmill.storage.spill import Positions, SpillList, fetch
from labelmill.trainers.base import writer_class


def assign_images(
    job: Job, selection: Selection, previous: Previous, earlier: identity.Earlier, writer: Writer
) -> Iterator[tuple[SampleSummary, Assignment, Assignment | None]]:
    """Each image with its new line of the index, as far as that is known, and its earlier one."""
    summaries, settings = selection.summaries, writer.settings
    was = previous.manifest.settings if previous.manifest else {}
    now = recorded_settings(settings)
    same_kind = all(was.get(name) == now[name] for name in ("to", "trainer"))
    known, ids, has_splits = no_contents(len(summaries)), array("q"), job.draws_splits
    kept = SpillList[str | None](str | None)
    for n, (summary, before) in enumerate(zip(summaries, earlier, strict=True)):
        is_same = before and before.digest == summary.digest
        if content := (before.content if before and is_same else "") or summary.content:
            known[n] = content
        own = summary.source_id or 0
        ids.extend((own if 0 < own <= MAX_SOURCE_ID else 0, before.source_id if before else 0))
        has_splits = has_splits or bool(summary.split or (before and before.split != UNSPLIT))
        keeps_name = before and same_kind and before.shard and before.key == summary.key
        kept.append(before.name if before and keeps_name else None)
    twins = _twins(summaries, known, job.storage) if has_splits else np.zeros(len(known), np.int64)
    splits, folds = _divide(job, selection, earlier, twins, was)
    selection.log.findings += _leaks(summaries, twins, splits)

    names = identity.Names(kept, writer.names_for)
    spent = np.fromiter((image.source_id for image in previous.images), np.int64)
    numbers = as_array(identity.source_ids(np.asarray(ids)[::2], np.asarray(ids)[1::2], spent))
    rounds_ids = job.trainer and job.trainer.source_ids and job.trainer.source_ids.as_float32
    if rounds_ids and max(numbers, default=0) > MAX_SOURCE_ID:
        message = f"ids pass {MAX_SOURCE_ID:,}, which {settings.trainer} cannot tell apart"
        selection.log.findings.append(codes.SOURCE_ID.at("records", message))
    columns = names.is_kept, splits, numbers, known, as_array(folds)
    for s, before, is_kept, split, id, content, fold in zip(
        summaries, earlier, *columns, strict=True
    ):
        name = before.name if is_kept else names.new(s)
        image = Assignment(s.key, s.source, name, split, id, s.image.size, s.digest, s.group)
        image.content, image.checksum, image.fold = content.decode(), s.image.checksum, fold
        yield s, image, before


def _divide(
    job: Job,
    selection: Selection,
    earlier: identity.Earlier,
    twins: Positions,
    was: Mapping[str, Any],
) -> tuple[list[str], Positions]:
    """Each image's split, and its part under --fold."""
    settings, findings = job.settings, selection.log.findings
    members = SpillList[Member](
        Member,
        (
            Member(s.key, s.learnable, s.group, s.split, e.split if e else None, twin)
            for s, e, twin in zip(selection.summaries, earlier, as_array(twins), strict=True)
        ),
    )
    now = recorded_settings(settings)
    changed = any(now[share] not in (None, was.get(share)) for share in ("val_split", "test_split"))
    folds = np.zeros(len(members), np.int64)
    if settings.fold:
        if was.get("fold", [0, 0])[1] == settings.fold[1]:
            folds = np.fromiter((before.fold if before else 0 for before in earlier), np.int64)
        folds, held_out = assign_folds(members, folds, settings), settings.fold[0]
        splits = ["val" if n == held_out else "train" if n else "test" for n in as_array(folds)]
    else:
        deleted = (
            Member(e.key, (), e.group, None, e.split, _original(e.key)) for e in earlier.gone
        )
        divide = writer_class(settings).divides
        splits = assign_splits(
            members, settings, divide=divide, shares_changed=changed, deleted=deleted
        )
    outcomes = zip(members, splits, strict=True) if was else ()
    moved = SpillList[str](str, (m.key for m, s in outcomes if m.earlier not in (None, UNSPLIT, s)))
    if moved:
        message = f"{plural(len(moved), 'image')} moved, as the source or the settings now ask"
        findings.append(codes.SPLIT_MOVED.at(list_briefly(moved), message, count=len(moved)))
    findings += _unused_seed(settings, was, members, job.draws_splits, changed)
    return splits, folds


def _original(key: str) -> int:
    return twin_number(augmented_from(key))


def _twins(summaries: Sequence[SampleSummary], known: Contents, storage: Storage) -> Positions:
    """For each image, a number that it shares with all its copies, identical or augmented."""
    images, names = SpillList[ImageRef](ImageRef), array("q")
    for summary in summaries:
        images.append(summary.image)
        window = summary.window
        whole = hash((summary.source, window.of)) if window else 0
        names.extend((_original(window.of if window else summary.key), whole))
    originals, wholes = np.asarray(names).reshape(-1, 2).T
    identical = identical_files(images, known, storage)
    twins = np.where(originals, originals, np.where(identical, identical, wholes))
    links = np.flatnonzero((identical != 0) & (originals != 0))
    if len(links):
        # Originals come first and so lead, since deleted images are known only by those.
        in_order = np.r_[originals[links][::-1], identical[links], twins]
        nodes, count = first_positions(in_order), len(links)
        leaders = components(len(nodes), nodes[:count][::-1], nodes[count : 2 * count])
        twins = in_order[leaders[nodes[2 * count :]]]
    return twins


def _leaks(
    summaries: Sequence[SampleSummary], twins: Positions, splits: list[str]
) -> Iterator[Finding]:
    copies = np.flatnonzero(twins)
    for positions in (copies[found].tolist() for found in repeats(twins[copies])):
        if len({splits[n] for n in positions}) > 1:
            images = zip(positions, fetch(summaries, positions), strict=True)
            yield from leaks((True, splits[n], s.key, s.place) for n, s in images)


def _unused_seed(
    settings: Settings,
    was: Mapping[str, Any],
    members: Sequence[Member],
    is_split: bool,
    is_redrawn: bool,
) -> Iterator[Finding]:
    if settings.seed == was.get("seed", 0) or settings.sample or settings.max_background:
        return
    asks = any(
        each is not None for each in (settings.val_split, settings.test_split, settings.fold)
    )
    if not (asks or (is_split and any(member.own is None for member in members))):
        yield codes.SEED_UNUSED.at("--seed", "no split is drawn")
    elif not is_redrawn and any(member.earlier in SPLITS for member in members):
        yield codes.SEED_UNUSED.at("--seed", "the images of the previous export keep their splits")

"""Every file of a source is accounted for: it is read, or it is counted as passed over.

This module chooses among the formats in a source. `samples/repeats.py` settles each image that
several label files claim, by the same `Comparison`.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import permutations

from msgspec import msgpack

from labelmill.formats.base import ReadContext, UnitName, reader_of
from labelmill.formats.coco.document import lists_only_images
from labelmill.formats.comparison import (
    Comparison,
    LabelSet,
    declared_sizes,
    detail_of,
    is_predicted,
    is_unstated,
)
from labelmill.formats.sources import paths
from labelmill.formats.sources.files import Files
from labelmill.formats.sources.listing import Listing, by_folder
from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.read_log import ReadLog, Unread
from labelmill.model.registry import FORMATS, READERS
from labelmill.model.schema import Object, Sample
from labelmill.model.text import list_briefly, plural
from labelmill.storage.exports import MANIFEST, is_ours
from labelmill.storage.roots import absolute, path_under

# Many formats keep masks beside their labels, so masks are labels only where no others are found.
_MASKS = "masks"
_decode_sample = msgpack.Decoder(Sample).decode


@dataclass
class _Trial:
    """One format's labels, read in order to compare them with another format's."""

    format: str
    files: Files
    labels: LabelSet
    listing: Listing
    """A copy of the source's, which keeps what this format has taken apart from the others."""
    log: ReadLog = field(default_factory=ReadLog)
    """What dividing found. Parsing is done again, and reports then."""
    units: list[UnitName] = field(default_factory=list)
    samples: dict[str, bytes] = field(default_factory=dict)
    """They are encoded, which takes a fraction of the memory, and keyed by image path."""
    losses: list[Finding] = field(default_factory=list)
    predicted: int = 0

    @property
    def is_predicted(self) -> bool:
        return 2 * self.predicted > len(self.samples)

    @property
    def is_unnamed(self) -> bool:
        return all(map(str.isdecimal, self.labels.classes))


def find_labels(listing: Listing, context: ReadContext) -> dict[str, Files]:
    """The label files, by format. Several formats remain for `divide_labels` to compare."""
    if given := listing.source.format or context.settings.format:
        if len(listing.candidates) == 1 and listing.names_files:
            return {given: listing.candidates}
        files = reader_of(given).detect(listing).files
        if not listing.source.format and reader_of(given).has_label_files:
            claims = _sure(listing.narrowed(files)) | {given: files}
            files = _disjoint(claims, listing)[given] or files
        return {given: files}
    if not (sure := _sure(listing)):
        usual = (format for format in READERS if not FORMATS[format].is_derived)
        guesses = ((format, reader_of(format).detect(listing).files) for format in usual)
        guess = max(guesses, key=lambda guess: len(guess[1]))
        masks = reader_of(_MASKS).detect(listing)
        return {_MASKS: masks.files} if masks.sure else dict([guess])
    if len(sure) > 1 and (results := sure.pop("coco-results", None)):
        if sure.keys() == {"coco"} and lists_only_images(listing, sure["coco"]):
            return {"coco-results": results}
        _pass_over("coco-results", results, "they are predictions", listing, context)
    if "tfrecord" in sure and (_is_export(listing) or not listing.images.photographs):
        # The labels beside such records are only there for evaluation.
        folders = _validates_on_folders(listing) and reader_of("kitti").detect(listing).files
        return ({"kitti": folders} if folders else {}) | {"tfrecord": sure["tfrecord"]}
    return {format: files for format, files in _disjoint(sure, listing).items() if files}


def _sure(listing: Listing) -> dict[str, Files]:
    evidence = {format: reader_of(format).detect(listing) for format in READERS if format != _MASKS}
    return {format: found.files for format, found in evidence.items() if found.sure}


def _disjoint(sure: dict[str, Files], listing: Listing) -> dict[str, Files]:
    """A format gives up the files that it took only for their place, if another knows them."""
    for format, other in permutations(sure, 2):
        for both in by_folder(sure[format].among([sure[other]])).values():
            shared = listing.narrowed(both)
            if reader_of(other).detect(shared).sure and not reader_of(format).detect(shared).sure:
                sure[format] = sure[format].without(both)
    return sure


def choose_labels(listing: Listing, context: ReadContext) -> Listing | None:
    """Apply --annotations. Returns None, with a finding, if one of its paths names nothing."""
    source, given, chosen = listing.source, context.settings.annotations or (), {}
    for text in given:
        path = "/".join(paths.foreign_parts(text))
        whole = path_under(absolute(text), source.root)
        spellings = path, path.removeprefix(f"{source.name}/"), source.wrapper + path, whole
        found = (listing.under(each) for each in spellings if each is not None)
        if files := next(filter(None, found), None):
            chosen[text] = files
    context.log.chosen += chosen
    # Among several sources, a path may belong to another one.
    if not source.prefix and (unknown := [text for text in given if text not in chosen]):
        choices = [place for pair in _sure(listing).items() for place in _places(*pair)]
        context.log.findings.append(unknown_labels(unknown, choices))
        return None
    if not chosen:
        return listing
    narrowed = listing.narrowed(listing.candidates.among(chosen.values()))
    narrowed.names_files = all(len(files) == 1 for files in chosen.values())
    return narrowed


def unknown_labels(unknown: list[str], choices: list[str]) -> Finding:
    message = f"no file or folder in the source is {list_briefly(unknown)}"
    hint = f"Give --annotations one of {list_briefly(choices, 12)}." if choices else None
    return codes.NO_ANNOTATIONS.at("--annotations", message, hint)


def divide_labels(
    listing: Listing, found: dict[str, Files], context: ReadContext
) -> Iterator[UnitName]:
    """Yield the units of the formats that are to be read, and log the files that are not."""
    if not (_MASKS in found or context.settings.format or listing.source.format):
        _pass_over_masks(listing, context)
    if len(found) > 1 and not ("tfrecord" in found and _is_export(listing)):
        records = found.pop("tfrecord", None)
        trials = [_try(format, files, listing, context) for format, files in found.items()]
        if records and not any(len(each.samples) > len(each.losses) for each in trials):
            found = {"tfrecord": records}
        else:
            kept, found = _compare(trials, listing, context), {}
            if records and kept and not _pass_over_records(records, kept, listing, context):
                return
            for trial in kept:
                context.log.extend(trial.log)
                listing.used.append(trial.files)
                listing.named_images += trial.listing.named_images
                listing.listed_folders |= trial.listing.listed_folders
                yield from trial.units
    for format, files in found.items():
        listing.used.append(files)
        for unit in reader_of(format).divide(listing, files, context):
            yield format, context.scratch.put(unit)
    context.log.unread.append(_unread(listing, context.log))


def _try(format: str, files: Files, listing: Listing, context: ReadContext) -> _Trial:
    name = f"{format} ({list_briefly(_places(format, files))})"
    listing = listing.narrowed(listing.candidates)
    trial = _Trial(format, files, LabelSet(name, is_table=format == "csv"), listing)
    reader, parsing = reader_of(format), replace(context, log=ReadLog())
    for unit in reader.divide(listing, files, replace(context, log=trial.log)):
        trial.units.append((format, context.scratch.put(unit)))
        for sample in reader.read(unit, parsing):
            if is_unstated(sample):
                continue
            if earlier := trial.samples.get(sample.image.path):
                own = _decode_sample(earlier)
                more = (item for item in sample.objects if not _repeats(item, own))
                sample = own.replace(objects=(*own.objects, *more), split=own.split or sample.split)
            trial.samples[sample.image.path] = msgpack.encode(sample)
            trial.labels.classes.update(item.name for item in sample.objects)
            trial.predicted += is_predicted(sample)
    findings = trial.log.findings + parsing.log.findings
    trial.losses = [f for f in findings if f.severity == "error" and (f.images or not f.objects)]
    trial.labels.images = len(trial.samples)
    return trial


def _repeats(item: Object, sample: Sample) -> bool:
    return any((item.name, item.box) == (other.name, other.box) for other in sample.objects)


def _compare(trials: list[_Trial], listing: Listing, context: ReadContext) -> list[_Trial]:
    """Keep the fullest format, and each other that adds to it. Keep none if two differ."""
    trials.sort(key=lambda t: (not t.samples, t.is_predicted, t.is_unnamed, -len(t.samples)))
    kept = trials[:1]
    for trial in trials[1:]:
        if trial.is_predicted and not kept[0].is_predicted:
            _pass_over(trial.format, trial.files, "they are predictions", listing, context)
            continue
        adds, objection = _weigh(trial, kept, listing, context)
        if objection:
            usable = (each for each in trials if not each.is_predicted)
            best = max(
                usable, key=lambda t: (not t.labels.is_backup, len(t.samples)), default=trial
            )
            choices = (
                f"--from {each.format} ({plural(len(each.samples), 'image')})" for each in trials
            )
            hint = f"Choose with {' or '.join(choices)}, or remove the labels that are out of date."
            where, flags = listing.source.name, f"--from {best.format}"
            context.log.findings.append(codes.LABELS_DIFFER.at(where, objection, hint, flags=flags))
            return []
        if adds:
            kept.append(trial)
        else:
            reason = f"they add nothing to the {kept[0].format} labels"
            _pass_over(trial.format, trial.files, reason, listing, context)
    return kept


def _weigh(
    trial: _Trial, kept: list[_Trial], listing: Listing, context: ReadContext
) -> tuple[bool, str]:
    """Returns whether the trial adds to those kept, and why they cannot be read together."""
    comparisons = [Comparison(each.labels, trial.labels) for each in kept]
    is_unnamed = trial.is_unnamed and not kept[0].is_unnamed
    new, held_out, detailed, resized = 0, 0, 0, 0
    for path, data in trial.samples.items():
        sample, is_new = _decode_sample(data), True
        for other, comparison in zip(kept, comparisons, strict=True):
            if path in other.samples:
                known, is_new = _decode_sample(other.samples[path]), False
                comparison.add(known, sample, context)
                held_out += sample.split in ("val", "test") and not known.split
                detailed += detail_of(sample) > detail_of(known)
                # Only the image can tell which of two declared sizes is its own.
                resized += len(declared_sizes((known, sample))) > 1
        new += is_new and bool(sample.objects or not is_unnamed)
    name, first = trial.labels.name, kept[0].labels
    for comparison in comparisons:
        if comparison.differs or (is_unnamed and comparison.unequal):
            return False, comparison.describe()
    if new and is_unnamed:
        return (
            False,
            f"{name} labels {plural(new, 'more image')} than {first.name}, but names no class",
        )
    has_more_classes = any(c.unequal for c in comparisons) and trial.labels.classes - first.classes
    has_more_detail = 2 * detailed >= len(kept[0].samples) > 0
    adds = bool(new or held_out or resized or has_more_classes or has_more_detail)
    faults = [f for f in trial.losses if f.code != codes.IMAGE_MISSING.code]
    if faults and not adds and kept[0].samples and _leaves_images(kept, listing):
        fault = f"{faults[0].where}: {faults[0].message}"
        return False, f"{name} may label images that {first.name} does not, but {fault}"
    return adds and not is_unnamed, ""


def _pass_over_records(
    records: Files, kept: list[_Trial], listing: Listing, context: ReadContext
) -> bool:
    """Records are made from the labels beside them. Returns False if they hold more images."""
    labelled = {path for trial in kept for path in trial.samples}
    images = listing.images.files.where(labelled.__contains__)
    # Records that are hardly larger than those images need not be opened.
    if sum(entry.size for entry in records) > 1.2 * sum(entry.size for entry in images):
        reader, own = reader_of("tfrecord"), replace(context, log=ReadLog())
        samples = (
            s for unit in reader.divide(listing, records, own) for s in reader.read(unit, own)
        )
        if (count := len({sample.key for sample in samples})) > len(labelled):
            message = (
                f"its records hold {count:,} images, and {kept[0].labels.name} {len(labelled):,}"
            )
            hint = f"Choose with --from tfrecord or --from {kept[0].format}."
            context.log.findings.append(
                codes.LABELS_DIFFER.at(listing.source.name, message, hint, flags="--from tfrecord")
            )
            return False
    _pass_over("tfrecord", records, "they lie beside other labels", listing, context)
    return True


def _pass_over_masks(listing: Listing, context: ReadContext) -> None:
    """Pictures in a folder such as masks/ are not counted among the images that are passed over."""
    images = listing.images
    if not images.shares_root:
        return
    hidden = listing.candidates.without(images.photographs).without(listing.documents)
    if hidden and (found := reader_of(_MASKS).detect(listing.narrowed(hidden))).sure:
        _pass_over(_MASKS, found.files, "they lie beside other labels", listing, context)


def _leaves_images(kept: list[_Trial], listing: Listing) -> bool:
    """Whether a folder of labelled images has any without labels."""
    labelled = {path for trial in kept for path in trial.samples}
    homes = set(map(paths.folder_of, labelled))
    others = (path for path in listing.images.photographs.paths() if path not in labelled)
    return any(paths.folder_of(path) in homes for path in others)


def _pass_over(
    format: str, files: Files, reason: str, listing: Listing, context: ReadContext
) -> None:
    listing.refused.append(files)
    labels = format if format == _MASKS else f"{format} labels"
    message = f"the {labels} are not read, as {reason}; choose them with --from {format}"
    context.log.findings.append(codes.OTHER_FILE.at(listing.source.place(files[0].path), message))


def _places(format: str, files: Files) -> list[str]:
    if reader_of(format).has_label_files:
        return [f"{folder or '.'}/" for folder in by_folder(files)]
    return list(files.paths())


def _unread(listing: Listing, log: ReadLog) -> Unread:
    source = listing.source
    read = listing.concat(listing.used)
    # Class lists and split lists are opened as text, and so are labels that were only compared.
    others = listing.all_documents.without(read).where(lambda path: path not in listing.opened)
    documents = listing.all_documents.among([others, *listing.refused])
    kinds = Counter(map(paths.suffix_of, documents.paths()))
    images = listing.images.photographs.without(listing.images.files.among(listing.named_images))
    images = images.without(read) if listing.images.shares_root else images
    # Whoever gives one label file or folder as the source has chosen its images.
    homes = set() if source.only else listing.listed_folders
    noted = {image.path for image in log.unlabelled if image.root == source.images_root}
    left = () if source.only else (e.path for e in images if not e.is_alias)
    keys = [source.key(path) for path in left if path not in noted]
    folders = sorted(source.key(f"{home}/").strip("/") for home in homes)
    return Unread(source.name, source.prefix, source.images_root, dict(kinds), keys, folders)


def _is_export(listing: Listing) -> bool:
    manifests = listing.documents.where(lambda path: path == MANIFEST)
    return any(is_ours(listing.head(entry)) for entry in manifests)


def _validates_on_folders(listing: Listing) -> bool:
    """Whether it is our export, with training records and the other splits in KITTI folders."""
    return _is_export(listing) and any(p.startswith("idx-") for p in listing.documents.paths())

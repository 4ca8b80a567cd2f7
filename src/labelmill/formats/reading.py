"""From a source to units of work, and from a unit to samples."""

from collections.abc import Iterable, Iterator

from labelmill.formats.base import AnyReader, ReadContext
from labelmill.formats.sources.files import Files
from labelmill.formats.sources.folders import Listed, contents_of
from labelmill.formats.sources.label_folders import divide_matching
from labelmill.formats.sources.listing import Listing
from labelmill.formats.sources.source import Source
from labelmill.formats.unknown import describe_strangers
from labelmill.model import codes
from labelmill.model.errors import BadInputError, UsageError
from labelmill.model.read_log import ReadLog
from labelmill.model.registry import FORMATS, READERS, load
from labelmill.model.schema import Sample
from labelmill.storage.exports import MANIFEST, is_ours
from labelmill.storage.folder import Contents
from labelmill.storage.tables import release_memory

# The format, and the scratch file that holds the unit.
UnitName = tuple[str, str]
# A unit of this format is a task for `match_task`. After those, the source is listed again.
MATCHING = "matching"


def reader_of(format: str) -> AnyReader:
    reader: AnyReader = load(READERS[format])
    return reader


def list_units(source: Source, context: ReadContext, listed: Listed = ()) -> Iterator[UnitName]:
    yield from _list_units(source, context, listed)
    release_memory()


def _list_units(source: Source, context: ReadContext, listed: Listed) -> Iterator[UnitName]:
    def known(root: str) -> Contents | None:
        return contents_of(root, listed, context.scratch)

    def attempt(hides_exports: bool) -> tuple[Listing, dict[str, Files]]:
        needs_all, storage = context.settings.max_errors.is_percent, context.scratch.storage
        listing = Listing(source, storage, context.log, needs_all, hides_exports, known)
        release_memory()
        return listing, _detect(listing, context)

    log = context.log
    before = len(log.findings), log.images

    def forget_findings() -> None:
        log.findings, log.images = log.findings[: before[0]], before[1]

    try:
        listing, found = attempt(hides_exports=True)
        if listing.has_hidden_exports and not any(found.values()):
            # It holds nothing but exports, so those are meant.
            forget_findings()
            listing, found = attempt(hides_exports=False)
    except BadInputError as error:
        log.findings.append(codes.SOURCE_INVALID.at(source.name, str(error)))
        return
    if not any(found.values()):
        sought = context.settings.format or ", ".join(READERS)
        message = f"no annotations ({sought}) among its {len(listing.candidates):,} files"
        message = "; ".join([message, *describe_strangers(listing)])
        log.findings.append(codes.NO_ANNOTATIONS.at(source.name, message))
        return
    is_first = listed and not source.matched
    labels = [e for f, e in found.items() if is_first and reader_of(f).has_label_files]
    if labels and (tasks := divide_matching(listing, labels[0], context.scratch)):
        forget_findings()
        yield from ((MATCHING, task) for task in tasks)
        return
    for format, files in found.items():
        for unit in reader_of(format).divide(listing, files, context):
            yield format, context.scratch.put(unit)


def read_unit(name: UnitName, context: ReadContext) -> Iterator[Sample]:
    reader = reader_of(name[0])
    return counted(reader.read(context.scratch.get(name[1], reader.unit), context), context.log)


def counted(samples: Iterable[Sample], log: ReadLog) -> Iterator[Sample]:
    for sample in samples:
        log.images += 1
        log.objects += len(sample.objects)
        yield sample


def _detect(listing: Listing, context: ReadContext) -> dict[str, Files]:
    """The annotation files, by format."""
    if given := listing.source.format or context.settings.format:
        files = reader_of(given).detect(listing).files
        is_one_file = list(listing.candidates[:2].paths()) == [listing.source.only]
        return {given: listing.candidates if is_one_file else files}
    usual = [format for format in READERS if not FORMATS[format].is_derived]
    evidence = {format: reader_of(format).detect(listing) for format in usual}
    sure = [format for format, found in evidence.items() if found.sure]
    if not sure and (derived := _detect_derived(listing, context)):
        return derived
    if "tfrecord" in sure and len(sure) > 1:
        records = evidence["tfrecord"].files
        if sure == ["kitti", "tfrecord"] and _validates_on_folders(listing):
            return {format: evidence[format].files for format in sure}
        # Labels with their images are the origin of the records beside them. Without images,
        # they are only the records' JSON for evaluation.
        if listing.images.photographs and not _is_export(listing):
            sure.remove("tfrecord")
            message = "records beside other labels are not read; choose them with --from tfrecord"
            where = listing.source.place(records[0].path)
            context.log.findings.append(codes.OTHER_FILE.at(where, message))
        else:
            sure = ["tfrecord"]
    if len(sure) > 1:
        found = " and ".join(f"{format} ({evidence[format].files[0].path})" for format in sure)
        raise UsageError(f"{listing.source.name} holds {found}; choose one with --from")
    format = sure[0] if sure else max(evidence, key=lambda name: len(evidence[name].files))
    return {format: evidence[format].files}


def _detect_derived(listing: Listing, context: ReadContext) -> dict[str, Files]:
    formats = (format for format in READERS if FORMATS[format].is_derived)
    found = [(f, e.files) for f in formats if (e := reader_of(f).detect(listing)).sure]
    for format, files in found[1:]:
        message = f"it is not read beside the {found[0][0]} labels; choose it with --from {format}"
        context.log.findings.append(
            codes.OTHER_FILE.at(listing.source.place(files[0].path), message)
        )
    return dict(found[:1])


def _is_export(listing: Listing) -> bool:
    manifests = listing.documents.where(lambda path: path == MANIFEST)
    return any(is_ours(listing.head(entry)) for entry in manifests)


def _validates_on_folders(listing: Listing) -> bool:
    """Whether it is our export, with training records and the other splits in KITTI folders."""
    return _is_export(listing) and any(p.startswith("idx-") for p in listing.documents.paths())

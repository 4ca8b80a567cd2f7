"""From a source to units of work, and from a unit to samples."""

from collections.abc import Iterator

from labelmill.formats.base import AnyReader, ReadContext
from labelmill.formats.coco import reader as coco
from labelmill.formats.kitti import reader as kitti
from labelmill.formats.label_studio import reader as label_studio
from labelmill.formats.tfrecord import reader as tfrecord
from labelmill.formats.voc import reader as voc
from labelmill.model import codes
from labelmill.model.errors import BadInputError, UsageError
from labelmill.model.schema import Sample
from labelmill.sources.source import Listing, Source
from labelmill.storage.folder import Entry

READERS: dict[str, AnyReader] = {
    "voc": voc.READER,
    "kitti": kitti.READER,
    "coco": coco.READER,
    "tfrecord": tfrecord.READER,
    "label-studio": label_studio.READER,
}

# The format, and the scratch file that holds the unit.
UnitName = tuple[str, str]


def list_units(source: Source, context: ReadContext) -> Iterator[UnitName]:
    try:
        listing = Listing(source, context.scratch.storage, context.log)
        found = _detect(listing, context)
    except BadInputError as error:
        context.log.findings.append(codes.SOURCE_INVALID.at(source.name, str(error)))
        return
    if not any(found.values()):
        sought = context.settings.format or ", ".join(READERS)
        message = f"no annotations ({sought}) among its {len(listing.candidates):,} files"
        context.log.findings.append(codes.NO_ANNOTATIONS.at(source.name, message))
        return
    for format, files in found.items():
        for unit in READERS[format].divide(listing, files, context):
            yield format, context.scratch.put(unit)


def read_unit(name: UnitName, context: ReadContext) -> Iterator[Sample]:
    reader = READERS[name[0]]
    for sample in reader.read(context.scratch.get(name[1], reader.unit), context):
        context.log.images += 1
        context.log.objects += len(sample.objects)
        yield sample


def _detect(listing: Listing, context: ReadContext) -> dict[str, list[Entry]]:
    """The annotation files, by format."""
    if given := listing.source.format or context.settings.format:
        files = READERS[given].detect(listing).files
        is_one_file = [entry.path for entry in listing.candidates] == [listing.source.only]
        return {given: listing.candidates if is_one_file else files}
    evidence = {format: reader.detect(listing) for format, reader in READERS.items()}
    sure = [format for format, found in evidence.items() if found.sure]
    if "tfrecord" in sure and len(sure) > 1:
        records = evidence["tfrecord"].files
        if sure == ["kitti", "tfrecord"] and _is_layout_b(listing):
            return {format: evidence[format].files for format in sure}
        # Labels with their images are the origin of the records beside them. Without images,
        # they are only the records' JSON for evaluation.
        if listing.images.photographs and not _is_export(listing):
            sure.remove("tfrecord")
            message = "records beside other labels are not read; choose them with --from tfrecord"
            context.log.findings.append(
                codes.OTHER_FILE.at(listing.source.place(records[0].path), message)
            )
        else:
            sure = ["tfrecord"]
    if len(sure) > 1:
        found = " and ".join(f"{format} ({evidence[format].files[0].path})" for format in sure)
        raise UsageError(f"{listing.source.name} holds {found}; choose one with --from")
    format = sure[0] if sure else max(evidence, key=lambda name: len(evidence[name].files))
    return {format: evidence[format].files}


def _is_export(listing: Listing) -> bool:
    manifests = (entry for entry in listing.candidates if entry.path == "manifest.json")
    return any(b'"generator": "labelmill"' in listing.head(entry) for entry in manifests)


def _is_layout_b(listing: Listing) -> bool:
    """Our own, that is: its training split is in records and the others in KITTI folders."""
    return _is_export(listing) and any(e.path.startswith("idx-") for e in listing.candidates)

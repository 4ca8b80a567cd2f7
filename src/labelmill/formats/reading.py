"""From a source to units of work, and from a unit to samples."""

from collections.abc import Iterable, Iterator
from functools import partial

from msgspec import structs

from labelmill.formats.accounting import choose_labels, divide_labels, find_labels
from labelmill.formats.base import ReadContext, UnitName, reader_of
from labelmill.formats.given import GIVEN, list_given, read_given
from labelmill.formats.image_sources import find_images_root, holds_only_images, offer_images
from labelmill.formats.own_options import samples_of, with_options_of
from labelmill.formats.sources.files import Files
from labelmill.formats.sources.folders import Listed, contents_of
from labelmill.formats.sources.label_folders import divide_matching
from labelmill.formats.sources.listing import Listing
from labelmill.formats.sources.source import Source
from labelmill.formats.unknown import describe_strangers, describe_unopened
from labelmill.model import codes
from labelmill.model.errors import BadInputError
from labelmill.model.read_log import ReadLog
from labelmill.model.registry import READERS
from labelmill.model.schema import Sample
from labelmill.model.text import plural
from labelmill.storage.folder import Contents
from labelmill.storage.tables import release_memory

__all__ = ["MATCHING", "UnitName", "counted", "list_units", "read_unit", "reader_of"]

# A unit of this format is a task for `match_task`. After those, the source is listed again.
MATCHING = "matching"
# These formats can hold their images.
_EMBEDDING = frozenset(("tfrecord", "parquet", "labelme"))


def list_units(source: Source, context: ReadContext, listed: Listed = ()) -> Iterator[UnitName]:
    if source.format == GIVEN:
        yield from list_given(source, context)
    else:
        yield from with_options_of(source, context, lambda own: _list_units(source, own, listed))
    release_memory()


def _list_units(source: Source, context: ReadContext, listed: Listed) -> Iterator[UnitName]:
    def known(root: str) -> Contents | None:
        return contents_of(root, listed, context.scratch)

    def attempt(source: Source, hides_exports: bool) -> tuple[Listing, dict[str, Files]]:
        needs_all, storage = context.settings.max_errors.is_percent, context.scratch.storage
        if source.images_root != source.root:
            # A fault in an archive of images is to be met here, where it is reported.
            storage.root(source.images_root)
        listing = Listing(source, storage, context.log, needs_all, hides_exports, known)
        release_memory()
        if source.root in source.beside and holds_only_images(listing, context):
            log.unread.append(offer_images(listing))
            return listing, {}
        if images_root := find_images_root(listing, context, known):
            forget_findings()
            return attempt(structs.replace(source, images_root=images_root), hides_exports)
        chosen = choose_labels(listing, context)
        return chosen or listing, find_labels(chosen, context) if chosen else {}

    log = context.log
    before = len(log.findings), log.images

    def forget_findings() -> None:
        log.findings, log.images = log.findings[: before[0]], before[1]

    try:
        listing, found = attempt(source, hides_exports=True)
        if listing.has_hidden_exports and not any(found.values()):
            # It holds nothing but exports, so those are meant.
            forget_findings()
            listing, found = attempt(source, hides_exports=False)
    except BadInputError as error:
        log.findings.append(codes.SOURCE_INVALID.at(source.name, str(error)))
        return
    if not found:
        return
    if not any(found.values()):
        sought = context.settings.format or ", ".join(READERS)
        message = f"no annotations ({sought}) among its {plural(len(listing.candidates), 'file')}"
        message = "; ".join([message, *describe_strangers(listing), *describe_unopened(listing)])
        log.findings.append(codes.NO_ANNOTATIONS.at(source.name, message))
        return
    if _EMBEDDING.isdisjoint(found) and not listing.images.photographs:
        log.findings += (
            codes.FILE_SKIPPED.at(source.name, text, "The images may be in there.")
            for text in describe_unopened(listing)
        )
    is_first = listed and not source.matched and len(found) == 1
    labels = [e for f, e in found.items() if is_first and reader_of(f).has_label_files]
    if labels and (tasks := divide_matching(listing, labels[0], context.scratch)):
        forget_findings()
        yield from ((MATCHING, task) for task in tasks)
        return
    yield from divide_labels(listing, found, context)


def read_unit(name: UnitName, context: ReadContext) -> Iterator[Sample]:
    if name[0] == GIVEN:
        return counted(read_given(name[1], context), context.log)
    reader = reader_of(name[0])
    unit = context.scratch.get(name[1], reader.unit)
    return counted(samples_of(unit.source, context, partial(reader.read, unit)), context.log)


def counted(samples: Iterable[Sample], log: ReadLog) -> Iterator[Sample]:
    for sample in samples:
        log.images += 1
        log.objects += len(sample.objects)
        yield sample

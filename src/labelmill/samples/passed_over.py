"""The files that no reader took. An image is among them only if no source has labelled it."""

from collections import Counter
from collections.abc import Iterable
from itertools import compress

from msgspec import structs
from pyarrow import compute as pc

from labelmill.formats.accounting import unknown_labels
from labelmill.formats.sources import paths
from labelmill.model import codes
from labelmill.model.read_log import ReadLog, Unread
from labelmill.model.schema import Place
from labelmill.model.text import list_briefly, plural
from labelmill.samples.facts import file_identity
from labelmill.samples.job import ReadJob
from labelmill.storage.roots import is_joined
from labelmill.storage.tables import Table, as_text, flags_of, to_column, values_of

_SERVES_NOBODY = (
    "Leave this source out, or give its labels too. Its images serve only the sources that hold "
    "none of their own, so name a label file or label folder itself."
)


def count_passed_over(candidates: Table, job: ReadJob, log: ReadLog) -> None:
    """Report the images without labels, and add the counts to each source's description."""
    for unread in (each for each in log.unread if each.has_only_images):
        _note_unserved(unread, candidates, job, log)
    log.unread = [each for each in log.unread if not each.has_only_images]
    _note_unlabelled(candidates, job, log)
    for unread in log.unread:
        kinds = {f".{suffix}" if suffix else "other": n for suffix, n in unread.suffixes.items()}
        if images := _note_unlisted(unread, candidates, log):
            kinds["images"] = images
        own = [n for n, each in enumerate(log.detected) if each.name == unread.source]
        for n in own[:1]:
            log.detected[n] = structs.replace(
                log.detected[n], passed_over=dict(sorted(kinds.items()))
            )
    asked = (job.settings_of(each.source).annotations or () for each in log.unread)
    unknown = sorted({path for own in asked for path in own} - set(log.chosen))
    if unknown and log.unread:
        choices = [f"{each.name}: {each.annotations}" for each in log.detected]
        log.findings.append(unknown_labels(unknown, sorted(choices)))
    log.unread = []


def _note_unserved(unread: Unread, candidates: Table, job: ReadJob, log: ReadLog) -> None:
    """Report the images of a source without labels that no other source's labels name."""
    files = to_column(file_identity(job.storage, unread.root, path) for path in unread.images)
    is_free = ~flags_of(pc.is_in(files, candidates["file"].combine_chunks()))
    if is_free.all():
        count = plural(len(unread.images), "image")
        message = f"no annotations among its {count}, and no other source's labels took any of them"
        log.findings.append(codes.NO_ANNOTATIONS.at(unread.source, message, _SERVES_NOBODY))
        return
    noted = {job.storage.origin(image.root, image.path) for image in log.unlabelled}
    free = (path for path in compress(unread.images, is_free) if (unread.root, path) not in noted)
    _note_unseen(free, unread.prefix, None, log)


def _note_unlabelled(candidates: Table, job: ReadJob, log: ReadLog) -> None:
    if images := list(dict.fromkeys(log.unlabelled)):
        files = to_column(file_identity(job.storage, image.root, image.path) for image in images)
        claimed = flags_of(pc.is_in(files, candidates["file"].combine_chunks()))
        for image in (image for image, taken in zip(images, claimed, strict=True) if not taken):
            log.reject(codes.IMAGE_UNLABELLED.at(image.place, "it has no label file", images=1))
    log.unlabelled = []


def _note_unlisted(unread: Unread, candidates: Table, log: ReadLog) -> int:
    """Give one finding for each folder that also has listed images. Returns the number in all."""
    if not unread.images:
        return 0
    sharing = to_column(each.source for each in log.unread if each.root == unread.root)
    claimed = candidates["key"].filter(pc.is_in(as_text(candidates["source"]), sharing))
    keys = to_column(unread.images)
    keys = keys.filter(pc.invert(pc.is_in(keys, claimed.combine_chunks())))
    # The sources that are joined in a root report their own images.
    if not is_joined(unread.root):
        _note_unseen(values_of(keys), unread.prefix, set(unread.listed_folders), log)
    return len(keys)


def _note_unseen(keys: Iterable[str], prefix: str, folders: set[str] | None, log: ReadLog) -> None:
    """Give one finding for each of these folders, or for every folder."""
    counts, examples = Counter[str](), dict[str, list[str]]()
    for key in keys:
        counts[folder := paths.folder_of(key)] += 1
        if counts[folder] <= 3:
            examples.setdefault(folder, []).append(paths.name_of(key))
    for folder in sorted(counts if folders is None else counts.keys() & folders):
        count, where = counts[folder], Place(f"{prefix}{folder or '.'}/")
        named = f"{', such as' if count > 3 else ':'} {list_briefly(examples[folder])}"
        message = f"no label file lists {plural(count, 'image')} here{named}"
        log.findings.append(codes.IMAGE_UNSEEN.at(where, message, count=count))

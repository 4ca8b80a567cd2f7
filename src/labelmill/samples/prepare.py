"""From a selected sample to a sound one: fetch, repair, resize and filter."""

from collections.abc import Iterable, Iterator
from functools import lru_cache, partial

from msgspec import Struct, structs

from labelmill.model import codes
from labelmill.model.errors import BadInputError
from labelmill.model.findings import Finding
from labelmill.model.prepared import LabelPolicy, Signs
from labelmill.model.schema import Framing, Runs, Sample, Size
from labelmill.samples.filters import apply_filters
from labelmill.samples.interpret import has_fractions, to_pixel_frame
from labelmill.samples.job import ReadJob
from labelmill.samples.objects import repair_objects
from labelmill.samples.pixels import EncodedImage, repair_pixels
from labelmill.samples.regions import fit_regions
from labelmill.samples.resize import Placement, place, resize_image, resize_labels, shrunk
from labelmill.samples.signs import note_boxes, note_size
from labelmill.storage.folder import ahead
from labelmill.storage.roots import Storage

# A box may shrink until it has no area in float32, or for a reader of the output.
_LEAST_RESIZED_SIDE = 0.011


Fetched = bytes | Finding | None
"""An image's bytes, or why it cannot be read. None for labels that come without pixels."""


class Repaired(Struct):
    sample: Sample
    image: EncodedImage
    runs: list[Runs | None]
    """Each object's mask, drawn."""
    unrepaired: Sample
    """In the pixels of its image, before any resizing."""
    framing: Framing


# An image's tiles come one after the other.
_read_whole = lru_cache(maxsize=2)(Storage.read_image)


def fetch_image(sample: Sample, storage: Storage) -> Fetched:
    """Faults of the one file become a finding. Faults of the disk or network are raised."""
    if not sample.image.root:
        return None
    try:
        return (_read_whole if sample.window else Storage.read_image)(storage, sample.image)
    except BadInputError as error:
        kind, message = codes.IMAGE_INVALID, str(error)
    except (FileNotFoundError, PermissionError) as error:
        is_gone = isinstance(error, FileNotFoundError)
        kind, message = codes.IMAGE_UNREADABLE, "it is gone" if is_gone else "permission denied"
    return kind.at(sample.image_place(), message, images=1, objects=len(sample.objects))


def with_images(samples: Iterable[Sample], storage: Storage) -> Iterator[tuple[Sample, Fetched]]:
    listed = list(samples)
    roots = {s.image.span.root if s.image.span else s.image.root for s in listed} - {""}
    each = ahead if any(storage.root(root).remote for root in roots) else map
    return zip(listed, each(partial(fetch_image, storage=storage), listed), strict=True)


def prepare(
    sample: Sample, data: Fetched, job: ReadJob, policy: LabelPolicy, findings: list[Finding]
) -> tuple[Repaired | None, Signs]:
    """None if the image is left out. All that was done or found is added to `findings`."""
    settings, signs = job.settings, Signs(source=sample.source, split=sample.split or "")
    if isinstance(data, Finding):
        findings.append(data)
        return None, signs
    # Without pixels, the declared size has to be trusted.
    image = EncodedImage(b"", "jpeg", sample.image.width, sample.image.height)
    try:
        if data is not None:
            image = repair_pixels(sample, data, settings, findings)
        own = image.width, image.height
        size = settings.resize or shrunk(own, settings.max_side)
        to = place(own, size, settings.letterbox) if size and size != own else None
        signs.add("images")
        if image.flatness:
            findings.append(codes.IMAGE_FLAT.at(sample.image_place(), image.flatness))
            signs.add("flat", codes.IMAGES_FLAT.at(sample.image_place(), image.flatness))
        image = resize_image(image, to) if to and data else image
    except BadInputError as error:
        where, objects = sample.image_place(), len(sample.objects)
        findings.append(codes.IMAGE_INVALID.at(where, str(error), images=1, objects=objects))
        return None, signs
    if not sample.window:
        sample = judge_labels(sample, own, job, policy, signs, findings)
    if sample.regions is not None or job.trainer.is_semantic:
        try:
            sample = structs.replace(
                sample, regions=fit_regions(sample, to, job.trainer.is_semantic)
            )
        except BadInputError as error:
            where, objects = sample.place_of(), len(sample.objects)
            findings.append(codes.MASK_INVALID.at(where, str(error), images=1, objects=objects))
            return None, signs
    return _fit_labels(sample, image, to, job, policy, findings), signs


def judge_labels(
    sample: Sample,
    size: Size,
    job: ReadJob,
    policy: LabelPolicy,
    signs: Signs,
    findings: list[Finding],
) -> Sample:
    """The sample in the pixels of its true `size`, once its signs have been noted."""
    if not has_fractions(sample, policy.fractions):
        note_size(sample, size, signs)
    sample = to_pixel_frame(sample, size, job, policy, findings)
    note_boxes(sample, signs)
    return sample


def _fit_labels(
    sample: Sample,
    image: EncodedImage,
    to: Placement | None,
    job: ReadJob,
    policy: LabelPolicy,
    findings: list[Finding],
) -> Repaired | None:
    before, least_side = sample, job.trainer.least_side
    kept, runs = repair_objects(sample, policy, findings)
    sample = structs.replace(sample, objects=kept)
    if to:
        sample, runs = resize_labels(sample, runs, to)
        least_side = max(least_side, _LEAST_RESIZED_SIDE)
    thick = _without_thin(sample, least_side, findings) if least_side else sample
    if (left := apply_filters("after repair", thick, job.settings, findings)) is None:
        return None
    inner = (to.inner, to.left, to.top) if to else ((image.width, image.height), 0, 0)
    framing = Framing(image.is_turned, *inner, job.settings.stretch)
    if left is not sample:
        drawn = dict(zip(map(id, sample.objects), runs, strict=True))
        runs = [drawn[id(item)] for item in left.objects]
    return Repaired(left, image, runs, before, framing)


def _without_thin(sample: Sample, least: float, findings: list[Finding]) -> Sample:
    objects = []
    for item in sample.objects:
        if min(item.box.width, item.box.height) >= least:
            objects.append(item)
        else:
            message = f"{item.name} at {item.box} is under a pixel wide or high, too thin to train"
            findings.append(codes.BOX_EMPTY.at(sample.place_of(item), message, objects=1))
    return structs.replace(sample, objects=tuple(objects))

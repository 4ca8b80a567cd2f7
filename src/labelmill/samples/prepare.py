"""The rules that need an image's bytes, applied to one sample."""

from msgspec import Struct, structs

from labelmill.model import codes
from labelmill.model.errors import BadInputError
from labelmill.model.findings import Finding
from labelmill.model.schema import Runs, Sample
from labelmill.samples.objects import MaskPolicy, repair_objects
from labelmill.samples.pixels import EncodedImage, repair_pixels
from labelmill.samples.resize import Size, place, resize_image, resize_labels
from labelmill.settings.options import Settings
from labelmill.storage.roots import Storage

# A box may shrink until it has no area in float32, or for a reader of the output.
_LEAST_RESIZED_SIDE = 0.011


class Repaired(Struct):
    sample: Sample
    picture: EncodedImage
    runs: list[Runs | None]


def fetch_image(sample: Sample, storage: Storage) -> bytes | Finding:
    """Faults of the one file become a finding. Faults of the disk or network are raised."""
    try:
        return storage.read_image(sample.image)
    except BadInputError as error:
        kind, message = codes.IMAGE_INVALID, str(error)
    except (FileNotFoundError, PermissionError) as error:
        is_gone = isinstance(error, FileNotFoundError)
        kind, message = codes.IMAGE_UNREADABLE, "it is gone" if is_gone else "permission denied"
    return kind.at(sample.image_place(), message, images=1, objects=len(sample.objects))


def repair(
    sample: Sample,
    data: bytes | Finding,
    settings: Settings,
    policy: MaskPolicy,
    findings: list[Finding],
    size: Size | None = None,
    least_side: float = 0.0,
) -> Repaired | None:
    """None if the image is left out. All that was done or found is added to `findings`."""
    if isinstance(data, Finding):
        findings.append(data)
        return None
    try:
        picture = repair_pixels(sample, data, settings.exif, findings)
        own = (picture.width, picture.height)
        to = place(own, size, settings.letterbox) if size and size != own else None
        resized = resize_image(picture, to) if to else picture
    except BadInputError as error:
        where, objects = sample.image_place(), len(sample.objects)
        findings.append(codes.IMAGE_INVALID.at(where, str(error), images=1, objects=objects))
        return None
    image = structs.replace(sample.image, width=picture.width, height=picture.height)
    sample = structs.replace(sample, image=image)
    kept, runs = repair_objects(sample, policy, findings)
    repaired = Repaired(structs.replace(sample, objects=kept), picture, runs)
    if to:
        moved, runs = resize_labels(repaired.sample, runs, to)
        repaired = Repaired(moved, resized, runs)
        least_side = max(least_side, _LEAST_RESIZED_SIDE)
    if least_side:
        _drop_thin(repaired, least_side, findings)
    if settings.drop_empty and not repaired.sample.objects:
        findings.append(codes.IMAGE_EMPTY.at(sample.place_of(), "no object is left", images=1))
        return None
    return repaired


def _drop_thin(repaired: Repaired, least: float, findings: list[Finding]) -> None:
    sample, objects, runs = repaired.sample, [], []
    for item, mask in zip(sample.objects, repaired.runs, strict=True):
        if min(item.box.width, item.box.height) >= least:
            objects.append(item)
            runs.append(mask)
        else:
            message = f"{item.name} at {item.box} is under a pixel wide or high, too thin to train"
            findings.append(codes.BOX_EMPTY.at(sample.place_of(item), message, objects=1))
    repaired.sample, repaired.runs = structs.replace(sample, objects=tuple(objects)), runs

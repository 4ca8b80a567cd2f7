"""The facts of an image file. No option changes them, so a later run can use them again."""

import hashlib

from msgspec import Struct, msgpack
from PIL import Image

from labelmill.model.errors import BadInputError
from labelmill.model.fingerprint import fingerprint
from labelmill.model.schema import Count, ImageRef, Repeated, Sample
from labelmill.samples.depth import deep_levels, describe_flatness, stretched
from labelmill.samples.job import ReadJob
from labelmill.storage.images import Header, decode_image, inspect_image
from labelmill.storage.roots import Storage, split_url
from labelmill.storage.strict import verify_image

THUMBNAIL_SIDE = 16
# Raise this when the same file would give other facts.
_VERSION = 2


class Facts(Struct, gc=False):
    file: str
    """It is the same for two samples only if they have one image file."""
    state: int
    """It changes whenever the file may have changed."""
    sha256: bytes | None = None
    """None if the file could not be read."""
    damage: str = ""
    """Why the image cannot be used, or empty if it can."""
    is_denied: bool = False
    """Whether the file is gone or may not be read, rather than damaged."""
    is_verified: bool = False
    format: Repeated = ""
    width: Count = 0
    height: Count = 0
    orientation: Count = 1
    is_regular: bool = False
    is_deep: bool = False
    is_deep_grey: bool = False
    turned_by: list[str] = []
    bad_chunk: str = ""
    has_trailer: bool = False
    flatness: str = ""
    """Why a trainer would see next to nothing in this 16-bit image, or empty."""
    thumbnail: bytes | None = None
    """The grey levels of a small square, as the image is stored. None if it was not verified."""

    @property
    def header(self) -> Header:
        return Header(
            self.format,
            self.width,
            self.height,
            self.orientation,
            self.is_regular,
            self.is_deep,
            tuple(self.turned_by),
            self.bad_chunk,
            self.has_trailer,
        )


def file_of(sample: Sample, job: ReadJob) -> str:
    image = sample.image
    if image.span:
        # Records name one image by the same name and bytes, wherever they stand in a split.
        return fingerprint(sample.source, sample.split, image.path, image.size, image.stamp)
    return file_identity(job.storage, job.same_roots.get(image.root, image.root), image.path)


def file_identity(storage: Storage, root: str, path: str) -> str:
    """A link to the folder makes no difference. Links to one file may stand for several images."""
    folder, name = split_url("/".join(storage.origin(root, path)))
    return fingerprint(f"{storage.real_path(folder)}/{name}")


def state_of(image: ImageRef) -> int:
    state = msgpack.encode((_VERSION, image.size, image.stamp, image.change_time))
    return int.from_bytes(hashlib.blake2b(state, digest_size=8).digest(), signed=True)


def read_facts(sample: Sample, job: ReadJob) -> Facts:
    """Open the image once. A fault of the file is a fact, and a fault of the store is raised."""
    facts = Facts(file_of(sample, job), state_of(sample.image), is_verified=job.settings.verify)
    try:
        data = job.storage.read_image(sample.image)
        facts.sha256 = hashlib.sha256(data).digest()
        _look_inside(data, facts)
    except BadInputError as error:
        facts.damage = str(error)
    except (FileNotFoundError, PermissionError) as error:
        facts.damage = "it is gone" if isinstance(error, FileNotFoundError) else "permission denied"
        facts.is_denied = True
    return facts


def _look_inside(data: bytes, facts: Facts) -> None:
    header, picture = verify_image(data) if facts.is_verified else (inspect_image(data), None)
    facts.format, facts.width, facts.height = header.format, header.width, header.height
    facts.orientation, facts.is_regular = header.orientation, header.regular
    facts.is_deep, facts.turned_by = header.is_deep, list(header.turned_by)
    facts.bad_chunk, facts.has_trailer = header.bad_chunk, header.has_trailer
    if header.is_deep:
        facts.flatness = describe_flatness(levels := deep_levels(data))
        facts.is_deep_grey, picture = levels.ndim == 2, stretched(levels)
    elif not header.regular:
        # It will be encoded anew, which must not fail after the plan is made.
        picture = as_rgb_or_grey(picture or decode_image(data))
    if picture and facts.is_verified:
        grey = picture if picture.mode == "L" else as_rgb_or_grey(picture).convert("L")
        small = grey.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR)
        facts.thumbnail = small.tobytes()


def as_rgb_or_grey(image: Image.Image) -> Image.Image:
    # Pillow warns of a palette's transparency, which trainers ignore.
    image.info.pop("transparency", None)
    try:
        return image if image.mode in ("L", "RGB") else image.convert("RGB")
    except (ValueError, OSError) as error:
        raise BadInputError(f"the image's colours cannot become RGB ({error})") from None

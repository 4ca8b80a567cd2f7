"""Samples and their objects.

Coordinates are float pixel edges from the top-left corner, so a box over the whole of a
640x480 image is (0, 0, 640, 480). Nothing here validates: a checker has to be able to hold
a bad box in order to describe it.
"""

import math
import os
from collections.abc import Iterable
from pkgutil import resolve_name
from typing import Annotated, Any, Literal

from msgspec import Struct, structs

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
Size = tuple[int, int]
"""Width and height."""
UNSPLIT = "default"
"""What an export calls the images that are in no split."""
Repeated = Annotated[str, "repeated"]
"""Text that many rows of a table share, which its column stores once."""
Count = Annotated[int, "count"]
"""A number that its column stores in 32 bits."""


class Box(Struct, frozen=True, array_like=True, gc=False):
    xmin: float
    ymin: float
    xmax: float
    ymax: float

    @property
    def width(self) -> float:
        return self.xmax - self.xmin

    @property
    def height(self) -> float:
        return self.ymax - self.ymin

    @property
    def area(self) -> float:
        return self.width * self.height

    @staticmethod
    def around(x: float, y: float, width: float, height: float) -> "Box":
        """From its centre and size."""
        return Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)

    def overlap(self, other: "Box") -> float:
        width = min(self.xmax, other.xmax) - max(self.xmin, other.xmin)
        height = min(self.ymax, other.ymax) - max(self.ymin, other.ymin)
        return width * height if width > 0 and height > 0 else 0.0

    def scaled(self, across: float, down: float) -> "Box":
        return Box(self.xmin * across, self.ymin * down, self.xmax * across, self.ymax * down)

    def fits(self, width: float, height: float, slack: float = 0) -> bool:
        """Whether its corners are in order, and at most `slack` outside such an image."""
        return (
            -slack <= self.xmin < self.xmax <= width + slack
            and -slack <= self.ymin < self.ymax <= height + slack
        )

    def iou(self, other: "Box") -> float:
        shared = self.overlap(other)
        return shared and shared / (self.area + other.area - shared)

    def turned(self, degrees: float) -> "Box":
        """The upright box around this one, once it is turned about its centre."""
        cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
        across = (self.width * cos + self.height * sin) / 2
        down = (self.width * sin + self.height * cos) / 2
        x, y = (self.xmin + self.xmax) / 2, (self.ymin + self.ymax) / 2
        return Box(*(round(edge, 6) for edge in (x - across, y - down, x + across, y + down)))

    def __str__(self) -> str:
        return f"({self.xmin:g}, {self.ymin:g}, {self.xmax:g}, {self.ymax:g})"


class Polygons(Struct, frozen=True, array_like=True, tag="polygons", gc=False):
    """The union of rings, each a flat (x, y, x, y, ...) of at least three points."""

    rings: tuple[tuple[float, ...], ...]


class Runs(Struct, frozen=True, array_like=True, tag="runs", gc=False):
    """A mask as COCO's compressed run lengths, which run down the columns."""

    width: int
    height: int
    counts: bytes


Mask = Polygons | Runs


class Part(Struct, frozen=True, array_like=True, gc=False):
    """A VOC part, such as a head or a hand."""

    name: str
    box: Box


class Kitti3d(Struct, frozen=True, array_like=True, gc=False):
    """KITTI's observation angle and 3D box, in its own order and units."""

    alpha: float
    height: float
    width: float
    length: float
    x: float
    y: float
    z: float
    rotation_y: float


class Keypoint(Struct, frozen=True, array_like=True, gc=False):
    """A labelled point. One that is not labelled is absent."""

    name: str
    x: float
    y: float
    visible: bool = True


class Skeleton(Struct, frozen=True, order=True):
    """A class's keypoints, in the order in which outputs list them."""

    points: tuple[str, ...]
    edges: tuple[tuple[str, str], ...] = ()
    mirrored: tuple[tuple[str, str], ...] = ()
    """Each point with the one that it becomes in a flipped image."""


class Region(Struct, frozen=True, array_like=True, gc=False):
    """All of one class in a class mask. Later regions cover earlier ones."""

    name: str | None
    """None for void: pixels that nobody is to learn from."""
    mask: Mask


class Object(Struct, frozen=True, array_like=True, gc=False):
    name: str
    box: Box
    mask: Mask | None = None
    crowd: bool = False
    difficult: bool = False
    truncated: float = 0.0
    """VOC's flag as 0 or 1, or KITTI's share outside the frame."""
    occluded: int = 0
    """VOC's flag as 0 or 1, or KITTI's level from 0 to 3."""
    score: float | None = None
    area: float | None = None
    """The area in pixels that the source states; COCO evaluation sorts objects by it."""
    pose: str | None = None
    parts: tuple[Part, ...] = ()
    kitti: Kitti3d | None = None
    place: str = ""
    """Where in the annotation file it stands, such as "line 3"."""
    id: int | None = None
    """The number that the source gives it, such as a COCO annotation's id."""
    keypoints: tuple[Keypoint, ...] = ()

    def replace(self, **fields: Any) -> "Object":
        """With a new box or mask, the area is measured again unless it is given too."""
        if "box" in fields or "mask" in fields:
            fields.setdefault("area", None)
        return structs.replace(self, **fields)


class Place(Struct, frozen=True, order=True, omit_defaults=True, gc=False):
    """Where something stands in a source."""

    file: str = ""
    """A path under the source, after the source's name if there are several."""
    entry: str = ""
    """Its part of a file that holds many images, such as "image 7" or "record 3 at offset 80"."""
    object: str = ""
    """Such as "line 3" or "annotation 17"."""
    image: str = ""
    """The image's path, if the image file itself is meant."""
    box: tuple[float, ...] = ()
    """The object's corners, which tell it from others in a file that does not number them."""

    def of_object(self, place: str) -> "Place":
        return Place(self.file, self.entry, place)

    def of_image(self, path: str) -> "Place":
        return Place(self.file, self.entry, image=path)

    def __str__(self) -> str:
        text = ", ".join(filter(None, (self.file, self.entry, self.object)))
        return f"{self.image} ({text})" if self.image and text else self.image or text


NOWHERE = Place()


class Span(Struct, frozen=True, array_like=True, gc=False):
    """A stretch of a larger file."""

    root: str
    path: str
    start: int
    end: int


class ImageRef(Struct, frozen=True, array_like=True, gc=False):
    root: str
    """The URL of the folder or archive. It is never written into an export."""
    path: str
    """A relative POSIX path under the root."""
    width: int = 0
    height: int = 0
    """As declared (0 if not) until the image has been read, and the true size after."""
    size: int = 0
    stamp: str = ""
    """Changes when the bytes do: a modification time, an ETag or a CRC."""
    span: Span | None = None
    """Where the bytes are, for an image that is not a file of its own."""
    match_distance: int = 0
    """How far the search had to stray to find it. Of two claims on a file, the surer wins."""
    checksum: str = ""
    """Of the bytes, after its kind, if the listing tells it: "crc32:1c291ca3"."""
    change_time: int = 0
    """On disk, the file's ctime in nanoseconds. Unlike the stamp, it cannot be set back."""
    declared: Size | None = None
    """The size that the labels declare, while a user's step sees the true one."""


class Window(Struct, frozen=True, array_like=True, gc=False):
    """The part of an image that is a tile."""

    left: int
    top: int
    size: Size
    frame: Size
    """The whole image's size, the way up that it was labelled."""
    of: str
    """The whole image's key."""

    @property
    def corners(self) -> tuple[int, int, int, int]:
        return self.left, self.top, self.left + self.size[0], self.top + self.size[1]


class Framing(Struct, frozen=True, array_like=True, gc=False):
    """What was done to an image file's pixels to fit the labels that `read` gives."""

    is_turned: bool
    inner: Size
    left: int = 0
    top: int = 0
    is_stretched: bool = False


class Sample(Struct, frozen=True, array_like=True, gc=False):
    key: str
    """Names the image from one export to the next."""
    image: ImageRef
    objects: tuple[Object, ...] = ()
    split: Split | None = None
    group: str | None = None
    """Images of one group are kept in one split."""
    source_id: int | None = None
    dont_care: tuple[Object, ...] = ()
    """KITTI's regions to ignore."""
    source: str = ""
    """The short name of the source that it came from."""
    place: Place = NOWHERE
    """The annotation file, and the entry in it."""
    regions: tuple[Region, ...] | None = None
    """Its class mask, if it has one. What no region covers is background."""
    is_relative: bool = False
    """Whether coordinates are fractions of the image, as YOLO's are until the image is read."""
    window: Window | None = None
    framing: Framing | None = None
    scales_to_image: bool = False
    """Whether the declared size is only a guess. The labels are then scaled to the true size."""
    fits_only_sideways: bool = False
    """Whether its boxes fit the declared size only if width and height change places."""
    spare_image: ImageRef | None = None
    """The label file's own copy, which is taken if `image` is damaged or has another size."""
    first_key: str | None = None
    """Its key when users' code first had it. Under another key it is a variant of the image."""
    was_scaled: bool = False
    """Whether its labels were brought to pixels for a user's step."""
    is_size_binding: bool = False
    """Whether users' code made its labels for the declared size, so that no other will do."""
    added: tuple[int, int] = (0, 0)
    """With this sample, users' steps added so many images and objects to those that were read."""
    forks: int = 0
    """The number of users' steps that made several samples of it."""
    origin: str | None = None
    """The key of the sample that those were made of. They are copies of one picture."""
    is_predicted: bool = False
    """Whether a model made its labels. The scores of its whole source decide, before Repair."""

    @staticmethod
    def from_file(
        path: str | os.PathLike[str],
        objects: Iterable[Object] = (),
        split: Split | None = None,
        *,
        group: str | int | None = None,
        key: str | None = None,
        source_id: int | None = None,
    ) -> "Sample":
        """Make a sample of an image file or URL, which is not opened yet.

        Coordinates are pixels. A mask is a height x width array, a polygon or a list of polygons.
        Raises UsageError for a value that cannot be a label.
        """
        make = resolve_name("labelmill.formats.given:sample_from_file")
        sample: Sample = make(path, objects, key, split=split, group=group, source_id=source_id)
        return sample

    @property
    def variant(self) -> str:
        """Samples of one image file are written side by side only if this differs."""
        return "" if self.first_key in (None, self.key) else self.key

    def replace(self, **fields: Any) -> "Sample":
        return structs.replace(self, **fields)

    def pixels(self, storage_options: Any = None) -> Any:
        """The image as a uint8 array of height x width x 3, in the frame of the labels."""
        return resolve_name("labelmill.samples.arrays:pixels_of")(self, storage_options)

    def masks(self) -> Any:
        """A uint8 array of objects x height x width. An object without a mask has zeros."""
        sized = self if self.image.width else self.at_size(*self.pixels().shape[1::-1])
        return resolve_name("labelmill.samples.arrays:masks_of")(sized)

    @property
    def region_names(self) -> list[str]:
        return [region.name for region in self.regions or () if region.name is not None]

    def place_of(self, item: Object | None = None) -> Place:
        place = self.place if self.place.file else Place(self.key)
        if item is None:
            return place
        corners = structs.astuple(item.box)
        # A table holds places as JSON, which has no infinity.
        corners = corners if math.isfinite(sum(corners)) else ()
        return Place(place.file, place.entry, item.place or item.name, box=corners)

    def at_size(self, width: int, height: int) -> "Sample":
        """With this as its image's size. The objects stay where they are."""
        return structs.replace(self, image=structs.replace(self.image, width=width, height=height))

    def image_place(self) -> Place:
        return self.place.of_image(self.image.path)

"""What the workers saw, in a form small enough for one step to judge."""

from msgspec import Struct, field

from labelmill.model.findings import Finding
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import Sample


class SeenObject(Struct, array_like=True, gc=False):
    name: str
    width: float
    height: float
    crowd: bool
    difficult: bool
    """Or occluded, which TAO takes for the same."""
    has_mask: bool


class SeenImage(Struct, array_like=True, gc=False):
    key: str
    where: str
    split: str | None
    width: int
    height: int
    digest: bytes
    """Of its bytes; empty if they are not to be had."""
    objects: list[SeenObject]


class SeenFile(Struct, kw_only=True):
    """A record file."""

    url: str
    where: str
    split: str | None
    records: int = 0
    layouts: set[str] = set()
    class_ids: set[int] = set()
    class_texts: set[str] = set()
    named_ids: set[tuple[str, int]] = set()
    source_ids: list[str] = []
    frames: list[tuple[str, int, int]] = []
    """Layout A's frame/id, width and height."""
    with_masks: int = 0
    without_masks: int = 0
    """Records that have boxes, and masks or not."""
    drawn_masks: int = 0
    blank_masks: int = 0
    is_empty: bool = False


class Example(Struct):
    """A sample for the report to draw."""

    sample: Sample
    finding: Finding | None = None


class Statistics(Struct):
    log: ReadLog = field(default_factory=ReadLog)
    images: list[SeenImage] = []
    files: list[SeenFile] = []
    examples: list[Example] = []
    used_tensorflow: bool = False

    def extend(self, other: "Statistics") -> None:
        self.log.extend(other.log)
        self.images += other.images
        self.files += other.files
        self.examples += other.examples
        self.used_tensorflow |= other.used_tensorflow

"""What readers learn about a source, besides its samples."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from labelmill.model import codes
from labelmill.model.findings import Finding, FindingType
from labelmill.model.schema import Place, Skeleton
from labelmill.model.text import list_briefly


class Detected(Struct, frozen=True, omit_defaults=True):
    """How a source was understood."""

    name: str
    format: str
    annotations: str
    images: str
    splits: str
    passed_over: dict[str, int] = {}
    """The number of files that were not used: "images", and the others by their extension."""
    background: int = 0
    """The number of its written images that have neither an object nor a class mask."""


class Unread(Struct):
    """The files of one source that none of its readers took."""

    source: str
    prefix: str
    root: str
    suffixes: dict[str, int]
    """The number of files with each extension, images aside."""
    images: list[str]
    """Their keys. Another source, or a name inside a label file, may yet claim them."""
    listed_folders: list[str]
    """The folders from which its label files list images."""
    has_only_images: bool = False
    """Whether it is there to serve other sources. `images` then has paths, not keys."""


class Unlabelled(Struct, frozen=True, array_like=True):
    """An image that lies among labelled ones, but that no label file is named after."""

    root: str
    path: str
    place: Place


class ReadLog(Struct):
    findings: list[Finding] = []
    images: int = 0
    """How many were read, the rejected ones included."""
    objects: int = 0
    classes: list[tuple[str, int | None]] = []
    """The classes that the source declares, with its own ids."""
    detected: list[Detected] = []
    unlabelled: list[Unlabelled] = []
    unread: list[Unread] = []
    chosen: list[str] = []
    """The paths of --annotations that a source has."""
    renamed: list[tuple[str, str]] = []
    """Each pair is a source and one of its classes that its own map renames."""
    supercategories: list[tuple[str, str]] = []
    """Each pair is a class and its supercategory."""
    skeletons: list[tuple[str, Skeleton]] = []
    """Each pair is a class and its skeleton."""
    pose_sources: list[str] = []
    """The sources whose only labels are COCO keypoints files. Their masks are an extra."""
    spare_classes: list[tuple[str, int | None]] = []
    """These are declared, but count as classes only if an object has them."""

    def reject(self, finding: Finding) -> None:
        """Record something that was read and goes no further."""
        self.findings.append(finding)
        self.images += finding.images
        self.objects += finding.objects

    def reject_objects(self, faults: Sequence[tuple[Place, str]]) -> None:
        for where, message in faults:
            self.reject(codes.ANNOTATION_INVALID.at(where, message, objects=1))

    def reject_image(self, kind: FindingType, faults: Sequence[tuple[Place, str]]) -> None:
        """All its objects are faulty. Kept, it would teach the trainer that it is background."""
        self.reject(kind.at(*faults[0], images=1, objects=len(faults)))

    def note_unread(self, where: Place, what: str, counts: Counter[str]) -> None:
        if counts:
            names = list_briefly((f"{name} ({n:,})" for name, n in sorted(counts.items())), 8)
            message = f"these {what} are not read: {names}"
            self.findings.append(codes.NOT_CARRIED.at(where, message, count=counts.total()))

    def extend(self, other: "ReadLog") -> None:
        self.findings += other.findings
        self.images += other.images
        self.objects += other.objects
        self.classes += other.classes
        self.skeletons += other.skeletons
        self.pose_sources += other.pose_sources
        self.spare_classes += other.spare_classes
        self.detected += other.detected
        self.unlabelled += other.unlabelled
        self.unread += other.unread
        self.chosen += other.chosen
        self.renamed += other.renamed
        self.supercategories += other.supercategories

"""Decisions about all images at once, which some trainers need before any record is written."""

from collections.abc import Collection

from msgspec import Struct

from labelmill.formats.writer import ImageHome
from labelmill.model import codes
from labelmill.model.errors import BadInputError
from labelmill.model.findings import Finding
from labelmill.model.schema import Sample, Size
from labelmill.model.trainer import RecordLayout
from labelmill.samples.job import ReadJob
from labelmill.samples.resize import shrunk
from labelmill.storage.folder import WORK_FOLDER
from labelmill.storage.images import inspect_image
from labelmill.storage.roots import ZIP_PREFIX, scheme_of

# TinyYOLO's usual input.
_UNIFORM_SIZE = (416, 416)


class Probe(Struct, frozen=True, array_like=True, gc=False):
    root: str
    extension: str
    obstacle: str
    """Why a trainer could not open the file where it is, if it could not."""
    size: Size | None


def probe_image(sample: Sample, job: ReadJob) -> Probe | None:
    """An extra look at the image, taken only for the trainers that need it."""
    trainer, settings, image = job.trainer, job.settings, sample.image
    needs_size = trainer.sizes == "one" and not settings.resize
    if trainer.layout is not RecordLayout.FRAME_PATH and not needs_size:
        return None
    extension = image.path.rpartition(".")[2]
    spelling = extension if trainer.needs_lower_case_extension else extension.lower()
    obstacle = ""
    if settings.resize or settings.max_side or settings.tile:
        obstacle = "they are cut into tiles" if settings.tile else "they are resized"
    elif settings.keep or f"/{WORK_FOLDER}/" in image.root:
        obstacle = "they may change while the export must not"
    elif image.span or image.root.startswith(ZIP_PREFIX) or scheme_of(image.root):
        obstacle = "they are not files on this disk"
    elif spelling not in ("jpg", "jpeg", "png"):
        obstacle = f"some end in .{extension}"
    size = None
    if needs_size or not obstacle:
        try:
            header = inspect_image(job.storage.read_image(image))
        except (BadInputError, FileNotFoundError, PermissionError):
            # The image is rejected later, so it must not affect the choice made for the others.
            return None
        size = header.labelled_size((image.width, image.height), settings.exif)
        size = shrunk(sample.window.size if sample.window else size, settings.max_side)
        if header.orientation != 1 or not header.regular:
            obstacle = "some need a repair"
    return Probe(image.root, extension, obstacle, size)


def image_home(
    probes: Collection[Probe], job: ReadJob, findings: list[Finding]
) -> ImageHome | None:
    """Records that name their images reach them all by one root and one extension."""
    if job.trainer.layout is not RecordLayout.FRAME_PATH:
        return None
    settings = job.settings
    roots, extensions = {p.root for p in probes}, {p.extension for p in probes}
    obstacle = min((probe.obstacle for probe in probes if probe.obstacle), default="")
    if len(roots) > 1:
        obstacle = "they have several roots"
    elif len(extensions) > 1:
        obstacle = "their extensions differ"
    elif settings.mount and not any(m.covers(root) for m in settings.mount for root in roots):
        obstacle = obstacle or "--mount does not cover them"
    if probes and not obstacle:
        return ImageHome(roots.pop(), extensions.pop())
    findings.append(codes.IMAGES_COPIED.at("images/", f"the images are copied, since {obstacle}"))
    return ImageHome(None, "png" if {e.lower() for e in extensions} == {"png"} else "jpg")


def target_size(probes: Collection[Probe], job: ReadJob, findings: list[Finding]) -> Size | None:
    settings, sizes = job.settings, {probe.size for probe in probes}
    if settings.resize or job.trainer.sizes != "one" or len(sizes) < 2:
        return settings.resize
    message = (
        f"{settings.trainer} needs one size and there are {len(sizes):,}, so all become 416x416"
    )
    findings.append(codes.MIXED_IMAGE_SIZES.at("images", message))
    return _UNIFORM_SIZE

"""Where the images are for records that only name them: in the source, or copied to the output."""

from collections.abc import Collection, Iterator

from labelmill.formats.writer import ImageHome
from labelmill.model import codes
from labelmill.model.schema import ImageRef
from labelmill.model.trainer import RecordLayout
from labelmill.samples.facts import Facts
from labelmill.samples.job import ReadJob
from labelmill.samples.notes import Findings
from labelmill.samples.pixels import changes_depth
from labelmill.samples.statistics import ImageFile
from labelmill.storage.folder import WORK_FOLDER
from labelmill.storage.roots import ZIP_PREFIX, scheme_of


def describe_file(image: ImageRef, facts: Facts, job: ReadJob) -> Iterator[ImageFile]:
    trainer, settings = job.trainer, job.settings
    if trainer.layout is not RecordLayout.FRAME_PATH:
        return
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
    elif facts.orientation != 1 or facts.bad_chunk or not facts.is_regular:
        obstacle = "some need a repair"
    elif changes_depth(facts, settings):
        obstacle = "some are brought to 8 bits"
    yield ImageFile(image.root, extension, obstacle)


def image_home(files: Collection[ImageFile], job: ReadJob, findings: Findings) -> ImageHome | None:
    """Records that name their images reach them all by one root and one extension."""
    if job.trainer.layout is not RecordLayout.FRAME_PATH:
        return None
    settings = job.settings
    roots, extensions = {file.root for file in files}, {file.extension for file in files}
    obstacle = min((file.obstacle for file in files if file.obstacle), default="")
    if len(roots) > 1:
        obstacle = "they have several roots"
    elif len(extensions) > 1:
        obstacle = "their extensions differ"
    elif settings.mount and not any(m.covers(root) for m in settings.mount for root in roots):
        obstacle = obstacle or "--mount does not cover them"
    if files and not obstacle:
        return ImageHome(roots.pop(), extensions.pop())
    findings.append(codes.IMAGES_COPIED.at("images/", f"the images are copied, since {obstacle}"))
    return ImageHome(None, "png" if {e.lower() for e in extensions} == {"png"} else "jpg")

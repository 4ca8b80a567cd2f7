"""Layout A's images, opened by the trainer's rule: directory/ + frame/id + . + extension."""

from collections.abc import Iterator

from labelmill.checks import codes
from labelmill.checks.job import CheckJob
from labelmill.checks.spec_files import Roles
from labelmill.checks.spec_paths import SpecPaths
from labelmill.checks.survey import Survey
from labelmill.formats import paths
from labelmill.model.findings import Finding
from labelmill.storage.images import IMAGE_SUFFIXES


def check_image_paths(
    job: CheckJob, survey: Survey, roles: Roles, places: SpecPaths
) -> Iterator[Finding]:
    spec, extension = job.spec, job.spec.extension
    if extension is not None and extension.startswith("."):
        message = f"it is {extension!r}, so the trainer looks for files such as image.{extension}"
        hint = f'Write image_extension: "{extension.lstrip(".")}", without the dot.'
        yield codes.EXTENSION_DOT.at(spec.where("image_extension"), message, hint)
    extension = extension and extension.lstrip(".")
    if job.is_for("tao-faster-rcnn") and extension not in (None, "jpg", "jpeg", "png"):
        yield codes.SPEC_VALUE.at(
            spec.where("image_extension"), "FasterRCNN takes jpg, jpeg or png only"
        )
    listings: dict[str, set[str]] = {}
    unplaced = set()
    for file in survey.files:
        source = roles.source_of.get(file.url) or next(iter(spec.train), None)
        directory = source.images if source else None
        root, is_certain = places.find(directory, "folder") if directory else (None, False)
        if root is None and not is_certain and job.settings.images:
            root = job.sources[0].images_root
        if root and root not in listings:
            listings[root] = {entry.path for entry in job.storage.root(root).files()}
        if directory and file.frames and not (root or is_certain):
            unplaced.add(directory)
        for number, (frame, _, _) in enumerate(file.frames, 1):
            start = (directory or "<image_directory_path>").rstrip("/")
            shown = f"{start}/{frame}.{extension or '<extension>'}"
            name = "/".join(
                filter(lambda part: part not in ("", "."), f"{frame}.{extension}".split("/"))
            )
            is_there = None
            if extension and (root or is_certain):
                # Hidden folders and ".." are not in the listing.
                is_there = bool(root) and (
                    name in listings[root or ""] or job.storage.kind(f"{root}/{name}") == "file"
                )
            if is_there or (is_there is None and directory == "/"):
                continue
            if frame.startswith("/") or frame[1:3] in (":\\", ":/"):
                cause = "frame/id is absolute"
            elif paths.suffix_of(frame) in IMAGE_SUFFIXES and (
                is_there is False or paths.suffix_of(frame) == extension
            ):
                cause = "frame/id ends in an extension"
            elif is_there is False:
                cause = "there is no such file"
            else:
                continue
            yield codes.IMAGE_PATH.at(
                f"{file.where}, record {number}", f"the trainer will fail to open {shown}: {cause}"
            )
    for directory in sorted(unplaced):
        message = f"{directory} is not on this machine, so the images were not opened"
        yield codes.PATH_UNVERIFIED.at(spec.where("image_directory_path"), message)

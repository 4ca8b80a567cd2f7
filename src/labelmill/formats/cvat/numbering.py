"""Which image file is which frame of a task."""

import re
from collections.abc import Collection, Sequence

from msgspec import Struct

from labelmill.formats.base import ReadContext
from labelmill.formats.cvat.tasks import Task
from labelmill.formats.readings import Reading, choose_reading
from labelmill.formats.sources import paths
from labelmill.model import codes
from labelmill.model.schema import Place

_FRAME = re.compile(r"frame_(\d{6,9})")
_EXPORT_AGAIN = 'export the task as "CVAT for images"'
_FROM_0 = Reading("frames-from-0", "frame 0 in frame_000000")
_FROM_1 = Reading("frames-from-1", "frame 0 in frame_000001, as ffmpeg numbers them")
_IN_ORDER = Reading("frames-in-order", "one image a frame, in order of name", is_guess=True)


class Numbering(Struct):
    names: dict[int, str]
    """The frames that have an image file, each with its name."""
    shift: int = 0

    def name_of(self, frame: int) -> str:
        return self.names.get(frame) or frame_name(frame + self.shift)


def frame_name(number: int) -> str:
    return f"frame_{number:06d}"


def frame_number(path: str) -> int | None:
    return int(match[1]) if (match := _FRAME.fullmatch(paths.stem_of(path))) else None


def choose_numbering(
    files: Sequence[str],
    tasks: Sequence[Task],
    listed: Collection[int],
    where: Place,
    context: ReadContext,
) -> Numbering | None:
    """`listed` are the frames that the file has entries for. None stops the run."""
    numbers = {number for number in map(frame_number, files) if number is not None}
    frames = tasks[0].frames if len(tasks) == 1 else range(0)
    is_video = all(task.mode != "annotation" for task in tasks)
    strays = sorted(n for n in numbers if not any(n in task.frames for task in tasks))
    # A script may number the tracks from 1 too. The last image then has shapes, past the task.
    fits_as_named = bool(strays) and strays[-1] == max(numbers) and strays[-1] in listed
    is_misnamed = bool(strays or not numbers) and not fits_as_named
    fits_order = is_misnamed and len(numbers or files) == len(frames) > 0
    objection, others = "", [_IN_ORDER] * fits_order
    if not is_video and files and (strays or len(numbers) < len(files)):
        objection = f"the task is made of images, whose order the file omits; {_EXPORT_AGAIN}"
        if not fits_order:
            hint = f"In CVAT, {_EXPORT_AGAIN}, which names each image."
            message = "it numbers the frames of a task of images, and does not hold their order"
            context.log.findings.append(codes.SOURCE_INVALID.at(where, message, hint))
            return None
    elif min(numbers, default=0) == 1 and (0 in listed or is_misnamed):
        objection = f"there is no frame_000000, and the images run to {frame_name(max(numbers))}"
        ends_after_task = bool(frames) and 0 < max(numbers) - frames[-1] <= frames.step
        has_all = all(frame + 1 in numbers for frame in listed)
        if has_all and ends_after_task and frames.start == 0:
            others = [_FROM_1]
        elif has_all or not fits_order:
            others.append(_FROM_1._replace(is_guess=True))
    elif fits_order:
        objection = (
            f"the task has {len(frames):,} frames, from {frames[0]} to {frames[-1]}, "
            f"and as many images have other names, such as {files[-1]}"
        )
    # A reading that the evidence does not suggest can still be asked for.
    rest = [
        each._replace(objection="the images' names do not suggest it")
        for each in [_FROM_1] + [_IN_ORDER] * fits_order
        if all(each.name != other.name for other in others)
    ]
    reading = choose_reading(
        [_FROM_0._replace(objection=objection), *others, *rest], where, context
    )
    if reading is None:
        return None
    if reading.name == _IN_ORDER.name:
        own = [path for path in files if not numbers or frame_number(path) is not None]
        # CVAT sorts the images of a task letter by letter.
        in_order = sorted(own, key=_by_number if is_video else str)
        return Numbering(dict(zip(frames, in_order, strict=True)))
    shift = int(reading.name == _FROM_1.name)
    return Numbering({number - shift: frame_name(number) for number in numbers}, shift)


def _by_number(path: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), path)

"""The tasks in a CVAT file's <meta>, and the frames that each one shows."""

import re
from collections import defaultdict

from msgspec import Struct

from labelmill.formats.xml_text import Element

_STEP = re.compile(r"step\s*=\s*(\d+)")


class Task(Struct):
    id: str = ""
    mode: str = ""
    """It is "annotation" for a task of images, and "interpolation" for a video."""
    frames: range = range(0)
    """It is empty if the file does not say."""
    size: int = 0
    """A ground-truth job shows only this many of its frames."""
    sides: dict[str, str] = {}


def tasks_by_subset(root: Element) -> dict[str, list[Task]]:
    """In a project, each task's frames are numbered on from the earlier ones of its subset."""
    found: dict[str, list[Task]] = defaultdict(list)
    offsets: dict[str, int] = defaultdict(int)
    in_project = root.findall("meta/project/tasks/task")
    elements = in_project or root.findall("meta/task") or root.findall("meta/job")
    for task in sorted(elements, key=lambda task: whole_number(task.findtext("id"))):
        subset = (task.findtext("subset") or "default") if in_project else ""
        start, stop, size = (
            whole_number(task.findtext(tag)) for tag in ("start_frame", "stop_frame", "size")
        )
        stated = _STEP.search(task.findtext("frame_filter") or "")
        step = max(whole_number(stated and stated[1]), 1)
        end = stop + 1 if stop else start + size * step
        frames = range(offsets[subset] + start, offsets[subset] + end, step)
        offsets[subset] += start + len(frames) * step
        holder = task if in_project else root
        sides = {s: holder.findtext(f".//original_size/{s}") or "" for s in ("width", "height")}
        id, mode = ((task.findtext(tag) or "").strip() for tag in ("id", "mode"))
        found[subset].append(Task(id, mode, frames, size, sides))
    return found


def whole_number(text: str | None) -> int:
    whole = (text or "").strip().partition(".")[0]
    return int(whole) if whole.isdecimal() and len(whole) < 10 else 0

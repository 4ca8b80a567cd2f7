"""The frames of a CVAT file, each with the shapes that tracks have there."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from lxml import etree
from msgspec import Struct

from labelmill.formats.base import ReadContext
from labelmill.formats.cvat.numbering import Numbering, choose_numbering, frame_name, frame_number
from labelmill.formats.cvat.tasks import Task, tasks_by_subset, whole_number
from labelmill.formats.cvat.tracks import Track, has_only_keyframes, parse_track, shapes_by_frame
from labelmill.formats.sources import paths
from labelmill.formats.sources.listing import Listing
from labelmill.formats.sources.matches import Matches
from labelmill.formats.xml_text import Element, stream_xml
from labelmill.model.schema import Place

_OUTSIDE_TASK = "the task does not show this frame"
_BETWEEN_KEYFRAMES = "an outline or skeleton has keyframes on both sides, but no shape here"


class Frame(Struct, array_like=True):
    name: str
    number: int
    xml: bytes
    """Its <image>."""
    tracked: list[bytes] = []
    unseen: str = ""
    """Why its objects are unknown, if they are."""


class Subset(Struct):
    images: list[Frame] = []
    tracks: list[Track] = []
    tasks: list[Task] = []


def load_subsets(data: bytes) -> tuple[Element, dict[str, Subset]]:
    """The root, for its <meta>, and the file's content by subset."""
    subsets: dict[str, Subset] = defaultdict(Subset)
    for root in stream_xml(data, "image", "track"):
        if root.tag == "image":
            name, xml = root.get("name", ""), etree.tostring(root, with_tail=False)
            frame = Frame(name, whole_number(root.get("id")), xml)
            subsets[root.get("subset", "")].images.append(frame)
        elif root.tag == "track":
            subsets[root.get("subset", "")].tracks.append(parse_track(root))
    has_images = any(subset.images for subset in subsets.values())
    for name, tasks in tasks_by_subset(root).items():
        if name in subsets or not has_images:
            subsets[name].tasks = tasks
    default = root.findtext("meta/*/subset") or ""
    if "" in subsets and default not in subsets:
        subsets[default] = subsets.pop("")
    return root, subsets


def frame_files(
    listing: Listing, home: str, subset: str | None, match: Callable[[Iterable[str]], Matches]
) -> list[str]:
    """The images that may be this file's frames. `subset` is None if it has only one."""
    files = list(listing.images.photographs.paths())
    if home and listing.images.shares_root:
        files = [path for path in files if path.startswith(f"{home}/")] or files
    if subset is not None:
        files = [path for path in files if subset in path.split("/")[:-1]]
    numbers = Counter(n for n in map(frame_number, files) if n is not None)
    if repeated := [frame_name(number) for number, count in numbers.items() if count > 1]:
        # Several videos lie here, each in its own folder.
        folders = match(repeated[:1]).folders
        files = [path for path in files if paths.folder_of(path) in folders]
    return files


def frames_of(
    subset: Subset, files: Callable[[], Sequence[str]], where: Place, context: ReadContext
) -> list[Frame]:
    """There are none if the images' numbering is unclear, which stops the run."""
    tasks, frames = subset.tasks or [Task()], {frame.number: frame for frame in subset.images}
    listed = {s.frame for track in subset.tracks for s in track.shapes if s.is_visible}
    numbering: Numbering | None = Numbering({})
    if not subset.images or all(_is_of_video(image, tasks) for image in subset.images):
        numbering = choose_numbering(files(), tasks, listed | frames.keys(), where, context)
        if numbering and any(numbering.name_of(n) != frame_name(n) for n in frames):
            for image in subset.images:
                image.name = numbering.name_of(image.number)
    if numbering is None:
        return []
    # A video's file has nothing for a frame without objects.
    numbers = listed.difference(frames).union(() if subset.images else numbering.names)
    added = [_new_frame(numbering.name_of(number), number, tasks) for number in sorted(numbers)]
    is_sampled = sum(not frame.unseen for frame in added) > sum(task.size for task in tasks) > 0
    for frame in added:
        frames[frame.number] = frame
        frame.unseen = "" if frame.number in listed else frame.unseen or _OUTSIDE_TASK * is_sampled
    _add_tracks(frames, subset.tracks, tasks)
    return subset.images + added


def _is_of_video(image: Frame, tasks: Sequence[Task]) -> bool:
    is_video = all(task.mode == "interpolation" for task in tasks) or not paths.is_image(image.name)
    return is_video and paths.without_suffix(image.name) == frame_name(image.number)


def _new_frame(name: str, number: int, tasks: Sequence[Task]) -> Frame:
    task = next((task for task in tasks if number in task.frames or not task.frames), None)
    xml = etree.tostring(etree.Element("image", (task or tasks[0]).sides))
    return Frame(name, number, xml, unseen="" if task else _OUTSIDE_TASK)


def _add_tracks(frames: dict[int, Frame], tracks: Sequence[Track], tasks: Sequence[Task]) -> None:
    shown = sorted(number for number, frame in frames.items() if not frame.unseen)
    # CVAT holds a last keyframe to the task's end. A track that lists every frame just ends.
    is_held = has_only_keyframes(tracks, shown)
    by_task = {task.id: task.frames for task in tasks}
    for track in tracks:
        own = by_task.get(track.task) or shown
        end = max(own[-1:], default=0) + 1
        # CVAT's export does not close a single shape on the last frame but one.
        is_single = len(track.shapes) == 1 and track.shapes[0].frame in own[-2:-1]
        for number, xml in shapes_by_frame(track, shown, end if is_held and not is_single else 0):
            if xml:
                frames[number].tracked.append(xml)
            else:
                frames[number].unseen = _BETWEEN_KEYFRAMES

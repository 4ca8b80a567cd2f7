"""Keypoints between their named form and the rows of slots that formats store."""

from collections.abc import Callable, Iterable, Sequence

from labelmill.model.errors import BadInputError
from labelmill.model.schema import Box, Keypoint, Skeleton
from labelmill.model.text import plural

Slot = tuple[float, float, int]
"""x, y and COCO's flag: 0 not labelled, 1 hidden, 2 visible."""


def from_slots(numbers: Sequence[float], names: Sequence[str]) -> tuple[Keypoint, ...]:
    """Read x, y, flag, x, y, flag and so on. Points without names are numbered from 1."""
    names = names or numbered(len(numbers) // 3)
    if len(numbers) != 3 * len(names):
        raise BadInputError(
            f"it has {plural(len(numbers), 'number')} for {plural(len(names), 'keypoint')}"
        )
    slots = zip(names, numbers[::3], numbers[1::3], numbers[2::3], strict=True)
    return tuple(Keypoint(name, x, y, flag > 1) for name, x, y, flag in slots if flag > 0)


def to_slots(points: Iterable[Keypoint], names: Sequence[str]) -> list[Slot]:
    held = {point.name: (point.x, point.y, 1 + point.visible) for point in points}
    return [held.get(name, (0.0, 0.0, 0)) for name in names]


def numbered(count: int) -> tuple[str, ...]:
    return tuple(str(number) for number in range(1, count + 1))


def distinct(names: Iterable[str]) -> tuple[str, ...]:
    """A repeated name gets its position, since a point is known by its name."""
    seen: dict[str, None] = {}
    for number, name in enumerate(names, 1):
        seen[f"{name}_{number}" if name in seen else name] = None
    return tuple(seen)


def box_around(points: Sequence[Keypoint]) -> Box:
    """Make the box at least a pixel each way, so that points in a line still make an object."""
    xs, ys = [point.x for point in points], [point.y for point in points]
    return Box(min(xs), min(ys), max(*xs, min(xs) + 1), max(*ys, min(ys) + 1))


def moved(
    points: Iterable[Keypoint], x: Callable[[float], float], y: Callable[[float], float]
) -> tuple[Keypoint, ...]:
    return tuple(Keypoint(p.name, x(p.x), y(p.y), p.visible) for p in points)


def joined(skeletons: Iterable[Skeleton]) -> Skeleton:
    """Merge the skeletons, keeping each point where it first appears."""
    listed = list(skeletons)
    return Skeleton(
        tuple(dict.fromkeys(point for each in listed for point in each.points)),
        tuple(dict.fromkeys(edge for each in listed for edge in each.edges)),
        tuple(dict.fromkeys(pair for each in listed for pair in each.mirrored)),
    )

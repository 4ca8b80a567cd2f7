"""labelmill diff: what differs between two exports, versions or sources."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

from msgspec import Struct, structs

from labelmill.commands.api.read import read_samples
from labelmill.formats.sources import paths
from labelmill.model import masks
from labelmill.model.options import Settings
from labelmill.model.schema import Object, Sample
from labelmill.model.trainer import ANY_TRAINER
from labelmill.model.values import Budget

# Formats round coordinates differently.
_SAME_PIXELS = 0.02
_LEAST_IOU = 0.3
_COMPARED = attrgetter("name", "box", "mask", "keypoints")


class Change(Struct):
    image: str
    detail: str = ""


class Difference(Struct):
    images_added: list[Change] = []
    images_removed: list[Change] = []
    images_moved: list[Change] = []
    """These images changed split."""
    objects_added: list[Change] = []
    objects_removed: list[Change] = []
    objects_relabelled: list[Change] = []
    objects_moved: list[Change] = []
    objects_redrawn: list[Change] = []
    """These objects have the same box, but another mask or other keypoints."""


def diff(old: str, new: str, settings: Settings) -> Difference:
    # An unreadable image counts as absent.
    settings, found = replace(settings, max_errors=Budget(100, True)), Difference()
    before, after = (
        sorted(read_samples(path, settings, id, ANY_TRAINER, True), key=lambda sample: sample.key)
        for path in (old, new)
    )
    for was, now in _paired(before, after):
        if was.split and now.split and was.split != now.split:
            found.images_moved.append(Change(now.key, f"from {was.split} to {now.split}"))
        _compare_objects(was, now, found)
    found.images_added = [Change(sample.key) for sample in after]
    found.images_removed = [Change(sample.key) for sample in before]
    return found


def _paired(before: list[Sample], after: list[Sample]) -> Iterator[tuple[Sample, Sample]]:
    """Remove the matching pairs from the lists. An export may move an image to another folder."""
    match_keys: list[Callable[[Sample], Hashable]] = [
        lambda s: (s.key, s.image.size),
        lambda s: s.key,
        lambda s: (paths.folded(paths.stem_of(s.key)), s.image.size),
        lambda s: paths.folded(paths.stem_of(s.key)),
    ]
    for match_key in match_keys:
        sides: dict[Hashable, tuple[list[Sample], list[Sample]]] = defaultdict(lambda: ([], []))
        for number, samples in enumerate((before, after)):
            for sample in samples:
                sides[match_key(sample)][number].append(sample)
        pairs = [(was[0], now[0]) for was, now in sides.values() if len(was) == len(now) == 1]
        taken = {id(sample) for pair in pairs for sample in pair}
        for samples in (before, after):
            samples[:] = [sample for sample in samples if id(sample) not in taken]
        yield from pairs


def _compare_objects(was: Sample, now: Sample, found: Difference) -> None:
    old, new, size = list(was.objects), list(now.objects), (now.image.width, now.image.height)
    if size != (was.image.width, was.image.height):
        scale = size[0] / was.image.width, size[1] / was.image.height
        old = [item.replace(box=item.box.scaled(*scale), mask=None, keypoints=()) for item in old]
    if list(map(_COMPARED, old)) == list(map(_COMPARED, new)):
        return

    def take(fits: Callable[[Object, Object], bool]) -> Iterator[tuple[Object, Object]]:
        for item in list(new):
            if candidates := [o for o in old if fits(o, item)]:
                other = max(candidates, key=lambda o: o.box.iou(item.box))
                old.remove(other)
                new.remove(item)
                yield other, item

    for a, b in take(lambda a, b: a.name == b.name and _same_place(a, b)):
        if _is_redrawn(a, b, size):
            found.objects_redrawn.append(Change(now.key, f"{b.name} at {b.box}"))
    for a, b in take(_same_place):
        found.objects_relabelled.append(Change(now.key, f"{a.name} to {b.name} at {b.box}"))
    for a, b in take(lambda a, b: a.name == b.name and a.box.iou(b.box) >= _LEAST_IOU):
        found.objects_moved.append(Change(now.key, f"{b.name} from {a.box} to {b.box}"))
    found.objects_added += [Change(now.key, f"{item.name} at {item.box}") for item in new]
    found.objects_removed += [Change(now.key, f"{item.name} at {item.box}") for item in old]


def _are_close(first: Sequence[float], second: Sequence[float]) -> bool:
    return all(abs(a - b) <= _SAME_PIXELS for a, b in zip(first, second, strict=True))


def _same_place(first: Object, second: Object) -> bool:
    return _are_close(structs.astuple(first.box), structs.astuple(second.box))


def _is_redrawn(first: Object, second: Object, size: tuple[int, int]) -> bool:
    """A format that cannot hold masks or keypoints has not changed them."""
    old, new = first.mask, second.mask
    if old and new and masks.to_runs(old, *size) != masks.to_runs(new, *size):
        return True
    a, b = ([v for p in item.keypoints for v in (p.x, p.y, p.visible)] for item in (first, second))
    return bool(a and b) and (len(a) != len(b) or not _are_close(a, b))

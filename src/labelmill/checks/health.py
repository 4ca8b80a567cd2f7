"""What makes a dataset worse to learn from, whatever the trainer."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np

from labelmill.checks import codes
from labelmill.checks.result import Histogram
from labelmill.checks.statistics import SeenImage, Statistics
from labelmill.model.codes import CLASS_ABSENT, LABELS_MISSING, SIMILAR_NAMES, SPLIT_MISSING
from labelmill.model.findings import Finding
from labelmill.model.schema import UNSPLIT
from labelmill.model.summary import SplitCounts
from labelmill.model.text import list_briefly, plural

_IMBALANCE = 20
_DIVIDE_ANEW = "Label more, or divide anew: labelmill convert PATH -o OUTPUT --val-split 20%."
# Between digits they carry meaning: 1.5 is not 15.
_SEPARATORS = re.compile(r"(?<!\d)[\s_.-]|[\s_.-](?!\d)")
_SIZE_EDGES = [0, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 65536]
_SPLIT_ORDER = ("train", "val", "test", UNSPLIT)


def count_splits(stats: Statistics) -> dict[str, SplitCounts]:
    splits: dict[str, SplitCounts] = defaultdict(SplitCounts)
    for image in stats.images:
        counts = splits[image.split or UNSPLIT]
        counts.images += 1
        counts.objects += len(image.objects)
        counts.most_objects = max(counts.most_objects, len(image.objects))
        for item in image.objects:
            counts.masks += item.has_mask
            counts.crowds += item.crowd
            counts.classes[item.name] = counts.classes.get(item.name, 0) + 1
    for file in stats.files:
        if (file.split or UNSPLIT) in splits:
            splits[file.split or UNSPLIT].shards += 1
    for counts in splits.values():
        counts.classes = dict(sorted(counts.classes.items()))
    return {split: splits[split] for split in _SPLIT_ORDER if split in splits}


def image_sizes(images: Iterable[SeenImage]) -> Counter[str]:
    return Counter(f"{image.width}x{image.height}" for image in images)


def box_sizes(images: Iterable[SeenImage]) -> Histogram:
    sides = np.sqrt([item.width * item.height for image in images for item in image.objects])
    return Histogram(list(map(float, _SIZE_EDGES)), np.histogram(sides, _SIZE_EDGES)[0].tolist())


def nothing_to_learn(splits: Mapping[str, SplitCounts], where: str) -> Iterator[Finding]:
    trained_on = [splits[split] for split in ("train", UNSPLIT) if split in splits]
    if not any(counts.objects for counts in splits.values()):
        message = "no image has an object, so the trainer has nothing to learn"
        yield LABELS_MISSING.at(where, message)
    elif trained_on and not any(counts.objects for counts in trained_on):
        message = "no training image has an object, so the trainer has nothing to learn"
        yield LABELS_MISSING.at("train", message, _DIVIDE_ANEW)


def class_findings(splits: Mapping[str, SplitCounts]) -> Iterator[Finding]:
    train = splits.get("train")
    if splits and not train and UNSPLIT not in splits:
        message = (
            f"by their names these are all {' and '.join(splits)} images, with none to train on"
        )
        yield SPLIT_MISSING.at("train", message, _DIVIDE_ANEW)
    for held_out in [split for split in ("val", "test") if split in splits][:1] if train else []:
        assert train is not None
        seen, judged = train.classes, splits[held_out].classes
        for name in seen.keys() - judged.keys():
            message = f"it has no {name}, so evaluation says nothing of that class"
            yield CLASS_ABSENT.at(held_out, message, _DIVIDE_ANEW)
        for name in judged.keys() - seen.keys():
            message = f"it has no {name}, which is in {held_out}, so that class is never learned"
            yield CLASS_ABSENT.at("train", message, _DIVIDE_ANEW)
    for split, counts in splits.items():
        ranked = Counter(counts.classes).most_common()
        if rare := [f"{name} ({n:,})" for name, n in ranked if n * _IMBALANCE <= ranked[0][1]]:
            message = (
                f"{ranked[0][0]} has {plural(ranked[0][1], 'object')}, at least {_IMBALANCE} "
                f"times as many as {list_briefly(reversed(rare))}; rare classes are learned last"
            )
            yield codes.CLASS_IMBALANCE.at(split, message)
    totals = sum((Counter(counts.classes) for counts in splits.values()), Counter[str]())
    for pair in _near_namesakes(sorted(totals)):
        # The rarer spelling is the likelier slip.
        first, second = sorted(pair, key=totals.__getitem__)
        message = f"{first!r} and {second!r} are two classes, and the trainer must tell them apart"
        hint = (
            f"Merge them: labelmill convert PATH -o OUTPUT --map {shlex.quote(f'{first}={second}')}"
        )
        yield SIMILAR_NAMES.at("classes", message, hint)


def duplicate_findings(images: Sequence[SeenImage]) -> Iterator[Finding]:
    copies = defaultdict(list)
    for image in images:
        if image.digest:
            copies[image.digest].append(image)
    for group in (group for group in copies.values() if len(group) > 1):
        first_in: dict[str | None, SeenImage] = {}
        for image in sorted(group, key=lambda i: (_SPLIT_ORDER.index(i.split or UNSPLIT), i.where)):
            if twin := first_in.get(image.split):
                message = f"it is the same image as {twin.key}, so it weighs double"
                yield codes.DUPLICATE_IMAGE.at(image.where, message)
            elif twin := next(iter(first_in.values()), None):
                message = (
                    f"it is in {image.split or UNSPLIT} and, as {twin.key}, in "
                    f"{twin.split or UNSPLIT}; evaluation then flatters the model"
                )
                yield codes.SPLIT_LEAK.at(image.where, message)
            first_in.setdefault(image.split, image)


def _near_namesakes(names: Sequence[str]) -> list[tuple[str, str]]:
    """Names that differ in case, punctuation, a plural s, or one letter dropped or swapped."""
    by_letters = defaultdict(list)
    for name in names:
        by_letters[_SEPARATORS.sub("", name.casefold()) or name].append(name)
    pairs = {pair for group in by_letters.values() for pair in combinations(group[:5], 2)}
    for word, group in by_letters.items():
        slips = {word.removesuffix("s"), word.removesuffix("es")} if len(word) > 3 else set()
        # In short words, and at either end, one letter makes another word: mouse and moose.
        for n in range(1, len(word) - 1) if len(word) >= 6 else ():
            if word[n : n + 2].isalpha():
                slips |= {
                    word[:n] + word[n + 1 :],
                    word[:n] + word[n + 1] + word[n] + word[n + 2 :],
                }
        for slip in (slips - {word}) & by_letters.keys():
            first, second = sorted((group[0], by_letters[slip][0]))
            pairs.add((first, second))
    return sorted(pairs)

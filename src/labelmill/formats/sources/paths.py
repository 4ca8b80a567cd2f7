"""Relative POSIX paths, and what their names suggest."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Literal

from labelmill.model.schema import Split
from labelmill.model.text import list_briefly
from labelmill.storage.images import IMAGE_SUFFIXES

# trainval is a source's word for "not yet divided, but not for testing".
NamedSplit = Split | Literal["trainval"]

SPLIT_WORDS: dict[str, NamedSplit] = {
    **dict.fromkeys(("train", "training", "trainset", "minitrain"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "valset", "minival"), "val"),
    **dict.fromkeys(("eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
    "trainval": "trainval",
}
_FILLER_WORDS = frozenset(
    ("images", "image", "imgs", "img", "labels", "label", "annotations", "annotation", "anno")
) | {"annot", "annots", "xml", "xmls", "set", "data", "dataset", "split", "list", "coco", "voc"}
# The words of instances_test2017.json, test_images/ and test-00000-of-00002.tfrecord.
_OF_A_SPLIT = (_FILLER_WORDS - {"data", "dataset", "coco", "voc"}) | {
    *("test", "testing", "testset", "instances", "dev", "of", "fold", "shard"),
    *("record", "records", "tfrecord", "tfrecords", "gz"),
}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_BACKUP = re.compile(r"(?<![a-z])(old|backups?|bak|copy|orig(inal)?|prev(ious)?)(?![a-z])", re.I)
_LABEL_FOLDER = re.compile(r"(annotations?|annots?|anns?|labels?|xmls?)([_-]?\d+)?", re.I)


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def suffix_of(path: str) -> str:
    _, dot, suffix = path.rpartition(".")
    return suffix.lower() if dot and "/" not in suffix else ""


def without_suffix(path: str) -> str:
    return path.rpartition(".")[0] if "." in name_of(path) else path


def stem_of(path: str) -> str:
    return without_suffix(name_of(path))


def is_image(path: str) -> bool:
    return suffix_of(path) in IMAGE_SUFFIXES


def without_image_suffix(path: str) -> str:
    return without_suffix(path) if is_image(path) else path


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder and name else folder or name


def normal(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def folded(text: str) -> str:
    return text.lower() if text.isascii() else normal(text).casefold()


def folded_name(path: str) -> str:
    return folded(name_of(path))


def folded_stem(path: str) -> str:
    return folded(stem_of(path))


def foreign_parts(path: str) -> list[str]:
    """The names in a path from somebody's annotation. They are matched, never followed."""
    parts = normal(path.strip()).replace("\\", "/").split("/")
    return [part for part in parts if part not in ("", ".", "..")]


def shared_start(first: Iterable[str], second: Iterable[str]) -> int:
    count = 0
    for one, other in zip(first, second, strict=False):
        if one != other:
            break
        count += 1
    return count


def shared_end(first: Sequence[str], second: Sequence[str]) -> int:
    return shared_start(map(folded, reversed(first)), map(folded, reversed(second)))


def is_label_folder(name: str) -> bool:
    return _LABEL_FOLDER.fullmatch(name) is not None


def is_backup(path: str) -> bool:
    return _BACKUP.search(path) is not None


def is_in_label_folder(folder: str) -> bool:
    return any(map(is_label_folder, folder.split("/")))


def split_in_name(name: str) -> NamedSplit | None:
    """The split that a file name mentions, as instances_val2017 does."""
    found = {SPLIT_WORDS[word] for word in _words(name) if word in SPLIT_WORDS}
    return "trainval" if found == {"train", "val"} else found.pop() if len(found) == 1 else None


def split_named(name: str) -> NamedSplit | None:
    """The split that a name stands for, as val2017 and train_images do and test_drive does not."""
    words = [word for word in _words(name) if word not in _FILLER_WORDS]
    if words == ["train", "val"]:
        return "trainval"
    return SPLIT_WORDS.get(words[0]) if len(words) == 1 else None


def split_of_folder(folder: str) -> NamedSplit | None:
    return next(filter(None, map(split_named, folder.split("/"))), None)


def splits_of_folders(folders: Sequence[str]) -> list[NamedSplit | None]:
    """The split of each folder. Names below their common parent count before those above it."""
    if not folders:
        return []
    parts = [folder.split("/") for folder in folders]
    common = shared_start(min(parts), max(parts))
    own = [split_of_folder("/".join(names[common:])) for names in parts]
    if any(own):
        return own
    # KITTI's training/ is all that is labelled, not a split, unless others stand beside it.
    names = (name for name in parts[0][:common] if name.lower() != "training")
    shared = "/".join(name for name in names if not is_trial_name(name))
    return [split_of_folder(shared)] * len(folders)


def is_trial_name(name: str) -> bool:
    """Whether "test" is only a word in the name of a whole dataset, as in test_data_voc.

    Such a name gives no split, unless other splits stand beside it.
    """
    return split_in_name(name) == "test" and not _OF_A_SPLIT.issuperset(_words(name))


def settled(split: NamedSplit | None) -> Split | None:
    return None if split == "trainval" else split


def describe_folders(folders: Iterable[str]) -> str:
    return list_briefly(f"{folder or '.'}/" for folder in sorted(set(folders))) or "none"


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]

"""What data.yaml, obj.data and class lists say. Their paths are matched, never opened."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import yaml
from msgspec import Struct

from labelmill.formats.sources import paths
from labelmill.formats.sources.files import Files
from labelmill.formats.sources.image_index import is_image_folder
from labelmill.formats.sources.listing import Listing
from labelmill.formats.sources.matching import match_images
from labelmill.model.errors import BadInputError
from labelmill.model.keypoints import distinct, numbered
from labelmill.model.limits import MAX_CLASS_ID, MAX_CONFIG_BYTES, MAX_IMAGE_BYTES
from labelmill.model.schema import SPLITS, Skeleton, Split
from labelmill.model.text import clean_name, decode, parse_number
from labelmill.storage.folder import Entry
from labelmill.storage.roots import ZIP_PREFIX, Storage, split_url
from labelmill.storage.tables import Positions

CLASS_LIST = re.compile(
    r".*\.names|(classes|labels|class_?names|names)\.txt|_darknet\.labels", re.I
)
_SPLIT_KEYS: dict[str, Split] = {"train": "train", "val": "val", "valid": "val", "test": "test"}
_SPLIT_KEYS["validation"] = "val"
_USUAL_YAML = re.compile(r"data(set)?\.ya?ml", re.I)
_NAMES_KEY = re.compile(r"""(^|[{,])\s*["']?(names|nc)["']?\s*:""", re.M | re.I)
_MOST_KEYPOINTS = 1000

ImagesBySplit = dict[Split | None, Positions]
"""The images' rows, under None if nobody has divided them."""


class Config(Struct):
    path: str = ""
    names: dict[int, str] = {}
    splits: list[tuple[Split, str]] = []
    """Each split with the path of a folder or of a list of images."""
    root: str = ""
    """The folder that those paths start from, on the author's machine."""
    skeletons: dict[int, Skeleton] = {}
    """The skeleton of each class. The one at -1 is the default."""
    dimensions: int = 3

    def skeleton(self, index: int) -> Skeleton | None:
        return self.skeletons.get(index, self.skeletons.get(-1))


def config_files(listing: Listing) -> list[Entry]:
    """The files that may name classes or splits, the most likely first."""

    def rank(path: str) -> int:
        name, suffix = paths.name_of(path), paths.suffix_of(path)
        kinds = _USUAL_YAML.fullmatch(name), suffix in ("yaml", "yml"), suffix == "data"
        return next((n for n, fits in enumerate((*kinds, CLASS_LIST.fullmatch(name))) if fits), -1)

    # A training run saves its own settings as YAML, with other classes or none.
    files = listing.entries.where(lambda path: not is_of_run(path) and rank(path) >= 0)
    found = sorted(files, key=lambda entry: rank(entry.path))
    return sorted(found, key=lambda entry: entry.path != listing.source.name)


def is_of_run(path: str) -> bool:
    return "/runs/" in f"/{path}"


def load_config(listing: Listing, entry: Entry) -> Config | None:
    """None if the file is about something else."""
    suffix, name = paths.suffix_of(entry.path), paths.name_of(entry.path)
    if suffix == "data" and not re.search(rb"^\s*(names|train)\s*=", listing.head(entry), re.M):
        return None
    text = listing.text(entry, MAX_CONFIG_BYTES)
    if suffix in ("yaml", "yml"):
        is_meant = _USUAL_YAML.fullmatch(name) or _NAMES_KEY.search(text)
        config = _from_yaml(text) if is_meant else Config()
        # A model's YAML has nc too.
        config = (
            config if config.splits or _USUAL_YAML.fullmatch(name) or "names" in text else Config()
        )
    elif suffix == "data":
        pairs = (line.partition("=") for line in text.splitlines())
        fields = {key.strip().lower(): value.strip() for key, _, value in pairs}
        lists = _nearest(listing.named(fields.get("names", "")), entry)
        names = _lines(listing.text(lists, MAX_CONFIG_BYTES)) if lists else {}
        config = Config(names=names, splits=list(_splits(fields)))
    else:
        config = Config(names=_lines(text))
    config.path = entry.path
    return config if config.names or config.splits else None


def config_near(root: str, storage: Storage) -> Config:
    """Read the data.yaml in a folder of images, or above it as in images/val. It may have none."""
    for _ in range(3):
        with suppress(BadInputError, PermissionError):
            if data := storage.root(root).read_if_there("data.yaml"):
                return _from_yaml(decode(data)[0])
        root, name = split_url(root)
        if root.startswith(ZIP_PREFIX) or not (is_image_folder(name) or paths.split_named(name)):
            break
    return Config()


def listed_images(config: Config, listing: Listing) -> ImagesBySplit:
    """The images that the file names for each split. One may be in several."""
    members: ImagesBySplit = dict.fromkeys(SPLITS, np.arange(0))
    for split, value in config.splits:
        members[split] = np.union1d(members[split], _images_at(value, config, listing))
    return members


def split_images(config: Config, listing: Listing) -> ImagesBySplit:
    members = listed_images(config, listing)
    train, val, test = (members[split] for split in SPLITS)
    # With one list for both, or for training alone, nobody has divided the images.
    if (not len(val) or np.array_equal(train, val)) and not len(test):
        members = {None: train}
    return {split: rows for split, rows in members.items() if len(rows)}


def _images_at(value: str, config: Config, listing: Listing) -> Positions:
    home = paths.folder_of(config.path)
    if paths.suffix_of(value) == "txt":
        parts = paths.foreign_parts(value)
        found = listing.named(value)
        fit = {e: paths.shared_end(e.path.split("/"), parts) for e in found}
        closest = max(fit.values(), default=0)
        best = [entry for entry in found if fit[entry] == closest]
        if not (entry := _nearest(best, Entry(config.path, 0, ""))):
            return np.arange(0)
        lines = [line for line in listing.text(entry, MAX_IMAGE_BYTES).splitlines() if line.strip()]
        rows = match_images(listing.images, lines, paths.folder_of(entry.path), None).sole_rows()
        return rows[rows >= 0]
    # The start of a path is often stale, so ever less of it is tried.
    parts = paths.foreign_parts(f"{config.root}/{value}")
    folders = {f"{paths.folded(folder)}/" for folder in listing.images.folders_starting([])}
    for start in range(len(parts)):
        for base in dict.fromkeys((home, paths.folder_of(home), "")):
            prefix = paths.folded(paths.join(base, "/".join(parts[start:]))) + "/"
            if any(folder.startswith(prefix) for folder in folders):
                # The last name alone may be that of every split's folder.
                is_whole = len(parts) - start >= min(len(paths.foreign_parts(value)), 2)
                is_meant = is_whole or paths.split_named(parts[-1])
                return _under(prefix, listing.images.photographs) if is_meant else np.arange(0)
    return np.arange(0)


def _under(prefix: str, images: Files) -> Positions:
    return images.where(lambda path: paths.folded(path).startswith(prefix)).rows


def _nearest(entries: Sequence[Entry], to: Entry) -> Entry | None:
    parts = to.path.split("/")
    return max(entries, key=lambda e: paths.shared_start(e.path.split("/"), parts), default=None)


def _lines(text: str) -> dict[int, str]:
    return dict(enumerate(filter(None, map(clean_name, text.splitlines()))))


def _splits(fields: dict[str, Any]) -> Iterator[tuple[Split, str]]:
    for key, split in _SPLIT_KEYS.items():
        value = fields.get(key)
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, str) and each.strip():
                yield split, each.strip()


def _from_yaml(text: str) -> Config:
    try:
        # Every scalar stays text, so that "no" and "007" are names.
        loaded = yaml.load(text.replace("\t", "  ").replace("\u00a0", " "), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        raise BadInputError(
            f"not valid YAML{place}: {getattr(error, 'problem', 'too deep')}"
        ) from None
    if not isinstance(loaded, dict):
        raise BadInputError("it is not a YAML mapping with names, train and val")
    fields = {key.strip().lower(): value for key, value in loaded.items()}
    names = _numbered(fields.get("names") or [], "names")
    if not names and fields.get("nc"):
        names = {n: f"class_{n}" for n in range(_whole(fields["nc"], "nc", MAX_CLASS_ID))}
    if not all(isinstance(name, str) and name.strip() for name in names.values()):
        raise BadInputError("names must hold one name for each class")
    root = fields.get("path")
    config = Config("", {n: clean_name(name) for n, name in names.items()}, list(_splits(fields)))
    config.root = root if isinstance(root, str) else ""
    if shape := fields.get("kpt_shape"):
        if not isinstance(shape, list) or len(shape) != 2 or shape[1] not in ("2", "3"):
            raise BadInputError("kpt_shape must be [points, 2] or [points, 3]")
        config.dimensions = int(shape[1])
        config.skeletons = _skeletons(fields, _whole(shape[0], "kpt_shape", _MOST_KEYPOINTS))
    return config


def _skeletons(fields: dict[str, Any], count: int) -> dict[int, Skeleton]:
    flips = _numbered(fields.get("flip_idx") or [], "flip_idx")
    flips = {n: _whole(other, "flip_idx", count - 1) for n, other in flips.items() if n < count}
    given = fields.get("kpt_names")
    by_class = _numbered(given, "kpt_names") if isinstance(given, dict) else {-1: given}
    skeletons = {}
    for index, listed in ({-1: None} | by_class).items():
        names = [n for n in listed if isinstance(n, str)] if isinstance(listed, list) else []
        points = distinct(map(clean_name, names)) if len(names) == count else numbered(count)
        mirrored = tuple((points[n], points[other]) for n, other in flips.items())
        skeletons[index] = Skeleton(points, (), mirrored)
    return skeletons


def _numbered(value: object, key: str) -> dict[int, Any]:
    if isinstance(value, dict):
        return {_whole(index, f"a key of {key}", MAX_CLASS_ID): v for index, v in value.items()}
    if isinstance(value, list):
        return dict(enumerate(value))
    raise BadInputError(f"{key} must be a list, or a mapping from 0")


def _whole(value: object, what: str, most: int) -> int:
    number = parse_number(value if isinstance(value, str) else "?", what)
    if not (number.is_integer() and 0 <= number <= most):
        raise BadInputError(
            f"{what} has {number:g}, which is not a whole number from 0 to {most:,}"
        )
    return int(number)

"""Split lists such as train.txt and val.txt, as VOC and KITTI keep them."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Literal

from labelmill.formats.sources import paths
from labelmill.formats.sources.files import Files, PathIndex
from labelmill.formats.sources.listing import Listing
from labelmill.formats.sources.paths import NamedSplit
from labelmill.model import codes
from labelmill.model.errors import BadInputError, describe_error
from labelmill.model.limits import MAX_IMAGE_BYTES
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import Split
from labelmill.model.text import list_briefly, plural
from labelmill.storage.folder import Entry

# Where lists are kept, relative to a folder above the labels, in order of preference.
_PLACES = ("imagesets/main", "imagesets", "splits", "", "imagesets/segmentation")
_Listed = NamedSplit | Literal["default"]
_PRECEDENCE: tuple[_Listed, ...] = ("train", "val", "trainval", "test", "default")
# A list for one class, such as cat_train.txt, has a name and then -1, 0 or 1 on each row.
_PER_CLASS_ROW = re.compile(r"\S+\s+(-1|0|1)")
_FOLDERS_COMPARED = 3
_COLUMNS = re.compile(r"[\s,;]+")


class SplitLists:
    def __init__(
        self, listing: Listing, labels: Files, log: ReadLog, is_semantic: bool = False
    ) -> None:
        self._listing, self._log = listing, log
        # VOC divides its segmented images apart from the rest.
        self._places = (_PLACES[-1], *_PLACES) if is_semantic else _PLACES
        self._by_folder: dict[str, list[tuple[_Listed, Entry]]] = defaultdict(list)
        # KITTI keeps the labels of test.jpg in a test.txt.
        texts = listing.entries.without(labels).where(lambda path: path[-4:].lower() == ".txt")
        unsplit = []
        for entry in texts:
            folder, stem = paths.folder_of(entry.path).lower(), paths.stem_of(entry.path)
            if split := paths.split_named(stem):
                self._by_folder[folder].append((split, entry))
            elif stem == "default":
                unsplit.append((folder, entry))
        # Beside other lists, default.txt names the images that have no split. Alone it is ignored.
        for folder, entry in unsplit:
            if folder in self._by_folder:
                self._by_folder[folder].append(("default", entry))

    def place_for(self, label_folder: str) -> str | None:
        """The folder of the lists that govern these labels."""
        parts = label_folder.lower().split("/")
        for depth in range(len(parts), -1, -1):
            for place in self._places:
                if (folder := paths.join("/".join(parts[:depth]), place)) in self._by_folder:
                    return folder
        return None

    def names(self, place: str) -> list[str]:
        return [entry.path for _, entry in self._by_folder[place]]

    def assign(self, place: str, labels: Files) -> list[Split | None] | None:
        """The split of each label file, or None if the lists name none of them."""
        by_stem = cache(lambda depth: PathIndex(labels, partial(_ending, depth)))
        labels_of = partial(_labels_of, by_stem=by_stem, labels=labels)
        # For each label file, a bit for each kind of list that names it.
        listed = bytearray(len(labels))
        unknown_names = {}
        for split, entry in self._by_folder[place]:
            unknown, lines = [], self._lines(entry)
            rows = {row[1] for row in map(_PER_CLASS_ROW.fullmatch, lines) if row}
            # A name that is in every video's folder may be listed once for each. It is sought once.
            found = set[str]()
            for line in (line for line in lines if line not in found):
                is_per_class = "-1" in rows and _PER_CLASS_ROW.fullmatch(line)
                numbers = [] if is_per_class else labels_of(line)
                for number in numbers:
                    listed[number] |= 1 << _PRECEDENCE.index(split)
                if len(numbers) > 1:
                    found.add(line)
                if not numbers and not is_per_class:
                    unknown.append(line)
            unknown_names[entry.path] = unknown
        if not any(listed):
            return None
        for path, unknown in unknown_names.items():
            if unknown:
                message = f"no labels for {plural(len(unknown), 'name')}: {list_briefly(unknown)}"
                where = self._listing.source.place(path)
                finding = codes.SPLIT_UNKNOWN_IMAGE.at(where, message, count=len(unknown))
                self._log.findings.append(finding)
        kinds = {
            bits: {s for n, s in enumerate(_PRECEDENCE) if bits >> n & 1} for bits in set(listed)
        }
        has_train = any("train" in splits or "val" in splits for splits in kinds.values())
        pairs = zip(labels.paths(), listed, strict=True)
        return [self._choose(path, kinds[bits], has_train) for path, bits in pairs]

    def _choose(self, path: str, splits: set[_Listed], has_train: bool) -> Split | None:
        where = self._listing.source.place(path)
        if not splits:
            self._log.findings.append(codes.SPLIT_UNLISTED.at(where, "no split list names it"))
            return "train"
        if len(splits) > 1:
            splits = splits - {"default"}
        if splits & {"train", "val"}:
            splits = splits - {"trainval"}
        # KITTI's test.txt is about testing/, whose frames reuse the numbers in training/.
        if len(splits) > 1 and "training" in path.split("/"):
            splits = splits - {"test"}
        first, *others = sorted(splits, key=_PRECEDENCE.index)
        if first == "default":
            return None
        if others:
            message, action = f"listed in {first} and {' and '.join(others)}", f"; kept in {first}"
            self._log.findings.append(codes.SPLIT_OVERLAP.at(where, message, action=action))
        return "train" if first == "trainval" and has_train else paths.settled(first)

    def _lines(self, entry: Entry) -> Sequence[str]:
        try:
            text = self._listing.text(entry, MAX_IMAGE_BYTES)
        except (BadInputError, PermissionError, FileNotFoundError) as error:
            where = self._listing.source.place(entry.path)
            self._log.findings.append(codes.SOURCE_INVALID.at(where, describe_error(error)))
            return []
        lines = map(str.strip, text.splitlines())
        return [line for line in lines if line and not line.startswith("#")]


def _ending(depth: int, path: str) -> str:
    """A label file's stem, after the last `depth` of its folders."""
    *folders, name = path.split("/")
    stem = paths.without_image_suffix(paths.without_suffix(name))
    return paths.folded("/".join([*folders[max(len(folders) - depth, 0) :], stem]))


def _labels_of(line: str, by_stem: Callable[[int], PathIndex], labels: Files) -> list[int]:
    # Some lists give "image annotation" on a line, or columns of numbers after the name.
    readings = [line, line.strip("\"',;"), _COLUMNS.split(line)[0].strip("\"'")]
    for text in readings:
        *folders, name = paths.foreign_parts(text) or [""]
        is_label = paths.suffix_of(name) in ("xml", "txt")
        stems = (name, paths.without_suffix(name) if is_label else paths.without_image_suffix(name))
        # Try the name with its folders first, since every video may have a frame of that name.
        tried = (
            by_stem(depth).get(paths.folded("/".join([*folders[len(folders) - depth :], stem])))
            for depth in range(min(len(folders), _FOLDERS_COMPARED), -1, -1)
            for stem in stems
        )
        if numbers := next(filter(None, tried), None):
            if len(numbers) == 1:
                return list(numbers)
            fit = {n: paths.shared_end(folders, labels.path(n).split("/")[:-1]) for n in numbers}
            best = max(fit.values())
            return [number for number in numbers if fit[number] == best]
    return []

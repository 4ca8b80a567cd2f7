"""Dataset cards: the YAML at the head of a README.md, or in a file of its own."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

import yaml

from labelmill.formats.parquet.writer import shard_pattern, stored_split
from labelmill.model.text import clean_name, unix_lines

# It tells `datasets` which version to load. Without it, all versions are joined.
CARD = ".huggingface.yaml"
_HEAD = re.compile(r"\s*---[ \t]*\n(.*?)\n---", re.S)
_Y_FIRST = re.compile(r"y_?min\W+x_?min\W+y_?max\W+x_?max", re.I)


def card_for(version: str, splits: Iterable[str]) -> bytes:
    files = [{"split": stored_split(s), "path": f"{version}/{shard_pattern(s)}"} for s in splits]
    return yaml.safe_dump({"configs": [{"config_name": "default", "data_files": files}]}).encode()


class Card:
    def __init__(self, readme: str) -> None:
        self.puts_y_first = bool(_Y_FIRST.search(readme))
        self._parts: list[dict[str, Any]] = []
        with suppress(yaml.YAMLError, RecursionError):
            if head := _HEAD.match(unix_lines(readme)):
                # The base loader keeps a class named "no" or "010" as it is written.
                self._parts = list(_mappings(yaml.load(head[1], yaml.BaseLoader), set()))

    def class_names(self, column: str) -> dict[int, str]:
        """The names of a ClassLabel. There are none if the card's configurations differ on them."""
        features = (part for part in self._parts if part.get("name") == column)
        labels = (part for each in features for part in _mappings(each, set()) if "names" in part)
        found = []
        for names in (label["names"] for label in labels):
            with suppress(ValueError, TypeError):
                pairs = names.items() if isinstance(names, dict) else enumerate(names)
                found.append({int(number): clean_name(str(name)) for number, name in pairs})
        return found[0] if found and all(names == found[0] for names in found) else {}

    def split_of(self, path: str) -> str:
        """The split whose `data_files` take in this path, which is relative to the card."""
        for part in (part for part in self._parts if "split" in part and "path" in part):
            patterns = part["path"] if isinstance(part["path"], list) else [part["path"]]
            if any(fnmatchcase(path, str(pattern)) for pattern in patterns):
                return str(part["split"])
        return ""


def _mappings(node: object, seen: set[int]) -> Iterator[dict[str, Any]]:
    """Yield the mappings at any depth. `seen` keeps YAML's aliases from multiplying them."""
    if isinstance(node, dict | list) and id(node) not in seen:
        seen.add(id(node))
        if isinstance(node, dict):
            yield node
        for child in node.values() if isinstance(node, dict) else node:
            yield from _mappings(child, seen)

"""A source as the user names it: a path, with a split and options of its own."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from msgspec import Struct, to_builtins

from labelmill.model import values
from labelmill.model.errors import BadInputError
from labelmill.model.options import OPTIONS, Options, Settings, option_name, options_of, suggestion
from labelmill.model.schema import SPLITS, Split

SOURCE_OPTIONS = (*options_of("read"), "map")


class SourceSpec(Struct, frozen=True):
    path: str = ""
    """It is empty in an export's job.yaml, whose sources the command names."""
    split: Split | None = None
    name: str = ""
    options: dict[str, Any] = {}
    """They are checked, and are plain values. Without a path, `images` starts at the source."""
    same_path_as: str = ""
    """The name of another source without a path, if both are read from one place."""


def parse_source(given: object, folder: str = "") -> SourceSpec:
    """Parse PATH, SPLIT=PATH or a mapping. With a `folder`, relative paths start there."""
    if isinstance(given, SourceSpec):
        return given
    if isinstance(given, Mapping):
        return _from_mapping(given, folder)
    text = values.text(given)
    split, _, path = text.partition("=")
    # A file or folder may have such a name, as Hive's partitions do.
    if split in SPLITS and path and not os.path.lexists(resolve_path(text, folder)):
        return SourceSpec(resolve_path(path, folder), split)
    return SourceSpec(resolve_path(text, folder))


def _from_mapping(given: Mapping[Any, object], folder: str) -> SourceSpec:
    known, fields, options = ["path", "split", "name", "same_path_as", *SOURCE_OPTIONS], {}, {}
    for spelling, value in given.items():
        name = option_name(str(spelling))
        if name in OPTIONS and name not in known:
            raise BadInputError(f"{spelling} applies to all sources; move it out of this one")
        if name not in known:
            raise BadInputError(f"a source has no key {spelling!r}{suggestion(name, known)}")
        if name in fields or name in options:
            raise BadInputError(f"{spelling} is given twice in a source; keep one")
        try:
            if value is not None and name in SOURCE_OPTIONS:
                options[name] = _option(name, value, folder * ("path" in given or name != "images"))
            elif value is not None:
                fields[name] = (values.one_of(*SPLITS) if name == "split" else values.text)(value)
        except BadInputError as error:
            raise BadInputError(f"{spelling}: {error}") from None
    if not fields.keys() & {"path", "name"}:
        raise BadInputError("a source has no path; add path: to it")
    path = resolve_path(str(fields["path"]), folder) if "path" in fields else ""
    name, other = (str(fields.get(key, "")) for key in ("name", "same_path_as"))
    return SourceSpec(path, cast(Split, fields.get("split")), name, options, other)


def _option(name: str, value: object, folder: str) -> object:
    parsed = OPTIONS[name].parse(value)
    is_path = OPTIONS[name].is_path and isinstance(parsed, str)
    return resolve_path(str(parsed), folder) if is_path else to_builtins(parsed)


def with_own_options(settings: Settings, options: Options) -> Settings:
    """A source's options win over the job's. Its map is left out, since both maps apply."""
    own: Options = {n: OPTIONS[n].parse(value) for n, value in options.items() if n != "map"}
    return replace(settings, **own) if own else settings


def resolve_path(path: str, folder: str) -> str:
    if not folder:
        return path
    path = path.strip()
    return path if "://" in path else os.path.join(folder, os.path.expanduser(path))

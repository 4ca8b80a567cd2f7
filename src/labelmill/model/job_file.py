"""YAML job files: the names of the flags, plus `sources`, `output`, `version` and `export`."""

import os
import re
from collections.abc import Collection
from typing import Any

import msgspec
import yaml

from labelmill.model import values
from labelmill.model.errors import BadInputError, UsageError
from labelmill.model.findings import Finding
from labelmill.model.limits import MAX_CONFIG_BYTES
from labelmill.model.options import OPTIONS, option_name, suggestion
from labelmill.model.recipe import Recipe
from labelmill.model.source_spec import parse_source, resolve_path
from labelmill.model.text import decode_text

SYNC_KEYS = ("cvat", "label_studio", "deadline", "allow_shrink")
# Names and paths are taken as typed: YAML would turn a class `no` or `007` into False or 7.
# These keys go to other libraries, which expect typed values.
_TYPED_KEYS = ("beam", "storage_options", "export")
_NOT_GIVEN = ("", "~", "null", "Null", "NULL")
_MAX_VALUES = 200_000
# Pasting and editors leave these, and PyYAML's words for them give no clue.
_SLIPS = {
    "\u00a0": "there is a no-break space here; type a plain one",
    "\t": "there is a tab here; use spaces",
    "```": "there is a Markdown fence here; delete the line",
}
_NO_BREAK_KEY = re.compile(r"^ *[\w-]+:\u00a0", re.M)


class _SectionLoader(yaml.BaseLoader):
    """Leaves text as typed, since YAML would read project 010 as 8, but knows a blank value."""


_SectionLoader.add_constructor("tag:yaml.org,2002:null", lambda loader, node: None)


def load_job_file(
    path: str, sections: Collection[str] = (), findings: list[Finding] | None = None
) -> dict[str, Any]:
    """Options by name, with paths resolved against the file's folder.

    `sections` are further keys that the caller understands; their values come back unchecked.
    """
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
        if len(data) > MAX_CONFIG_BYTES:
            raise BadInputError(f"the file is over the limit of {MAX_CONFIG_BYTES >> 20} MB")
        text = decode_text(data, os.path.basename(path), [] if findings is None else findings)
        return _options(text, os.path.dirname(os.path.abspath(path)), sections)
    except OSError as error:
        raise UsageError(f"{path}: cannot read the job file: {error.strerror}") from None
    except RecursionError:
        raise UsageError(f"{path}: the YAML is nested too deeply") from None
    except yaml.MarkedYAMLError as error:
        # The exception's own text quotes the line, which may hold a credential.
        mark, cause = error.problem_mark, _cause(error, text)
        line = mark.line + 1 if mark else 0
        # YAML reads on past `key:` and a no-break space, and stumbles only on a later line.
        if (slip := _NO_BREAK_KEY.search(text)) and text.count("\n", 0, slip.start()) < line:
            line, cause = text.count("\n", 0, slip.start()) + 1, _SLIPS["\u00a0"]
        place = f", line {line}" if line else ""
        raise UsageError(f"{path}{place}: not valid YAML: {cause}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UsageError(f"{path}: {error}") from None


def _cause(error: yaml.MarkedYAMLError, text: str) -> str | None:
    lines = text.splitlines()
    marks = filter(None, (error.context_mark, error.problem_mark))
    near = "".join(lines[mark.line] for mark in marks if mark.line < len(lines))
    return next((cause for slip, cause in _SLIPS.items() if slip in near), error.problem)


def _options(text: str, folder: str, sections: Collection[str]) -> dict[str, Any]:
    nodes = yaml.compose_all(text, yaml.SafeLoader)
    documents = [node for node in nodes if node is not None and node.value]
    if len(documents) != 1 or not isinstance(documents[0], yaml.MappingNode):
        raise BadInputError("expected one block of `option: value` lines")
    known = [*OPTIONS, "sources", "output", "version", "export", *sections]
    job: dict[str, Any] = {}
    seen = set()
    for key, node in documents[0].value:
        spelling = key.value if isinstance(key, yaml.ScalarNode) else "?"
        name = option_name(spelling)
        place = f"line {key.start_mark.line + 1}"
        if name in SYNC_KEYS and name not in known:
            raise BadInputError(
                f"{place}: {spelling} makes this a sync job; run it with labelmill sync --config"
            )
        if name not in known:
            close = suggestion(name, [*known, "from"])
            raise BadInputError(f"{place}: there is no option {spelling!r}{close}")
        if name in seen:
            raise BadInputError(f"{place}: {spelling} is given twice; keep one")
        seen.add(name)
        if isinstance(node, yaml.ScalarNode) and not node.style and node.value in _NOT_GIVEN:
            continue
        _refuse_repeats(node)
        as_text = _SectionLoader if name in (*sections, "sources") else yaml.BaseLoader
        loader = yaml.SafeLoader if name in _TYPED_KEYS else as_text
        try:
            value = loader("").construct_document(node)
        except (ValueError, LookupError, AttributeError):
            # PyYAML's own errors for a date or a tagged value that is not what it claims.
            raise BadInputError(f"{place}: {spelling}: a value is not valid; quote it") from None
        try:
            job[name] = value if name in sections else _checked(name, value, folder)
        except BadInputError as error:
            raise BadInputError(f"{place}: {spelling}: {error}") from None
    return job


def _refuse_repeats(root: yaml.Node) -> None:
    """PyYAML keeps the last of two equal keys, and lets aliases multiply a value."""
    waiting = [root]
    for _ in range(_MAX_VALUES):
        if not waiting:
            return
        node = waiting.pop()
        if isinstance(node, yaml.SequenceNode):
            waiting += node.value
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, value in node.value:
                if isinstance(key, yaml.ScalarNode):
                    if key.value in seen:
                        line = key.start_mark.line + 1
                        raise BadInputError(f"line {line}: {key.value} is given twice; keep one")
                    seen.add(key.value)
                waiting.append(value)
        if len(waiting) > _MAX_VALUES:
            break
    line = root.start_mark.line + 1
    raise BadInputError(f"line {line}: over the limit of {_MAX_VALUES:,} values in one option")


def _checked(name: str, value: object, folder: str) -> object:
    if name == "sources":
        return [parse_source(source, folder) for source in values.as_list(value)]
    if name == "version":
        return values.text(value)
    if name == "export":
        try:
            recipe = msgspec.convert(value, Recipe)
        except msgspec.ValidationError as error:
            raise BadInputError(f"{error}; restore this section, or delete it") from None
        recipe.images, recipe.labels = (
            resolve_path(recipe.images, folder),
            values.class_ids(recipe.labels),
        )
        return recipe
    if name == "output" or (OPTIONS[name].is_path and isinstance(value, str)):
        return resolve_path(values.text(value), folder)
    if name == "mount":
        return [str(mount) for mount in values.mounts(value, folder)]
    OPTIONS[name].parse(value)
    return value

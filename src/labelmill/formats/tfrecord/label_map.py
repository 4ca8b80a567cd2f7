"""Label maps: the Object Detection API's text format, or one name a line."""

import re
from collections.abc import Mapping

from google.protobuf import text_format

from labelmill.formats.tfrecord.protos import message_classes
from labelmill.model.errors import BadInputError, UsageError
from labelmill.model.findings import Finding
from labelmill.model.limits import MAX_CONFIG_BYTES
from labelmill.model.text import clean_name, decode_text, unix_lines
from labelmill.storage.roots import Storage, absolute

_ITEM_FIELDS = {"name": "string", "id": "int64", "display_name": "string"}
_LabelMap = message_classes({"Item": _ITEM_FIELDS, "LabelMap": {"item": "[Item]"}})["LabelMap"]
_ITEM = re.compile(r"^[^\S\n]*+item\s*+:?\s*+[{<\[]", re.M)
# COCO's and Open Images' maps keep a machine's id in name, and the word in display_name.
MACHINE_NAME = re.compile(r"/[mg]/\w+")
_ESCAPED = re.compile(r'["\\\x00-\x1f\x7f]')


def parse_label_map(text: str) -> dict[str, int]:
    text = unix_lines(text)
    if _ITEM.search(text):
        pairs = _parse_items(text)
    elif "{" in text:
        raise BadInputError("expected item { id: 1 name: 'cat' } blocks, or one name a line")
    else:
        names = filter(None, map(clean_name, text.splitlines()))
        pairs = [(name, number) for number, name in enumerate(names, 1)]
    ids: dict[str, int] = {}
    owners: dict[int, str] = {}
    for name, id in pairs:
        if ids.setdefault(name, id) != id:
            raise BadInputError(f"{name!r} has the ids {ids[name]} and {id}; keep one")
        if owners.setdefault(id, name) != name:
            raise BadInputError(f"id {id} is given to {owners[id]!r} and {name!r}; keep one")
    if not ids:
        raise BadInputError("it names no class")
    return ids


def read_label_map(
    path: str | Mapping[str, int], storage: Storage, findings: list[Finding]
) -> dict[str, int]:
    """Read the file that --label-map names. A job file may hold the ids themselves."""
    if not isinstance(path, str):
        return dict(path)
    try:
        data = storage.read(absolute(path), MAX_CONFIG_BYTES)
        return parse_label_map(decode_text(data, "--label-map", findings))
    except OSError as error:
        raise UsageError(f"--label-map: cannot read {path}: {error.strerror or error}") from None
    except BadInputError as error:
        raise UsageError(f"--label-map: {path}: {error}") from None


def format_label_map(
    ids: Mapping[str, int], keypoints: Mapping[str, Mapping[str, int]] | None = None
) -> str:
    """`keypoints` gives, by class, each point's slot."""
    lines = []
    for name, id in sorted(ids.items(), key=lambda item: item[1]):
        lines += ["item {", f"  id: {id}", f"  name: {proto_string(name)}"]
        for point, slot in (keypoints or {}).get(name, {}).items():
            lines.append(f"  keypoints {{ id: {slot} label: {proto_string(point)} }}")
        lines.append("}")
    return "".join(f"{line}\n" for line in lines)


def proto_string(text: str) -> str:
    """A string literal of protobuf's text format."""

    def escape(match: re.Match[str]) -> str:
        return f"\\{match[0]}" if match[0] in '"\\' else f"\\{ord(match[0]):03o}"

    return f'"{_ESCAPED.sub(escape, text)}"'


def _parse_items(text: str) -> list[tuple[str, int]]:
    try:
        label_map = text_format.Parse(text, _LabelMap(), allow_unknown_field=True)
    except text_format.ParseError as error:
        reason = str(error).rpartition("': ")[2]
        raise BadInputError(f"not a valid label map, line {error.GetLine()}: {reason}") from None
    except RecursionError:
        raise BadInputError("not a valid label map: it is nested too deeply") from None
    pairs = []
    for number, item in enumerate(label_map.item, 1):
        is_readable = item.name and not MACHINE_NAME.fullmatch(item.name)
        name = clean_name(item.name if is_readable else item.display_name or item.name)
        if not name or not item.HasField("id"):
            raise BadInputError(f"item {number} needs an id and a name")
        if item.id != 0 or name.strip("_").lower() != "background":
            pairs.append((name, item.id))
    return pairs

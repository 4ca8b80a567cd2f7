"""A training spec as a tree, without knowing its schema, so that any version or part will do."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import yaml
from google.protobuf import text_format

from labelmill.model.errors import BadInputError
from labelmill.model.text import parse_flag, parse_number, unix_lines

MAX_DEPTH, MAX_FIELDS = 64, 100_000
_STRING_OR_COMMENT = re.compile(r"""#.*|"[^"\n]*"|'[^'\n]*'""")
_BLOCK = re.compile(r"^[ \t]*+\w++\s*+(\{|:\s*+\{\s*($|\w++\s*+\{))", re.M)
_FENCE = re.compile(r"^```\w*[ \t]*$", re.M)
# Hydra's forms for a value that is filled in at launch.
_PLACEHOLDER = re.compile(r"\?\?\?|\$\{.*\}")
_CLOSING = {"{": "}", "<": ">"}


class Tree:
    def __init__(self, fields: Sequence[tuple[str, Any]] = ()) -> None:
        """Values are trees or text. A repeated field stands once for each value."""
        self.fields = fields

    def all(self, *names: str) -> Iterator[Any]:
        """The values of these fields at any depth, the shallowest first."""
        level = [self]
        while level:
            yield from (value for tree in level for name, value in tree.fields if name in names)
            level = [value for tree in level for _, value in tree.fields if isinstance(value, Tree)]

    def has(self, *names: str) -> bool:
        return next(self.all(*names), None) is not None

    def blocks(self, *names: str) -> list["Tree"]:
        return [value for value in self.all(*names) if isinstance(value, Tree)]

    def block(self, *names: str) -> "Tree":
        return next(iter(self.blocks(*names)), Tree())

    def texts(self, *names: str) -> list[str]:
        return [value for value in self.all(*names) if isinstance(value, str)]

    def text(self, *names: str) -> str | None:
        return next(iter(self.texts(*names)), None)

    def number(self, *names: str) -> float | None:
        if (text := self._stated(*names)) is None:
            return None
        return parse_number(text.removesuffix("f"), next(filter(self.has, names)))

    def integer(self, *names: str) -> int | None:
        number = self.number(*names)
        return None if number is None else int(number)

    def flag(self, name: str) -> bool | None:
        text = self._stated(name)
        return None if text is None else parse_flag({"t": "1", "f": "0"}.get(text, text), name)

    def _stated(self, *names: str) -> str | None:
        text = self.text(*names)
        return None if text is None or _PLACEHOLDER.fullmatch(text) else text


def parse_tree(text: str) -> Tree:
    # Specs are often copied from a web page, with its code fence and no-break spaces.
    text = _FENCE.sub("", unix_lines(text)).replace("\u00a0", " ")
    if not text.strip():
        raise BadInputError("it is empty")
    bare = _STRING_OR_COMMENT.sub(lambda match: "" if match[0][0] == "#" else '""', text)
    if re.search(r"[:\[,-]\s*[\u201c\u2018]", bare):
        raise BadInputError('it has curly quotes, which no trainer reads; use "')
    try:
        return _proto(text) if _BLOCK.search(bare) else _yaml_or_proto(text)
    except text_format.ParseError as error:
        reason = str(error).rpartition("': ")[2]
        raise BadInputError(f"not a valid spec, line {error.GetLine()}: {reason}") from None
    except RecursionError:
        raise _too_large() from None


def _yaml_or_proto(text: str) -> Tree:
    try:
        node = yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError as error:
        try:
            return _proto(text)
        except text_format.ParseError:
            mark = getattr(error, "problem_mark", None)
            place = f", line {mark.line + 1}" if mark else ""
            raise BadInputError(f"not valid YAML{place}: {getattr(error, 'problem', '')}") from None
    if not isinstance(node, yaml.MappingNode):
        raise BadInputError("it is neither protobuf text nor a YAML mapping")
    budget = MAX_FIELDS

    def values(node: yaml.Node, depth: int) -> Iterator[Any]:
        nonlocal budget
        budget -= 1
        if depth > MAX_DEPTH or budget < 0:
            raise _too_large()
        if isinstance(node, yaml.MappingNode):
            pairs = ((str(key.value), item) for key, item in node.value)
            yield Tree([(key, v) for key, item in pairs for v in values(item, depth + 1)])
        elif isinstance(node, yaml.SequenceNode):
            for item in node.value:
                yield from values(item, depth + 1)
        elif not node.tag.endswith(":null"):
            yield node.value

    tree: Tree = next(values(node, 0))
    return tree


def _proto(text: str) -> Tree:
    tokens: Any = text_format.Tokenizer(text.split("\n"))

    def block(closing: str | None, depth: int) -> Tree:
        if depth > MAX_DEPTH:
            raise _too_large()
        fields = []
        # A spec pasted in part may lack its last braces.
        while not (tokens.AtEnd() or (closing and tokens.TryConsume(closing))):
            name = tokens.ConsumeIdentifier()
            tokens.TryConsume(":")
            if tokens.TryConsume("["):
                while not tokens.TryConsume("]"):
                    fields.append((name, value(depth)))
                    tokens.TryConsume(",")
            else:
                fields.append((name, value(depth)))
            if not tokens.TryConsume(","):
                tokens.TryConsume(";")
        return Tree(fields)

    def value(depth: int) -> Tree | str:
        token = str(tokens.token)
        if token[:1] in ("'", '"'):
            return str(tokens.ConsumeString())
        if not (token in _CLOSING or re.fullmatch(r"[\w.+-]+", token)):
            raise tokens.ParseError("Expected a value.")
        tokens.NextToken()
        return block(_CLOSING[token], depth + 1) if token in _CLOSING else token

    return block(None, 0)


def _too_large() -> BadInputError:
    return BadInputError(f"it is past the limits of {MAX_DEPTH} levels or {MAX_FIELDS:,} fields")

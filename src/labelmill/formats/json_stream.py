"""The lists in a large JSON object, a block at a time, with their items left unparsed.

A list is cut before what looks like one of its items. The cut is right if and only if the part
before it parses as a list, so msgspec does all the scanning.
"""

import codecs
import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import IO

import msgspec
from msgspec import Raw

from labelmill.model.limits import MB

Batch = tuple[str, list[Raw] | None]
"""A key in lower case, and some of its list's items; None if it holds no list."""

_BLOCK = MB
_CUTS_TRIED = 4
_SPACE = " \t\r\n"
_KEY = re.compile(r'[ \t\r\n]*"([^"\\\x00-\x1f]*)"[ \t\r\n]*:[ \t\r\n]*')
_ITEM_START = re.compile(r'[ \t\r\n]*(\{\s*"[^"\\]*")')
_decode_list = msgspec.json.Decoder(list[Raw] | None).decode


class NotPlainError(Exception):
    """The file is not one valid JSON object in UTF-8. The caller reads it whole to learn why."""


def stream_lists(file: IO[bytes], block: int = _BLOCK) -> Iterator[Batch]:
    try:
        window, seen = _Window(file, block), set()
        window.take_delimiter("{")
        while match := _KEY.match(window.data):
            key = match[1].strip().lower()
            if key in seen:
                break
            seen.add(key)
            window.drop(match.end())
            if window.data.startswith("["):
                window.drop(1)
                yield from ((key, items) for items in _list_items(window))
            else:
                while (value := window.take_value()) is None:
                    window.grow()
                yield key, as_list(value)
            if window.take_delimiter(",}") == "}":
                window.take_delimiter("")
                return
    except (UnicodeDecodeError, msgspec.DecodeError, RecursionError):
        pass
    raise NotPlainError


def stream_items(file: IO[bytes], block: int = _BLOCK) -> Iterator[list[Raw]]:
    """Yield the items of a file that is one list."""
    try:
        window = _Window(file, block)
        window.take_delimiter("[")
        yield from filter(None, _list_items(window))
        window.take_delimiter("")
    except (UnicodeDecodeError, msgspec.DecodeError, RecursionError):
        raise NotPlainError from None


def as_list(value: str | Raw) -> list[Raw] | None:
    """null counts as an empty list."""
    try:
        return _decode_list(value) or []
    except msgspec.ValidationError:
        return None


class _Window:
    """The unread start of a file: at least a block of it, while there is that much."""

    def __init__(self, file: IO[bytes], block: int) -> None:
        self._read, self._block = codecs.getreader("utf-8-sig")(file).read, block
        self.data = self._read(block)

    def drop(self, size: int) -> None:
        self.data = self.data[size:]
        if len(self.data) < self._block:
            self.data += self._read(self._block)

    def grow(self) -> None:
        if not (more := self._read(max(len(self.data), self._block))):
            raise NotPlainError
        self.data += more

    def take_delimiter(self, expected: str) -> str:
        """Read one of the given characters. With none given, expect the end of the file."""
        while spaces := len(self.data) - len(self.data.lstrip(_SPACE)):
            self.drop(spaces)
        delimiter = self.data[:1]
        if delimiter not in expected or (expected and not delimiter):
            raise NotPlainError
        self.drop(1)
        return delimiter

    def take_value(self, opening: str = "") -> str | None:
        """Read a JSON value, or return None if it does not end within the window."""
        text = opening + self.data
        try:
            # msgspec cannot tell where a value ends in a longer text.
            _, end = json.JSONDecoder().raw_decode(text)
        except ValueError:
            return None
        msgspec.json.decode(text[:end], type=Raw)
        self.drop(end - len(opening))
        return text[:end]


def _list_items(window: _Window) -> Iterator[list[Raw] | None]:
    while True:
        for comma in islice(_commas_before_items(window.data), _CUTS_TRIED):
            try:
                items = _decode_list(f"[{window.data[:comma]}]")
            except msgspec.DecodeError:
                continue
            window.drop(comma + 1)
            yield items
            break
        else:
            if rest := window.take_value(opening="["):
                yield _decode_list(rest)
                return
            window.grow()


def _commas_before_items(data: str) -> Iterator[int]:
    """Find the commas before objects that start with the first item's key, the last one first."""
    if first := _ITEM_START.match(data):
        place = len(data)
        while (place := data.rfind(first[1], first.end(), place)) > 0:
            comma = data.rfind(",", 0, place)
            if comma > 0 and not data[comma + 1 : place].strip(_SPACE):
                yield comma

"""XML as people really save it, with faults placed by line. Entities are never expanded."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lxml import etree

from labelmill.model.errors import BadInputError
from labelmill.model.limits import MB

Element = etree._Element

# Without huge_tree, libxml2 refuses nesting past 256 levels and texts past 10 MB.
_OPTIONS: dict[str, Any] = {
    "resolve_entities": False,
    "no_network": True,
    "remove_comments": True,
    "remove_pis": True,
}


def new_parser() -> etree.XMLParser:
    return etree.XMLParser(**_OPTIONS)


def parse_xml(data: bytes, parser: etree.XMLParser) -> Element:
    with _reading(data) as bare:
        return _without_entities(etree.fromstring(bare, parser))


def stream_xml(data: bytes, *tags: str) -> Iterator[Element]:
    """The root's children that have these tags, each emptied after its turn, and last the root."""
    parser = etree.XMLPullParser(tag=tags, **_OPTIONS)
    with _reading(data) as bare:
        for start in range(0, len(bare), MB):
            parser.feed(bare[start : start + MB])
            yield from _finished_children(parser)
        root = parser.close()
        yield from _finished_children(parser)
        yield _without_entities(root)


def _finished_children(parser: etree.XMLPullParser) -> Iterator[Element]:
    event: Any
    for event in parser.read_events():
        if (root := event[1].getparent()) is not None and root.getparent() is None:
            yield _without_entities(event[1])
            # The parser may still be adding to the last child's tail, so that one has to stay.
            event[1].clear(keep_tail=True)
            if (before := event[1].getprevious()) is not None and before.tag == event[1].tag:
                root.remove(before)


@contextmanager
def _reading(data: bytes) -> Iterator[bytes]:
    stripped = data.removeprefix(codecs.BOM_UTF8).lstrip()
    skipped_lines = data.count(b"\n", 0, len(data) - len(stripped))
    if not stripped:
        raise BadInputError("not valid XML, line 1: the file is empty")
    # Some programs pad a file with zeros. In UTF-16 a zero is half of a letter.
    padding = b"" if b"\0" in stripped[:4] else b"\x1a\0"
    try:
        yield stripped.rstrip(padding)
    except etree.XMLSyntaxError as error:
        reason = re.sub(r",? line \d+, column \d+.*", "", str(error.msg), flags=re.S).strip()
        if "depth" in reason:
            reason = "it is nested past the limit of 256 levels"
        elif "EntityRef" in reason or "ParseEntityRef" in reason:
            reason = "an & in a text must be written &amp;"
        elif "encoding" in reason.lower() or "UTF-8" in reason:
            reason = "the text is not in the declared encoding; save the file as UTF-8"
        line = (error.lineno or 1) + skipped_lines
        raise BadInputError(f"not valid XML, line {line}: {reason}") from None


def _without_entities(root: Element) -> Element:
    for entity in root.iter(etree.Entity):
        raise BadInputError(
            f"line {entity.sourceline} uses the XML entity {entity.text}, "
            "and entities are not expanded; write the text out"
        )
    return root

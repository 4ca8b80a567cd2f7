"""Class names for a format that cannot spell them all."""

from collections.abc import Callable, Iterator, Mapping

from labelmill.formats.writer import ExportContents
from labelmill.model import codes
from labelmill.model.findings import Finding

Spelling = Callable[[str], str]


def distinct_names(ids: Mapping[str, int], spell: Spelling) -> dict[str, str]:
    """Each class as it is written. A respelt name differs from the rest even in lower case."""
    names: dict[str, str] = {}
    taken = set()
    for name in sorted(ids, key=lambda name: (spell(name) != name, ids[name])):
        word = spell(name)
        # Names that differ only in case are the user's own choice, and are kept.
        while word != name and word.lower() in taken:
            word = f"{word}_{ids[name]}"
        taken.add(word.lower())
        names[name] = word
    return names


def renamings(
    names: Mapping[str, str], spell: Spelling, contents: ExportContents
) -> Iterator[Finding]:
    for name in used_classes(contents):
        if names[name] != name:
            message = f"{name!r} is written as {names[name]}"
            if names[name] != spell(name):
                message += f", since {spell(name)} would clash with another class"
            yield codes.CLASS_RENAMED.at("labels", message)


def used_classes(contents: ExportContents) -> list[str]:
    return sorted({name for counts in contents.counts.values() for name in counts.classes})

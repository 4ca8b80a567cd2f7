"""Flags from the option table. argparse is used because Beam's flags have to pass through."""

import argparse
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from labelmill.model.options import OPTIONS, Settings, flag_of

if TYPE_CHECKING:
    Commands = argparse._SubParsersAction["Parser"]
else:
    Commands = object


_HEADINGS = {
    "read": "reading the sources",
    "prepare": "preparing each image",
    "write": "choosing and writing the export",
    "run": "running",
}


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation of one of our flags could be the whole of one of Beam's.
        super().__init__(allow_abbrev=False, **options)


def add_options(parser: argparse.ArgumentParser, names: Iterable[str], **helps: str) -> None:
    """`helps` words an option anew for one command."""
    wanted = sorted(names, key=lambda name: list(_HEADINGS).index(OPTIONS[name].stage))
    groups = {stage: parser.add_argument_group(title) for stage, title in _HEADINGS.items()}
    for name in wanted:
        option = OPTIONS[name]
        if option.help is None:
            continue
        help = helps.get(name, option.help).replace("%", "%%")
        add = partial(groups[option.stage].add_argument, flag_of(name), dest=name, help=help)
        if option.metavar is None:
            is_on = getattr(Settings(), name)
            add(action=argparse.BooleanOptionalAction if is_on else "store_true", default=None)
        else:
            add(action="append" if option.repeats else "store", metavar=option.metavar)


def given_options(
    arguments: argparse.Namespace, extras: Sequence[str]
) -> tuple[dict[str, Any], list[str]]:
    """The options that were given, Beam's among them, and any words left over."""
    options = {name: value for name, value in vars(arguments).items() if name in OPTIONS}
    if not any(word.startswith("-") for word in extras):
        return options, list(extras)
    from labelmill.beam.arguments import refuse_mistyped

    refuse_mistyped(extras)
    if all(word.startswith("--") for word in extras):
        return {**options, "beam": list(extras)}, []
    from labelmill.beam.quiet import quiet

    with quiet():
        from labelmill.beam.local.flags import sort_arguments

        flags, words = sort_arguments(extras)
    return {**options, "beam": flags}, words

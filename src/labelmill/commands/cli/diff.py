"""labelmill diff"""

import argparse

from msgspec import structs

from labelmill.commands.cli.parsing import Commands, add_options
from labelmill.commands.cli.show import local_settings
from labelmill.commands.cli.terminal import more_line, print_result
from labelmill.model.options import options_of

_CHANGES_SHOWN = 20


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "diff",
        help="compare two exports, versions or sources",
        description="The images and objects that differ, by name. Exits 0 either way.",
    )
    parser.add_argument("old", metavar="OLD", help="a folder, file, zip or tar")
    parser.add_argument("new", metavar="NEW", help="another")
    parser.add_argument("--json", action="store_true", help="print every change as JSON")
    add_options(parser, options_of("read"))
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace, extras: list[str]) -> int:
    from labelmill.commands.api.diff import diff

    found = diff(arguments.old, arguments.new, local_settings(arguments, extras))
    lines = []
    for kind, changes in structs.asdict(found).items():
        lines += [f"{kind.replace('_', ' ').capitalize()}: {len(changes):,}"] * bool(changes)
        lines += [f"  {c.image}{': ' * bool(c.detail)}{c.detail}" for c in changes[:_CHANGES_SHOWN]]
        lines += more_line(len(changes) - _CHANGES_SHOWN)
    return print_result(found, lines or ["No difference."], as_json=arguments.json)

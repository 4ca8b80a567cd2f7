"""labelmill check"""

import argparse
from dataclasses import fields

from msgspec import structs

from labelmill.commands.cli.parsing import Commands, add_options, given_options
from labelmill.commands.cli.terminal import finding_lines, paragraphs, print_json, print_lines
from labelmill.model.findings import FindingGroup
from labelmill.model.options import options_of
from labelmill.model.summary import describe_leakage

_OPTIONS = [
    "trainer",
    "mount",
    *options_of("read", "prepare"),
    "allow_loss",
    "workers",
    "shared_paths",
]


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "check",
        help="find what would keep a dataset from training",
        usage="%(prog)s PATH... [--trainer NAME] [--spec FILE] [--gpus N] [options]",
        description="Judge a dataset, an export or anybody's TFRecords as they stand.",
        epilog="Exits 1 if there is an error. Other flags, such as --runner, go to Beam.",
    )
    parser.add_argument("paths", nargs="*", metavar="PATH", help="a folder, file, zip or tar")
    parser.add_argument("--spec", metavar="FILE", help="the training spec, whole or in part")
    parser.add_argument("--gpus", default=1, metavar="N", help="how many GPUs will train (1)")
    parser.add_argument("--quick", action="store_true", help="decode no images or masks")
    parser.add_argument("--report", metavar="FILE.html", help="write a page with pictures")
    parser.add_argument("--findings", metavar="FILE.jsonl", help="write every finding")
    parser.add_argument(
        "--predictions",
        metavar="PATH",
        help="a model's COCO results or YOLO rows: gives its AP, and the likely wrong labels",
    )
    parser.add_argument("--suspects", metavar="FILE.txt", help="list those images for --exclude")
    add_options(
        parser,
        _OPTIONS,
        trainer="judge by this trainer's needs (the spec's, or the export's)",
        mount="where the trainer's container sees LOCAL (the first PATH)",
    )
    parser.add_argument("--config", metavar="FILE", help="a job file, for its stores and output")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace, extras: list[str]) -> int:
    from labelmill.commands.api.check import CheckFiles, run_check
    from labelmill.commands.cli.evaluation import evaluation_lines
    from labelmill.commands.cli.progress import showing_progress
    from labelmill.commands.cli.summary import counts_table, source_lines
    from labelmill.storage.roots import absolute

    options, more_paths = given_options(arguments, extras)
    paths = [*arguments.paths, *more_paths]
    files = CheckFiles(**{each.name: getattr(arguments, each.name) for each in fields(CheckFiles)})
    with showing_progress() as progress:
        result = run_check(paths, files, options, arguments.gpus, arguments.quick, progress)
    if arguments.json:
        print_json(result)
        return int(not result.ok)
    parts = [
        [result.conclusion(), *([describe_leakage(result.leakage)] if result.leakage else [])],
        counts_table(result.splits) if result.splits else [],
        source_lines(result.sources),
        finding_lines(map(_without_repeats, result.groups), arguments.words),
        _listed("Ruled out:", result.ruled_out) + _listed("Not checked:", result.not_checked),
        evaluation_lines(result, absolute(arguments.suspects) if arguments.suspects else None),
        # The findings may have pushed the first line off the screen.
        [] if result.ok else [result.conclusion()],
        [f"Report: {absolute(arguments.report)}"] if arguments.report else [],
    ]
    print_lines(paragraphs(*parts))
    return int(not result.ok)


def _without_repeats(group: FindingGroup) -> FindingGroup:
    is_monotonous = len({finding.message for finding in group.examples}) == 1
    return structs.replace(group, examples=group.examples[:3]) if is_monotonous else group


def _listed(heading: str, items: list[str]) -> list[str]:
    return [heading, *(f"  - {item}" for item in items)] if items else []

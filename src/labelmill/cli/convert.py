"""labelmill convert"""

import argparse
from typing import TYPE_CHECKING

from labelmill.cli.parsing import Commands, add_options, given_options
from labelmill.model.summary import Summary
from labelmill.settings.options import OPTIONS

if TYPE_CHECKING:
    from labelmill.export.job import Job
    from labelmill.formats.source import Source


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "convert",
        help="convert datasets to sharded TFRecords, COCO, VOC or KITTI",
        usage="%(prog)s SOURCE... -o OUTPUT [options] [Beam options]",
        description="Convert one dataset, or merge several. Defaults are in brackets.",
        epilog="Any other flag, such as --runner, goes to Apache Beam.",
    )
    parser.add_argument("sources", nargs="*", metavar="SOURCE", help="a folder, file or zip")
    parser.add_argument("-o", "--output", help="the folder to write to")
    add_options(parser, OPTIONS)
    parser.add_argument("--config", metavar="FILE", help="a YAML job file; flags win over it")
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace, extras: list[str]) -> int:
    from labelmill.api.convert import prepare_conversion

    options, more_sources = given_options(arguments, extras)
    sources = [*arguments.sources, *more_sources]
    job, located = prepare_conversion(sources, arguments.output, arguments.config, options)
    return convert_and_report(job, located, as_json=arguments.json)


def convert_and_report(job: "Job", sources: "list[Source]", *, as_json: bool) -> int:
    from labelmill.api.convert import run_conversion
    from labelmill.cli.progress import showing_progress
    from labelmill.cli.summary import report

    def convert() -> Summary:
        with showing_progress() as progress:
            return run_conversion(job, sources, progress)

    return report(convert, as_json=as_json)

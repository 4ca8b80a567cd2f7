"""labelmill convert"""

import argparse
from typing import TYPE_CHECKING

from labelmill.cli.parsing import Commands, add_options, given_options
from labelmill.model.summary import DataError, Summary
from labelmill.settings.options import OPTIONS

if TYPE_CHECKING:
    from labelmill.export.job import Job
    from labelmill.sources.source import Source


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
    parser.add_argument("--report", metavar="FILE.html", help="write a page with pictures")
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace, extras: list[str]) -> int:
    from labelmill.api.convert import prepare_conversion

    options, more_sources = given_options(arguments, extras)
    sources = [*arguments.sources, *more_sources]
    job, located = prepare_conversion(sources, arguments.output, arguments.config, options)
    if arguments.report:
        return _convert_with_page(job, located, arguments.report, as_json=arguments.json)
    return convert_and_report(job, located, as_json=arguments.json)


def _convert_with_page(job: "Job", sources: "list[Source]", path: str, *, as_json: bool) -> int:
    from labelmill.api.convert import run_conversion
    from labelmill.api.report import PUBLISHED_WITH_ERRORS, errors_read_back, report_conversion
    from labelmill.cli.progress import showing_progress
    from labelmill.cli.summary import report
    from labelmill.cli.terminal import finding_lines, print_lines
    from labelmill.report.page import claim_report
    from labelmill.storage.roots import absolute, without_credentials

    url = absolute(path)
    claim_report(url, job.storage)
    try:
        with showing_progress() as progress:
            summary = run_conversion(job, sources, progress)
    except DataError as error:
        summary = error.summary
    # Printed first, so that no fault of the page can hide what was published.
    status = report(lambda: summary, as_json=as_json)
    if summary.status in ("submitted", "built"):
        lines = ["No report yet: when the job is done, run labelmill check --report on its output."]
    else:
        with showing_progress(reading="Checking") as progress:
            result = report_conversion(url, job, sources, summary, progress)
        lines = []
        if errors := errors_read_back(summary, result):
            status = DataError.exit_status
            lines = [*finding_lines(errors), "", PUBLISHED_WITH_ERRORS]
        lines.append(f"Report: {without_credentials(url)}")
    print_lines(["", *lines], to_stderr=as_json or bool(status))
    return status


def convert_and_report(job: "Job", sources: "list[Source]", *, as_json: bool) -> int:
    from labelmill.api.convert import run_conversion
    from labelmill.cli.progress import showing_progress
    from labelmill.cli.summary import report

    def convert() -> Summary:
        with showing_progress() as progress:
            return run_conversion(job, sources, progress)

    return report(convert, as_json=as_json)

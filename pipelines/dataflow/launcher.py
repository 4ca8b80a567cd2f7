"""The Flex Template's program. Its parameters and Beam's options all arrive as --name=value."""

import argparse
import shlex
import sys

from labelmill.cli import main


def convert_arguments(arguments: list[str]) -> list[str]:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--sources", required=True, type=shlex.split)
    parser.add_argument("--output", required=True)
    parser.add_argument("--flags", default=[], type=shlex.split)
    own, beam_options = parser.parse_known_args(arguments)
    return [
        "convert",
        *own.sources,
        f"--output={own.output}",
        *own.flags,
        *beam_options,
        "--detach",
    ]


if __name__ == "__main__":
    sys.exit(main(convert_arguments(sys.argv[1:])))

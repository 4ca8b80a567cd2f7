"""Running the command as a user would."""

import subprocess
import sys

COMMAND = [sys.executable, "-m", "labelmill"]


def labelmill_command(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=200, **options)

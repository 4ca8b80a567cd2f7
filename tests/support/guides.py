"""Runs the console examples of the README and the guides, and compares what they show.

In a `console` block, a line that starts with `$ ` is a command, and the lines after it are its
whole output. If one of them is `...`, they are an excerpt. If there are none, only the exit status
is checked. A `yaml` block that starts with `# NAME` is saved as that file.

With REFRESH_GUIDES=1, the tests write the real output into the pages.
"""

import contextlib
import difflib
import importlib
import io
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

from labelmill.cli import main

SHOWN_CHECKOUT = "/home/you/labelmill"
_BLOCK = re.compile(r"^```(console|yaml)\n(.*?)^```", re.S | re.M)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.M)


def _labelmill(arguments):
    assert main(arguments) == 0


def _python(arguments):
    flag, module, *rest = arguments
    assert flag == "-m"
    with mock.patch.object(sys, "argv", [module, *rest]):
        importlib.import_module(module).main()


def _cd(arguments):
    os.chdir(*arguments)


def _run(command, programs):
    """Return the standard output. The programs run in this process, to import them only once."""
    words = shlex.split(command.replace("\\\n", "").replace("$PWD", os.getcwd()))
    if words[0] not in programs:
        return subprocess.check_output(command, shell=True, text=True)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        programs[words[0]](words[1:])
    return output.getvalue()


def _excerpt(shown, printed):
    """Return the excerpt with each of its lines replaced by the nearest printed one."""
    return [
        line if line == "..." else difflib.get_close_matches(line, printed, n=1, cutoff=0)[0]
        for line in shown
    ]


def _in_order(shown, printed):
    remaining = iter(printed)
    return all(line in remaining for line in shown if line != "...")


def follow(page, checkout, *, programs=None, stop_at=None, comparable=str):
    """Run a page from the folder `checkout`, up to the first command of the program `stop_at`.

    Return what the commands printed. Lines pass through `comparable` before they are compared.
    """
    programs = {"labelmill": _labelmill, "python": _python, "cd": _cd, **(programs or {})}
    refresh = os.environ.get("REFRESH_GUIDES") == "1"
    outputs, stopped = [], False

    def follow_command(match):
        nonlocal stopped
        command, shown = match[1], match[2].splitlines()
        if stopped := stopped or command.split()[0] == stop_at:
            return match[0]
        output = _run(command, programs).replace(str(checkout), SHOWN_CHECKOUT)
        printed = output.strip("\n").splitlines()
        outputs.append(output)
        if shown and refresh:
            shown = _excerpt(shown, printed) if "..." in shown else printed
        left, right = ([comparable(line) for line in lines] for lines in (shown, printed))
        if shown:
            agrees = _in_order(left, right) if "..." in shown else left == right
            assert agrees, f"{page.name} shows other output for `{command}`:\n{output}"
        return "".join(f"{line}\n" for line in [f"$ {command}", *shown])

    def follow_block(match):
        language, text = match.groups()
        if language == "console":
            return f"```console\n{_COMMAND.sub(follow_command, text)}```"
        if name := re.match(r"# (\S+)\n", text):
            Path(name[1]).write_text(text)
        return match[0]

    with contextlib.chdir(checkout):
        followed = _BLOCK.sub(follow_block, page.read_text())
    assert outputs, f"{page.name} has no commands"
    if refresh:
        page.write_text(followed)
    return "".join(outputs)

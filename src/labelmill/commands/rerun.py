"""The user's own command, with the flags that settle a finding."""

import shlex
from collections.abc import Iterable, Sequence

from labelmill.model.findings import FindingGroup
from labelmill.storage.schemes import without_credentials


def rerun_command(command: Sequence[str], flags: str, groups: Iterable[FindingGroup] = ()) -> str:
    """Add `flags`, and the flags of each error among `groups`, to the words of `command`."""
    needed = [f.flags for group in groups if group.severity == "error" for f in group.examples]
    flags = " ".join(filter(None, dict.fromkeys([flags, *needed])))
    words = _without_maps(command) if flags.startswith("--map") else command
    return f"{shlex.join(map(without_credentials, words))} {flags}".rstrip()


def _without_maps(command: Sequence[str]) -> list[str]:
    pairs = zip(["", *command], command, strict=False)
    return [word for before, word in pairs if "--map" not in (before, word.partition("=")[0])]

"""Beam's flags, as far as they can be understood without importing Beam."""

import argparse
import difflib
import re
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path

from labelmill.beam.workers import available_cores
from labelmill.model.errors import UsageError
from labelmill.model.options import OPTIONS, Settings, flag_of, suggestion
from labelmill.storage.roots import ZIP_PREFIX, scheme_of

_LOCAL_RUNNERS = ("direct", "fnapi", "switchingdirect", "bundlebaseddirect", "testdirect")
_PEEKED = (
    *("runner", "direct_num_workers", "flink_master", "job_endpoint", "environment_type"),
    *("temp_location", "template_location", "dry_run", "output_executable_path"),
    "dataflow_endpoint",
)
_EMBEDDED_FLINK = ("[auto]", "[local]")
_LOOPBACK = re.compile(r"(https?://)?(localhost|127\.[\d.]+|\[::1\])(:\d+)?/?")
_OTHER_FLAGS = ("--output", "--config", "--report", "--json", "--spec", "--gpus", "--quick")
_OWN_FLAGS = (*map(flag_of, OPTIONS), *_OTHER_FLAGS)
_FLAG = re.compile(r"--?[A-Za-z][^=]*")


class BeamFlags:
    def __init__(self, arguments: Sequence[str]) -> None:
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        for name in _PEEKED:
            parser.add_argument(f"--{name}", nargs="?", const="true")
        self._given: dict[str, str | None] = vars(parser.parse_known_args(arguments)[0])

    def __getitem__(self, name: str) -> str:
        return self._given[name] or ""

    @property
    def runner(self) -> str:
        """Such as "flink" or "dataflow", and "local" for every name of the DirectRunner."""
        name = (self["runner"] or "direct").rpartition(".")[2].lower().removesuffix("runner")
        return "local" if name in _LOCAL_RUNNERS else name

    @property
    def workers(self) -> int | None:
        number = self["direct_num_workers"]
        return (int(number) or available_cores()) if number.isdecimal() else None

    @property
    def environment(self) -> str:
        """How Python workers are started, with Beam's defaults filled in."""
        is_embedded = self.runner == "prism" or (self.runner == "flink" and self._is_embedded_flink)
        return self["environment_type"].upper() or ("LOOPBACK" if is_embedded else "DOCKER")

    @property
    def works_here(self) -> bool:
        """Whether the workers see this machine's disk."""
        if self.runner in ("local", "dataflow"):
            return self.runner == "local"
        if self.environment in ("LOOPBACK", "DOCKER"):
            return self.environment == "LOOPBACK"
        if self.runner == "flink":
            return self._is_embedded_flink or bool(_LOOPBACK.fullmatch(self["flink_master"]))
        return self.runner == "prism" or bool(_LOOPBACK.fullmatch(self["job_endpoint"]))

    @property
    def only_builds(self) -> bool:
        """Whether the graph is saved or validated, and not run."""
        is_dry = self["dry_run"].lower() not in ("", "false")
        return is_dry or bool(self["template_location"] or self["output_executable_path"])

    @property
    def _is_embedded_flink(self) -> bool:
        return (self["flink_master"] or "[auto]") in _EMBEDDED_FLINK


def refuse_mistyped(arguments: Sequence[str]) -> None:
    """Refuse the flags that Beam's file of options does not name. Beam judges the rest later."""
    if not (beam := find_spec("apache_beam")):
        return
    options = Path(beam.origin or "").with_name("options") / "pipeline_options.py"
    known = re.findall(r"""['"](--[\w-]+)['"]""", options.read_text("utf-8"))
    found = filter(None, map(_FLAG.match, arguments))
    refuse_unknown([flag[0] for flag in found if flag[0] not in known], BeamFlags(arguments))


def refuse_unknown(unknown: Iterable[str], flags: BeamFlags) -> None:
    """Refuse flags that Beam does not have, unless they may be a job server's."""
    # A job server has options of its own, which only it can list.
    has_job_server = flags.runner not in ("local", "dataflow")
    for flag in unknown:
        if not has_job_server or difflib.get_close_matches(flag, _OWN_FLAGS, cutoff=0.85):
            # Beam's hundreds of flags are never offered: one of them is close to any word.
            raise UsageError(f"there is no option {flag}{suggestion(flag, _OWN_FLAGS)}")


def is_detached(settings: Settings) -> bool:
    """Whether the launcher leaves once it has handed the job over."""
    flags = BeamFlags(settings.beam)
    if settings.detach and (
        flags.runner == "local" or (flags.runner != "dataflow" and flags.environment == "LOOPBACK")
    ):
        raise UsageError("--detach needs a cluster: these workers would end with this command")
    return flags.runner != "local" and (settings.detach or flags.only_builds)


def refuse_unreachable(settings: Settings, urls: Iterable[str]) -> None:
    flags = BeamFlags(settings.beam)
    for url in urls if flags.runner != "local" else ():
        scheme = scheme_of(url)
        if scheme == "memory" or not (scheme or flags.works_here or settings.shared_paths):
            raise UsageError(
                f"{url.removeprefix(ZIP_PREFIX)} is on this machine, and the {flags['runner']}'s "
                "workers are not. Use an s3:// or gs:// URL, or add --shared-paths if every "
                "worker mounts it at this path"
            )

"""What was fetched from the labelling tools, kept beside the export so that workers can read it."""

import msgspec
from msgspec import Struct

from labelmill.model.findings import Finding
from labelmill.model.fingerprint import fingerprint
from labelmill.remotes.base import Target, Tool
from labelmill.storage.folder import WORK_FOLDER, Folder
from labelmill.storage.roots import Storage

CACHE = f"{WORK_FOLDER}/cache"
_STATE = ".state"


class _State(Struct):
    fetched: str
    source: str
    notes: list[Finding] = []


class Refreshed(Struct):
    files: dict[str, str] = {}
    """The URL of each target's file, by cache name."""
    faults: list[Finding] = []
    notes: list[Finding] = []


def cache_name(tool: Tool, target: Target) -> str:
    return f"{tool.remote.tool.replace('_', '-')}-{target.kind}-{target.id}"


def refresh(
    output: str, wanted: list[tuple[Tool, Target]], storage: Storage, force: bool
) -> Refreshed:
    """Fetch what has changed."""
    root, result = storage.folder(output), Refreshed()
    for stale in set(root.names(CACHE)) - {cache_name(tool, target) for tool, target in wanted}:
        root.remove_tree(f"{CACHE}/{stale}")
    for tool, target in wanted:
        name = cache_name(tool, target)
        cache = storage.folder(f"{output}/{CACHE}/{name}")
        origin = fingerprint(tool.remote.url)
        state = _load_state(cache)
        if state and not state.fetched.startswith(origin):
            # Another server's files may have the same names.
            root.remove_tree(f"{CACHE}/{name}")
        is_current = state and state.fetched == origin + target.state and cache.size(state.source)
        if force or not state or not is_current:
            cache.write(_STATE, msgspec.json.encode(_State(origin, "")))
            fetched = tool.fetch(target, cache, force)
            result.faults += fetched.findings
            state = _State(
                origin + ("" if fetched.findings else target.state), fetched.source, fetched.notes
            )
            cache.write(_STATE, msgspec.json.encode(state))
        result.files[name] = f"{cache.url}/{state.source}"
        result.notes += [*target.notes, *state.notes]
    return result


def _load_state(cache: Folder) -> _State | None:
    try:
        return msgspec.json.decode(cache.read_if_there(_STATE) or b"", type=_State)
    except msgspec.DecodeError:
        return None

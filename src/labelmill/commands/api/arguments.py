"""The arguments that the public functions share."""

import os
from collections.abc import Iterable
from dataclasses import replace

from labelmill.model.options import Options, Settings, make_settings, option_name
from labelmill.storage.roots import Location

Locations = Location | Iterable[Location]


def as_locations(sources: Locations | None) -> list[str]:
    listed = [sources] if isinstance(sources, str | os.PathLike) else sources or []
    return [os.fspath(source) for source in listed]


def merge_options(stored: Options, options: Options) -> Settings:
    """Flags win over a job file, and Beam's flags follow the file's."""
    given = {option_name(name): value for name, value in options.items() if value is not None}
    settings = make_settings({**stored, **given})
    if "beam" in stored and "beam" in given:
        return replace(settings, beam=make_settings({"beam": stored["beam"]}).beam + settings.beam)
    return settings

"""The arguments that the public functions share."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

from labelmill.model.errors import UsageError
from labelmill.model.given import MAKE_A_SAMPLE
from labelmill.model.options import Options, Settings, make_settings, option_name
from labelmill.model.schema import Sample
from labelmill.storage.roots import Location

Locations = Location | Iterable[Location]


def as_locations(sources: Locations | None) -> list[str]:
    listed = [sources] if isinstance(sources, str | os.PathLike) else sources or []
    return [os.fspath(source) for source in listed]


def locations_or_samples(
    given: Locations | Iterable[Sample] | None, may_be_empty: bool = False
) -> tuple[list[str], Iterator[object] | None]:
    """Tell paths from samples by the first item. The samples are not consumed."""
    if given is None or isinstance(given, str | os.PathLike):
        return as_locations(given), None
    items = _noting_faults(given if isinstance(given, Iterable) else [given])
    if not (first := list(islice(items, 1))):
        if may_be_empty and isinstance(given, list | tuple):
            return [], None
        raise UsageError(
            "no source is given, and no sample: the list or iterable is empty; "
            "check what fills it, and note that a generator can be used only once"
        )
    if not isinstance(first[0], str | os.PathLike):
        return [], chain(first, items)
    locations = []
    for number, item in enumerate(chain(first, items)):
        if not isinstance(item, str | os.PathLike):
            raise UsageError(
                f"item {number} is of type {type(item).__name__}, but item 0 is a path; give only "
                f"paths of sources, or only samples: {MAKE_A_SAMPLE}"
            )
        locations.append(os.fspath(item))
    return locations, None


def _noting_faults(items: Iterable[object]) -> Iterator[object]:
    """The caller's own exception goes on as it is, with a note of how far the items got."""
    count = 0
    try:
        for item in items:
            yield item
            count += 1
    except Exception as error:
        error.add_note(
            f"This was raised while sample {count} was being made, and nothing was published. "
            "Correct that sample or skip it."
        )
        raise


def merge_options(stored: Options, options: Options) -> Settings:
    """Flags win over a job file, and Beam's flags follow the file's."""
    given = {option_name(name): value for name, value in options.items() if value is not None}
    settings = make_settings({**stored, **given})
    if "beam" in stored and "beam" in given:
        return replace(settings, beam=make_settings({"beam": stored["beam"]}).beam + settings.beam)
    return settings

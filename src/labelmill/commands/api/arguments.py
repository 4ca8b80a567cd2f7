"""The arguments that the public functions share."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from labelmill.formats.sources.source import source_specs
from labelmill.model.errors import UsageError
from labelmill.model.given import MAKE_A_SAMPLE
from labelmill.model.options import Options, Settings, make_settings, option_name
from labelmill.model.schema import Sample
from labelmill.model.source_spec import SourceSpec
from labelmill.storage.roots import Location

_OneSource = Location | Mapping[str, Any] | SourceSpec
Locations = _OneSource | Iterable[_OneSource]
_ONE_SOURCE = (str, os.PathLike, Mapping, SourceSpec)


def as_locations(sources: Locations | None) -> list[SourceSpec]:
    return source_specs([sources] if isinstance(sources, _ONE_SOURCE) else sources or [])


def locations_or_samples(
    given: Locations | Iterable[Sample] | None, may_be_empty: bool = False
) -> tuple[list[SourceSpec], Iterator[object] | None]:
    """Tell paths from samples by the first item. The samples are not consumed."""
    if given is None or isinstance(given, _ONE_SOURCE):
        return as_locations(given), None
    items = _noting_faults(given if isinstance(given, Iterable) else [given])
    if not (first := list(islice(items, 1))):
        if may_be_empty and isinstance(given, list | tuple):
            return [], None
        raise UsageError(
            "no source is given, and no sample: the list or iterable is empty; "
            "check what fills it, and note that a generator can be used only once"
        )
    if not _is_source(first[0]):
        return [], chain(first, items)
    locations = []
    for number, item in enumerate(chain(first, items)):
        if not _is_source(item):
            raise UsageError(
                f"item {number} is of type {type(item).__name__}, but item 0 is a path; give only "
                f"paths of sources, or only samples: {MAKE_A_SAMPLE}"
            )
        locations.append(item)
    return source_specs(locations), None


def _is_source(item: object) -> bool:
    """A mapping without a path is more likely an attempt at a sample."""
    return "path" in item if isinstance(item, Mapping) else isinstance(item, _ONE_SOURCE)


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

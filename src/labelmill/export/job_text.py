"""job.yaml: the options that an export was made with, without credentials or absolute paths."""

import os
import posixpath
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import yaml

import labelmill
from labelmill.export.job import Job
from labelmill.formats.sources.source import Source
from labelmill.formats.tfrecord.label_map import read_label_map
from labelmill.model.fingerprint import fingerprint
from labelmill.model.options import OPTIONS, Options
from labelmill.model.recipe import Recipe
from labelmill.model.text import plural
from labelmill.model.values import Budget
from labelmill.samples.notes import Findings
from labelmill.samples.subset import excluded_images
from labelmill.storage.roots import ZIP_PREFIX, absolute, path_under, scheme_of, split_url
from labelmill.storage.schemes import without_credentials

_HEADING = """\
# How this export was made. With this file and {images}, the same sources give the same records:
#   labelmill convert SOURCE... --config job.yaml -o NEW
"""


def portable_options(job: Job, findings: Findings) -> Options:
    """Give the sources, and each option that is set and changes the export, as plain values."""
    changed = job.settings.changed("read", "prepare", "write")
    options = {name: _plain(value) for name, value in changed.items() if not OPTIONS[name].is_path}
    if job.settings.annotations:
        options["annotations"] = [_inside_source(path, job) for path in job.settings.annotations]
    if job.fixed_ids:
        options["label_map"] = job.fixed_ids
    if job.excluded:
        lines = {line for line in job.excluded if not _is_absolute(line)}
        named = excluded_images(findings, job.sources) if len(lines) < len(job.excluded) else ()
        options["exclude"] = sorted(lines.union(named))
    return {"sources": list(_sources(job)), "to": job.settings.to, **options}


def recorded_inputs(options: Options) -> dict[str, str]:
    """Describe in a few words each of the `options` that the manifest's settings lack."""
    inputs = {
        f"sources.{source['name']}.{name}": _briefly(value)
        for source in options["sources"]
        for name, value in source.items()
        if name not in ("name", "images")
    }
    for name, noun in (("exclude", "line"), ("label_map", "class")):
        if listed := options.get(name):
            inputs[name] = f"{plural(len(listed), noun)} ({fingerprint(listed)[:8]})"
    return dict(sorted(inputs.items()))


def job_text(options: Options, recipe: Recipe) -> bytes:
    section = {key: value for key, value in msgspec.to_builtins(recipe).items() if value != ""}
    named = {"from" if key == "format" else key: value for key, value in options.items()}
    # Without shared objects, YAML has no aliases.
    document = {"version": labelmill.__version__, **named, "export": section}
    plain = msgspec.json.decode(msgspec.json.encode(document))
    text = yaml.safe_dump(plain, sort_keys=False, allow_unicode=True, width=1000)
    return (_HEADING.format(images=recipe.images) + text).encode()


def _sources(job: Job) -> Iterator[Options]:
    first_at: dict[tuple[str, str], str] = {}
    for source in (each for each in job.sources if not each.extent):
        entry = dict(source.options)
        if (first := first_at.setdefault((source.root, source.only), source.name)) != source.name:
            entry["same_path_as"] = first
        if images := job.settings_of(source.name).images:
            entry["images"] = _seen_from(source, absolute(images))
        if ids := entry.get("label_map"):
            entry["label_map"] = read_label_map(ids, job.storage, [])
        if chosen := entry.get("annotations"):
            entry["annotations"] = [_inside_source(path, job) for path in chosen]
        pin = {"split": source.pinned} if source.pinned else {}
        yield {"name": source.name, **pin, **dict(sorted(entry.items()))}


def _seen_from(source: Source, url: str) -> str:
    """A folder that is neither in the source nor near it is given as if it lay beside it."""
    root, url = map(without_credentials, (source.root.removeprefix(ZIP_PREFIX), url))
    if (inside := path_under(url, root)) is not None:
        return inside or "."
    parent = split_url(root)[0]
    near = path_under(url, parent) if parent != "/" else None
    return posixpath.join("..", split_url(url)[1] if near is None else near).rstrip("/")


def _inside_source(path: str, job: Job) -> str:
    """--annotations may name its file by a path of this machine."""
    for source in job.sources if _is_absolute(path) or os.path.exists(path) else ():
        if inside := path_under(absolute(path), source.root):
            return f"{source.name}/{inside}" if source.prefix else inside
    return without_credentials(path).lstrip("/")


def _is_absolute(path: str) -> bool:
    return bool(scheme_of(path)) or path.startswith(("/", "\\", "~/")) or path[1:3] in (":\\", ":/")


def _plain(value: object) -> Any:
    if isinstance(value, Budget):
        return f"{value.amount!r}".removesuffix(".0") + "%" * value.is_percent
    return value


def _briefly(value: object) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key}={each}" for key, each in value.items())
    return ", ".join(value) if isinstance(value, list | tuple) else str(value)

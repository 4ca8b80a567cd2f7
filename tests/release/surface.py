"""Describing what users can call and read, through public entry points only."""

import inspect
import json
import pkgutil
import re
from pathlib import Path

import labelmill
from tests.release.cases import command, printed_json
from tests.support.corpus import ROOT
from tests.support.datasets import make_voc, numbered, put

SURFACE = Path(__file__).with_name("surface-0.1.json")


def signature_of(name):
    parameters = inspect.signature(pkgutil.resolve_name(name)).parameters.values()
    public = [p for p in parameters if not p.name.startswith("_")]
    named = [p for p in public if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return {
        "positional": [p.name for p in named if p.kind != p.KEYWORD_ONLY],
        "keywords": [p.name for p in named if p.kind != p.POSITIONAL_ONLY],
        "required": [p.name for p in named if p.default is p.empty],
        "defaults": {p.name: repr(p.default) for p in named if p.default is not p.empty},
        "variadic": [p.kind.name for p in public if p not in named],
    }


def flags_of(*words):
    """Each flag in --help, and whether it takes a value."""
    status, text, errors = command(*words, "--help")
    assert status == 0, errors
    flags = {}
    for entry in re.findall(r"^  (-\S+(?: \S+)*)", text, re.M):
        spellings = [spelling.split() for spelling in entry.split(", ")]
        flags |= {spelling[0]: len(spellings[-1]) > 1 for spelling in spellings}
    return flags


def documented_codes():
    page = (ROOT / "docs/findings.md").read_text()
    return sorted(set(re.findall(r"^\| `([a-z-]+)` \| (?:error|warning|info)", page, re.M)))


def results():
    """Instances of the public classes. The working directory is the unpacked archive."""
    sources = ("sources/coco.zip", "sources/voc.zip", "sources/kitti.zip", "exports/tf-od")
    findings = []
    samples = [s for path in sources for s in labelmill.read(path, on_finding=findings.append)]
    objects = [item for sample in samples for item in sample.objects]
    return {
        "Sample": samples,
        "Object": objects,
        "Box": [item.box for item in objects],
        "Finding": findings,
        "Summary": [labelmill.convert("sources/coco.zip", "exports/tf-od", workers=1)],
        "CheckResult": [labelmill.check("sources/coco.zip", workers=1)],
    }


def values_at(holders, name):
    """The attribute of each holder that has it. Collections give their members."""
    found = []
    for value in (getattr(holder, name) for holder in holders if hasattr(holder, name)):
        members = list(value.values()) if isinstance(value, dict) else value
        found += members if isinstance(members, list | tuple) else [members]
    return found


def json_keys():
    """The keys of each JSON output. The working directory is the unpacked archive."""
    put("job.yaml", "sources: [sources/coco.zip]\noutput: synced\nworkers: 1\n")
    # A missing image gives a finding with `images`, and two unknown names one with `count`.
    make_voc(Path("faulty"), numbered(3))
    Path("faulty/JPEGImages/0001.jpg").unlink()
    put("faulty/ImageSets/Main/train.txt", "0000\n0001\n0002\nunknown1\nunknown2\n")
    one = ("--workers", "1")
    coco = ("-i", "sources/coco/images", "-a", "sources/coco/annotations/instances.json")
    outputs = {
        "convert": printed_json("convert", "sources/coco.zip", "-o", "exports/tf-od", *one),
        "convert with faults": printed_json("convert", "faulty", "-o", "failed", *one, status=1),
        "convert with wrong usage": printed_json("convert", "absent", "-o", "unused", status=2),
        "check": printed_json("check", "sources/coco.zip", *one),
        "anchors": printed_json("anchors", "sources/coco.zip", "--size", "64x64"),
        "sync": printed_json("sync", "--config", "job.yaml"),
        "dataset-convert": printed_json("dataset-convert", *coco, "-o", "tao", "-r", "log", *one),
        "manifest.json": json.loads(Path("synced/manifest.json").read_bytes()),
        "summary.json": json.loads(Path("synced/.labelmill/summary.json").read_bytes()),
        "findings.jsonl": json_lines("synced/findings.jsonl"),
        "findings.jsonl with faults": json_lines("failed/.labelmill/findings.jsonl"),
        "status.json": json_lines("log/status.json"),
    }
    return {name: sorted(set(_key_paths(value))) for name, value in outputs.items()}


def json_lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def _key_paths(value, path=""):
    if isinstance(value, dict):
        for key, member in value.items():
            yield f"{path}.{key}"
            yield from _key_paths(member, f"{path}.{key}")
    elif isinstance(value, list):
        for member in value:
            yield from _key_paths(member, f"{path}[]")

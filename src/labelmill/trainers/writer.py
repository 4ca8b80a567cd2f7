"""What the writers for trainers share: the spec."""

import glob
import json
import math
import re
import shlex
from collections.abc import Iterator
from typing import Any

import yaml

from labelmill.formats.tfrecord.label_map import proto_string
from labelmill.formats.writer import ExportContents, Locate, SpecFile, Writer
from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.trainers.base import Trainer, find_trainer

# A starting point for the network's input: larger images are scaled down to about this.
_LONGEST_INPUT_SIDE = 1344
_UNPATTERNED = re.compile(r"[,\\]")


class TrainerWriter(Writer):
    feeds_trainer = divides = True

    @property
    def trainer(self) -> Trainer:
        return find_trainer(self.settings.trainer)

    @property
    def num_classes(self) -> int:
        return max(self.ids.values(), default=0) + self.trainer.facts.counts_background

    def spec(self, contents: ExportContents, locate: Locate) -> SpecFile:
        values, other = self.spec_values(contents, locate), self.trainer.second_template
        path = f"spec/{self.settings.trainer}.{self.trainer.spec_suffix}"
        second = None
        if other:
            second = SpecFile(f"spec/{other.removesuffix('.jinja')}", _render(other, values))
        return SpecFile(path, _render(self.trainer.template, values), self.num_classes, second)

    def location_faults(self, locate: Locate) -> Iterator[Finding]:
        if self.trainer.facts.layout and self.pattern("train") and _UNPATTERNED.search(locate()):
            fault = "a comma or backslash in it would break the spec's patterns, which have ? there"
            yield codes.OUTPUT_PATH.at("output", fault)

    def spec_values(self, contents: ExportContents, locate: Locate) -> dict[str, Any]:
        most = max((counts.most_objects for counts in contents.counts.values()), default=0)
        usual = limit.most if (limit := self.trainer.facts.object_limit) else 0
        width, height = contents.largest_size
        scale = 1 if self.plan.size else min(_LONGEST_INPUT_SIDE / max(width, height, 1), 1)
        location = locate()

        def matching(pattern: str | None) -> str:
            return f"{as_pattern(location)}/{pattern}"

        return {
            "root": location,
            "path": lambda name: f"{location}/{name}",
            "glob": matching,
            "pattern": lambda split: matching(self.pattern(split)),
            "train_patterns": [matching(self.pattern("train"))],
            "size": contents.largest_size,
            "train": "train" if "train" in contents.counts else None,
            "evaluation": next((s for s in ("val", "test") if s in contents.counts), None),
            "counts": contents.counts,
            "classes": list(self.ids),
            "num_classes": self.num_classes,
            "masks": self.masks,
            "keypoints": len(self.skeleton.points),
            "object_limit": max(most, usual),
            "raises_limit": most > usual,
            "width": round(width * scale),
            "height": round(height * scale),
        }


def as_pattern(path: str) -> str:
    """A glob for this path. Trainers cut a pattern at commas, and take a backslash as an escape."""
    return _UNPATTERNED.sub("?", glob.escape(path))


def _yaml_string(text: str) -> str:
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=math.inf).rstrip()


def _render(template: str, values: dict[str, Any]) -> str:
    # Only the commit renders, so other workers are spared the import.
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("labelmill.trainers"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["proto"] = proto_string
    environment.filters["yaml"] = _yaml_string
    environment.filters["python"] = repr
    environment.filters["shell"] = shlex.quote
    environment.filters["java"] = json.dumps
    environment.filters["multiple_of"] = lambda size, step: -(-size // step) * step
    return environment.get_template(template).render(values)

"""Convert a changing dataset into one folder again and again, and compare with the first run."""

import argparse
import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import dataset
from benchmarks.measure import measure_or_exit
from benchmarks.scenarios import Job, labelmill
from benchmarks.scratch import scaled
from benchmarks.table import Row, Table, Target

IMAGES = 20_000


class Source:
    """A COCO folder, with 1% more images held back beside it."""

    def __init__(self, folder: Path, count: int, small: bool) -> None:
        self.folder, self._count = folder, count
        dataset.generate(folder, count + max(count // 100, 1), small=small, formats=["coco"])
        self._whole = (folder / dataset.COCO_ANNOTATIONS).read_bytes()

    def reset(self) -> None:
        self._document = json.loads(self._whole)
        self._show(self._count)

    def leave(self) -> None:
        pass

    def edit_annotation(self) -> None:
        annotations = self._document["annotations"]
        next(a for a in annotations if a["image_id"] <= self._count)["bbox"][2] /= 2
        self._show(self.images)

    def add_images(self) -> None:
        self._show(len(self._document["images"]))

    def _show(self, count: int) -> None:
        self.images, document = count, self._document
        shown, held = self.folder / dataset.COCO_IMAGES, self.folder / "held"
        held.mkdir(exist_ok=True)
        for image in document["images"][self._count :]:
            origin, target = (held, shown) if image["id"] <= count else (shown, held)
            if (origin / image["file_name"]).exists():
                (origin / image["file_name"]).rename(target / image["file_name"])
        part = {
            "images": document["images"][:count],
            "annotations": [a for a in document["annotations"] if a["image_id"] <= count],
        }
        (self.folder / dataset.COCO_ANNOTATIONS).write_text(json.dumps(document | part))


class Place(NamedTuple):
    shard: str
    """Its name gives the split too."""
    source_id: bytes


class Watcher:
    """Follows an export by its files and through TensorFlow, not by what labelmill reports."""

    def __init__(self, output: Path) -> None:
        self._output = output
        self._shards: dict[tuple[str, int, int], dict[bytes, Place]] = {}
        self.places: dict[bytes, Place] = {}

    def look(self) -> tuple[int, int]:
        """How many shards were written since the last look, and how many images moved or went."""
        shards, written = {}, 0
        for path in self._output.glob("*.tfrecord"):
            stamp = (path.name, path.stat().st_ino, path.stat().st_mtime_ns)
            written += stamp not in self._shards
            shards[stamp] = self._shards.get(stamp) or _read_places(path)
        places = {name: place for shard in shards.values() for name, place in shard.items()}
        moved = sum(places.get(name) != place for name, place in self.places.items())
        self._shards, self.places = shards, places
        return written, moved


def _read_places(path: Path) -> dict[bytes, Place]:
    import tensorflow as tf

    places = {}
    for record in tf.data.TFRecordDataset(str(path)).as_numpy_iterator():
        features = tf.train.Example.FromString(record).features.feature
        name, id = (features[f"image/{k}"].bytes_list.value[0] for k in ("filename", "source_id"))
        places[name] = Place(path.name, id)
    return places


class Outcome(NamedTuple):
    seconds: float
    shards: int
    moved: int


@dataclass(frozen=True)
class Step:
    name: str
    change: Callable[[Source], None]
    shards: int | None = None
    """How many it must rewrite."""
    share: float | None = None
    """Of the full run's time, that it may take."""
    spare_seconds: int = 0

    def judge(self, outcome: Outcome, full_seconds: float) -> list[Target]:
        targets = [Target("0 moved", outcome.moved == 0)]
        if self.shards is not None:
            targets.append(Target(f"{self.shards} rewritten", outcome.shards == self.shards))
        if self.share is not None:
            limit = self.share * full_seconds + self.spare_seconds
            words = f"{self.share:.0%} + {self.spare_seconds} s = {limit:.1f} s"
            targets.append(Target(words, outcome.seconds <= limit))
        return targets


FULL = Step("full run", Source.reset)
STEPS = (
    FULL,
    Step("no change", Source.leave, shards=0, share=0.1),
    Step("one edited annotation", Source.edit_annotation, shards=1),
    Step("1% more images", Source.add_images, share=0.35, spare_seconds=5),
)


def run_steps(source: Source, job: Job) -> list[Outcome]:
    shutil.rmtree(job.output, ignore_errors=True)
    watcher, outcomes = Watcher(job.output), []
    for step in STEPS:
        step.change(source)
        command = labelmill("coco").command(job)
        seconds = measure_or_exit(command, job.log).seconds
        outcomes.append(Outcome(seconds, *watcher.look()))
        print(f"  {step.name}: {seconds:.1f} s", flush=True)
        if len(watcher.places) != source.images:
            sys.exit(f"{job.output} holds {len(watcher.places):,} of {source.images:,} images")
    return outcomes


def rows(rounds: list[list[Outcome]]) -> list[Row]:
    """The median of the times, and the worst of the counts."""
    listed = []
    full_seconds = median(outcomes[0].seconds for outcomes in rounds)
    for step, outcomes in zip(STEPS, zip(*rounds, strict=True), strict=True):
        seconds, shards, moved = zip(*outcomes, strict=True)
        outcome = Outcome(median(seconds), max(shards), max(moved))
        figures = {
            "Shards rewritten": str(outcome.shards),
            "Images moved": f"{outcome.moved:,}",
            "Time": f"{outcome.seconds:.1f} s",
            "Share": f"{outcome.seconds / full_seconds:.0%}",
        }
        targets = [] if step is FULL else step.judge(outcome, full_seconds)
        listed.append(Row(step.name, figures, targets))
    return listed


def run(options: argparse.Namespace) -> Table:
    home, count = options.scratch / "incremental", scaled(IMAGES, options.images)
    print(f"incremental: COCO to TFRecord with masks, {count:,} images in {home}", flush=True)
    shutil.rmtree(home, ignore_errors=True)
    source = Source(home / "data", count, options.small_images)
    job = Job(source.folder, home / "output", options.workers)
    rounds = [run_steps(source, job) for _ in range(options.repeat)]
    shutil.rmtree(home)
    note = "Share: of the full run's time, start-up included. Moved: to another shard, split or id."
    return Table(rows(rounds), note)

"""How well `check --predictions` ranks spoiled images, against cleanlab and a plain rule."""

import argparse
import json
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.environments import PROJECT, peer_python
from benchmarks.scenarios import script
from benchmarks.spoiling import KINDS, SIMULATIONS, Photo, spoil
from benchmarks.table import Row, Table, Target
from labelmill.rules.predictions.boxes import Detections, Floats, Labels, Scene, overlaps
from labelmill.rules.predictions.ranking import Detector
from labelmill.storage.tables import Flags

COCO_PHOTOS = PROJECT.parent / "shared" / "corpus" / "coco-tiny2017" / "tiny_coco"
IMAGES, SEEDS, PHOTO_SEEDS = 500, 2, 100
CLASS_COUNT = 91
Spoiled = tuple[list[Scene], Flags]


def labelmill_doubts(scenes: Sequence[Scene]) -> list[float]:
    return [each.chance if each else 0 for each in Detector(scenes, CLASS_COUNT).doubts(scenes)]


def plain_doubts(scenes: Sequence[Scene]) -> list[float]:
    """Return the score of the most confident prediction that no label of its class covers."""

    def doubt(labels: Labels, found: Detections) -> float:
        ious = overlaps(found.boxes, labels.boxes, labels.is_crowd)
        is_covered = ((ious >= 0.5) & (found.classes[:, None] == labels.classes)).any(axis=1)
        return float(found.scores[~is_covered].max(initial=0))

    return [doubt(*scene) for scene in scenes]


def cleanlab_doubts(sets: Sequence[Spoiled], home: Path) -> list[list[float]]:
    def rows(boxes: Floats, classes: object, *rest: Floats) -> object:
        corners = boxes[:, :2], boxes[:, :2] + boxes[:, 2:]
        return np.column_stack([np.asarray(classes), *corners, *rest]).tolist()

    def plain(scene: Scene) -> dict[str, object]:
        labels, found = scene
        return {"labels": rows(labels.boxes, labels.classes), "predictions": rows(*found)}

    given, answer = home / "sets.json", home / "cleanlab.json"
    given.write_text(json.dumps([list(map(plain, scenes)) for scenes, _ in sets]))
    command = [peer_python("cleanlab"), "-P", script("cleanlab_rank.py"), given, answer]
    subprocess.run(list(map(str, command)), check=True)
    doubts: list[list[float]] = json.loads(answer.read_bytes())
    return doubts


def average_precision(doubts: Sequence[float], is_spoiled: Flags) -> float:
    """Images with equal doubts share a rank, as in scikit-learn's average_precision_score."""
    reached = np.array(doubts) >= np.array(doubts)[is_spoiled, None]
    return float(np.mean((reached & is_spoiled).sum(axis=1) / reached.sum(axis=1)))


def detr_photos(home: Path) -> list[Photo]:
    """The model runs once, and its output is kept in `home`."""
    if not (saved := home / "detr.json").exists():
        images = sorted(COCO_PHOTOS.glob("*/*.jpg"))
        python, program = peer_python("trainers"), script("detr_predict.py")
        subprocess.run([python, "-P", program, saved, *images], check=True)
    predicted, photos = json.loads(saved.read_bytes()), []
    for path in sorted(COCO_PHOTOS.glob("annotations/*.json")):
        document = json.loads(path.read_bytes())
        for image in document["images"]:
            own = [each for each in document["annotations"] if each["image_id"] == image["id"]]
            labels = Labels(
                np.array([each["bbox"] for each in own], float).reshape(-1, 4),
                np.array([each["category_id"] for each in own], int),
                np.array([each["iscrowd"] for each in own], bool),
            )
            found = predicted[image["file_name"]]
            boxes, classes, scores = (np.array(found[n]) for n in ("boxes", "labels", "scores"))
            boxes[:, 2:] -= boxes[:, :2]
            order = np.argsort(-scores)
            scene = Scene(labels, Detections(boxes[order], classes[order], scores[order]))
            photos.append(Photo((image["width"], image["height"]), scene))
    return photos


def spoilings(photos: Sequence[Photo], kinds: Sequence[str], seeds: int) -> list[Spoiled]:
    classes = sorted({n for photo in photos for n in photo.scene.labels.classes.tolist()})
    return [spoil(photos, classes, kinds, np.random.default_rng(seed)) for seed in range(seeds)]


def _row(name: str, photos: Sequence[Photo], seeds: int, home: Path) -> Row:
    print(f"  {name}", flush=True)

    def mean(doubts: Sequence[Sequence[float]], sets: Sequence[Spoiled]) -> float:
        pairs = zip(doubts, sets, strict=True)
        return float(np.mean([average_precision(each, truth) for each, (_, truth) in pairs]))

    def ours(sets: Sequence[Spoiled]) -> float:
        return mean([labelmill_doubts(scenes) for scenes, _ in sets], sets)

    def plain(sets: Sequence[Spoiled]) -> float:
        return mean([plain_doubts(scenes) for scenes, _ in sets], sets)

    mixed = spoilings(photos, KINDS, seeds)
    own = ours(mixed)
    peers = {"cleanlab": mean(cleanlab_doubts(mixed, home), mixed), "plain rule": plain(mixed)}
    figures = {key: f"{value:.3f}" for key, value in {"labelmill": own, **peers}.items()}
    for kind in KINDS:
        alone = spoilings(photos, [kind], seeds)
        figures[f"Only {kind}"] = f"{ours(alone):.2f} / {plain(alone):.2f}"
    return Row(name, figures, [Target("above both", own > max(peers.values()))])


def run(options: argparse.Namespace) -> Table:
    print("suspects: 12% of the images have one wrong label each", flush=True)
    (home := options.scratch / "suspects").mkdir(parents=True, exist_ok=True)
    rows = [
        _row(f"simulated: {name}", each.photos(IMAGES, np.random.default_rng(1000)), SEEDS, home)
        for name, each in SIMULATIONS.items()
    ]
    if COCO_PHOTOS.is_dir():
        rows.append(_row("detr-resnet-50 on COCO photos", detr_photos(home), PHOTO_SEEDS, home))
    else:
        missing = Target(f"needs {COCO_PHOTOS}", is_met=False)
        rows.append(Row("detr-resnet-50 on COCO photos", {}, [missing]))
    note = (
        "The ranking's average precision, with the four kinds mixed. "
        "Only KIND: labelmill / the plain rule."
    )
    return Table(rows, note)

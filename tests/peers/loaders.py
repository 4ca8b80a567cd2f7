"""Runs in the loaders' environment: supervision|ultralytics|datasets FOLDER RESULT."""

import json
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from unittest.mock import MagicMock

import yaml


class Absent(ModuleType):
    """Stands in for PyTorch, which Ultralytics imports and its verifier does not use."""

    __version__ = "2.5.0"

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        base = Warning if name.endswith("Warning") else object
        value = type(name, (base,), {}) if name[0].isupper() else MagicMock()
        if name in (
            "nn",
            "jit",
            "utils",
            "data",
            "modules",
            "optim",
            "distributed",
            "dataloader",
            "sampler",
        ):
            value = __import__(f"{self.__name__}.{name}", fromlist=["_"])
        setattr(self, name, value)
        return value


class AbsentFinder(MetaPathFinder, Loader):
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] in ("torch", "torchvision"):
            return ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return Absent(spec.name)

    def exec_module(self, module):
        pass


def ultralytics(folder):
    from importlib import metadata

    version = metadata.version
    metadata.version = lambda name: "0.20.0" if name.startswith("torch") else version(name)
    sys.meta_path.insert(0, AbsentFinder())
    from ultralytics.data import utils

    utils.check_font = lambda *_: None
    data = utils.check_det_dataset(str(folder / "data.yaml"), autodownload=False)
    count, dimensions = data.get("kpt_shape", (0, 0))
    found = {}
    for image in {str(path) for split in ("train", "val") for path in Path(data[split]).iterdir()}:
        (label,) = utils.img2label_paths([image])
        arguments = image, label, "", bool(count), data["nc"], count, dimensions, False
        name, rows, (height, width), *_, message = utils.verify_image_label(arguments)
        assert name and not message, message
        found[Path(image).stem] = [
            [
                data["names"][int(n)],
                (x - w / 2) * width,
                (y - h / 2) * height,
                w * width,
                h * height,
            ]
            for n, x, y, w, h in rows.tolist()
        ]
    return found


def supervision(folder):
    from supervision import DetectionDataset

    config, found = folder / "data.yaml", {}
    for split in {"train", "val"} & yaml.safe_load(config.read_text()).keys():
        places = (str(folder / part / split) for part in ("images", "labels"))
        dataset = DetectionDataset.from_yolo(*places, str(config))
        for path, _, each in dataset:
            found[Path(path).stem] = [
                [dataset.classes[n], left, top, right - left, bottom - top]
                for n, (left, top, right, bottom) in zip(
                    each.class_id, each.xyxy.tolist(), strict=True
                )
            ]
    return found


def datasets(folder):
    from datasets import load_dataset

    found = {}
    for split in load_dataset(str(folder), cache_dir=str(folder.parent / "cache")).values():
        names = split.features["objects"]["category"].feature.names
        for row, raw in zip(split, split.data["image"].to_pylist(), strict=True):
            assert row["image"].size == (row["width"], row["height"])
            pairs = zip(row["objects"]["category"], row["objects"]["bbox"], strict=True)
            found[Path(raw["path"]).stem] = [[names[n], *box] for n, box in pairs]
    return found


Path(sys.argv[3]).write_text(json.dumps(globals()[sys.argv[1]](Path(sys.argv[2]))))

"""Runs in Datumaro's environment: RESULT FOLDER... where each folder is named after its format."""

import json
import sys
from pathlib import Path

import datumaro


def describe(folder):
    dataset = datumaro.Dataset.import_from(folder, Path(folder).name)
    labels = dataset.categories()[datumaro.AnnotationType.label]
    return [
        {
            "split": item.subset,
            "annotations": [
                {
                    "kind": each.type.name,
                    "name": labels[each.label].name,
                    "id": each.id,
                    "box": [float(value) for value in each.get_bbox()],
                }
                for each in item.annotations
            ],
        }
        for item in dataset
        if item.media.data is not None
    ]


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps({folder: describe(folder) for folder in sys.argv[2:]}))

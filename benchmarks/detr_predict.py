"""Write facebook/detr-resnet-50's predictions for COCO files, in the trainers' environment.

Usage: detr_predict.py OUTPUT.json IMAGE...
"""

# mypy: disable-error-code="import-not-found"

import json
import sys
from pathlib import Path

import torch
from PIL import Image
from transformers import AutoImageProcessor, DetrForObjectDetection

MODEL = "facebook/detr-resnet-50"


def main(output: str, *images: str) -> None:
    processor = AutoImageProcessor.from_pretrained(MODEL)
    model = DetrForObjectDetection.from_pretrained(MODEL).eval()
    predictions = {}
    for path in map(Path, images):
        image = Image.open(path).convert("RGB")
        with torch.inference_mode():
            raw = model(**processor(images=image, return_tensors="pt"))
        (found,) = processor.post_process_object_detection(raw, 0.0, [image.size[::-1]])
        predictions[path.name] = {name: column.tolist() for name, column in found.items()}
    Path(output).write_text(json.dumps(predictions))


if __name__ == "__main__":
    main(*sys.argv[1:])

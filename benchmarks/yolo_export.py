"""COCO to YOLO boxes, with copies of the images. It runs in the peers' environment."""

import sys


def with_supervision(annotations: str, images: str, output: str) -> None:
    import supervision  # type: ignore[import-not-found]

    dataset = supervision.DetectionDataset.from_coco(images, annotations)
    dataset.as_yolo(f"{output}/images", f"{output}/labels", f"{output}/data.yaml")


def with_sahi(annotations: str, images: str, output: str) -> None:
    from sahi.utils.coco import Coco  # type: ignore[import-not-found]

    dataset = Coco.from_coco_dict_or_path(annotations, image_dir=images)
    dataset.export_as_yolo(output, disable_symlink=True)


if __name__ == "__main__":
    {"supervision": with_supervision, "sahi": with_sahi}[sys.argv[1]](*sys.argv[2:])

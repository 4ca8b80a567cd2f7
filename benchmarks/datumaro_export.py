"""VOC to TFRecord with Datumaro. It runs in Datumaro's environment: VOC OUTPUT [--keep-bytes]."""

import sys
from pathlib import Path
from typing import Any

import datumaro  # type: ignore[import-not-found]


def with_file_bytes(item: Any) -> Any:
    """The exporter encodes an image again unless it is given as bytes."""
    image = item.media
    data = Path(image.path).read_bytes
    return item.wrap(media=datumaro.Image.from_bytes(data, size=image.size, ext=image.ext))


def main(source: str, output: str, *flags: str) -> None:
    dataset = datumaro.Dataset.import_from(source, "voc_detection")
    if "--keep-bytes" in flags:
        items = map(with_file_bytes, dataset)
        dataset = datumaro.Dataset.from_iterable(list(items), categories=dataset.categories())
    dataset.export(output, "tf_detection_api", save_media=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

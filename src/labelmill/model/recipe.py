"""What an export's job.yaml says of that export, so that it can be made again."""

from typing import Any

from msgspec import Struct


class Recipe(Struct, forbid_unknown_fields=True):
    """The section `export` of job.yaml."""

    images: str
    """The path of images.csv."""
    checksum: str
    """It covers the export's files of images and labels."""
    labels: dict[str, int]
    settings: dict[str, Any]
    """Those of the manifest that are not at their defaults. They show if the file was edited."""
    inputs: dict[str, str] = {}
    """As in the manifest."""
    version: str = ""
    """It stands at the top of the file."""

"""The fingerprint of each record, which tells whether a stored one can be kept."""

from collections.abc import Iterator

from msgspec import Struct

from labelmill.export.manifest import later_options
from labelmill.formats.sources import paths
from labelmill.formats.writer import Writer
from labelmill.model.fingerprint import fingerprint
from labelmill.model.schema import Repeated
from labelmill.samples.image_rows import Format1Identity
from labelmill.storage.tables import Table, rows_of

# Raise this when the same sample and settings would give another record.
_RECORD_VERSION = 1


class _Image(Struct, gc=False):
    key: str
    path: str | None
    name: str
    split: str
    source_id: int
    digest: str
    mends: Repeated
    classes: list[str]
    format_1: Format1Identity | None


def record_fingerprints(images: Table, writer: Writer, as_format_1: bool = False) -> Iterator[str]:
    style, home = _style(writer), writer.plan.images
    tokens = {name: writer.class_token(name) for name in writer.plan.ids}
    for image in rows_of(_Image, images):
        content = image.format_1 if as_format_1 and image.format_1 else image
        own = list(map(tokens.get, content.classes))
        facts = [style, content.digest, image.key, image.name, image.split, image.source_id, own]
        # The key is the same in either Unicode form, but a record that names the file is not.
        if image.path and home and home.root and paths.normal(image.path) != image.path:
            facts.append(image.path)
        if image.mends:
            facts.append(image.mends)
        yield fingerprint(*facts)


def _style(writer: Writer) -> str:
    """Fingerprint all that reaches a record other than through its sample."""
    settings, plan, home = writer.settings, writer.plan, writer.plan.images
    # YOLO's rows get a rectangle for a missing mask whether or not an option says so.
    missing = settings.missing_masks if settings.to == "yolo" else plan.labels.missing
    masks = {"write": plan.labels.write, "missing": missing if plan.labels.write else None}
    return fingerprint(
        _RECORD_VERSION,
        writer.stored_name,
        (settings.exif, settings.drop_empty, settings.letterbox, settings.voc_origin),
        (masks, plan.size, home and (bool(home.root), home.extension)),
        *["fractions"] * plan.labels.fractions,
        *later_options(settings, "read", "prepare").items(),
        *writer.shared_token(),
    )

"""The rows that a YOLO model saved, which name no class and lie apart from their images."""

from dataclasses import replace

from msgspec import structs

from labelmill.formats.base import ReadContext
from labelmill.formats.label_files import Pairing
from labelmill.formats.predicted_data import Classes, Surroundings
from labelmill.formats.predictions import load_rows
from labelmill.formats.sources.files import Files
from labelmill.formats.sources.listing import Listing
from labelmill.formats.yolo.config import Config, is_of_run
from labelmill.formats.yolo.rows import LAYOUTS, RowReading
from labelmill.model import codes
from labelmill.model.errors import BadInputError
from labelmill.model.read_log import ReadLog
from labelmill.model.text import list_briefly, plural

GIVE_IMAGES = "Give --images the images, dataset or export that the model was run on."


def as_predictions(listing: Listing, pairing: Pairing, log: ReadLog) -> Pairing:
    """A model writes no file for an image that it found nothing in, or that it never saw."""
    source, missed = listing.source, pairing.unlabelled
    is_run = is_of_run(f"{source.root}/") and source.root.rpartition("/")[2].startswith("predict")
    if is_run and source.images_root == source.root:
        raise BadInputError("it is a run's folder, whose images have the boxes drawn on them")
    if missed:
        names = list_briefly(missed.paths())
        message = f"it has no prediction for {plural(len(missed), 'image')}: {names}"
        log.findings.append(codes.IMAGE_UNPREDICTED.at(source.name, message, count=len(missed)))
    # One split alone is what the model was run on, and says nothing of how to train on the result.
    is_divided = len(set(pairing.splits)) > 1
    splits = [split if is_divided else None for split in pairing.splits]
    return replace(pairing, splits=splits, unlabelled=missed[:0])


def borrow_names(
    listing: Listing, files: Files, reading: RowReading, config: Config, context: ReadContext
) -> tuple[Config, Classes]:
    """Name the classes of `config` after the rows' dataset, and give that dataset's classes."""
    source = listing.source
    predictions = load_rows(listing.folder, files, reading, config, source.name)
    dataset, meaning = Surroundings(listing, context).match(predictions)
    if all(name.isdecimal() for name, _ in dataset.classes):
        return config, []
    context.log.findings += (
        codes.READING_CHOSEN.at(source.name, n, GIVE_IMAGES) for n in meaning.notes
    )
    config = structs.replace(config, path="its dataset", names=dict(meaning.names))
    skeletons = dict(dataset.log.skeletons)
    if (dimensions := LAYOUTS[reading.layout].dimensions) and skeletons:
        first, config.dimensions = next(iter(skeletons.values())), dimensions
        config.skeletons = {n: skeletons.get(name, first) for n, name in config.names.items()}
        config.skeletons[-1] = first
    return config, dataset.classes

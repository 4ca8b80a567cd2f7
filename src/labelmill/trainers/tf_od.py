"""TensorFlow's Object Detection API."""

from collections.abc import Iterator

from labelmill.formats.tfrecord.label_map import parse_label_map
from labelmill.model import codes
from labelmill.model.errors import BadInputError
from labelmill.model.findings import Finding
from labelmill.model.limits import MAX_CONFIG_BYTES
from labelmill.model.text import decode_text, list_briefly
from labelmill.model.trainer import ObjectLimit, RecordLayout, TrainerFacts
from labelmill.rules.base import RuleContext, rule
from labelmill.rules.spec_files import locate_path
from labelmill.rules.training import evaluation_batch
from labelmill.trainers.base import Trainer, with_masks_flag
from labelmill.trainers.image_records import ImageRecords


@rule(lambda c: c.trainer.masks == "needed" and any(file.with_masks for file in c.stats.files))
def mask_type(context: RuleContext) -> Iterator[Finding]:
    given = context.spec.tree.text("mask_type")
    if given != "PNG_MASKS" and (given or context.spec.train):
        message = "the records hold PNGs, and without PNG_MASKS the reader fails on their type"
        yield codes.SPEC_VALUE.at(context.spec.where("mask_type"), message, "Set it to PNG_MASKS.")


@rule(lambda c: c.stats.files and c.spec.tree.text("label_map_path"))
def label_map(context: RuleContext) -> list[Finding]:
    """The API looks a class up by its text, where the record has one."""
    path = context.spec.tree.text("label_map_path") or ""
    where = context.spec.where("label_map_path")
    findings: list[Finding] = []
    if not (url := locate_path("label_map_path", path, "file", context, findings)):
        return findings
    try:
        text = decode_text(context.job.storage.read(url, MAX_CONFIG_BYTES), path, findings)
        ids = parse_label_map(text)
    except BadInputError as error:
        return [codes.SOURCE_INVALID.at(path, str(error))]
    names = {name for file in context.stats.files for name in file.class_texts if name} - ids.keys()
    # It matches display_name too, which parsing has dropped.
    if unknown := sorted(n for n in names if f'"{n}"' not in text and f"'{n}'" not in text):
        message = f"it lacks {list_briefly(map(repr, unknown))}, so those objects vanish silently"
        hint = "Add them, spelled and cased as in the records."
        findings.append(codes.CLASS_MAPPING.at(where, message, hint))
    if min(ids.values()) < 1:
        message = "it gives a class id 0, which is kept for the background"
        findings.append(codes.LABEL_ID_ZERO.at(where, message))
    return findings


TRAINER = Trainer(
    facts=TrainerFacts(
        name="tf-od",
        layout=RecordLayout.IMAGE,
        binarises_masks=True,
        reads_float_masks=True,
        max_coordinate=1.1,
        counts_background=False,
        reads_class_text=True,
        object_limit=ObjectLimit(100, "max_number_of_boxes", drops_excess=True),
        skips_empty_files=True,
        too_few_files="may hang",
    ),
    writer=ImageRecords,
    template="tf-od.config",
    blocks=(
        "train_input_reader",
        "eval_input_reader",
        "tf_record_input_reader",
        "image_resizer",
        "faster_rcnn",
        "ssd",
        "center_net",
    ),
    configure=lambda facts, spec: with_masks_flag(
        facts, spec.tree.flag("predict_instance_masks"), spec.tree.flag("load_instance_masks")
    ),
    rules=(mask_type, label_map, rule()(evaluation_batch)),
)

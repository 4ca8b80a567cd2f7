"""The findings that only a check gives. docs/findings.md lists them."""

from labelmill.model.findings import error, info, warning

# Records.
MASK_VALUES = error(
    "mask-values",
    "masks are not 0 and 1",
    "Convert again: labelmill convert PATH -o OUTPUT writes 8-bit masks of 0 and 1.",
)
LABEL_ID_ZERO = error(
    "label-id-zero",
    "class ids start below 1",
    "Convert again: labelmill convert PATH -o OUTPUT numbers the classes from 1.",
)
WRONG_LAYOUT = error(
    "wrong-layout",
    "records are for another trainer",
    "Convert for this one: labelmill convert PATH -o OUTPUT --trainer NAME.",
)
RECORDS_COMPRESSED = error(
    "records-compressed",
    "record file is compressed",
    "Convert again: labelmill convert PATH -o OUTPUT writes plain records.",
)
RECORD_KEYS = error(
    "record-keys",
    "a key is absent or of the wrong type",
    "Convert again: labelmill convert PATH -o OUTPUT --trainer NAME writes every key.",
)
RECORD_INDEX = error(
    "record-index",
    "idx- file is absent or stale",
    "Convert again: labelmill convert PATH -o OUTPUT --trainer NAME writes the index files.",
)
TENSORFLOW_REJECTS = error(
    "tensorflow-rejects",
    "TensorFlow cannot decode a record",
    "Replace the image, or convert again: labelmill convert PATH -o OUTPUT.",
)
IMAGE_PATH = error(
    "image-path",
    "the trainer cannot open an image",
    "frame/id must be relative to image_directory_path, without an extension. labelmill "
    "convert PATH -o OUTPUT --trainer NAME --images DIR writes records and a spec that agree.",
)
TOO_FEW_SHARDS = error(
    "too-few-shards",
    "too few training files for the GPUs",
    "Shard again: labelmill convert PATH -o OUTPUT --shards 8.",
)

# The spec.
NUM_CLASSES = error("num-classes", "num_classes does not fit the ids", "Correct num_classes.")
EXTENSION_DOT = error(
    "extension-dot",
    "image_extension has a dot",
    "Write it without the dot in the training spec; only the conversion spec has one.",
)
INPUT_SIZE = error(
    "input-size", "the input size does not suit the network", "Correct the size in the spec."
)
SPEC_PATTERN = error(
    "spec-pattern",
    "a file pattern matches the wrong files",
    "Correct the pattern, or say where the container's folders are with --mount LOCAL:PATH.",
)
SPEC_VALUE = error("spec-value", "a value of the spec does not fit the data", "Correct the value.")
CLASS_MAPPING = error(
    "class-mapping",
    "the class mapping does not fit the data",
    "Give each class name in the records a key, spelled and cased as there.",
)
VAL_JSON = error(
    "val-json",
    "the validation JSON does not fit the records",
    "Use the JSON that was written with the records: labelmill convert PATH -o OUTPUT writes both.",
)
ANCHOR_GROUPS = error(
    "anchor-groups",
    "anchor groups do not suit the architecture",
    "Compute them: labelmill anchors PATH --size WxH, with --count 6 for a tiny model.",
)
ANCHOR_FIT = warning(
    "anchor-fit",
    "anchors fit the boxes badly",
    "Compute them for the input size: labelmill anchors PATH --size WxH.",
)
OBJECTS_IGNORED = warning(
    "objects-ignored", "the trainer will pass over objects", "Change the spec to train on them."
)
PATH_UNVERIFIED = warning(
    "path-unverified",
    "a path of the spec could not be checked",
    "Say where the container's folders are with --mount LOCAL:PATH.",
)
ADVICE = info(
    "advice",
    "advice (a rule of thumb, not a fault in the data)",
    "Try it if training fails although the data is sound.",
)

# An export of labelmill's.
EXPORT_UNFINISHED = error(
    "export-unfinished",
    "the export is unfinished",
    "Run the same labelmill convert again to finish it.",
)
EXPORT_CHANGED = error(
    "export-changed",
    "a file differs from the manifest",
    "Copy the export again, or run labelmill convert again with --fresh.",
)

# The dataset's health.
CLASS_IMBALANCE = info(
    "class-imbalance",
    "classes are out of balance",
    "Label more of the rare classes, or weight them in the loss.",
)
DUPLICATE_IMAGE = warning("duplicate-image", "identical images in one split", "Remove the copies.")
SPLIT_LEAK = warning(
    "split-leak", "identical images in two splits", "Remove the copies from all splits but one."
)
DUPLICATE_BOX = warning("duplicate-box", "an object is labelled twice", "Delete one of the two.")
TINY_BOX = warning(
    "tiny-box",
    "box only a few pixels across",
    "Delete it if it is a stray click, or train at a higher resolution.",
)

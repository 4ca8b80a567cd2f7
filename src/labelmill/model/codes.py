"""Every finding that reading and converting can give. docs/findings.md lists them."""

from labelmill.model.findings import FindingType

# The run cannot succeed.
NO_ANNOTATIONS = FindingType(
    "no-annotations",
    "error",
    "fatal",
    "no annotations found",
    "Point at the folder, file or zip that holds the annotations, or name the format with --from.",
)
SOURCE_INVALID = FindingType(
    "source-invalid",
    "error",
    "fatal",
    "annotation file cannot be read",
    "Correct the file or export it again.",
)
CLEAR_CROWDS = "Set iscrowd to 0 on single objects."
NOTHING_TO_WRITE = FindingType(
    "nothing-to-write",
    "error",
    "fatal",
    "nothing to write",
    "Correct the faults listed with this one, and check --images and --classes.",
)
TOO_MANY_ERRORS = FindingType(
    "too-many-errors",
    "error",
    "fatal",
    "error budget exceeded",
    "Correct the faults listed with this one, or raise --max-errors to leave them out.",
)
MASKS_MISSING = FindingType(
    "masks-missing",
    "error",
    "fatal",
    "masks are needed but missing",
    "Export the labels with masks (COCO polygons or RLE, VOC instance PNGs), or choose "
    "--missing-masks box or drop.",
)

# Counted against the error budget.
FILE_INVALID = FindingType(
    "file-invalid",
    "error",
    "rejected",
    "annotation file rejected",
    "Correct the file or export it again.",
)
ANNOTATION_INVALID = FindingType(
    "annotation-invalid",
    "error",
    "rejected",
    "annotation rejected",
    "Correct or delete the annotation.",
)
DANGLING_REFERENCE = FindingType(
    "dangling-reference",
    "error",
    "rejected",
    "annotation refers to an unknown id",
    "Add the image or category, or delete the annotation.",
)
IMAGE_ID_CLASH = FindingType(
    "image-id-clash",
    "error",
    "rejected",
    "one image id for two files",
    "Give each image its own id.",
)
IMAGE_MISSING = FindingType(
    "image-missing",
    "error",
    "rejected",
    "image not found",
    "Restore the image, correct its name, or name the image folder with --images.",
)
IMAGE_AMBIGUOUS = FindingType(
    "image-ambiguous",
    "error",
    "rejected",
    "several images fit",
    "Name the image folder with --images, or remove the extra copy.",
)
IMAGE_UNREADABLE = FindingType(
    "image-unreadable",
    "error",
    "rejected",
    "image cannot be opened",
    "Check that the file is there and that you may read it.",
)
IMAGE_INVALID = FindingType(
    "image-invalid",
    "error",
    "rejected",
    "image rejected",
    "Replace the image with a sound copy, or remove it with its labels.",
)
MASK_INVALID = FindingType(
    "mask-invalid", "error", "rejected", "mask rejected", "Correct the mask or export it again."
)

# Left out.
BOX_EMPTY = FindingType(
    "box-empty",
    "warning",
    "left-out",
    "box without area dropped",
    "Draw the box again or delete it.",
)
IMAGE_REPEATED = FindingType(
    "image-repeated",
    "warning",
    "left-out",
    "image listed twice, written once",
    "List each image once.",
)
IMAGE_UNLABELLED = FindingType(
    "image-unlabelled",
    "warning",
    "left-out",
    "image without a label file left out",
    "Add a label file with no objects to keep it as a background image.",
)
MASK_DROPPED = FindingType(
    "mask-dropped",
    "warning",
    "left-out",
    "object without a mask dropped",
    "Draw the mask, or keep the object with --missing-masks box.",
)
CLASS_EXCLUDED = FindingType(
    "class-excluded",
    "info",
    "left-out",
    "object outside --classes left out",
    "Add the class to --classes to keep it.",
)
IMAGE_EMPTY = FindingType(
    "image-empty",
    "info",
    "left-out",
    "image without objects left out",
    "Leave out --drop-empty to keep it.",
)
STEP_DROPPED = FindingType(
    "step-dropped",
    "info",
    "left-out",
    "dropped by a step of the pipeline",
    "Change the step to keep them.",
)

# Repaired.
BOX_SWAPPED = FindingType(
    "box-swapped",
    "warning",
    "repaired",
    "box corners swapped",
    "Store the smaller coordinate first.",
)
BOX_CLIPPED = FindingType(
    "box-clipped",
    "warning",
    "repaired",
    "box clipped to the image",
    "Keep boxes inside the image. If many overshoot, check that the images were not resized after"
    " labelling.",
)
BOX_DERIVED = FindingType(
    "box-derived",
    "warning",
    "repaired",
    "box taken from the outline",
    "Store a box with each object.",
)
RING_INVALID = FindingType(
    "ring-invalid",
    "warning",
    "repaired",
    "broken polygon ring dropped",
    "Draw the polygon again with at least three points.",
)
MASK_FILLED = FindingType(
    "mask-filled",
    "warning",
    "repaired",
    "missing mask filled from the box",
    "Draw the mask, or choose --missing-masks drop or fail.",
)
SIZE_WRONG = FindingType(
    "size-wrong",
    "warning",
    "repaired",
    "image size taken from the image",
    "Correct the declared size. If the image was resized after labelling, scale the labels too.",
)
EXIF_ROTATED = FindingType(
    "exif-rotated",
    "warning",
    "repaired",
    "image turned upright",
    "If the labels were drawn on the stored pixels, use --exif stored.",
)
EXIF_IGNORED = FindingType(
    "exif-ignored",
    "warning",
    "repaired",
    "EXIF rotation ignored",
    "If the labels were drawn on the upright picture, use --exif upright.",
)
IMAGE_TRANSCODED = FindingType(
    "image-transcoded",
    "warning",
    "repaired",
    "image transcoded",
    "Save it as an ordinary JPEG or PNG to have it copied unchanged.",
)
ENCODING_GUESSED = FindingType(
    "encoding-guessed",
    "warning",
    "repaired",
    "text read as Windows-1252",
    "Save the file as UTF-8.",
)
SPLIT_OVERLAP = FindingType(
    "split-overlap",
    "warning",
    "repaired",
    "image in two splits, written once",
    "List each image in one split.",
)
SPLIT_UNLISTED = FindingType(
    "split-unlisted",
    "warning",
    "repaired",
    "image in no split list, put in train",
    "Add it to a list, or divide anew with --val-split.",
)

# Noted.
MASK_BOX_MISMATCH = FindingType(
    "mask-box-mismatch",
    "warning",
    "noted",
    "mask and box disagree",
    "Check the box's form: COCO's is [x, y, width, height].",
)
MASKS_FEW = FindingType(
    "masks-few",
    "warning",
    "noted",
    "too few masks, none written",
    "Use --missing-masks box or drop with --masks require to write them anyway.",
)
FILENAME_MISMATCH = FindingType(
    "filename-mismatch",
    "warning",
    "noted",
    "file name and <filename> find different images",
    "Correct <filename>, or rename the XML file.",
)
SPLIT_UNKNOWN_IMAGE = FindingType(
    "split-unknown-image",
    "warning",
    "noted",
    "split list names an image that has no labels",
    "Add the labels, or remove the line.",
)
SPLIT_MISSING = FindingType(
    "split-missing",
    "warning",
    "noted",
    "a split is empty",
    "Divide the images anew with --val-split 20%.",
)
SPLIT_MOVED = FindingType(
    "split-moved",
    "warning",
    "noted",
    "images changed split",
    "A model trained on the earlier export has seen some of them: train it anew.",
)
MAP_UNUSED = FindingType(
    "map-unused",
    "warning",
    "noted",
    "--map names a class that is not there",
    "Check its spelling and letter case.",
)
SOURCE_ID = FindingType(
    "source-id",
    "warning",
    "noted",
    "source_id is not safe for the trainer",
    "Convert with labelmill, and keep to 16,777,216 images an export.",
)
TOO_MANY_OBJECTS = FindingType(
    "too-many-objects",
    "warning",
    "noted",
    "more objects than the trainer's default limit",
    "Use the limit in the emitted spec.",
)
FOREIGN_FILES = FindingType(
    "foreign-files",
    "warning",
    "noted",
    "other files match the trainer's pattern",
    "Move them out of the output folder.",
)
FILE_SKIPPED = FindingType(
    "file-skipped",
    "warning",
    "noted",
    "file skipped",
    "Rename or remove the file if it belongs to the dataset.",
)
OTHER_FILE = FindingType(
    "other-file",
    "info",
    "noted",
    "not a detection file, skipped",
    "Nothing to do, unless it should hold labels.",
)
IDS_RENUMBERED = FindingType(
    "ids-renumbered",
    "info",
    "noted",
    "classes numbered anew from 1",
    "Fix the ids with --label-map.",
)
NOT_CARRIED = FindingType(
    "not-carried",
    "info",
    "noted",
    "not held by the output format",
    "Keep the source if you need it.",
)

# Records as a source.
CORRUPT_RECORD = FindingType(
    "corrupt-record", "error", "rejected", "record file damaged", "Copy or export the file again."
)
RECORD_INVALID = FindingType(
    "record-invalid",
    "error",
    "rejected",
    "record rejected",
    "Correct the program that wrote the records.",
)
LABELS_MISSING = FindingType(
    "labels-missing",
    "error",
    "rejected",
    "boxes without class labels",
    "Convert again from the annotations, so that every box has its class.",
)
NO_IMAGE_DATA = FindingType(
    "no-image-data",
    "error",
    "rejected",
    "records hold no image data",
    "Name the image folder with --images, or export again with the images.",
)
CLASS_UNNAMED = FindingType(
    "class-unnamed",
    "warning",
    "noted",
    "class has only a number",
    "Give the names with --label-map, or rename it with --map.",
)
LABEL_CONFLICT = FindingType(
    "label-conflict",
    "warning",
    "noted",
    "class text and label map disagree",
    "Use the label map that was written with these records.",
)

# What a format or a trainer demands.
CLASS_RENAMED = FindingType(
    "class-renamed",
    "warning",
    "repaired",
    "class renamed for the output format",
    "Choose the name yourself with --map.",
)
SIMILAR_NAMES = FindingType(
    "similar-names",
    "warning",
    "noted",
    "class names are nearly the same",
    "Merge or rename them with --map OLD=NEW.",
)
CLASS_ABSENT = FindingType(
    "class-absent",
    "warning",
    "noted",
    "a class is absent from a split",
    "Label more of it, or divide the images anew with --val-split 20%.",
)
MIXED_IMAGE_SIZES = FindingType(
    "mixed-image-sizes",
    "warning",
    "repaired",
    "images differ in size",
    "Choose the size with --resize WxH, and add --letterbox to keep shapes.",
)
IMAGES_COPIED = FindingType(
    "images-copied",
    "info",
    "noted",
    "images copied into the output",
    "Nothing to do: the emitted spec points at the copies.",
)

# Standing in for TAO's dataset_convert.
SPEC_ADJUSTED = FindingType(
    "spec-adjusted",
    "warning",
    "noted",
    "note on the conversion spec",
    "Train with the emitted spec, which allows for it.",
)
SAMPLE_SKIPPED = FindingType(
    "sample-skipped",
    "warning",
    "left-out",
    "image left out by the spec",
    "Change the conversion spec to keep it.",
)
SAMPLE_REPEATED = FindingType(
    "sample-repeated",
    "info",
    "noted",
    "image repeated by the sample modifiers",
    "Set num_duplicates to 0 to write each image once.",
)

# Labelling tools.
EXPORT_SHRUNK = FindingType(
    "export-shrunk",
    "error",
    "fatal",
    "the export would lose over half its data",
    "Look for deleted or reopened work in the tool. If it is meant, sync once with --allow-shrink.",
)
FETCH_FAILED = FindingType(
    "fetch-failed",
    "warning",
    "noted",
    "image could not be fetched",
    "Restore it in the tool's storage; the next sync tries again.",
)
TASK_UNLABELLED = FindingType(
    "task-unlabelled",
    "info",
    "left-out",
    "task without an annotation left out",
    "Submit an empty annotation to keep it as a background image.",
)
SEVERAL_ANNOTATIONS = FindingType(
    "several-annotations",
    "info",
    "noted",
    "task has several annotations",
    "Mark one as the ground truth to choose it.",
)

"""Every type of finding. docs/findings.md lists them."""

from functools import partial

from labelmill.model.findings import FINDING_TYPES, FindingType, error, info, warning

_fatal = partial(FindingType, "error", "fatal")
_rejected = partial(FindingType, "error", "rejected")
_lossy = partial(FindingType, "warning", "lossy")
_asked = partial(FindingType, "info", "asked")
_exact = partial(FindingType, "warning", "exact")

# The run cannot succeed.
NO_ANNOTATIONS = _fatal(
    "no-annotations",
    "no annotations found",
    "Point at the folder, file or archive that holds the annotations, or name the format with "
    "--from.",
)
SOURCE_INVALID = _fatal(
    "source-invalid", "annotation file cannot be read", "Correct the file or export it again."
)
CLEAR_CROWDS = "Set iscrowd to 0 on single objects, or give --crowds objects."
NOTHING_TO_WRITE = _fatal(
    "nothing-to-write",
    "nothing to write",
    "Correct the faults listed with this one, and check --images and --classes.",
)
TOO_MANY_ERRORS = _fatal(
    "too-many-errors",
    "error budget exceeded",
    "Correct the faults listed with this one, or raise --max-errors to leave them out.",
)
MASKS_MISSING = _fatal(
    "masks-missing",
    "masks are needed but missing",
    "Export the labels with masks (COCO polygons or RLE, VOC instance PNGs), or choose "
    "--missing-masks box or drop.",
    check_title="objects without a mask",
)

# The labels are wrong throughout, and the cure would be a guess.
BOXES_ARE_CORNERS = _fatal(
    "boxes-are-corners",
    "boxes hold two corners where a size is expected",
    "For COCO's bbox, give --boxes xyxy to read corners, or --boxes xywh if they are sizes after "
    "all. In another format, correct the labels.",
)
BOXES_ARE_SIZES = _fatal(
    "boxes-are-sizes",
    "boxes hold a size where a second corner is expected",
    "Correct the labels, or give --boxes from-masks. If the corners are only in reverse, give "
    "--boxes xyxy.",
)
AXES_SWAPPED = _fatal(
    "axes-swapped",
    "x and y seem to be swapped",
    "Correct the labels, or turn the images back. If the boxes are right, give --boxes xywh.",
)
BOXES_OFF_MASKS = _fatal(
    "boxes-off-masks",
    "most boxes disagree with their masks",
    "Give --boxes from-masks to trust the masks, or --boxes xywh to keep the boxes.",
)
BOXES_OUTSIDE = _fatal(
    "boxes-outside",
    "most boxes lie largely outside their images",
    "Check whether the images were resized or cropped after labelling. If the objects do reach "
    "that far, give --boxes xywh to clip them.",
)
IMAGES_RESIZED = _fatal(
    "images-resized",
    "images are not the size that their labels declare",
    "Give --declared-size scale if they were resized after labelling, or --declared-size ignore if "
    "the labels fit them as they are.",
)
IMAGES_FLAT = _fatal(
    "images-flat",
    "16-bit images would decode as flat pictures",
    "Give --stretch to spread each image's own range over 8 bits.",
)
SOURCE_INCOMPLETE = _fatal(
    "source-incomplete",
    "part of the source cannot be reached",
    "Restore or remove the link or folder, or give --max-errors a count to go on without it.",
)
# Each of these explains the losses that follow from it.
MISREADINGS = (
    BOXES_ARE_CORNERS,
    BOXES_ARE_SIZES,
    AXES_SWAPPED,
    BOXES_OFF_MASKS,
    BOXES_OUTSIDE,
    IMAGES_RESIZED,
    IMAGES_FLAT,
)
LOSS_TOO_LARGE = _fatal(
    "loss-too-large",
    "too many labels would be lost or invented",
    "Correct the labels, or accept the loss with --allow-loss.",
)

READING_UNCLEAR = _fatal(
    "reading-unclear", "the labels can be read in several ways", "Choose one with --reading."
)
SCORES_LOW = _fatal(
    "scores-low",
    "predictions with low scores would become labels",
    "Give --min-score S to leave out those that score less, or --min-score 0 to keep all.",
)
LABELS_DIFFER = _fatal(
    "labels-differ",
    "two sets of labels disagree",
    "Choose one with --annotations or --from, or remove the other.",
)

# Counted against the error budget.
KEYPOINTS_INVALID = _rejected(
    "keypoints-invalid", "keypoints rejected", "Give each of the class's points x, y and a flag."
)
LABELS_CONFLICT = _rejected(
    "labels-conflict",
    "one image file has two sets of labels",
    "Give each image a name of its own, and export again; or keep only the labels that fit.",
)
FILE_INVALID = _rejected(
    "file-invalid",
    "annotation file rejected",
    "Correct the file or export it again.",
    check_title="annotation file cannot be used",
)
ANNOTATION_INVALID = _rejected(
    "annotation-invalid",
    "annotation rejected",
    "Correct or delete the annotation.",
    check_title="annotation cannot be used",
)
IMAGE_INCOMPLETE = _rejected(
    "image-incomplete",
    "image with a rejected annotation left out",
    "Correct the annotation. Without it, the image would teach that object as background.",
)
DANGLING_REFERENCE = _rejected(
    "dangling-reference",
    "annotation refers to an unknown id",
    "Add the image or category, or delete the annotation.",
)
IMAGE_ID_CLASH = _rejected(
    "image-id-clash", "one image id for two files", "Give each image its own id."
)
IMAGE_MISSING = _rejected(
    "image-missing",
    "image not found",
    "Restore the image, correct its name, or name the image folder with --images.",
    consequence="converters and trainers stop on it",
)
IMAGE_AMBIGUOUS = _rejected(
    "image-ambiguous",
    "several images fit",
    "Name the image folder with --images, or remove the extra copy.",
)
IMAGE_UNREADABLE = _rejected(
    "image-unreadable",
    "image cannot be opened",
    "Check that the file is there and that you may read it.",
)
IMAGE_INVALID = _rejected(
    "image-invalid",
    "image rejected",
    "Replace the image with a sound copy, or remove it with its labels.",
    check_title="image cannot be decoded",
    consequence="training stops when it gets there",
)
MASK_INVALID = _rejected(
    "mask-invalid",
    "mask rejected",
    "Correct the mask or export it again.",
    check_title="mask cannot be used",
    consequence="the mask head learns from the wrong pixels, or fails",
)

# Left out.
BOX_EMPTY = _lossy(
    "box-empty",
    "box without area dropped",
    "Draw the box again or delete it.",
    check_title="box without area",
    consequence="trainers drop it, or take the logarithm of zero",
)
IMAGE_EMPTIED = warning(
    "image-emptied",
    "image without a usable box left out",
    "Draw its boxes again, or delete them to keep it as a background image.",
)
KEYPOINTS_DROPPED = _lossy(
    "keypoints-dropped",
    "keypoints not written",
    "YOLO's rows are of one kind. Choose an output that holds both, such as --to coco.",
)
IMAGE_REPEATED = _exact(
    "image-repeated",
    "image listed twice, written once",
    "List each image once.",
    check_title="image listed twice",
)
IMAGE_UNLABELLED = warning(
    "image-unlabelled",
    "image without a label file left out",
    "Add a label file with no objects to keep it as a background image.",
    check_title="image without a label file",
)
IMAGE_UNSEEN = warning(
    "image-unseen",
    "image that nobody labelled left out",
    "Label it, or list it without objects to keep it as a background image.",
    check_title="image that nobody labelled",
)
MASK_DROPPED = FindingType(
    "warning",
    "asked",
    "mask-dropped",
    "object without a mask dropped",
    "Draw the mask, or keep the object with --missing-masks box.",
)
CLASS_EXCLUDED = _asked(
    "class-excluded", "object outside --classes left out", "Add the class to --classes to keep it."
)
IMAGE_EMPTY = _asked(
    "image-empty", "image without objects left out", "Leave out --drop-empty to keep it."
)
STEP_DROPPED = _asked(
    "step-dropped", "dropped by a step of the pipeline", "Change the step to keep them."
)

OBJECT_IGNORED = _asked(
    "object-ignored",
    "object marked as ignored or deleted left out",
    "Clear the mark to train on it.",
)
CROWD_DROPPED = FindingType(
    "info",
    "lossy",
    "crowd-dropped",
    "crowd left out",
    "Give --crowds objects to keep it as an object.",
)
BOX_SMALL = _asked("box-small", "object under --min-box left out", "Lower --min-box to keep it.")
SCORE_DROPPED = _asked(
    "score-dropped", "prediction under --min-score left out", "Lower --min-score to keep it."
)
DIFFICULT_DROPPED = _asked(
    "difficult-dropped", "difficult object left out", "Leave out --drop-difficult to keep it."
)
IMAGE_EXCLUDED = _asked("image-excluded", "image left out by --exclude", "Take it off the list.")
DUPLICATE_DROPPED = _asked(
    "duplicate-dropped", "copy of an image left out", "Leave out --dedupe to keep it."
)
IMAGE_UNSAMPLED = _asked("image-unsampled", "image outside the sample", "Raise --sample.")
BACKGROUND_CAPPED = _asked(
    "background-capped", "image without objects left out", "Raise --max-background to keep it."
)
SLIVER_DROPPED = _asked(
    "sliver-dropped", "sliver of an object left out of a tile", "Raise --overlap to cut fewer."
)
SPECK_DROPPED = warning(
    "speck-dropped",
    "speck in a mask is no object",
    "If it is an object, give it a number or a file of its own.",
)
IMAGE_UNSEGMENTED = _asked(
    "image-unsegmented",
    "image without a class mask left out",
    "Give it a class mask, or a mask for each object.",
)

# Repaired.
KEYPOINT_OUTSIDE = _lossy(
    "keypoint-outside",
    "keypoint outside the image made unlabelled",
    "Move it inside, or mark it as not labelled.",
    check_title="keypoint lies outside the image",
)
BOX_NORMALISED = _exact(
    "box-normalised",
    "fractions of the image scaled to pixels",
    "Store coordinates in pixels.",
    check_title="coordinates are fractions of the image",
    consequence="a converter that expects pixels makes them under a pixel wide",
)
MASK_REASSIGNED = _exact(
    "mask-reassigned",
    "mask given to the object whose box it lies in",
    "Number the masks in the order of the objects.",
    check_title="masks are not in the order of the objects",
)
RECORDS_JOINED = _exact(
    "records-joined",
    "records of one image joined",
    "Write all of an image's objects in one record.",
    check_title="one image is spread over several records",
    consequence="each record teaches the others' objects as background",
)
LABELS_JOINED = _exact(
    "labels-joined", "labels of one image in several files joined", "Keep them in one file."
)
BOX_SWAPPED = _exact(
    "box-swapped",
    "box corners swapped",
    "Store the smaller coordinate first.",
    check_title="box corners in reverse",
    consequence="a negative size gives NaN loss",
)
BOX_CLIPPED = _exact(
    "box-clipped",
    "box clipped to the image",
    "Keep boxes inside the image. If many overshoot, check that the images were not resized "
    "after labelling.",
    check_title="box crosses the edge of the image",
    consequence="most trainers clip it, but DALI's crop aborts",
)
BOX_DERIVED = _exact(
    "box-derived",
    "box taken from the outline",
    "Store a box with each object.",
    check_title="object has an outline but no box",
)
RING_INVALID = _lossy(
    "ring-invalid",
    "broken polygon ring dropped",
    "Draw the polygon again with at least three points.",
    check_title="broken polygon ring",
    consequence="pycocotools fails on it",
)
MASK_FILLED = _lossy(
    "mask-filled",
    "missing mask filled from the box",
    "Draw the mask, or choose --missing-masks drop or fail.",
)
SIZE_WRONG = _lossy(
    "size-wrong",
    "image size taken from the image",
    "Correct the declared size. If the image was resized after labelling, scale the labels too.",
    check_title="declared image size is wrong",
    consequence="boxes are scaled by the wrong size",
)
EXIF_ROTATED = _exact(
    "exif-rotated",
    "image turned upright",
    "If the labels were drawn on the stored pixels, use --exif stored.",
    check_title="labels assume an EXIF rotation",
    consequence="TensorFlow ignores the tag, so boxes may miss their objects",
)
EXIF_IGNORED = _exact(
    "exif-ignored",
    "EXIF rotation ignored",
    "If the labels were drawn on the upright picture, use --exif upright.",
    check_title="image has an EXIF rotation",
)
IMAGE_TRANSCODED = _exact(
    "image-transcoded",
    "image transcoded",
    "Save it as an ordinary JPEG or PNG to have it copied unchanged.",
    check_title="image is not an ordinary JPEG or PNG",
    consequence="a trainer may refuse it as it is",
)
IMAGE_16_BIT = _exact(
    "image-16-bit",
    "16-bit image brought to 8 bits",
    "Save it with 8 bits, or give --keep-16-bit if your loader scales it.",
    check_title="16-bit grey image",
    consequence="a loader that uses Pillow clips it to white",
)
PNG_CHUNK_BAD = _exact(
    "png-chunk-bad",
    "damaged or huge PNG metadata dropped",
    "Save the image again without its metadata.",
    check_title="PNG has damaged or huge metadata",
    consequence="a loader that uses Pillow stops at it, or leaves it out",
)
JPEG_TRAILER = _exact(
    "jpeg-trailer",
    "JPEG cut at its end marker",
    "Remove the bytes after the end marker.",
    check_title="bytes follow a JPEG's end marker",
    consequence="Ultralytics overwrites the file, or leaves it out if it may not",
)
ENCODING_GUESSED = _exact(
    "encoding-guessed", "text read as Windows-1252", "Save the file as UTF-8."
)
SPLIT_OVERLAP = _exact(
    "split-overlap",
    "image in two splits, written once",
    "List each image in one split.",
    check_title="image in two splits",
    consequence="evaluation then flatters the model",
)
SPLIT_UNLISTED = _exact(
    "split-unlisted",
    "image in no split list, put in train",
    "Add it to a list, or divide anew with --val-split.",
    check_title="image in no split list",
)

# Noted.
IMAGE_FLAT = _lossy("image-flat", "16-bit image decodes as a flat picture", IMAGES_FLAT.hint)
IMAGE_SMALL = warning(
    "image-small",
    "Ultralytics leaves out an image with a side under 10 pixels",
    "Enlarge it with --resize, or leave it out with --exclude.",
)
READING_CHOSEN = info(
    "reading-chosen", "labels read in an unusual way", "Choose another with --reading."
)
CLASSES_MERGED = warning(
    "classes-merged", "two classes have one name", "Give each class a name of its own."
)
MANY_CROWDS = _lossy(
    "many-crowds",
    "most objects are crowds",
    "If they are single objects, give --crowds objects; if not, --crowds keep.",
)
EXCLUDE_UNUSED = warning(
    "exclude-unused", "--exclude names an image that is not there", "Check its spelling."
)
NEAR_DUPLICATE = warning(
    "near-duplicate",
    "nearly the same picture twice",
    "List the unwanted ones in a file, and run {convert} --exclude FILE.",
)
CROWDS_UNKNOWN = warning(
    "crowds-unknown",
    "CVAT's file does not tell crowds from brush masks",
    "Give --crowds objects if all are single objects, or --crowds keep if all are crowds. For a "
    "mix, use sync.",
)
CATEGORY_UNUSED = info(
    "category-unused",
    "skeleton, tag or parent category is no class",
    "CVAT's COCO leaves skeletons out, so an image with nothing else looks like background; "
    "--drop-empty leaves those out.",
)
SHAPES_MERGED = _lossy(
    "shapes-merged",
    "grouped shapes arrive as one object",
    "Ungroup them in CVAT, which gives a group one box and the label of its largest member.",
)
SHAPES_LOST = _lossy(
    "shapes-lost",
    "shapes that CVAT's export leaves out",
    "An image with nothing else looks like background; --drop-empty leaves those out.",
)
JOB_REPEATS = warning(
    "job-repeats", "job repeats the frames of other jobs", "List annotation jobs, or their task."
)
TRAINER_ASSUMED = info(
    "trainer-assumed", "no trainer was named", "Name it with --trainer if it is another."
)
SEED_UNUSED = warning(
    "seed-unused",
    "--seed has no effect",
    "Give --val-split to draw a split, and --fresh to redraw.",
)
OUTPUT_PATH = warning(
    "output-path",
    "the output's path does not suit a file pattern",
    "Choose a path without a comma or backslash, or give the trainer another with --mount.",
)
LINK_BROKEN = warning(
    "link-broken", "link leads nowhere", "Restore what it points to, or remove it."
)
EXPORT_NESTED = info(
    "export-nested", "an export inside the source is not read", "Name it as a source to read it."
)
MASK_BOX_MISMATCH = _lossy(
    "mask-box-mismatch",
    "mask and box disagree",
    "Check the box's form: COCO's is [x, y, width, height].",
    consequence="masks are cropped to their boxes, so the rest is lost",
)
MASKS_FEW = _lossy(
    "masks-few",
    "masks not written",
    "Use --missing-masks box or drop with --masks require to write them anyway.",
)
FILENAME_MISMATCH = warning(
    "filename-mismatch",
    "file name and <filename> find different images",
    "Correct <filename>, or rename the XML file.",
)
SPLIT_UNKNOWN_IMAGE = warning(
    "split-unknown-image",
    "split list names an image that has no labels",
    "Add the labels, or remove the line.",
)
SPLIT_MISSING = warning(
    "split-missing", "a split is empty", "Divide the images anew with --val-split 20%."
)
SPLIT_MOVED = warning(
    "split-moved",
    "images changed split",
    "A model trained on the earlier export has seen some of them: train it anew.",
)
NOT_AS_RECORDED = warning(
    "not-as-recorded",
    "the export differs from the one that job.yaml describes",
    "To get the same records, give the source that it was made from, and an empty output folder.",
)
NAME_TAKEN = warning(
    "name-taken",
    "a file of yours has a name that exports use",
    "Move it out of the output folder, and the export's own file gets its usual name.",
)
PREDICTIONS_HELD_OUT = warning(
    "predictions-held-out",
    "a held-out split has predicted labels",
    "Its score measures agreement with the model that made them. Add a source of labelled images.",
)
PREDICTIONS_IN_TRAIN = info(
    "predictions-in-train",
    "predicted labels stay in train",
    "Val and test are drawn from the labelled images alone.",
)
PREDICTION_DROPPED = info(
    "prediction-dropped",
    "predicted copy of a labelled image left out",
    "The labelled image is written. In train, a copy of a held-out one would flatter the model.",
)
IMAGE_UNPREDICTED = info(
    "image-unpredicted",
    "image without predictions left out",
    "The model may have missed its objects, or never seen it. Label it to make it background.",
)
MAP_UNUSED = warning(
    "map-unused", "--map names a class that is not there", "Check its spelling and letter case."
)
SOURCE_ID = warning(
    "source-id",
    "source_id is not safe for the trainer",
    "Convert with labelmill, and keep to 16,777,216 images an export.",
)
TOO_MANY_OBJECTS = warning(
    "too-many-objects",
    "more objects than the trainer's default limit",
    "Use the limit in the emitted spec.",
)
FOREIGN_FILES = _fatal(
    "foreign-files",
    "the trainer would read other files in the output",
    "Move them out of the output folder, or convert into another.",
)
FILE_SKIPPED = warning(
    "file-skipped", "file skipped", "Rename or remove the file if it belongs to the dataset."
)
OTHER_FILE = info(
    "other-file", "not a detection file, skipped", "Nothing to do, unless it should hold labels."
)
IDS_RENUMBERED = info(
    "ids-renumbered", "classes numbered anew from 1", "To choose the ids, give --label-map."
)
NOT_CARRIED = info(
    "not-carried", "not held by the output format", "Keep the source if you need it."
)

# Records as a source.
CORRUPT_RECORD = _rejected(
    "corrupt-record",
    "record file damaged",
    "Copy or export the file again.",
    consequence="training stops there with a DataLossError",
)
RECORD_INVALID = _rejected(
    "record-invalid",
    "record rejected",
    "Correct the program that wrote the records.",
    check_title="record cannot be used",
    consequence="the input pipeline fails on it",
)
LABELS_MISSING = _rejected(
    "labels-missing",
    "boxes without class labels",
    "Convert again from the annotations, so that every box has its class.",
    consequence='Mask R-CNN stops with "params is empty"',
)
NO_IMAGE_DATA = _rejected(
    "no-image-data",
    "records hold no image data",
    "Name the image folder with --images, or export again with the images.",
)
CLASS_UNNAMED = warning(
    "class-unnamed",
    "class has only a number",
    "Give the names with --label-map, or rename it with --map.",
)
LABEL_CONFLICT = warning(
    "label-conflict",
    "class text and label map disagree",
    "Use the label map that was written with these records.",
)

# What a format or a trainer demands.
CLASS_MAPPING = error(
    "class-mapping",
    "the class mapping does not fit the data",
    "Give each class name in the records a key, spelled and cased as there.",
)
SPLIT_LEAK = warning(
    "split-leak",
    "copies of one image in two splits",
    "Remove the copies from all splits but one, or draw the splits anew: --val-split 20%.",
)
CLASS_RENAMED = _exact(
    "class-renamed", "class renamed for the output format", "Choose the name yourself with --map."
)
SIMILAR_NAMES = warning(
    "similar-names", "class names are nearly the same", "Merge or rename them with --map OLD=NEW."
)
CLASS_ABSENT = warning(
    "class-absent",
    "a class is absent from a split",
    "Label more of it, or divide the images anew with --val-split 20%.",
)
CLASS_THIN = warning(
    "class-thin",
    "a class is nearly absent from val",
    "Related images stay in one split, so label the class in more scenes.",
)
MIXED_IMAGE_SIZES = _exact(
    "mixed-image-sizes",
    "images differ in size",
    "Choose the size with --resize WxH, and add --letterbox to keep shapes.",
)
IMAGES_COPIED = info(
    "images-copied",
    "images copied into the output",
    "Nothing to do: the emitted spec points at the copies.",
)

# Standing in for TAO's dataset_convert.
SPEC_ADJUSTED = warning(
    "spec-adjusted",
    "note on the conversion spec",
    "Train with the emitted spec, which allows for it.",
)
SAMPLE_SKIPPED = FindingType(
    "warning",
    "asked",
    "sample-skipped",
    "image left out by the spec",
    "Change the conversion spec to keep it.",
)
SAMPLE_REPEATED = info(
    "sample-repeated",
    "image repeated by the sample modifiers",
    "Set num_duplicates to 0 to write each image once.",
)

# Labelling tools.
EXPORT_SHRUNK = _fatal(
    "export-shrunk",
    "the export would lose over half its data",
    "Look for deleted or reopened work in the tool. If it is meant, sync once with --allow-shrink.",
)
FETCH_FAILED = warning(
    "fetch-failed",
    "image could not be fetched",
    "Restore it in the tool's storage; the next sync tries again.",
)
TASK_UNLABELLED = info(
    "task-unlabelled",
    "task without an annotation left out",
    "Submit an empty annotation to keep it as a background image.",
)
SEVERAL_ANNOTATIONS = info(
    "several-annotations",
    "task has several annotations",
    "Mark one as the ground truth to choose it.",
)

# Only a check gives the rest. It fills in {convert}, {path} and {trainer} in their hints.

# Records.
MASK_VALUES = error(
    "mask-values",
    "masks are not 0 and 1",
    "Convert again: {convert} writes 8-bit masks of 0 and 1.",
)
LABEL_ID_ZERO = error(
    "label-id-zero",
    "class ids start below 1",
    "Convert again: {convert} numbers the classes from 1.",
)
WRONG_LAYOUT = error(
    "wrong-layout",
    "records are for another trainer",
    "Convert for this one: {convert} --trainer {trainer}.",
)
RECORDS_COMPRESSED = error(
    "records-compressed",
    "record file is compressed",
    "Convert again: {convert} writes plain records.",
)
RECORD_KEYS = error(
    "record-keys",
    "a key is absent or of the wrong type",
    "Convert again: {convert} --trainer {trainer} writes every key.",
)
RECORD_INDEX = error(
    "record-index",
    "idx- file is absent or stale",
    "Convert again: {convert} --trainer {trainer} writes the index files.",
)
TENSORFLOW_REJECTS = error(
    "tensorflow-rejects",
    "TensorFlow cannot decode a record",
    "Replace the image, or convert again: {convert}.",
)
IMAGE_PATH = error(
    "image-path",
    "the trainer cannot open an image",
    "frame/id must be relative to image_directory_path, without an extension. "
    "{convert} --trainer {trainer} --images DIR writes records and a spec that agree.",
)
TOO_FEW_SHARDS = error(
    "too-few-shards", "too few training files for the GPUs", "Shard again: {convert} --shards 8."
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
PREDICTIONS_UNUSABLE = error(
    "predictions-unusable",
    "the predictions cannot be compared with the labels",
    "Give --predictions what a model predicted for this data.",
)
SPEC_VALUE = error("spec-value", "a value of the spec does not fit the data", "Correct the value.")
VAL_JSON = error(
    "val-json",
    "the validation JSON does not fit the records",
    "Use the JSON that was written with the records: {convert} writes both.",
)
ANCHOR_GROUPS = error(
    "anchor-groups",
    "anchor groups do not suit the architecture",
    "Compute them: labelmill anchors {path} --size WxH, with --count 6 for a tiny model.",
)
ANCHOR_FIT = warning(
    "anchor-fit",
    "anchors fit the boxes badly",
    "Compute them for the input size: labelmill anchors {path} --size WxH.",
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

# A trainer's own files.
STALE_CACHE = warning(
    "stale-cache",
    "a cache of Ultralytics is older than its files",
    "Delete it. Ultralytics makes it anew.",
)

# The dataset's health.
CLASS_IMBALANCE = info(
    "class-imbalance",
    "classes are out of balance",
    "Label more of the rare classes, or weight them in the loss.",
)
DUPLICATE_IMAGE = warning("duplicate-image", "identical images in one split", "Remove the copies.")
DUPLICATE_BOX = warning("duplicate-box", "an object is labelled twice", "Delete one of the two.")
TINY_BOX = warning(
    "tiny-box",
    "box only a few pixels across",
    "Train at a higher resolution, or leave stray clicks out: {convert} --min-box 3",
)

LOSSY = [kind for kind in FINDING_TYPES.values() if kind.effect == "lossy"]

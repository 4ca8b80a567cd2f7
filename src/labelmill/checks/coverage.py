"""What a check has ruled out, and what it could not look at."""

from collections.abc import Sequence

from labelmill.checks.job import CheckJob
from labelmill.checks.statistics import Statistics
from labelmill.model.findings import Finding
from labelmill.model.text import plural

# With any of these, some of the data never reached the rules.
_UNREAD = ("source-invalid", "file-invalid", "no-annotations", "annotation-invalid")


def ruled_out(job: CheckJob, stats: Statistics, findings: Sequence[Finding]) -> list[str]:
    """A fault is listed only if its rule could have fired, and did not."""
    if not stats.images or _is_partly_unread(findings):
        return []
    spec, trainer = job.spec, job.trainer
    layouts = {layout for file in stats.files for layout in file.layouts}
    found = {finding.code for finding in findings}
    has_pixels = all(image.digest for image in stats.images)
    has_masks = any(item.has_mask for image in stats.images for item in image.objects)
    has_ids = any(file.class_ids for file in stats.files) or (
        not stats.files and any(id is not None for _, id in stats.log.classes)
    )
    # Rules on a spec's files see nothing of those that it fails to name.
    is_placed = found.isdisjoint(("path-unverified", "spec-pattern", "wrong-layout"))
    has_all_masks = has_masks and not (layouts and (job.quick or "masks-missing" in found))
    binarises = spec.binarises_masks or job.is_for("tf-od")
    rules: list[tuple[object, str, str]] = [
        (job.exports, "files changed since the export", "export-changed export-unfinished"),
        (layouts, "damaged or cut record files", "corrupt-record"),
        (layouts, "records with absent keys or uneven lists", "record-invalid record-keys"),
        (layouts and trainer, "records of another trainer's layout", "wrong-layout"),
        (stats.used_tensorflow, "records that TensorFlow cannot decode", "tensorflow-rejects"),
        (
            not layouts,
            "unreadable annotations",
            "file-invalid annotation-invalid dangling-reference source-invalid",
        ),
        (
            has_pixels,
            "missing images" if job.quick else "missing or damaged images",
            "image-path image-transcoded no-image-data tensorflow-rejects",
        ),
        (has_pixels, "wrong image sizes and EXIF rotation", "size-wrong exif-rotated exif-ignored"),
        (True, "objects without a class", "labels-missing"),
        (has_ids, "class ids from 0", "label-id-zero"),
        (True, "empty, reversed or overshooting boxes", "box-empty box-swapped box-clipped"),
        (has_masks and not (layouts and job.quick), "objects without a mask", "masks-missing"),
        (
            has_all_masks,
            "broken masks, or masks away from their boxes",
            "mask-invalid ring-invalid mask-box-mismatch",
        ),
        (
            has_all_masks and layouts and not binarises,
            "mask values other than 0 and 1",
            "mask-values mask-invalid",
        ),
        (
            "C" in layouts and is_placed and not job.is_for("tf-od"),
            "source ids that the trainer cannot parse",
            "source-id",
        ),
        (
            layouts and job.gpus > 1 and is_placed,
            f"too few shards for {plural(job.gpus, 'GPU')}",
            "too-few-shards",
        ),
        ("B" in layouts, "absent or stale idx- files", "record-index records-compressed"),
        (
            "A" in layouts and spec.extension and is_placed and has_pixels,
            "image paths that do not open",
            "image-path extension-dot",
        ),
        (
            layouts and spec.train and is_placed,
            "patterns that match the wrong files",
            "spec-pattern",
        ),
        (
            spec.num_classes is not None and trainer and trainer.layout == "C",
            "too small a num_classes",
            "num-classes",
        ),
        (
            spec.mapping and trainer and trainer.sorts_classes,
            "classes that the mapping loses",
            "class-mapping",
        ),
        (
            layouts and spec.val_json and is_placed,
            "a validation JSON that disagrees",
            "val-json spec-value",
        ),
        (
            spec.size and job.is_for("tao-yolo", "tao-detectnet", "tao-mask-rcnn"),
            "an unfit input size",
            "input-size",
        ),
        (spec.size and spec.anchors, "unfit anchors", "anchor-fit anchor-groups"),
        (trainer and trainer.object_limit, "too many objects in an image", "too-many-objects"),
        (trainer and trainer.needs_one_size, "mixed image sizes", "mixed-image-sizes"),
        (has_pixels, "identical images, in one split or two", "duplicate-image split-leak"),
        (True, "duplicate boxes", "duplicate-box"),
        (True, "near-identical class names", "similar-names class-unnamed"),
    ]
    return [fault for applies, fault, codes in rules if applies and found.isdisjoint(codes.split())]


def not_checked(job: CheckJob, stats: Statistics, findings: Sequence[Finding]) -> list[str]:
    gaps = [
        (
            stats.images and _is_partly_unread(findings),
            "whatever could not be read (correct the errors, and check again)",
        ),
        (job.quick, "the pixels of images and masks (leave out --quick)"),
        (
            stats.files and not (job.quick or stats.used_tensorflow) and stats.images,
            "decoding by TensorFlow (install labelmill's [tensorflow] extra)"
            if job.tensorflow
            else "decoding by TensorFlow (run labelmill check)",
        ),
        (
            not all(image.digest for image in stats.images),
            "images that the records only name (give --images or --spec)",
        ),
        (not job.trainer, "a trainer's needs (give --trainer or --spec)"),
        (job.trainer and not job.has_spec, "the training spec (give --spec)"),
        (
            job.gpus == 1
            and any("C" in file.layouts for file in stats.files)
            and not job.is_for("model-garden"),
            "shards against GPUs (give --gpus)",
        ),
    ]
    return [gap for applies, gap in gaps if applies]


def _is_partly_unread(findings: Sequence[Finding]) -> bool:
    return any(
        f.code in _UNREAD or (f.severity == "error" and (f.images or f.objects)) for f in findings
    )

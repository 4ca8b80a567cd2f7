"""What a check has ruled out, and what it could not look at."""

from collections.abc import Iterable

from labelmill.model.trainer import RecordLayout
from labelmill.rules.base import Rule
from labelmill.rules.check_job import CheckJob
from labelmill.samples.notes import Findings
from labelmill.samples.statistics import Statistics, Step
from labelmill.storage.tables import distinct

# With any of these, some of the data never reached the rules.
_UNREAD = ("source-invalid", "file-invalid", "no-annotations", "annotation-invalid")

# What each step of the workers rules out, unless it gave one of these codes.
_STEPS: list[tuple[Step, str, str]] = [
    ("manifest", "files changed since the export", "export-changed export-unfinished"),
    ("records", "damaged or cut record files", "corrupt-record"),
    ("records", "records with absent keys or uneven lists", "record-invalid record-keys"),
    ("index", "absent or stale idx- files", "record-index records-compressed"),
    ("tensorflow", "records that TensorFlow cannot decode", "tensorflow-rejects"),
    ("annotations", "unreadable annotations", "dangling-reference"),
    ("pixels", "missing or damaged images", "image-path image-transcoded tensorflow-rejects"),
    ("headers", "wrong image sizes and EXIF rotation", "size-wrong exif-rotated exif-ignored"),
    ("boxes", "objects without a class", "labels-missing"),
    ("boxes", "empty, reversed or overshooting boxes", "box-empty box-swapped box-clipped"),
    ("boxes", "duplicate boxes", "duplicate-box"),
    ("masks", "objects without a mask", "masks-missing"),
    (
        "masks",
        "broken masks, or masks away from their boxes",
        "masks-missing mask-invalid ring-invalid mask-box-mismatch",
    ),
    ("mask values", "mask values other than 0 and 1", "masks-missing mask-values mask-invalid"),
]


def ruled_out(
    job: CheckJob, stats: Statistics, ran: Iterable[Rule], findings: Findings
) -> list[str]:
    """A fault is listed only if the step or rule that looks for it ran, and found nothing."""
    if not stats.splits or _is_partly_unread(findings):
        return []
    claims = [(fault, names.split()) for step, fault, names in _STEPS if stats.did(step)]
    claims += [(r.rules_out.format(gpus=job.gpus), [k.code for k in r.codes]) for r in ran]
    found = set(distinct(findings.table["code"]))
    return [fault for fault, names in claims if fault and found.isdisjoint(names)]


def not_checked(job: CheckJob, stats: Statistics, findings: Findings) -> list[str]:
    remedy = "install labelmill's [tensorflow] extra" if job.tensorflow else "run labelmill check"
    gaps = {
        "whatever could not be read (correct the errors, and check again)": (
            stats.splits and _is_partly_unread(findings)
        ),
        "the pixels of images and masks (leave out --quick)": job.quick,
        f"decoding by TensorFlow ({remedy})": (
            stats.files and stats.splits and not (job.quick or stats.did("tensorflow"))
        ),
        "images that the records only name (give --images or --spec)": "headers" in stats.skipped,
        "a trainer's needs (give --trainer or --spec)": not job.trainer,
        "the training spec (give --spec)": job.trainer and not job.has_spec,
        "shards against GPUs (give --gpus)": (
            job.gpus == 1 and RecordLayout.IMAGE in stats.layouts and job.trainer.too_few_files
        ),
    }
    return [gap for gap, applies in gaps.items() if applies]


def _is_partly_unread(findings: Findings) -> bool:
    errors = Findings(findings.having(severity=["error"]))
    return any(f.code in _UNREAD or f.images or f.objects for f in errors)

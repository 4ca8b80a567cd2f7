"""What a user's own step is given, and what becomes of the samples that it returns."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from msgspec import structs

from labelmill.formats.base import IMAGES_PER_UNIT, describe_scaling
from labelmill.formats.given import key_of, with_file_state
from labelmill.formats.sources import paths
from labelmill.model.errors import BadInputError, UsageError
from labelmill.model.findings import Finding
from labelmill.model.given import checked
from labelmill.model.options import Settings
from labelmill.model.prepared import LabelPolicy
from labelmill.model.schema import Framing, ImageRef, Sample
from labelmill.samples.inspect import mapper_for
from labelmill.samples.interpret import (
    has_fractions,
    in_labelled_frame,
    noting_sideways,
    to_pixel_frame,
    with_spare_image,
)
from labelmill.samples.job import ReadJob
from labelmill.samples.notes import Notes
from labelmill.storage.images import Header, inspect_image
from labelmill.storage.roots import Storage
from labelmill.storage.tables import in_blocks

Step = Callable[[Sample], Sample | Iterable[Sample] | None]


def in_pixels(samples: Iterable[Sample], job: ReadJob, notes: Notes) -> Iterator[Sample]:
    """Give each sample its image's true size, and coordinates in pixels."""
    for block in in_blocks(samples, IMAGES_PER_UNIT):
        labelled = [sample for sample in block if sample.objects]
        policy = LabelPolicy(fractions=2 * sum(map(has_fractions, labelled)) > len(labelled))
        each = mapper_for((sample.image for sample in block), job.storage)
        headers = each(lambda sample: _header(sample.image, job.storage), block)
        for given, own in zip(block, headers, strict=True):
            spare = with_spare_image(given, own, job.settings.exif, notes.log.findings)
            sample, header = (spare, _header(spare.image, job.storage)) if spare else (given, own)
            if header:
                yield _measured(sample, header, job.settings, policy, notes.log.findings)
            else:
                notes.unopened.append(sample)


def _header(image: ImageRef, storage: Storage) -> Header | None:
    """Inspect reports the image later, unless an option has left it out by then."""
    try:
        return inspect_image(storage.read_image(image))
    except (BadInputError, FileNotFoundError, PermissionError):
        return None


def _measured(
    sample: Sample, header: Header, settings: Settings, policy: LabelPolicy, findings: list[Finding]
) -> Sample:
    framed = in_labelled_frame(noting_sideways(sample), header, settings.exif, findings)
    declared = framed.image.width, framed.image.height
    size = header.labelled_size(declared, settings.exif)
    result = to_pixel_frame(framed, size, settings, policy, findings)
    is_scaled = sample.is_relative or result.objects != framed.objects
    is_scaled |= result.regions != framed.regions or result.dont_care != framed.dont_care
    if not is_scaled:
        # Repair judges the declared size, as it does without a step.
        result = result.replace(image=structs.replace(result.image, declared=declared))
    elif all(declared) and declared != size:
        findings.append(describe_scaling(framed, size))
    return result.replace(
        framing=Framing(header.is_labelled_upright(declared, settings.exif), size),
        first_key=sample.key,
        was_scaled=is_scaled,
        scales_to_image=False,
        fits_only_sideways=False,
    )


def apply_step(sample: Sample, step: Step) -> tuple[object, ...]:
    """Call the user's function, and run its generator to the end."""
    result = step(sample)
    if result is None:
        return ()
    if isinstance(result, Iterable) and not isinstance(result, str | dict):
        return tuple(result)
    return (result,)


def settle_results(given: Sample, results: Iterable[object], settings: Settings) -> list[Sample]:
    """Check what a step made of one sample. Several get keys of their own, and share a split."""
    where = f"a step's result for {given.key}"
    made = [given if each is given else checked(each, where) for each in results]
    made = [each if each.image.size else _as_new_file(each, given, settings) for each in made]
    if len({sample.split for sample in made}) > 1:
        raise UsageError(
            f"a step gave the samples that it made of {given.key} different splits, so "
            "validation would see what was trained on; give them all the same split"
        )
    is_fork = len(made) > 1
    gained = max(sum(len(sample.objects) for sample in made) - len(given.objects), 0)
    keys = _distinct_keys(made, given.forks)
    return [
        sample.replace(
            key=key,
            first_key=given.key if sample.first_key is None else sample.first_key,
            origin=given.origin or (given.key if is_fork else None),
            forks=given.forks + is_fork,
            source_id=None if number else sample.source_id,
            added=(1, 0) if number else (given.added[0], given.added[1] + gained),
        )
        for number, (sample, key) in enumerate(zip(made, keys, strict=True))
    ]


def _distinct_keys(samples: list[Sample], forks: int) -> Iterator[str]:
    """Each step has a mark of its own, so that it never repeats a key of an earlier step."""
    counts = Counter[str]()
    for key in (sample.key for sample in samples):
        counts[key] += 1
        stem, mark = paths.without_suffix(key), f"{'~' * (forks + 1)}{counts[key]}"
        yield key if counts[key] == 1 else f"{stem}{mark}{key[len(stem) :]}"


def _as_new_file(sample: Sample, given: Sample, settings: Settings) -> Sample:
    """It stays with the sample that it was made of, and the next step sees its true size."""
    storage = Storage(settings.storage_options)
    sample = _found(sample, storage).replace(
        source=given.source,
        split=sample.split or given.split,
        group=given.group if sample.group is None else sample.group,
        spare_image=None,
    )
    if not sample.image.width and (header := _header(sample.image, storage)):
        return sample.at_size(*header.labelled_size((0, 0), settings.exif))
    return sample


def for_writing(given: object, storage: Storage) -> Sample:
    """Check a sample that has come through any of Beam's transforms."""
    sample = checked(given, "an element of the Dataset")
    return sample if sample.image.size else _found(sample, storage)


def _found(sample: Sample, storage: Storage) -> Sample:
    if found := with_file_state(sample, storage):
        return found
    raise UsageError(
        f"the sample {sample.key} names {key_of(sample.image)}, and there is no such file; "
        "write the file before the step returns, to a place that every worker reaches"
    )

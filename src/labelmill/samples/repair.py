"""The Repair step: mend, tile, resize and filter the labels, from the facts of their images."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec import Struct, structs

from labelmill.model import codes
from labelmill.model.attributes import count_lost
from labelmill.model.errors import BadInputError
from labelmill.model.findings import Finding
from labelmill.model.prepared import LabelEvidence, LabelPolicy
from labelmill.model.renaming import rename_classes
from labelmill.model.schema import Framing, Sample, Size
from labelmill.model.summary import Tally
from labelmill.samples.evidence import note_boxes, note_size
from labelmill.samples.facts import Facts, read_facts
from labelmill.samples.filters import apply_filters
from labelmill.samples.image_home import describe_file
from labelmill.samples.image_rows import Repaired, store_repaired
from labelmill.samples.inspect import InspectedBatch, InspectTask, load_inspected
from labelmill.samples.interpret import (
    has_fractions,
    in_labelled_frame,
    to_pixel_frame,
    with_spare_image,
)
from labelmill.samples.job import ReadJob
from labelmill.samples.objects import loses_all, repair_objects
from labelmill.samples.pixels import describe_mends, is_cut_at_end, is_reduced, reduces_all
from labelmill.samples.regions import fit_regions
from labelmill.samples.resize import place, resize_labels, shrunk
from labelmill.samples.signatures import Bucket, Signature, into_buckets, signature
from labelmill.samples.statistics import Statistics
from labelmill.samples.tiles import cut_into_tiles
from labelmill.storage.images import Header

# A box may shrink until it has no area in float32, or for a reader of the output.
_LEAST_RESIZED_SIDE = 0.011
# Ultralytics calls a smaller image corrupt.
_LEAST_YOLO_SIDE = 10
# Images of several sizes become this if the trainer needs one. It is TinyYOLO's usual input.
UNIFORM_SIZE = (416, 416)


class RepairedBatch(Struct):
    inspected: InspectedBatch
    images: str
    """The scratch name of a table of ImageRow."""
    findings: list[Finding]
    gained: Tally
    """Tiles add so many images and objects to those that were read."""
    clues: list[Finding]
    """Cases of labels that may be wrong throughout, for a report to draw."""


def repair_batch(
    batch: InspectedBatch, job: ReadJob, is_mixed: bool
) -> tuple[RepairedBatch, Statistics, list[tuple[Bucket, bytes]]]:
    """`is_mixed` says that the images have several sizes, and that the trainer needs one.

    The last result holds the pictures' signatures, for the Compare step.
    """
    task = job.scratch.get(batch.task, InspectTask)
    step = _Repair(job, task.policy, UNIFORM_SIZE if is_mixed else job.settings.resize)
    inspected = zip(load_inspected(batch, task, job), task.numbers, task.series, strict=True)
    pairs = [pair for each, *place in inspected for pair in step.repair(*each, *place)]
    images = job.scratch.put_table(store_repaired(pairs, job, task.for_format_1))
    clues = step.clues if job.keeps_examples else []
    repaired = RepairedBatch(batch, images, step.findings, step.stats.gained, clues)
    return repaired, step.stats, list(into_buckets(step.signatures, task.pictures))


@dataclass
class _Repair:
    job: ReadJob
    policy: LabelPolicy
    resize: Size | None
    findings: list[Finding] = field(default_factory=list)
    clues: list[Finding] = field(default_factory=list)
    signatures: list[Signature] = field(default_factory=list)
    stats: Statistics = field(default_factory=Statistics)

    def repair(
        self, sample: Sample, facts: Facts, number: int, series: int
    ) -> Iterator[tuple[Sample, Repaired]]:
        """Yield what is to be written of one image, each after the sample that it was made from."""
        job, settings = self.job, self.job.settings_of(sample.source)
        sample, facts = self._choose_image(self.policy.predicted.mark(sample), facts)
        if sample.is_predicted:
            sample = apply_filters("predictions", sample, settings, self.findings) or sample
        if facts.damage:
            kind = codes.IMAGE_UNREADABLE if facts.is_denied else codes.IMAGE_INVALID
            where, objects = sample.image_place(), len(sample.objects)
            self.findings.append(kind.at(where, facts.damage, images=1, objects=objects))
            return
        # Without pixels, the declared size has to be trusted.
        header = Header("jpeg", sample.image.width, sample.image.height, 1, True)
        header = facts.header if facts.sha256 else header
        given = sample = in_labelled_frame(sample, header, settings.exif, self.findings)
        declared = sample.image.width, sample.image.height
        is_turned = header.is_labelled_upright(declared, settings.exif)
        size = header.labelled_size(declared, settings.exif)
        tile = settings.tile if facts.sha256 else None
        is_cut = bool(tile and (size[0] > tile[0] or size[1] > tile[1]))
        self.findings += _image_findings(sample, header, is_turned, size, job)
        self.findings += _loader_findings(sample, facts, job)
        sample = self._judged(sample, size, facts)
        if job.command == "convert" and not sample.regions and loses_all(sample, self.findings):
            return
        if facts.thumbnail and settings.verify and job.command != "read":
            self.signatures.append(signature(sample, facts, is_turned, number, series))
        try:
            for piece in self._tiles(sample) if is_cut else [sample]:
                origin = piece if is_cut else given
                if job.command == "convert" and job.trainer.sorts_classes:
                    piece, origin = (rename_classes(s, str.lower) for s in (piece, origin))
                if repaired := self._fit_labels(piece, facts, is_turned):
                    repaired.number = number
                    self._note(repaired, origin)
                    yield origin, repaired
        except BadInputError as error:
            where, objects = sample.place_of(), len(sample.objects)
            self.findings.append(
                codes.MASK_INVALID.at(where, str(error), images=1, objects=objects)
            )

    def _choose_image(self, sample: Sample, facts: Facts) -> tuple[Sample, Facts]:
        if sample.spare_image is None:
            return sample, facts
        exif = self.job.settings_of(sample.source).exif
        header = None if facts.damage else facts.header
        if spare := with_spare_image(sample, header, exif, self.findings):
            return spare, read_facts(spare, self.job)
        return sample.replace(spare_image=None), facts

    def _judged(self, sample: Sample, size: Size, facts: Facts) -> Sample:
        """Note the evidence for labels that are wrong throughout, and bring them to `size`."""
        evidence = LabelEvidence(source=sample.source, split=sample.split or "")
        evidence.add("images")
        converts, given = self.job.command == "convert", self.job.settings
        # A few flat images are mended. Where many are, the user decides how to scale them.
        if facts.flatness and not (reduces_all(given) if converts else given.stretch):
            self.findings.append(codes.IMAGE_FLAT.at(sample.image_place(), facts.flatness))
            evidence.add("flat", codes.IMAGES_FLAT.at(sample.image_place(), facts.flatness))
        if not has_fractions(sample, self.policy.fractions):
            note_size(sample, size, evidence)
        settings = self.job.settings_of(sample.source)
        sample = to_pixel_frame(sample, size, settings, self.policy, self.findings)
        note_boxes(sample, evidence)
        self.stats.add_evidence(evidence)
        self.clues += set(evidence.examples.values())
        return sample

    def _tiles(self, sample: Sample) -> list[Sample]:
        found: list[Finding] = []
        tiles = cut_into_tiles(sample, self.job, self.policy.missing, found)
        self.findings += found
        gained = self.stats.gained
        gained.images += len(tiles) + sum(f.images for f in found) - 1
        gained.objects += sum(len(tile.objects) for tile in tiles) - len(sample.objects)
        gained.objects += sum(f.objects for f in found)
        return tiles

    def _fit_labels(self, sample: Sample, facts: Facts, is_turned: bool) -> Repaired | None:
        """Raises BadInputError if the class mask does not fit the image."""
        settings, trainer = self.job.settings_of(sample.source), self.job.trainer
        own, least_side = (sample.image.width, sample.image.height), trainer.least_side
        size = self.resize or shrunk(own, settings.max_side)
        to = place(own, size, settings.letterbox)
        if sample.regions is not None or trainer.is_semantic:
            regions = fit_regions(sample, to if size != own else None, trainer.is_semantic)
            sample = sample.replace(regions=regions)
        unrepaired = sample if self.job.keeps_examples else None
        kept, runs = repair_objects(sample, self.policy, self.findings)
        sample = sample.replace(objects=kept)
        if size != own:
            sample, runs = resize_labels(sample, runs, to)
            least_side = max(least_side, _LEAST_RESIZED_SIDE)
        # A loss that --min-box asks for has no ceiling.
        least_side = least_side if least_side > (settings.min_box or 0) else 0
        thick = _without_thin(sample, least_side, self.findings) if least_side else sample
        if (left := apply_filters("after repair", thick, settings, self.findings)) is None:
            return None
        if left is not sample:
            drawn = dict(zip(map(id, sample.objects), runs, strict=True))
            runs = [drawn[id(item)] for item in left.objects]
        framing = Framing(is_turned, to.inner, to.left, to.top, settings.stretch)
        return Repaired(structs.replace(left, framing=framing), runs, facts, own, unrepaired)

    def _note(self, repaired: Repaired, origin: Sample) -> None:
        job, stats, sample, facts = self.job, self.stats, repaired.sample, repaired.facts
        self.findings += job.examine(sample, stats)
        width, height = sample.image.width, sample.image.height
        if job.settings.to == "yolo" and facts.sha256 and min(width, height) < _LEAST_YOLO_SIDE:
            message = f"it is {width}x{height}, and Ultralytics needs {_LEAST_YOLO_SIDE} a side"
            self.findings.append(codes.IMAGE_SMALL.at(sample.image_place(), message))
        if job.supports is not None:
            repaired.mends = describe_mends(repaired, job.settings)
            # Only the job's settings reach a record's fingerprint by another way.
            own = job.settings_of(sample.source)
            if (own.exif, own.declared_size) != (job.settings.exif, job.settings.declared_size):
                repaired.mends += f" {own.exif} {own.declared_size}"
            repaired.lost = count_lost(origin, job.supports)
            stats.image_files.update(describe_file(sample.image, facts, job))
        if sample.image.span and facts.format == "bmp":
            stats.bitmaps.add(sample.image_place())
        stats.done.update(("boxes", "masks") if any(repaired.runs) else ("boxes",))
        (stats.done if facts.sha256 else stats.skipped).add("headers")
        (stats.done if facts.sha256 and job.settings.verify else stats.skipped).add("pixels")


def _image_findings(
    sample: Sample, header: Header, is_turned: bool, size: Size, job: ReadJob
) -> Iterator[Finding]:
    if header.orientation != 1:
        kind = codes.EXIF_ROTATED if is_turned else codes.EXIF_IGNORED
        frame = "upright" if is_turned else "stored"
        source = header.turned_by[0] if header.turned_by else "EXIF"
        message = f"{source} orientation is {header.orientation}; the labels are taken as {frame}"
        yield kind.at(sample.image_place(), message)
    if not header.regular:
        name = header.format.upper()
        message, action = f"trainers cannot all read {name}", ", so it becomes PNG"
        if header.format in ("jpeg", "png"):
            message, action = f"the {name} is damaged or of a rare kind", ", so it is encoded anew"
        yield codes.IMAGE_TRANSCODED.at(sample.image_place(), message, action=action)
    declared = sample.image.width, sample.image.height
    if all(declared) and declared != size:
        message = "declared as {}x{}, but the image is {}x{}".format(*declared, *size)
        is_scaled = job.settings_of(sample.source).declared_size == "scale"
        action = "; the labels are scaled to it" if is_scaled else ""
        yield codes.SIZE_WRONG.at(sample.image_place(), message, action=action)


def _loader_findings(sample: Sample, facts: Facts, job: ReadJob) -> Iterator[Finding]:
    """Find what is sound in an image file, or harmless, and still misleads a loader."""
    if facts.bad_chunk:
        action = ", so it is dropped"
        yield codes.PNG_CHUNK_BAD.at(sample.image_place(), facts.bad_chunk, action=action)
    if is_cut_at_end(facts, job.settings):
        message, action = "other bytes follow its end marker", ", so they are cut off"
        yield codes.JPEG_TRAILER.at(sample.image_place(), message, action=action)
    if job.command == "check":
        # Records are decoded by TensorFlow, which scales 16 bits.
        may_clip = job.trainer.clips_16_bits if job.trainer else not sample.image.span
        is_too_deep = facts.is_deep_grey and may_clip
    else:
        is_too_deep = is_reduced(facts, job.settings)
    if is_too_deep:
        message, action = "it has more than 8 bits a channel", ", so it is reduced to 8"
        yield codes.IMAGE_16_BIT.at(sample.image_place(), message, action=action)


def _without_thin(sample: Sample, least: float, findings: list[Finding]) -> Sample:
    objects = []
    for item in sample.objects:
        if min(item.box.width, item.box.height) >= least:
            objects.append(item)
        else:
            message = f"{item.name} at {item.box} is under a pixel wide or high, too thin to train"
            findings.append(codes.BOX_EMPTY.at(sample.place_of(item), message, objects=1))
    return sample.replace(objects=tuple(objects))

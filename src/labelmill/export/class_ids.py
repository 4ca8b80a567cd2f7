"""The classes of an export: their ids, supercategories and keypoints."""

from collections import Counter
from collections.abc import Mapping

from labelmill.export.job import Job
from labelmill.export.previous import Previous
from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.keypoints import joined
from labelmill.model.limits import MOST_LOST
from labelmill.model.read_log import ReadLog
from labelmill.model.schema import Skeleton
from labelmill.model.text import clean_name, plural
from labelmill.samples.classes import check_fixed_ids, number_classes, sorted_ids
from labelmill.samples.inventory import Inventory
from labelmill.storage.tables import distinct
from labelmill.trainers.base import find_trainer


def earlier_ids(previous: Previous) -> dict[str, int]:
    """Format 1 may have a no-break space in a name. Its class keeps its id under a plain one."""
    earlier = previous.manifest.labels if previous.manifest else {}
    return {n if clean_name(n) in earlier else clean_name(n): id for n, id in earlier.items()}


def class_ids(job: Job, inventory: Inventory, previous: Previous) -> dict[str, int]:
    manifest, earlier, found = previous.manifest, earlier_ids(previous), inventory.selection.classes
    written = distinct(inventory.images["classes"])
    if job.settings.renumber and not job.trainer.sorts_classes:
        used = {name: found[name] for name in written if name in found}
        if manifest and manifest.settings.get("renumber"):
            return number_classes(used, earlier, [])
        return {name: n for n, name in enumerate(number_classes(used, {}, []), 1)}
    was_sorted = manifest and find_trainer(manifest.settings["trainer"]).facts.sorts_classes
    if job.trainer.sorts_classes and job.fixed_ids:
        fixed = {name.lower(): id for name, id in job.fixed_ids.items()}
        return sorted_ids(fixed, fixed, "reorder --label-map or leave it out")
    if job.trainer.sorts_classes:
        known = {*written, *(earlier if was_sorted else ())}
        return sorted_ids(known, earlier, "start over with --fresh, and train anew")
    if job.fixed_ids:
        return check_fixed_ids(job.fixed_ids)
    if was_sorted:
        spellings = {name.lower(): name for name in found}
        earlier = {spellings.get(name, name): id for name, id in earlier.items()}
    ids = number_classes(found, earlier, findings := list[Finding]())
    inventory.findings.extend(findings)
    if job.trainer.renumbers and not earlier:
        return {name: number for number, name in enumerate(ids, 1)}
    return ids


def supercategories(log: ReadLog, renames: Mapping[str, str]) -> dict[str, str]:
    """A merged class takes that of its namesake, or else the first in name order."""
    pairs = sorted(log.supercategories, key=lambda pair: (pair[0] in renames, pair), reverse=True)
    return {renames.get(name, name): parent for name, parent in pairs}


def skeletons(job: Job, inventory: Inventory) -> dict[str, Skeleton]:
    """Each class that has a labelled point gets one. The source's order comes before name order."""
    points = inventory.selection.points
    if points and job.settings.to == "yolo" and not _is_pose_set(job, inventory):
        return {}
    parts: dict[str, list[Skeleton]] = {name: [] for name, _ in points}
    for name, skeleton in sorted(set(inventory.log.skeletons)):
        parts.get(job.settings.map.get(name, name), []).append(skeleton)
    for name, point in sorted(points, key=lambda p: p[1].zfill(9) if p[1].isdecimal() else p[1]):
        parts[name].append(Skeleton((point,)))
    return {name: joined(each) for name, each in parts.items()}


def _is_pose_set(job: Job, inventory: Inventory) -> bool:
    """YOLO's rows hold masks or keypoints, and a finding tells which are lost."""
    count = sum(inventory.stats.counts_by_source().values(), Counter[str]())
    has_masks = inventory.selection.policy.write
    least = count["objects"] * (0.5 if has_masks else MOST_LOST)
    if job.settings.masks == "require" or count["posed"] <= least:
        message = f"the keypoints of {plural(count['posed'], 'object')} have no place in the rows"
        inventory.findings.append(codes.KEYPOINTS_DROPPED.at("output", message))
        return False
    if has_masks:
        message = f"the rows hold keypoints, and have no place for: mask ({count['masked']:,})"
        hint = "Give --masks require to write the masks in place of the keypoints."
        is_meant = {each.name for each in inventory.log.detected} <= {*inventory.log.pose_sources}
        kind = codes.NOT_CARRIED if is_meant else codes.MASKS_FEW
        inventory.findings.append(kind.at("output", message, hint))
    return True

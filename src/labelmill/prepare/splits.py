"""Dividing images into train, val and test."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec import Struct

from labelmill.model.schema import Split
from labelmill.settings.options import Settings

DEFAULT_VAL_SHARE = 0.2
UNSPLIT = "default"


class Member(Struct, gc=False):
    key: str
    classes: Sequence[str]
    group: str | None
    own: Split | None
    """What the source says."""
    earlier: str | None
    """What the previous export says."""


class _Group(Struct, gc=False):
    members: list[int]
    classes: set[str]
    rank: bytes
    split: str | None = None


def assign_splits(
    members: Sequence[Member], settings: Settings, *, divide: bool, shares_changed: bool = False
) -> list[str]:
    """One split a member. `divide` says whether unsplit images need one without being asked."""
    val, test = settings.val_split, settings.test_split
    redrawn: set[Split | None] = {None}
    if val is not None:
        redrawn |= {"train", "val"}
    if test is not None:
        redrawn |= {"train", "test"}
    splits = [member.own or UNSPLIT for member in members]
    pool = [n for n, member in enumerate(members) if member.own in redrawn]
    if not (divide or val is not None or test is not None):
        for n in pool:
            splits[n] = members[n].earlier or UNSPLIT
        return splits

    unsplit = sum(member.own is None for member in members)
    wanted = {"val": _size(DEFAULT_VAL_SHARE, unsplit) if val is None else _size(val, len(pool))}
    if test is not None:
        wanted["test"] = _size(test, len(members))
    groups = _groups(members, pool, settings)
    for group in groups:
        earlier = Counter(members[n].earlier for n in group.members)
        group.split = next((s for s, _ in earlier.most_common() if s and s != UNSPLIT), None)
    if shares_changed:
        _release(groups, wanted)
    _fill(groups, wanted, len(pool))
    for group in groups:
        for n in group.members:
            splits[n] = group.split or "train"
    return splits


def _size(share: float, total: int) -> int:
    """To the nearest image, but neither side is left empty by rounding."""
    return min(max(int(share * total + 0.5), 1), total - 1) if share and total else 0


def _groups(members: Sequence[Member], pool: list[int], settings: Settings) -> list[_Group]:
    pattern = re.compile(settings.group_by) if settings.group_by else None
    groups: dict[str, _Group] = {}
    for n in pool:
        member = members[n]
        match = pattern.search(member.key) if pattern else None
        shared = repr(match.groups() or match[0]) if match else member.group
        name = f"image {member.key}" if shared is None else f"group {shared}"
        if name not in groups:
            rank = hashlib.blake2b(f"{settings.seed} {name}".encode(), digest_size=8).digest()
            groups[name] = _Group([], set(), rank)
        groups[name].members.append(n)
        groups[name].classes.update(member.classes)
    return sorted(groups.values(), key=lambda group: group.rank)


def _counts(groups: list[_Group]) -> Counter[str | None]:
    counts: Counter[str | None] = Counter()
    for group in groups:
        counts[group.split] += len(group.members)
    return counts


def _release(groups: list[_Group], wanted: dict[str, int]) -> None:
    """Free what is needed to reach new shares, so that as few images as possible move."""
    counts = _counts(groups)
    is_short = any(counts[split] < size for split, size in wanted.items())
    for group in reversed(groups):
        if group.split == "train":
            group.split = None if is_short else "train"
        elif group.split and counts[group.split] > wanted.get(group.split, 0):
            counts[group.split] -= len(group.members)
            group.split = None


def _fill(groups: list[_Group], wanted: dict[str, int], total: int) -> None:
    wanted = {"train": total - sum(wanted.values()), **wanted}
    if wanted["train"] < 1 <= total:
        wanted[max(("test", "val"), key=lambda split: wanted.get(split, 0))] -= 1
        wanted["train"] += 1
    counts = _counts(groups)
    new = [group for group in groups if group.split is None]
    holders = defaultdict(list)
    for group in groups:
        for name in group.classes:
            holders[name].append(group)
    rarest_first = sorted(holders, key=lambda name: (len(holders[name]), name))

    def has_room(group: _Group, split: str) -> bool:
        return counts[split] + len(group.members) / 2 < wanted[split]

    def put(group: _Group, split: str) -> None:
        group.split = split
        counts[split] += len(group.members)

    def is_spare(group: _Group) -> bool:
        """Whether training keeps every class if this group is held out."""
        return all(
            any(other is not group and other.split in (None, "train") for other in holders[name])
            for name in group.classes
        )

    held_out = [split for split in wanted if split != "train"]
    for split in held_out:
        for name in rarest_first:
            if all(group.split != split for group in holders[name]):
                free = (g for g in holders[name] if g.split is None and has_room(g, split))
                if group_found := next(filter(is_spare, free), None):
                    put(group_found, split)
    for split in held_out:
        for careful in (True, False):
            for group in groups:
                if (
                    group.split is None
                    and has_room(group, split)
                    and (not careful or is_spare(group))
                ):
                    put(group, split)
        # Groups may all be too large for the share, and one is better than none.
        free_groups = [group for group in groups if group.split is None]
        if wanted[split] and not counts[split] and len(free_groups) > (not counts["train"]):
            put(min(free_groups, key=lambda group: len(group.members)), split)
    if new and all(group.split in held_out for group in groups):
        max(new, key=lambda group: len(group.members)).split = "train"

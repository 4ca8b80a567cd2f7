"""Dividing images into train, val and test."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec import Struct

from labelmill.model.schema import SPLITS, UNSPLIT
from labelmill.settings.options import Settings

DEFAULT_VAL_SHARE = 0.2


class Member(Struct, gc=False):
    key: str
    classes: Sequence[str]
    group: str | None
    own: str | None
    """What the source says."""
    earlier: str | None
    """What the previous export says."""
    twins: str | None = None
    """The same for all copies of one picture."""


class _Group(Struct, gc=False):
    members: list[int]
    classes: set[str]
    rank: bytes
    split: str | None = None


def assign_splits(
    members: Sequence[Member],
    settings: Settings,
    *,
    divide: bool,
    shares_changed: bool = False,
    deleted: Sequence[Member] = (),
) -> list[str]:
    """One split a member. `divide` says whether unsplit images need one without being asked.

    A group whose earlier images are all `deleted` stays in their split: a model may know them.
    """
    val, test = settings.val_split, settings.test_split
    redrawn: set[str | None] = {None}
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
    drawn = [split for split in SPLITS if split in redrawn or wanted.get(split)]
    vacated = {_shared(member, settings): member.earlier for member in deleted}
    vacated.pop(None, None)
    for group in groups:
        held = [members[n] for n in group.members]
        was = [(m, m.earlier) for m in held if m.earlier]
        was = was or [(held[0], vacated.get(_shared(held[0], settings)) or UNSPLIT)]
        # An image that the source has taken out of a split that is not drawn must not stay there.
        earlier = [split for m, split in was if split in (drawn if m.own else SPLITS)]
        group.split = max(SPLITS, key=earlier.count) if earlier else None
    fixed = [(m.twins, m.own) for m in members if m.own not in redrawn]
    groups = _with_twins(groups, members, [*fixed, *((m.twins, m.earlier) for m in deleted)], drawn)
    if shares_changed:
        _release(groups, wanted)
    settled = {(m.own, name) for m in members if m.own not in redrawn for name in m.classes}
    _Draw(groups, wanted, settled).fill()
    for group in groups:
        for n in group.members:
            splits[n] = group.split or "train"
    return splits


def assign_folds(
    members: Sequence[Member], earlier: Sequence[int], settings: Settings
) -> list[int]:
    """Each member's part from 1, or 0 in the source's test split. Which part is val has no say."""
    parts = range(1, (settings.fold or (1, 1))[1] + 1)
    pool = [n for n, member in enumerate(members) if member.own != "test"]
    groups = _with_twins(_groups(members, pool, settings), members, [], ())
    counts = Counter(name for group in groups for name in group.classes)
    folds, sizes, held = [0] * len(members), Counter[int](), Counter[tuple[int, str]]()

    def rarest(group: _Group) -> tuple[int, str]:
        return min(((counts[name], name) for name in group.classes), default=(len(groups) + 1, ""))

    def settled(group: _Group) -> int:
        return max(earlier[n] for n in group.members)

    # Dealt in this order to the smallest part, each class is spread over all.
    for group in sorted(groups, key=lambda g: (not settled(g), -len(g.members), rarest(g), g.rank)):
        name = rarest(group)[1]
        part = settled(group) or min((sizes[k], held[k, name], k) for k in parts)[2]
        sizes[part] += len(group.members)
        held.update((part, each) for each in group.classes)
        for n in group.members:
            folds[n] = part
    return folds


def _size(share: float, total: int) -> int:
    """To the nearest image, but neither side is left empty by rounding."""
    return min(max(int(share * total + 0.5), 1), total - 1) if share and total else 0


def _shared(member: Member, settings: Settings) -> str | None:
    """What it has in common with the rest of its group, if it is in one."""
    match = re.search(settings.group_by, member.key) if settings.group_by else None
    return repr(match.groups() or match[0]) if match else member.group


def _groups(members: Sequence[Member], pool: list[int], settings: Settings) -> list[_Group]:
    groups: dict[str, _Group] = {}
    namesakes: Counter[str] = Counter()
    for n in pool:
        member = members[n]
        shared = _shared(member, settings)
        # Merged sources may use one key for different images.
        namesakes[member.key] += 1
        alone = f"image {namesakes[member.key]} {member.key}"
        name = alone if shared is None else f"group {shared}"
        if name not in groups:
            rank = hashlib.blake2b(f"{settings.seed} {name}".encode(), digest_size=8).digest()
            groups[name] = _Group([], set(), rank)
        groups[name].members.append(n)
        groups[name].classes.update(member.classes)
    return sorted(groups.values(), key=lambda group: group.rank)


def _with_twins(
    groups: list[_Group],
    members: Sequence[Member],
    others: list[tuple[str | None, str | None]],
    drawn: Sequence[str],
) -> list[_Group]:
    """Join the groups that hold copies of one picture. Those with a split never change it.

    `others` are the twins and splits of images that are not drawn, which a new copy follows.
    """
    holders = defaultdict(list)
    for group in groups:
        for twins in {members[n].twins for n in group.members} - {None}:
            holders[twins].append(group)
    elsewhere = {
        t: s for t, s in sorted(others, key=lambda pair: pair[1] == "train") if s in SPLITS
    }
    joined: set[int] = set()
    for first in (group for group in groups if id(group) not in joined):
        linked, seen = [first], {id(first)}
        for group in linked:
            for other in (g for n in group.members for g in holders.pop(members[n].twins, ())):
                linked += [other] if id(other) not in seen else []
                seen.add(id(other))
        held = [members[n] for group in linked for n in group.members if members[n].twins]
        taken = [group.split for group in linked if group.split]
        # An image of train or val must not follow its copy into a test split that is not drawn.
        taken += [s for m in held if (s := elsewhere.get(m.twins)) and (s in drawn or not m.own)]
        by_split: dict[str | None, _Group] = {}
        for group in sorted(linked, key=lambda group: group.rank):
            group.split = group.split or min(taken, key=SPLITS.index, default=None)
            if (head := by_split.setdefault(group.split, group)) is not group:
                head.members += group.members
                head.classes |= group.classes
                joined.add(id(group))
    return [group for group in groups if id(group) not in joined]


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


class _Draw:
    """Holds out free groups, in rank order. Those that stay free go to train."""

    def __init__(
        self, groups: list[_Group], wanted: dict[str, int], settled: set[tuple[str | None, str]]
    ) -> None:
        """`settled` pairs each split with its classes among the images that are not drawn."""
        self.groups, self.wanted, self.settled = groups, dict(wanted), settled
        self.counts = _counts(groups)
        if sum(wanted.values()) >= self.counts.total() > 0:
            self.wanted[max(("test", "val"), key=lambda split: wanted.get(split, 0))] -= 1
        self.holders: dict[str, list[_Group]] = defaultdict(list)
        self.in_training = Counter(name for split, name in settled if split == "train")
        for group in groups:
            for name in group.classes:
                self.holders[name].append(group)
                self.in_training[name] += group.split in (None, "train")

    def fill(self) -> None:
        new = [group for group in self.groups if group.split is None]
        rarest_first = sorted(self.holders, key=lambda name: (len(self.holders[name]), name))
        for split in self.wanted:
            for name in rarest_first:
                self._represent(name, split)
        for group in new:
            self._hold_out_if_spare(group)
        for group in new:
            if group.split and any(self.counts[s] < size for s, size in self.wanted.items()):
                self._trade(group)
        for split in self.wanted:
            for group in new:
                if self._fits(group, split):
                    self._move(group, split)
            # Groups may all be too large for the share, and one is better than none.
            free = [group for group in new if group.split is None]
            has_enough = len(free) > (not self.counts["train"])
            if self.wanted[split] > 0 and not self.counts[split] and has_enough:
                self._move(min(free, key=lambda g: (not self._is_spare(g), len(g.members))), split)
        if new and not self.counts[None] + self.counts["train"]:
            self._move(max(new, key=lambda group: len(group.members)), None)

    def _represent(self, name: str, split: str) -> None:
        holders = self.holders[name]
        if (split, name) in self.settled or any(group.split == split for group in holders):
            return
        for group in holders:
            if self._fits(group, split) and self._is_spare(group):
                self._move(group, split)
                return

    def _hold_out_if_spare(self, group: _Group) -> bool:
        split = next((split for split in self.wanted if self._fits(group, split)), None)
        if split is None or not self._is_spare(group):
            return False
        self._move(group, split)
        return True

    def _trade(self, group: _Group) -> None:
        """Give a group back to training, if that lets more images be held out in its place."""
        split = group.split
        self._move(group, None)
        shared = sorted(name for name in group.classes if self.in_training[name] == 2)
        freed = [g for name in shared for g in self.holders[name] if not g.split and g is not group]
        for first in range(len(freed)):
            taken = [other for other in freed[first:] if self._hold_out_if_spare(other)]
            if sum(len(other.members) for other in taken) > len(group.members):
                return
            for other in taken:
                self._move(other, None)
        self._move(group, split)

    def _fits(self, group: _Group, split: str) -> bool:
        is_free = group.split is None
        return is_free and self.counts[split] + len(group.members) / 2 < self.wanted[split]

    def _is_spare(self, group: _Group) -> bool:
        """Whether training keeps every class if this free group is held out."""
        return all(self.in_training[name] > 1 for name in group.classes)

    def _move(self, group: _Group, split: str | None) -> None:
        self.counts[group.split] -= len(group.members)
        self.counts[split] += len(group.members)
        for name in group.classes:
            self.in_training[name] += (split is None) - (group.split is None)
        group.split = split

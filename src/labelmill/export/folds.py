"""Dividing images into the parts of --fold. The tables here have rows of Member."""

from collections import Counter

import numpy as np

from labelmill.export.groups import FREE, Groups, Lists, as_array
from labelmill.export.hold_out import SLACK
from labelmill.export.kin import Kin
from labelmill.model.options import Settings
from labelmill.samples.leaks import TEST, split_numbers
from labelmill.storage.tables import Positions, Table, repeats


def assign_folds(
    members: Table, links: Table, earlier: Positions, settings: Settings, mends: bool
) -> Positions:
    """Give each member a part from 1, or 0 in the source's test split, whichever part is val.

    If it `mends`, kin that lie in several parts are placed anew.
    """
    parts, folds = range(1, (settings.fold or (1, 1))[1] + 1), np.full(len(members), -1)
    pool = np.flatnonzero(split_numbers(members["own"]) != TEST)
    groups = Groups(members.take(pool), settings)
    groups.join_copies(np.full(len(pool), FREE, np.uint8))
    folds[pool] = groups.of
    kin, chosen = Kin(links, folds, len(groups)), np.zeros(len(groups), np.int64)
    np.maximum.at(chosen, groups.of, earlier[pool])
    if mends:
        np.maximum.at(highest := np.zeros_like(chosen), kin.clusters, chosen)
        chosen[np.isin(kin.clusters, kin.clusters[chosen != highest[kin.clusters]])] = 0
    kin.spread(chosen, 0, lambda group, part: True)
    clusters = groups.merged(kin.clusters * (len(parts) + 1) + chosen)
    cluster_of, of_cluster = np.zeros(len(groups), np.int64), np.zeros(len(clusters), np.int64)
    cluster_of[groups.of], of_cluster[clusters.of] = clusters.of, chosen[groups.of]
    size = len(pool) / len(parts)
    most = np.where(
        np.bincount(cluster_of, minlength=len(clusters)) > 1, (1 + SLACK) * size, np.inf
    )
    sizes = _place_whole(clusters, of_cluster, parts, most)
    chosen, part = of_cluster[cluster_of], min(parts, key=sizes.__getitem__)
    # The clusters that fit no part are poured into the parts, each in one block after another.
    for cluster in repeats(np.where(chosen == 0, cluster_of, -1)):
        seed = kin.ends(int(cluster[0]), lambda group: not chosen[group])[0]
        for group, _ in kin.grow(seed, lambda group: not chosen[group]):
            part = part if sizes[part] < size else min(parts, key=sizes.__getitem__)
            chosen[group] = part
            sizes[part] += int(groups.sizes[group])
    folds[:], folds[pool] = 0, chosen[groups.of]
    return folds


def _place_whole(groups: Groups, chosen: Positions, parts: range, most: np.ndarray) -> Counter[int]:
    """Fill in `chosen`, but for a group that would take its part past `most`. Returns the sizes."""
    holders, classes, _ = groups.classes()
    kinds, classes_of = len(groups.class_numbers) + 1, Lists(len(groups), holders, classes)
    # Groups sort by the count of their rarest class, then by that class. Those with none are last.
    rarest = np.full(len(groups), (len(groups) + 2) * kinds - 1)
    np.minimum.at(rarest, holders, np.bincount(classes)[classes] * kinds + classes)
    sizes, held = Counter[int](), Counter[tuple[int, int]]()
    # Each group in this order goes to the smallest part, which spreads each class over all parts.
    for group in as_array(np.lexsort((rarest, -groups.sizes, chosen == 0))):
        name, size = int(rarest[group]) % kinds, int(groups.sizes[group])
        part = int(chosen[group]) or min((sizes[k], held[k, name], k) for k in parts)[2]
        if chosen[group] or sizes[part] + size <= most[group]:
            chosen[group] = part
            sizes[part] += size
            held.update((part, each) for each in classes_of[group])
    return sizes

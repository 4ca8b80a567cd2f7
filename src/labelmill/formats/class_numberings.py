"""The ways in which models number the classes of a dataset."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

# COCO's classes by id, from 1. A dash stands for an id that is not used.
_COCO = """
    person bicycle car motorcycle airplane bus train truck boat traffic_light fire_hydrant -
    stop_sign parking_meter bench bird cat dog horse sheep cow elephant bear zebra giraffe -
    backpack umbrella - - handbag tie suitcase frisbee skis snowboard sports_ball kite baseball_bat
    baseball_glove skateboard surfboard tennis_racket bottle - wine_glass cup fork knife spoon bowl
    banana apple sandwich orange broccoli carrot hot_dog pizza donut cake chair couch potted_plant
    bed - dining_table - - toilet - tv laptop mouse remote keyboard cell_phone microwave oven
    toaster sink refrigerator - book clock vase scissors teddy_bear hair_drier toothbrush
""".split()  # noqa: SIM905


class Numbering(NamedTuple):
    meaning: str
    """It completes "the class ids are"."""
    names: Mapping[int, str]
    needs_evidence: bool = False
    """Whether only agreement with the labels can show that a model uses it."""


def numberings(
    classes: Sequence[tuple[str, int | None]], exported: Mapping[str, int], first: int | None
) -> list[Numbering]:
    """List the numberings, the usual one first.

    `exported` holds the ids of an export's manifest. `first` is the first class's number in a
    format that counts positions, and None in one that gives ids.
    """
    own = {id: name for name, id in reversed(classes) if id is not None}
    by_name = sorted({name for name, _ in classes})
    ordered = list(dict.fromkeys([*(own[id] for id in sorted(own)), *by_name]))
    positions = [
        Numbering(f"positions in the list of classes, from {n}", dict(enumerate(ordered, n)))
        for n in (0, 1)
    ]
    ids = [
        Numbering("those of the export", {id: name for name, id in exported.items()}),
        Numbering("those of the data", own),
    ]
    shifted = [
        Numbering("one less than those of the data", {id - 1: name for id, name in own.items()}),
        Numbering("one more than those of the data", {id + 1: name for id, name in own.items()}),
    ]
    alphabetical = [
        Numbering(f"positions among the sorted names, from {n}", dict(enumerate(names, n)), True)
        for names in (by_name, sorted(by_name, key=str.lower))
        for n in (0, 1)
    ]
    spelled = {name.lower().replace(" ", "_"): name for name in by_name if name != "-"}
    coco = [
        Numbering(meaning, {id: spelled[name] for id, name in pairs if name in spelled}, True)
        for meaning, pairs in (
            ("COCO's, from 1 to 90", enumerate(_COCO, 1)),
            ("COCO's, from 0 to 79", enumerate(name for name in _COCO if name != "-")),
        )
    ]
    usual = [] if first is None else [positions[first]]
    every = (*usual, *ids, *reversed(positions), *shifted, *alphabetical, *coco)
    return [each for each in every if each.names]

"""What makes a dataset worse to learn from, whatever the trainer."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

from labelmill.model import codes
from labelmill.model.findings import Finding
from labelmill.model.schema import UNSPLIT
from labelmill.model.text import list_briefly, plural
from labelmill.rules.base import ALWAYS, RuleContext, rule
from labelmill.rules.spellings import merging_flags, spellings_of
from labelmill.samples.leaks import VAL
from labelmill.storage.tables import counts_of, flags_of

_IMBALANCE = 20
# A class is thin in val if it has under this part of its due, and is due so many images that
# chance hardly explains it.
_THIN, _LEAST_DUE = 0.25, 8
# Between digits they carry meaning: 1.5 is not 15.
_SEPARATORS = re.compile(r"(?<!\d)[\s_.-]|[\s_.-](?!\d)")


def divide_anew(context: RuleContext) -> str:
    return f"Label more, or divide anew: {context.convert} --val-split 20%."


def _has_held_out(context: RuleContext) -> bool:
    splits = context.stats.splits
    return "train" in splits and ("val" in splits or "test" in splits)


@rule(_has_held_out, commands=ALWAYS)
def unlearned_classes(context: RuleContext) -> Iterator[Finding]:
    # A conversion may put the images without a split in train.
    learned, known = context.stats.total("train", UNSPLIT).classes, context.stats.total().classes
    if names := sorted(known.keys() - learned.keys()):
        verb = "has" if len(names) == 1 else "have"
        share = f"{len(names):,} of {plural(len(known), 'class')} {verb} no training object"
        message = f"{share}, and cannot be learned: {list_briefly(names, 8)}"
        yield codes.CLASS_ABSENT.at("train", message, divide_anew(context))


@rule(_has_held_out)
def unjudged_classes(context: RuleContext) -> Iterator[Finding]:
    splits, hint = context.stats.splits, divide_anew(context)
    held_out = "val" if "val" in splits else "test"
    seen, judged = splits["train"].classes, splits[held_out].classes
    for name in seen.keys() - judged.keys():
        message = f"it has no {name}, so evaluation says nothing of that class"
        yield codes.CLASS_ABSENT.at(held_out, message, hint)


@rule(lambda c: c.is_drawn is not None and "val" in c.stats.splits, commands=("convert",))
def thinly_judged_classes(context: RuleContext) -> Iterator[Finding]:
    """Related images stay in one split, which may keep nearly all of a class out of val."""
    roles, classes = context.inventory.roles, context.inventory.images["learnable"]
    assert context.is_drawn is not None
    # Predicted labels are kept out of val on purpose.
    is_drawn = context.is_drawn & ~flags_of(context.inventory.images["is_predicted"])
    share = int((is_drawn & (roles == VAL)).sum()) / max(int(is_drawn.sum()), 1)
    held = counts_of(classes.filter(roles == VAL))
    for name, count in counts_of(classes.filter(is_drawn)).items():
        if count * share >= _LEAST_DUE and held.get(name, 0) < _THIN * count * share:
            message = f"it has {held.get(name, 0):,} of the {count:,} images with {name}"
            yield codes.CLASS_THIN.at("val", f"{message}, so its score says little of that class")


@rule()
def imbalance(context: RuleContext) -> Iterator[Finding]:
    for split, counts in context.stats.splits.items():
        ranked = Counter({} if split in ("val", "test") else counts.classes).most_common()
        if rare := [f"{name} ({n:,})" for name, n in ranked if n * _IMBALANCE <= ranked[0][1]]:
            message = (
                f"{ranked[0][0]} has {plural(ranked[0][1], 'object')}, at least {_IMBALANCE} "
                f"times as many as {list_briefly(reversed(rare))}; rare classes are learned last"
            )
            yield codes.CLASS_IMBALANCE.at(split, message)


@rule(
    # In convert, only after a merge: one source's names are its owner's choice.
    lambda c: c.job.command == "check" or len({source.name for source in c.log.detected}) > 1,
    "near-identical class names",
    codes.SIMILAR_NAMES,
    codes.CLASS_UNNAMED,
    commands=ALWAYS,
)
def similar_names(context: RuleContext) -> Iterator[Finding]:
    classes = spellings_of(context, near_namesakes(sorted(context.stats.total().classes)))
    flags = merging_flags(context, classes)
    if context.job.command == "check":
        hint, flags = f"Merge them: {context.convert} {flags}", ""
    else:
        hint = f"Merge them: convert again with {flags}"
        # Ids are never taken back, so a first export is made anew without the other spellings.
        flags += " --fresh" * (context.draw_fresh is None and not context.job.settings.fresh)
    for kept, *others in classes:
        count = "two" if len(others) == 1 else len(others) + 1
        message = f"{', '.join(map(repr, others))} and {kept!r} are {count} classes"
        message += ", and the trainer must tell them apart"
        yield codes.SIMILAR_NAMES.at("classes", message, hint, flags=flags)


def near_namesakes(names: Sequence[str]) -> list[tuple[str, str]]:
    """Names that differ in case, punctuation, a plural s, or one letter dropped or swapped."""
    by_letters = defaultdict(list)
    for name in names:
        by_letters[_SEPARATORS.sub("", name.casefold()) or name].append(name)
    pairs = {pair for group in by_letters.values() for pair in combinations(group[:5], 2)}
    for word, group in by_letters.items():
        slips = {word.removesuffix("s"), word.removesuffix("es")} if len(word) > 3 else set()
        # In short words, and at either end, one letter makes another word: mouse and moose.
        for n in range(1, len(word) - 1) if len(word) >= 6 else ():
            if word[n : n + 2].isalpha():
                slips.add(word[:n] + word[n + 1 :])
                slips.add(word[:n] + word[n + 1] + word[n] + word[n + 2 :])
        for slip in (slips - {word}) & by_letters.keys():
            first, second = sorted((group[0], by_letters[slip][0]))
            pairs.add((first, second))
    return sorted(pairs)

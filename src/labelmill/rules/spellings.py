"""The flags that leave one spelling for each class."""

import shlex
from collections.abc import Iterable

from labelmill.model.values import map_flag
from labelmill.rules.base import RuleContext


def spellings_of(context: RuleContext, pairs: Iterable[tuple[str, str]]) -> list[list[str]]:
    """Join pairs of similar names into classes. The spelling to keep comes first in each."""
    joined: dict[str, frozenset[str]] = {}
    for pair in pairs:
        names = frozenset(pair).union(*(joined.get(name, ()) for name in pair))
        joined |= dict.fromkeys(names, names)
    totals, chosen = context.stats.total().classes, set(context.job.settings.map.values())

    def preference(name: str) -> tuple[object, ...]:
        # The rarer spelling is the likelier slip.
        return name not in chosen, -totals[name], name != name.lower(), len(name), name

    return sorted(sorted(names, key=preference) for names in set(joined.values()))


def merging_flags(context: RuleContext, classes: list[list[str]]) -> str:
    """The flags replace those of the run, since --map renames a class only once."""
    job, selection = context.job, context.inventory.selection
    kept = {name: names[0] for names in classes for name in names[1:]}
    spell = str.lower if job.command == "convert" and job.trainer.sorts_classes else str

    def merged(name: str) -> str:
        return kept.get(spell(name), name)

    renames = {old: merged(job.settings.map.get(old, old)) for old in selection.names}
    flags = [map_flag(old, new) for old, new in renames.items() if old != new]
    if job.settings.classes:
        flags.append(f"--classes={shlex.quote(','.join(map(merged, job.settings.classes)))}")
    return " ".join(flags)

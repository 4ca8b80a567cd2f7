"""Applying the rules. Those of a module run in the order in which they are written."""

from collections.abc import Iterable

from labelmill.model.findings import Finding
from labelmill.rules import health, image_paths, labels, outcome, spec_files, throughout, training
from labelmill.rules.base import Rule, RuleContext
from labelmill.storage.spill import spilling


def apply_rules(context: RuleContext, own: Iterable[Rule] = ()) -> list[Rule]:
    """Add what the rules find to the log, and return the conclusive ones. `own` are a trainer's."""
    # The rules in `outcome` come last, since some apply only if nothing else has failed.
    general = _rules_in(throughout, spec_files, image_paths, labels, training, health)
    ran = []
    for signs in context.log.signs:
        context.stats.add_signs(signs)
    for each in (*general, *own, *_rules_in(outcome)):
        if context.job.command in each.commands and each.when(context):
            context.log.findings += spilling(Finding, each.find(context))
            ran += [each] if each.is_conclusive(context) else []
    return ran


def _rules_in(*modules: object) -> list[Rule]:
    return [each for module in modules for each in vars(module).values() if isinstance(each, Rule)]

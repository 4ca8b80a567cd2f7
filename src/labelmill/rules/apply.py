"""Applying the rules. Those of a module run in the order in which they are written."""

from labelmill.model.registry import TRAINERS, load
from labelmill.rules import (
    ceilings,
    duplicates,
    health,
    image_paths,
    labels,
    outcome,
    spec_files,
    throughout,
    training,
    yolo_folders,
)
from labelmill.rules.base import Rule, RuleContext
from labelmill.rules.hints import is_given, without_given


def apply_rules(context: RuleContext) -> list[Rule]:
    """Add what the rules find to the findings, and return the rules that were conclusive."""
    general = _rules_in(throughout, ceilings, spec_files, image_paths, labels, training)
    general += _rules_in(yolo_folders, health, duplicates)
    own = load(TRAINERS[context.trainer.name]).rules if context.trainer else ()
    ran = []
    # The rules in `outcome` come last, since some apply only if nothing else has failed.
    for each in (*general, *own, *_rules_in(outcome)):
        if context.job.command in each.commands and each.when(context):
            context.findings.extend(each.find(context))
            ran += [each] if each.is_conclusive(context) else []
    settings = context.job.settings
    context.findings.reword("hint", lambda hint: without_given(hint, settings))
    context.findings.reword("flags", lambda flags: "" if is_given(flags, settings) else flags)
    return ran


def _rules_in(*modules: object) -> list[Rule]:
    return [each for module in modules for each in vars(module).values() if isinstance(each, Rule)]

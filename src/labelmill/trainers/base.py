"""What a trainer's module supplies, and how a spec is matched with its trainer."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from labelmill.formats.sources import paths
from labelmill.formats.writer import Writer
from labelmill.model.errors import BadInputError
from labelmill.model.options import Settings
from labelmill.model.registry import TRAINERS, WRITERS, load
from labelmill.model.trainer import ANY_TRAINER, TrainerFacts
from labelmill.rules.base import Rule
from labelmill.rules.spec import TrainingSpec, read_spec
from labelmill.rules.spec_text import Tree, parse_tree


@dataclass(frozen=True, kw_only=True)
class Trainer:
    facts: TrainerFacts
    """These hold under the spec that labelmill writes."""
    writer: type[Writer]
    template: str
    """The data block of its spec, in templates/."""
    second_template: str | None = None
    """The data block for another generation of the trainer, or a script that the spec runs."""
    spell_class: Callable[[str], str] = str
    """Gives a class's name in the spec."""
    blocks: tuple[str, ...] = ()
    """A spec with one of these blocks is this trainer's."""
    fields: tuple[str, ...] = ()
    """A spec with one of these fields is this trainer's, unless it has any trainer's block."""
    resembles: Callable[[Tree], object] = lambda tree: False
    """Recognises a small part of a spec, when no block or field does."""
    spec_is_code: bool = False
    """Whether its spec is a program. Of that, `check` reads only the limit on objects."""
    complete_spec: Callable[[TrainingSpec], TrainingSpec] = lambda spec: spec
    """Fills in the defaults that it has for absent fields."""
    configure: Callable[[TrainerFacts, TrainingSpec], TrainerFacts] = lambda facts, spec: facts
    """Adjusts the facts to the fields that only this trainer has."""
    rules: tuple[Rule, ...] = ()

    @property
    def spec_suffix(self) -> str:
        return self.template.split(".")[1]


def find_trainer(name: str) -> Trainer:
    trainer: Trainer = load(TRAINERS[name])
    return trainer


def writer_class(settings: Settings) -> type[Writer]:
    trainer = find_trainer(settings.trainer)
    return trainer.writer if trainer.facts.format == settings.to else load(WRITERS[settings.to])


def parse_spec(text: str, name: str, trainer: str | None) -> TrainingSpec:
    every = list(map(find_trainer, TRAINERS))
    programs = [t for t in every if t.spec_is_code and t.spec_suffix == paths.suffix_of(name)]
    if programs:
        named = [each for each in programs if name == f"{each.facts.name}.{each.spec_suffix}"]
        chosen = find_trainer(trainer) if trainer else (named or programs)[0]
        return _read_program(text, name, chosen.facts)
    tree = parse_tree(text)
    if tree.has("kitti_config", "coco_config"):
        raise BadInputError("this is a spec for dataset_convert; give the training spec")
    likely = [find_trainer(trainer)] if trainer else []
    likely += [each for each in every if tree.blocks(*each.blocks)]
    likely += [each for each in every if tree.has(*each.fields)]
    likely += [each for each in every if each.resembles(tree)]
    if not likely:
        return read_spec(tree, name, ANY_TRAINER)
    return likely[0].complete_spec(read_spec(tree, name, likely[0].facts))


def _read_program(text: str, name: str, facts: TrainerFacts) -> TrainingSpec:
    limit = facts.object_limit
    stated = re.findall(rf"\b{limit.field}[ =]+(\d{{1,9}})\b", text) if limit else []
    most = int(stated[-1]) if stated else None
    return TrainingSpec(name=name, trainer=facts.name, object_limit=most)


def facts_under(spec: TrainingSpec) -> TrainerFacts:
    """The facts of the spec's trainer, as far as the spec changes them."""
    if not spec.trainer:
        return ANY_TRAINER
    trainer, tree = find_trainer(spec.trainer), spec.tree
    facts, limit = trainer.facts, trainer.facts.object_limit
    # Where the field has a default, 0 stands for it.
    if limit and spec.object_limit is not None and (spec.object_limit or not limit.is_certain):
        stated = replace(limit, most=spec.object_limit - limit.is_exclusive, is_certain=True)
        facts = replace(facts, object_limit=stated)
    facts = with_masks_flag(facts, tree.flag("include_mask"), tree.has("mask_head") or None)
    return trainer.configure(facts, spec)


def with_masks_flag(facts: TrainerFacts, *flags: bool | None) -> TrainerFacts:
    """The first flag that the spec states says whether masks are trained on."""
    for flag in flags:
        if flag is not None:
            return replace(facts, masks="needed" if flag else "unused")
    return facts


def with_crowd_flag(facts: TrainerFacts, spec: TrainingSpec) -> TrainerFacts:
    """TAO's flag is off by default, but a part of a spec without its files may just omit it."""
    skips = spec.tree.flag("skip_crowd_during_training") or not spec.train
    return replace(facts, skips_crowds=bool(skips))

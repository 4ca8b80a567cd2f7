"""No hint advises a flag that was given."""

import re
from contextlib import suppress

from labelmill.model.errors import BadInputError
from labelmill.model.options import OPTIONS, Settings, option_name

_FLAG = r"(--[a-z][a-z-]*)(?: (?!--)([^ ,;]*[^ ,;.:]))?"
_SENTENCE_END, _BEFORE_CHOICE = re.compile(r"(?<=\.) (?=[A-Z])"), re.compile(r"(?=[,;] or )")
# After these words, a hint speaks of a flag that it knows to be given.
_CHANGE = re.compile(r"\b(leave out|raise|lower|check|in place of|up to)\b", re.I)
_NOTHING_LEFT = "The flags that were given do not settle it. Check them, or correct the source."


def first_flags(hint: str) -> str:
    """The flags of the first choice that a hint offers."""
    choice = re.search(rf"{_FLAG}(?: {_FLAG})*", hint)
    flags = re.finditer(_FLAG, choice[0] if choice else "")
    # The word after a switch is prose.
    return " ".join(flag[0] if OPTIONS[option_name(flag[1])].metavar else flag[1] for flag in flags)


def without_given(hint: str, settings: Settings) -> str:
    """Remove each choice of the hint whose flags were all given."""
    sentences = []
    for sentence in _SENTENCE_END.split(hint) if "--" in hint else [hint]:
        choices = _BEFORE_CHOICE.split(sentence.removesuffix("."))
        kept = [choice for choice in choices if not is_given(choice, settings)]
        if kept == choices:
            sentences.append(sentence)
        elif text := re.sub(r"^[,;] or ", "", "".join(kept)):
            text = f"give {text}" if text.startswith("--") else text
            sentences.append(f"{text[0].upper()}{text[1:]}.")
    return " ".join(sentences) or _NOTHING_LEFT


def is_given(advice: str, settings: Settings) -> bool:
    """Whether the advice names flags, and each of them is set as it says."""
    flags = list(re.finditer(_FLAG, advice))
    if not flags or _CHANGE.search(advice[: flags[0].start()]):
        return False
    return all(_is_set(option_name(flag[1]), flag[2], settings) for flag in flags)


def _is_set(name: str, word: str | None, settings: Settings) -> bool:
    if name not in OPTIONS or name not in settings.changed(OPTIONS[name].stage):
        return False
    option, value = OPTIONS[name], getattr(settings, name)
    if option.metavar is None or option.is_path or (word is None and name == "format"):
        return True
    with suppress(BadInputError):
        advised = option.parse(word) if word else None
        if option.repeats and isinstance(advised, tuple):
            return set(advised) <= set(value)
        return bool(advised == value)
    return False

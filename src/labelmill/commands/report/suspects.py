"""The images that a report treats as suspects. A check ranks nearly every image, however sound."""

from labelmill.model.text import plural
from labelmill.rules.predictions.result import Suspect
from labelmill.rules.result import CheckResult

LEAST_SCORE = 0.05


def shown_suspects(result: CheckResult) -> list[Suspect]:
    """They are the first of the result's suspects, so each keeps its rank."""
    return [suspect for suspect in result.suspects if suspect.score >= LEAST_SCORE]


def count_suspects(result: CheckResult) -> str:
    likely = result.evaluation.likely_wrong if result.evaluation else 0
    # The result lists only so many suspects, but counts all the likely ones.
    if not (count := max(len(shown_suspects(result)), likely)):
        return "The model finds no suspect."
    found = plural(count, "suspect")
    return f"The model finds {found}, with {likely:,} likely to have a wrong label."

"""The order in which a person should read findings."""

from collections.abc import Iterable

from labelmill.model import codes
from labelmill.model.findings import SEVERITIES, FindingGroup

# Within a severity, a code ranks by its own place here, or else by that of its effect.
_RANKING = (
    # These explain other findings.
    *(kind.code for kind in codes.MISREADINGS),
    "fatal",
    "rejected",
    # These follow from other findings.
    codes.IMAGE_INCOMPLETE.code,
    codes.TOO_MANY_ERRORS.code,
    codes.NOTHING_TO_WRITE.code,
    # The validation score is missing or dishonest.
    codes.SPLIT_MISSING.code,
    codes.SPLIT_LEAK.code,
    codes.NEAR_DUPLICATE.code,
    codes.SPLIT_OVERLAP.code,
    codes.SPLIT_MOVED.code,
    codes.PREDICTIONS_HELD_OUT.code,
    # A whole class is not learned.
    codes.CLASS_ABSENT.code,
    codes.LABEL_ID_ZERO.code,
    codes.CLASS_MAPPING.code,
    codes.OBJECTS_IGNORED.code,
    codes.SIMILAR_NAMES.code,
    codes.CLASSES_MERGED.code,
    codes.LABEL_CONFLICT.code,
    # Some trainers stop.
    codes.SOURCE_ID.code,
    "lossy",
    "noted",
    "exact",
    "asked",
)
_RANKS = {name: rank for rank, name in enumerate(_RANKING)}


def by_importance(groups: Iterable[FindingGroup]) -> list[FindingGroup]:
    """Sort by severity, then by the harm to training, then by the number of cases."""

    def key(group: FindingGroup) -> tuple[int, int, int, str]:
        rank = _RANKS.get(group.code, _RANKS.get(group.effect, _RANKS["noted"]))
        return SEVERITIES.index(group.severity), rank, -group.count, group.code

    return sorted(groups, key=key)

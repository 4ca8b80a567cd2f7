"""What a check concludes."""

from msgspec import Struct

from labelmill.model.findings import Finding, FindingGroup
from labelmill.model.read_log import Detected
from labelmill.model.summary import Leakage, SplitCounts, notebook_view
from labelmill.model.text import plural
from labelmill.rules.predictions.result import Evaluation, Suspect


class Histogram(Struct):
    edges: list[float] = []
    counts: list[int] = []
    """counts[n] lie from edges[n] up to edges[n + 1]."""


class CheckResult(Struct, kw_only=True):
    ok: bool
    """Whether there is no error."""
    trainer: str | None
    sources: list[Detected]
    splits: dict[str, SplitCounts]
    leakage: dict[str, Leakage]
    findings: list[Finding]
    """The first hundred of each group."""
    groups: list[FindingGroup]
    ruled_out: list[str]
    not_checked: list[str]
    image_sizes: dict[str, int]
    """The commonest, as WxH."""
    box_sizes: Histogram
    """The square root of a box's area, in pixels."""
    evaluation: Evaluation | None = None
    suspects: list[Suspect] = []
    """The likeliest comes first. Both need predictions."""

    def __repr__(self) -> str:
        images = plural(sum(split.images for split in self.splits.values()), "image")
        return f"<CheckResult: {images}. {self.conclusion()}>"

    def _repr_html_(self) -> str:
        return notebook_view(self.conclusion(), self.splits, self.groups)

    def conclusion(self) -> str:
        if self.evaluation and (doubted := self.evaluation.likely_wrong):
            has_faults = any(group.severity != "info" for group in self.groups)
            findings = self._about_findings() if has_faults else "No errors."
            return f"{findings} The model doubts the labels of {plural(doubted, 'image')}."
        return self._about_findings()

    def _about_findings(self) -> str:
        errors, warnings = (
            sum(group.severity == severity for group in self.groups)
            for severity in ("error", "warning")
        )
        if errors:
            also = f" and {plural(warnings, 'kind')} of warning" if warnings else ""
            return f"This will not train as it stands: {plural(errors, 'kind')} of error{also}."
        if warnings:
            # Without a trainer, what would stop only some of them is a warning.
            outlook = (
                f"Nothing found would stop {self.trainer}."
                if self.trainer
                else "Give --trainer to see whether any would stop yours."
            )
            return f"No errors, and {plural(warnings, 'kind')} of warning. {outlook}"
        scope = "as far as it was checked, " if self.not_checked else ""
        return (
            f"Nothing is wrong: {scope}the data is sound, and nothing found would stop "
            f"{self.trainer or 'a trainer'}."
        )

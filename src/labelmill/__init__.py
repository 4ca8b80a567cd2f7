"""Detection datasets to sharded TFRecords that train. The transforms are in labelmill.beam."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from labelmill.api.check import check as check
    from labelmill.api.convert import convert as convert
    from labelmill.api.load_dataset import load_dataset as load_dataset
    from labelmill.api.read import read as read
    from labelmill.checks.result import CheckResult as CheckResult
    from labelmill.model.errors import LabelmillError as LabelmillError
    from labelmill.model.errors import TryAgainError as TryAgainError
    from labelmill.model.errors import UsageError as UsageError
    from labelmill.model.findings import Finding as Finding
    from labelmill.model.schema import Box as Box
    from labelmill.model.schema import Object as Object
    from labelmill.model.schema import Sample as Sample
    from labelmill.model.summary import DataError as DataError
    from labelmill.model.summary import Summary as Summary

__version__ = "0.1.0"

# Imported on first use, so that `labelmill --help` answers at once.
_HOMES = {
    "check": "api.check",
    "CheckResult": "checks.result",
    "convert": "api.convert",
    "load_dataset": "api.load_dataset",
    "read": "api.read",
    "Box": "model.schema",
    "Object": "model.schema",
    "Sample": "model.schema",
    "Finding": "model.findings",
    "Summary": "model.summary",
    "DataError": "model.summary",
    "LabelmillError": "model.errors",
    "TryAgainError": "model.errors",
    "UsageError": "model.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name == "beam":
        return import_module("labelmill.beam")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"labelmill.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "beam"]

from . import beam as beam
from .commands.api.check import check as check
from .commands.api.convert import convert as convert
from .commands.api.load_dataset import load_dataset as load_dataset
from .commands.api.open_dataset import Dataset as Dataset
from .commands.api.open_dataset import open_dataset as open_dataset
from .commands.api.read import read as read
from .model.errors import LabelmillError as LabelmillError
from .model.errors import TryAgainError as TryAgainError
from .model.errors import UsageError as UsageError
from .model.findings import Finding as Finding
from .model.schema import Box as Box
from .model.schema import Keypoint as Keypoint
from .model.schema import Object as Object
from .model.schema import Sample as Sample
from .model.summary import DataError as DataError
from .model.summary import Summary as Summary
from .rules.result import CheckResult as CheckResult

__version__: str

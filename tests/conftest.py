import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.corpus import CORPUS

# Cloud clients would otherwise look for a metadata server.
os.environ.setdefault("NO_GCE_CHECK", "true")
os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
os.environ.setdefault("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def corpus():
    if not CORPUS.is_dir():
        pytest.skip("the corpus of real datasets is not at ../shared/corpus")
    return CORPUS


@pytest.fixture
def without_runner(monkeypatch):
    """For tests of what the steps do to data. Beam takes most of a small run's time."""
    from tests.support.steps import bypass_runner

    bypass_runner(monkeypatch)

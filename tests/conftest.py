import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Property tests are seeded, and the first example may have to compile a kernel.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The directory of real data beside the checkout."""
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        fail_or_skip = pytest.fail if os.environ.get("CI") else pytest.skip
        fail_or_skip("needs the real data in ../shared/data")
    return directory


@pytest.fixture(scope="session")
def shared_cases(shared_data):
    """The directory of small regression inputs beside the checkout."""
    return shared_data.parent / "cases"

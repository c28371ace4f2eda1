import os
import shutil

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

if not shutil.which("nvidia-smi"):
    os.environ.setdefault("TRITON_INTERPRET", "1")


@pytest.fixture(scope="module", autouse=True)
def threads(request):
    """Workers would fight over the cores, so only the primitive's tests get two."""
    with threadpool_limits(2 if "pairwise" in request.path.parts else 1):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def data_home():
    if not os.environ.get("SKUOT_DATA"):
        pytest.skip("SKUOT_DATA does not name a folder with the published data")
    return os.environ["SKUOT_DATA"]

import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("P2PGRID_DATA")
    if not folder:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("set P2PGRID_DATA to the folder that holds london_laqn and beijing_prsa")
    return Path(folder)


@pytest.fixture(params=range(int(os.environ.get("P2PGRID_SEEDS", 3))))
def seed(request):
    return request.param

import os
from pathlib import Path

import pytest

from tests.server.running import running

# Test processes and the servers that they start share few cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

REAL_DATA = Path(os.environ.get("TEPID_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA.is_dir():
        pytest.skip("needs the real simulations: set TEPID_DATA to their folder")
    return REAL_DATA.resolve()


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """No test reads or writes the user's own settings, models or jobs."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("TEPID_")]:
            patch.delenv(name)
        patch.setenv("TEPID_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def server(private_home, tmp_path_factory):
    """One real `tepid serve`, for the tests that do not disturb it."""
    with running(tmp_path_factory.mktemp("server")) as started:
        yield started

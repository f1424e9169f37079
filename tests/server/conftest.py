import pytest

from tests.server.jobs import FAULTY
from tests.server.lab import lab_backends
from tests.server.running import running

SMALL_LIMITS = {
    "TEPID_MAX_UPLOAD_BYTES": 64 * 2**20,
    "TEPID_MAX_JSON_BYTES": 2**20,
    "TEPID_MAX_FILES": 8,
    "TEPID_MAX_QUEUED_JOBS": 4,
    "TEPID_MAX_JOB_MEMORY_BYTES": 1500 * 2**20,
}


@pytest.fixture(scope="session")
def faulty(tmp_path_factory):
    """An embedded server with small limits, whose worker misbehaves on request."""
    with running(tmp_path_factory.mktemp("faulty"), FAULTY | SMALL_LIMITS) as server:
        yield server


@pytest.fixture
def client(faulty):
    return faulty.client


@pytest.fixture(scope="session")
def backends():
    with lab_backends() as lab:
        yield lab


@pytest.fixture(scope="session")
def lab(backends):
    """The API and two workers start together on an empty database, as they do under Docker."""
    backends.start("api", FAULTY)
    for name in ("worker", "worker-2"):
        backends.start("worker", FAULTY, name)
    backends.server().wait_until_healthy()
    return backends


@pytest.fixture(scope="session")
def ada(lab):
    """The lab server as one of its users sees it."""
    return lab.server(lab.token("ada"))

"""One user cannot crowd out another: turns, shares of the queue, stalled uploads and memory."""

import asyncio
import time

import httpx
import psutil
import pytest

from tepid_core.contract.settings import Settings
from tepid_core.machine import available_memory
from tepid_service.app import create_app
from tepid_service.state import State
from tests.server.jobs import refusal

MULTIPART = {"Content-Type": "multipart/form-data; boundary=x"}
START = b'--x\r\nContent-Disposition: form-data; name="catalog"; filename="a.csv"\r\n\r\n'
END = b"\r\n--x--\r\n"
MIB = 2**20


def api(home, *users, **settings):
    """A lab's API without workers, as each of these users reaches it."""
    state = State(Settings(home=home, **settings), require_tokens=True)
    state.database.migrate()
    transport = httpx.ASGITransport(create_app(state))
    return [
        httpx.AsyncClient(
            transport=transport,
            base_url="http://localhost",
            headers=MULTIPART | {"Authorization": f"Bearer {state.tokens.create(user)}"},
        )
        for user in users
    ]


def post(client, pieces=1, size=1, pause=0.0, **headers):
    async def body():
        yield START
        for _ in range(pieces):
            await asyncio.sleep(pause)
            yield b"1" * size
        yield END

    return client.post("/infer/wdm", content=body(), headers=headers)


def test_a_user_fills_only_their_share_of_the_queue(tmp_path):
    ada, bo = api(tmp_path, "ada", "bo", max_queued_jobs=12)
    key = {"Idempotency-Key": "first"}

    async def story():
        first = (await post(ada, **key)).json()["id"]
        burst = await asyncio.gather(*(post(ada, pause=0.05) for _ in range(10)))
        assert sorted(response.status_code for response in burst) == [202] * 2 + [429] * 8
        full = await post(ada)
        assert refusal(full) == (429, "queue_full") and "Your share" in full.text
        assert (await post(bo)).status_code == 202
        assert (await post(ada, **key)).json()["id"] == first
        await ada.post(f"/jobs/{first}/cancel")
        assert (await post(ada)).status_code == 202

    asyncio.run(story())


@pytest.mark.parametrize(
    ("pieces", "size", "pause", "status"),
    [(1, 1, 1000, 408), (10_000, 1, 0.05, 408), (15, 2**16, 0.1, 202)],
    ids=["stalled", "trickling", "slow but steady"],
)
def test_only_an_upload_that_makes_no_progress_times_out(tmp_path, pieces, size, pause, status):
    (ada,) = api(tmp_path, "ada", upload_timeout_seconds=1, max_queued_jobs=4)
    response = asyncio.run(post(ada, pieces, size, pause))
    assert response.status_code == status
    if status == 408:
        assert refusal(response) == (408, "upload_timeout")
        assert not any((tmp_path / "uploads").iterdir())
        assert asyncio.run(post(ada)).status_code == 202, "it still takes up the user's share"


def test_200_stalled_uploads_do_not_delay_another_users(tmp_path):
    ada, bo = api(tmp_path, "ada", "bo")
    large = {"Content-Length": str(4 * MIB)}

    async def story():
        stalled = [asyncio.create_task(post(ada, pause=1000, **large)) for _ in range(200)]
        await asyncio.sleep(0.1)
        start = time.monotonic()
        assert (await post(bo, size=4 * MIB, **large)).status_code == 202
        assert time.monotonic() - start < 3 and not any(task.done() for task in stalled)

    asyncio.run(story())


@pytest.mark.parametrize(
    ("groups", "files", "slurm", "expected"),
    [
        (None, {}, {}, None),
        ("0::/", {"memory.max": "max"}, {}, None),
        ("0::/", {"memory.max": 512 * MIB}, {}, 512),
        ("0::/job/step", {"job/memory.max": 300 * MIB, "job/step/memory.max": "max"}, {}, 300),
        ("4:memory:/docker/1a\n0::/", {"memory/memory.limit_in_bytes": 200 * MIB}, {}, 200),
        ("4:memory:/job", {"memory/job/memory.limit_in_bytes": 9223372036854771712}, {}, None),
        ("0::/", {"memory.max": 512 * MIB}, {"MEM_PER_NODE": "400"}, 400),
        ("0::/", {}, {"MEM_PER_CPU": "100", "CPUS_ON_NODE": "6"}, 600),
        ("0::/", {}, {"MEM_PER_NODE": "0"}, None),
    ],
)
def test_memory_is_that_of_the_container_or_the_slurm_job(
    tmp_path, monkeypatch, groups, files, slurm, expected
):
    texts = {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    for name, text in (texts | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE"):
        monkeypatch.setenv(f"SLURM_{name}", slurm.get(name, ""))
    machine = psutil.virtual_memory().total
    assert available_memory(tmp_path) == (expected * MIB if expected else machine)

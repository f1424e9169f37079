"""200 jobs while everything that can be killed is killed."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urlsplit
from uuid import uuid4

import httpx
import psutil
from redis import Redis

from tests.server.jobs import FAULTY, ended, submit
from tests.server.running import is_alive, running, until

JOBS, BATCH = 200, 25


def send(client, seed):
    """As a careful client does: repeat the request, with its key, until it is answered."""
    key = {"Idempotency-Key": uuid4().hex}

    def attempt():
        with suppress(httpx.TransportError):
            response = submit(client, "slow.fault", headers=key, seed=seed, samples=20)
            return response.status_code != 503 and response

    response = until(attempt)
    assert response.status_code in (200, 202), response.text
    return response.json()["id"]


def check_under_fire(server, blows):
    """Each blow falls while its batch is being sent and earlier jobs are queued or running."""
    client, chance, sent = server.client, random.Random(0), []
    assert len(blows) * BATCH == JOBS
    before = len(client.get("/jobs?limit=1000").json()["jobs"])
    with ThreadPoolExecutor(4) as pool:
        for index, blow in enumerate(blows):
            batch = [pool.submit(send, client, index * BATCH + n) for n in range(BATCH)]
            batch[BATCH // 2].result()
            time.sleep(chance.uniform(0, 0.02))
            blow()
            sent += [future.result() for future in batch]
            server.wait_until_healthy()
            ended(client, sent[-BATCH])
    jobs = [ended(client, id) for id in sent]

    assert [job["status"] for job in jobs] == ["succeeded"] * JOBS
    assert len(client.get("/jobs?limit=1000").json()["jobs"]) == before + JOBS
    assert any(job["attempts"] > 1 for job in jobs), "no blow met a running job"
    for seed, job in enumerate(jobs):
        assert job["result"] == submit(client, seed=seed, samples=20, wait=100).json()["result"]
    until(lambda: not (server.home / "uploads" / sent[-1]).exists())


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def restart(program):
    program.kill()
    program.start()


def test_the_embedded_server_loses_no_job(tmp_path):
    with running(tmp_path, FAULTY) as server:

        def processes():
            kill(server.program.family()[2:])

        def worker():
            kill(server.program.family()[1:2])

        def api():
            family = server.program.family()
            restart(server.program)
            until(lambda: not any(map(is_alive, family)))

        def queue():
            for message in tmp_path.glob("queue/*.msg"):
                message.unlink(missing_ok=True)

        def everything():
            kill(server.program.family()[1:])
            restart(server.program)

        blows = [processes, queue, worker, processes, api, queue, everything, processes]
        check_under_fire(server, blows)


def test_the_lab_server_loses_no_job(lab):
    programs = lab.programs

    def processes():
        kill(programs["worker"].family()[1:] + programs["worker-2"].family()[1:])

    def worker():
        restart(programs["worker"])

    def api():
        restart(programs["api"])

    def redis():
        restart(programs["redis"])

    def flush():
        url = urlsplit(lab.env("api")["TEPID_BROKER_URL"])
        password = (lab.folder / "secrets" / "redis").read_text().strip()
        assert Redis(url.hostname, url.port, password=password).flushall()

    def connections():
        others = "FROM pg_stat_activity WHERE datname = 'tepid' AND pid <> pg_backend_pid()"
        assert lab.sql(f"SELECT pg_terminate_backend(pid) {others}")

    blows = [processes, redis, api, flush, worker, connections, redis, processes]
    check_under_fire(lab.server(lab.token("under-fire")), blows)

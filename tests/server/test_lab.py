"""The lab server, run from docker-compose.yml on real Redis and PostgreSQL."""

import hashlib
import re
import signal
import socket

import pytest
import redis

from tests.server.jobs import LEASE, Held, ended, refusal, submit
from tests.server.lab import ROOT, compose_config
from tests.server.running import until


def test_only_the_api_is_published_and_every_server_is_watched():
    services = compose_config()["services"]
    assert [name for name, service in services.items() if "ports" in service] == ["api"]
    assert not any(
        "deploy" in service or "container_name" in service for service in services.values()
    )
    for name in ("api", "worker", "redis", "postgres"):
        assert services[name]["restart"] == "unless-stopped" and services[name]["healthcheck"]
    assert re.search(r"^USER tepid$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)


def test_the_overrides_add_gpus_and_let_other_machines_join():
    env = {"TEPID_SHARED_HOME": "/mnt/tepid", "TEPID_PRIVATE_ADDRESS": "127.0.0.2"}
    services = compose_config("gpu", "remote", **env)["services"]
    (device,) = services["worker"]["deploy"]["resources"]["reservations"]["devices"]
    assert device["capabilities"] == ["gpu"]
    for name in ("redis", "postgres"):
        assert [port["host_ip"] for port in services[name]["ports"]] == ["127.0.0.2"]
    for name in ("api", "worker"):
        mounts = {volume["target"]: volume["source"] for volume in services[name]["volumes"]}
        assert mounts == {"/data": "/mnt/tepid", "/secrets": "secrets"}


def test_every_service_passes_its_own_health_check(lab, ada):
    assert all(map(lab.is_healthy, ("api", "worker", "redis", "postgres")))
    until(lambda: ada.health()["workers"] == 4)
    assert "tepid tokens create" in lab.programs["api"].output()


def test_passwords_are_random_required_and_made_once(lab):
    before = [file.read_text() for file in sorted((lab.folder / "secrets").iterdir())]
    lab.run("passwords", *lab.services["passwords"]["command"]).check_returncode()
    assert [file.read_text() for file in sorted((lab.folder / "secrets").iterdir())] == before
    assert len(set(before)) == 2 and all(len(password) > 60 for password in before)
    with pytest.raises(redis.AuthenticationError):
        redis.from_url(lab.env("api")["TEPID_BROKER_URL"]).ping()


def test_only_health_the_page_and_the_docs_need_no_token(lab, ada):
    anonymous, stranger = lab.server().client, lab.server("tepid_guess").client
    for path in ("/health", "/docs", "/openapi.json", "/"):
        assert anonymous.get(path).status_code == 200
    for path, methods in anonymous.get("/openapi.json").json()["paths"].items():
        for method in methods if path not in ("/health", "/", "/example.hdf5") else ():
            for client in (anonymous, stranger):
                assert refusal(client.request(method, path)) == (401, "unauthorized"), path
    assert ada.client.get("/jobs", headers={"Host": "tepid.example"}).status_code == 200


def test_a_token_is_checked_before_the_body_is_sent(lab):
    with socket.create_connection(("127.0.0.1", lab.api_port), timeout=60) as connection:
        connection.sendall(
            b"POST /infer/wdm HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000000000\r\n"
            b"Content-Type: multipart/form-data; boundary=x\r\nExpect: 100-continue\r\n\r\n"
        )
        assert connection.recv(12) == b"HTTP/1.1 401"


def test_users_see_only_their_own_jobs_until_revoked(lab, ada):
    bo, key = lab.server(lab.token("bo")), {"Idempotency-Key": "the same"}
    id = submit(ada.client, wait=100, headers=key).json()["id"]
    for method, path in [("GET", ""), ("GET", "/samples.npz"), ("POST", "/cancel"), ("DELETE", "")]:
        assert refusal(bo.client.request(method, f"/jobs/{id}{path}")) == (404, "unknown_job")
    assert bo.client.get("/jobs").json() == {"jobs": [], "next": None}
    assert submit(bo.client, wait=100, headers=key).json()["id"] != id

    token_id = hashlib.sha256(bo.token.encode()).hexdigest()[:8]
    assert re.search(rf"{token_id} +bo ", lab.run("api", "tepid", "tokens", "list").stdout)
    lab.run("api", "tepid", "tokens", "revoke", token_id).check_returncode()
    assert bo.client.get("/jobs").status_code == 401
    assert ended(ada.client, id)["status"] == "succeeded"
    for file in [*(lab.folder / "postgres" / "pg_wal").glob("0*"), *lab.folder.glob("*.log")]:
        assert bo.token.encode() not in file.read_bytes()


def test_a_job_sent_while_redis_is_down_runs_when_it_returns(lab, ada):
    lab.programs["redis"].kill()
    assert refusal(ada.client.get("/health")) == (503, "broker_down")
    accepted = submit(ada.client)
    lab.programs["redis"].start()
    assert accepted.status_code == 202
    assert ended(ada.client, accepted.json()["id"])["status"] == "succeeded"


def test_running_jobs_outlast_a_database_outage_longer_than_their_lease(lab, ada):
    finishing, long = Held(ada.client, lab.home), Held(ada.client, lab.home)
    api, postgres = lab.programs["api"], lab.programs["postgres"]
    sweeps = api.output().count("the database is down")
    postgres.process.send_signal(signal.SIGQUIT)
    postgres.process.wait()
    assert refusal(ada.client.get("/health")) == (503, "database_down")
    assert refusal(submit(ada.client)) == (503, "database_down")
    (lab.home / f"open-{finishing.name}").touch()
    until(lambda: api.output().count("the database is down") > sweeps + 5)
    postgres.start()
    ada.wait_until_healthy()
    assert ada.client.get(f"/jobs/{long.id}?wait={LEASE + 2}").json()["status"] == "running"
    for held in (finishing, long):
        job = held.release()
        assert (job["status"], job["attempts"]) == ("succeeded", 1)


def test_the_job_of_a_machine_that_dies_moves_to_another(lab, ada):
    held = Held(ada.client, lab.home)
    workers = [lab.programs["worker"], lab.programs["worker-2"]]
    (dying,) = (w for w in workers if held.pid in [process.pid for process in w.family()])
    dying.kill()
    job = held.release()
    dying.start()
    assert (job["status"], job["attempts"]) == ("succeeded", 2)

"""Real Tepid processes for tests: `with running(home) as server: server.client.get(...)`."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

TEPID = (sys.executable, "-P", "-m", "tepid")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition, seconds=120):
    """Poll until `condition()` is true, and return what it gave."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition}"
        time.sleep(0.05)
    return found


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Program:
    """A process that can be killed and started again. Its output collects in `log`."""

    def __init__(self, command, log, env=None, **popen):
        self.command, self.log, self.popen = [str(word) for word in command], Path(log), popen
        self.env = os.environ | {name: str(value) for name, value in (env or {}).items()}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        with self.log.open("ab") as log:
            self.process = psutil.Popen(
                self.command,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **self.popen,
            )

    def output(self):
        return self.log.read_text()

    def check(self):
        assert self.process.poll() is None, f"{self.command} ended:\n{self.output()}"

    def family(self):
        with suppress(psutil.NoSuchProcess):
            return [self.process, *self.process.children(recursive=True)]
        return []

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        family = self.family()
        with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
            self.process.terminate()
            self.process.wait(30)
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()


@dataclass
class Server:
    url: str
    home: Path
    client: httpx.Client
    program: Program
    token: str | None = None

    def health(self):
        self.program.check()
        with suppress(httpx.TransportError):
            return self.client.get("/health").json()
        return {}

    def wait_until_healthy(self):
        until(lambda: self.health().get("status") == "ok")


@contextmanager
def running(home, env=None, *, tokens=False, tepid=TEPID, cwd=None):
    """A healthy `tepid serve` on a free port, with `env` added to its environment.

    With `tokens` it requires them, and `.client` sends `.token`, which is the user `test`'s.
    """
    home, port, token = Path(home), free_port(), None
    home.mkdir(parents=True, exist_ok=True)
    env = {"TEPID_HOME": home, **(env or {})}
    command = [*tepid, "serve", "--port", port, *(["--tokens"] if tokens else [])]
    program = Program(command, home / "serve.log", env, cwd=cwd)
    url = f"http://127.0.0.1:{port}"
    with program, httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
        if tokens:
            create = [*tepid, "tokens", "create", "test"]
            token = subprocess.check_output(create, env=program.env, text=True).strip()
            client.headers["Authorization"] = f"Bearer {token}"
        server = Server(url, home, client, program, token)
        server.wait_until_healthy()
        yield server

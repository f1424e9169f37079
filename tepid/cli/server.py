"""`tepid serve`, `api` and `worker`."""

import logging
import os
import signal
import socket
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from tepid.cli import admin

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")]

app = typer.Typer()
app.add_typer(admin.tokens, name="tokens")
app.add_typer(admin.jobs, name="jobs")


@app.command()
def serve(
    port: Port = 8000,
    host: Host = "127.0.0.1",
    tokens: Annotated[
        bool, typer.Option("--tokens", help="Require tokens on loopback too, as beyond it.")
    ] = False,
) -> None:
    """Run the API and a worker on this machine."""
    from tepid import embedded

    _start()
    embedded.serve(admin.read_settings(), host, port, tokens)


@app.command()
def api(port: Port = 8000, host: Host = "127.0.0.1") -> None:
    """Run a lab server's API, which requires tokens."""
    from service.server import Server, listen
    from service.state import State

    _start()
    with listen(host, port) as listener:
        # On loopback too, since a proxy in front of it would let the world in.
        state = State(admin.read_settings(), require_tokens=True)
        state.database.migrate()
        logging.getLogger("tepid").info("listening on %s port %d", *listener.getsockname()[:2])
        Server(state).run([listener])


@app.command()
def worker(parent: Annotated[int | None, typer.Option(hidden=True)] = None) -> None:
    """Run a lab server's worker: TEPID_WORKER_PROCESSES jobs at a time."""
    from worker.heartbeats import EMBEDDED
    from worker.pool import Pool

    signals: list[object] = []
    _start(on_signal=lambda number, _: signals.append(number))
    pool = Pool(admin.read_settings(), EMBEDDED if parent else socket.gethostname())
    pool.database.migrate()
    pool.run(lambda: bool(signals) or parent not in (None, os.getppid()))


def _start(on_signal: Callable[[int, object], None] = lambda *_: sys.exit(0)) -> None:
    """Set up the log, and make Ctrl-C and SIGTERM an orderly stop."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("tepid").setLevel(logging.INFO)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)

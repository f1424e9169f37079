"""`tepid serve`, `api` and `worker`."""

import logging
import os
import signal
import socket
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Annotated

import typer

from tepid.cli import admin
from tepid_core.contract.errors import TepidError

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
    from tepid_core.contract.settings import Settings

    _start()
    embedded.serve(Settings(), host, port, tokens)


@app.command()
def api(port: Port = 8000, host: Host = "127.0.0.1") -> None:
    """Run a lab server's API, which requires tokens."""
    from tepid_core.contract.settings import Settings
    from tepid_service.server import Server, listen
    from tepid_service.state import State

    _start()
    with listen(host, port) as listener:
        # On loopback too, since a proxy in front of it would let the world in.
        state = State(Settings(), require_tokens=True)
        state.database.migrate()
        logging.getLogger("tepid").info("listening on %s port %d", *listener.getsockname()[:2])
        Server(state).run([listener])


@app.command()
def worker(
    check: Annotated[
        bool, typer.Option("--check", help="Only check that this machine has a live worker.")
    ] = False,
    parent: Annotated[int | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run a lab server's worker: TEPID_WORKER_PROCESSES jobs at a time."""
    from tepid_core.contract.settings import Settings
    from tepid_worker.heartbeats import EMBEDDED, Heartbeats

    settings, group = Settings(), EMBEDDED if parent else socket.gethostname()
    database = admin.open_database()
    if check:
        if not Heartbeats(database).devices(settings.lease_seconds, f"{group}/"):
            raise TepidError("worker_down", f"No worker on {group} is ready. See its log.")
        return

    # torch, BLAS and Arrow each read this as they load, and would otherwise each take every core.
    os.environ.setdefault("OMP_NUM_THREADS", str(_threads_each(settings.worker_processes)))
    # Should a library ask for CUDA as it loads, this way of asking leaves it usable after a fork.
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    import torch

    from tepid_worker.pool import Pool

    # Importing PyTorch Geometric here saves each new process seconds. But it starts the CUDA
    # driver, and no process that is forked after that can use a GPU.
    if settings.device == "cpu" or not torch.backends.cuda.is_built():
        import_module("torch_geometric")
    signals: list[object] = []
    _start(on_signal=lambda number, _: signals.append(number))
    Pool(settings, database, group).run(lambda: bool(signals) or parent not in (None, os.getppid()))


def _threads_each(processes: int) -> int:
    """Each process's share of the cores, but at most 8: more threads only delay small jobs."""
    from tepid_core.machine import available_cores

    return max(1, min(8, available_cores() // processes))


def _start(on_signal: Callable[[int, object], None] = lambda *_: sys.exit(0)) -> None:
    """Set up the log and the allocator, and make Ctrl-C and SIGTERM an orderly stop."""
    from tepid_core.machine import keep_freed_memory

    keep_freed_memory()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("tepid").setLevel(logging.INFO)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)

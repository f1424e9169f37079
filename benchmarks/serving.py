"""Upload to answer, through curl, the client and the command."""

import http.client
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from statistics import median

import httpx
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

import tepid
from benchmarks import inputs
from benchmarks.timing import faster, line, race, seconds, show, within
from tests.server.running import TEPID, Program, free_port, running, until

INFER = "/infer/wdm?wait=60"
CLIENTS, JOBS_EACH = 16, 25
CURL_ROUNDS = 105


@contextmanager
def usual_server(scratch):
    redis, port = free_port(), free_port()
    env = {"USUAL_REDIS": f"redis://127.0.0.1:{redis}", "OMP_NUM_THREADS": 1}
    python, module = (sys.executable, "-m"), "benchmarks.usual_stack"
    commands = (
        ["redis-server", "--bind", "127.0.0.1", "--port", redis, "--save", ""],
        [*python, "celery", "-A", f"{module}.celery", "worker", "--concurrency", 2],
        [*python, "uvicorn", f"{module}:app", "--port", port, "--log-level", "warning"],
    )
    url = f"http://127.0.0.1:{port}"

    def is_up():
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/health", trust_env=False).is_success

    with ExitStack() as stack:
        for command in commands:
            stack.enter_context(Program(command, scratch / "usual.log", env))
        until(is_up)
        yield url


def curl(url, path, *flags):
    """curl's own clock, which leaves out the start of its process."""
    command = ["curl", "-sSf", "--noproxy", "*", "-w", "\n%{time_total}", "-F", f"catalog=@{path}"]
    answer, _, total = subprocess.check_output([*command, *flags, url], text=True).rpartition("\n")
    assert "percentiles" in answer
    return float(total)


def curl_race(urls, path, *flags):
    """Each one's warm median. They take turns, as in `race`."""
    rounds = [[curl(url, path, *flags) for url in urls] for _ in range(CURL_ROUNDS)]
    return np.median(rounds[4:], axis=0)


def under_load(url, route, path):
    """Jobs a second, and the 95th percentile of /health meanwhile."""
    request = httpx.Request("POST", url, files={"catalog": path.read_bytes()})
    body, headers = request.read(), {"Content-Type": request.headers["Content-Type"]}

    def ask(connection, *arguments):
        connection.request(*arguments)
        response = connection.getresponse()
        assert (response.read(), response.status)[1] == 200

    def connect():
        return http.client.HTTPConnection(url.removeprefix("http://"), timeout=120)

    def client():
        connection = connect()
        for _ in range(JOBS_EACH):
            ask(connection, "POST", route, body, headers)
        return time.perf_counter()

    with ThreadPoolExecutor(CLIENTS) as pool:
        start, probe, delays = time.perf_counter(), connect(), []
        clients = [pool.submit(client) for _ in range(CLIENTS)]
        while not all(future.done() for future in clients):
            delays.append(seconds(partial(ask, probe, "GET", "/health")))
            time.sleep(0.05)
    duration = max(future.result() for future in clients) - start
    return CLIENTS * JOBS_EACH / duration, np.percentile(delays, 95)


def stage_totals(server):
    families = text_string_to_metric_families(server.client.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return {s.labels["stage"]: s.value for s in samples if s.name == "tepid_stage_seconds_sum"}


def cpu_totals(server):
    api, *workers = (sum(process.cpu_times()[:2]) for process in server.program.family())
    return np.array([api, sum(workers)])


def main(scratch, _data):
    bare, wide, with_ids, _ = inputs.boxes(scratch)
    sized = {f"{path.stat().st_size / 1e6:.0f} MB": path for path in (bare, wide)}
    start = time.perf_counter()
    with running(scratch / "serving") as server:
        ready = time.perf_counter() - start
        first = curl(server.url + INFER, bare)
        warm = median(curl(server.url + INFER, bare) for _ in range(21))
        line("`tepid serve` until `/health` is ready", show(ready))
        within("the first job after that, against a warm one", first, warm, 3)
        with usual_server(scratch) as usual:
            urls = server.url + INFER, f"{usual}/infer"
            for size, path in sized.items():
                before = stage_totals(server)
                faster(f"one box by curl, {size}", *curl_race(urls, path), 2)
                spent = {stage: t - before[stage] for stage, t in stage_totals(server).items()}
                means = (f"{stage} {show(t / CURL_ROUNDS)}" for stage, t in spent.items())
                line("of which", ", ".join(means))

            client, session = tepid.Client(server.url), httpx.Client(trust_env=False, timeout=60)

            def post(path):
                with path.open("rb") as file:
                    session.post(urls[1], files={"catalog": file}).raise_for_status()

            for what, path, target in (("", wide, 2), (" and 120 MB of particle IDs", with_ids, 5)):
                times = race(partial(client.infer, "wdm", path), partial(post, path))
                faster(f"the larger box{what}, through the client", *times, target)

            for size, path in sized.items():
                before = cpu_totals(server)
                runs = [
                    (*under_load(server.url, INFER, path), under_load(usual, "/infer", path)[0])
                    for _ in range(3)
                ]
                ours, health, theirs = np.median(runs, axis=0)
                verdict = f"{ours / theirs:.1f}x (target 2x); `/health` {show(health)} (target 50)"
                line(f"16 clients, {size}", f"{ours:.0f} jobs/s", f"{theirs:.0f} jobs/s", verdict)
                api, workers = (cpu_totals(server) - before) / (len(runs) * CLIENTS * JOBS_EACH)
                line("CPU time of a job", f"API {show(api)}, workers {show(workers)}")

        command = [*TEPID, "infer", "wdm", wide, "--json"]
        commands = {
            "`tepid --help`": [*TEPID, "--help"],
            "`tepid infer --server`, one box": [*command, "--server", server.url],
            "`tepid infer` in its own process, one box": command,
        }
        for what, words in commands.items():
            line(what, show(*race(partial(subprocess.check_output, words), repeats=3)))

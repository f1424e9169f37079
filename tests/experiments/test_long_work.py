"""Progress, and work that is spread over processes."""

import os
import re
import signal
import time

import psutil
import pytest

import tepid_training.progress
from tepid_core.contract.errors import InputError, TepidError
from tepid_training.in_parallel import in_parallel, report_share
from tepid_training.progress import progress
from tests.server.running import until


@pytest.fixture
def logged(capfd, monkeypatch):
    """Wait for a line on standard error, which is a file here, and give all of that file."""
    monkeypatch.setattr(tepid_training.progress, "LOG_SECONDS", 0.01)
    parts = []

    def wait_for(pattern):
        until(lambda: parts.append(capfd.readouterr().err) or re.search(pattern, "".join(parts)))
        return "".join(parts)

    return wait_for


def test_a_log_file_gets_plain_lines_of_the_outermost_work(logged):
    with progress("Outer", lambda: 0.25), progress("Inner", lambda: 0.5):
        log = logged(r"after 1 s")
    assert re.fullmatch(r"(Outer: 25% after \d+ s, about \d+ s left\n)+", log)


def test_the_share_done_is_weighted_by_cost_and_comes_from_the_processes(capfd, monkeypatch):
    monkeypatch.setattr(tepid_training.progress, "LOG_SECONDS", 0.01)

    def work(share):
        report_share(share)
        # Not through `capfd`, which would take the lines away from the other process.
        until(lambda: b"Work: 20% " in os.pread(2, 2**20, 0) or share == 0)
        return os.getpid()

    assert os.getpid() not in in_parallel(work, [1 / 9, 0], "Work", 2, costs=[9, 1])


def test_results_come_in_the_order_of_the_tasks():
    delays = [0.2, 0, 0.1, 0.01]
    assert in_parallel(lambda delay: time.sleep(delay) or delay, delays, "Work", 2) == delays


def refuse():
    raise InputError("no_rows", "Nothing is left.")


@pytest.mark.parametrize(
    ("fault", "code"),
    [(refuse, "no_rows"), (lambda: os.kill(os.getpid(), signal.SIGKILL), "process_killed")],
)
def test_a_failure_ends_the_other_tasks_at_once(fault, code):
    before = psutil.Process().children()
    with pytest.raises(TepidError) as raised:
        in_parallel(lambda task: task(), [lambda: time.sleep(3600), fault], "Work", 2)
    assert raised.value.code == code
    assert {*psutil.Process().children()} <= {*before}

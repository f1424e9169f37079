import sys

import pytest

from tepid.cli import main
from tepid_training.mock.suite import write_suite


@pytest.fixture(scope="session")
def mocks(tmp_path_factory):
    """Small mock suites of every design."""
    folder = tmp_path_factory.mktemp("mocks")
    for design, boxes in {"wdm": 24, "lh": 15, "cv": 5, "1p": 13}.items():
        write_suite(folder / design, boxes, 0, design, processes=1, box_mpc_h=8)
    return folder


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TEPID_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def tepid(home, monkeypatch, capfd):
    """Run the command in this process, check its exit status, and give all that it printed."""

    def run(*words, status=0, **settings):
        changes = [f"--set={key.replace('__', '.')}={value}" for key, value in settings.items()]
        monkeypatch.setattr(sys, "argv", ["tepid", *map(str, words), *changes])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = "".join(capfd.readouterr())
        assert stopped.value.code == status, printed
        return printed

    return run

"""The manual's examples run as they are written."""

import re
import shlex
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language, server):
    text = (DOCS / page).read_text().replace("http://localhost:8000", server.url)
    return "".join(re.findall(f"```{language}\n(.*?)```", text, re.DOTALL))


def test_the_python_examples(server, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(examples("python.md", "python", server), {})
    assert "contradictory_option" in capsys.readouterr().out
    assert Path("wdm.pdf").exists()


def test_the_commands(server, command):
    for line in examples("command.md", "sh", server).splitlines():
        status, _, errors = command(*shlex.split(line)[1:])
        assert status == 0, errors
    assert {"wdm.pdf", "halos.csv", "boxes.csv", "box_2.npz"} <= {p.name for p in Path().iterdir()}

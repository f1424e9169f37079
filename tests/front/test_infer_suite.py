"""`tepid infer --suite` with parameter tables, snapshots and several suites."""

import json
from pathlib import Path

import pandas as pd
import pytest

from tepid.cli.suite import answer_suite
from tepid_core.contract.errors import InputError
from tepid_core.contract.options import Options
from tepid_store import EXAMPLE_CATALOG
from tests.inputs.files import read, write

TABLE = "Name WDM Omega_m sigma_8 seed\nbox_0 0.4 0.29 0.7 5\nbox_1 0 0.31 0.9 6\n"


def link_boxes(folder, count=2):
    for number in range(count):
        Path(folder, f"box_{number}").mkdir(parents=True)
        Path(folder, f"box_{number}/groups_090.hdf5").symlink_to(EXAMPLE_CATALOG)


def test_the_truth_stands_beside_each_answer(command):
    link_boxes("a", 3)
    link_boxes("b", 1)
    Path("a/parameters.txt").write_text(TABLE)
    status, out, _ = command("infer", "wdm", "--suite=a", "--suite=b", "--save=a/all.csv")
    saved = pd.read_csv("a/all.csv")
    assert status == 0
    assert saved.simulation.tolist() == ["a/box_0", "a/box_1", "a/box_2", "b/box_0"]
    assert saved.inverse_mass_true.fillna(-1).tolist() == [0.4, 0, -1, -1]
    assert saved.mass_true[0] == 2.5 and "seed_true" not in saved
    assert "true mass" in out and " 2.5 " in out.splitlines()[1]

    rows = json.loads(command("infer", "wdm", "--suite=a", "--json")[1])["simulations"]
    assert [row.get("mass_true") for row in rows] == [2.5, None, None]


def test_each_simulation_is_given_its_own_parameters(command):
    link_boxes("a", 3)
    Path("table.txt").write_text(TABLE)
    words = ["infer", "wdm", "--suite=a", "--force", "--save={}.json", "--known-from-table"]
    assert "no_parameter_table" in command(*words, "omega_m")[2]
    words.insert(2, "--parameters=table.txt")
    status, _, err = command(*words, "omega_m")
    assert status == 3 and "box_2: The parameter table has no number for its omega_m" in err
    used = [json.loads(Path(f"box_{n}.json").read_text())["input"]["known"] for n in (0, 1)]
    assert [known["omega_m"]["value"] for known in used] == [0.29, 0.31]
    assert "has no 'a_sn1'" in command(*words, "a_sn1")[2]
    assert "not both" in command(*words, "omega_m", "--omega-m=0.3")[2]


def test_what_each_request_holds(tmp_path):
    for number in (0, 1):
        write(tmp_path / f"box_{number}/groups_090.hdf5")
        write(tmp_path / f"box_{number}/groups_030.hdf5", header={"Redshift": 1})
    (tmp_path / "parameters.txt").write_text(TABLE)
    requests = []

    def ask(source, **known):
        requests.append((read(*source).header.redshift, known))
        raise InputError("no_model", "There is none.")

    answer_suite(ask, [tmp_path], None, "sigma_8,omega_m", Options(redshift=1), [])
    assert requests == [
        (1, {"omega_m": 0.29, "known": "sigma_8=0.7"}),
        (1, {"omega_m": 0.31, "known": "sigma_8=0.9"}),
    ]


@pytest.mark.parametrize(
    "words",
    [
        ["infer", "wdm"],
        ["train", "dreams-moments"],
        ["tune", "dreams-moments"],
        ["evaluate", "wdm-mock"],
        ["study"],
    ],
)
def test_every_command_refuses_suites_of_different_physics(command, words):
    for folder in ("IllustrisTNG", "SIMBA"):
        link_boxes(folder)
        Path(folder, "parameters.txt").write_text(TABLE)
    status, _, err = command(*words, "--suite=IllustrisTNG", "--suite=SIMBA")
    assert (status, "mixed_physics" in err) == (2, True)

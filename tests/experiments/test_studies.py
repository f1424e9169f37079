import csv
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from colossus.cosmology.cosmology import Cosmology
from scipy.stats import spearmanr

from tepid_core.contract.settings import Settings
from tepid_training.studies import dreams, wdm
from tepid_training.studies.context import StudyContext
from tepid_training.studies.manifold import BARYON_OFFSET, rank_correlation
from tepid_training.studies.one_galaxy import residual_noise
from tepid_training.studies.report import STUDIES
from tepid_training.studies.resolution import fragmentation_mass, particle_mass
from tepid_training.suites.suite import load_suite
from tests.server.running import TEPID

SMALL = {"training__epochs": 1, "model__hidden": 8, "model__ensemble": 1}


def table(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_one_command_runs_all_that_apply_and_fits_nothing_twice(tepid, mocks, tmp_path):
    sets = "--suite", mocks / "wdm", "--cv", mocks / "cv", "--one-p", mocks / "1p"
    command = "study", *sets, "--quick", "--out", (out := tmp_path / "out")
    small = SMALL | {"model__properties": '["Mg", "Mt"]', "model__marginalise": "false"}
    first = tepid(*command, "moments", **small)
    before = table(out / "moments.csv")
    second = tepid(*command, **small)
    assert "fitting Mg moments" in first and "fitting Mg moments" not in second
    assert table(out / "moments.csv") == before
    assert [row["known"] for row in before] == ["omega_m", ""] * 3

    labels = {
        row["model"] for n in ("importance", "moments", "halos") for row in table(out / f"{n}.csv")
    }
    assert dreams.PAPER_R2.keys() <= labels

    page = (out / "report.html").read_text("utf-8")
    assert page.count('src="data:image/png') == page.count("src=") == len(STUDIES) - 1
    assert {path.stem for path in out.glob("*.pdf")} == STUDIES.keys() - {"formulas"}
    assert "mock boxes, not simulations" in page and "only for the real DREAMS" in page
    text = re.sub(r"<img.*>", "", page) + second
    assert not re.search(r"paper&#x27;s|paper's|>paper<|paper has", text)

    assert "fitting Mg moments" in tepid(*command, "moments", seed=1, **small)


def test_the_papers_networks_can_be_tuned(tepid, mocks, tmp_path):
    command = "study", "importance", "--suite", mocks / "lh", "--out", tmp_path
    printed = tepid(*command, "--trials=2", "--literal", **SMALL, model__properties='["Mt"]')
    assert "by their literal recipes" in (tmp_path / "report.html").read_text("utf-8")
    assert "Trial 1" in printed and "min_learning_rate" in printed
    assert [row["target"] for row in table(tmp_path / "importance.csv")] == ["omega_m"]


def test_machines_that_share_a_home_split_a_study(home, mocks, tmp_path):
    changes = "--set=training.epochs=3", '--set=model.properties=["Mg", "Mt", "J", "V"]'
    command = *TEPID, "study", "importance", "--suite", mocks / "wdm", "--processes=1", *changes
    with ThreadPoolExecutor() as pool:
        commands = ([*command, "--out", tmp_path / machine] for machine in "ab")
        printed = "".join(pool.map(partial(subprocess.check_output, text=True), commands))
    assert sorted(re.findall(r"fitting (\w+)", printed)) == ["J", "Mg", "Mt", "V"]
    assert table(tmp_path / "a/importance.csv") == table(tmp_path / "b/importance.csv")
    assert "not by the literal recipes" in (tmp_path / "a/report.html").read_text("utf-8")


def test_a_published_model_is_never_scored_on_its_training_boxes(tepid, mocks, tmp_path):
    tepid("train", "camels-lh", "--suite", mocks / "lh", training__epochs=1, model__hidden=8)
    command = "study", "hypercube", "--suite", mocks / "lh", "--out", tmp_path
    assert "not seen these 3 simulations" in tepid(*command, "--model=camels-lh")
    assert "Tepid&#x27;s own camels-lh:1" in (tmp_path / "report.html").read_text("utf-8")
    assert "manifold model" in tepid(*command, "--model=wdm-formula", status=2)
    assert "give --cv or --model" in tepid(*command, status=2)


def test_mistakes_are_named(tepid, mocks, tmp_path):
    command = "study", "--suite", mocks / "wdm", "--out", tmp_path
    assert "importance, moments" in tepid(*command, "fig4", status=2)
    assert "training.epoch" in tepid(*command, status=2, training__epoch=1)
    assert "one parameter at a time" in tepid(*command, "--one-p", mocks / "lh", status=2)


def test_real_galaxies_leave_the_manifold_with_omega_m_and_not_agn(tepid, real_data, tmp_path):
    tepid("study", "--suite", real_data / "tng_1p", "--quick", "--out", tmp_path)
    rows = {row["parameter"]: row for row in table(tmp_path / "one-parameter.csv")}
    for name, moves in {"omega_m": "yes", "a_sn1": "yes", "a_agn1": "no", "a_agn2": "no"}.items():
        assert rows[name]["moves off"] == rows[name]["paper"] == moves


def test_the_bundled_fiducial_manifold_feels_the_baryon_fraction(tepid, real_data, tmp_path):
    suite = "--suite", real_data / "astrid_sb7"
    printed = tepid(
        "study", "hypercube", *suite, "--model=manifold-astrid-fiducial", "--out", tmp_path
    )
    rows = table(tmp_path / "hypercube.csv")
    found = {row["against"]: float(row["rank correlation of RMSE"]) for row in rows}
    assert "not seen these 854" in printed
    assert found[BARYON_OFFSET] >= 0.75 and abs(found["sigma_8"]) < 0.1


def test_only_whole_unmarked_boxes_count_as_dreams(mocks):
    suite = load_suite(mocks / "wdm")

    def stating(**header):
        header = {"mock": False, "box_mpc_h": 25} | header
        return replace(
            suite, cached=[replace(c, header=replace(c.header, **header)) for c in suite.cached]
        )

    assert dreams.is_dreams(stating())
    for header in ({"mock": True}, {"box_mpc_h": 100}, {"box_mpc_h": None}, {"redshift": 1}):
        assert not dreams.is_dreams(stating(**header))
    to_30_kev = suite.parameters | {"inverse_mass": np.linspace(1 / 30, 1 / 1.8, len(suite))}
    assert not dreams.is_dreams(replace(stating(), parameters=to_30_kev))


def test_the_papers_values_stand_only_beside_the_same_case(home, mocks, monkeypatch):
    suite = load_suite(mocks / "wdm")
    changes = {"training.epochs": 1, "model.properties": ["Mg"]}
    bench = StudyContext({"lh": suite}, Settings(), changes, "quick")
    runs = bench.conduct({"": lambda study: study.grid(wdm.moment_recipes(study))})[""]
    rows = wdm.score_table(runs, dreams.PAPER_R2)
    assert [row["paper's R2"] for row in rows] == [0.94, "", 0.86, ""]
    monkeypatch.setattr(dreams, "is_dreams", lambda _: True)
    zeros = np.mean([np.sum(catalog["Mg"] == 0) for catalog in suite])
    assert f"has {zeros:,.0f} subhalos without gas" in dreams.formulas(bench).note


def test_the_zooms_are_not_the_dreams_boxes(real_data):
    assert not dreams.is_dreams(load_suite(real_data / "dreams_wdm_zooms"))


def test_the_published_formulas_are_scored_under_both_units():
    zeros, mean = np.array([8957.3, 8957.3 + 5 * 1418.3]), np.full(2, 8.59)
    rows = dreams.score_formulas(zeros[:1], mean[:1], np.zeros(1))
    # At x0 = x1 = 0, by hand.
    central = [0.31794, 0.23954 ** (1 / 1.3354), *np.cos(1) ** np.array([1.6536, 1.8037] * 2)]
    central[5] = np.cos(1) ** 1.8088
    assert [row["RMSE, Msun/h"].value for row in rows] == pytest.approx(central)
    assert rows[5]["RMSE, Msun"].value == pytest.approx(0.44, abs=0.005)
    undefined = [row["undefined, Msun/h"] for row in dreams.score_formulas(zeros, mean, np.ones(2))]
    assert undefined == [0, 0, 1, 0, 1, 0]


def test_the_fragmentation_mass_agrees_with_colossus():
    universe = Cosmology(
        "warm", Om0=0.5, Ob0=0.049, H0=67.11, sigma8=0.8, ns=0.9691, persistence="", flat=True
    )
    k, alpha = np.linspace(2, 30, 3000), 0.048 * 1.8**-1.15 * (0.451 / 0.4) ** 0.15 * 1.0424
    power = k**3 * universe.matterPowerSpectrum(k) * (1 + (alpha * k) ** 2.4) ** (-10 / 1.2)
    expected = 10.1 * universe.rho_m(0) * 1e9 * 25 / 256 / k[power.argmax()] ** 2
    assert fragmentation_mass(1 / 1.8, 0.5, 25 / 256) == pytest.approx(expected, rel=0.03)


def test_the_particle_mass_is_read_from_the_catalog(mocks):
    suite = load_suite(mocks / "wdm")
    expected = 6.49e7 * (suite.parameters["omega_m"] - 0.049) / 0.251
    assert [*map(particle_mass, suite)] == pytest.approx(expected, rel=0.01)


def test_noise_has_the_covariance_of_the_residuals():
    residuals = np.random.default_rng(1).normal(size=(500, 2)) @ [[1, 0.5, 0], [0, 0.2, -2]]
    noise = residual_noise(residuals, 100_000)
    assert np.cov(noise.T) == pytest.approx(np.cov(residuals.T), abs=0.04)


def test_rank_correlation_agrees_with_scipy_and_its_error_with_theory():
    x, y = np.random.default_rng(0).normal(size=(2, 400)).round(1)
    assert rank_correlation(x, x + y).value == pytest.approx(spearmanr(x, x + y).statistic)
    assert rank_correlation(x, y).error == pytest.approx(1 / np.sqrt(399), rel=0.15)

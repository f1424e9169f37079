import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import optuna
import pytest
from optuna.trial import TrialState

import tepid_training.tune
from tepid_core.contract.errors import InputError
from tepid_core.contract.settings import Settings
from tepid_store import ModelStore
from tepid_training.fit import estimator, flow
from tepid_training.fit.fitter import Fitted
from tepid_training.recipe_files import load_recipe, revise
from tepid_training.study_names import first_release_digests
from tepid_training.suites.splits import recipe_suite, split
from tepid_training.tune import Search, search_space
from tepid_worker.database import Database
from tests.science.making import MemorySuite, recipe_of
from tests.server.conftest import backends  # noqa: F401
from tests.server.running import until

SMALL = {"training.epochs": 2, "model.flow_layers": 1, "model.layers": 1}
FLAGS = [f"--set={key}={value}" for key, value in SMALL.items()]


@pytest.fixture
def recipe(mocks, home):
    return load_recipe("dreams-moments", SMALL | {"data.suite": str(mocks / "wdm")})


def search(recipe, settings=None):
    return Search(recipe, split(recipe_suite(recipe), recipe.data), settings or Settings(), SMALL)


def test_the_spaces_are_the_papers_tables():
    def ranges(name):
        space = search_space(load_recipe(name), 25)
        return {key.split(".")[1]: (s.low, s.high) for key, s in space.items()}

    both = {"min_learning_rate": (1e-8, 1e-5), "weight_decay": (1e-9, 1e-6), "layers": (1, 5)}
    mlp = {"hidden": (32, 256), "flow_layers": (1, 10), "flow_bins": (2, 64)}
    graph = {"hidden": (64, 512), "flow_layers": (1, 15), "flow_bins": (4, 256)}
    assert ranges("dreams-moments") == both | mlp
    assert ranges("dreams-deepset") == both | graph
    assert ranges("dreams-gnn")["link_radius"] == pytest.approx((1e-8 * 25_000, 1000))


@pytest.mark.parametrize("name", ["dreams-population", "camels-lh", "cosmology-astrid-galaxy"])
def test_both_ends_of_the_other_spaces_are_recipes(name):
    recipe = load_recipe(name)
    for end in ("low", "high"):
        changes = {key: getattr(s, end) for key, s in search_space(recipe, None).items()}
        assert revise(recipe, changes).model.hidden == changes["model.hidden"]


@pytest.mark.filterwarnings("ignore:Heartbeat of storage")
def test_a_killed_search_resumes_and_publishes_its_best_once(tepid, home, recipe, monkeypatch):
    monkeypatch.setenv("TEPID_LEASE_SECONDS", "2")
    command = ["tune", "dreams-moments", "--suite", recipe.data.suite, *FLAGS]
    watcher = search(recipe)
    program = Path(sys.executable).with_name("tepid")
    with subprocess.Popen([program, *command, "--trials=1000"], stdout=subprocess.DEVNULL) as child:
        try:
            until(lambda: watcher.count(TrialState.COMPLETE) >= 2)
        finally:
            child.kill()
    watcher.study.ask()  # As left by a process that died before its first heartbeat.
    before = {t.number: t for t in watcher.study.trials if t.state in tepid_training.tune.FINISHED}

    total = f"--trials={len(before) + 1}"
    printed = tepid(*command, total)
    assert len(re.findall(r"^Trial \d", printed, re.MULTILINE)) == 1
    trials = watcher.study.trials
    assert all(trials[number] == trial for number, trial in before.items())
    drawn = [tuple(trial.params.items()) for trial in trials if trial.value is not None]
    assert len(set(drawn)) == len(drawn)

    assert "already published as dreams-moments:1" in tepid(*command, total, "--promote")
    store = ModelStore(home)
    assert list(store.versions("dreams-moments")) == [1] and store.aliases("dreams-moments")
    model = store.resolve("dreams-moments").recipe.model
    assert (model.hidden, model.layers) == (watcher.study.best_params["model.hidden"], 1)


def test_other_settings_or_data_start_another_study(recipe, mocks, tmp_path):
    def name(**changes):
        return search(revise(recipe, changes)).study.study_name

    (moved := tmp_path / "moved").symlink_to(mocks / "wdm")
    table = (mocks / "wdm/parameters.txt").read_text().splitlines()
    (tmp_path / "fewer.txt").write_text("\n".join(table[:-1]))
    assert name() == name(**{"data.suite": str(moved)})
    fewer = {"data.parameters": str(tmp_path / "fewer.txt")}
    assert len({name(), name(seed=1), name(**fewer)}) == 3


def test_a_study_that_the_first_release_stored_is_resumed(recipe, monkeypatch):
    assert "d22374aa7e82f321" in first_release_digests(recipe_of(), MemorySuite([], {}))
    monkeypatch.setattr(tepid_training.tune, "prepare", lambda *_: bowl)
    with monkeypatch.context() as then:
        then.setattr(tepid_training.tune, "digest", lambda *a: next(first_release_digests(*a)))
        (old := search(recipe)).run(3)
    name, trials = old.study.study_name, [trial.params for trial in old.study.trials]
    new = search(recipe)
    assert [trial.params for trial in new.study.trials] == trials
    assert optuna.get_all_study_names(new.storage) == [new.study.study_name] != [name]


def test_the_test_split_has_no_say(recipe):
    first, second = search(recipe), search(revise(recipe, {"name": "other"}))
    second.splits = replace(second.splits, test=second.splits.train)
    for study in (first, second):
        study.run(2)
    assert [t.value for t in first.study.trials] == [t.value for t in second.study.trials]


def bowl(changes, on_epoch):
    """In place of a fit: the loss is least with 128 units, and the widest networks diverge."""
    if changes["model.hidden"] > 200:
        raise InputError("diverged", "")
    for epoch in range(3):
        on_epoch(epoch, loss := abs(changes["model.hidden"] - 128))
    return Fitted(loss, None)


def test_poor_and_diverging_trials_are_pruned(recipe, monkeypatch):
    monkeypatch.setattr(tepid_training.tune, "prepare", lambda *_: bowl)
    (study := search(recipe)).run(12)
    pruned = study.study.get_trials(states=[TrialState.PRUNED])
    assert any(trial.intermediate_values for trial in pruned)
    assert len(pruned) + study.count(TrialState.COMPLETE) == 12
    assert study.study.best_trial.number == 0, "the recipe as written comes first"


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_machines_share_a_study_in_the_labs_database(request, database, recipe, home, monkeypatch):
    monkeypatch.setattr(tepid_training.tune, "prepare", lambda *_: bowl)
    lab = Settings(database_url=f"sqlite:///{home}/lab.sqlite")
    if database == "postgresql":
        lab = request.getfixturevalue("backends").settings()
    jobs = Database(lab)
    jobs.migrate()
    splits = split(recipe_suite(recipe), recipe.data)

    def work(machine):
        study = Search(recipe, splits, lab.model_copy(update={"home": home / machine}), SMALL)
        study.run(6)
        seen = study.study.study_name, len(study.study.trials)
        study.storage.engine.dispose()
        return seen

    with ThreadPoolExecutor() as pool:
        (name, trials), (other, more) = pool.map(work, "ab")
    assert name == other and trials == more == 6
    jobs.migrate()
    jobs.engine.dispose()
    assert not {"a", "b"} & set(os.listdir(home))


def test_a_trial_whose_graphs_are_too_dense_is_pruned(mocks, home, monkeypatch):
    monkeypatch.setenv("TEPID_MAX_EDGES", "200")
    study = search(load_recipe("dreams-gnn", SMALL | {"data.suite": str(mocks / "wdm")}))
    study.study.enqueue_trial({"model.link_radius": 1000})
    study.run(2)
    assert [trial.state for trial in study.study.trials] == [TrialState.COMPLETE, TrialState.PRUNED]


def test_no_trial_repeats_the_features_or_the_calibration(recipe, home):
    with (
        patch.object(flow, "make_dataset", wraps=flow.make_dataset) as features,
        patch.object(estimator, "calibrate", wraps=estimator.calibrate) as calibration,
    ):
        (study := search(recipe)).run(3)
        assert (features.call_count, calibration.call_count) == (1, 0)
        study.publish(ModelStore(home))
        assert (features.call_count, calibration.call_count) == (1, 1)

"""The shortcuts of training, each against the long way."""

import numpy as np
import pytest
import torch

import tepid_training.fit.perturbed
from tepid_training.fit.dataset import make_dataset, relinked
from tepid_training.fit.initial_card import initial_card
from tepid_training.fit.perturbed import PerturbedSuite
from tepid_training.fit.soap import Soap
from tepid_training.recipe_files import load_recipe, revise
from tepid_training.suites.splits import split
from tepid_training.suites.suite import load_suite
from tepid_training.train import prepare
from tests.science.making import CPU, MemorySuite, catalog_of, recipe_of


def test_soap_solves_a_regression_on_correlated_inputs_where_adam_stalls():
    torch.manual_seed(0)
    x = torch.randn(400, 12) * torch.logspace(0, -2, 12) @ torch.linalg.qr(torch.randn(12, 12))[0]
    truth = torch.randn(2, 12, 3)

    def error(kind):
        weight = torch.zeros_like(truth, requires_grad=True)
        optimiser = kind([weight], 0.1, weight_decay=0)
        for _ in range(300):
            weight.grad = None
            (x @ (weight - truth)).square().mean().backward()
            optimiser.step()
        return float((weight.detach() - truth).square().mean().sqrt())

    assert error(Soap) < 0.02 and error(torch.optim.AdamW) > 0.1


def test_relinked_halos_are_those_of_a_recipe_with_that_radius(small_mocks):
    recipe = load_recipe("dreams-gnn", {"data.box_mpc_h": 8})
    splits = split(load_suite(small_mocks), recipe.data)
    near, far = (
        make_dataset(initial_card(revise(recipe, {"model.link_radius": r}), splits), splits.test)
        for r in (1, 200)
    )
    assert near.examples.graphs.edges.size < far.examples.graphs.edges.size
    np.testing.assert_equal(vars(relinked(near, 200).examples.graphs), vars(far.examples.graphs))


def test_a_sample_of_a_box_stands_for_the_whole_box(monkeypatch):
    monkeypatch.setattr(tepid_training.fit.perturbed, "HELD_ROWS", 100)
    generator = np.random.default_rng(0)
    logs = generator.normal(11, 1, (40, 3000))
    suite = MemorySuite([catalog_of(Mt=10**x) for x in logs], {"omega_m": generator.random(40)})
    recipe = recipe_of(task="cosmology", model={"properties": ["Mt"]}, augmentation={"views": 8})
    card = prepare(recipe, split(suite, recipe.data), CPU).card
    sets = PerturbedSuite(card, suite, np.full(40, 3000), None, CPU).whole_sets()
    features = sets.data.examples.features
    whole = sets.sound & ~np.isnan(features["count"])
    errors = (features["Mt.mean"] - logs.mean(1)[sets.data.simulation])[whole]
    # 100 rows alone would miss the mean by 0.1 dex.
    assert len(errors) > 80 and np.nanmedian(np.abs(errors)) < 0.02


@pytest.mark.parametrize(("most", "steps"), [(None, 9), (64, 2)])
def test_an_epoch_can_be_a_sample(monkeypatch, most, steps):
    generator, taken = np.random.default_rng(0), []
    catalogs = [catalog_of(Mt=10 ** generator.normal(11, 1, 10)) for _ in range(34)]
    monkeypatch.setattr(torch.optim.AdamW, "step", lambda _: taken.append(1))
    recipe = recipe_of(
        task="cosmology",
        model={"encoder": "galaxy", "properties": ["Mt"], "linear_path": False, "ensemble": 1},
        training={"epochs": 1, "batch_size": 32, "max_epoch_size": most},
    )
    suite = MemorySuite(catalogs, {"omega_m": generator.random(34)})
    prepare(recipe, split(suite, recipe.data), CPU, served=False)({}, None)
    assert len(taken) == pytest.approx(steps, abs=1)

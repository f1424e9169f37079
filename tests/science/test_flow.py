"""The flow against posteriors that are known in closed form."""

import numpy as np
import pytest
import torch
from scipy import stats

from tepid_core.models.formula import FormulaPosteriors
from tepid_core.networks.spline import BoundedSpline
from tepid_core.posterior import summaries as posteriors
from tepid_core.posterior.priors import Prior
from tepid_training.fit.dataset import make_dataset
from tests.science.making import fitted, measurements, recipe_of

LEVELS = np.array([0.025, 0.16, 0.5, 0.84, 0.975])


def condition(model, known=None, **logs):
    examples = make_dataset(model.card, measurements({}, **logs)).examples
    return model.condition(examples, known or {})


@pytest.mark.parametrize("calibration", [(0, 1.0, 1), (0.4, 0.3, 0.5), (0.1, 1.7, 1)])
@pytest.mark.parametrize("location", [0.2, -1.0, 1.6])
def test_density_is_the_slope_of_the_inverse_cdf_and_sums_to_one(location, calibration):
    torch.manual_seed(1)
    raw = torch.cat([torch.tensor([location, -2.0]), torch.randn(2 * 23) / 2])[None]
    shape = BoundedSpline(raw, 8, torch.tensor(calibration))
    grid = torch.linspace(-1, 1, 40_001, dtype=torch.float64)[1:-1]
    cdf = torch.cumulative_trapezoid(shape.log_prob(grid[:, None]).exp()[:, 0], grid)
    assert cdf[-1] == pytest.approx(1, abs=2e-3)
    quantiles = shape.icdf(torch.tensor(LEVELS)[:, None])[:, 0]
    np.testing.assert_allclose(np.interp(quantiles, grid[1:], cdf), LEVELS, atol=2e-3)


def test_wild_input_cannot_leave_the_prior():
    raw = 30 * torch.randn(500, 25, generator=torch.Generator().manual_seed(0))
    raw[:, 2:] /= 10
    levels = torch.tensor([1e-12, 0.5, 1 - 1e-12], dtype=torch.float64)[:, None]
    assert (BoundedSpline(raw, 8, torch.tensor([0, 1.7, 1])).icdf(levels).abs() <= 1 + 1e-6).all()


def test_recovers_a_skewed_beta_posterior():
    """Successes in 12 trials under a flat prior give Beta(k + 1, 13 - k)."""
    generator = np.random.default_rng(0)
    chance = generator.random(20_000)
    suite = measurements({"chance": chance}, Mt=8 + generator.binomial(12, chance) / 12)
    recipe = recipe_of(
        model={"properties": ["Mt"], "targets": ["chance"], "ensemble": 2, "hidden": 32},
        prior={"chance": (0, 1)},
        training={"epochs": 40, "batch_size": 512, "learning_rate": 1e-2},
    )
    model, _ = fitted(recipe, suite)
    successes = np.array([0, 1, 3, 6, 11])
    found = condition(model, Mt=8 + successes / 12).icdf(LEVELS[:, None, None])[..., 0]
    exact = stats.beta(successes + 1, 13 - successes)
    np.testing.assert_allclose(found, exact.ppf(LEVELS[:, None]), atol=0.025)
    np.testing.assert_allclose(exact.cdf(found), np.tile(LEVELS[:, None], 5), atol=0.04)


def test_joint_posterior_shows_a_degeneracy_and_a_known_parameter_breaks_one():
    """One measurement is of a + b, another of a + log Omega_b; each has Gaussian noise."""
    generator = np.random.default_rng(0)
    a, b = generator.random((2, 5000))
    omega_b = 10 ** generator.uniform(-2, -1, 5000)
    noise = 0.05 * generator.normal(size=(2, 5000))
    suite = measurements(
        {"a": a, "b": b, "omega_b": omega_b},
        Mt=9 + a + b + noise[0],
        Vmax=3 + a + np.log10(omega_b) + noise[1],
    )
    settings = {"properties": ["Mt", "Vmax"], "targets": ["a", "b"], "known": "omega_b"}
    recipe = recipe_of(
        model=settings | {"ensemble": 2, "hidden": 32},
        prior={"a": (0, 1), "b": (0, 1)},
        training={"epochs": 12, "batch_size": 256},
        data__split=(70, 29, 1),  # The correlation feels the noise of the held-out coverage.
    )
    model, _ = fitted(recipe, suite)
    uniforms = generator.random((4000, 1, 2))

    def answer(known):
        posterior = condition(model, known, Mt=[10.0], Vmax=[2.0])
        quantiles, samples = posteriors.quantiles_and_samples(posterior, LEVELS, uniforms)
        return quantiles[:, 0], samples[:, 0]

    quantiles, samples = answer({"omega_b": 10**-1.5})
    np.testing.assert_allclose(quantiles[:, 0], stats.norm(0.5, 0.05).ppf(LEVELS), atol=0.015)
    np.testing.assert_allclose(quantiles[:, 1], stats.norm(0.5, 0.0707).ppf(LEVELS), atol=0.02)
    assert np.corrcoef(samples.T)[0, 1] == pytest.approx(-0.707, abs=0.06)
    _, samples = answer(None)
    assert samples[:, 0].std() == pytest.approx(0.27, abs=0.04)
    assert np.corrcoef(samples.T)[0, 1] < -0.95

    # A target can be known too, even one that comes later in the flow's order.
    for name in "ab":
        other = condition(model, {name: 0.3}, Mt=[10.0], Vmax=[2.0]).icdf(LEVELS[1:4, None, None])
        np.testing.assert_allclose(
            other[:, 0, 0], stats.norm(0.7, 0.05).ppf(LEVELS[1:4]), atol=0.025
        )


def test_two_peaks_leave_the_gap_between_them_empty():
    generator = np.random.default_rng(0)
    omega_m = generator.uniform(0.1, 0.5, 500)
    suite = measurements(
        {"omega_m": omega_m}, Mt=11 + 5 * (abs(omega_m - 0.3) + generator.normal(0, 0.01, 500))
    )
    recipe = recipe_of(
        task="cosmology", model={"properties": ["Mt"]}, prior={"omega_m": (0.1, 0.5)}
    )
    model, _ = fitted(recipe, suite)
    distance = np.array([0.1, 0.13, 0.16])
    probabilities = (np.arange(1000)[:, None, None] + 0.5) / 1000
    samples = condition(model, Mt=11 + 5 * distance).icdf(probabilities)[..., 0]
    assert (np.mean(abs(samples - 0.3) < distance - 0.04, axis=0) < 0.1).all()
    np.testing.assert_allclose(np.mean(samples < 0.3, axis=0), 0.5, atol=0.15)


@pytest.mark.parametrize(("prior", "power"), [("uniform_mass", -2), ("log_uniform_mass", -1)])
def test_reweighting_matches_direct_integration(prior, power):
    bounds = 0.0625, 0.5555
    posterior = FormulaPosteriors(np.array([0.12, 0.3]), 0.066, bounds)
    uniforms = np.random.default_rng(0).random((20_000, 2, 1))
    found, samples = posteriors.quantiles_and_samples(posterior, LEVELS, uniforms, prior)
    x = np.linspace(*bounds, 200_001)
    for row, centre in enumerate(posterior.centre):
        cdf = np.cumsum(stats.norm(centre, 0.066).pdf(x) * x**power)
        exact = np.interp(LEVELS, cdf / cdf[-1], x)
        np.testing.assert_allclose(found[:, row, 0], exact, atol=2e-4)
        np.testing.assert_allclose(np.quantile(samples[:, row], LEVELS), exact, atol=5e-3)


@pytest.mark.parametrize(
    ("prior", "limit"),
    [
        (None, 1 / (1 / 16 + 0.95 * (1 / 1.8 - 1 / 16))),
        ("uniform_mass", 1.8 + 0.05 * (16 - 1.8)),
        ("log_uniform_mass", 1.8 * (16 / 1.8) ** 0.05),
    ],
)
def test_a_posterior_with_no_information_gives_the_priors_own_limit(prior, limit):
    bounds = 1 / 16, 1 / 1.8
    flat = FormulaPosteriors(np.array([0.3]), 1e3, bounds)
    levels = np.concatenate([posteriors.QUOTED, posteriors.DENSITY_GRID])
    quantiles, _ = posteriors.quantiles_and_samples(flat, levels, np.zeros((0, 1, 1)), prior)
    samples = dict.fromkeys(["inverse_mass", "mass"], np.zeros(0))
    described = posteriors.describe(
        {"inverse_mass": quantiles[:, 0, 0]},
        samples,
        {"inverse_mass": Prior(shape="uniform", range=bounds)},
        prior,
    )
    mass = described["mass"]
    assert mass.prior_lower_limit_95 == pytest.approx(limit)
    assert mass.lower_limit_95 == pytest.approx(limit, rel=1e-3)
    assert mass.limit_only
    for found in described.values():
        x, y = map(np.array, (found.density.x[20:-20], found.density.y[20:-20]))
        np.testing.assert_allclose(np.exp(found.prior.log_prob(x)), y, rtol=0.03)
    assert np.trapezoid(mass.density.y, mass.density.x) == pytest.approx(1, abs=0.01)

"""Score any model on any labelled suite."""

from dataclasses import dataclass, field

import numpy as np
from pydantic import BaseModel, Field
from scipy.stats import norm

from tepid_core.catalog.schema import Array
from tepid_core.devices import block_rows
from tepid_core.models.card import Card, Score
from tepid_core.models.manifold import ManifoldModel
from tepid_core.models.model import Model
from tepid_core.models.posterior import PosteriorModel
from tepid_core.posterior.summaries import MARGINAL_POINTS, QUOTED, quantiles_and_samples
from tepid_training.evaluation import scores
from tepid_training.fit.autoencoder import galaxies, squared_errors
from tepid_training.fit.dataset import Dataset, make_dataset
from tepid_training.suites.suite import Suite

MAX_ROWS = 50_000
SAMPLES = 200
BINS = 3


class Bin(BaseModel):
    low: float
    high: float
    metrics: dict[str, Score]
    rank_coverage: list[float]
    tarp_coverage: list[float]


class Report(BaseModel):
    metrics: dict[str, Score]
    rank_coverage: list[float] = []
    tarp_coverage: list[float] = Field([], description="Of the joint posterior of all targets.")
    calibrated: bool | None = Field(None, description="Ranks and TARP both pass a 1% KS test.")
    bins: list[Bin] = Field([], description="Of the true value. Any prior skews the outer ones.")


class Evaluation(BaseModel):
    simulations: int
    rows: int
    outside_domain: float | None = None
    credibilities: list[float] = scores.CREDIBILITIES.tolist()
    reports: dict[str, Report] = Field(description="Keyed as a card's metrics are.")

    @property
    def metrics(self) -> dict[str, dict[str, Score]]:
        return {key: report.metrics for key, report in self.reports.items()}


@dataclass(frozen=True)
class Predictions:
    """Of one parameter, with a row for each catalog, halo or galaxy."""

    parameter: str
    simulation: Array
    truth: Array
    percentiles: Array
    """(5, rows): at 2.5, 16, 50, 84 and 97.5."""
    rank: Array
    tarp: Array
    information: Array
    """In bits over the prior, given the targets before this one."""


@dataclass(frozen=True)
class Evaluated:
    evaluation: Evaluation
    predictions: dict[str, Predictions] = field(default_factory=dict)


def evaluate(model: Model, suite: Suite, stellar_mass_cut: float = 0) -> Evaluated:
    """Every row is scored, in the domain or not. Large suites are thinned to about 50,000 rows."""
    return score(model, examine(model, suite, stellar_mass_cut))


def examine(model: Model, suite: Suite, stellar_mass_cut: float = 0) -> Dataset:
    prepare = model.prepare if isinstance(model, PosteriorModel) else lambda examples: examples
    return make_dataset(model.card, suite, stellar_mass_cut, prepare).thinned(MAX_ROWS)


def score(model: Model, data: Dataset) -> Evaluated:
    size = {"simulations": len(np.unique(data.simulation)), "rows": len(data)}
    if isinstance(model, ManifoldModel):
        return Evaluated(Evaluation(**size, reports=_reconstruction(model, data)))
    assert isinstance(model, PosteriorModel)
    known, predictions = model.card.recipe.known, dict[str, Predictions]()
    must_know = all(inputs.required for inputs in model.card.layout.estimators) and known
    if known and (must_know or data.suite.parameters.keys() >= {*known}):
        predictions |= predict(model, data, known)
    if not must_know:
        predictions |= predict(model, data, ())
    outside = float(data.weights @ ~model.in_domain(data.examples)[1])
    reports = {key: report(found) for key, found in predictions.items()}
    return Evaluated(Evaluation(**size, outside_domain=outside, reports=reports), predictions)


def predict(model: PosteriorModel, data: Dataset, known: tuple[str, ...]) -> dict[str, Predictions]:
    """Keyed by target: `omega_m`, or `omega_m|omega_b` with that parameter known."""
    targets = model.card.recipe.targets
    truth, given = data.labels(targets), data.labels(known)
    low, high = np.array([model.card.prior[name] for name in targets]).T
    # A suite's range is estimated without its test split, which can therefore pass it by a little.
    inside = truth.clip(low, high)
    generator = np.random.default_rng(0)
    pieces = []
    # Later targets are integrated over many points, whose values should stay in the cache.
    cost = MARGINAL_POINTS if targets[1:] else 16
    for rows in data.examples.blocks(np.arange(len(data)), 2 * block_rows(model.device), cost):
        posteriors = model.condition(
            data.examples.take(rows), dict(zip(known, given[rows].T, strict=True))
        )
        uniforms = generator.random((SAMPLES, len(rows), len(targets)))
        uniforms[..., 0] = (np.arange(SAMPLES)[:, None] + uniforms[..., 0]) / SAMPLES
        quantiles, samples = quantiles_and_samples(posteriors, QUOTED[:5], uniforms)
        cloud, point = ((values - low) / (high - low) for values in (samples, truth[rows]))
        tarp = scores.tarp_credibility(cloud, point, generator.random(point.shape))
        rank = scores.ranks(samples, truth[rows])
        pieces.append((quantiles.swapaxes(0, 1), rank, tarp, posteriors.log_prob(inside[rows])))
    quantiles, rank, tarp, log_prob = map(np.concatenate, zip(*pieces, strict=True))
    log_prior = _log_priors(model.card, (*known, *targets), np.hstack([given, inside]), data)
    bits = (log_prob - log_prior[:, len(known) :]) / np.log(2)
    return {
        f"{name}|{','.join(known)}" if known else name: Predictions(
            name, data.simulation, truth[:, i], quantiles[..., i].T, rank[:, i], tarp, bits[:, i]
        )
        for i, name in enumerate(targets)
    }


def _log_priors(card: Card, names: tuple[str, ...], values: Array, data: Dataset) -> Array:
    """The prior density of each parameter, given those before it.

    A suite that was cut on a ratio has correlated parameters, so that one tells of another with no
    galaxy at all. Where the suite shows that, the prior is a regression on the earlier ones.
    """
    priors = [card.priors[name] for name in names]
    values = np.column_stack([v.clip(*p.range) for p, v in zip(priors, values.T, strict=True)])
    log_prior = np.column_stack([p.log_prob(v) for p, v in zip(priors, values.T, strict=True)])
    positive = values.min(0) > 0
    warped = np.where(positive, np.log(np.abs(values) + 1e-300), values)
    simulations = len(np.unique(data.simulation))
    for i in range(1, len(names) if simulations > 5 * len(names) else 0):
        earlier, own = np.column_stack([np.ones(len(values)), warped[:, :i]]), warped[:, i]
        residuals = own - earlier @ np.linalg.lstsq(earlier, own)[0]
        if 0 < residuals.var() < own.var() * (1 - (12 + 2 * i) / simulations):
            log_prior[:, i] = norm.logpdf(residuals, 0, residuals.std()) - own * positive[i]
    return log_prior


def report(found: Predictions) -> Report:
    credibility = scores.rank_credibility(found.rank)

    def of(rows: Array) -> Bin:
        truth, simulation = found.truth[rows], found.simulation[rows]
        lowest, lower, median, upper, highest = found.percentiles[:, rows]
        metrics = scores.accuracy(truth, median, simulation) | {
            "coverage_68": scores.bootstrap((lower <= truth) & (truth <= upper), simulation),
            "coverage_95": scores.bootstrap((lowest <= truth) & (truth <= highest), simulation),
            "information_bits": scores.bootstrap(found.information[rows], simulation),
        }
        return Bin(
            low=truth.min(),
            high=truth.max(),
            metrics=metrics,
            rank_coverage=scores.coverage_curve(credibility[rows], simulation).tolist(),
            tarp_coverage=scores.coverage_curve(found.tarp[rows], simulation).tolist(),
        )

    truths = scores.per_simulation(found.truth, found.simulation)
    which = np.searchsorted(np.quantile(truths, np.arange(1, BINS) / BINS), found.truth)
    # Signed ranks catch a bias, which central intervals barely notice.
    tests = (found.rank, credibility, found.tarp)
    return Report(
        **of(which >= 0).model_dump(exclude={"low", "high"}),
        calibrated=all(scores.is_calibrated(test, found.simulation) for test in tests),
        bins=[of(which == index) for index in np.unique(which)],
    )


def _reconstruction(model: ManifoldModel, data: Dataset) -> dict[str, Report]:
    network = model.network
    components = ((galaxies(network, data) - network.pca_mean) @ network.pca_axes).cpu().numpy()
    left_out = np.square(components[:, ::-1]).cumsum(1)[:, ::-1] / components.shape[1]
    errors = {"mse": squared_errors(network, data), "pca_mse": np.pad(left_out, ((0, 0), (0, 1)))}
    return {
        key: Report(
            metrics={str(k): scores.bootstrap(e, data.simulation) for k, e in enumerate(table.T)}
        )
        for key, table in errors.items()
    }

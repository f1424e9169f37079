"""Fit one estimator: its linear paths, then its ensemble, then its calibration."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from tepid_core.catalog.schema import Array
from tepid_core.models.recipe import Recipe
from tepid_core.networks.estimator import Estimator
from tepid_core.networks.flow import LOGISTIC_SCALE
from tepid_core.networks.spline import UNCALIBRATED, BoundedSpline
from tepid_core.posterior.summaries import sobol
from tepid_training.fit.calibration import HeldOut, calibrate
from tepid_training.fit.dataset import Dataset, batches
from tepid_training.fit.linear_path import fit_gates, start_from_ridge
from tepid_training.fit.optimise import OnEpoch, optimise

HELD_OUT_ROWS, FEWEST_JUDGED_ROWS = 16_000, 2000
LINEAR_ROWS = 200_000
FEWEST_LINEAR_ROWS = 4000
BLOCK = 16_384
MARGINAL_ROWS, MARGINAL_DRAWS = 4000, 128
KNOWN_SHARE, KNOWN_TARGET_SHARE = 0.5, 0.12


@dataclass(frozen=True)
class Labelled:
    """Examples, each with a random choice of the parameters that are given as known."""

    data: Dataset
    known: Array
    truth: Tensor
    """The targets, on [-1, 1]."""
    free: Tensor
    """(rows, targets): 1 where the target is not given."""

    @classmethod
    def of(cls, data: Dataset, estimator: Estimator, generator: np.random.Generator) -> "Labelled":
        names, targets = estimator.inputs.names, estimator.target_names
        given = draw_known(len(data), names, estimator.inputs.required, targets, generator)
        free = [
            ~given[:, names.index(n)] if n in names else np.ones(len(data), bool) for n in targets
        ]
        truth = estimator.targets(estimator.tensor(data.labels(targets)))
        known = np.where(given, data.labels(names), np.nan)
        return cls(data, known, truth, estimator.tensor(np.column_stack(free)).float())

    def blocks(self) -> list[Array]:
        return self.data.examples.blocks(np.arange(len(self.data)), BLOCK)


class Judge:
    """Asks each member about the examples of the simulations that it holds out."""

    def __init__(self, data: Dataset, estimator: Estimator, held_out: Array) -> None:
        self.checked = checked = Labelled.of(data, estimator, np.random.default_rng(0))
        answers = estimator.tensor(held_out[:, data.simulation]).float()
        self.answers = answers / answers.sum(0)
        emphasis = 1 if data.emphasis is None else data.emphasis
        weights = checked.free * estimator.tensor(data.weights * emphasis)[:, None]
        self.weights = weights / weights.sum(0).clamp(min=1e-12)
        self.blocks = [(data.examples.take(rows), rows) for rows in checked.blocks()]
        self.simulations = len(np.unique(data.simulation))
        truth = estimator.tensor(data.labels(estimator.target_names))
        self.log_jacobian = float((self.weights * estimator.targets.log_jacobian(truth)).sum())

    def ask(self, estimator: Estimator) -> HeldOut:
        raw, conditions, truth = [], [], self.checked.truth
        for examples, rows in self.blocks:
            encoded = estimator(examples, self.checked.known[rows])
            shapes = estimator.flow.shapes(encoded, truth[rows])
            raw.append((self.answers[:, rows, None, None] * shapes).sum(0))
            conditions.append(encoded.for_widening)
        bins = estimator.flow.bins
        return HeldOut(
            torch.cat(raw), bins, torch.cat(conditions), truth, self.weights, self.simulations
        )

    def loss(self, estimator: Estimator, plain: bool) -> float:
        return self.ask(estimator).loss(plain) - self.log_jacobian


def draw_known(
    rows: int,
    names: tuple[str, ...],
    required: tuple[str, ...],
    targets: tuple[str, ...],
    generator: np.random.Generator,
) -> Array:
    """(rows, names): which parameters a request gives."""
    shares = [
        1 if n in required else KNOWN_TARGET_SHARE if n in targets else KNOWN_SHARE for n in names
    ]
    return generator.random((rows, len(names))) < shares


def fit_estimator(
    recipe: Recipe,
    estimator: Estimator,
    data: Dataset,
    held_out: Array,
    epoch_size: int,
    on_epoch: OnEpoch | None,
) -> tuple[float, Callable[[], None]]:
    """The held-out loss, and a function that calibrates the estimator, which is left to the caller.

    The loss is the mean negative log posterior of the truth.
    `held_out` is (members, simulations). A member learns from the others, and answers for these.
    """
    flow, settings = estimator.flow, recipe.training
    generator = np.random.default_rng(recipe.seed)
    learns = ~held_out[:, data.simulation]
    unseen = data.take(np.flatnonzero(~learns.all(0)))
    # Judging an epoch should take less time than the epoch.
    rows = min(HELD_OUT_ROWS, max(FEWEST_JUDGED_ROWS, epoch_size // 4))
    judge = Judge(
        unseen.thinned(HELD_OUT_ROWS if recipe.per == "catalog" else rows), estimator, held_out
    )
    assert recipe.flow
    if recipe.flow.linear_path:
        _fit_linear_paths(estimator, data, held_out[: len(flow.paths[0].slopes)], generator)
    identity = flow.calibration.new_tensor(UNCALIBRATED)

    def loss(rows: Array) -> Tensor:
        batch = Labelled.of(data.take(rows), estimator, generator)
        raw = flow.shapes(estimator(batch.data.examples, batch.known), batch.truth)
        # The splines only correct the best logistic fit, so that calibration can weaken them.
        apart = [raw[..., :2], torch.cat([raw[..., :2].detach(), raw[..., 2:]], -1)]
        shapes = [raw] if settings.plain_loss else apart
        log_prob = sum(BoundedSpline(s, flow.bins, identity).log_prob(batch.truth) for s in shapes)
        return -(log_prob * batch.free * estimator.tensor(learns[:, rows, None])).mean()

    size = min(settings.batch_size, epoch_size)
    steps, odds = -(-epoch_size // size), data.weights * learns.any(0)
    best = optimise(
        estimator,
        settings,
        steps,
        lambda: batches(odds, steps, size, generator),
        loss,
        lambda network: judge.loss(network, settings.plain_loss),
        "Flow",
        on_epoch,
    )
    estimator.requires_grad_(False)

    def finish() -> None:
        whole = Judge(unseen.thinned(HELD_OUT_ROWS), estimator, held_out)
        flow.calibration, flow.widening = calibrate(whole.ask(estimator), recipe.per != "catalog")
        if len(recipe.targets) > 1:
            _match_marginals(estimator, whole)

    return best, finish


@torch.no_grad()
def _match_marginals(estimator: Estimator, judge: Judge) -> None:
    """Rescale each later target until its marginal 68% interval covers, since users quote that.

    It was calibrated given the true values of the earlier ones, which is not quite the same.
    """
    checked, answers, weights = judge.checked, judge.answers, judge.weights[:, 0]
    rows = np.flatnonzero(checked.free.all(1).cpu().numpy())
    rows = np.random.default_rng(0).permutation(rows)[:MARGINAL_ROWS]
    blocks = checked.data.examples.blocks(rows, BLOCK, MARGINAL_DRAWS)
    probabilities = estimator.tensor(sobol(MARGINAL_DRAWS, checked.truth.shape[1]))[:, None]
    for _ in range(2):
        covered = torch.zeros_like(checked.truth[0])
        for block in blocks:
            encoded = estimator(checked.data.examples.take(block), checked.known[block])
            encoded = encoded._replace(shares=answers[:, block, None])
            draws: list[Tensor] = []
            for wanted in probabilities.unbind(-1):
                draws.append(estimator.flow.spline(encoded, draws).icdf(wanted))
            ranks = (torch.stack(draws, -1) < checked.truth[block]).float().mean(0)
            covered += weights[block].float() @ ((2 * ranks - 1).abs() < 0.68).float()
        coverage = (covered / weights[rows].sum()).clamp(0.55, 0.75)
        # For a Gaussian, the coverage is 0.48 higher for each unit of log width.
        estimator.flow.calibration[1:, 0] += (0.68 - coverage[1:]) / 0.48


def _fit_linear_paths(
    estimator: Estimator, data: Dataset, held_out: Array, generator: np.random.Generator
) -> None:
    data, paths = data.thinned(LINEAR_ROWS), nn.ModuleList(estimator.flow.paths)
    if estimator.inputs.optional:
        # Each copy gets its own choice of known parameters.
        data = data.take(np.tile(np.arange(len(data)), -(-FEWEST_LINEAR_ROWS // len(data))))
    sample = Labelled.of(data, estimator, generator)
    pieces = [
        estimator.linear_inputs(data.examples.take(r), sample.known[r]) for r in sample.blocks()
    ]
    x, conditions = map(torch.cat, zip(*pieces, strict=True))
    truth, learns = sample.truth, ~held_out[:, data.simulation]
    for i, path in enumerate(estimator.flow.paths):
        weights = learns * data.weights * sample.free[:, i].cpu().numpy()
        start_from_ridge(
            path, torch.cat([x, truth[:, :i]], 1), truth[:, i, None], data.simulation, weights
        )
    if not estimator.flow.paths[0].gated:
        return
    learning, identity = estimator.tensor(learns)[..., None], truth.new_tensor(UNCALIBRATED)

    def predict(paths: nn.ModuleList, rows: Tensor) -> tuple[Tensor, Tensor]:
        inputs = x[rows], conditions[rows]
        each = [path(*inputs, truth[None, rows, :i]) for i, path in enumerate(paths)]
        location, log_spread = (torch.cat(parts, -1)[:, 0] for parts in zip(*each, strict=True))
        return location, log_spread

    def loss(rows: Tensor) -> Tensor:
        location, log_spread = predict(paths, rows)
        raw = torch.stack([location, log_spread + np.log(LOGISTIC_SCALE)], -1)
        log_prob = BoundedSpline(raw, 0, identity).log_prob(truth[rows])
        return -(log_prob * sample.free[rows] * learning[:, rows]).mean()

    checks = estimator.tensor(generator.permutation(np.flatnonzero(~learns.all(0)))[:HELD_OUT_ROWS])

    def validate(paths: nn.ModuleList) -> float:
        """The log of the errors, which treats exact and rough input alike, and ignores widths."""
        errors = (predict(paths, checks)[0].clamp(-1, 1) - truth[checks]).square()
        return float(((errors + 1e-4).log() * sample.free[checks] * ~learning[:, checks]).mean())

    fit_gates(paths, data.weights * learns.any(0), loss, validate, generator, "Linear paths")

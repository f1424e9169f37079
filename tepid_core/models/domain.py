"""Is an example like the training data? A test of its profile that assumes no kind of mistake.

The score is the Mahalanobis distance, less its trend with the number of subhalos, since small
samples scatter more. Scores of held-out simulations give the p-values, so nothing has to be
Gaussian.
"""

from dataclasses import dataclass

import numpy as np
import torch

from tepid_core.catalog.schema import Array
from tepid_core.features.examples import Examples, Features
from tepid_core.networks.layers import MISSING, solve_noisy

BLOCK = 4096
"""Rows whose intermediate values stay in the cache."""


@dataclass(frozen=True)
class DomainCheck:
    mean: Array
    std: Array
    whitening: Array
    trend: Array
    """Log counts, and the typical log distance at each."""
    distance_null: Array

    def p_values(self, examples: Examples) -> Array:
        distances = log_distances(examples, self.mean, self.whitening)
        excess = distances - np.interp(log_counts(examples.profile), *self.trend)
        return p_values(self.distance_null, excess)

    def explain(self, examples: Examples) -> str:
        """Name the statistics that are furthest off, alone or else given the others."""
        profile = examples.profile
        typical = np.median(np.where(np.isnan(profile.values), self.mean, profile.values), axis=0)
        deviation = np.abs(typical - self.mean) / self.std
        lead = "These are far from the training data"
        if deviation.max() <= 4:
            lead = "Taken together, these are far from the training data"
            pull = self.whitening @ ((typical - self.mean) @ self.whitening)
            deviation = np.abs(pull) / np.linalg.norm(self.whitening, axis=1) * (deviation > 0)
        least = min(4, deviation.max() / 2)
        listed = ", ".join(
            f"{profile.names[i]} ({typical[i]:.3g}, against {self.mean[i]:.3g} ± {self.std[i]:.2g})"
            for i in np.argsort(-deviation)[:6]
            if deviation[i] >= least
        )
        return f"{lead} (properties in log10): {listed}. Check the units, cuts and physics."


def log_distances(examples: Examples, mean: Array, whitening: Array) -> Array:
    """The log Mahalanobis distance of each profile. A missing statistic counts as a typical one."""
    values, noise = examples.profile.values, examples.profile_noise
    squares = np.empty(len(values))
    for start in range(0, len(values), BLOCK):
        rows = slice(start, start + BLOCK)
        deviations = values[rows] - mean
        missing = np.isnan(deviations)
        if not noise.shape[1] or not (noise[rows].any() or missing.any()):
            squares[rows] = np.square(deviations @ whitening).sum(1)
            continue
        deviations[missing] = 0
        variance = np.where(missing, MISSING, np.square(noise[rows], dtype=np.float64))
        arrays = np.linalg.inv(whitening @ whitening.T), variance, deviations
        solved = solve_noisy(*map(torch.from_numpy, arrays)).numpy()
        squares[rows] = (deviations * solved).sum(1) + missing.sum(1)
    return np.log(squares + 1e-12) / 2


def log_counts(profile: Features) -> Array:
    """A subsample, whose count is not stated, is taken for a large set."""
    if "count" not in profile.names:
        return np.zeros(len(profile.values))
    return np.nan_to_num(profile["count"].astype(np.float64), nan=9)


def p_values(null: Array, scores: Array) -> Array:
    """`null` holds scores and their log p-values. Its last two go on as an exponential tail."""
    knots, log_p = null
    slope = (log_p[-1] - log_p[-2]) / (knots[-1] - knots[-2])
    return np.exp(np.interp(scores, knots, log_p) + slope * np.maximum(scores - knots[-1], 0))

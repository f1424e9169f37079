"""Is this input like the training data?

The score is the log Mahalanobis distance of a profile of statistics, less the trend with the number
of subhalos, because small samples scatter more. Scores of held-out simulations turn it into a
p-value, so nothing rests on the profile being Gaussian.
"""

from dataclasses import dataclass, replace

import numpy as np

from tepid_core.catalog import Array
from tepid_core.features import Table
from tepid_core.options import Per

# A withheld row is a hole in the user's table, and a catalog has thousands of rows.
THRESHOLDS: dict[Per, float] = {"catalog": 0.01, "halo": 0.001, "galaxy": 0.001}
FOLDS = 10
TAIL_EXAMPLES = 20


@dataclass(frozen=True)
class DomainCheck:
    mean: Array
    std: Array
    whitening: Array
    counts: Array
    trend: Array
    """The typical log distance at each of `counts`."""
    scores: Array
    log_p: Array
    """At each of `scores`. The last two points continue as an exponential tail."""

    def p_values(self, profile: Table) -> Array:
        scores = self._scores(self._log_distances(profile.values), profile)
        slope = (self.log_p[-1] - self.log_p[-2]) / (self.scores[-1] - self.scores[-2])
        beyond = np.maximum(scores - self.scores[-1], 0)
        return np.exp(np.interp(scores, self.scores, self.log_p) + slope * beyond)

    def explain(self, profile: Table) -> str:
        """Name the statistics that are furthest off, alone or else given the others."""
        typical = np.median(profile.values, axis=0)
        deviation = np.abs(typical - self.mean) / self.std
        alone = deviation.max() > 4
        if not alone:
            pull = self.whitening @ ((typical - self.mean) @ self.whitening)
            deviation = np.abs(pull) / np.linalg.norm(self.whitening, axis=1)
        worst = [
            i for i in np.argsort(-deviation)[:6] if deviation[i] >= min(4, deviation.max() / 2)
        ]
        listed = ", ".join(
            f"{profile.names[i]} ({typical[i]:.3g}, against {self.mean[i]:.3g} ± {self.std[i]:.2g})"
            for i in worst
        )
        how = "These are" if alone else "Taken together, these are"
        return f"{how} far from the training data (properties in log10): {listed}."

    def _log_distances(self, values: Array) -> Array:
        squared = np.square((values - self.mean) @ self.whitening).sum(1)
        return np.log(squared + 1e-12) / 2

    def _scores(self, log_distances: Array, profile: Table) -> Array:
        return log_distances - np.interp(_log_counts(profile), self.counts, self.trend)

    @classmethod
    def fit(cls, profile: Table, simulation: Array, weights: Array) -> "DomainCheck":
        values = profile.values.astype(np.float64)
        fold = np.unique(simulation, return_inverse=True)[1] % FOLDS
        held_out = np.empty(len(values))
        for rows in (fold == number for number in np.unique(fold)):
            held_out[rows] = cls._gaussian(values[~rows], weights[~rows])._log_distances(
                values[rows]
            )

        log_counts = _log_counts(profile)
        fewest, most = np.quantile(log_counts, [0.005, 0.995])
        counts = np.linspace(fewest, most, 16)
        design = np.vander(log_counts, 3) * np.sqrt(weights)[:, None]
        curve = np.linalg.lstsq(design, held_out * np.sqrt(weights))[0]
        check = replace(
            cls._gaussian(values, weights), counts=counts, trend=np.polyval(curve, counts)
        )

        scores = check._scores(held_out, profile)
        effective = weights.sum() ** 2 / np.square(weights).sum()
        p = np.geomspace(1, np.clip(TAIL_EXAMPLES / effective, 0.002, 0.3), 64)
        knots = np.quantile(scores, 1 - p, weights=weights, method="inverted_cdf")
        tail = scores >= knots[-1]
        decay = np.average(scores[tail] - knots[-1], weights=weights[tail]) + 1e-6
        log_p = np.append(np.log(p), np.log(p[-1]) - 1)
        return replace(check, scores=np.append(knots, knots[-1] + decay), log_p=log_p)

    @classmethod
    def _gaussian(cls, values: Array, weights: Array) -> "DomainCheck":
        mean = np.average(values, axis=0, weights=weights)
        covariance = np.atleast_2d(np.cov(values.T, aweights=weights, bias=True))
        # A statistic that never varied in training must not make a rounding error look enormous.
        std = np.maximum(np.sqrt(np.diag(covariance)), 0.01)
        variances, axes = np.linalg.eigh(covariance / np.outer(std, std))
        shrinkage = max(1e-3, len(mean) / len(values) / 10)
        whitening = axes / np.sqrt(variances + shrinkage) / std[:, None]
        return cls(mean, std, whitening, *[np.zeros(1)] * 4)


def _log_counts(profile: Table) -> Array:
    if "count" in profile.names:
        return profile.values[:, profile.names.index("count")].astype(np.float64)
    return np.zeros(len(profile.values))

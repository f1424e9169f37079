"""Building blocks. An ensemble is one module whose tensors lead with an axis of members."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

ACTIVATIONS = {"silu": nn.SiLU, "relu": nn.ReLU}
# The clamp keeps one rare flag or outlier from swamping a layer.
LARGEST_INPUT = 10
MISSING = 2.0**24
"""The variance of a value that is not there."""


class EnsembleLinear(nn.Module):
    """Takes (rows, inputs) or (members, rows, inputs), and gives (members, rows, outputs)."""

    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1) -> None:
        super().__init__()
        bound = gain * (3 / max(inputs, 1)) ** 0.5
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x.expand(len(self.weight), -1, -1), self.weight)


def ensemble_mlp(members: int, widths: list[int], activation: str = "silu") -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [EnsembleLinear(members, inputs, outputs), ACTIVATIONS[activation]()]
    return nn.Sequential(*layers[:-1])


class Scaler(nn.Module):
    """Standardises each column, and puts a missing value at the mean."""

    mean: Tensor
    std: Tensor

    def __init__(self, scaling: Mapping[str, tuple[float, float]], stored: bool = False) -> None:
        super().__init__()
        mean, std = torch.tensor(list(scaling.values())).reshape(-1, 2).T
        self.register_buffer("mean", mean.contiguous(), persistent=stored)
        self.register_buffer("std", std.contiguous(), persistent=stored)

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.mean) / self.std).clamp_(-LARGEST_INPUT, LARGEST_INPUT).nan_to_num_()


class SubhaloScaler(Scaler):
    """Standardises and whitens the nodes that a featurizer makes.

    Galaxy properties are so correlated that what tells cosmologies apart lies in thin directions,
    which a network is slow to find unless they are stretched. Errors and missing values would
    swamp those directions, so they go through a Wiener filter: with covariance C and noise N, x
    becomes C^(1/2) (C + N)^-1 x. What is missing, the errors and the tolerance are then appended.
    """

    whitening: Tensor

    def __init__(self, scaling: Mapping[str, tuple[float, float]], errors: int) -> None:
        """The first `errors` columns each come with an error."""
        super().__init__(scaling)
        self.errors = errors
        self.outputs = len(scaling) + (2 * errors + 1 if errors else 0)
        self.register_buffer("whitening", torch.eye(len(scaling)))

    @torch.autocast("cpu", enabled=False)  # Rounding would swamp the thin directions.
    def forward(self, nodes: Tensor) -> Tensor:
        values, stated = nodes[:, : len(self.mean)], nodes[:, len(self.mean) :]
        x = super().forward(values)
        if not self.errors:
            return x @ self.whitening
        missing = values.isnan()
        if not (stated.any() or missing.any()):
            return nn.functional.pad(x @ self.whitening, (0, self.outputs - len(self.mean)))
        errors = nn.functional.pad(stated[:, :-1], (0, len(self.mean) - self.errors))
        root = self.whitening.inverse()
        noise = torch.where(missing, MISSING, (errors / self.std).square())
        filtered = solve_noisy(root @ root, noise, x) @ root
        # In units of the usual error, 0.1 dex, and the usual tolerance, 0.02 dex.
        sizes = torch.cat([10 * stated[:, :-1], 50 * stated[:, -1:]], 1).sqrt()
        return torch.cat([filtered, missing[:, : self.errors].to(x), sizes], 1)

    def fit_whitening(self, nodes: Tensor) -> None:
        """`nodes` must be exact and complete."""
        scaled = super().forward(nodes[:, : len(self.mean)]).double()
        self.whitening = whitening(scaled.T @ scaled / len(scaled)).float()


def whitening(covariance: Tensor) -> Tensor:
    """The inverse square root of a covariance, which stretches no direction over 30 times."""
    variances, axes = torch.linalg.eigh(covariance)
    return axes / (variances + 1e-3).sqrt() @ axes.T


def solve_noisy(covariance: Tensor, noise: Tensor, x: Tensor) -> Tensor:
    """(covariance + diag(noise))^-1 x, for each row of `noise` and `x`.

    The noise is rounded to a power of two, so that most rows share their matrix.
    """
    exponents = noise.clamp(min=2.0**-30).log2().round()
    if (exponents == exponents[0]).all():
        return x @ (covariance + exponents[0].exp2().diag()).inverse()
    mixer = torch.arange(2, 2 + x.shape[1], device=x.device, dtype=torch.float64).sin()
    keys, pattern, counts = (exponents.double() @ mixer).unique(True, True, True)
    distinct = exponents.new_empty(len(keys), x.shape[1]).index_copy_(0, pattern, exponents)
    matrices, solved = covariance + distinct.exp2().diag_embed(), torch.empty_like(x)
    # Solving for one row takes a third of the time of an inverse.
    shared = counts > 2
    own, others = (rows.nonzero()[:, 0] for rows in (~shared[pattern], shared[pattern]))
    solved[own] = torch.linalg.solve(matrices[pattern[own]], x[own, :, None])[..., 0]
    inverses, which = matrices[shared].inverse(), (shared.cumsum(0) - 1)[pattern[others]]
    # Each result is a weighted sum of its inverse's rows, which this takes without copying them.
    table_rows = which[:, None] * x.shape[1] + torch.arange(x.shape[1], device=x.device)
    solved[others] = nn.functional.embedding_bag(
        table_rows, inverses.flatten(0, 1), mode="sum", per_sample_weights=x[others]
    )
    return solved


def to_tensors(like: Tensor, *arrays: object) -> Sequence[Tensor]:
    """NumPy arrays as tensors on the device of `like`."""
    return [torch.from_numpy(array).to(like.device) for array in arrays]

"""Building blocks. An ensemble is one module whose tensors lead with an axis of members."""

from collections.abc import Mapping
from itertools import pairwise

import torch
from torch import Tensor, nn

from tepid_core.networks.products import Product, is_whole_block, product

ACTIVATIONS = {"silu": nn.SiLU, "relu": nn.ReLU}


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        if not is_whole_block(x, x.numel() // self.in_features):
            return super().forward(x)
        return (Product.apply if torch.is_grad_enabled() else product)(x, self.weight, self.bias)


class EnsembleLinear(nn.Module):
    """Takes (rows, inputs) or (members, rows, inputs), and gives (members, rows, outputs)."""

    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1) -> None:
        super().__init__()
        bound = gain * (3 / max(inputs, 1)) ** 0.5
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        x = x.expand(len(self.weight), -1, -1)
        if torch.is_grad_enabled() or not is_whole_block(x, x.shape[1]):
            return torch.baddbmm(self.bias, x, self.weight)
        return torch.stack(list(map(product, x, self.weight.mT, self.bias[:, 0])))


def ensemble_mlp(members: int, widths: list[int], activation: str) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [EnsembleLinear(members, inputs, outputs), ACTIVATIONS[activation]()]
    return nn.Sequential(*layers[:-1])


class Scaler(nn.Module):
    """Standardises with a card's scaling, and can also decorrelate.

    Galaxy properties are so correlated that what tells cosmologies apart lies in thin directions,
    which a network is slow to find unless they are stretched.
    """

    mean: Tensor
    std: Tensor
    whitening: Tensor | None

    def __init__(self, scaling: Mapping[str, tuple[float, float]], whiten: bool = False) -> None:
        super().__init__()
        mean, std = torch.tensor(list(scaling.values())).reshape(-1, 2).T
        self.register_buffer("mean", mean.contiguous(), persistent=False)
        self.register_buffer("std", std.contiguous(), persistent=False)
        self.register_buffer("whitening", torch.eye(len(mean)) if whiten else None)

    def forward(self, x: Tensor) -> Tensor:
        # The clamp keeps one rare flag or outlier from swamping a layer.
        x = ((x - self.mean) / self.std).clamp_(-10, 10)
        return x if self.whitening is None else x @ self.whitening

    def fit_whitening(self, sample: Tensor) -> None:
        scaled = self(sample).double()
        variances, axes = torch.linalg.eigh(scaled.T @ scaled / len(scaled))
        self.whitening = (axes / (variances + 1e-3).sqrt() @ axes.T).float()

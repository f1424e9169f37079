"""The SOAP optimiser, which needs a few times fewer steps than Adam on small networks.

See "SOAP: Improving and Stabilizing Shampoo using Adam", by Vyas and others.
"""

from typing import Any

import torch
from torch import Tensor

BETAS = 0.95, 0.99
MEASURE_EVERY, TURN_EVERY = 4, 64
"""In steps. The first steps do both more often."""
LONGEST_SIDE = 640
"""A matrix with a longer side is not turned, since its eigenvectors would take too long."""


class Basis:
    """The eigenvectors of the covariances of a gradient's rows and of its columns."""

    def __init__(self, weight: Tensor) -> None:
        *members, rows, columns = weight.shape
        self.covariances = [weight.new_zeros(*members, n, n) for n in (rows, columns)]
        self.left, self.right = (torch.eye(n).to(weight) for n in (rows, columns))

    def measure(self, gradient: Tensor) -> None:
        for covariance, side in zip(self.covariances, (gradient, gradient.mT), strict=True):
            covariance.lerp_(side @ side.mT, 1 - BETAS[1] ** MEASURE_EVERY)

    def turn(self, momentum: Tensor | None) -> None:
        """Follow the covariances. `momentum` is in this basis, and is moved to the new one."""
        before = None if momentum is None else self.out_of(momentum)
        self.left, self.right = (torch.linalg.eigh(c.nan_to_num())[1] for c in self.covariances)
        if momentum is not None and before is not None:
            momentum.copy_(self.into(before))

    def into(self, matrix: Tensor) -> Tensor:
        return self.left.mT @ matrix @ self.right

    def out_of(self, matrix: Tensor) -> Tensor:
        return self.left @ matrix @ self.right.mT


class Soap(torch.optim.AdamW):
    """AdamW, with each matrix in its own `Basis`. An ensemble has one for each member."""

    def __init__(self, weights: list[Tensor], lr: float, weight_decay: float) -> None:
        self.turned = {w: (Basis(w), torch.zeros_like(w)) for w in weights if _is_matrix(w)}
        plain = [weight for weight in weights if weight not in self.turned]
        # Adam moves a zero in place of each matrix, and that move is then turned back.
        moves = [move for _, move in self.turned.values()]
        super().__init__(plain + moves, lr, BETAS, weight_decay=weight_decay, fused=True)
        self.steps = 0

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        self.steps += 1
        early = self.steps < TURN_EVERY and self.steps.bit_count() == 1
        for weight, (basis, move) in self.turned.items():
            gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad
            if early or not self.steps % MEASURE_EVERY:
                basis.measure(gradient)
            if early or not self.steps % TURN_EVERY:
                basis.turn(self.state[move].get("exp_avg"))
            move.zero_().grad = basis.into(gradient)
        super().step()
        (group,) = self.param_groups
        for weight, (basis, move) in self.turned.items():
            # Adam never moves further, but a turn can put momentum where there is no variance.
            move.clamp_(-2 * group["lr"], 2 * group["lr"])
            weight.mul_(1 - group["lr"] * group["weight_decay"]).add_(basis.out_of(move))


def _is_matrix(weight: Tensor) -> bool:
    return weight.ndim > 1 and min(sides := weight.shape[-2:]) > 1 and max(sides) <= LONGEST_SIDE

"""Matrix products of whole blocks, through oneDNN. On AMD's CPUs it has twice the speed of MKL."""

from typing import Any

import torch
from torch import Tensor

# oneDNN takes a millisecond to compile each new shape, so it gets only those that come again.
WHOLE_BLOCK = 512
_AVAILABLE = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()


def is_whole_block(x: Tensor, rows: int) -> bool:
    usable = _AVAILABLE and x.is_cpu and x.dtype == torch.float32
    return usable and not rows % WHOLE_BLOCK and bool(x.numel())


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`, by the operator that `torch.compile` itself emits."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class Product(torch.autograd.Function):
    """`product`, with its gradients."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(x, weight)
        # As a view, it could not be changed in place.
        return product(x, weight, bias).detach()

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        x, weight = context.saved_tensors
        to_x = product(slope, weight.T) if context.needs_input_grad[0] else None
        slope = slope.flatten(0, -2)
        return to_x, product(slope.T, x.flatten(0, -2).T), slope.sum(0)

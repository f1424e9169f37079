"""The quick paths through layers, against torch's own operators."""

import pytest
import torch
from torch.testing import assert_close

from tepid_core.networks.graph import SumMeanMax
from tepid_core.networks.layers import EnsembleLinear, Linear


@pytest.mark.parametrize("shape", [(1024, 13), (2, 256, 13), (100, 13), (0, 13)])
def test_a_layer_and_its_gradients_are_torchs(shape):
    layer, x = Linear(13, 32), torch.randn(shape[::-1]).permute(*range(len(shape))[::-1])
    inputs = x.requires_grad_(), layer.weight, layer.bias
    ours, theirs = layer(x).relu_(), torch.nn.functional.linear(*inputs).relu()
    assert_close(ours, theirs)
    with torch.inference_mode():
        assert_close(layer(x).relu(), theirs)
    gradients = (torch.autograd.grad(y.square().mean(), inputs) for y in (ours, theirs))
    assert_close(*gradients)


@pytest.mark.parametrize("shape", [(512, 5), (3, 512, 5), (3, 7, 5)])
def test_each_member_of_an_ensemble_has_its_own_weights(shape):
    layer, x = EnsembleLinear(3, 5, 8), torch.randn(shape)
    torch.nn.init.normal_(layer.bias)
    with torch.inference_mode():
        assert_close(layer(x), x @ layer.weight + layer.bias)


def test_each_group_is_summed_averaged_and_maximised_for_each_member():
    x, index = torch.randn(3, 9, 16), torch.tensor([0, 0, 0, 1, 2, 2, 2, 2, 2])
    found = SumMeanMax()(x, index, dim_size=3)
    for group in range(3):
        rows = x[:, index == group]
        damped = rows.sum(1) / (1 + rows.sum(1).abs()).sqrt()
        assert_close(found[:, group], torch.cat([damped, rows.mean(1), rows.amax(1)], -1))

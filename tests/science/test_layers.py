"""Layers against direct calculations."""

import pytest
import torch
from torch.testing import assert_close

from tepid_core.networks.graph import SumMeanMax
from tepid_core.networks.layers import EnsembleLinear, SubhaloScaler, solve_noisy


def test_whitening_under_errors_and_blanks_is_the_gaussian_conditional_mean():
    covariance = torch.tensor([[1, 0.8, 0.3], [0.8, 1, 0.5], [0.3, 0.5, 1]])
    scale = SubhaloScaler(dict.fromkeys("abc", (0, 1)), errors=3)
    variances, axes = torch.linalg.eigh(covariance)
    scale.whitening = axes / variances.sqrt() @ axes.T
    values = torch.tensor([[0.5, -1, 2], [0.5, torch.nan, 2], [0.5, -1, 2]])
    errors = torch.tensor([[0, 0, 0], [0, 0, 0], [0.5, 0, 1.0]])
    found = scale(torch.cat([values, errors, torch.zeros(3, 1)], 1))[:, :3]
    for whitened, x, error in zip(found, values, errors, strict=True):
        seen = x.isfinite()
        noisy = (covariance + error.square().diag())[seen][:, seen]
        expected = covariance[:, seen] @ torch.linalg.solve(noisy, x[seen])
        assert_close(whitened @ scale.whitening.inverse(), expected)


@pytest.mark.parametrize("patterns", [1, 3, 40])
def test_rows_that_share_their_noise_are_solved_as_each_alone(patterns):
    torch.manual_seed(0)
    covariance, x = torch.randn(4, 50).cov(), torch.randn(60, 4)
    noise = (2.0 ** torch.randint(-4, 4, (patterns, 4)))[torch.randint(patterns, (60,))]
    expected = torch.linalg.solve(covariance + noise.diag_embed(), x)
    assert_close(solve_noisy(covariance, noise, x), expected)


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

"""Ridge regression with a fixed penalty."""

import torch

from voicelex.training.regression import fit_weight_and_bias


def test_fit_weight_and_bias_recovers_affine_map():
    generator = torch.Generator().manual_seed(0)
    inputs = 3 + torch.randn(200, 4, generator=generator)
    weight = torch.randn(2, 4, generator=generator)
    bias = torch.tensor([1.0, -2.0])
    fitted = fit_weight_and_bias(inputs, inputs @ weight.T + bias, penalty=1e-7)
    torch.testing.assert_close(fitted, (weight, bias), atol=1e-3, rtol=0)

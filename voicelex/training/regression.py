"""Ridge regression with one fixed penalty, for fits that need no held-out predictions."""

import torch
from torch import Tensor


def fit_weight_and_bias(inputs: Tensor, targets: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
    """Return the (targets, inputs) weight and the (targets,) bias that map the rows of `inputs` to `targets`.

    With X the centered inputs, the weight is the transpose of (XᵀX + λI)⁻¹ XᵀY, where λ is `penalty` times
    the mean of the diagonal of XᵀX.
    """
    input_mean = inputs.mean(0)
    centered = inputs - input_mean
    gram = centered.T @ centered
    gram.diagonal().add_(penalty * gram.diagonal().mean())
    weight = torch.linalg.solve(gram, centered.T @ targets).T
    return weight, targets.mean(0) - weight @ input_mean

"""The Muon optimizer (Jordan et al., 2024).

`torch.optim.Muon` always orthogonalizes in bfloat16, which most CPUs only emulate. This implementation
uses the fastest dtype of the device.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from voicelex.encoders.compact.precision import get_fastest_dtype

_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)  # The authors' values.
_NEWTON_SCHULZ_STEPS = 5
# The RMS of a typical Adam update. Matching it lets Muon and Adam use the same learning rate.
_UPDATE_RMS = 0.2


class Muon(torch.optim.Optimizer):
    """SGD with Nesterov momentum and decoupled weight decay, with each update orthogonalized.

    Each convolution kernel is treated as a matrix with one row per output channel.
    """

    def __init__(self, kernels: Iterable[Tensor], *, weight_decay: float, momentum: float = 0.95) -> None:
        super().__init__(kernels, {"lr": 1e-3, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        """Update every kernel from its gradient. `closure` is ignored."""
        (group,) = self.param_groups
        for kernel in group["params"]:
            momentum_buffer = self.state[kernel].setdefault("momentum_buffer", torch.zeros_like(kernel))
            momentum_buffer.lerp_(kernel.grad, 1 - group["momentum"])
            nesterov_gradient = kernel.grad.lerp(momentum_buffer, group["momentum"])
            update = orthogonalize_matrix(nesterov_gradient.flatten(1))
            # A semi-orthogonal matrix has an RMS of 1 / sqrt(max(rows, columns)).
            step_size = group["lr"] * _UPDATE_RMS * max(update.shape) ** 0.5
            kernel.mul_(1 - group["lr"] * group["weight_decay"])
            kernel.sub_(update.reshape(kernel.shape), alpha=step_size)


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Move the singular values of `matrix` close to 1, preserving its singular vectors.

    This is the Newton-Schulz iteration X <- a X + (b G + c G^2) X, where G = X X^T.
    """
    row_count, column_count = matrix.shape
    if row_count > column_count:
        return orthogonalize_matrix(matrix.T).T  # The transpose has the smaller Gram matrix.
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = (matrix / matrix.norm().clamp_min(1e-12)).to(get_fastest_dtype(matrix.device))
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=a)
    return matrix.float()

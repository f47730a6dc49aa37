"""Array operations that heads share with training and scoring.

A head's forward pass uses only torch. Score tables are evaluated on both NumPy arrays and tensors.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

type Array = Any  # a NumPy array or a torch tensor


def get_array_namespace(array: Array) -> Any:
    """Return the module that operates on `array`: `torch` or `numpy`. Callers name it `xp`."""
    return torch if isinstance(array, torch.Tensor) else np


def register_arrays(module: torch.nn.Module, **arrays: np.ndarray) -> None:
    """Copy `arrays` to buffers of `module` that are not in its `state_dict()`. Floats become float32."""
    for name, array in arrays.items():
        dtype = torch.float32 if array.dtype.kind == "f" else None
        module.register_buffer(name, torch.tensor(array, dtype=dtype).contiguous(), persistent=False)


def apply_affine(inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Apply an affine map to each row of `inputs`.

    Args:
        inputs: Shape (rows, features).
        weights: Shape (outputs, features + 1). The last column is the bias.

    Returns:
        Shape (rows, outputs).
    """
    return np.einsum("ni,oi->no", inputs, weights[:, :-1]) + weights[:, -1]


def stack_affine_maps(maps: Sequence[np.ndarray]) -> np.ndarray:
    """Stack the rows of (outputs, features + 1) `maps`. A map with fewer features ignores the last ones."""
    column_count = max(weights.shape[1] for weights in maps)
    return np.vstack([np.insert(weights, [-1] * (column_count - weights.shape[1]), 0, 1) for weights in maps])


class AffineMap(torch.nn.Module):
    """The module that applies (outputs, features + 1) `weights` to tensors, as `apply_affine` does."""

    weight: torch.Tensor
    bias: torch.Tensor

    def __init__(self, weights: np.ndarray) -> None:
        super().__init__()
        register_arrays(self, weight=weights[..., :-1], bias=weights[..., -1:].ravel())

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """Map (rows, features) inputs to (rows, outputs)."""
        return torch.nn.functional.linear(inputs, self.weight, self.bias)


def multiply_transposed(rows: Array, matrix: Array) -> Array:
    """Return `rows @ matrix.T`.

    NumPy inputs are also multiplied by torch, because NumPy's BLAS threads would compete with torch's
    threads for the same cores.
    """
    if isinstance(rows, torch.Tensor):
        return rows @ matrix.T
    with torch.autocast("cpu", enabled=False):
        return (torch.from_numpy(rows) @ torch.from_numpy(matrix).T).numpy()


def sigmoid(logits: Array) -> Array:
    """Return the logistic function of `logits`, without overflow for large magnitudes."""
    if isinstance(logits, torch.Tensor):
        return logits.sigmoid()
    return 0.5 + 0.5 * np.tanh(logits / 2)


def interpolate_curves(curves: Array, knot_positions: Array) -> Array:
    """Evaluate piecewise linear curves, extrapolating linearly beyond the first and last knots.

    Args:
        curves: Shape (curves, knots), the value of each curve at its equally spaced knots.
        knot_positions: Shape (rows, curves), the fractional knot indices at which to evaluate each curve.

    Returns:
        Shape (rows, curves).
    """
    curve_count, knot_count = curves.shape
    lower_knots = knot_positions.clip(0.0, knot_count - 1.001)
    curve_indices: Array
    if isinstance(knot_positions, torch.Tensor):
        lower_knots = lower_knots.long()
        curve_indices = torch.arange(curve_count, device=knot_positions.device)
    else:
        lower_knots = lower_knots.astype(np.intp)
        curve_indices = np.arange(curve_count)

    flat_curves = curves.reshape(-1)
    flat_indices = lower_knots + curve_indices * knot_count
    lower_values = flat_curves[flat_indices]
    upper_values = flat_curves[flat_indices + 1]
    return lower_values + (knot_positions - lower_knots) * (upper_values - lower_values)

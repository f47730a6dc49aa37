"""Compute histograms with round tick values, for the `render_histogram` template macro."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_MAX_TICK_INTERVALS = 5  # Six tick labels fit the width of a phone.
_BINS_PER_TICK_INTERVAL = 4
_TICK_STEP_FACTORS = (1, 2, 5, 10, 20)


class Histogram(NamedTuple):
    """A histogram with bins of equal width.

    Attributes:
        counts: The number of values in each bin.
        edges: The `len(counts) + 1` bin edges.
        ticks: Evenly spaced axis labels, from the first edge to the last.
    """

    counts: list[int]
    edges: list[float]
    ticks: list[float]


def compute_histogram(values: ArrayLike, value_range: tuple[float, float] | None = None) -> Histogram:
    """Count the finite values in bins that are aligned with round ticks.

    Args:
        values: The values. NaN and infinite values are ignored.
        value_range: The (low, high) interval that the axis must cover. Defaults to the range of `values`.
    """
    all_values = np.asarray(values, dtype=float)
    finite_values = all_values[np.isfinite(all_values)]
    if value_range is not None:
        ticks = _compute_ticks(*value_range)
    elif len(finite_values):
        ticks = _compute_ticks(finite_values.min(), finite_values.max())
    else:
        ticks = _compute_ticks(0, 1)

    bin_count = _BINS_PER_TICK_INTERVAL * (len(ticks) - 1)
    edges = np.linspace(ticks[0], ticks[-1], bin_count + 1)
    # Without clipping, rounding error in the edges could exclude the minimum or the maximum.
    counts, _ = np.histogram(finite_values.clip(edges[0], edges[-1]), edges)
    return Histogram(counts.tolist(), edges.tolist(), ticks.tolist())


def _compute_ticks(low: float, high: float) -> np.ndarray:
    """Return at least two ticks that cover [low, high], spaced by 1, 2 or 5 times a power of ten."""
    width = high - low or abs(high) or 1
    power_of_ten = 10.0 ** math.floor(math.log10(width / _MAX_TICK_INTERVALS))
    for factor in _TICK_STEP_FACTORS:
        step = power_of_ten * factor
        first_index = math.floor(low / step)
        last_index = math.ceil(high / step)
        if last_index - first_index <= _MAX_TICK_INTERVALS:
            break
    return step * np.arange(first_index, max(last_index, first_index + 1) + 1)

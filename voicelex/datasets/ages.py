"""Age groups and sample weights that training and evaluation share."""

import numpy as np

MIDDLE_AGE_RANGE = (40, 60)  # years; the upper bound is exclusive
_MAX_DECADE = 8  # all older speakers are counted in their 80s, since there are so few


def is_middle_aged(ages: np.ndarray) -> np.ndarray:
    """Return a boolean mask of the `ages`, in years, that lie in `MIDDLE_AGE_RANGE`."""
    min_age, age_limit = MIDDLE_AGE_RANGE
    return (ages >= min_age) & (ages < age_limit)


def balance_by_decade(ages: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Rescale `weights` so that every decade of age has the same total and the overall sum is unchanged.

    Args:
        ages: Shape (rows,), in years. NaN is counted in the first decade.
        weights: Shape (rows,), non-negative.
    """
    decades = np.minimum(np.nan_to_num(ages) // 10, _MAX_DECADE).astype(int)
    decade_totals = np.bincount(decades, weights).clip(1e-12)
    balanced_weights = weights / decade_totals[decades]
    return balanced_weights * weights.sum() / balanced_weights.sum().clip(1e-12)

"""Find the exact top rows of a large index without scoring every row in full.

A cheap upper bound on each row's score rules out the rows that cannot reach the top.
"""

from collections.abc import Callable

import numpy as np

from voicelex.prompts.constraints import KNOTS, ConstraintBatch

# The intermediate arrays of this many rows fit in the processor's cache.
_CHUNK_ROW_COUNT = 8_192
# The number of rows that are scored first, to find a score that the top rows must reach.
_INITIAL_ROW_COUNT = 1_024
# Covers float32 rounding differences between a bound and a score, in natural log units.
_LOG_BOUND_TOLERANCE = 1e-3
# The probability that a speaker is a child is tabulated in this many equal intervals.
_CHILD_INTERVAL_COUNT = 16
# `ConstraintBatch` clips probabilities from below, at a value that must not exceed this one.
_MIN_PROBABILITY_BOUND = 0.005


def find_top_rows(
    log_bounds: np.ndarray, compute_scores: Callable[[np.ndarray], np.ndarray], count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and scores of the `count` best rows, in descending order. Ties are in row order.

    Args:
        log_bounds: Of shape (rows,). No row's log score exceeds its value.
        compute_scores: Maps row indices to their scores. It is called on chunks of bounded size.
        count: The maximum number of rows to return.
    """

    def score_in_chunks(rows: np.ndarray) -> np.ndarray:
        starts = range(0, len(rows), _CHUNK_ROW_COUNT)
        return np.concatenate([compute_scores(rows[start : start + _CHUNK_ROW_COUNT]) for start in starts])

    initial_count = max(count, _INITIAL_ROW_COUNT)
    if len(log_bounds) <= initial_count:
        rows = np.arange(len(log_bounds))
    else:
        initial_rows = np.argpartition(log_bounds, -initial_count)[-initial_count:]
        min_top_score = np.sort(score_in_chunks(initial_rows))[-count]
        with np.errstate(divide="ignore"):
            rows = np.flatnonzero(log_bounds >= np.log(min_top_score) - _LOG_BOUND_TOLERANCE)
    scores = score_in_chunks(rows)
    ranking = np.argsort(-scores, kind="stable")[:count]
    return rows[ranking], scores[ranking]


def compute_prompt_log_bounds(
    constraints: ConstraintBatch, vectors: np.ndarray, class_probabilities: np.ndarray
) -> np.ndarray:
    """Return an upper bound on the logarithm of `constraints.compute_scores`, of shape (rows,).

    A clause's probability is bilinear in its z-score and the probability of a child, within each cell of a
    grid over the two. It is therefore at most the largest value at the cell's corners. The bound needs one
    table lookup for each clause, and no interpolation or logarithm.
    """
    tables = _tabulate_log_bounds(constraints)
    knot_spacing = KNOTS[1] - KNOTS[0]
    offsets = ((constraints.centers + KNOTS[0]) / knot_spacing).astype(np.float32)[:, None]
    directions = np.vstack(
        [constraints.directions / knot_spacing, constraints.childhood_direction * _CHILD_INTERVAL_COUNT]
    ).T.astype(np.float32, order="C")
    knot_interval_count = len(KNOTS) - 1
    has_class_constraint = constraints.is_class_constraint.any()

    log_bounds = np.zeros(len(vectors), np.float32)
    for start in range(0, len(vectors), _CHUNK_ROW_COUNT):
        chunk = slice(start, start + _CHUNK_ROW_COUNT)
        positions = np.ascontiguousarray((vectors[chunk] @ directions).T)
        if has_class_constraint:
            positions[:-1] += constraints.compute_class_logits(class_probabilities[chunk]).T / knot_spacing
        child_intervals = positions[-1].clip(0, _CHILD_INTERVAL_COUNT - 1).astype(np.int32)
        cell_indices = (positions[:-1] - offsets).clip(0, knot_interval_count - 1).astype(np.int32)
        cell_indices += child_intervals * knot_interval_count
        for table, indices in zip(tables, cell_indices, strict=True):
            log_bounds[chunk] += table.take(indices, mode="clip")
    return log_bounds


def _tabulate_log_bounds(constraints: ConstraintBatch) -> np.ndarray:
    """Return each clause's largest term of the mean log probability in each cell, (clauses, cells).

    The cells are ordered by child interval, and then by knot interval.
    """
    for_adults = constraints.probability_curves[:, None, :]
    child_gains = np.nan_to_num(constraints.child_probabilities[:, None, None] - for_adults)
    child_weights = np.linspace(0, 1, _CHILD_INTERVAL_COUNT + 1, dtype=np.float32)[:, None]
    corners = for_adults + child_weights * child_gains
    edges = np.maximum(corners[:, :-1], corners[:, 1:])
    bounds = np.maximum(edges[:, :, :-1], edges[:, :, 1:]).clip(min=_MIN_PROBABILITY_BOUND)
    return np.log(bounds).reshape(len(bounds), -1) / len(bounds)

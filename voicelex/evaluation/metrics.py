"""Statistics that compare scores with labels.

Unless stated otherwise, arrays have shape (rows, words) and NaN marks a missing value.
"""

from collections.abc import Callable

import numpy as np

SEX_WORDS = ("masculine", "feminine")
FOLD_COUNT = 10

_BOOTSTRAP_RESAMPLE_COUNT = 500
_CALIBRATION_BIN_COUNT = 10


def compute_correlations(
    first: np.ndarray, second: np.ndarray, weights: np.ndarray | float = 1.0
) -> np.ndarray:
    """Return the weighted Pearson correlation of each column of `first` with that of `second`.

    r = Σwxy / √(Σwx² · Σwy²), where x and y are centered on their weighted means and the sums run over
    the rows in which both are finite. The three arguments broadcast against each other.

    Returns:
        Shape (words,). The correlation is 0 where either column is constant.
    """
    finite_mask = np.isfinite(first) & np.isfinite(second)
    weights = np.where(finite_mask, weights, 0.0)
    weights /= weights.sum(axis=0).clip(1e-18)
    x = np.where(finite_mask, first, 0.0)
    y = np.where(finite_mask, second, 0.0)
    x = x - (weights * x).sum(axis=0)
    y = y - (weights * y).sum(axis=0)
    covariances = (weights * x * y).sum(axis=0)
    std_products = np.sqrt((weights * x**2).sum(axis=0) * (weights * y**2).sum(axis=0))
    return np.where(std_products > 1e-14, covariances / std_products.clip(1e-14), 0)


def center_by_group(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Subtract from each row the mean of its group. `groups` has shape (rows,), and holds sexes or sites."""
    group_names, group_indices = np.unique(groups, return_inverse=True)
    sums = np.zeros((len(group_names), values.shape[1]))
    counts = np.zeros_like(sums)
    np.add.at(sums, group_indices, np.nan_to_num(values))
    np.add.at(counts, group_indices, np.isfinite(values))
    group_means = sums / counts.clip(1)
    return values - group_means[group_indices]


def bootstrap_metric(
    metric: Callable[[np.ndarray], float], speakers: np.ndarray
) -> tuple[float, float, float]:
    """Return a metric's value and the bounds of its 95% percentile interval, resampling speakers.

    Args:
        metric: Computes the metric from (rows,) counts of how often each row's speaker was drawn.
        speakers: The (rows,) speaker of each row.
    """
    unique_speakers, speaker_indices = np.unique(speakers, return_inverse=True)
    speaker_count = len(unique_speakers)
    probabilities = np.full(speaker_count, 1 / speaker_count)
    resamples = np.random.default_rng(0).multinomial(speaker_count, probabilities, _BOOTSTRAP_RESAMPLE_COUNT)
    resampled_values = [metric(draw_counts[speaker_indices]) for draw_counts in resamples]
    low, high = np.nanpercentile(resampled_values, [2.5, 97.5])
    value = metric(np.ones(len(speaker_indices)))
    return float(value), float(low), float(high)


def assign_folds(speaker_count: int, fold_count: int = FOLD_COUNT) -> np.ndarray:
    """Return a fold index for each speaker. The assignment is random, balanced and reproducible."""
    return np.random.default_rng(0).permutation(speaker_count) % fold_count


def predict_from_sex(ratings: np.ndarray, sexes: np.ndarray, speaker_indices: np.ndarray) -> np.ndarray:
    """Return cross-validated baseline predictions of `ratings` that use only the speaker's sex.

    A row's prediction is mean(same sex) - mean(all), both over the other folds. The overall mean is
    subtracted because a model's scores are also relative to the reference group of their fold. That
    mean is anticorrelated with the held-out ratings, so including it would penalize the baseline.

    Args:
        ratings: Shape (rows, words).
        sexes: Shape (rows,).
        speaker_indices: Shape (rows,), numbered from 0.
    """
    row_folds = assign_folds(speaker_indices.max() + 1)[speaker_indices]
    masked_ratings = np.ma.masked_invalid(ratings)
    predictions = np.zeros(ratings.shape)
    for fold_index in np.unique(row_folds):
        is_held_out = row_folds == fold_index
        overall_mean = masked_ratings[~is_held_out].mean(axis=0)
        for sex in np.intersect1d(sexes[is_held_out], sexes[~is_held_out]):
            sex_mean = masked_ratings[~is_held_out & (sexes == sex)].mean(axis=0)
            predictions[is_held_out & (sexes == sex)] = (sex_mean - overall_mean).filled(0)
    return predictions


def compute_micro_f1(predictions: np.ndarray, targets: np.ndarray) -> float:
    """Return F1 = 2·TP / (2·TP + FP + FN) over all elements of two boolean arrays."""
    true_positive_count = (predictions & targets).sum()
    return float(2 * true_positive_count / max(predictions.sum() + targets.sum(), 1))


def find_best_fixed_list(targets: np.ndarray, is_rated: np.ndarray) -> np.ndarray:
    """Return the (words,) mask of the word set that maximizes micro-F1 when predicted for every row.

    The candidates are the sets of all words whose frequency in the boolean `targets` reaches some
    threshold. Only the elements in `is_rated` count.
    """
    frequencies = targets.sum(axis=0) / is_rated.sum(axis=0).clip(1)
    candidates = [frequencies >= threshold for threshold in frequencies]
    return max(candidates, key=lambda word_mask: compute_micro_f1(word_mask & is_rated, targets))


def compute_percentile_ranks(ratings: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each rating's weighted mid-rank in its column: P(R < r) + P(R = r) / 2, from 0 to 1."""
    ranks = np.empty(ratings.shape)
    for column, column_ratings in enumerate(ratings.round(6).T):
        _, level_indices = np.unique(column_ratings, return_inverse=True)
        column_weights = weights[:, column]
        level_masses = np.bincount(level_indices, column_weights) / column_weights.sum().clip(1e-18)
        level_ranks = np.cumsum(level_masses) - level_masses / 2
        ranks[:, column] = level_ranks[level_indices]
    return ranks


def compute_calibration_bins(scores: np.ndarray, percentile_ranks: np.ndarray) -> np.ndarray:
    """Group (n,) `scores` into ten equal-width bins over [0, 1].

    Returns:
        Shape (non-empty bins, 3): each bin's count, mean score and mean of `percentile_ranks`.
    """
    bin_indices = np.minimum((scores * _CALIBRATION_BIN_COUNT).astype(int), _CALIBRATION_BIN_COUNT - 1)
    rows = []
    for bin_index in np.unique(bin_indices):
        mask = bin_indices == bin_index
        rows.append([mask.sum(), scores[mask].mean(), percentile_ranks[mask].mean()])
    return np.array(rows)

"""Tests of the evaluation statistics on small cases with known results."""

import numpy as np
import pytest

from voicelex.evaluation import metrics

WORD_TARGETS = np.array([[1, 1, 0], [1, 0, 0]], bool)
SCORES = np.array([[1.0], [2], [3], [9]])
INCOMPLETE_RATINGS = np.array([[1.0], [3], [2], [np.nan]])


def test_micro_f1_matches_known_value():
    assert metrics.compute_micro_f1(np.ones_like(WORD_TARGETS), WORD_TARGETS) == pytest.approx(2 / 3)


def test_best_fixed_list_omits_unused_word():
    word_mask = metrics.find_best_fixed_list(WORD_TARGETS, np.ones_like(WORD_TARGETS))
    assert word_mask.tolist() == [True, True, False]


def test_percentile_ranks_count_ties_as_half():
    ranks = metrics.compute_percentile_ranks(np.array([[0.0], [0], [1], [2]]), np.full((4, 1), 0.25))
    assert ranks[:, 0] == pytest.approx([0.25, 0.25, 0.625, 0.875])


def test_center_by_group_removes_between_group_correlation():
    sexes = np.array([1, 1, -1, -1])
    noise = np.array([[1.0], [-1], [1], [-1]])
    scores = 5 * sexes[:, None] + noise
    ratings = 5 * sexes[:, None] - noise
    assert metrics.compute_correlations(scores, ratings) > 0.9

    centered_scores = metrics.center_by_group(scores, sexes)
    centered_ratings = metrics.center_by_group(ratings, sexes)
    assert metrics.compute_correlations(centered_scores, centered_ratings) == pytest.approx(-1)


def test_correlations_ignore_missing_values():
    assert metrics.compute_correlations(SCORES, INCOMPLETE_RATINGS) == pytest.approx(0.5)


def test_correlations_treat_weights_as_repeat_counts():
    weights = np.array([[2], [1], [1], [1]])
    expected = np.corrcoef([1, 1, 2, 3], [1, 1, 3, 2])[0, 1]
    assert metrics.compute_correlations(SCORES, INCOMPLETE_RATINGS, weights) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("sex_effect", "expected", "tolerance"), [(0, 0, 0.06), (1, 0.5**0.5, 0.01)], ids=["noise", "sex effect"]
)
def test_predict_from_sex_is_not_biased_by_fold_means(sex_effect, expected, tolerance):
    sexes = np.tile([1, -1], 100)
    ratings = np.random.default_rng(0).normal(size=(200, 2_000)) + sex_effect * sexes[:, None]
    predictions = metrics.predict_from_sex(ratings, sexes, speaker_indices=np.arange(200))
    assert metrics.compute_correlations(predictions, ratings).mean() == pytest.approx(expected, abs=tolerance)

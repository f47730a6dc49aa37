"""Calibration of the age score."""

import numpy as np

from voicelex.training.heads.age import _fit_calibration_curves


def test_calibration_curves_ignore_one_old_speaker_with_lowest_score():
    rng = np.random.default_rng(0)
    ages = rng.uniform(20, 70, 1_000)
    scores = ages + rng.normal(0, 6, len(ages))
    ages[scores.argmin()] = 85
    speaker_weights = np.ones(len(ages))
    prior_weights = np.where(ages == 85, 30, 1)  # The only speaker of a decade gets a high weight.

    knots, median_ages, low_ages, high_ages, _ = _fit_calibration_curves(
        scores, ages, speaker_weights, prior_weights
    )
    assert abs(np.interp(45, knots, median_ages) - 45) < 3
    assert np.interp(45, knots, high_ages - low_ages) < 20
    assert (np.diff([median_ages, low_ages, high_ages]) > 0).all()

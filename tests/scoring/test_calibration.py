"""Tests of score calibration and reference groups."""

import numpy as np
import pytest
from scipy.stats import norm

from voicelex.scoring.calibration import ReferenceGroup, ScoreTable, select_reference_group


def test_score_table_matches_closed_form_for_normal_reference():
    reliability = 0.6
    normal_quantiles = norm.ppf(np.arange(0.5, 2_000) / 2_000).astype(np.float32)
    table = ScoreTable.from_directions(
        directions=np.ones((1, 1), np.float32),
        reference_mean=np.zeros(1, np.float32),
        reliabilities=np.array([reliability]),
        degrees=np.zeros(1, np.float32),
        reference=ReferenceGroup.from_vectors(normal_quantiles[:, None]),
    )
    z_scores = np.array([[-2.0], [0.0], [0.9]], np.float32)
    expected = norm.cdf(reliability * z_scores / np.sqrt(2 - reliability**2))
    assert table.compute_scores(z_scores, speech_seconds=np.full(3, 1e9)) == pytest.approx(expected, abs=2e-3)


def test_reference_group_all_weights_sexes_equally():
    group = select_reference_group("all", vectors=np.zeros((4, 1)), sexes=np.array([1, -1, -1, -1]))
    assert group.weights == pytest.approx([1 / 2, 1 / 6, 1 / 6, 1 / 6])

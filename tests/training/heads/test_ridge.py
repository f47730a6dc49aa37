import numpy as np
import pytest

from voicelex.training.heads import ridge
from voicelex.training.heads.ridge import DesignMatrix


@pytest.mark.parametrize("clips_per_speaker", [1, 3], ids=["leave-one-out", "folds"])
def test_held_out_predictions_match_fit_without_speaker(clips_per_speaker, monkeypatch):
    monkeypatch.setattr(ridge, "PENALTIES", (0.5,))
    rng = np.random.default_rng(0)
    speaker_indices = np.repeat(np.arange(5), clips_per_speaker)
    clip_count = len(speaker_indices)
    features = rng.normal(size=(clip_count, 4))
    targets = rng.normal(size=(clip_count, 2))
    weights = rng.uniform(0.5, 1, clip_count)
    target_indices = np.arange(clip_count)
    design = DesignMatrix(features, features[:0], np.array([1, 2, 0.5, 1]), speaker_indices)

    solution = design.fit(target_indices, targets, weights)
    for speaker_index in range(5):
        is_held_out = speaker_indices == speaker_index
        training_weights = np.where(is_held_out, 0, weights)
        coefficients = design.fit(target_indices, targets, training_weights).weights
        predictions = features[is_held_out] @ coefficients[:, :-1].T + coefficients[:, -1]
        # Held-out predictions keep the mean of all the targets.
        mean_shift = np.average(targets, 0, weights) - np.average(targets, 0, training_weights)
        assert solution.held_out[is_held_out] == pytest.approx(predictions + mean_shift)

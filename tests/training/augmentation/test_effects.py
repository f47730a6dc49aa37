import numpy as np
import pytest

from voicelex.training.augmentation import effects


def test_apply_opus_codec_preserves_alignment(man_samples):
    decoded = effects.apply_opus_codec(man_samples, 24, complexity=0)
    assert np.corrcoef(decoded, man_samples)[0, 1] > 0.7


@pytest.mark.parametrize("sample_rate", [16_000, 48_000])
def test_apply_clipping_clips_requested_percentage(man_samples, sample_rate):
    clipped, clipping_mask = effects.apply_clipping(man_samples, 5, sample_rate=sample_rate)
    assert clipping_mask.mean() == pytest.approx(0.05, abs=0.003)
    assert np.abs(clipped).max() < 0.6 * np.abs(man_samples).max()

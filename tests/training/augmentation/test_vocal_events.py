import numpy as np
import pytest

from voicelex.training.augmentation.vocal_events import synthesize_vocal_event


@pytest.mark.parametrize("seed", range(10))
def test_synthesize_vocal_event_is_audible_and_has_requested_format(man_samples, seed):
    vowel = man_samples[np.abs(man_samples).argmax() :][:2_560]
    samples = synthesize_vocal_event(vowel, 32_000, np.random.default_rng(seed))
    assert samples.shape == (32_000,)
    assert samples.dtype == np.float32
    assert 0.1 < samples.std() < 2

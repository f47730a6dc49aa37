import numpy as np

from voicelex.training.augmentation.augmenter import Augmenter


def test_degrade_audio_returns_finite_float32_of_the_same_length(man_samples):
    augmenter = Augmenter()
    rng = np.random.default_rng(0)
    length = 30_720
    for _ in range(60):
        audio = augmenter.degrade_audio(man_samples[:length], rng)
        assert audio.samples.shape == audio.noise.shape == audio.clipping_mask.shape == (length,)
        assert audio.samples.dtype == np.float32
        assert 0 < audio.samples.std() < 1


def test_augmenters_share_synthetic_sounds():
    first, second = (Augmenter().sample_impulse_response(np.random.default_rng(0)) for _ in range(2))
    assert first is second

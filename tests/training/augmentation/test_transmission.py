import numpy as np
import pytest
from scipy import signal

from voicelex.training.augmentation import transmission
from voicelex.training.augmentation.augmenter import DegradedAudio


def test_apply_transmission_damage_changes_samples_but_not_format(man_samples):
    samples = man_samples[:30_720]
    rng = np.random.default_rng(0)
    for _ in range(16):
        damaged = transmission.apply_transmission_damage(DegradedAudio.from_clean(samples), rng).samples
        assert damaged.shape == samples.shape
        assert damaged.dtype == np.float32
        assert 0 < np.std(damaged - samples) < 1


def test_simulate_packet_loss_replaces_requested_fraction():
    rng = np.random.default_rng(0)
    samples = rng.standard_normal(1_000 * transmission.PACKET_SAMPLES)
    concealed = transmission.simulate_packet_loss(samples, 0.2, rng)
    assert np.mean(concealed != samples) == pytest.approx(0.2, abs=0.04)


def test_create_periodic_mask_marks_requested_fraction():
    mask = transmission.create_periodic_mask(48_000, 0.06, 0.3, np.random.default_rng(0))
    assert mask.mean() == pytest.approx(0.2, abs=0.001)


@pytest.mark.parametrize("seed", range(6))
def test_apply_random_dropouts_marks_silenced_samples(seed):
    rng = np.random.default_rng(seed)
    tone = np.sin(np.arange(32_000, dtype=np.float32) / 5)
    audio = transmission.apply_random_dropouts(DegradedAudio.from_clean(tone), rng)
    magnitudes = np.abs(audio.samples)
    assert np.median(magnitudes[audio.dropout_mask]) < 0.1 < np.median(magnitudes[~audio.dropout_mask])


def test_apply_noise_gate_silences_pause_without_labeling_dropouts():
    rng = np.random.default_rng(0)
    samples = rng.standard_normal(32_000, dtype=np.float32)
    samples[16_000:] *= 1e-3
    audio = transmission.apply_noise_gate(DegradedAudio.from_clean(samples), rng)
    np.testing.assert_allclose(audio.samples[:15_000], samples[:15_000], rtol=1e-4)
    assert audio.samples[20_000:].std() < 0.03 * samples[20_000:].std()
    assert not audio.dropout_mask.any()


def test_resynthesize_phase_preserves_magnitudes_but_not_waveform(man_samples):
    samples = man_samples[:30_720]
    resynthesized = transmission.resynthesize_phase(samples, 16, np.random.default_rng(0))
    _, _, spectra = signal.stft([samples, resynthesized], nperseg=512)
    assert np.corrcoef(np.abs(spectra).reshape(2, -1))[0, 1] > 0.95
    assert abs(np.corrcoef(samples, resynthesized)[0, 1]) < 0.5

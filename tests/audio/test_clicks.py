import numpy as np
import pytest

from voicelex.audio.clicks import attenuate_clicks


@pytest.mark.parametrize("dc_offset", [0, 3])
def test_attenuate_clicks_changes_only_the_click(woman_samples, dc_offset):
    samples = woman_samples + np.float32(dc_offset)
    samples[32_000:32_600] += 500 * np.sin(np.arange(600))
    attenuated = attenuate_clicks(samples)
    assert np.ptp(attenuated) < 1.01 * np.ptp(woman_samples)
    np.testing.assert_allclose(attenuated[:32_000], samples[:32_000], atol=1e-6)
    assert np.ptp(samples) > 900


def test_attenuate_clicks_keeps_speech(woman_samples):
    assert attenuate_clicks(woman_samples) is woman_samples


@pytest.mark.parametrize("samples", [np.zeros(0), np.ones(100), np.eye(1, 16_000)[0]])
def test_attenuate_clicks_keeps_short_or_otherwise_silent_window(samples):
    assert attenuate_clicks(samples) is samples

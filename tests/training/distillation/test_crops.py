import numpy as np
import pytest
import soundfile
import torch

from voicelex.audio.constants import FRAME_RATE, HOP_LENGTH, SAMPLE_RATE
from voicelex.datasets.corpora.harper_valley import Call, CallSide
from voicelex.training.distillation import crops
from voicelex.training.distillation.crops import CROP_FRAMES, CROP_SAMPLES, Crop, sample_call_crop
from voicelex.training.distillation.targets import FrameTarget


@pytest.fixture
def crop(tmp_path):
    """The crop of a 2 s call, in which the turns overlap from 0.5 s to 1 s."""
    path = tmp_path / "side.wav"
    noise = np.random.default_rng(0).normal(0, 0.1, SAMPLE_RATE)
    soundfile.write(path, np.pad(noise, (0, SAMPLE_RATE // 2)), SAMPLE_RATE)
    call = Call(CallSide("1", path, 0.5, ((0.5, 1.5),)), CallSide("2", path, 0, ((0, 1),)))
    return sample_call_crop(call, np.random.default_rng(0))


def create_tone_crop(pitch_hz):
    """Create a crop of a sawtooth wave, labeled as voiced speech throughout."""
    samples = np.arange(CROP_SAMPLES) * pitch_hz / SAMPLE_RATE % 1 - 0.5
    targets = torch.tensor([1, 4, pitch_hz, 20, 1.0]).repeat(CROP_FRAMES, 1)
    return Crop(segment=None, samples=samples.astype(np.float32), frame_targets=targets)


@pytest.mark.parametrize("seed", range(8))
def test_mix_speakers_labels_overlap_where_both_are_present(seed):
    mixture = crops.mix_speakers(create_tone_crop(200), create_tone_crop(350), np.random.default_rng(seed))
    spectra = np.abs(np.fft.rfft(mixture.samples.reshape(CROP_FRAMES, HOP_LENGTH)))
    has_both = (spectra[:, [200 // FRAME_RATE, 350 // FRAME_RATE]] > 4).all(axis=1)
    assert np.sum(has_both != mixture.overlap.bool().numpy()) <= 2  # Each fade can differ by one frame.


@pytest.mark.parametrize(
    "simulate_voice", [crops.simulate_singing, crops.simulate_vocoder, crops.simulate_wailing]
)
@pytest.mark.parametrize("seed", range(3))
def test_resynthesized_crop_has_labeled_pitch(simulate_voice, seed):
    pytest.importorskip("parselmouth", reason="simulate_singing needs Parselmouth")
    resynthesized = simulate_voice(create_tone_crop(200), np.random.default_rng(seed))
    # A sawtooth wave's fundamental is its strongest harmonic.
    spectra = np.abs(np.fft.rfft(resynthesized.samples.reshape(-1, 4 * HOP_LENGTH), SAMPLE_RATE))
    ratios = spectra.argmax(axis=1) / resynthesized.frame_targets[2::4, FrameTarget.PITCH].numpy()
    assert np.median(np.abs(ratios - 1)) < 0.04


def test_simulate_wailing_preserves_level_and_speech_labels():
    original = create_tone_crop(200)
    wailed = crops.simulate_wailing(original, np.random.default_rng(0))
    assert wailed.samples.std() == pytest.approx(original.samples.std(), rel=0.1)
    assert wailed.frame_targets[:, FrameTarget.SPEECH].all()


def test_sample_call_crop_labels_overlap_of_delayed_sides(crop):
    assert np.flatnonzero(crop.overlap).tolist() == list(range(FRAME_RATE // 2, FRAME_RATE))


def test_sample_call_crop_aligns_speech_target_with_mixture(crop):
    assert crop.samples.shape == (CROP_SAMPLES,)
    is_active = crop.samples.reshape(-1, HOP_LENGTH).std(axis=1) > 0.01
    assert crop.frame_targets[:, FrameTarget.SPEECH].tolist() == is_active.tolist()

"""The differentiable loss for prompts, voice vectors and waveforms."""

import runpy

import numpy as np
import pytest
import soxr
import torch

from tests.support import MAN_PATH, REPOSITORY_ROOT, WOMAN_PATH
from voicelex import VoicelexError
from voicelex.training.augmentation.effects import convert_to_whisper
from voicelex.tts import VoiceLoss


@pytest.fixture(scope="module")
def voice_loss(predictor):
    return VoiceLoss(predictor)


@pytest.fixture(scope="module")
def mixed_targets(predictor):
    """The man's Description, the woman's, and a prompt."""
    return [*predictor.describe_batch([MAN_PATH, WOMAN_PATH]), "deep"]


@pytest.fixture(scope="module")
def separate_losses(voice_loss, man_samples, mixed_targets):
    """The loss of the man's clip against each of `mixed_targets`."""
    return [
        voice_loss(to_batch(man_samples), None, target, sample_rate=16_000).item() for target in mixed_targets
    ]


def to_batch(samples):
    return torch.from_numpy(samples)[None]


@pytest.mark.parametrize("prompt", ["a calm man", "slightly nasal, not too fast", "a man of about 40"])
def test_loss_for_prompt_is_negative_log_match_score(predictor, voice_loss, man_samples, prompt):
    expected = -np.log(predictor.describe(MAN_PATH).match(prompt).score)
    assert voice_loss(to_batch(man_samples), None, prompt, sample_rate=16_000).item() == pytest.approx(
        expected, abs=0.06
    )


def compute_loss_and_gradient(voice_loss, samples, target):
    waveforms = to_batch(samples).requires_grad_()
    loss = voice_loss(waveforms, None, target, sample_rate=16_000)
    loss.backward()
    return loss.item(), waveforms.grad


@pytest.mark.parametrize(
    "prompt",
    ["a woman", "pitch around 400 Hz", "a little girl", "whispering", "telephone", "reverberant", "clipped"],
)
def test_loss_has_gradient_far_from_target(voice_loss, man_samples, prompt):
    loss, gradient = compute_loss_and_gradient(voice_loss, man_samples[:48_000], prompt)
    assert loss > 1
    assert gradient.isfinite().all()
    assert gradient.abs().max() > 1e-4


@pytest.mark.parametrize("prompt", ["not whispering", "pitch around 400 Hz"])
def test_loss_has_gradient_for_whispered_input(voice_loss, man_samples, prompt):
    whisper = convert_to_whisper(man_samples[:48_000], np.random.default_rng(0))
    _, gradient = compute_loss_and_gradient(voice_loss, whisper, prompt)
    assert gradient.abs().max() > 1e-4


def test_loss_gradient_for_whispering_reduces_voicing(predictor, voice_loss, man_samples):
    samples = man_samples[:48_000]
    _, gradient = compute_loss_and_gradient(voice_loss, samples, "whispering")
    step = 0.02 * np.linalg.norm(samples) * (gradient[0] / gradient.norm()).numpy()
    before, after = predictor.describe_batch([samples, samples - step], sample_rate=16_000)
    assert after.measures["voicing_percent"] < before.measures["voicing_percent"] - 1


@pytest.mark.parametrize("prompt", ["a calm man", "whispering", "pitch around 90 Hz"])
def test_loss_is_higher_without_speech_than_for_mismatched_voice(voice_loss, woman_samples, prompt):
    noise = np.random.default_rng(0).normal(0, 0.1, 32_000)
    tone = np.sin(2 * np.pi * 90 * np.arange(32_000) / 16_000)
    clips = np.array([woman_samples[:32_000], np.zeros(32_000), noise, tone], dtype=np.float32)
    speech_loss, *other_losses = (
        voice_loss(to_batch(clip), None, prompt, sample_rate=16_000) for clip in clips
    )
    assert speech_loss < min(other_losses)


@pytest.mark.parametrize("amplitude", [0.0, 0.1])
def test_loss_has_finite_gradient_without_speech(voice_loss, amplitude):
    noise = amplitude * np.random.default_rng(0).standard_normal(16_000, dtype=np.float32)
    _, gradient = compute_loss_and_gradient(voice_loss, noise, "a calm man")
    assert gradient.isfinite().all()
    assert gradient.any() == (amplitude > 0)


def test_loss_is_equal_for_every_form_of_target(predictor, voice_loss, man_samples, woman_samples):
    clips = [man_samples[:32_000], woman_samples[:24_000]]
    descriptions = predictor.describe_batch(clips, sample_rate=16_000)
    conditioning = predictor.condition(descriptions)
    padded = torch.ones(2, 1, 40_000)
    for row, clip in zip(padded, clips, strict=True):
        row[0, : len(clip)] = torch.from_numpy(clip)

    def compute_loss(targets, **options):
        waveforms = to_batch(woman_samples[-32_000:]).repeat(2, 1)
        return voice_loss(waveforms, None, targets, sample_rate=16_000, **options).item()

    losses = [
        compute_loss(conditioning),
        compute_loss(conditioning.vector),
        compute_loss([clips[0], descriptions[1].vector]),
        compute_loss(clips),
        compute_loss(padded, target_lengths=torch.tensor([32_000, 24_000])),
    ]
    assert losses == pytest.approx([compute_loss(descriptions)] * len(losses), abs=0.01)


def test_loss_applies_lengths_to_target_of_same_shape(voice_loss, man_samples, woman_samples):
    waveforms = to_batch(man_samples[:48_000]).requires_grad_()
    targets = to_batch(np.concatenate([man_samples[:24_000], woman_samples[:24_000]])).requires_grad_()
    loss = voice_loss(waveforms, [24_000], targets, sample_rate=16_000)
    loss.backward()
    assert loss < 1e-4
    assert targets.grad is None


def test_loss_is_zero_for_silent_target_waveform(voice_loss):
    assert voice_loss(torch.zeros(1, 16_000), None, torch.zeros(1, 16_000), sample_rate=16_000) == 0


def test_loss_without_sample_rate_raises(voice_loss, man_samples):
    with pytest.raises(TypeError, match="sample_rate"):
        voice_loss(to_batch(man_samples), None, "deep")


def test_loss_is_near_zero_only_for_same_voice(separate_losses):
    same_voice_loss, other_voice_loss, _ = separate_losses
    assert same_voice_loss < 1e-3
    assert other_voice_loss > 0.2


def test_loss_averages_mixed_targets_at_other_sample_rate(
    voice_loss, man_samples, mixed_targets, separate_losses
):
    waveforms = to_batch(soxr.resample(man_samples, 16_000, 24_000)).repeat(3, 1)
    loss = voice_loss(waveforms, [waveforms.shape[1]] * 3, mixed_targets, sample_rate=24_000)
    assert loss.item() == pytest.approx(np.mean(separate_losses), abs=0.02)


def test_loss_backpropagates_after_call_in_inference_mode(predictor, man_samples):
    voice_loss = VoiceLoss(predictor)
    waveforms = to_batch(man_samples[:40_000]).requires_grad_()
    with torch.inference_mode():
        voice_loss(waveforms, None, "deep", sample_rate=22_050)
    with torch.autocast("cpu"):
        voice_loss(waveforms, None, "deep", sample_rate=22_050).backward()
    assert waveforms.grad.any()


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        (["deep", "calm"], "2 targets for 1"),
        (["a Scottish accent"], "nothing that this model can hear"),
        ([3], "expected a Description"),
        (torch.zeros(1, 35), r"shape \(35,\); expected this model's voice vector"),
        ([torch.zeros(2, 16_000)], r"shape \(2, 16000\); expected \(samples,\)"),
    ],
)
def test_loss_invalid_targets_raise(voice_loss, man_samples, targets, message):
    with pytest.raises(VoicelexError, match=message):
        voice_loss(to_batch(man_samples), None, targets, sample_rate=16_000)


def test_training_example_moves_praat_measures_toward_prompt(voice_loss, man_samples, woman_samples):
    pytest.importorskip("parselmouth", reason="the example measures its results with Praat")
    example = runpy.run_path(REPOSITORY_ROOT / "examples/train_on_words.py")
    clips = torch.from_numpy(np.array([man_samples[:48_000], woman_samples[:48_000]]))
    for prompt, (_, sign) in example["PRAAT_CHECKS"].items():
        changes = example["measure_changes"](clips, 16_000, prompt, voice_loss)
        assert (sign * changes > 0.5).all(), prompt

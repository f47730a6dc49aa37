"""The compact encoder as a torch module."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.nn.utils.rnn import pad_sequence

from voicelex.encoders.compact.model import CompactEncoder, drop_quality_tensors
from voicelex.encoders.measures import QUALITY_MEASURE_NAMES, RECORDING_MEASURE_NAMES
from voicelex.runtime.serialization import load_default_pipeline


@pytest.fixture(scope="module")
def encoder():
    return load_default_pipeline("cpu").encoder


@pytest.fixture(scope="module")
def clips(man_samples, woman_samples):
    arrays = [man_samples[:70_001], woman_samples[8_000:24_333], woman_samples[:40_960]]
    return [torch.from_numpy(array) for array in arrays]


def get_lengths(clips):
    return torch.tensor([len(clip) for clip in clips])


@pytest.mark.parametrize("padding_value", [0.0, 0.9, torch.nan])
def test_forward_is_invariant_to_batch_and_padding(encoder, clips, padding_value):
    batch = pad_sequence(clips, batch_first=True, padding_value=padding_value)
    batch_features = encoder(batch, get_lengths(clips))
    for row, clip in enumerate(clips):
        clip_features = encoder(clip[None], get_lengths([clip]))
        for expected, actual in zip(clip_features, batch_features, strict=True):
            torch.testing.assert_close(expected[0], actual[row], atol=2e-3, rtol=1e-4, equal_nan=True)


def test_forward_gradients_are_finite_and_zero_in_padding(encoder, clips):
    clips_and_silence = [*clips, torch.zeros(9_000)]
    batch = pad_sequence(clips_and_silence, batch_first=True).requires_grad_()
    short_length = len(clips[1])
    features = encoder(batch, get_lengths(clips_and_silence))
    for output in (features.embedding, features.pooled, features.measures, features.recording):
        (gradient,) = torch.autograd.grad(output[: len(clips)].sum(), batch, retain_graph=True)
        assert gradient.isfinite().all()
        assert gradient[1, :short_length].any()
        assert not gradient[1, short_length:].any()


def test_forward_does_not_synchronize_with_host(encoder):
    """Fake tensors have no values, so any operation that would copy a value from a GPU fails here."""
    with FakeTensorMode(allow_non_fake_inputs=True):
        features = encoder(torch.empty(2, 20_000), torch.empty(2, dtype=torch.long))
    assert features.embedding.shape == (2, 192)


def test_to_config_uses_stored_keys(encoder):
    assert list(encoder.to_config()) == [
        "channels",
        "likeness",
        "measures_recording",
        "measures_quality",
        "alias",
    ]
    assert encoder.to_config()["likeness"] == list(encoder.similarity_thresholds)


def test_encoder_without_quality_outputs_lacks_only_quality_measures(clips):
    encoder = CompactEncoder(measures_quality=True).eval()
    earlier_encoder = CompactEncoder.from_state({}, drop_quality_tensors(encoder.to_tensors()))
    features = encoder(clips[0][None])
    earlier_features = earlier_encoder(clips[0][None])
    is_quality = torch.tensor([name in QUALITY_MEASURE_NAMES for name in RECORDING_MEASURE_NAMES])
    assert features.recording.isfinite().all()
    torch.testing.assert_close(earlier_features.embedding, features.embedding)
    expected_recording = features.recording.masked_fill(is_quality, torch.nan)
    torch.testing.assert_close(earlier_features.recording, expected_recording, equal_nan=True)

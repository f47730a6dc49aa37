from dataclasses import replace

import numpy as np
import pytest
import torch
from huggingface_hub import constants as hub_constants
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from tests.encoders.support import WHISPER_TINY, create_tiny_backbone, require_backbone
from tests.support import run_python
from voicelex.audio.constants import HOP_LENGTH, SAMPLE_RATE
from voicelex.encoders.backbone import Backbone
from voicelex.encoders.backbone_config import WHISPER_SMALL, BackboneConfig
from voicelex.errors import CheckpointError


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return replace(create_tiny_backbone(tmp_path_factory.mktemp("backbone")), window_seconds=2)


@pytest.fixture(scope="module")
def backbone(config):
    return Backbone.from_config(config)


@pytest.fixture(scope="module")
def samples(man_samples):
    return torch.from_numpy(man_samples[: 5 * SAMPLE_RATE])


def test_forward_matches_transformers(man_samples):
    """Transformers' encoder takes exactly 30 s."""
    directory = require_backbone(WHISPER_TINY)
    from transformers import WhisperFeatureExtractor, WhisperModel

    samples = np.resize(man_samples, 30 * SAMPLE_RATE)
    centered = samples - samples.mean()
    inputs = WhisperFeatureExtractor()(
        centered * (0.05 / centered.std()), sampling_rate=SAMPLE_RATE, return_tensors="pt"
    )
    with torch.inference_mode():
        encoder = WhisperModel.from_pretrained(directory).encoder
        hidden_states = encoder(inputs.input_features, output_hidden_states=True).hidden_states
        expected = torch.cat([F.layer_norm(hidden_states[layer], (384,)) for layer in (1, 2)], dim=2)
        backbone = Backbone.from_config(replace(WHISPER_TINY, window_seconds=30))
        actual = backbone(torch.from_numpy(samples)[None])
    torch.testing.assert_close(actual, expected, atol=2e-3, rtol=0)


def test_from_config_loads_only_needed_layers(backbone):
    assert len(backbone.layers) == 2


def test_from_config_does_not_import_slow_libraries(config):
    code = f"""
import sys
from voicelex.encoders.backbone import Backbone, BackboneConfig

Backbone.from_config({config!r})
print([name for name in ("transformers", "sympy") if name in sys.modules])
"""
    assert run_python(code).strip() == "[]"


@pytest.mark.parametrize("padding_value", [0.0, 5.0, torch.nan])
def test_forward_is_independent_of_batch(backbone, samples, padding_value):
    clips = [samples[:length] for length in (80_000, 64_000, 32_330, 9_001, 320, 100)]
    batch = pad_sequence(clips, batch_first=True, padding_value=padding_value)
    batch_states = backbone(batch, torch.tensor([len(clip) for clip in clips]))
    assert batch_states.isfinite().all()
    for clip, states in zip(clips, batch_states, strict=True):
        expected = backbone(clip[None])[0]
        torch.testing.assert_close(states[: len(clip) // HOP_LENGTH], expected, atol=1e-3, rtol=0)


def test_forward_encodes_each_window_separately(backbone, samples):
    expected = torch.cat([backbone(window[None]) for window in samples.split(2 * SAMPLE_RATE)], dim=1)
    torch.testing.assert_close(backbone(samples[None]), expected)


@pytest.mark.parametrize("gain", [1e-24, 1e24])
def test_forward_is_independent_of_level_and_offset(backbone, samples, gain):
    actual = backbone(gain * (samples[None] + 0.1))
    torch.testing.assert_close(actual, backbone(samples[None]), atol=5e-3, rtol=0)


def test_forward_gradients_are_finite_and_zero_in_padding(backbone, samples):
    batch = torch.stack([samples, samples, torch.zeros_like(samples)]).requires_grad_()
    backbone(batch, torch.tensor([80_000, 20_000, 80_000]))[..., 0].sum().backward()
    assert batch.grad.isfinite().all()
    assert batch.grad[1, :20_000].any()
    assert not batch.grad[1, 20_000:].any()


def test_forward_does_not_synchronize_with_host(backbone):
    with FakeTensorMode(allow_non_fake_inputs=True):
        moments = backbone.compute_group_moments(
            torch.empty(2, 40_000), torch.empty(2, dtype=torch.long), torch.empty(2, 160)
        )
    assert moments.shape == (2, 10, backbone.moments_dim)


def test_statistics_are_weighted_means_and_stds_of_each_layer(backbone, samples):
    speech_weights = torch.rand(1, 288, generator=torch.Generator().manual_seed(0))
    moments = backbone.compute_group_moments(samples[None], None, speech_weights)
    weights = speech_weights[0, 16:266].numpy()
    expected = []
    for states in np.split(backbone(samples[None])[0].numpy(), 2, axis=1):
        means = np.average(states, axis=0, weights=weights)
        variances = np.average((states - means) ** 2, axis=0, weights=weights)
        expected += [means, np.sqrt(variances + 1e-3)]
    actual = backbone.finalize_statistics(moments.sum(1))[0]
    np.testing.assert_allclose(actual, np.concatenate(expected), atol=1e-4)


def test_float16_layers_are_near_float32(config, backbone, samples):
    float16_backbone = Backbone.from_config(config)
    float16_backbone.convert_linear_layers(torch.float16)
    assert 0 < (float16_backbone(samples[None]) - backbone(samples[None])).abs().max() < 0.01


def test_from_config_offline_names_model_and_size(monkeypatch, tmp_path):
    monkeypatch.setattr(hub_constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(hub_constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(CheckpointError, match=r"openai/whisper-small \(967 MB\).*base model"):
        Backbone.from_config(WHISPER_SMALL)


def test_from_config_missing_layer_raises(config):
    with pytest.raises(CheckpointError, match="Whisper encoder with 4 layers"):
        Backbone.from_config(replace(config, layers=(4,)))


def test_from_config_truncated_weights_raise(tmp_path):
    config = create_tiny_backbone(tmp_path)
    weights_path = tmp_path / "model.safetensors"
    weights_path.write_bytes(weights_path.read_bytes()[:-100])
    with pytest.raises(CheckpointError, match="damaged"):
        Backbone.from_config(config)


@pytest.mark.parametrize(
    "change",
    [{"revision": "main"}, {"layers": []}, {"layers": [3, 2]}, {"layers": [0]}, {"window_seconds": 31}],
)
def test_config_invalid_state_raises(change):
    with pytest.raises(CheckpointError, match=next(iter(change))):
        BackboneConfig.from_state(WHISPER_SMALL.to_state() | change)

"""Narrowing of a trained network."""

import pytest
import torch

from voicelex.encoders.compact.model import pad_and_normalize
from voicelex.encoders.compact.network import FrameOutput, StageChannels
from voicelex.errors import VoicelexError
from voicelex.runtime.serialization import load_default_pipeline
from voicelex.training.distillation.student import NetworkInputs, run_frozen_network
from voicelex.training.fine_tuning.pruning import prune_network


@pytest.fixture(scope="module")
def encoder():
    return load_default_pipeline("cpu").encoder


def compute_inputs(encoder, samples, shifts):
    """Return the spectra of copies of `samples` that are delayed by each of `shifts` samples."""
    waveforms = torch.stack([torch.from_numpy(samples).roll(shift) for shift in shifts])
    padded, frame_mask, _ = pad_and_normalize(waveforms, None)
    spectra = encoder.spectrum(padded, frame_mask)
    return NetworkInputs(spectra.bands, spectra.details)


def test_prune_network_preserves_frame_outputs_on_other_frames(encoder, woman_samples):
    channels = StageChannels(fast=96, slow=160, context=128)
    pruned = prune_network(encoder, channels, compute_inputs(encoder, woman_samples, range(0, 1_280, 80)))

    test_inputs = compute_inputs(encoder, woman_samples, [40])
    expected = run_frozen_network(encoder, test_inputs)
    actual = run_frozen_network(pruned, test_inputs)
    assert pruned.channels == channels
    assert actual.hidden_states.shape == expected.hidden_states.shape
    for column in (FrameOutput.SPEECH, FrameOutput.VOICED, FrameOutput.HARMONICITY):
        outputs = torch.cat([expected.frame_outputs[..., column], actual.frame_outputs[..., column]])
        assert outputs.corrcoef()[0, 1] > 0.95


def test_prune_network_rejects_wider_stage(encoder, woman_samples):
    channels = encoder.channels._replace(slow=encoder.channels.slow + 1)
    with pytest.raises(VoicelexError, match="channels is"):
        prune_network(encoder, channels, compute_inputs(encoder, woman_samples, [0]))

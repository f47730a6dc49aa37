"""The matrix-product replacements for the network's convolutions."""

import pytest
import torch

from voicelex.encoders.compact.network import VoiceNetwork
from voicelex.encoders.compact.winograd import convert_to_winograd


@pytest.mark.parametrize("frame_count", [1, 5, 36, 63, 64, 72, 73, 128])
def test_convert_to_winograd_matches_every_convolution(frame_count):
    torch.manual_seed(0)
    convolutions = [layer for layer in VoiceNetwork().modules() if isinstance(layer, torch.nn.Conv2d)]
    for convolution in convolutions:
        activations = torch.randn(2, convolution.in_channels, 1, frame_count)
        actual = convert_to_winograd(convolution)(activations)
        torch.testing.assert_close(actual, convolution(activations), atol=1e-4, rtol=0)

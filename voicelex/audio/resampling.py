"""Differentiable resampling of padded waveform batches to 16 kHz."""

import math
import numbers

import numpy as np
import soxr
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voicelex.audio.constants import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE, SAMPLE_RATE
from voicelex.errors import AudioError

_FILTER_RADIUS = 128  # samples at the lower rate, beyond which soxr's impulse response is negligible
_MIN_PERIOD_SAMPLES = 128  # at the input rate; a convolution with more channels is faster
_MAX_PERIOD_SAMPLES = 2_000


class Resampler(nn.Module):
    """A polyphase resampler from `sample_rate` to 16 kHz that matches soxr, which resamples decoded files.

    The filter repeats after a period that has a whole number of both input and output samples. With one
    channel for each sample of a period, it is a convolution whose taps are soxr's impulse responses.
    """

    _input_period: int  # samples
    _output_period: int  # samples
    taps: Tensor  # (output period, input period, periods)

    def __init__(self, sample_rate: int) -> None:
        super().__init__()
        is_integer = isinstance(sample_rate, numbers.Integral)
        if not is_integer or not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
            raise AudioError(
                f"sample_rate is {sample_rate!r}; expected {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz."
            )
        shortest_period = sample_rate // math.gcd(sample_rate, SAMPLE_RATE)
        if shortest_period > _MAX_PERIOD_SAMPLES:
            raise AudioError(
                f"sample_rate {sample_rate} Hz is in no simple ratio to {SAMPLE_RATE} Hz. "
                "Resample to a standard rate."
            )
        self._input_period = int(shortest_period * math.ceil(_MIN_PERIOD_SAMPLES / shortest_period))
        self._output_period = int(self._input_period * SAMPLE_RATE // sample_rate)
        self.register_buffer("taps", self._measure_taps(sample_rate), persistent=False)

    def forward(self, samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Resample a padded batch, after removing each row's DC offset.

        Args:
            samples: Waveforms of shape (batch, samples) at the input rate.
            lengths: The number of valid samples in each row, of shape (batch,).

        Returns:
            The waveforms and their lengths at 16 kHz.
        """
        with torch.autocast(samples.device.type, enabled=False):
            periods = split_into_blocks(remove_dc_offset(samples.float(), lengths), self._input_period).mT
            resampled = F.conv1d(periods, self.taps, padding=self.taps.shape[2] // 2).mT.flatten(1)
        return resampled, self.compute_output_length(lengths.long())

    def compute_output_length[Length: (int, Tensor)](self, input_length: Length) -> Length:
        """Return the number of 16 kHz samples that `input_length` input samples become."""
        return (input_length * self._output_period + self._input_period // 2) // self._input_period

    def _measure_taps(self, sample_rate: int) -> Tensor:
        """Build the convolution kernel from soxr's response to an impulse at each sample of a period."""
        radius_periods = math.ceil(_FILTER_RADIUS / min(self._input_period, self._output_period))
        padding = radius_periods * self._input_period
        impulses = np.pad(np.eye(self._input_period, dtype=np.float32), ((0, 0), (padding, padding)))
        responses = np.array([soxr.resample(impulse, sample_rate, SAMPLE_RATE) for impulse in impulses])
        responses_by_period = torch.from_numpy(responses).unflatten(1, (-1, self._output_period))
        # `conv1d` computes a cross-correlation, so the time axis is reversed.
        return responses_by_period.permute(2, 0, 1).flip(2).contiguous()


def remove_dc_offset(samples: Tensor, lengths: Tensor) -> Tensor:
    """Subtract each row's mean from (batch, samples) waveforms, and zero what follows (batch,) `lengths`."""
    lengths = lengths[:, None].int()
    sample_mask = torch.arange(samples.shape[1], dtype=torch.int32, device=samples.device) < lengths
    samples = torch.where(sample_mask, samples, 0)
    means = samples.sum(1, keepdim=True) / lengths.clamp_min(1)
    return samples.addcmul(sample_mask.float(), means, value=-1)


def split_into_blocks(samples: Tensor, block_length: int, padding_blocks: int = 0) -> Tensor:
    """Reshape (batch, samples) waveforms to (batch, blocks, block_length).

    The last block is completed with zeros, and `padding_blocks` blocks of zeros are added on each side.
    """
    block_count = (samples.shape[1] + block_length - 1) // block_length + 2 * padding_blocks
    left_padding = padding_blocks * block_length
    right_padding = block_count * block_length - left_padding - samples.shape[1]
    return F.pad(samples, (left_padding, right_padding)).reshape(-1, block_count, block_length)

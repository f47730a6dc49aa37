"""The compact encoder's convolutional network, and statistics pooling over its hidden states."""

from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voicelex.encoders.compact.spectrum import N_BANDS, N_DETAILS

HIDDEN_CHANNELS = 704  # the fast stage's channels, followed by those of the layer that combines the stages
POOLED_DIM = 2 * HIDDEN_CHANNELS  # a mean and a standard deviation per hidden channel
PADDING_FRAMES = 16  # of silence on each side of a clip; more padding does not change the outputs

N_PITCH_BINS = 108
MIN_PITCH_HZ = 50.0
PITCH_BINS_PER_OCTAVE = 24
PITCH_TARGET_STD_BINS = 1.0  # of the Gaussian that is the training target of the pitch bins


class StageChannels(NamedTuple):
    """The number of channels of the stages at 50, 25 and 12.5 frames per second."""

    fast: int
    slow: int
    context: int

    @property
    def wide(self) -> int:
        """The number of channels of the layer that combines the three stages."""
        return HIDDEN_CHANNELS - self.fast


# A checkpoint that stores no widths has these, so they must not change.
DEFAULT_CHANNELS = StageChannels(fast=192, slow=256, context=192)


class FrameOutput(IntEnum):
    """The column indices of `NetworkOutput.frame_outputs`."""

    SPEECH = 0  # logit
    VOICED = 1  # logit
    SYLLABLES = 2  # per second
    HARMONICITY = 3  # dB
    JITTER = 4  # percent
    BRIGHTNESS = 5  # dB to add to the spectrum's measure, to undo the effect of the recording conditions
    BREATHINESS = 6  # dB, as for BRIGHTNESS
    NOISE = 7  # dB relative to the speech
    C50 = 8  # dB
    C50_WEIGHT = 9  # logit of the frame's weight in the clip's C50
    BANDWIDTH = 10  # Hz
    MUSIC = 11  # logit
    CLIPPED = 12  # logit of the fraction of clipped samples
    OVERLAP = 13  # logit of overlapping speech
    # `QualityOutput` predicts the remaining columns. They are 0 in a network without it.
    MOS = 14  # logit of (mean opinion score - 1) / 4
    DROPOUT = 15  # logit of the fraction of samples that are missing


_N_BASE_OUTPUTS = FrameOutput.MOS.value
_N_QUALITY_OUTPUTS = len(FrameOutput) - _N_BASE_OUTPUTS

# The multiplier of each `FrameOutput` column, so that the output layers predict values of magnitude about 1.
OUTPUT_SCALES = (1.0, 1.0, 4.0, 8.0, 2.0, 4.0, 4.0, 12.0, 12.0, 1.0, 3_000.0, 1.0, 1.0, 1.0, 1.0, 4.0)


class NetworkOutput(NamedTuple):
    """The outputs of `VoiceNetwork`.

    Attributes:
        frame_outputs: Predictions of shape (batch, frames, len(FrameOutput)).
        pitch_logits: Logits of shape (batch, frames, N_PITCH_BINS).
        hidden_states: Activations for pooling, of shape (batch, frames / 2, HIDDEN_CHANNELS).
    """

    frame_outputs: Tensor
    pitch_logits: Tensor
    hidden_states: Tensor


class QualityOutput(nn.Module):
    """The output layers for perceived quality and dropouts, which weights from before version 0.3.0 lack."""

    def __init__(self, context_channels: int) -> None:
        super().__init__()
        self.hidden_output = nn.Linear(HIDDEN_CHANNELS, 2 * _N_QUALITY_OUTPUTS)
        self.context_output = nn.Linear(context_channels, 4 * _N_QUALITY_OUTPUTS)

    def forward(self, hidden_states: Tensor, context_frames: Tensor) -> Tensor:
        """Map time-major activations at 25 and 12.5 Hz to the (batch, frames, 2) outputs at 50 Hz."""
        shape = (hidden_states.shape[0], -1, _N_QUALITY_OUTPUTS)
        hidden_outputs = self.hidden_output(hidden_states.float()).reshape(shape)
        return hidden_outputs + self.context_output(context_frames).reshape(shape)


class VoiceNetwork(nn.Module):
    """Dilated residual convolutions in three stages: fast, slow and context, at 50, 25 and 12.5 Hz.

    Only the context stage reads `Spectra.details`, which reveal recording conditions such as the noise floor.
    Training inserts a batch norm after each convolution, and folds it into the weights when it ends.

    Args:
        channels: The width of each stage.
        measures_quality: Whether the network has a `QualityOutput`.
    """

    output_scales: Tensor

    def __init__(self, channels: StageChannels = DEFAULT_CHANNELS, *, measures_quality: bool = False) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            [
                _create_conv(N_BANDS, channels.fast),
                _create_conv(channels.fast, channels.fast, dilation=1),
                _create_conv(channels.fast, channels.fast, dilation=2),
                _create_conv(channels.fast, channels.fast, dilation=3),
                _create_conv(channels.fast, channels.slow, stride=2),
                _create_conv(channels.slow, channels.slow, dilation=1),
                _create_conv(channels.slow, channels.slow, dilation=2),
                _create_conv(channels.fast + channels.slow, channels.wide, kernel_size=1),
            ]
        )
        self.context = nn.ModuleList(
            [
                _create_conv(2 * channels.slow + 4 * N_DETAILS, channels.context, kernel_size=1),
                _create_conv(channels.context, channels.context, dilation=1),
                _create_conv(channels.context, channels.context, dilation=2),
                _create_conv(channels.context, channels.context, dilation=4),
                _create_conv(channels.context, channels.wide, kernel_size=1),
            ]
        )
        self.fast_output = nn.Linear(channels.fast, _N_BASE_OUTPUTS + N_PITCH_BINS)
        self.slow_output = nn.Linear(channels.slow, _N_BASE_OUTPUTS)
        self.context_output = nn.Linear(channels.context, 4 * _N_BASE_OUTPUTS)
        self.quality_output = QualityOutput(channels.context) if measures_quality else None
        self.register_buffer("output_scales", torch.tensor(OUTPUT_SCALES), persistent=False)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, bands: Tensor, details: Tensor, frame_mask: Tensor) -> NetworkOutput:
        """Run the network on a batch whose frame count is a multiple of 4.

        Args:
            bands: `Spectra.bands`, of shape (batch, frames, N_BANDS).
            details: `Spectra.details`, of shape (batch, frames, N_DETAILS).
            frame_mask: 1 for frames of the clip and 0 for padding, of shape (batch, frames).
        """
        stem, fast_1, fast_2, fast_3, downsample, slow_1, slow_2, wide_projection = self.layers
        context_stem, context_1, context_2, context_3, context_projection = self.context

        dtype = next(stem.parameters()).dtype
        early = stem(_to_channel_major((bands / 4 - 0.5).to(dtype))).relu_()
        for layer in (fast_1, fast_2):
            early = early + layer(early).relu_()
        fast = early + fast_3(early).relu_()

        slow = downsample(fast).relu_()
        for layer in (slow_1, slow_2):
            slow = slow + layer(slow).relu_()

        # The context stage's receptive field exceeds the padding, so it is masked to zero outside the clip.
        context_mask = frame_mask[:, None, None, ::4].to(slow.dtype)
        slow_frames = _to_time_major(slow)
        stacked_slow = _stack_frames(slow_frames, 2)
        stacked_details = _stack_frames(details.to(slow.dtype), 4)
        context_input = _to_channel_major(torch.cat([stacked_slow, stacked_details], dim=2))
        context = context_stem(context_input).relu_() * context_mask
        for layer in (context_1, context_2, context_3):
            context = torch.addcmul(context, layer(context).relu_(), context_mask)

        fast_frames = _to_time_major(fast)
        wide_input = _to_channel_major(torch.cat([fast_frames[:, ::2], slow_frames], dim=2))
        wide = _to_time_major(wide_projection(wide_input)).unflatten(1, (-1, 2))
        # Each context frame is added to two consecutive frames of the wide layer.
        wide = (wide + _to_time_major(context_projection(context))[:, :, None]).relu_().flatten(1, 2)

        fast_outputs = self.fast_output(fast_frames).float()
        frame_outputs, pitch_logits = fast_outputs.split([_N_BASE_OUTPUTS, N_PITCH_BINS], dim=2)
        slow_outputs = self.slow_output(slow_frames.float()).repeat_interleave(2, dim=1)
        context_frames = _to_time_major(context).float()
        context_outputs = self.context_output(context_frames).reshape(frame_outputs.shape)
        frame_outputs = frame_outputs + slow_outputs + context_outputs
        hidden_states = torch.cat([_to_time_major(early)[:, ::2], wide], dim=2)
        if self.quality_output is None:
            frame_outputs = F.pad(frame_outputs, (0, _N_QUALITY_OUTPUTS))
        else:
            quality_outputs = self.quality_output(hidden_states, context_frames)
            frame_outputs = torch.cat([frame_outputs, quality_outputs], dim=2)
        return NetworkOutput(frame_outputs * self.output_scales, pitch_logits, hidden_states)


def _create_conv(
    in_channels: int, out_channels: int, *, kernel_size: int = 3, dilation: int = 1, stride: int = 1
) -> nn.Module:
    """Create a convolution over time, for activations of shape (batch, channels, 1, frames).

    On CPUs, a channels-last Conv2d is about twice as fast as Conv1d or Linear.
    """
    return nn.Conv2d(
        in_channels,
        out_channels,
        kernel_size=(1, kernel_size),
        stride=(1, stride),
        padding=(0, dilation * (kernel_size // 2)),
        dilation=(1, dilation),
    )


def _to_channel_major(activations: Tensor) -> Tensor:
    """View (batch, frames, channels) as (batch, channels, 1, frames)."""
    return activations[:, None].permute(0, 3, 1, 2)


def _to_time_major(activations: Tensor) -> Tensor:
    """View (batch, channels, 1, frames) as (batch, frames, channels)."""
    return activations.permute(0, 2, 3, 1).squeeze(1)


def _stack_frames(activations: Tensor, factor: int) -> Tensor:
    """Reshape (batch, frames, channels) to (batch, frames / factor, factor * channels)."""
    return activations.unflatten(1, (-1, factor)).flatten(2)


def compute_weighted_moments(hidden_states: Tensor, speech_weights: Tensor) -> Tensor:
    """Return sum(w * h) and sum(w * h^2) over time, concatenated to shape (..., 2 * channels).

    Args:
        hidden_states: The activations h, of shape (..., frames / 2, channels).
        speech_weights: Weights of shape (..., frames). Each w is the sum of a pair of them.
    """
    weights = speech_weights.unflatten(-1, (-1, 2)).sum(-1)[..., None, :]
    hidden_states = hidden_states.float()
    return torch.cat([weights @ hidden_states, weights @ hidden_states.square()], dim=-1)[..., 0, :]


def compute_mean_and_std(moments: Tensor, speech_frames: Tensor) -> Tensor:
    """Return the pooled statistics E[h] and sqrt(E[h^2] - E[h]^2 + 0.001), concatenated.

    Args:
        moments: The result of `compute_weighted_moments`, of shape (..., 2 * channels).
        speech_frames: The sum of the speech weights, of shape (...).
    """
    mean, mean_square = (moments / speech_frames.clamp_min(1e-3)[..., None]).chunk(2, dim=-1)
    variance = (mean_square - mean.square()).clamp_min(0)
    return torch.cat([mean, (variance + 1e-3).sqrt()], dim=-1)


def pool_statistics(hidden_states: Tensor, speech_weights: Tensor) -> Tensor:
    """Return the (batch, POOLED_DIM) means and standard deviations under (batch, frames) weights."""
    moments = compute_weighted_moments(hidden_states, speech_weights)
    return compute_mean_and_std(moments, speech_weights.sum(-1))

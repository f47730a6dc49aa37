"""Inference-only replacements for the network's convolutions that use matrix products.

Activations have shape (batch, channels, 1, frames) and a channels-last memory layout.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

_INTERPOLATION_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # the eighth point is infinity
# Every output contains the product at the point 1 exactly once, so the bias is added to that product.
_UNIT_POINT_INDEX = _INTERPOLATION_POINTS.index(1)
_KERNEL_SIZE = 3
_TILE_INPUTS = len(_INTERPOLATION_POINTS) + 1
_TILE_OUTPUTS = _TILE_INPUTS - _KERNEL_SIZE + 1
# With fewer frames in a batch, reading the larger transformed kernel costs more than it saves (on Zen 3).
_MIN_WINOGRAD_FRAMES = 128


def convert_to_winograd(layer: nn.Module) -> nn.Module:
    """Return a layer that matches a convolution of `VoiceNetwork` to within float32 rounding.

    A pointwise or strided convolution becomes a single matrix product instead.
    """
    if not isinstance(layer, nn.Conv2d):
        return layer
    if layer.kernel_size == (1, _KERNEL_SIZE) and layer.stride == (1, 1):
        return _WinogradConv(layer)
    return _DirectConv(layer)


class _DirectConv(nn.Module):
    """A convolution computed as one matrix product, whose rows are the inputs of each output frame."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        assert conv.bias is not None
        self._kernel_size = conv.kernel_size[1]
        self._stride = conv.stride[1]
        self._dilation = conv.dilation[1]
        # The shape is (taps * inputs, outputs), which MKL reads faster than its transpose.
        self._weight = conv.weight.detach()[:, :, 0].permute(2, 1, 0).flatten(0, 1).contiguous()
        self.bias = conv.bias

    def forward(self, activations: Tensor) -> Tensor:
        batch_size, in_channels, _, frame_count = activations.shape
        output_frames = math.ceil(frame_count / self._stride)
        taps = activations.permute(0, 2, 3, 1)
        if self._kernel_size > 1:
            padded = F.pad(taps, (0, 0, self._dilation, self._dilation))
            clip_stride, _, frame_stride, channel_stride = padded.stride()
            taps = padded.as_strided(
                (batch_size, output_frames, self._kernel_size, in_channels),
                (clip_stride, self._stride * frame_stride, self._dilation * frame_stride, channel_stride),
            )
        outputs = torch.addmm(self.bias, taps.reshape(batch_size * output_frames, -1), self._weight)
        return _view_clips(outputs, (batch_size, outputs.shape[1], 1, output_frames), output_frames, 0)


class _WinogradConv(nn.Module):
    """Winograd's F(6, 3) convolution, which computes 6 outputs with 8 multiplications instead of 18.

    A convolution is a product of polynomials, so it can be computed from their values at a few points. For
    an input tile d and a kernel g, the outputs are A^T ((G g) * (B^T d)), where G and A evaluate polynomials
    of 3 and 6 coefficients at the 8 points, and B interpolates. torch has no such kernel for CPUs.
    """

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        assert conv.bias is not None
        self._dilation = conv.dilation[1]
        self._input_transform = _create_evaluation_matrix(_TILE_INPUTS).inverse().T.float().contiguous()
        self._output_transform = _create_evaluation_matrix(_TILE_OUTPUTS).T.float().contiguous()
        kernel_transform = _create_evaluation_matrix(_KERNEL_SIZE)
        # The axes are p: point, t: tap, o: output channel and i: input channel.
        weight = torch.einsum("pt,oit->pio", kernel_transform, conv.weight[:, :, 0].double())
        self._weight = weight.detach().float().contiguous()
        self.bias = conv.bias
        self._convolve_directly = _DirectConv(conv).forward

    def forward(self, activations: Tensor) -> Tensor:
        batch_size, in_channels, _, frame_count = activations.shape
        if batch_size * frame_count < _MIN_WINOGRAD_FRAMES:
            return self._convolve_directly(activations)
        out_channels = self._weight.shape[-1]
        dilation = self._dilation
        # All clips form one sequence, in which each starts with enough zeros that no tile reads two clips.
        margin = 2 * dilation
        tile_frames = _TILE_OUTPUTS * dilation
        clip_frames = math.ceil((margin + frame_count) / tile_frames) * tile_frames
        tile_count = batch_size * clip_frames // tile_frames
        sequence = activations.new_zeros(batch_size * clip_frames + margin, in_channels)
        _view_clips(sequence, activations.shape, clip_frames, first_frame=margin).copy_(activations)

        # With `dilation` consecutive frames in each row, a dilated convolution is an undilated one over rows.
        row_size = dilation * in_channels
        tiles = sequence.as_strided(
            (tile_count, _TILE_INPUTS, row_size), (_TILE_OUTPUTS * row_size, row_size, 1)
        )
        transformed = (self._input_transform @ tiles).transpose(0, 1).reshape(_TILE_INPUTS, -1, in_channels)
        products = torch.bmm(transformed, self._weight)
        products[_UNIT_POINT_INDEX].add_(self.bias)
        outputs = self._output_transform @ products.view(_TILE_INPUTS, tile_count, -1).transpose(0, 1)
        output_shape = (batch_size, out_channels, 1, frame_count)
        return _view_clips(outputs, output_shape, clip_frames, first_frame=margin - dilation)


def _view_clips(sequence: Tensor, shape: Sequence[int], clip_frames: int, first_frame: int) -> Tensor:
    """View contiguous frames as (batch, channels, 1, frames), with a clip every `clip_frames` frames."""
    channel_count = shape[1]
    clip_size = clip_frames * channel_count
    return sequence.as_strided(shape, (clip_size, 1, clip_size, channel_count), first_frame * channel_count)


def _create_evaluation_matrix(coefficient_count: int) -> Tensor:
    """Return the (points, coefficient_count) matrix that evaluates a polynomial at each point."""
    finite_rows = np.vander(_INTERPOLATION_POINTS, coefficient_count, increasing=True)
    infinity_row = np.eye(coefficient_count)[-1]  # selects the leading coefficient
    return torch.tensor(np.vstack([finite_rows, infinity_row]))

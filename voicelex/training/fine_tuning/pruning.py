"""Narrowing of a trained network, by selecting channels and refitting each layer to the original's."""

from typing import Any

import scipy.linalg
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voicelex.encoders.compact.model import CompactEncoder
from voicelex.encoders.compact.network import StageChannels
from voicelex.errors import VoicelexError
from voicelex.training.distillation.student import LayerCall, NetworkInputs, record_layer_calls
from voicelex.training.regression import fit_weight_and_bias

_LAYER_PENALTY = 1e-4


@torch.no_grad()
def prune_network(encoder: CompactEncoder, channels: StageChannels, inputs: NetworkInputs) -> CompactEncoder:
    """Return an encoder with `channels` whose network approximates that of `encoder` on `inputs`.

    The layers are refitted in order of execution, so each compensates for the errors of those before it.
    The projection is 0.

    Raises:
        VoicelexError: If a stage would be empty, or wider than that of `encoder`.
    """
    if not all(0 < count <= limit for count, limit in zip(channels, encoder.channels, strict=True)):
        raise VoicelexError(f"channels is {tuple(channels)}; expected 1 to {tuple(encoder.channels)}.")
    pruned = CompactEncoder(
        channels=channels,
        similarity_thresholds=encoder.similarity_thresholds,
        measures_quality=encoder.measures_quality,
    )
    pruned_layers = dict(zip(_list_layers(encoder), _list_layers(pruned), strict=True))
    calls = record_layer_calls(encoder, inputs, pruned_layers)
    kept_channels = _select_layer_channels(encoder, channels, calls)
    for original_layer, call in calls.items():
        layer = pruned_layers[original_layer]
        targets = _flatten_frames(call.output)[:, kept_channels.get(original_layer, slice(None))]
        _fit_layer(layer, record_layer_calls(pruned, inputs, [layer])[layer].input, targets)
    for parameter in pruned.projection.parameters():
        parameter.zero_()
    return pruned.eval().requires_grad_(False)


def _list_layers(encoder: CompactEncoder) -> list[nn.Module]:
    return [layer for layer in encoder.network.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]


def _select_layer_channels(
    encoder: CompactEncoder, channels: StageChannels, calls: dict[nn.Module, LayerCall]
) -> dict[nn.Module, Tensor]:
    """Return the output channels to keep of each convolution. The layers of a residual stage share them."""
    network: Any = encoder.network
    *trunk, wide_projection = network.layers
    *context, context_projection = network.context
    stages = (
        (trunk[:4], calls[network.fast_output].input, channels.fast),
        (trunk[4:], calls[network.slow_output].input, channels.slow),
        (context, calls[network.context_output].input, channels.context),
        ([wide_projection, context_projection], calls[wide_projection].output, channels.wide),
    )
    kept_channels: dict[nn.Module, Tensor] = {}
    for layers, activations, count in stages:
        kept_channels |= dict.fromkeys(layers, _select_channels(_flatten_frames(activations), count))
    return kept_channels


def _select_channels(activations: Tensor, count: int) -> Tensor:
    """Select the columns that best predict the others, by pivoted QR. If there are too few, some repeat."""
    _, order = scipy.linalg.qr(activations - activations.mean(0), mode="r", pivoting=True)
    return torch.from_numpy(order).long().tile(2)[:count]


def _fit_layer(layer: Any, activations: Tensor, targets: Tensor) -> None:
    """Set the parameters of `layer` so that it maps `activations` to the (frames, outputs) `targets`."""
    if isinstance(layer, nn.Conv2d):
        padding: Any = layer.padding
        activations = F.unfold(activations, layer.kernel_size, layer.dilation, padding, layer.stride).mT
    weight, bias = fit_weight_and_bias(_flatten_frames(activations), targets, _LAYER_PENALTY)
    layer.weight.copy_(weight.reshape(layer.weight.shape))
    layer.bias.copy_(bias)


def _flatten_frames(activations: Tensor) -> Tensor:
    """Reshape (batch, channels, 1, frames) or (batch, frames, channels) to (batch * frames, channels)."""
    return (activations.movedim(1, -1) if activations.ndim == 4 else activations).flatten(0, -2)

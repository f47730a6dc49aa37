"""Selection of the fastest arithmetic that this processor offers without materially changing the scores."""

import copy
from typing import Literal, get_args

import torch

from voicelex.encoders.compact.model import CompactEncoder
from voicelex.encoders.compact.winograd import convert_to_winograd
from voicelex.errors import VoicelexError

Precision = Literal["auto", "float32"]

_MIN_FLOAT16_CAPABILITY = (7, 0)  # the first CUDA generation with tensor cores


def validate_precision(precision: Precision) -> None:
    """Raise `VoicelexError` unless `precision` is a value of `Precision`."""
    if precision not in get_args(Precision):
        raise VoicelexError(f"precision is {precision!r}; expected 'auto' or 'float32'.")


def get_fastest_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 for a GPU that supports it natively, or else float32. It is meant for training."""
    has_bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if has_bfloat16 else torch.float32


def is_float16_faster(device: torch.device) -> bool:
    """Return whether `device` is a GPU with tensor cores.

    Inference uses float16 because bfloat16, with three fewer bits, moves short clips' scores by over 0.01.
    """
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= _MIN_FLOAT16_CAPABILITY


def is_winograd_faster(device: torch.device) -> bool:
    """Return whether `device` is an AVX2 CPU with MKL, where matrix products beat oneDNN's convolution.

    With AVX-512, oneDNN's convolution can be twice as fast as MKL's matrix products.
    """
    is_avx2 = torch.backends.cpu.get_cpu_capability() == "AVX2"
    return device.type == "cpu" and is_avx2 and torch.backends.mkl.is_available()


def create_fastest_encoder(encoder: CompactEncoder) -> CompactEncoder:
    """Return a copy with the fastest arithmetic for its device, or `encoder` itself if that is the fastest.

    Spectra, sums and measures are always computed in float32.
    """
    if is_float16_faster(encoder.device):
        return _convert_network(encoder, torch.float16)
    if is_winograd_faster(encoder.device):
        return _create_winograd_encoder(encoder)
    return encoder


def _create_winograd_encoder(encoder: CompactEncoder) -> CompactEncoder:
    encoder = copy.deepcopy(encoder)
    for layers in (encoder.network.layers, encoder.network.context):
        for name, layer in layers.named_children():
            setattr(layers, name, convert_to_winograd(layer))
    return encoder


def _convert_network(encoder: CompactEncoder, dtype: torch.dtype) -> CompactEncoder:
    """Return a copy whose convolutions and largest output layer run in `dtype`."""
    encoder = copy.deepcopy(encoder)
    for layers in (encoder.network.layers, encoder.network.context, encoder.network.fast_output):
        layers.to(dtype)
    return encoder

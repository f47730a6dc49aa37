"""Windowing of tensors that are on the model's GPU, so that they are not copied to the host."""

import functools

import torch
from torch import Tensor

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.resampling import Resampler
from voicelex.audio.source import Clip
from voicelex.audio.validation import is_integer_in_range, is_number_in_range
from voicelex.audio.windows import split_into_windows
from voicelex.errors import AudioError


def read_device_windows(clip: Clip, device: torch.device, *, copy: bool) -> list[Tensor] | None:
    """Return the 16 kHz windows of a complete mono tensor on `device`, without synchronizing with it.

    For any other clip, or an unusual sample rate, return None. The CPU path then reads it or raises.
    With `copy`, the windows never share memory with the clip, whose buffer the caller may then reuse.
    """
    audio = clip.audio
    sample_rate = clip.sample_rate
    if not isinstance(audio, Tensor) or audio.is_cpu or audio.device != device:
        return None
    if not isinstance(sample_rate, int):
        return None
    is_full_clip = is_number_in_range(clip.start, 0, 0) and clip.duration is None
    uses_first_channel = clip.channel is None or is_integer_in_range(clip.channel, 0, 0)
    if not (is_full_clip and uses_first_channel and clip.channel_subset is None):
        return None
    is_mono = audio.numel() in audio.shape
    is_long_enough = audio.numel() > sample_rate // 100  # a shorter clip may resample to zero samples
    if not (is_mono and is_long_enough and audio.is_floating_point()):
        return None
    samples = audio.detach().flatten().to(torch.float32, copy=copy)
    if sample_rate == SAMPLE_RATE:
        return list(split_into_windows([samples]))
    resampler = _get_resampler(sample_rate, device)
    if resampler is None:
        return None
    resampled, _ = resampler(samples[None], torch.full((1,), len(samples), device=device))
    return list(split_into_windows([resampled[0, : resampler.compute_output_length(len(samples))]]))


@functools.lru_cache(maxsize=8)
def _get_resampler(sample_rate: int, device: torch.device) -> Resampler | None:
    """Return a cached resampler, or None if `sample_rate` is unsupported."""
    try:
        return Resampler(sample_rate).to(device)
    except AudioError:
        return None

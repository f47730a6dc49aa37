"""The entry point for reading audio: any clip becomes mono float32 windows at 16 kHz."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

import numpy as np
import soxr

from voicelex.audio.channels import validate_single_recording
from voicelex.audio.clicks import attenuate_clicks
from voicelex.audio.constants import SAMPLE_RATE, WINDOW_SAMPLES
from voicelex.audio.decode import decode_audio
from voicelex.audio.source import Audio, Clip, is_array, to_clip
from voicelex.audio.validation import validate_channel
from voicelex.errors import AudioError

_POLARITY_STRIDE = 31  # samples; the polarity of channels is estimated from a subsample


def read_windows(clip: Clip, window_samples: int = WINDOW_SAMPLES) -> Iterator[np.ndarray]:
    """Decode a clip lazily to consecutive mono 16 kHz windows, sized as in `split_into_windows`."""
    return map(attenuate_clicks, split_into_windows(_read_resampled_chunks(clip), window_samples))


def read_samples(clip: Clip, seconds: float) -> np.ndarray:
    """Return at most the first `seconds` of a clip, as mono 16 kHz samples."""
    sample_count = round(seconds * SAMPLE_RATE)
    first_window = next(read_windows(clip, sample_count))
    return first_window[:sample_count]


def load_samples(audio: Audio) -> np.ndarray:
    """Return all 16 kHz samples of the channel that `audio` selects, or else of its first channel."""
    return np.concatenate(list(read_windows(to_clip(audio, channel=0))))


def split_into_windows(chunks: Iterable[Any], window_samples: int = WINDOW_SAMPLES) -> Iterator[Any]:
    """Regroup one-dimensional chunks into consecutive windows of `window_samples`.

    A remainder of less than a third of a window is appended to the last window.

    Args:
        chunks: Any number of NumPy arrays, or exactly one tensor.
        window_samples: The length of every window but the last.
    """
    pending_chunks: list[Any] = []
    for chunk in chunks:
        pending_chunks.append(chunk)
        while sum(map(len, pending_chunks)) >= window_samples + window_samples // 3:
            samples = _concatenate_chunks(pending_chunks)
            yield samples[:window_samples]
            pending_chunks = [samples[window_samples:]]
    yield _concatenate_chunks(pending_chunks)


def _concatenate_chunks(chunks: list[Any]) -> Any:
    """Concatenate arrays. A single chunk is returned without a copy, so it may be a tensor."""
    return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)


def _read_resampled_chunks(clip: Clip) -> Iterator[np.ndarray]:
    """Yield the clip as mono 16 kHz chunks of any length."""
    decoded_chunks = decode_audio(clip)
    first_decoded = next(decoded_chunks, None)
    if first_decoded is None:
        raise AudioError(
            f"it ends before {float(clip.start):g} s" if clip.start else "it is empty: no samples"
        )
    if clip.channel is None and is_array(clip.audio):
        validate_single_recording(*first_decoded)
    for sample_rate, uniform_chunks in groupby(chain([first_decoded], decoded_chunks), itemgetter(1)):
        mono_chunks = (mix_to_mono(chunk, clip.channel) for chunk, _ in uniform_chunks)
        yield from _resample_chunks(mono_chunks, sample_rate)


def _resample_chunks(mono_chunks: Iterator[np.ndarray], sample_rate: int) -> Iterator[np.ndarray]:
    if sample_rate == SAMPLE_RATE:
        yield from mono_chunks
        return
    resampler = soxr.ResampleStream(sample_rate, SAMPLE_RATE, num_channels=1)
    dc_offset = None  # removed because it would make the filter ring at both ends of the clip
    for chunk in mono_chunks:
        if dc_offset is None:
            dc_offset = chunk.mean()
        yield resampler.resample_chunk(chunk - dc_offset)
    yield resampler.resample_chunk(np.zeros(0, dtype=np.float32), last=True)


def mix_to_mono(chunk: np.ndarray, channel: int | None) -> np.ndarray:
    """Select `channel` from a (samples, channels) chunk, or average all channels if it is None."""
    if channel is not None:
        validate_channel(channel, chunk.shape[1])
        chunk = chunk[:, channel : channel + 1]
    if not np.isfinite(chunk).all():
        raise AudioError("it holds NaN or infinite samples")
    if chunk.shape[1] == 1:
        return chunk[:, 0]
    return _average_channels(chunk)


def _average_channels(chunk: np.ndarray) -> np.ndarray:
    """Average the channels, inverting those that would cancel the loudest one."""
    subsampled = np.ascontiguousarray(chunk[::_POLARITY_STRIDE].T, dtype=np.float64)
    subsampled -= subsampled.mean(axis=1, keepdims=True)
    loudest_channel = subsampled[np.square(subsampled).sum(axis=1).argmax()]
    covariances = (subsampled * loudest_channel).sum(axis=1)
    total = chunk[:, 0].copy() if covariances[0] >= 0 else -chunk[:, 0]
    for samples, covariance in zip(chunk.T[1:], covariances[1:], strict=True):
        if covariance >= 0:
            total += samples
        else:
            total -= samples
    total *= 1 / chunk.shape[1]
    return total

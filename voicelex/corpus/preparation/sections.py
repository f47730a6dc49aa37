"""Decoding of a recording into sections of a few minutes, so that memory does not grow with its duration."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from voicelex.audio.decode import decode_audio
from voicelex.audio.source import Clip

_SECTION_SECONDS = 300
_MIN_SECTION_SECONDS = 60
_MAX_SECTION_VALUES = 2**25  # samples times channels: 5.8 minutes of 48 kHz stereo, in 128 MiB
_SEARCH_FRACTION = 0.2  # a section ends at the quietest block in this last part of the buffered audio
_BLOCK_SECONDS = 0.3


class Section(NamedTuple):
    """Consecutive samples of a recording, at its own sample rate.

    Attributes:
        samples: A float32 array of shape (samples, channels).
        sample_rate: The sample rate in Hz.
        start: The time of the first sample in the recording's file, in seconds.
        is_first: Whether the recording starts with this section.
        is_last: Whether the recording ends with it.
    """

    samples: np.ndarray
    sample_rate: int
    start: float
    is_first: bool
    is_last: bool

    @property
    def duration(self) -> float:
        """The duration in seconds."""
        return len(self.samples) / self.sample_rate


def read_sections(clip: Clip) -> Iterator[Section]:
    """Decode `clip` once, and yield its sections. A change of sample rate or channel count also ends one.

    Raises:
        AudioError: If the audio cannot be decoded. The message omits the clip's name.
    """
    start = float(clip.start)
    for (sample_rate, _), chunks in groupby(decode_audio(clip), lambda chunk: (chunk[1], chunk[0].shape[1])):
        is_first = True
        for samples, is_last in _split_at_pauses((samples for samples, _ in chunks), sample_rate):
            yield Section(samples, sample_rate, start, is_first=is_first, is_last=is_last)
            start += len(samples) / sample_rate
            is_first = False


def _split_at_pauses(chunks: Iterator[np.ndarray], sample_rate: int) -> Iterator[tuple[np.ndarray, bool]]:
    """Regroup chunks of one format into sections. Yield each one's samples, and whether it is the last."""
    buffered_chunks: list[np.ndarray] = []
    sample_count = 0
    for chunk in chunks:
        max_length = np.clip(
            _MAX_SECTION_VALUES // chunk.shape[1],
            _MIN_SECTION_SECONDS * sample_rate,
            _SECTION_SECONDS * sample_rate,
        )
        if sample_count >= max_length:
            samples = np.concatenate(buffered_chunks)
            length = _find_quietest_offset(samples, sample_rate)
            buffered_chunks = [samples[length:].copy()]
            sample_count -= length
            yield samples[:length], False
        buffered_chunks.append(chunk)
        sample_count += len(chunk)
    samples = np.concatenate(buffered_chunks)
    buffered_chunks.clear()
    yield samples, True


def _find_quietest_offset(samples: np.ndarray, sample_rate: int) -> int:
    """Return the center of the block with the least energy in all channels, near the end of `samples`."""
    block_length = round(_BLOCK_SECONDS * sample_rate)
    block_count = int(_SEARCH_FRACTION * len(samples)) // block_length
    search_start = len(samples) - block_count * block_length
    blocks = samples[search_start:].reshape(block_count, -1)
    return search_start + int(blocks.var(axis=1).argmin()) * block_length + block_length // 2

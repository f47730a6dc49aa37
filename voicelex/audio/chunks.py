"""Chunks of decoded audio with start times, and the selection of a clip's time range from them."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from voicelex.audio.constants import MAX_CHANNELS, MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from voicelex.audio.source import Clip
from voicelex.audio.validation import is_number_in_range
from voicelex.errors import AudioError

# Pairs of a float32 array of shape (samples, channels) and its sample rate in Hz.
AudioChunks = Iterator[tuple[np.ndarray, int]]

MAX_CHUNK_VALUES = 2**19  # samples times channels
UNBOUNDED_SAMPLE_COUNT = 2**62
_MAX_TOTAL_GAP_HOURS = 3  # in one clip; without a limit, a tiny file could decode to years of silence


class TimedChunk(NamedTuple):
    """Consecutive samples of a file.

    Attributes:
        samples: A float32 array of shape (samples, channels).
        sample_rate: The sample rate in Hz.
        start: The time of the first sample, in seconds.
        gap: The duration without samples that precedes `start`, in seconds.
    """

    samples: np.ndarray
    sample_rate: int
    start: float
    gap: float = 0.0

    @property
    def end(self) -> float:
        """The time after the last sample, in seconds."""
        return self.start + len(self.samples) / self.sample_rate


def validate_format(sample_rate: Any, channel_count: int) -> int:
    """Check the sample rate and channel count against the limits, and return the rate as an integer."""
    if not is_number_in_range(sample_rate, MIN_SAMPLE_RATE, MAX_SAMPLE_RATE):
        raise AudioError(
            f"the sample rate is {sample_rate!r}; expected {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz"
        )
    if channel_count > MAX_CHANNELS:
        raise AudioError(f"it has {channel_count} channels; at most {MAX_CHANNELS} are read")
    return round(float(sample_rate))


def compute_sample_range(clip: Clip, sample_rate: int) -> tuple[int, int]:
    """Return the clip's start and exclusive end as sample indices."""
    start = round(float(clip.start) * sample_rate)
    if clip.duration is None:
        return start, UNBOUNDED_SAMPLE_COUNT
    return start, start + round(float(clip.duration) * sample_rate)


def select_time_range(chunks: Iterable[TimedChunk], clip: Clip) -> AudioChunks:
    """Yield the samples within the clip's time range, with zeros in place of each gap."""
    total_gap_seconds = 0.0
    for chunk in chunks:
        start, end = compute_sample_range(clip, chunk.sample_rate)
        position = round(chunk.start * chunk.sample_rate)
        gap_start = position - round(chunk.gap * chunk.sample_rate)
        gap_length = min(position, end) - max(gap_start, start)
        if gap_length > 0:
            total_gap_seconds += gap_length / chunk.sample_rate
            if total_gap_seconds > _MAX_TOTAL_GAP_HOURS * 3600:
                raise AudioError(
                    f"its timestamps have gaps of {total_gap_seconds:.0f} s in total before "
                    f"{chunk.start:.0f} s; the limit is {_MAX_TOTAL_GAP_HOURS} hours. "
                    "Read a part of it with Clip(start=, duration=)"
                )
            yield from _generate_silence(gap_length, chunk.samples.shape[1], chunk.sample_rate)
        samples = chunk.samples[max(0, start - position) : max(0, end - position)]
        if len(samples):
            yield samples, chunk.sample_rate
        if position + len(chunk.samples) >= end:
            return


def _generate_silence(sample_count: int, channel_count: int, sample_rate: int) -> AudioChunks:
    chunk_length = MAX_CHUNK_VALUES // channel_count
    for offset in range(0, sample_count, chunk_length):
        yield np.zeros((min(chunk_length, sample_count - offset), channel_count), np.float32), sample_rate

"""Detection of channels that carry different signals, such as the two sides of a telephone call."""

from itertools import combinations

import numpy as np

from voicelex.audio.decode import decode_audio
from voicelex.audio.source import Clip
from voicelex.errors import AudioError

_ANALYSIS_SECONDS = 120
_ENVELOPE_FRAME_SECONDS = 0.05
_DUPLICATE_CORRELATION_THRESHOLD = 0.75  # between two channels' amplitude envelopes
_MIN_RELATIVE_AMPLITUDE = 0.01  # of the loudest channel's peak envelope; a quieter channel counts as silent


def find_distinct_channels(clip: Clip) -> list[int]:
    """Return one channel index for each distinct signal in the first two minutes of `clip`.

    The list is empty if all channels carry the same signal, or if `clip` selects a channel.
    """
    if clip.channel is not None:
        return []
    envelope_frames: list[np.ndarray] = []
    for chunk, sample_rate in decode_audio(clip):
        has_new_layout = bool(envelope_frames) and chunk.shape[1] != len(envelope_frames[0])
        if chunk.shape[1] == 1 or has_new_layout:
            return []
        envelope_frames.extend(_compute_envelopes(chunk, sample_rate))
        if len(envelope_frames) >= _ANALYSIS_SECONDS / _ENVELOPE_FRAME_SECONDS:
            break
    channels = _deduplicate_channels(np.array(envelope_frames))
    return channels if len(channels) > 1 else []


def validate_single_recording(chunk: np.ndarray, sample_rate: int) -> None:
    """Raise `AudioError` if an array is a batch of clips instead of a multichannel recording.

    Two distinct signals may be the sides of a call, but three or more are taken for a batch.

    Args:
        chunk: The array's first samples, of shape (samples, channels).
        sample_rate: The sample rate in Hz.
    """
    channel_count = chunk.shape[1]
    if channel_count <= 2:
        return
    envelopes = _compute_envelopes(chunk, sample_rate)
    if not len(envelopes):
        return
    is_active = envelopes.max(axis=0) > _MIN_RELATIVE_AMPLITUDE * envelopes.max()
    if len(_deduplicate_channels(envelopes[:, is_active])) > 2:
        raise AudioError(
            f"the {channel_count} rows of this array are different sounds, not channels of one. "
            "Give it to describe_batch or describe_conversation, or pick one with channel="
        )


def _compute_envelopes(chunk: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return the standard deviation of each complete frame of `chunk`, of shape (frames, channels)."""
    frame_length = round(_ENVELOPE_FRAME_SECONDS * sample_rate)
    frame_count = len(chunk) // frame_length
    frames = chunk[: frame_count * frame_length].reshape(frame_count, frame_length, chunk.shape[1])
    return frames.std(axis=1)


def _deduplicate_channels(envelopes: np.ndarray) -> list[int]:
    """Return the channels of (frames, channels) `envelopes` that correlate with no lower-numbered channel."""
    if len(envelopes) < 2 or envelopes.shape[1] < 2:
        return []
    with np.errstate(invalid="ignore", divide="ignore"):  # a silent channel gives NaN, so it matches no other
        is_correlated = np.corrcoef(envelopes.T) >= _DUPLICATE_CORRELATION_THRESHOLD
    channels = range(envelopes.shape[1])
    duplicates = {second for first, second in combinations(channels, 2) if is_correlated[first, second]}
    return [channel for channel in channels if channel not in duplicates]

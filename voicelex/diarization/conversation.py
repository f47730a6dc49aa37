"""Diarization of a recording, with each speaker's features, from one pass of the compact encoder.

The unit of time is the encoder's frame group, which is 0.32 s long.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from voicelex.audio.channels import find_distinct_channels
from voicelex.audio.constants import FRAME_RATE, MIN_SPEECH_SECONDS, SAMPLE_RATE
from voicelex.audio.source import Clip
from voicelex.audio.validation import is_integer_in_range
from voicelex.audio.windows import read_windows
from voicelex.diarization.clustering import MAX_SPEAKER_COUNT, SpeechGroups, assign_speakers
from voicelex.diarization.detection import has_multiple_speakers, segments_have_multiple_speakers
from voicelex.diarization.groups import (
    MIN_SPEECH_FRAMES,
    GroupEncoder,
    GroupSums,
    compute_informative_seconds,
    embed_groups,
    find_turn_ranges,
    sum_with_neighbors,
)
from voicelex.encoders.compact.frame_statistics import SPEECH_INDEX, contains_speech
from voicelex.encoders.compact.model import GROUP_SAMPLES, GROUP_SECONDS, CompactEncoder
from voicelex.encoders.features import ClipFeatures, Segments
from voicelex.errors import AudioError, VoicelexError

_WINDOW_SAMPLES = 90 * GROUP_SAMPLES
_MIN_RELATIVE_POWER = 0.1  # of the loudest channel's; quieter speech is crosstalk
_CROSSTALK_HEADROOM = 4  # a channel's own speech has at least this multiple of the median crosstalk's power
_MAX_FLOAT16 = 6e4  # rounded down

Turn = tuple[float, float]  # start and end, in seconds


class SpeakerTrack(NamedTuple):
    """One speaker of a diarized recording.

    Attributes:
        features: The features of all the speaker's turns.
        turns: The start and end of each turn, in seconds from the start of the recording.
        channel: The channel of the turns, or None if the channels were mixed.
    """

    features: ClipFeatures
    turns: list[Turn]
    channel: int | None


class ChannelStatistics(NamedTuple):
    """The encoder's output for one channel, with one row for each frame group.

    Attributes:
        frame_sums: The sums of `SufficientStatistics`, of shape (groups, statistics + pitch bins).
        mean_moments: One array of shape (window groups, POOLED_DIM) for each window. An hour has 16 million
            values, so they are divided by the speech frames and stored as float16.
        embeddings: Unit vectors of shape (groups, EMBEDDING_DIM).
        informative_seconds: The result of `compute_informative_seconds`, of shape (groups,).
        power: The variance of the samples, of shape (groups,).
        duration: The channel's duration in seconds.
    """

    frame_sums: np.ndarray
    mean_moments: list[np.ndarray]
    embeddings: np.ndarray
    informative_seconds: np.ndarray
    power: np.ndarray
    duration: float

    @property
    def speech_frames(self) -> np.ndarray:
        """The sum of the speech weights in each group, of shape (groups,)."""
        return self.frame_sums[:, SPEECH_INDEX]

    def select_groups(self, indices: np.ndarray) -> SpeechGroups:
        """Return the groups at `indices`, for clustering."""
        return SpeechGroups(
            indices=indices,
            embeddings=self.embeddings[indices],
            speech_seconds=self.speech_frames[indices] / FRAME_RATE,
            informative_seconds=self.informative_seconds[indices],
        )


class _CompressedWindow(NamedTuple):
    """The part of `ChannelStatistics` that one window contributes."""

    frame_sums: np.ndarray
    mean_moments: np.ndarray
    embeddings: np.ndarray
    informative_seconds: np.ndarray
    power: np.ndarray
    sample_count: int


class _ChannelSpeech(NamedTuple):
    """An encoded channel, and the indices of the groups in which it has speech that is not crosstalk."""

    channel: int | None
    statistics: ChannelStatistics
    speech_indices: np.ndarray

    @property
    def has_enough_speech(self) -> bool:
        speech_frames = self.statistics.speech_frames[self.speech_indices].sum()
        return bool(speech_frames >= MIN_SPEECH_SECONDS * FRAME_RATE)


def diarize_clip(pipeline: GroupEncoder, clip: Clip, speaker_count: int | None) -> list[SpeakerTrack]:
    """Find the speakers of a recording, in order of first appearance.

    Channels that carry different signals are diarized separately, and never share a speaker.

    Args:
        pipeline: The pipeline that runs the compact encoder.
        clip: The recording.
        speaker_count: The number of speakers. None estimates it.

    Raises:
        AudioError: If the recording is unreadable or has no speech. The message omits the clip's name.
        VoicelexError: If `speaker_count` is out of range.
    """
    if speaker_count is not None and not is_integer_in_range(speaker_count, 1, MAX_SPEAKER_COUNT):
        raise VoicelexError(f"speakers is {speaker_count!r}; expected None, or 1 to {MAX_SPEAKER_COUNT}.")
    clip = buffer_unseekable_file(clip)
    distinct_channels = find_distinct_channels(clip)
    channels = _detect_speech(pipeline, clip, list(distinct_channels) or [clip.channel])
    channels = [channel for channel in channels if channel.has_enough_speech]
    if not channels:
        raise AudioError("no speech found")
    tracks = _diarize_channels(pipeline, channels, speaker_count, clip.start)
    if distinct_channels and speaker_count is not None and len(tracks) != speaker_count:
        # The channels do not separate the speakers after all, so their mix is diarized instead.
        return _diarize_channels(pipeline, _detect_speech(pipeline, clip, [None]), speaker_count, clip.start)
    return tracks


def encode_channel(pipeline: GroupEncoder, clip: Clip) -> ChannelStatistics:
    """Encode the channel that `clip` selects, or the mix of its channels, one frame group to a row."""
    windows = pipeline.map_group_sums(
        partial(_compress_window, pipeline.encoder), _read_non_empty_windows(clip)
    )
    return ChannelStatistics(
        frame_sums=np.concatenate([window.frame_sums for window in windows]),
        mean_moments=[window.mean_moments for window in windows],
        embeddings=np.concatenate([window.embeddings for window in windows]),
        informative_seconds=np.concatenate([window.informative_seconds for window in windows]),
        power=np.concatenate([window.power for window in windows]),
        duration=sum(window.sample_count for window in windows) / SAMPLE_RATE,
    )


def buffer_unseekable_file(clip: Clip) -> Clip:
    """Read an unseekable file into memory, because diarization reads a clip more than once."""
    audio = clip.audio
    if not hasattr(audio, "read") or (hasattr(audio, "seekable") and audio.seekable()):
        return clip
    return replace(clip, audio=audio.read())


def _read_non_empty_windows(clip: Clip) -> Iterator[np.ndarray]:
    for window in read_windows(clip, _WINDOW_SAMPLES):
        if not len(window):
            raise AudioError("it is empty: no samples")
        yield window


def _compress_window(encoder: CompactEncoder, window: np.ndarray, groups: GroupSums) -> _CompressedWindow:
    grouped_samples = np.pad(window, (0, -len(window) % GROUP_SAMPLES)).reshape(-1, GROUP_SAMPLES)
    speech_frames = groups.frame_sums[:, [SPEECH_INDEX]]
    mean_moments = np.minimum(groups.moments / np.maximum(speech_frames, 1e-3), _MAX_FLOAT16)
    context_sums = sum_with_neighbors(groups)
    return _CompressedWindow(
        frame_sums=groups.frame_sums * contains_speech(groups.frame_sums.sum(0)),  # 0 without speech
        mean_moments=torch.from_numpy(mean_moments).half().numpy(),  # NumPy's conversion is far slower
        embeddings=embed_groups(encoder, context_sums),
        informative_seconds=compute_informative_seconds(speech_frames[:, 0], context_sums),
        power=grouped_samples.var(axis=1),
        sample_count=len(window),
    )


def _detect_speech(pipeline: GroupEncoder, clip: Clip, channels: list[int | None]) -> list[_ChannelSpeech]:
    """Encode each of `channels`, and find its speech, excluding crosstalk from a louder channel."""
    channel_statistics = [encode_channel(pipeline, replace(clip, channel=channel)) for channel in channels]
    power = np.array([statistics.power for statistics in channel_statistics]) + 1e-20
    relative_power = power / power.max(axis=0)
    speech_frames = np.array([statistics.speech_frames for statistics in channel_statistics])
    has_speech = speech_frames >= MIN_SPEECH_FRAMES
    crosstalk_power = relative_power[(relative_power < 1) & has_speech.any(axis=0)]
    power_threshold = 1
    if len(crosstalk_power):
        power_threshold = np.clip(_CROSSTALK_HEADROOM * np.median(crosstalk_power), _MIN_RELATIVE_POWER, 1)
    has_direct_speech = has_speech & (relative_power >= power_threshold)
    return [
        _ChannelSpeech(channel, statistics, np.flatnonzero(mask))
        for channel, statistics, mask in zip(channels, channel_statistics, has_direct_speech, strict=True)
    ]


def _diarize_channels(
    pipeline: GroupEncoder, channels: list[_ChannelSpeech], speaker_count: int | None, offset_seconds: float
) -> list[SpeakerTrack]:
    """Diarize each channel separately, and sort all speakers by their first turn."""
    tracks: list[SpeakerTrack] = []
    for channel in channels:
        min_count, max_count = _bound_speaker_count(pipeline, channel, len(channels), speaker_count)
        groups = channel.statistics.select_groups(channel.speech_indices)
        labels = assign_speakers(
            groups, pipeline.encoder.similarity_thresholds, min_count=min_count, max_count=max_count
        )
        tracks.extend(_create_tracks(pipeline, channel, labels, offset_seconds))
    return sorted(tracks, key=lambda track: track.turns[0])


def _bound_speaker_count(
    pipeline: GroupEncoder, speech: _ChannelSpeech, channel_count: int, speaker_count: int | None
) -> tuple[int, int]:
    """Return the fewest and the most speakers that one of a recording's channels may have.

    Whether there is more than one is decided by the test that sets `several_speakers`, so the two agree.
    """
    if speaker_count == channel_count:
        return 1, 1
    if speaker_count is not None and channel_count == 1:
        return speaker_count, speaker_count

    statistics = speech.statistics
    informative_seconds = np.zeros_like(statistics.informative_seconds)
    informative_seconds[speech.speech_indices] = statistics.informative_seconds[speech.speech_indices]
    segments = Segments(statistics.embeddings, informative_seconds, pipeline.encoder.similarity_thresholds)
    if channel_count > 1:
        # A brief second voice in one of several channels is probably crosstalk, so it is not required.
        return 1, MAX_SPEAKER_COUNT if segments_have_multiple_speakers(segments) else 1
    features = _compute_speaker_features(pipeline, statistics, [range(len(informative_seconds))])
    if has_multiple_speakers(replace(features, segments=segments)):
        return 2, MAX_SPEAKER_COUNT
    return 1, 1


def _create_tracks(
    pipeline: GroupEncoder, speech: _ChannelSpeech, labels: np.ndarray, offset_seconds: float
) -> Iterator[SpeakerTrack]:
    statistics = speech.statistics
    for group_ranges in find_turn_ranges(speech.speech_indices, labels):
        turns = []
        for groups in group_ranges:
            start = offset_seconds + groups.start * GROUP_SECONDS
            end = offset_seconds + min(groups.stop * GROUP_SECONDS, statistics.duration)
            turns.append((round(start, 2), round(end, 2)))
        yield SpeakerTrack(
            _compute_speaker_features(pipeline, statistics, group_ranges), turns, speech.channel
        )


def _compute_speaker_features(
    pipeline: GroupEncoder, statistics: ChannelStatistics, group_ranges: list[range]
) -> ClipFeatures:
    """Add the sums of the groups in `group_ranges`, and convert them to features."""
    group_mask = np.zeros(len(statistics.frame_sums), dtype=np.float32)
    for groups in group_ranges:
        group_mask[groups.start : groups.stop] = 1
    window_boundaries = np.cumsum([len(means) for means in statistics.mean_moments])[:-1]
    window_weights = np.split(group_mask * statistics.speech_frames, window_boundaries)
    window_moments = [
        weights @ means.astype(np.float32)
        for weights, means in zip(window_weights, statistics.mean_moments, strict=True)
    ]
    moments = np.sum(window_moments, axis=0)
    duration = float(group_mask.sum()) * GROUP_SECONDS
    return pipeline.finalize_sums(group_mask @ statistics.frame_sums, moments, duration)

"""Diarization with a pipeline of either size.

A backbone's attention mixes all the voices in its window. The compact encoder therefore finds the turns
first, and the backbone then encodes each speaker's turns without those of the others.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.source import Clip
from voicelex.audio.windows import read_windows, split_into_windows
from voicelex.diarization.conversation import SpeakerTrack, Turn, buffer_unseekable_file, diarize_clip
from voicelex.diarization.groups import GroupSums
from voicelex.runtime.pipeline import EncoderPipeline


def encode_conversation(
    pipeline: EncoderPipeline, clip: Clip, speaker_count: int | None
) -> list[SpeakerTrack]:
    """Return the result of `diarize_clip`, with each speaker's backbone statistics if there is a backbone."""
    if pipeline.backbone is None:
        return diarize_clip(pipeline, clip, speaker_count)
    clip = buffer_unseekable_file(clip)
    tracks = []
    for track in diarize_clip(pipeline.without_backbone, clip, speaker_count):
        chunks = _read_turns(replace(clip, channel=track.channel), track.turns)
        windows = split_into_windows(chunks, pipeline.backbone.window_seconds * SAMPLE_RATE)
        features = replace(
            track.features, backbone_statistics=_compute_backbone_statistics(pipeline, windows)
        )
        tracks.append(track._replace(features=features))
    return tracks


def _read_turns(clip: Clip, turns: Sequence[Turn]) -> Iterator[np.ndarray]:
    """Yield the 16 kHz samples of `turns`, which are in seconds from the start of the recording."""
    sample_ranges = np.rint((np.array(turns) - float(clip.start)) * SAMPLE_RATE).astype(int)
    for window in read_windows(clip):
        for start, end in sample_ranges.clip(0, len(window)):
            if end > start:
                yield window[start:end]
        sample_ranges -= len(window)


def _compute_backbone_statistics(pipeline: EncoderPipeline, windows: Iterator[np.ndarray]) -> np.ndarray:
    def sum_groups(_: np.ndarray, groups: GroupSums) -> GroupSums:
        return GroupSums(groups.frame_sums.sum(0), groups.moments.sum(0))

    window_sums = pipeline.map_group_sums(sum_groups, windows)
    frame_sums = np.sum([sums.frame_sums for sums in window_sums], axis=0)
    moments = np.sum([sums.moments for sums in window_sums], axis=0)
    return pipeline.finalize_sums(frame_sums, moments, duration=0).backbone_statistics

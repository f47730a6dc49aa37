"""Each speaker's features in a clip that was found to have several, from the sums of the same pass."""

import math
from itertools import chain

import numpy as np

from voicelex.audio.constants import FRAME_RATE, WINDOW_SAMPLES
from voicelex.diarization.clustering import SpeechGroups, assign_speakers
from voicelex.diarization.groups import (
    CONTEXT_DIM,
    MIN_SPEECH_FRAMES,
    GroupEncoder,
    GroupSums,
    compute_informative_seconds,
    embed_groups,
    find_turn_ranges,
    sum_with_neighbors,
)
from voicelex.encoders.compact.frame_statistics import SPEECH_INDEX
from voicelex.encoders.compact.model import GROUP_SAMPLES, GROUP_SECONDS
from voicelex.encoders.compact.network import POOLED_DIM
from voicelex.encoders.features import ClipFeatures

_MAX_SAMPLED_GROUPS = 384  # two minutes of audio, in 4.5 MB
_WINDOW_GROUPS = math.ceil(WINDOW_SAMPLES / GROUP_SAMPLES)


class GroupSample:
    """Every `stride`-th frame group of a clip. The stride doubles as needed to bound the memory."""

    def __init__(self) -> None:
        self.stride = 1
        # Each row holds a group's frame sums, its moments and its result of `sum_with_neighbors`.
        self._rows_by_index: dict[int, np.ndarray] = {}

    def add_window(self, position: int, groups: GroupSums) -> None:
        """Add the groups of the clip's window at `position`. Windows may come in any order."""
        first_index = position * _WINDOW_GROUPS
        selected = slice(-first_index % self.stride, None, self.stride)
        indices = range(first_index, first_index + len(groups.moments))[selected]
        context_sums = sum_with_neighbors(groups)[selected]
        columns = zip(groups.frame_sums[selected], groups.moments[selected], context_sums, strict=True)
        self._rows_by_index.update(zip(indices, map(np.concatenate, columns), strict=True))
        while len(self._rows_by_index) > _MAX_SAMPLED_GROUPS:
            self.stride *= 2
            self._rows_by_index = {
                index: row for index, row in self._rows_by_index.items() if index % self.stride == 0
            }

    def to_arrays(self) -> tuple[GroupSums, np.ndarray]:
        """Return the sampled groups in order of time, and their results of `sum_with_neighbors`."""
        rows = np.array([self._rows_by_index[index] for index in sorted(self._rows_by_index)])
        frame_sums, moments, context_sums = np.split(rows, [-POOLED_DIM - CONTEXT_DIM, -CONTEXT_DIM], axis=1)
        return GroupSums(frame_sums, moments), context_sums


def compute_speaker_features(pipeline: GroupEncoder, sample: GroupSample) -> tuple[ClipFeatures, ...]:
    """Return each speaker's features in order of first appearance, for a clip that has at least two.

    The result is empty if the groups cannot be divided among speakers.
    """
    groups, context_sums = sample.to_arrays()
    speech_frames = groups.frame_sums[:, SPEECH_INDEX]
    speech_indices = np.flatnonzero(speech_frames >= MIN_SPEECH_FRAMES)
    speech = SpeechGroups(
        indices=speech_indices * sample.stride,
        embeddings=embed_groups(pipeline.encoder, context_sums[speech_indices]),
        speech_seconds=speech_frames[speech_indices] / FRAME_RATE,
        informative_seconds=compute_informative_seconds(speech_frames, context_sums)[speech_indices],
    )
    labels = assign_speakers(speech, pipeline.encoder.similarity_thresholds, min_count=2)
    if not labels.any():
        return ()

    speakers = []
    for turns in find_turn_ranges(speech_indices, labels):
        indices = list(chain.from_iterable(turns))
        frame_sums = groups.frame_sums[indices].sum(axis=0) * sample.stride
        moments = groups.moments[indices].sum(axis=0) * sample.stride
        duration = len(indices) * sample.stride * GROUP_SECONDS
        speakers.append(pipeline.finalize_sums(frame_sums, moments, duration))
    return tuple(speakers)

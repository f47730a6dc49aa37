"""The targets of fine-tuning that belong to a speaker or a segment, from Whisper and the initial encoder."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.source import Audio
from voicelex.datasets.corpora.common_voice_english import COMMON_VOICE_2017
from voicelex.datasets.labels import Dataset
from voicelex.encoders.compact.model import EMBEDDING_DIM, CompactEncoder
from voicelex.encoders.compact.precision import create_fastest_encoder
from voicelex.training.distillation.targets import TrainingSegment
from voicelex.training.distillation.teacher_probes import TRAITS, compute_pooled_targets

_CENTROID_SEGMENT_COUNT = 4
_CENTROID_SAMPLES = 4 * SAMPLE_RATE


class WhisperStatistics(NamedTuple):
    """Whisper's pooled statistics for some of the training clips.

    Attributes:
        by_clip: The statistics of each clip that has them.
        augmentation_deltas: The changes that degradations cause, of shape (copies, statistics).
    """

    by_clip: Mapping[Audio, np.ndarray]
    augmentation_deltas: np.ndarray

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        """Collect the backbone statistics of the encoded clips and degraded pairs of `dataset`."""
        by_clip = {
            speaker.clips[clip_index]: features.backbone_statistics
            for speaker in dataset.speakers
            for clip_index, features in speaker.clip_features.items()
        }
        deltas = [
            degraded.backbone_statistics - clean.backbone_statistics
            for speaker in dataset.speakers
            for clean, degraded in speaker.degraded_pairs
        ]
        return cls(by_clip, np.array(deltas))


class FineTuningTargets(NamedTuple):
    """Targets by speaker and by segment. NaN marks one that Whisper's statistics do not cover.

    Attributes:
        speaker_centroids: (speakers, EMBEDDING_DIM). The initial encoder's mean embedding, as a unit vector.
        has_speaker_id: (speakers,). False if another speaker may be the same person.
        speaker_traits: (speakers, len(TRAITS)). The mean over the speaker's clips.
        segment_traits: (segments, len(TRAITS)).
        segment_states: (segments, TEACHER_PROJECTION_DIM). The speaker's mean if the clip has none.
    """

    speaker_centroids: Tensor
    has_speaker_id: Tensor
    speaker_traits: Tensor
    segment_traits: Tensor
    segment_states: Tensor


def compute_fine_tuning_targets(
    encoder: CompactEncoder, segments: Sequence[TrainingSegment], dataset: Dataset, whisper: WhisperStatistics
) -> FineTuningTargets:
    """Fit the Whisper probes, and embed the speakers of `dataset`, whom `segments` refer to."""
    clips = [
        dataset.speakers[segment.speaker_index].clips[segment.teacher_segment.clip_index]
        for segment in segments
    ]
    segment_by_clip = {
        clip: segment for clip, segment in zip(clips, segments, strict=True) if clip in whisper.by_clip
    }
    covered_segments = list(segment_by_clip.values())
    pooled = np.array([whisper.by_clip[clip] for clip in segment_by_clip])
    clip_targets = compute_pooled_targets(covered_segments, dataset, pooled, whisper.augmentation_deltas)

    clip_speakers = torch.tensor([segment.speaker_index for segment in covered_segments])
    sums = torch.zeros(len(dataset.speakers), clip_targets.shape[1]).index_add(0, clip_speakers, clip_targets)
    speaker_targets = sums / clip_speakers.bincount(minlength=len(sums))[:, None]
    segment_targets = speaker_targets[[segment.speaker_index for segment in segments]]
    segment_targets[:, : len(TRAITS)] = torch.nan
    row_by_clip = {clip: row for row, clip in enumerate(segment_by_clip)}
    for segment_index, clip in enumerate(clips):
        if clip in row_by_clip:
            segment_targets[segment_index] = clip_targets[row_by_clip[clip]]

    return FineTuningTargets(
        speaker_centroids=_compute_speaker_centroids(encoder, segments, len(dataset.speakers)),
        has_speaker_id=torch.tensor([speaker.corpus != COMMON_VOICE_2017 for speaker in dataset.speakers]),
        speaker_traits=speaker_targets[:, : len(TRAITS)],
        segment_traits=segment_targets[:, : len(TRAITS)],
        segment_states=segment_targets[:, len(TRAITS) :],
    )


@torch.no_grad()
def _compute_speaker_centroids(
    encoder: CompactEncoder, segments: Sequence[TrainingSegment], speaker_count: int
) -> Tensor:
    encoder = create_fastest_encoder(encoder)
    segments_by_speaker = defaultdict(list)
    for segment in segments:
        segments_by_speaker[segment.speaker_index].append(segment)

    sums = torch.full((speaker_count, EMBEDDING_DIM), 1e-6)  # A speaker with no segment needs a direction.
    for speaker_index, speaker_segments in segments_by_speaker.items():
        stride = max(1, len(speaker_segments) // _CENTROID_SEGMENT_COUNT)
        for segment in speaker_segments[::stride][:_CENTROID_SEGMENT_COUNT]:
            samples = torch.from_numpy(segment.samples[:_CENTROID_SAMPLES])
            sums[speaker_index] += encoder(samples[None]).embedding[0]
    return F.normalize(sums)

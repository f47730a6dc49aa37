"""The encoder's frame groups, which last 0.32 s and are the unit of time of diarization."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from voicelex.audio.constants import FRAME_RATE
from voicelex.encoders.compact.frame_statistics import CONFIDENCE_INDEX, SPEECH_INDEX, SYLLABLE_INDEX
from voicelex.encoders.compact.model import CompactEncoder, enter_inference_mode
from voicelex.encoders.compact.network import POOLED_DIM, compute_mean_and_std
from voicelex.encoders.features import ClipFeatures

MIN_SPEECH_FRAMES = 2  # in a group that counts as speech
_NEIGHBOR_WEIGHT = 0.6  # of the previous and the next group in a group's embedding
_MAX_PAUSE_GROUPS = 3  # within a turn
# A group is uninformative up to this many syllables per second, and fully informative from one more.
_SUSTAINED_VOWEL_SYLLABLE_RATE = 2.2
_FULL_CONFIDENCE = 0.5  # a group with less is proportionally less informative

# Context sums have the moments, followed by the frame sums up to the syllable count.
CONTEXT_STATISTIC_COUNT = SYLLABLE_INDEX + 1
CONTEXT_DIM = POOLED_DIM + CONTEXT_STATISTIC_COUNT


class GroupSums(NamedTuple):
    """The sums of `SufficientStatistics` for consecutive frame groups.

    Attributes:
        frame_sums: Shape (groups, statistics + pitch bins).
        moments: Shape (groups, POOLED_DIM).
    """

    frame_sums: np.ndarray
    moments: np.ndarray


class GroupEncoder(Protocol):
    """What diarization needs from the pipeline, whose methods of the same names document these."""

    encoder: CompactEncoder

    def map_group_sums[Result](
        self, function: Callable[[np.ndarray, GroupSums], Result], windows: Iterable[np.ndarray]
    ) -> list[Result]:
        """Encode windows, and return `function(samples, group sums)` of each."""
        ...

    def finalize_sums(self, frame_sums: np.ndarray, moments: np.ndarray, duration: float) -> ClipFeatures:
        """Return the features of audio from its sums."""
        ...


def add_neighbors(padded_sums: Any) -> Any:
    """Add its neighbors' sums to each group's, because one group is too short for a reliable embedding.

    Args:
        padded_sums: An array or tensor of shape (..., groups + 2, columns), with zeros in the first and the
            last group. The result omits those two.
    """
    return padded_sums[..., 1:-1, :] + _NEIGHBOR_WEIGHT * (padded_sums[..., :-2, :] + padded_sums[..., 2:, :])


def sum_with_neighbors(groups: GroupSums) -> np.ndarray:
    """Return the (groups, CONTEXT_DIM) context sums: `add_neighbors` of moments and leading frame sums."""
    padded_sums = np.zeros((len(groups.moments) + 2, CONTEXT_DIM), np.float32)
    padded_sums[1:-1, :POOLED_DIM] = groups.moments
    padded_sums[1:-1, POOLED_DIM:] = groups.frame_sums[:, :CONTEXT_STATISTIC_COUNT]
    return add_neighbors(padded_sums)


def embed_context_sums(encoder: CompactEncoder, context_sums: Tensor) -> Tensor:
    """Convert (..., CONTEXT_DIM) context sums to unit vectors of shape (..., EMBEDDING_DIM)."""
    pooled = compute_mean_and_std(
        context_sums[..., :POOLED_DIM], context_sums[..., POOLED_DIM + SPEECH_INDEX]
    )
    return encoder.compute_embeddings(pooled)


def embed_groups(encoder: CompactEncoder, context_sums: np.ndarray) -> np.ndarray:
    """Apply `embed_context_sums` to an array, on the encoder's device."""
    with enter_inference_mode(encoder):
        sums = torch.from_numpy(context_sums).to(encoder.device)
        return embed_context_sums(encoder, sums).numpy(force=True)


def compute_informative_seconds(speech_frames: Any, context_sums: Any) -> Any:
    """Return each group's seconds of speech that are informative about the speaker, as an array or tensor.

    A sustained vowel differs from its speaker's running speech, so it is no evidence of another speaker. Nor
    is a laugh or a breath, which the speech detector accepts only with low confidence.

    Args:
        speech_frames: Shape (..., groups).
        context_sums: Shape (..., groups, CONTEXT_DIM).
    """
    sums = context_sums[..., POOLED_DIM:]
    means = sums / sums[..., SPEECH_INDEX, None].clip(1)
    syllable_weights = (means[..., SYLLABLE_INDEX] - _SUSTAINED_VOWEL_SYLLABLE_RATE).clip(0, 1)
    confidence_weights = means[..., CONFIDENCE_INDEX].clip(0, _FULL_CONFIDENCE)
    return speech_frames * syllable_weights * confidence_weights / (_FULL_CONFIDENCE * FRAME_RATE)


def find_turn_ranges(speech_indices: np.ndarray, labels: np.ndarray) -> list[list[range]]:
    """Return the group range of every turn, for each speaker. A speaker change or a long pause ends a turn.

    Args:
        speech_indices: The increasing indices of the groups that have speech.
        labels: The zero-based speaker of each of those groups.
    """
    is_long_pause = np.diff(speech_indices) > _MAX_PAUSE_GROUPS + 1
    is_speaker_change = np.diff(labels) != 0
    boundaries = np.flatnonzero(is_long_pause | is_speaker_change) + 1
    ranges_by_speaker: list[list[range]] = [[] for _ in range(labels.max() + 1)]
    for indices, turn_labels in zip(
        np.split(speech_indices, boundaries), np.split(labels, boundaries), strict=True
    ):
        ranges_by_speaker[turn_labels[0]].append(range(indices[0], indices[-1] + 1))
    return ranges_by_speaker

"""Embeddings of a batch's segments, from which multiple speakers are detected.

A segment is a frame group with its two neighbors, as in diarization, so that the two agree.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from voicelex.diarization.detection import MIN_SPLIT_SECONDS, compute_split_margins
from voicelex.diarization.groups import (
    CONTEXT_STATISTIC_COUNT,
    add_neighbors,
    compute_informative_seconds,
    embed_context_sums,
)
from voicelex.encoders.compact.frame_statistics import SPEECH_INDEX
from voicelex.encoders.compact.model import GROUP_SAMPLES, GROUP_SECONDS, CompactEncoder, SufficientStatistics


class SegmentBatch(NamedTuple):
    """The segments of a padded batch. Only the first `count_segments` of a row belong to its clip.

    Attributes:
        embeddings: Unit vectors of shape (batch, segments, EMBEDDING_DIM).
        speech_seconds: The speech that is informative about the speaker, of shape (batch, segments).
        split_margins: The lowest result of `compute_split_margins`, of shape (batch,).
    """

    embeddings: Tensor
    speech_seconds: Tensor
    split_margins: Tensor


def count_segments(sample_count: int) -> int:
    """Return the number of segments of a window."""
    return math.ceil(sample_count / GROUP_SAMPLES)


def analyze_segments(encoder: CompactEncoder, statistics: SufficientStatistics) -> SegmentBatch:
    """Embed each row's segments and test them for several speakers, without synchronizing with the host."""
    leading_sums = statistics.frame_sums[..., :CONTEXT_STATISTIC_COUNT]
    context_sums = add_neighbors(torch.cat([statistics.moments, leading_sums], dim=2))
    embeddings = embed_context_sums(encoder, context_sums)
    speech_seconds = compute_informative_seconds(statistics.frame_sums[:, 1:-1, SPEECH_INDEX], context_sums)
    if embeddings.shape[1] * GROUP_SECONDS < MIN_SPLIT_SECONDS:
        return SegmentBatch(embeddings, speech_seconds, torch.full_like(speech_seconds[:, 0], math.inf))
    margins, _ = compute_split_margins(embeddings, speech_seconds, encoder.similarity_thresholds)
    return SegmentBatch(embeddings, speech_seconds, margins.amin(1))

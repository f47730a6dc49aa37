"""Tests of whether embeddings come from one speaker or from several.

Little speech gives a noisy embedding, which lowers cosine similarities. The tests therefore add an allowance
proportional to u = 1 / s1 + 1 / s2, where s1 and s2 are the seconds of speech on the two sides. They are
clipped, since beyond some duration more speech does not help: one speaker's manner also varies.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from voicelex.encoders.features import ClipFeatures, Segments, SpeakerSimilarityThresholds
from voicelex.encoders.measures import RECORDING_MEASURE_NAMES

OVERLAP_THRESHOLD = 0.25  # fraction of the speech
_OVERLAP_INDEX = RECORDING_MEASURE_NAMES.index("overlap")

# These constants were chosen on training speakers' calls, found speech, clinical recordings and mixtures.
_MIN_BRIEF_OVERLAP_SECONDS = 0.55
_MIN_BRIEF_OVERLAP_FRACTION = 0.07
_SPLIT_SECONDS_BOUNDS = (1.1, 20.0)  # of s1 and s2
_SPLIT_ALLOWANCE_SECONDS = 0.6
_COHERENCE_WEIGHT = 0.7
_REFERENCE_COHERENCE = 0.6  # only shifts the margins, so that earlier encoders' thresholds still apply
_TYPICAL_COHERENCE = 0.75  # of one speaker's frame groups
_RUN_LENGTHS = (2, 4, 8)  # in segments
_MIN_SEGMENT_SECONDS = 0.1
# The smaller side of a split needs this fraction of the speech, but within these bounds in seconds.
_MIN_SIDE_FRACTION = 0.04
_MIN_SIDE_SECONDS_BOUNDS = (0.55, 10.0)
MIN_SPLIT_SECONDS = 2.4  # less speech is never split

_MAX_GROUP_SECONDS = 0.5  # a segment with more speech is an average of several frame groups
_MAX_SEGMENT_COUNT = 128  # more than a window has; a longer recording is summarized
_BLOCK_SEGMENTS = 16  # about 5 s
_OUTLIER_BLOCK_COUNT = 16
_POWER_ITERATION_EXPONENT = 16  # applied twice; a higher power could underflow before it is normalized


class Split(NamedTuple):
    """A division of segments into two sides.

    Attributes:
        margin: The result of `compute_split_margins`. It is negative if the sides have different speakers.
        side_sums: Each side's speech-weighted sum of embeddings, of shape (2, embedding_dim).
    """

    margin: float
    side_sums: np.ndarray


def has_multiple_speakers(features: ClipFeatures) -> bool:
    """Return whether several speakers talk in a clip, either simultaneously or in turn."""
    overlap_fraction = features.recording[_OVERLAP_INDEX]
    if overlap_fraction > OVERLAP_THRESHOLD:
        return True
    if features.segments is None:
        return False  # A diarized speaker remains one speaker, although another may talk over a few words.
    has_overlap = has_brief_overlap(overlap_fraction, features.speech_seconds)
    return has_overlap or segments_have_multiple_speakers(features.segments)


def has_brief_overlap(overlap_fraction: float, speech_seconds: float) -> bool:
    """Return whether a second voice overlaps the speech for about a word or more."""
    overlap_seconds = overlap_fraction * speech_seconds
    return bool(
        overlap_fraction > _MIN_BRIEF_OVERLAP_FRACTION and overlap_seconds > _MIN_BRIEF_OVERLAP_SECONDS
    )


def segments_have_multiple_speakers(segments: Segments) -> bool:
    """Return whether the segments split into two sides that are too dissimilar to be one speaker."""
    return compute_min_split_margin(segments) < 0


def compute_min_split_margin(segments: Segments) -> float:
    """Return the lowest margin of any split of one recording's segments."""
    if segments.split_margin is not None:
        return segments.split_margin
    return find_best_split(segments).margin


def find_best_split(segments: Segments) -> Split:
    """Return the split with the lowest margin, for any number of segments.

    A long recording is tested as an even sample of its segments, which reveals speakers who alternate, and
    as blocks of consecutive segments, which reveal a speaker who appears once.
    """
    if len(segments.speech_seconds) <= _MAX_SEGMENT_COUNT:
        return _find_best_split_exhaustively(segments)
    summaries = (_sample_segments(segments), _sample_blocks(segments))
    return min(map(_find_best_split_exhaustively, summaries), key=lambda split: split.margin)


def compute_split_margins(
    embeddings: Tensor, speech_seconds: Tensor, thresholds: SpeakerSimilarityThresholds
) -> tuple[Tensor, Tensor]:
    """Score the candidate splits of each row's segments, without synchronizing a GPU with the host.

    The candidates are every cut along the first principal component, and every short run of consecutive
    segments against the rest. For the sides' speech-weighted mean embeddings m1 and m2, a split's margin is

        cos(m1, m2) + 0.6 u - 0.7 (|m1| + |m2| - 1.2) - thresholds.single_speaker.

    The length |m| is a side's coherence. It is low for an expressive speaker, whose speech has dissimilar
    parts without any second speaker. The margin is infinite if either side has too little speech.

    Args:
        embeddings: Unit vectors of shape (batch, segments, embedding_dim), in order of time.
        speech_seconds: The speech in each segment, of shape (batch, segments), and 0 for padding.
        thresholds: The thresholds of the encoder.

    Returns:
        Margins of shape (batch, splits), and each side's weights, of shape (2, batch, splits, segments).
    """
    weights = torch.threshold(speech_seconds, _MIN_SEGMENT_SECONDS, 0.0)[:, None]
    scores = _compute_principal_scores(embeddings, weights.sign())
    # Cut i puts the segments that score no higher than segment i on the first side.
    is_below_cut = scores <= scores.mT
    run_masks = _create_run_masks(embeddings.shape[1], embeddings.device).expand(-1, len(embeddings), -1, -1)
    side_weights = weights * torch.cat([torch.stack([is_below_cut, ~is_below_cut]), run_masks], dim=2)
    # Inner products of the sides' sums follow from those of the segments, which are fewer than dimensions.
    side_products = side_weights @ (embeddings @ embeddings.mT)
    norms = torch.linalg.vecdot(side_products, side_weights).sqrt()
    similarities = torch.linalg.vecdot(side_products[0], side_weights[1]) / norms.prod(0)

    side_seconds = side_weights.sum(3)
    allowances = _SPLIT_ALLOWANCE_SECONDS / side_seconds.clamp(*_SPLIT_SECONDS_BOUNDS)
    side_terms = allowances.addcdiv(norms, side_seconds, value=-_COHERENCE_WEIGHT)
    threshold = thresholds.single_speaker - 2 * _COHERENCE_WEIGHT * _REFERENCE_COHERENCE
    margins = similarities + side_terms.sum(0) - threshold
    total_seconds = weights.sum(2)
    min_side_seconds = (_MIN_SIDE_FRACTION * total_seconds).clamp(*_MIN_SIDE_SECONDS_BOUNDS)
    is_too_short = (side_seconds.amin(0) < min_side_seconds) | (total_seconds < MIN_SPLIT_SECONDS)
    return margins.masked_fill(is_too_short, math.inf), side_weights


def _find_best_split_exhaustively(segments: Segments) -> Split:
    # An average of groups was scaled to unit length, which would overstate its coherence.
    lengths = np.where(segments.speech_seconds > _MAX_GROUP_SECONDS, _TYPICAL_COHERENCE, 1)
    embeddings = torch.tensor(segments.embeddings * lengths[:, None], dtype=torch.float32, device="cpu")
    speech_seconds = torch.tensor(segments.speech_seconds, dtype=torch.float32, device="cpu")
    with torch.autocast("cpu", enabled=False):
        margins, side_weights = compute_split_margins(
            embeddings[None], speech_seconds[None], segments.thresholds
        )
        margin, index = margins[0].min(0)
        return Split(margin.item(), (side_weights[:, 0, index] @ embeddings).numpy())


def _sample_segments(segments: Segments) -> Segments:
    """Select an even sample of the segments that have the most speech."""
    speech_count = np.count_nonzero(segments.speech_seconds > _MIN_SEGMENT_SECONDS)
    candidates = np.sort(np.argsort(-segments.speech_seconds)[: max(speech_count, _MAX_SEGMENT_COUNT)])
    indices = candidates[_select_evenly(len(candidates), _MAX_SEGMENT_COUNT)]
    return Segments(segments.embeddings[indices], segments.speech_seconds[indices], segments.thresholds)


def _sample_blocks(segments: Segments) -> Segments:
    """Average blocks of consecutive segments, and select the least typical ones and an even sample."""
    starts = np.arange(0, len(segments.speech_seconds), _BLOCK_SEGMENTS)
    block_sums = np.add.reduceat(segments.embeddings * segments.speech_seconds[:, None], starts)
    block_seconds = np.add.reduceat(segments.speech_seconds, starts)
    embeddings = block_sums / np.linalg.norm(block_sums, axis=1, keepdims=True).clip(1e-12)
    typicality = np.where(block_seconds > 1, embeddings @ block_sums.sum(axis=0), np.inf)
    outlier_indices = np.argsort(typicality)[:_OUTLIER_BLOCK_COUNT]
    even_indices = _select_evenly(len(starts), _MAX_SEGMENT_COUNT - _OUTLIER_BLOCK_COUNT)
    indices = np.union1d(outlier_indices, even_indices)
    return Segments(embeddings[indices], block_seconds[indices], segments.thresholds)


def _select_evenly(count: int, max_count: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(int)


@lru_cache(maxsize=_MAX_SEGMENT_COUNT)
def _create_run_masks(segment_count: int, device: torch.device) -> Tensor:
    """Return the two sides of every run, as booleans of shape (2, 1, runs, segment_count).

    A segment's embedding includes its neighbors' audio, so those next to the run are on neither side.
    """
    indices = torch.arange(segment_count, device=device)
    offsets = indices - indices[:, None]
    is_inside = torch.cat([(offsets >= 0) & (offsets < length) for length in _RUN_LENGTHS])
    is_outside = torch.cat([(offsets < -1) | (offsets > length) for length in _RUN_LENGTHS])
    return torch.stack([is_inside, is_outside])[:, None]


def _compute_principal_scores(embeddings: Tensor, mask: Tensor) -> Tensor:
    """Return a multiple of each segment's score on the first principal component of its row.

    A high power of the centered Gram matrix is proportional to v vᵀ, where v holds the scores. Unlike an
    eigensolver, that does not synchronize a GPU with the host.

    Args:
        embeddings: Shape (batch, segments, embedding_dim).
        mask: 1 for the segments to analyze and 0 for the others, of shape (batch, 1, segments). The result
            has the same shape.
    """
    mean = mask @ embeddings / mask.sum(2, keepdim=True).clamp_min(1)
    centered = (embeddings - mean) * mask.mT
    gram = centered @ centered.mT
    for _ in range(2):
        norms = torch.linalg.vector_norm(gram, dim=(1, 2), keepdim=True).clamp_min(1e-30)
        gram = torch.linalg.matrix_power(gram / norms, _POWER_ITERATION_EXPONENT)
    largest_rows = gram.diagonal(dim1=1, dim2=2).argmax(1)
    return gram.take_along_dim(largest_rows[:, None, None], dim=1)

"""Infer speaker identities for a corpus by clustering its clips' embeddings."""

from collections.abc import Iterable
from itertools import batched
from typing import NamedTuple

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from voicelex.corpus.annotation.rows import Row
from voicelex.encoders.features import SpeakerSimilarityThresholds

_CLUSTERING_BATCH_SIZE = 4_000
# Lowers the merge threshold for short clips. A much larger value merges a corpus of them into one speaker.
_ALLOWANCE_SECONDS = 0.21
_SATURATION_SECONDS = 7.0  # more speech does not help, because one speaker's manner also varies


class _ClipEmbedding(NamedTuple):
    embedding: np.ndarray
    speech_seconds: float


def infer_speakers(rows: Iterable[Row], thresholds: SpeakerSimilarityThresholds) -> list[str | None]:
    """Assign a speaker name to each annotation row.

    Each batch of clips is clustered by average linkage. Each cluster then joins the most similar speaker
    from the previous batches, or becomes a new speaker if none is similar enough. Embeddings are therefore
    held only for one batch and for the speakers.

    Args:
        rows: Clip rows that include `embedding`.
        thresholds: The similarity thresholds of the encoder that computed the embeddings.

    Returns:
        "speaker_1", "speaker_2" and so on, numbered by first appearance. An error row or a multi-speaker
        clip gets None.
    """
    registry = _SpeakerRegistry(thresholds)
    names: list[str | None] = []
    for batch in batched(map(_extract_embedding, rows), _CLUSTERING_BATCH_SIZE, strict=False):
        speaker_indices = iter(registry.assign_clips([clip for clip in batch if clip is not None]))
        for clip in batch:
            names.append(None if clip is None else f"speaker_{next(speaker_indices) + 1}")
    return names


class _SpeakerRegistry:
    """The speakers found so far. Each is the sum of its clips' embeddings, weighted by speech seconds."""

    def __init__(self, thresholds: SpeakerSimilarityThresholds) -> None:
        self._thresholds = thresholds
        self._speaker_sums: np.ndarray | None = None  # (speakers, embedding_dim)

    def assign_clips(self, clips: list[_ClipEmbedding]) -> list[int]:
        """Add a batch of clips, and return each clip's speaker index."""
        if not clips:
            return []
        embeddings = np.array([clip.embedding for clip in clips], np.float32)
        speech_seconds = np.array([clip.speech_seconds for clip in clips], np.float32)
        cluster_indices = _cluster_embeddings(embeddings, speech_seconds, self._thresholds)
        cluster_sums = np.zeros((cluster_indices.max() + 1, embeddings.shape[1]), np.float32)
        np.add.at(cluster_sums, cluster_indices, embeddings * speech_seconds[:, None])

        if self._speaker_sums is None:
            self._speaker_sums = cluster_sums
            return cluster_indices.tolist()
        speaker_indices = _match_clusters(cluster_sums, self._speaker_sums, self._thresholds)
        new_speaker_count = max(0, speaker_indices.max() + 1 - len(self._speaker_sums))
        self._speaker_sums = np.pad(self._speaker_sums, [(0, new_speaker_count), (0, 0)])
        np.add.at(self._speaker_sums, speaker_indices, cluster_sums)
        return speaker_indices[cluster_indices].tolist()


def _extract_embedding(row: Row) -> _ClipEmbedding | None:
    if "error" in row or row["several_speakers"]:
        return None
    return _ClipEmbedding(np.array(row["embedding"], np.float32), row["speech_seconds"])


def _cluster_embeddings(
    embeddings: np.ndarray, speech_seconds: np.ndarray, thresholds: SpeakerSimilarityThresholds
) -> np.ndarray:
    """Return each clip's cluster index, numbered from 0 by first appearance.

    Two clusters merge while the mean merge margin between their clips is at least 0.
    """
    if len(embeddings) < 2:
        return np.zeros(len(embeddings), dtype=int)
    margins = _compute_merge_margins(
        thresholds, embeddings @ embeddings.T, speech_seconds[:, None], speech_seconds
    )
    # Linkage requires non-negative distances. A margin of 0 maps to the distance `max_margin`.
    max_margin = margins.max()
    linkage = hierarchy.average(max_margin - squareform(margins, checks=False))
    labels = hierarchy.fcluster(linkage, max_margin, "distance")
    _, first_indices, label_indices = np.unique(labels, return_index=True, return_inverse=True)
    appearance_ranks = np.argsort(np.argsort(first_indices))
    return appearance_ranks[label_indices]


def _match_clusters(
    cluster_sums: np.ndarray, speaker_sums: np.ndarray, thresholds: SpeakerSimilarityThresholds
) -> np.ndarray:
    """Return each cluster's speaker index. Indices from `len(speaker_sums)` upward are new speakers."""
    # The embeddings have unit length, so the norm of a weighted sum approximates its speech seconds.
    speaker_norms = np.linalg.norm(speaker_sums, axis=1)
    cluster_norms = np.linalg.norm(cluster_sums, axis=1)[:, None]
    similarities = cluster_sums @ speaker_sums.T / speaker_norms / cluster_norms
    margins = _compute_merge_margins(thresholds, similarities, cluster_norms, speaker_norms)
    speaker_indices = margins.argmax(axis=1)
    is_new_speaker = margins.max(axis=1) < 0
    speaker_indices[is_new_speaker] = len(speaker_sums) + np.arange(np.count_nonzero(is_new_speaker))
    return speaker_indices


def _compute_merge_margins(
    thresholds: SpeakerSimilarityThresholds,
    similarities: np.ndarray,
    first_seconds: np.ndarray,
    second_seconds: np.ndarray,
) -> np.ndarray:
    """Return similarities + allowance * (1 / s1 + 1 / s2 - 2 / S) - thresholds.merge for pairs of clusters.

    A pair with a margin of 0 or more is one speaker. Little speech gives a noisy embedding, and so a lower
    similarity. The seconds s1 and s2 are clipped to [1, S], where S is `_SATURATION_SECONDS`.

    Args:
        thresholds: The thresholds of the encoder.
        similarities: The cosine similarity of each pair's mean embeddings.
        first_seconds: The speech in each pair's first cluster, broadcastable with `similarities`.
        second_seconds: The same for the second cluster.
    """
    first_uncertainty = 1 / np.clip(first_seconds, 1, _SATURATION_SECONDS)
    second_uncertainty = 1 / np.clip(second_seconds, 1, _SATURATION_SECONDS)
    excess_uncertainty = first_uncertainty + second_uncertainty - 2 / _SATURATION_SECONDS
    return similarities + _ALLOWANCE_SECONDS * excess_uncertainty - thresholds.merge

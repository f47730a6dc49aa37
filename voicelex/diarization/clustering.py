"""Assignment of consecutive frame groups to speakers, by divisive clustering of their embeddings."""

import math
from typing import NamedTuple, Self

import numpy as np

from voicelex.diarization.detection import find_best_split
from voicelex.encoders.features import Segments, SpeakerSimilarityThresholds

MAX_SPEAKER_COUNT = 20

# These constants were chosen on training speakers' calls and synthetic conversations.
_MIN_SPEAKER_SECONDS = 1.5  # of speech, for a speaker beyond the required number
# The costs of a speaker change, in cosine similarity times seconds.
_CHANGE_COST_IN_SPEECH = 0.07
_CHANGE_COST_IN_PAUSE = 0.03
_UNINFORMATIVE_WEIGHT = 0.05  # of a sustained vowel in a centroid
_REFINEMENT_ITERATIONS = 2
# Several seconds of different words are seldom this coherent, but a few words that are looped are.
_MAX_SPEAKER_COHERENCE = 0.8
# The terms of `_compute_pair_margins`.
_ALLOWANCE_SECONDS = 1.5
_SATURATION_SECONDS = 7.0
_COHERENCE_WEIGHT = 0.55
_CLUSTER_OFFSET = 0.165


class SpeechGroups(NamedTuple):
    """The frame groups of a recording that contain speech, in order of time.

    Attributes:
        indices: The position of each group in the recording, of shape (groups,).
        embeddings: Unit vectors of shape (groups, embedding_dim).
        speech_seconds: Shape (groups,).
        informative_seconds: The result of `compute_informative_seconds`, of shape (groups,).
    """

    indices: np.ndarray
    embeddings: np.ndarray
    speech_seconds: np.ndarray
    informative_seconds: np.ndarray

    def select_rows(self, rows: np.ndarray) -> Self:
        """Return the groups that an array of indices or booleans selects."""
        return type(self)(*(field[rows] for field in self))


class _Clusters(NamedTuple):
    """Statistics of each cluster.

    Attributes:
        centroids: The weighted mean embeddings, scaled to unit length.
        coherences: The lengths of those means before scaling.
        seconds: The informative speech.
    """

    centroids: np.ndarray
    coherences: np.ndarray
    seconds: np.ndarray


class _Bisection(NamedTuple):
    """A cluster's division in two.

    Attributes:
        is_too_short: Whether a part has too little distinct speech to be a speaker.
        margin: The merge margin of the two parts.
        second_part: A boolean for each group of the cluster.
    """

    is_too_short: bool
    margin: float
    second_part: np.ndarray


def assign_speakers(
    groups: SpeechGroups,
    thresholds: SpeakerSimilarityThresholds,
    *,
    min_count: int = 1,
    max_count: int = MAX_SPEAKER_COUNT,
) -> np.ndarray:
    """Cluster groups by speaker.

    Starting from one cluster, each iteration bisects the cluster whose two parts are least similar, and then
    reassigns all groups with a cost on every speaker change. It stops when the parts pass for one speaker.

    Args:
        groups: The speech to cluster.
        thresholds: The thresholds of the encoder.
        min_count: The number of speakers to return even if they sound alike, given as many groups.
        max_count: The largest number of speakers to return.

    Returns:
        Zero-based speaker labels of shape (groups,), numbered in order of first appearance.
    """
    labels = np.zeros(len(groups.indices), dtype=int)
    for cluster_count in range(1, min(max_count, len(labels))):
        bisections = {
            label: _bisect_cluster(groups.select_rows(labels == label), thresholds)
            for label in np.flatnonzero(np.bincount(labels) > 1)
        }
        label, bisection = min(bisections.items(), key=lambda item: (item[1].is_too_short, item[1].margin))
        if cluster_count >= min_count and (bisection.is_too_short or bisection.margin >= 0):
            break
        labels[np.flatnonzero(labels == label)[bisection.second_part]] = cluster_count
        if cluster_count > 1:
            labels = _refine_labels(groups, labels)
    return _renumber_by_first_appearance(_merge_similar_clusters(groups, labels, thresholds, min_count))


def _bisect_cluster(groups: SpeechGroups, thresholds: SpeakerSimilarityThresholds) -> _Bisection:
    """Divide at least two groups into two non-empty parts."""
    split = find_best_split(Segments(groups.embeddings, groups.informative_seconds, thresholds))
    labels = np.argmax(groups.embeddings @ _normalize_rows(split.side_sums).T, axis=1)
    if math.isinf(split.margin) or labels.min() == labels.max():
        # There is too little informative speech to propose a split, so start from the two halves.
        labels = 2 * np.arange(len(labels)) // len(labels)
    labels = _refine_labels(groups, labels)
    clusters = _summarize_clusters(groups, labels)
    is_too_short = (clusters.seconds < _MIN_SPEAKER_SECONDS) | (clusters.coherences > _MAX_SPEAKER_COHERENCE)
    return _Bisection(
        is_too_short=bool(is_too_short.any()),
        margin=float(_compute_pair_margins(clusters, thresholds)[0, 1]),
        second_part=labels == 1,
    )


def _merge_similar_clusters(
    groups: SpeechGroups, labels: np.ndarray, thresholds: SpeakerSimilarityThresholds, min_count: int
) -> np.ndarray:
    """Merge clusters that pass for one speaker, as when an early bisection divided a speaker's groups."""
    while labels.max() >= min_count:
        margins = _compute_pair_margins(_summarize_clusters(groups, labels), thresholds)
        if margins.max() < 0:
            break
        first, second = np.unravel_index(margins.argmax(), margins.shape)
        _, merged_labels = np.unique(np.where(labels == second, first, labels), return_inverse=True)
        labels = _refine_labels(groups, merged_labels)
    return labels


def _refine_labels(groups: SpeechGroups, labels: np.ndarray) -> np.ndarray:
    """Alternate between computing centroids and reassigning the groups, while no cluster becomes empty."""
    is_after_pause = np.diff(groups.indices) > 1
    change_costs = np.where(is_after_pause, _CHANGE_COST_IN_PAUSE, _CHANGE_COST_IN_SPEECH)
    for _ in range(_REFINEMENT_ITERATIONS):
        centroids = _summarize_clusters(groups, labels).centroids
        scores = groups.embeddings @ centroids.T * groups.speech_seconds[:, None]
        new_labels = _find_viterbi_path(scores, change_costs)
        if len(np.unique(new_labels)) < len(centroids) or np.array_equal(new_labels, labels):
            break
        labels = new_labels
    return labels


def _summarize_clusters(groups: SpeechGroups, labels: np.ndarray) -> _Clusters:
    membership = labels == np.arange(labels.max() + 1)[:, None]
    weights = groups.informative_seconds + _UNINFORMATIVE_WEIGHT * groups.speech_seconds
    means = (membership * weights) @ groups.embeddings / (membership @ weights)[:, None]
    return _Clusters(
        centroids=_normalize_rows(means),
        coherences=np.linalg.norm(means, axis=1),
        seconds=membership @ groups.informative_seconds,
    )


def _compute_pair_margins(clusters: _Clusters, thresholds: SpeakerSimilarityThresholds) -> np.ndarray:
    """Return the merge margin of each pair of clusters above the diagonal, and -inf elsewhere.

    A pair with a margin of 0 or more is one speaker. The margin has the form of `compute_split_margins`, but
    it leans further toward one speaker, because a recording with several has more clusters to test.
    """
    allowances = _ALLOWANCE_SECONDS / clusters.seconds.clip(1, _SATURATION_SECONDS)
    cluster_terms = allowances - _COHERENCE_WEIGHT * clusters.coherences + _CLUSTER_OFFSET
    similarities = clusters.centroids @ clusters.centroids.T
    margins = similarities + cluster_terms[:, None] + cluster_terms - thresholds.single_speaker
    return np.where(np.tri(len(margins), dtype=bool), -np.inf, margins)


def _find_viterbi_path(scores: np.ndarray, change_costs: np.ndarray) -> np.ndarray:
    """Return the labels z that maximize sum_t scores[t, z_t] - sum_t change_costs[t] [z_t != z_(t+1)].

    Args:
        scores: The score of each assignment, of shape (groups, speakers).
        change_costs: Shape (groups - 1,).
    """
    # For rows of a few speakers, lists are several times as fast as arrays.
    path_scores = scores.tolist()
    switch_scores = []
    for index, cost in enumerate(change_costs.tolist()):
        switch_score = max(path_scores[index]) - cost
        switch_scores.append(switch_score)
        path_scores[index + 1] = [
            score + max(stay_score, switch_score)
            for score, stay_score in zip(path_scores[index + 1], path_scores[index], strict=True)
        ]
    labels = np.argmax(path_scores, axis=1).tolist()
    for index in reversed(range(len(switch_scores))):
        next_speaker = labels[index + 1]
        if path_scores[index][next_speaker] >= switch_scores[index]:
            labels[index] = next_speaker
    return np.array(labels)


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)


def _renumber_by_first_appearance(labels: np.ndarray) -> np.ndarray:
    _, first_indices = np.unique(labels, return_index=True)
    ranks = np.argsort(np.argsort(first_indices))
    return ranks[labels]

"""Clustering and detection on synthetic embeddings, for recordings that are too long to encode in a test."""

from itertools import product

import numpy as np
import pytest

from voicelex.diarization.clustering import SpeechGroups, _find_viterbi_path, assign_speakers
from voicelex.diarization.detection import segments_have_multiple_speakers
from voicelex.encoders.compact.model import DEFAULT_SIMILARITY_THRESHOLDS, EMBEDDING_DIM
from voicelex.encoders.features import Segments

GROUP_SPEECH_SECONDS = 0.3
HOST_GROUP_COUNT = 80  # 25 s
HOUR_GROUP_COUNT = 11_250


def create_groups(labels, *, sessions=None):
    """Give each speaker a random voice. Two `sessions` of one speaker have a similarity of about 0.6."""
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(labels.max() + 1, EMBEDDING_DIM))[labels]
    if sessions is not None:
        embeddings += 0.8 * rng.normal(size=(sessions.max() + 1, EMBEDDING_DIM))[sessions]
    embeddings += rng.normal(size=embeddings.shape)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    seconds = np.full(len(labels), GROUP_SPEECH_SECONDS)
    return SpeechGroups(np.arange(len(labels)), embeddings, seconds, seconds)


def create_turn_labels(speaker_count, group_count):
    return np.arange(group_count) // 12 % speaker_count


@pytest.mark.parametrize("speaker_count", [1, 2, 3, 6])
def test_assign_speakers_estimates_speaker_count(speaker_count):
    expected = create_turn_labels(speaker_count, 60 * speaker_count)
    actual = assign_speakers(create_groups(expected), DEFAULT_SIMILARITY_THRESHOLDS)
    assert actual.tolist() == expected.tolist()


@pytest.mark.parametrize("count_bounds", [{}, {"min_count": 3, "max_count": 3}])
def test_assign_speakers_keeps_brief_host_of_an_hour(count_bounds):
    expected = np.concatenate([np.zeros(HOST_GROUP_COUNT, int), 1 + create_turn_labels(2, HOUR_GROUP_COUNT)])
    actual = assign_speakers(create_groups(expected), DEFAULT_SIMILARITY_THRESHOLDS, **count_bounds)
    assert actual.tolist() == expected.tolist()


def test_assign_speakers_does_not_split_sessions_of_long_conversation():
    expected = create_turn_labels(2, 480)
    groups = create_groups(expected, sessions=create_turn_labels(4, 480))
    assert assign_speakers(groups, DEFAULT_SIMILARITY_THRESHOLDS).tolist() == expected.tolist()


@pytest.mark.parametrize(("group_count", "expected_count"), [(1, 1), (2, 2), (40, 3)])
def test_assign_speakers_meets_min_count_without_informative_speech(group_count, expected_count):
    groups = create_groups(np.zeros(group_count, int))._replace(informative_seconds=np.zeros(group_count))
    labels = assign_speakers(groups, DEFAULT_SIMILARITY_THRESHOLDS, min_count=3, max_count=3)
    assert len(np.unique(labels)) == expected_count


@pytest.mark.parametrize(("host_group_count", "expected"), [(0, False), (HOST_GROUP_COUNT, True)])
def test_detection_finds_brief_host_of_an_hour(host_group_count, expected):
    groups = create_groups(np.insert(np.zeros(HOUR_GROUP_COUNT, int), 5_003, [1] * host_group_count))
    segments = Segments(groups.embeddings, groups.informative_seconds, DEFAULT_SIMILARITY_THRESHOLDS)
    assert segments_have_multiple_speakers(segments) == expected


@pytest.mark.parametrize("seed", range(5))
def test_find_viterbi_path_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    scores = rng.random((6, 3))
    change_costs = rng.random(5) / 2

    def score_path(labels):
        return scores[np.arange(6), labels].sum() - change_costs @ (np.diff(labels) != 0)

    expected = max(product(range(3), repeat=6), key=score_path)
    assert tuple(_find_viterbi_path(scores, change_costs)) == expected

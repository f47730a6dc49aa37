"""Each speaker's features in a clip with several speakers."""

import numpy as np
import pytest
import torch

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.diarization.detection import _compute_principal_scores, compute_min_split_margin
from voicelex.diarization.groups import GroupSums
from voicelex.diarization.speakers import GroupSample
from voicelex.encoders.compact.network import POOLED_DIM
from voicelex.predictor import get_engine


def encode_clips(predictor, *clips):
    return list(get_engine(predictor).encode_or_raise(clips, sample_rate=SAMPLE_RATE))


@pytest.fixture(scope="module")
def references(predictor, woman_samples, man_samples):
    """The features of the woman and of the man, each alone."""
    return encode_clips(predictor, woman_samples, man_samples)


def identify_speakers(features, references):
    """Return the index of the reference that is nearest to each of the clip's speakers."""
    embeddings = np.array([reference.embedding for reference in references])
    return [int((embeddings @ speaker.embedding).argmax()) for speaker in features.speakers]


def test_speakers_is_empty_for_one_speaker(references):
    assert [features.speakers for features in references] == [(), ()]


@pytest.mark.parametrize(("fraction", "expected"), [(0, [1, 0]), (0.5, [0, 1]), (1, [0, 1])])
def test_speakers_separates_two_seconds_of_another_voice(
    predictor, woman_samples, man_samples, references, fraction, expected
):
    clip = np.insert(woman_samples, round(fraction * len(woman_samples)), man_samples[16_000:48_000])
    (features,) = encode_clips(predictor, clip)
    assert identify_speakers(features, references) == expected
    speech_seconds = sum(speaker.speech_seconds for speaker in features.speakers)
    assert speech_seconds == pytest.approx(features.speech_seconds, rel=0.05)


def test_speakers_separates_voices_in_different_windows(predictor, woman_samples, man_samples, references):
    clip = np.concatenate(
        [np.resize(woman_samples, 30 * SAMPLE_RATE), np.resize(man_samples, 11 * SAMPLE_RATE)]
    )
    assert identify_speakers(encode_clips(predictor, clip)[0], references) == [0, 1]


def test_split_margin_in_padded_batch_matches_clip_alone(predictor, woman_samples, man_samples):
    clip = np.concatenate([woman_samples[:50_000], man_samples[:50_000]])
    for features in encode_clips(predictor, clip, clip[:-20_000], clip[:-15_000]):
        expected = compute_min_split_margin(features.segments._replace(split_margin=None))
        assert features.segments.split_margin == pytest.approx(expected, abs=1e-3)


def test_short_clip_is_not_split_in_a_batch_with_longer_ones(predictor, woman_samples, man_samples):
    clip = np.concatenate([woman_samples[16_000:33_000], man_samples[16_000:33_000]])
    features, _ = encode_clips(predictor, clip, woman_samples[:48_000])
    assert features.segments.split_margin == np.inf


def test_compute_principal_scores_matches_svd():
    embeddings = np.random.default_rng(0).standard_normal((20, 192), dtype=np.float32)
    expected = np.linalg.svd(embeddings - embeddings.mean(axis=0))[0][:, 0]
    actual = _compute_principal_scores(torch.from_numpy(embeddings)[None], torch.ones(1, 1, 20))[0, 0]
    assert abs(np.corrcoef(actual.numpy(), expected)[0, 1]) > 0.999


def test_group_sample_of_an_hour_is_bounded_and_uniform():
    sample = GroupSample()
    for position in reversed(range(120)):
        group_indices = 94 * position + np.arange(94, dtype=np.float32)[:, None]
        sample.add_window(position, GroupSums(group_indices, np.zeros((94, POOLED_DIM), np.float32)))
    groups, _ = sample.to_arrays()
    assert 192 <= len(groups.frame_sums) <= 384
    assert groups.frame_sums[:, 0].tolist() == list(range(0, 94 * 120, sample.stride))

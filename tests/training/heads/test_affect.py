"""Fitting of the affect axes, on synthetic embeddings whose dimensions determine the labels."""

import numpy as np
import pytest

from voicelex.datasets.corpora.voicenet import (
    VOICENET_EMOTIONS,
    VOICENET_WORDS,
    get_model_score_label,
    get_vote_label,
)
from voicelex.datasets.examples import Examples
from voicelex.datasets.labels import Dataset, Label, LabeledSpeaker, get_word_label
from voicelex.datasets.sources import HELD_OUT_FOLD, split_source_folds
from voicelex.encoders.features import ClipFeatures
from voicelex.evaluation.clip_scores import create_scorer
from voicelex.heads.axes_head import AxesHead
from voicelex.heads.outputs import EMOTIONS
from voicelex.training.heads.affect import AFFECT_AXES, add_affect_axes, fit_affect_axes
from voicelex.training.heads.fit import fit_head

EMBEDDING_DIM = 13
# The first dimensions determine `AFFECT_AXES`, and the next ones `EMOTIONS`.
VALENCE_DIM = AFFECT_AXES.index("valence")
HUMOR_DIM = AFFECT_AXES.index("humorous")
# The model's scores for this word follow the audio, but the votes are noise.
UNCONFIRMED_WORD = "doubtful"


def create_dataset(corpus, speaker_count, create_labels, rng):
    """Return speakers with one clip each, whose labels by axis are `create_labels(embedding)`."""
    speakers = []
    labels = []
    for index, embedding in enumerate(rng.normal(size=(speaker_count, EMBEDDING_DIM))):
        clip_features = {0: ClipFeatures(embedding.astype(np.float32))}
        speakers.append(LabeledSpeaker(corpus, str(index), (), clip_features=clip_features))
        for axis, value in create_labels(embedding).items():
            labels.append(Label(corpus=corpus, speaker=str(index), clip_index=0, axis=axis, value=value))
    return Dataset(speakers, labels, words=("calm",) if corpus == "acted" else ())


def create_acted_labels(embedding):
    votes = np.exp(embedding[len(AFFECT_AXES) : -1])
    labels = dict(zip(EMOTIONS, votes / votes.sum(), strict=True))
    return labels | {get_word_label("calm"): float(embedding[-1] > 0)}


@pytest.fixture(scope="module")
def base_examples():
    return Examples(create_dataset("acted", 150, create_acted_labels, np.random.default_rng(0)))


@pytest.fixture(scope="module")
def base_head(base_examples):
    return fit_head(base_examples.dataset).head


@pytest.fixture(scope="module")
def voicenet():
    rng = np.random.default_rng(1)

    def create_labels(embedding):
        signals = dict.fromkeys(VOICENET_WORDS, embedding[VALENCE_DIM] - embedding[HUMOR_DIM])
        signals |= dict(zip(AFFECT_AXES, embedding, strict=False))
        labels = {
            get_model_score_label(word): signal + 0.2 * rng.normal() for word, signal in signals.items()
        }
        signals[UNCONFIRMED_WORD] = 0
        for word in VOICENET_EMOTIONS.values():
            labels[get_vote_label(word)] = signals[word] + 2 * rng.normal()
        return labels

    return create_dataset("found", 240, create_labels, rng)


@pytest.fixture(scope="module")
def head(base_head, base_examples, voicenet):
    return add_affect_axes(base_head, base_examples, voicenet)


def test_add_affect_axes_preserves_base_vectors(head, base_head, base_examples):
    vectors = head.predict(base_examples.clip_features).vectors
    expected = base_head.predict(base_examples.clip_features).vectors
    assert head.axes == (*base_head.axes, *AFFECT_AXES)
    np.testing.assert_allclose(vectors[:, : len(base_head.axes)], expected, atol=1e-5)


def test_composite_axis_recovers_planted_weights(head):
    (proud,) = [axis for axis in head.composite_axes if axis.name == "proud"]
    expected = dict.fromkeys(proud.weights, 0) | {"valence": 0.7, "humorous": -0.7}
    assert proud.weights == pytest.approx(expected, abs=0.15)


def test_reliability_follows_votes_not_model_scores(head):
    vocabulary = create_scorer(head).get_vocabulary(["proud", "longing", UNCONFIRMED_WORD])
    # The votes have noise of variance 4, beside signals of variance 2, 1 and 0.
    expected = [(2 / 6) ** 0.5, (1 / 5) ** 0.5, 0]
    assert list(vocabulary.reported_reliabilities.values()) == pytest.approx(expected, abs=0.15)
    assert vocabulary.reliabilities == pytest.approx(expected, abs=0.2)


def test_add_affect_axes_excludes_held_out_fold_from_fit(head, base_head, base_examples, voicenet):
    training = voicenet.exclude_speakers(split_source_folds(voicenet.speakers)[HELD_OUT_FOLD])
    expected = fit_affect_axes(base_head, base_examples, training)
    np.testing.assert_array_equal(head.probes[-1].weights, expected.probes[-1].weights)


def test_composite_axes_survive_serialization(head):
    assert AxesHead.from_state(*head.to_state()).composite_axes == head.composite_axes

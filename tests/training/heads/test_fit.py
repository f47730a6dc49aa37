from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from voicelex.datasets.labels import Dataset, Label, LabeledSpeaker, get_word_label
from voicelex.encoders.features import ClipFeatures
from voicelex.evaluation.cross_validation import fit_folds, score_folds
from voicelex.evaluation.word_metrics import compute_metrics
from voicelex.heads.outputs import EMOTIONS
from voicelex.training.heads.fit import fit_head
from voicelex.training.heads.specs import AXIS_SPECS, AxisSpec, ValidationTarget

CORPUS = "synthetic"
WORDS = ("planted", "noise", "raspy")
EMBEDDING_DIM = 12
# The embedding dimension that determines each label.
PLANTED_DIM = 0
SEX_DIM = 1
AGE_DIM = 2
ROUGH_DIM = 3
EMOTION_DIM = 4
RASPY_DIM = 5
TWANG_DIM = 7


def create_label(speaker, axis, value, *, clip_index=None, rater=None):
    return Label(corpus=CORPUS, speaker=speaker, clip_index=clip_index, axis=axis, value=value, rater=rater)


def create_word_labels(speaker, latent, rng):
    """Return three raters' noisy ratings. *noise* does not depend on the voice."""
    signal = np.array([latent[PLANTED_DIM], 0, latent[RASPY_DIM]])
    labels = []
    for rater in "abc":
        ratings = (0.7 + 0.2 * rng.normal(size=len(WORDS)) + 0.2 * signal).clip(0, 1.5)
        for word, rating in zip(WORDS, ratings, strict=True):
            labels.append(create_label(speaker, get_word_label(word), rating, rater=rater))
    return labels


def create_emotion_labels(speaker, clip_embeddings):
    """Return vote fractions that run from sad to angry along the emotion dimension."""
    labels = []
    for clip_index, embedding in enumerate(clip_embeddings):
        votes = np.exp(embedding[EMOTION_DIM] * np.array([2, 0, 0, 0, 0, -2]))
        for emotion, fraction in zip(EMOTIONS, votes / votes.sum(), strict=True):
            labels.append(create_label(speaker, emotion, fraction, clip_index=clip_index))
    return labels


@pytest.fixture(scope="module")
def dataset():
    """300 speakers with three clips each. Apart from age, each kind of label covers only some of them."""
    rng = np.random.default_rng(0)
    speakers = []
    labels = []
    for index in range(300):
        name = str(index)
        latent = rng.normal(size=EMBEDDING_DIM)
        clip_embeddings = np.tile(latent, (3, 1))
        clip_embeddings[:, EMOTION_DIM] += rng.normal(size=3)
        speakers.append(
            LabeledSpeaker(
                corpus=CORPUS,
                name=name,
                clips=(),
                sex=1 if latent[SEX_DIM] > 0 else -1,
                clip_features=dict(enumerate(map(ClipFeatures.from_embedding, clip_embeddings))),
            )
        )
        if index % 3 != 0:
            labels += create_word_labels(name, latent, rng)
        labels.append(create_label(name, "age", float(np.clip(35 + 18 * latent[AGE_DIM], 6, 90))))
        if index % 2 == 1:
            labels.append(create_label(name, "rough", 1 / (1 + np.exp(1 - latent[ROUGH_DIM]))))
        if index % 4 == 0:
            labels += create_emotion_labels(name, clip_embeddings)
    return Dataset(speakers, labels, WORDS)


def fit_axes_head(dataset):
    return fit_head(dataset).head


@pytest.fixture(scope="module")
def folds(dataset):
    return list(fit_folds(dataset, fit_axes_head))


@pytest.fixture(scope="module")
def clip_scores(folds):
    return score_folds(folds, WORDS)


@pytest.fixture(scope="module")
def metrics(clip_scores, dataset):
    return compute_metrics("", clip_scores, dataset)


@pytest.fixture(scope="module")
def axes_by_name(dataset):
    return {axis.name: axis for axis in fit_axes_head(dataset).axis_records}


def test_fit_head_recovers_planted_word(clip_scores, metrics):
    correlation, _ = metrics.words["planted"]
    assert correlation > 0.78
    assert clip_scores.scores["planted"].std() > 0.2


def test_fit_head_gives_noise_word_near_constant_scores(clip_scores, metrics):
    correlation, _ = metrics.words["noise"]
    assert abs(correlation) < 0.2
    assert clip_scores.scores["noise"].std() < 0.04


def test_fit_head_scores_are_calibrated(metrics):
    assert metrics.values["calibration error"] < 0.06


def test_fit_head_creates_only_labeled_axes(axes_by_name):
    assert list(axes_by_name) == [*WORDS, "childhood", "age", *EMOTIONS, "arousal", "rough"]


@pytest.mark.parametrize("name", ["age", "angry", "sad", "rough"])
def test_fit_head_learns_trait_from_labeled_subset(axes_by_name, name):
    assert axes_by_name[name].validation.correlation > 0.75


@pytest.mark.parametrize(("name", "level"), [("angry", "clip"), ("age", "speaker")])
def test_fit_head_sets_axis_level(axes_by_name, name, level):
    assert axes_by_name[name].level == level


def test_fit_head_leaves_unlabeled_axis_unvalidated(axes_by_name):
    assert axes_by_name["arousal"].validation is None


def test_fit_head_mixes_auxiliary_target_into_word(axes_by_name):
    assert axes_by_name["raspy"].sources.keys() == {"word.raspy", "rough"}


def test_fold_predictions_do_not_depend_on_held_out_labels(dataset, folds):
    held_out_keys = {speaker.key for speaker in folds[0].speakers}
    rng = np.random.default_rng(1)
    speakers = [
        replace(speaker, sex=-speaker.sex) if speaker.key in held_out_keys else speaker
        for speaker in dataset.speakers
    ]
    labels = []
    for label in dataset.labels:
        if (label.corpus, label.speaker) in held_out_keys:
            label = label._replace(value=label.value * rng.random())
        labels.append(label)
    corrupted = replace(dataset, speakers=speakers, labels=labels)
    first_fold, second_fold = islice(fit_folds(corrupted, fit_axes_head), 2)

    words = [*WORDS, "angry", "age", "rough", "childhood"]
    expected = score_folds([folds[0]], words)
    actual = score_folds([first_fold], words)
    assert first_fold.head.fingerprint == folds[0].head.fingerprint
    for word in words:
        np.testing.assert_array_equal(actual.scores[word], expected.scores[word])
    # The second fold is trained on the corrupted labels, which shows that the corruption matters.
    assert second_fold.head.fingerprint != folds[1].head.fingerprint


def test_fit_head_adds_axis_from_new_spec(dataset, monkeypatch):
    spec = AxisSpec(
        level="speaker",
        basis="rated",
        sources={"twang": 1},
        validation_target=ValidationTarget("twang", "synthetic ratings"),
    )
    monkeypatch.setitem(AXIS_SPECS, "twang", spec)
    labels = [
        create_label(speaker.name, "twang", float(speaker.clip_features[0].embedding[TWANG_DIM] > 0))
        for speaker in dataset.speakers[::2]
    ]
    axis = fit_axes_head(replace(dataset, labels=[*dataset.labels, *labels])).axis_records[-1]
    assert axis.name == "twang"
    assert axis.validation.label_source == "synthetic ratings"
    assert axis.validation.correlation > 0.7

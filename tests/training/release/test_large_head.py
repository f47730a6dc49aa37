"""Fitting of the large head, on synthetic features whose labels follow the backbone's statistics."""

from dataclasses import replace

import numpy as np
import pytest

from tests.encoders.support import TINY_WIDTH, create_tiny_backbone
from tests.support import MAN_PATH
from voicelex.datasets.classes import encode_accent
from voicelex.datasets.corpora.voicenet import (
    VOICENET_EMOTIONS,
    VOICENET_WORDS,
    get_model_score_label,
    get_vote_label,
)
from voicelex.datasets.head_datasets import HeadDatasets
from voicelex.datasets.labels import Dataset, Label, LabeledSpeaker, get_word_label
from voicelex.encoders.features import ClipFeatures
from voicelex.heads.outputs import EMOTIONS
from voicelex.runtime.serialization import load_default_pipeline
from voicelex.training.heads.affect import AFFECT_AXES
from voicelex.training.heads.fit import fit_head
from voicelex.training.heads.validation import validate_trait_axes
from voicelex.training.release.backbone_features import BackboneCache
from voicelex.training.release.large_head import fit_large_head

LAYERS = (12,)
# Each speaker has a latent vector. Its backbone means are that vector, and its embedding is a noisy copy.
LATENT_DIM = 20
AGE_DIM = 0
ACCENT_DIM = 1
EMOTION_DIMS = slice(2, 8)
CALM_DIM = 8


def create_labels(latent, rng):
    votes = np.exp(latent[EMOTION_DIMS])
    labels = dict(zip(EMOTIONS, votes / votes.sum(), strict=True))
    labels["age"] = float(np.clip(35 + 18 * latent[AGE_DIM], 6, 90))
    labels[get_word_label("calm")] = float(latent[CALM_DIM] > 0)
    for word in VOICENET_WORDS:
        labels[get_model_score_label(word)] = latent[-1 - len(word) % 6] + 0.2 * rng.normal()
    for word in VOICENET_EMOTIONS.values():
        labels[get_vote_label(word)] = labels[get_model_score_label(word)]
    return labels | encode_accent("england" if latent[ACCENT_DIM] > 0 else "indian")


def create_dataset(speaker_count, seed):
    rng = np.random.default_rng(seed)
    speakers = []
    labels = []
    for index, latent in enumerate(rng.normal(size=(speaker_count, LATENT_DIM))):
        features = ClipFeatures.from_embedding(latent + rng.normal(size=LATENT_DIM))
        features = replace(features, backbone_statistics=np.tile(latent, 2).astype(np.float32))
        speakers.append(LabeledSpeaker("synthetic", str(index), (), clip_features={0: features}))
        for axis, value in create_labels(latent, rng).items():
            labels.append(Label(corpus="synthetic", speaker=str(index), clip_index=0, axis=axis, value=value))
    return Dataset(speakers, labels, words=("calm",))


@pytest.fixture(scope="module")
def datasets():
    return HeadDatasets(
        training=create_dataset(300, seed=0),
        held_out=create_dataset(150, seed=1),
        voicenet=create_dataset(90, seed=2),
        clip_ranks={},
    )


@pytest.fixture(scope="module")
def base(datasets):
    fitted = fit_head(datasets.training)
    return fitted._replace(head=validate_trait_axes(fitted.head, datasets.held_out))


@pytest.fixture(scope="module")
def head(base, datasets):
    return fit_large_head(base, datasets, LAYERS)


@pytest.fixture(scope="module")
def clip_features(datasets):
    return [speaker.clip_features[0] for speaker in datasets.held_out.speakers]


def test_large_head_keeps_rated_words(head, base, clip_features):
    assert head.axes == (*base.head.axes, *AFFECT_AXES)
    expected = base.head.predict(clip_features).vectors[:, 0]
    np.testing.assert_allclose(head.predict(clip_features).vectors[:, 0], expected, atol=1e-4)
    np.testing.assert_allclose(head.reference[:, 0], base.head.reference[:, 0], atol=1e-5)


@pytest.mark.parametrize("axis_name", ["age", "angry"])
def test_large_head_improves_on_base(head, base, axis_name):
    index = head.axes.index(axis_name)
    base_correlation = base.head.axis_records[index].validation.correlation
    assert head.axis_records[index].validation.correlation > base_correlation + 0.1


def test_large_head_standardizes_replaced_axes(head, clip_features):
    ages = head.predict(clip_features).vectors[:, head.axes.index("age")]
    assert head.reference[:, head.axes.index("age")].std() == pytest.approx(1, abs=0.05)
    assert 0.8 < ages.std() < 1.5  # the reference voices exclude children


def test_large_head_offers_only_classes_with_speakers(head):
    (spec,) = head.categorical_outputs
    assert spec.classes == ("British Isles", "Indian")
    assert spec.metric.mean_recall > 0.85


def test_large_head_imputes_statistics_from_embedding(head, clip_features):
    column = head.outputs.index("age")
    embedding_only = [ClipFeatures.from_embedding(features.embedding) for features in clip_features]
    ages = [head.predict(features).outputs[:, column] for features in (clip_features, embedding_only)]
    assert np.corrcoef(ages)[0, 1] > 0.5


def test_backbone_cache_reads_statistics_without_the_backbone(tmp_path):
    backbone = create_tiny_backbone(tmp_path / "backbone")
    encoder = load_default_pipeline("cpu").encoder
    expected = BackboneCache(tmp_path / "cache", encoder, backbone).get_or_compute(MAN_PATH, 2)
    (tmp_path / "backbone" / "model.safetensors").unlink()
    actual = BackboneCache(tmp_path / "cache", encoder, backbone).get_or_compute(MAN_PATH, 2)
    assert expected.shape == (2 * len(backbone.layers) * TINY_WIDTH,)
    np.testing.assert_array_equal(actual, expected)

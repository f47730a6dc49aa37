"""Categorical outputs and backbone inputs of the default head."""

import json
from dataclasses import replace

import numpy as np
import pytest

from tests.heads.support import add_random_backbone_inputs, add_random_classifiers
from voicelex.encoders.features import ClipFeatures, FeatureBatch
from voicelex.errors import CheckpointError
from voicelex.heads.axes_head import AxesHead
from voicelex.heads.classifiers import ClassificationMetric, OutputSpec
from voicelex.model import load_model

BACKBONE_DIM = 8
CLASSES = {"dialect": ("north", "south"), "mood": ("low", "even", "high")}


@pytest.fixture(scope="module")
def base_head():
    return load_model(device="cpu").head


@pytest.fixture(scope="module")
def head(base_head):
    return add_random_classifiers(add_random_backbone_inputs(base_head, (1, 2), BACKBONE_DIM), CLASSES)


def create_features(head, backbone_dim):
    rng = np.random.default_rng(0)
    features = ClipFeatures.from_embedding(rng.normal(size=head.embedding_dim))
    return replace(features, backbone_statistics=rng.normal(size=backbone_dim).astype(np.float32))


@pytest.mark.parametrize("backbone_dim", [0, BACKBONE_DIM])
def test_predict_gives_a_distribution_for_each_output(head, backbone_dim):
    prediction = head.predict([create_features(head, backbone_dim)])
    distributions = head.split_class_probabilities(prediction.class_probabilities[0])
    assert {name: tuple(distribution) for name, distribution in distributions.items()} == CLASSES
    for distribution in distributions.values():
        assert sum(distribution.values()) == pytest.approx(1)


def test_classifiers_do_not_change_voice_vectors(base_head):
    clip_features = [create_features(base_head, 0)]
    actual = add_random_classifiers(base_head, CLASSES).predict(clip_features)
    np.testing.assert_allclose(actual.vectors, base_head.predict(clip_features).vectors, atol=1e-5)


def test_layers_agree_with_array_functions(head):
    clip_features = [create_features(head, BACKBONE_DIM)]
    features = head.feature_extractor(FeatureBatch.from_clips(clip_features))
    prediction = head.predict(clip_features)
    expected_probabilities = np.hstack([classifier(features) for classifier in head.classifiers])
    np.testing.assert_allclose(prediction.class_probabilities, expected_probabilities, atol=1e-4)
    for probe in (head.probes[0], head.probes[-1]):
        columns = [head.outputs.index(name) for name in probe.outputs]
        np.testing.assert_allclose(prediction.outputs[:, columns], probe(features), atol=1e-4)


def test_split_prediction_inverts_concatenation(head):
    expected = head.predict([create_features(head, BACKBONE_DIM)])
    for actual_field, expected_field in zip(
        head.split_prediction(np.hstack(expected)), expected, strict=True
    ):
        np.testing.assert_array_equal(actual_field, expected_field)


def test_predict_wrong_backbone_size_raises_with_both_sizes(head):
    with pytest.raises(CheckpointError, match=f"size 5, .* size {BACKBONE_DIM}"):
        head.predict([create_features(head, 5)])


def test_head_without_backbone_ignores_backbone_statistics(base_head):
    actual = base_head.predict([create_features(base_head, 5)])
    np.testing.assert_array_equal(actual.vectors, base_head.predict([create_features(base_head, 0)]).vectors)


def test_from_state_restores_classifiers_and_backbone_layers(head):
    config, tensors = head.to_state()
    restored = AxesHead.from_state(json.loads(json.dumps(config)), tensors)
    assert restored.fingerprint == head.fingerprint
    assert restored.categorical_outputs == head.categorical_outputs
    assert restored.backbone_layers == (1, 2)


def test_output_spec_state_keeps_metric():
    spec = OutputSpec("dialect", "speaker", ("a", "b"), ClassificationMetric({"a": 0.5, "b": 1.0}, "labels"))
    restored = OutputSpec.from_state(json.loads(json.dumps(spec.to_state())))
    assert restored == spec
    assert restored.metric.mean_recall == 0.75

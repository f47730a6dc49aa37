"""The default head's axes and inputs."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support import WOMAN_PATH
from voicelex import AttributePredictor
from voicelex.encoders.features import ClipFeatures
from voicelex.errors import CheckpointError
from voicelex.model import load_model


@pytest.fixture(scope="module")
def components():
    return load_model(device="cpu")


@pytest.fixture(scope="module")
def reversed_components(components):
    reversed_head = replace(components.head, axis_records=components.head.axis_records[::-1])
    return components._replace(head=reversed_head)


def test_axes_head_scores_do_not_depend_on_axis_order(components, reversed_components):
    words = ["deep", "calm", "furious"]
    expected = AttributePredictor(components).describe(WOMAN_PATH, words).scores
    actual = AttributePredictor(reversed_components).describe(WOMAN_PATH, words).scores
    assert actual == pytest.approx(expected, abs=1e-5)


def test_axes_head_fingerprint_depends_on_axis_order(components, reversed_components):
    assert reversed_components.fingerprint != components.fingerprint


@pytest.mark.parametrize("pooled_dim", [1, 1_407, 1_409])
def test_predict_wrong_pooled_size_raises_with_both_sizes(components, pooled_dim):
    features = ClipFeatures.from_embedding(np.ones(components.head.embedding_dim))
    features = replace(features, pooled=np.zeros(pooled_dim, np.float32))
    with pytest.raises(CheckpointError, match=f"size {pooled_dim}, .* size 1408"):
        components.head.predict([features])


def test_predict_without_pooled_features_imputes_them(components):
    features = ClipFeatures.from_embedding(np.ones(components.head.embedding_dim))
    assert np.isfinite(components.head.predict([features]).vectors).all()

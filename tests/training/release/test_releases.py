"""A rebuilt head reproduces the voice vectors of every released model."""

import json
from dataclasses import replace

import numpy as np
import pytest

from tests.stored.restore import V1_DIRECTORY, restore_v2_checkpoint
from tests.support import MAN_PATH, WOMAN_PATH
from voicelex.model import load_model
from voicelex.training.release.releases import RELEASES_PATH, compute_released_axes, create_release_record

V1_FINGERPRINT = "b808ccd77ea9b24b-e2cf7fb9"
V2_FINGERPRINT = "d40f4f91df5b5e0b-fd0ee60e"


@pytest.fixture(scope="module")
def released_models(tmp_path_factory):
    v2_directory = restore_v2_checkpoint("default", tmp_path_factory.mktemp("v2"))
    return {
        V1_FINGERPRINT: load_model(V1_DIRECTORY / "shipped", device="cpu"),
        V2_FINGERPRINT: load_model(v2_directory, device="cpu"),
    }


@pytest.mark.parametrize("fingerprint", [V1_FINGERPRINT, V2_FINGERPRINT])
def test_release_record_matches_released_head(released_models, fingerprint):
    records = json.loads(RELEASES_PATH.read_bytes())
    assert records[fingerprint] == create_release_record(released_models[fingerprint].head)


@pytest.mark.parametrize("fingerprint", [V1_FINGERPRINT, V2_FINGERPRINT])
def test_released_axes_give_released_vectors_after_rescaling(released_models, fingerprint):
    model = released_models[fingerprint]
    clip_features = list(model.pipeline.encode_clips_or_raise([WOMAN_PATH, MAN_PATH]))
    expected = model.head.predict(clip_features)

    # Simulate a refit, which standardizes the measures differently and predicts the same labels.
    means, stds = model.head.feature_extractor.measure_scaling
    extractor = replace(
        model.head.feature_extractor, measure_scaling=np.stack([means + stds / 2, 1.7 * stds])
    )
    refitted_head = replace(model.head, feature_extractor=extractor)
    measured_count = len(refitted_head.measured_outputs)
    outputs = expected.outputs.copy()
    outputs[:, :measured_count] = refitted_head.predict(clip_features).outputs[:, :measured_count]
    assert np.abs(refitted_head.compute_vectors(outputs) - expected.vectors).max() > 0.1

    compatible_head = replace(refitted_head, axis_records=compute_released_axes(refitted_head)[fingerprint])
    assert compatible_head.axes == model.head.axes
    np.testing.assert_allclose(compatible_head.compute_vectors(outputs), expected.vectors, atol=1e-4)


def test_released_axes_of_current_default_head_cover_every_release():
    assert compute_released_axes(load_model(device="cpu").head).keys() == {V1_FINGERPRINT, V2_FINGERPRINT}


def test_released_axes_omit_release_with_missing_outputs(released_models, caplog):
    assert compute_released_axes(released_models[V1_FINGERPRINT].head).keys() == {V1_FINGERPRINT}
    assert V2_FINGERPRINT in caplog.text
    assert "direct.snr" in caplog.text

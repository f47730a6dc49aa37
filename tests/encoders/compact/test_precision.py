"""The faster kinds of arithmetic, checked against unmodified float32."""

import pytest
import torch

from tests.support import MAN_PATH, WOMAN_PATH, max_score_difference
from voicelex import AttributePredictor, VoicelexError
from voicelex.audio.source import Clip
from voicelex.encoders.compact import precision
from voicelex.model import load_model
from voicelex.runtime.pipeline import EncoderPipeline


@pytest.fixture(scope="module")
def float32_predictor():
    return AttributePredictor.from_pretrained(device="cpu", precision="float32")


@pytest.fixture(scope="module")
def winograd_predictor():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(precision, "is_winograd_faster", lambda device: True)
        predictor = AttributePredictor.from_pretrained(device="cpu")
        predictor.describe(Clip(MAN_PATH, start=1, duration=1))  # the first call selects the arithmetic
        return predictor


def compute_score_differences(predictor, reference_predictor, clips):
    actual = predictor.describe_batch(clips)
    expected = reference_predictor.describe_batch(clips)
    return list(map(max_score_difference, actual, expected, strict=True))


def test_float16_network_is_near_float32_even_on_short_speech(float32_predictor):
    """It is the arithmetic that CUDA uses, here emulated on the CPU."""
    components = load_model(device="cpu")
    float16_encoder = precision._convert_network(components.pipeline.encoder, torch.float16)
    pipeline = EncoderPipeline(float16_encoder, precision="float32")
    float16_predictor = AttributePredictor(components._replace(pipeline=pipeline))
    clips = [Clip(path, start=1, duration=1) for path in (MAN_PATH, WOMAN_PATH)]
    assert 1e-6 < max(compute_score_differences(float16_predictor, float32_predictor, clips)) < 0.01


def test_winograd_matches_float32(winograd_predictor, float32_predictor):
    clips = [MAN_PATH, Clip(MAN_PATH, start=1, duration=2), WOMAN_PATH]
    assert max(compute_score_differences(winograd_predictor, float32_predictor, clips)) < 1e-5


def test_fingerprint_is_independent_of_precision(winograd_predictor, float32_predictor):
    assert winograd_predictor.fingerprint == float32_predictor.fingerprint


def test_from_pretrained_unknown_precision_raises():
    with pytest.raises(VoicelexError, match="'auto' or 'float32'"):
        AttributePredictor.from_pretrained(precision="half")

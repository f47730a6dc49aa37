"""Steering a toy synthesizer whose speaker vectors are a linear mixture of log pitch and log tempo."""

import numpy as np
import pytest
import torch

from voicelex import AttributePredictor, VoicelexError
from voicelex.training.augmentation.effects import change_voice
from voicelex.tts import VoiceSteerer

MIXING_MATRIX = np.random.default_rng(0).normal(size=(2, 6))
PITCH_INDEX = 0
TEMPO_INDEX = 1


@pytest.fixture(scope="module")
def steerer(predictor, man_samples):
    pytest.importorskip("parselmouth", reason="change_voice needs Parselmouth")
    parameters = np.random.default_rng(1).normal(0, 0.12, (16, 2))
    clips = [change_voice(man_samples, pitch=pitch, tempo=tempo) for pitch, tempo in np.exp(parameters)]
    speaker_vectors = (parameters @ MIXING_MATRIX).reshape(16, 2, 3)
    return VoiceSteerer(predictor).fit(speaker_vectors, clips, sample_rate=16_000)


@pytest.mark.parametrize(
    ("phrase", "parameter_index", "sign"),
    [
        ("deeper", PITCH_INDEX, -1),
        ("higher", PITCH_INDEX, 1),
        ("faster", TEMPO_INDEX, 1),
        ("not fast", TEMPO_INDEX, -1),
    ],
)
def test_steer_changes_only_requested_parameter(steerer, phrase, parameter_index, sign):
    changes = steerer.steer(np.zeros((2, 3)), phrase).ravel() @ np.linalg.pinv(MIXING_MATRIX)
    assert sign * changes[parameter_index] > 2 * abs(changes[1 - parameter_index])


def test_steer_moves_tensor_batch_along_component(steerer):
    moved = steerer.steer(torch.zeros(5, 2, 3), 0, amount=-2)
    assert moved[4].numpy() == pytest.approx(-2 * steerer.compute_direction(0))
    assert moved.abs().max() > 0


@pytest.mark.parametrize(("shape", "change"), [((6,), "deep"), ((2, 3), "scottish"), ((2, 3), 35)])
def test_steer_invalid_argument_raises(steerer, shape, change):
    with pytest.raises(VoicelexError):
        steerer.steer(np.zeros(shape), change)


def test_from_pretrained_restores_directions(steerer, tmp_path):
    loaded = VoiceSteerer.from_pretrained(steerer.save_pretrained(tmp_path))
    assert loaded.compute_direction(0) == pytest.approx(steerer.compute_direction(0))


def test_from_pretrained_other_predictor_raises(steerer, tmp_path):
    steerer.save_pretrained(tmp_path)
    with pytest.raises(VoicelexError, match="fitted with weights"):
        VoiceSteerer.from_pretrained(tmp_path, predictor=AttributePredictor.from_pretrained(head="paper"))

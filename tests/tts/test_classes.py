"""Accent and language clauses, whose probabilities are outside the voice vector."""

import numpy as np
import pytest
import torch

from tests.prompts.support import create_class_predictor
from tests.support import MAN_PATH, WOMAN_PATH
from voicelex import VoicelexError
from voicelex.tts import VoiceLoss, VoiceSteerer


@pytest.fixture(scope="module")
def class_predictor():
    """A model for which the example woman is British, and the example man speaks Polish."""
    return create_class_predictor()


@pytest.fixture(scope="module")
def steerer(class_predictor, tmp_path_factory):
    """A reloaded steerer whose speaker vectors have a positive first element for the British voices."""
    speaker_vectors = np.random.default_rng(0).normal(0, 0.3, (10, 3))
    speaker_vectors[:, 0] += [1, -1] * 5
    descriptions = class_predictor.describe_batch([WOMAN_PATH, MAN_PATH]) * 5
    directory = tmp_path_factory.mktemp("steerer")
    VoiceSteerer(class_predictor).fit(speaker_vectors, descriptions).save_pretrained(directory)
    return VoiceSteerer.from_pretrained(directory, predictor=class_predictor)


@pytest.mark.parametrize(("prompt", "sign"), [("a British accent", 1), ("speaking Polish", -1)])
def test_design_follows_class_clause(steerer, prompt, sign):
    (candidate,) = steerer.design(prompt, count=1)
    assert sign * candidate.speaker_vector[0] > 0.5
    assert candidate.match.score > 0.7


def test_design_reports_missing_accent_as_out_of_reach(steerer):
    (candidate,) = steerer.design(
        "an Australian woman", count=1, synthesize=lambda _: WOMAN_PATH, refinements=0
    )
    assert candidate.out_of_reach == ("Australian",)


def test_steer_logs_class_clause_as_ignored(steerer, caplog):
    steerer.steer(np.zeros(3), "deeper, British")
    assert "British" in caplog.text


def test_condition_logs_class_clause_as_ignored(class_predictor, caplog):
    class_predictor.condition(["a British woman"])
    assert "British" in caplog.text


def test_condition_only_class_clause_raises(class_predictor):
    with pytest.raises(VoicelexError, match="not part of a voice vector"):
        class_predictor.condition(["a British accent"])


@pytest.mark.parametrize("prompt", ["a British accent", "an Indian woman", "speaking Polish"])
def test_loss_for_class_clause_is_negative_log_match_score(class_predictor, woman_samples, prompt):
    samples = woman_samples[:48_000]
    waveforms = torch.from_numpy(samples)[None].requires_grad_()
    loss = VoiceLoss(class_predictor)(waveforms, None, prompt, sample_rate=16_000)
    loss.backward()
    match = class_predictor.describe(samples, sample_rate=16_000).match(prompt)
    # A match score is never below 0.005, but the loss continues to grow.
    assert min(loss.item(), -np.log(0.005)) == pytest.approx(-np.log(match.score), abs=0.06)
    assert waveforms.grad.any()

"""Conditioning tensors from clips, Descriptions and phrases."""

import numpy as np
import pytest
import torch

from tests.support import MAN_PATH, WOMAN_PATH
from voicelex import AttributePredictor, LISEDecomposer, VoicelexError
from voicelex.predictor import get_engine


@pytest.fixture(scope="module")
def conditioning(predictor):
    """Rows for a man's clip, a woman's Description, and a phrase for each sex."""
    return predictor.condition([MAN_PATH, predictor.describe(WOMAN_PATH), "a calm man", "a calm woman"])


def test_condition_returns_float32_row_per_input(predictor, conditioning):
    assert [tuple(tensor.shape) for tensor in conditioning] == [(4, len(predictor.axes)), (4, 35), (4, 768)]
    assert {tensor.dtype for tensor in conditioning} == {torch.float32}


def test_condition_lise_weights_match_decomposer(conditioning):
    expected = LISEDecomposer.from_pretrained().transform(MAN_PATH)
    assert conditioning.lise[:1].numpy() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("field", ["vector", "lise", "text"])
def test_condition_maps_phrases_and_audio_to_same_space(conditioning, field):
    man_audio, woman_audio, man_phrase, woman_phrase = getattr(conditioning, field)
    assert (man_audio - woman_audio) @ (man_phrase - woman_phrase) > 0


def test_condition_orders_pitch_by_degree(predictor):
    vectors = predictor.condition(["very deep", "deep", "slightly deep", "high"]).vector
    pitches = vectors[:, predictor.axes.index("pitch")].tolist()
    assert pitches == sorted(pitches)


def test_condition_targets_numeric_age_and_pitch(predictor):
    low, high = predictor.condition(["a man of 25, 100 Hz", "a man of 70, 160 Hz"]).vector
    difference = dict(zip(predictor.axes, high - low, strict=True))
    assert difference["age"] > 1.5
    assert difference["pitch"] > 1


def test_condition_sets_childhood_only_for_child(predictor):
    vectors = predictor.condition(["a man of 25, 100 Hz", "a little girl"]).vector
    adult, child = vectors[:, predictor.axes.index("childhood")]
    assert child > 2
    assert abs(adult) < 0.3


def test_condition_not_too_deep_requests_no_change(predictor):
    unqualified, qualified = predictor.condition(["a man", "a man, not too deep, not too fast"]).vector
    assert qualified.numpy() == pytest.approx(unqualified.numpy(), abs=1e-4)


def test_condition_uses_requested_device(predictor):
    assert predictor.condition(["calm"], device="meta").text.device.type == "meta"


def test_condition_missing_audio_file_raises(predictor):
    with pytest.raises(VoicelexError, match="no such file"):
        predictor.condition(["typo.wav"])


def test_condition_with_seed_gives_norm_of_real_voices(predictor):
    head = get_engine(predictor).head
    vectors = predictor.condition(["a calm man", "a woman", "deep"] * 20, seed=0).vector.numpy()
    norm = np.linalg.norm(vectors[:, head.voice_axis_mask], axis=1).mean()
    assert norm == pytest.approx(
        np.linalg.norm(head.reference[:, head.voice_axis_mask], axis=1).mean(), rel=0.1
    )


@pytest.mark.parametrize(
    "prompt",
    ["a deep, calm woman", "a man, not too fast", "a little girl", "a man of 70, 160 Hz", "whispering"],
)
def test_condition_with_seed_fits_prompt_like_most_likely_vector(predictor, prompt):
    constraints = get_engine(predictor).vector_space.compile_query(prompt).constraints
    (expected_score,) = constraints.compute_scores(predictor.condition([prompt]).vector.numpy())
    scores = constraints.compute_scores(predictor.condition([prompt] * 20, seed=0).vector.numpy())
    assert scores.min() > expected_score - 0.1


def test_condition_with_seed_does_not_sample_recording(predictor):
    vectors = predictor.condition(["a man"] * 20, seed=0).vector
    assert vectors[:, predictor.axes.index("snr")].std() < 0.1
    assert vectors[:, predictor.axes.index("pace")].std() > 0.5


def test_condition_same_seed_gives_same_vectors(predictor):
    first, repeated, other = (predictor.condition(["a calm man"], seed=seed).vector for seed in (0, 0, 1))
    assert first.equal(repeated)
    assert not first.equal(other)


def test_condition_text_does_not_depend_on_backend(predictor):
    class UnusedBackend:
        name = "unused"

        def embed(self, texts):
            pytest.fail("the backend was called")

    other_predictor = AttributePredictor.from_pretrained(text_backend=UnusedBackend(), device="cpu")
    assert other_predictor.condition(["a calm man"]).text.equal(predictor.condition(["a calm man"]).text)

"""Designing voices on a fake synthesizer, which returns Descriptions without rendering audio."""

import logging
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import torch

from tests.support import MAN_PATH, REPOSITORY_ROOT, WOMAN_PATH
from voicelex import VoicelexError
from voicelex.predictor import get_engine
from voicelex.tts import VoiceSteerer

PROMPT = "a deep, calm man who speaks slowly"
VECTOR_SHAPE = (3, 4)
PARAMETER_COUNT = 12


class FakeSynthesizer:
    """Maps a speaker vector nonlinearly to the main directions in which the reference voices vary."""

    def __init__(self, predictor):
        self._head = get_engine(predictor).head
        self._template = predictor.describe(MAN_PATH)
        centered_vectors = self._head.reference - self._head.reference.mean(axis=0)
        loadings = np.linalg.svd(centered_vectors, full_matrices=False)[0][:, :PARAMETER_COUNT]
        self._basis = loadings.T @ self._head.reference_outputs / np.sqrt(len(loadings))
        self.call_count = 0

    def __call__(self, speaker_vector):
        self.call_count += 1
        parameters = 2.5 * np.tanh((speaker_vector.ravel() - 5) / 2.5)
        outputs = self._head.reference_outputs.mean(axis=0) + parameters @ self._basis
        return replace(self._template, _outputs=outputs, vector=self._head.compute_vectors(outputs[None])[0])


@pytest.fixture(scope="module")
def synthesize(predictor):
    return FakeSynthesizer(predictor)


@pytest.fixture(scope="module")
def stock_vectors():
    return np.random.default_rng(0).normal(5, 1, (30, *VECTOR_SHAPE))


@pytest.fixture(scope="module")
def steerer(predictor, synthesize, stock_vectors):
    return VoiceSteerer(predictor).fit(stock_vectors, list(map(synthesize, stock_vectors)))


@pytest.fixture(scope="module")
def candidates(steerer):
    return steerer.design(PROMPT)


def test_design_returns_candidates_best_first(candidates):
    scores = [candidate.match.score for candidate in candidates]
    assert scores == sorted(scores, reverse=True)
    assert [candidate.speaker_vector.shape for candidate in candidates] == [VECTOR_SHAPE] * 4


def test_design_beats_every_stock_voice(candidates, synthesize, stock_vectors):
    best_stock_score = max(synthesize(vector).match(PROMPT).score for vector in stock_vectors)
    assert synthesize(candidates[0].speaker_vector).match(PROMPT).score > best_stock_score + 0.05


def test_design_predicts_measured_score(candidates, synthesize):
    for candidate in candidates:
        measured_score = synthesize(candidate.speaker_vector).match(PROMPT).score
        assert candidate.match.score == pytest.approx(measured_score, abs=0.1)


def test_design_candidates_are_distinct(candidates, stock_vectors):
    min_stock_distance = min(
        np.linalg.norm(first - second) for first, second in combinations(stock_vectors, 2)
    )
    for first, second in combinations(candidates, 2):
        assert np.linalg.norm(first.speaker_vector - second.speaker_vector) > 0.5 * min_stock_distance


def test_design_stays_within_spread_for_extreme_prompt(steerer, stock_vectors):
    (candidate,) = steerer.design("a man, around 400 Hz, very fast", count=1)
    centered_vectors = (stock_vectors - stock_vectors.mean(axis=0)).reshape(len(stock_vectors), -1)
    components = np.linalg.svd(centered_vectors, full_matrices=False)[2]
    stock_coordinates = centered_vectors @ components.T
    coordinates = components @ (candidate.speaker_vector - stock_vectors.mean(axis=0)).ravel()
    assert coordinates == pytest.approx(
        coordinates.clip(stock_coordinates.min(0), stock_coordinates.max(0)), abs=1e-4
    )
    assert np.linalg.norm(coordinates) < np.linalg.norm(stock_coordinates, axis=1).max() + 1e-4


def test_design_depends_only_on_seed(steerer):
    with torch.inference_mode():
        (first,) = steerer.design("a calm woman", count=1)
    (repeated,) = steerer.design("a calm woman", count=1)
    (other,) = steerer.design("a calm woman", count=1, seed=1)
    assert first.speaker_vector == pytest.approx(repeated.speaker_vector)
    assert np.linalg.norm(first.speaker_vector - other.speaker_vector) > 0.5


def test_design_with_synthesizer_measures_each_candidate_within_budget(steerer, synthesize):
    synthesize.call_count = 0
    rendered = steerer.design(PROMPT, count=2, synthesize=synthesize, refinements=1)
    assert 2 <= synthesize.call_count <= 3
    for candidate in rendered:
        assert candidate.match.score == pytest.approx(
            synthesize(candidate.speaker_vector).match(PROMPT).score
        )
        assert candidate.description is candidate.audio


def test_design_refinement_corrects_biased_predictions(steerer, synthesize):
    def synthesize_other_text(speaker_vector):
        return synthesize(speaker_vector + 0.5)

    prompt = "around 180 Hz"
    (initial,) = steerer.design(prompt, count=1, synthesize=synthesize_other_text, refinements=0)
    (refined,) = steerer.design(prompt, count=1, synthesize=synthesize_other_text)
    assert refined.match.score > max(initial.match.score + 0.1, 0.8)


def test_design_describes_synthesized_audio(steerer, predictor, man_samples):
    (candidate,) = steerer.design(
        "a man", count=1, synthesize=lambda _: man_samples, refinements=0, sample_rate=16_000
    )
    assert candidate.audio is man_samples
    assert candidate.match.score == pytest.approx(predictor.describe(MAN_PATH).match("a man").score, abs=0.01)


@pytest.mark.parametrize("is_rendered", [False, True])
def test_design_reports_out_of_reach_clause(steerer, synthesize, caplog, is_rendered):
    with caplog.at_level(logging.WARNING):
        (candidate,) = steerer.design(
            "a calm man, whispering", count=1, synthesize=synthesize if is_rendered else None, refinements=0
        )
    assert candidate.out_of_reach == ("whispering",)
    assert "reach: whispering" in caplog.text
    assert "reach: whispering" in repr(candidate)
    assert [clause.text for clause in candidate.match.clauses if clause.verdict != "holds"] == ["whispering"]


@pytest.mark.parametrize(("prompt", "is_reachable"), [("a girl of about 7", False), ("a man aged 41", True)])
def test_design_judges_reach_of_narrow_age_range(steerer, prompt, is_reachable):
    (candidate,) = steerer.design(prompt, count=1)
    assert (candidate.out_of_reach == ()) == is_reachable


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"count": 0}, "count is 0"),
        ({"seed": -1}, "seed is -1"),
        ({"refinements": 1.5}, "refinements is 1.5"),
        ({"synthesize": "kokoro"}, "synthesize is 'kokoro'"),
        ({"synthesize": lambda _: (np.zeros(16_000), 16_000)}, "silent"),
    ],
)
def test_design_invalid_argument_raises(steerer, arguments, message):
    with pytest.raises(VoicelexError, match=message):
        steerer.design("a calm man", **arguments)


def test_design_equal_speaker_vectors_raises(predictor, synthesize, stock_vectors):
    steerer = VoiceSteerer(predictor).fit(np.full((9, 4), 0.1), list(map(synthesize, stock_vectors[:9])))
    with pytest.raises(VoicelexError, match="all equal"):
        steerer.design("a calm man")


def test_design_after_from_pretrained_gives_same_voice(steerer, predictor, tmp_path):
    loaded = VoiceSteerer.from_pretrained(steerer.save_pretrained(tmp_path), predictor=predictor)
    (actual,) = loaded.design(PROMPT, count=1)
    (expected,) = steerer.design(PROMPT, count=1)
    assert actual.speaker_vector == pytest.approx(expected.speaker_vector, abs=1e-4)


@pytest.mark.parametrize("release", ["v1", "v2"])
def test_design_with_released_steerer_says_to_fit_again(predictor, release, tmp_path):
    directory = REPOSITORY_ROOT / "tests" / "stored" / release / "steerer"
    VoiceSteerer.from_pretrained(directory, predictor=predictor).save_pretrained(tmp_path)
    with pytest.raises(VoicelexError, match=r"not their mean.*call fit"):
        VoiceSteerer.from_pretrained(tmp_path, predictor=predictor).design("a calm man")


@pytest.mark.parametrize("path", [MAN_PATH, WOMAN_PATH])
def test_steer_toward_description_approaches_reference(steerer, predictor, synthesize, stock_vectors, path):
    reference = predictor.describe(path)

    def compute_distance(speaker_vector):
        return np.linalg.norm(synthesize(speaker_vector).vector - reference.vector)

    start = max(stock_vectors, key=compute_distance)
    distances = [compute_distance(steerer.steer(start, reference, amount)) for amount in (0, 0.5, 1)]
    assert distances == sorted(distances, reverse=True)
    assert distances[-1] < min(map(compute_distance, stock_vectors))


def test_steer_toward_description_keeps_tensor_batch(steerer, predictor):
    moved = steerer.steer(torch.zeros(2, *VECTOR_SHAPE, dtype=torch.float16), predictor.describe(MAN_PATH))
    assert (moved.shape, moved.dtype) == ((2, *VECTOR_SHAPE), torch.float16)

"""A search returns the same hits as scoring every row in full."""

import numpy as np
import pytest

from tests.support import WOMAN_PATH
from voicelex.corpus import voice_index
from voicelex.corpus.ranking import compute_prompt_log_bounds
from voicelex.corpus.voice_index import Hit, VoiceIndex
from voicelex.predictor import get_engine

ROW_COUNT = 110_000
PROMPTS = [
    "a deep, calm older man",
    "female, 30-40, moderate pace, 220 Hz",
    "not angry",
    "a little girl",
    "an elderly woman whispering, very fast",
]


@pytest.fixture(scope="module")
def index(predictor):
    engine = get_engine(predictor)
    vectors = np.random.default_rng(0).multivariate_normal(
        engine.head.reference_mean, engine.head.covariance, ROW_COUNT, check_valid="ignore"
    )
    vectors[::1_000] *= 30  # Outliers beyond the last knot.
    hits = [Hit(0, str(row), None) for row in range(ROW_COUNT)]
    return VoiceIndex(predictor, engine.vector_space, vectors.astype(np.float32), hits, np.ones(ROW_COUNT))


@pytest.mark.parametrize("prompt", PROMPTS)
def test_prompt_log_bounds_are_at_least_log_scores(index, prompt):
    constraints = index.space.compile_query(prompt).constraints
    log_scores = np.log(constraints.compute_scores(index.vectors))
    assert (
        compute_prompt_log_bounds(constraints, index.vectors, index.class_probabilities) >= log_scores - 1e-4
    ).all()


@pytest.mark.parametrize("top", [10, 9_000])
@pytest.mark.parametrize("prompt", PROMPTS)
def test_search_by_prompt_returns_exact_top(index, prompt, top):
    scores = index.space.compile_query(prompt).constraints.compute_scores(index.vectors)
    hits = index.search(prompt, top=top)
    assert [hit.score for hit in hits] == pytest.approx(np.sort(scores)[::-1][:top], rel=1e-4)
    assert [hit.score for hit in hits] == pytest.approx(scores[[int(hit.audio) for hit in hits]], rel=1e-4)


@pytest.mark.parametrize("prompt", [None, "deeper", "a man", "elderly, angry, 90 Hz"])
def test_search_by_similarity_returns_exact_top(index, predictor, monkeypatch, prompt):
    def rank_all_rows(log_bounds, compute_scores, count):
        scores = compute_scores(np.arange(ROW_COUNT))
        rows = np.argsort(-scores)[:count]
        return rows, scores[rows]

    example = predictor.describe(WOMAN_PATH)
    actual = index.search(prompt, like=example)
    monkeypatch.setattr(voice_index, "find_top_rows", rank_all_rows)
    assert [hit.audio for hit in actual] == [hit.audio for hit in index.search(prompt, like=example)]

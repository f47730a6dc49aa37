"""Tests of how the scorer resolves words and phrases, through the predictor's public API."""

import numpy as np
import pytest

from tests.support import MAN_PATH, WOMAN_PATH, TrigramBackend, require_backend, run_python
from voicelex import AttributePredictor, VoicelexError
from voicelex.text.backends import SentenceTransformerBackend

EXPECTED_BASES = {
    "calm": "rated",
    "deep": "measured",
    "warm": "lexicon",
    "Scottish": "unheard",
    "tuesday": "unheard",
}


def compute_scores(predictor, *words):
    """Return the scores of the male example clip, in the order of `words`."""
    scores = predictor.describe(MAN_PATH, words).scores
    return [scores[word] for word in words]


@pytest.fixture
def mutable_predictor():
    """A predictor that is not shared, so that a test can define words on it."""
    return AttributePredictor.from_pretrained()


@pytest.fixture(scope="module")
def mixed_basis_description(predictor):
    return predictor.describe(WOMAN_PATH, EXPECTED_BASES)


@pytest.fixture(scope="module")
def text_model_predictor():
    return AttributePredictor.from_pretrained(text_backend=require_backend(SentenceTransformerBackend()))


def test_scores_ignore_case_spacing_and_punctuation(predictor):
    spellings = ["high-pitched", " High  Pitched ", "a high_pitched voice", "HIGH–PITCHED."]
    assert np.ptp(compute_scores(predictor, *spellings)) < 1e-6


@pytest.mark.parametrize("phrase", ["deep", "very deep"])
def test_negation_complements_score(predictor, phrase):
    assert sum(compute_scores(predictor, phrase, f"not {phrase}")) == pytest.approx(1, abs=1e-3)


def test_double_negation_preserves_score(predictor):
    expected, actual = compute_scores(predictor, "deep", "not not deep")
    assert actual == pytest.approx(expected)


def test_higher_degree_lowers_score(predictor):
    very_deep, deep, slightly_deep = compute_scores(predictor, "very deep", "deep", "slightly deep")
    assert very_deep < deep < slightly_deep


def test_conjunction_of_matching_terms_scores_high(predictor):
    assert compute_scores(predictor, "deep and masculine")[0] > 0.55


def test_conjunction_of_contradictory_terms_scores_neutral(predictor):
    assert compute_scores(predictor, "deep but not deep")[0] == pytest.approx(0.5)


def test_description_reports_basis_of_each_word(mixed_basis_description):
    assert mixed_basis_description.basis == EXPECTED_BASES


def test_unsupported_word_has_neutral_score_and_zero_reliability(mixed_basis_description):
    assert mixed_basis_description.scores["Scottish"] == 0.5
    assert mixed_basis_description.reliability["Scottish"] == 0


def test_top_excludes_unsupported_words(mixed_basis_description):
    assert {word for word, _ in mixed_basis_description.top(5)} == {"calm", "deep", "warm"}


def test_explain_lists_main_axis_first(predictor):
    assert next(iter(predictor.explain("deep").axes.items())) == ("pitch", -1)


def test_explain_unsupported_word_has_no_axes(predictor):
    assert predictor.explain("tuesday").axes == {}


def test_define_overrides_lexicon_term(mutable_predictor):
    original_score, deep_score = compute_scores(mutable_predictor, "warm", "deep")
    mutable_predictor.define("Warm", {"deep": -1})
    defined_score, _ = compute_scores(mutable_predictor, "warm", "deep")
    assert defined_score == pytest.approx(1 - deep_score, abs=1e-3)
    assert original_score != pytest.approx(1 - deep_score, abs=1e-3)


def test_define_adds_term_to_parser(mutable_predictor):
    mutable_predictor.define("radio", {"pitch": -1, "smooth": 0.5})
    assert mutable_predictor.explain("not radio").basis == "defined"


@pytest.mark.parametrize(
    ("weights", "expected_message"),
    [
        ({}, "finite weights"),
        ({"deep": np.nan}, "finite weights"),
        (["deep"], "finite weights"),
        ({"scottish": 1}, "weights contains 'scottish'"),
        ({"low": 1, "high": 1}, "cancel out"),
    ],
)
def test_define_invalid_weights_raises(mutable_predictor, weights, expected_message):
    with pytest.raises(VoicelexError, match=expected_message):
        mutable_predictor.define("x", weights)


@pytest.mark.parametrize(
    ("vocab", "expected_message"),
    [
        ([], "empty"),
        ("deep", "list of words"),
        ([" "], "empty"),
        (["x" * 501], "too long"),
        ([3], "got int"),
        ([["a"]], "flat list"),
    ],
)
def test_describe_invalid_vocab_raises(predictor, vocab, expected_message):
    with pytest.raises(VoicelexError, match=expected_message):
        predictor.describe(MAN_PATH, vocab)


def test_custom_backend_preserves_lexicon_scores(predictor):
    custom_predictor = AttributePredictor.from_pretrained(text_backend=TrigramBackend("lexicon scores"))
    actual, _ = compute_scores(custom_predictor, "warm", "gravelous")
    assert actual == pytest.approx(compute_scores(predictor, "warm")[0])


def test_custom_backend_vectors_are_cached_across_predictors():
    first_backend = TrigramBackend("cached")
    second_backend = TrigramBackend("cached")
    expected = compute_scores(
        AttributePredictor.from_pretrained(text_backend=first_backend), "warm", "gravelous"
    )
    actual = compute_scores(
        AttributePredictor.from_pretrained(text_backend=second_backend), "warm", "gravelous"
    )
    assert actual == expected
    assert len(first_backend.requested_texts) > 2_000
    assert len(second_backend.requested_texts) < 3


def test_offline_unknown_word_error_mentions_model_and_similar_terms(tmp_path):
    code = """
from voicelex import AttributePredictor, VoicelexError
try:
    AttributePredictor.from_pretrained().explain("gravelous")
except VoicelexError as error:
    print(error)
"""
    message = run_python(code, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path), VOICELEX_CACHE=str(tmp_path))
    assert "all-mpnet-base-v2" in message
    assert "once while online" in message
    assert "gravelly" in message


def test_text_model_infers_only_voice_terms(text_model_predictor):
    vocab = ["like rocks in a blender", "bassline", "quarterly earnings"]
    description = text_model_predictor.describe(MAN_PATH, vocab)
    assert description.basis["bassline"] == "inferred"
    assert description.basis["quarterly earnings"] == "unheard"


def test_text_model_infers_plausible_direction(text_model_predictor):
    assert text_model_predictor.explain("bassline").axes["pitch"] < -0.3


def test_cached_unknown_word_does_not_import_transformers(text_model_predictor):
    text_model_predictor.explain("bassline")
    code = """
import sys, voicelex
voicelex.AttributePredictor.from_pretrained().explain("bassline")
print("transformers" in sys.modules)
"""
    assert run_python(code).strip() == "False"

"""Consistency tests of the lexicon's data files."""

from collections import Counter

import pytest

from voicelex.checkpoint.format import BUNDLED_WEIGHTS_DIRECTORY, open_checkpoint
from voicelex.datasets.corpora.libritts_p import RATED_WORDS
from voicelex.predictor import get_engine
from voicelex.text.lexicon import LEXICON_DIRECTORY, get_unsupported_reason, load_lexicon, load_paraphrases
from voicelex.text.normalization import normalize_phrase
from voicelex.text.parser.spelling import generate_word_forms

# The rated words, the acoustic measures and childhood. An entry's last fallback may use only these axes.
BASE_AXIS_COUNT = 52


def list_definitions(entry):
    """Return `entry`, then each of its fallbacks in the order in which they are tried."""
    return [entry, *list_definitions(entry.fallback)] if entry.fallback else [entry]


def test_lexicon_has_two_thousand_base_terms():
    supported_terms = {term for term, entry in load_lexicon().items() if entry.coverage}
    base_term_count = 0
    for term in supported_terms:
        other_forms = set(generate_word_forms(term)) - {term}
        if other_forms.isdisjoint(supported_terms):
            base_term_count += 1
    assert base_term_count >= 2_000


def test_lexicon_terms_are_normalized():
    for term in load_lexicon():
        assert term == normalize_phrase(term)


def test_lexicon_weights_name_model_axes(predictor):
    composite_names = [axis.name for axis in get_engine(predictor).head.composite_axes]
    axes = {normalize_phrase(axis) for axis in [*predictor.axes, *composite_names]}
    for term, entry in load_lexicon().items():
        for definition in list_definitions(entry):
            assert definition.weights.keys() <= axes, term


def test_lexicon_voice_terms_have_weights_on_base_axes(predictor):
    base_axes = {normalize_phrase(axis) for axis in predictor.axes[:BASE_AXIS_COUNT]}
    for term, entry in load_lexicon().items():
        if entry.category != "recording":
            assert list_definitions(entry)[-1].weights.keys() <= base_axes, term


def test_lexicon_coverage_is_consistent_with_weights():
    for term, entry in load_lexicon().items():
        assert 0 <= entry.coverage <= 1, term
        assert bool(entry.weights) == bool(entry.coverage), term


def test_lexicon_terms_have_weights_or_unsupported_reason():
    for term, entry in load_lexicon().items():
        assert bool(entry.weights) == (entry.unsupported_reason is None), term


@pytest.mark.parametrize(
    ("terms", "expected_reason"),
    [
        (["singing", "crying", "laughing", "sighing", "coughing", "screaming", "humming"], "event"),
        (["drawl", "twang", "scottish", "mandarin", "polish"], "accent"),
        (["stuttering", "stammer", "lisp", "slurred", "dysarthric"], "disorder"),
        (["tall", "catholic"], "trait"),
        (["tuesday"], "unrelated"),
        (["whispering", "shouting", "hoarse", "twangy", "no such entry"], None),
    ],
)
def test_get_unsupported_reason(terms, expected_reason):
    assert {term: get_unsupported_reason(term) for term in terms} == dict.fromkeys(terms, expected_reason)


def test_lexicon_age_and_quality_terms_use_trait_axes(predictor):
    trait_axes = set(predictor.axes[BASE_AXIS_COUNT:])
    for term, entry in load_lexicon().items():
        base_weights = list_definitions(entry)[-1].weights
        is_trait_term = any(abs(base_weights.get(axis, 0)) >= 0.8 for axis in ("old", "young", "raspy"))
        if is_trait_term and term not in trait_axes:
            assert entry.weights.keys() & trait_axes, term


def test_lexicon_has_no_duplicate_terms():
    terms = list(RATED_WORDS)
    for path in LEXICON_DIRECTORY.glob("*.txt"):
        for line in path.read_text("utf-8").splitlines():
            term_field = line.partition("#")[0].partition("|")[0]
            terms += [term for term in term_field.split(",") if term.strip()]
    counts = Counter(map(normalize_phrase, terms))
    assert [term for term, count in counts.items() if count > 1] == []


def test_paraphrases_are_normalized_and_name_known_terms(predictor):
    known_terms = {*load_lexicon(), *map(normalize_phrase, predictor.axes)}
    for phrase, term in load_paraphrases().items():
        assert phrase == normalize_phrase(phrase)
        assert term in known_terms, phrase


def test_bundled_text_vectors_cover_lexicon():
    with open_checkpoint(BUNDLED_WEIGHTS_DIRECTORY / "text", "text-vectors") as checkpoint:
        assert {*load_lexicon(), *load_paraphrases()} <= set(checkpoint.config["texts"])

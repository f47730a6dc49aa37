"""Tests of terms outside the lexicon, on the test split of the benchmark's model-labelled phrases."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

from tests.support import TrigramBackend, require_backend
from voicelex.evaluation.clip_scores import create_scorer
from voicelex.heads.base import compute_quadratic_form
from voicelex.model import load_model
from voicelex.scoring.term_resolver import create_term_resolver
from voicelex.text.lexicon import load_lexicon

PHRASES = tomllib.loads((Path(__file__).parents[2] / "benchmarks" / "phrases.toml").read_text())["test"]


@pytest.fixture(scope="module")
def scorer():
    scorer = create_scorer(load_model().head)
    require_backend(scorer.backend)
    return scorer


@pytest.mark.parametrize(("kind", "min_rate"), [("event", 0.75), ("accent", 0.9), ("disorder", 0.9)])
def test_terms_without_detector_are_unheard(scorer, kind, min_rate):
    phrases = PHRASES["terms"][kind]
    terms = scorer.resolve_phrases(phrases)
    assert np.mean([not term.is_supported for term in terms]) >= min_rate


def test_voice_terms_are_supported(scorer):
    terms = scorer.resolve_phrases(PHRASES["terms"]["voice"])
    assert np.mean([term.is_supported for term in terms]) >= 0.9


@pytest.mark.parametrize(
    ("phrase", "expected_reason"),
    [
        ("geordie twang", "accent"),
        ("speaks hungarian", "accent"),
        ("ululating", "event"),
        ("aphasic", "disorder"),
    ],
)
def test_infer_directions_reports_reason(scorer, phrase, expected_reason):
    assert phrase not in load_lexicon()
    (term,) = scorer.resolver.infer_directions([phrase])
    assert term.unsupported_reason == expected_reason
    assert not scorer.resolve_phrases([phrase])[0].is_supported


def test_paraphrases_follow_their_rated_words(scorer):
    covariance = scorer.head.covariance
    phrases = [phrase for word in scorer.head.words for phrase in PHRASES["paraphrases"][word][:2]]
    word_indices = np.repeat(np.arange(len(scorer.head.words)), 2)
    directions = np.array([term.direction for term in scorer.resolve_phrases(phrases)])
    covariances = (directions * covariance[word_indices]).sum(axis=1)
    variance_products = compute_quadratic_form(directions, covariance) * covariance.diagonal()[word_indices]
    correlations = covariances / np.sqrt(variance_products.clip(1e-12))
    assert correlations.mean() >= 0.6


def test_paper_resolver_rejects_phrase_with_event_word():
    head = load_model(head_name="paper").head
    resolver = create_term_resolver(head, TrigramBackend(name=head.backend_name))
    event, voice_term = resolver.infer_directions(["sobbing quietly", "like melted chocolate"])
    assert event.unsupported_reason == "event"
    assert voice_term.is_supported

"""Tests that `grammar.toml` and the tagger's roles refer only to terms that the model can score."""

from voicelex.text.parser.grammar import load_grammar
from voicelex.text.parser.tagger import TERM_BY_ROLE


def test_paraphrase_terms_are_supported(predictor):
    for term in set(load_grammar().paraphrases.values()):
        assert predictor.explain(term).basis != "unheard", term


def test_role_terms_are_supported(predictor):
    for term in TERM_BY_ROLE.values():
        assert predictor.explain(term).basis != "unheard", term

"""Tests of which vocabulary items are embedded as a whole."""

from functools import partial

import pytest

from voicelex.scoring.idioms import merge_idiom
from voicelex.text.lexicon import load_lexicon
from voicelex.text.parser.parse import parse_prompt
from voicelex.text.parser.spelling import find_base_term


def parse_phrase(phrase):
    return parse_prompt(phrase, partial(find_base_term, is_known=load_lexicon().__contains__))


@pytest.mark.parametrize("phrase", ["full of beans", "like aged wine", "never blows their own trumpet"])
def test_merge_idiom_makes_one_clause(phrase):
    merged = merge_idiom(parse_phrase(phrase), custom_terms=())
    assert [(clause.term, clause.weight) for clause in merged.clauses] == [(phrase, 1)]
    assert merged.ignored_spans == []


def test_merge_idiom_reduces_modified_event_to_event():
    merged = merge_idiom(parse_phrase("a nervous chuckle"), custom_terms=())
    assert [clause.term for clause in merged.clauses] == ["chuckle"]


@pytest.mark.parametrize(
    "phrase",
    [
        "deep husky",
        "not velveteen",
        "deep, for adverts",
        "a deep Scottish voice",
        "deep with a chuckle",
        "a woman laughing",
        "whispering to a cat",
        "battle cry",
    ],
)
def test_merge_idiom_keeps_clauses(phrase):
    parsed = parse_phrase(phrase)
    assert merge_idiom(parsed, custom_terms=()) == parsed


def test_merge_idiom_keeps_custom_term():
    parsed = parse_phrase("a nervous chuckle")
    assert merge_idiom(parsed, custom_terms={"nervous"}) == parsed

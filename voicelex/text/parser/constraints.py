"""Constraints on the tagger's output, for the cases that the dictionaries decide or that it is unsure of."""

from collections.abc import Container, Sequence
from itertools import takewhile

import numpy as np

from voicelex.text.lexicon import get_unsupported_reason
from voicelex.text.parser.lexemes import Lexeme
from voicelex.text.parser.spelling import has_descriptive_ending
from voicelex.text.parser.tagger import POLARITIES, Tag

_ROLE_BY_CLASS = {"foreign": "demand", "quote": "context"}
_FINITE_VERBS = ("is", "are", "has", "sounds", "speaks", "talks")
# An unknown word is sent to the text backend only if the tagger is this sure that it describes the voice.
_MIN_UNKNOWN_TERM_PROBABILITY = 0.9


def constrain_tags(
    lexemes: Sequence[Lexeme], tags: Sequence[Tag], custom_terms: Container[str], *, english_only: bool
) -> list[Tag]:
    """Correct the roles of `tags`, and the negation of each term where the preceding words determine it."""
    constrained = []
    for index, (lexeme, tag) in enumerate(zip(lexemes, tags, strict=True)):
        following = lexemes[min(index + 1, len(lexemes) - 1)]
        if tag.role == "term" and following.text != "free":  # "rasp-free" is negated by what follows it
            tag = _constrain_negation(tag, lexemes[:index])

        if lexeme.word_class == "term":
            role = _select_term_role(lexeme, tag.role, following, custom_terms)
        elif lexeme.word_class == "unknown" and tag.role == "term" and english_only:
            is_probable = tag.probability >= _MIN_UNKNOWN_TERM_PROBABILITY
            role = "term" if is_probable and has_descriptive_ending(lexeme.text) else "demand"
        elif lexeme.word_class in ("pronoun", "voice") and tag.role == "term":
            role = "filler"  # `extraction` reads the pronouns in filler
        else:
            role = _ROLE_BY_CLASS.get(lexeme.word_class, tag.role)
        constrained.append(tag._replace(role=role))
    return constrained


def _constrain_negation(tag: Tag, preceding: Sequence[Lexeme]) -> Tag:
    """Negate a term directly after an odd number of negations, and never in a predicate that has had none."""
    sentence = [lexeme.word_class for lexeme in reversed(preceding[_find_predicate_start(preceding) :])]
    modifiers = takewhile(lambda word_class: word_class in ("negation", "intensifier"), sentence)
    negation_count = list(modifiers).count("negation")
    if negation_count == 0 and "negation" in sentence:
        return tag  # the tagger decides the scope of that negation
    polarities = list(POLARITIES.values())
    sign, _ = polarities[tag.polarity_scores.argmax()]
    # A midpoint has no negated form.
    polarity = (sign or 1, True) if negation_count % 2 else (sign, False)
    return tag._replace(polarity_scores=np.array([candidate == polarity for candidate in polarities], float))


def _find_predicate_start(lexemes: Sequence[Lexeme]) -> int:
    """Return the index after the last full stop, or of the last verb such as that of "and is"."""
    for index in range(len(lexemes), 0, -1):
        previous = lexemes[index - 1]
        has_verb = index < len(lexemes) and lexemes[index].text in _FINITE_VERBS
        if previous.word_class == "stop" or (has_verb and previous.text in ("and", "but")):
            return index
    return 0


def _select_term_role(lexeme: Lexeme, role: str, following: Lexeme, custom_terms: Container[str]) -> str:
    """Return the role of a known term, which is the tagger's `role` in most cases."""
    unsupported_reason = get_unsupported_reason(str(lexeme.term))
    if lexeme.term in custom_terms:
        if len(lexeme.tokens) > 1 or (unsupported_reason and role == "demand"):
            return "term"
    elif role == "term" and unsupported_reason == "unrelated":
        return "context"
    if role == "modifier" and following.word_class == "person":  # "a low female voice" is not less female
        return "term"
    return role

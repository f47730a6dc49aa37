"""The tagger's input features. They give a term's lexicon class, so that new terms need no training."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from voicelex.text.lexicon import load_lexicon
from voicelex.text.parser.clauses import get_term_kind
from voicelex.text.parser.lexemes import Lexeme
from voicelex.text.parser.spelling import is_english_word

_MIN_SUFFIXED_LENGTH = 5
_MIN_BARE_AGE = 3  # years; a smaller number without a unit is not an age


class TokenFeatures(NamedTuple):
    """The categorical features of one token. An empty string means that the feature does not apply.

    Attributes:
        word: The normalized token, with every number written as "0".
        suffix: The last three letters of a long word.
        word_class: The class of the token's lexeme, refined for numbers and unknown words.
        term_class: What the lexicon says about the lexeme's term.
        position: Whether the token is the first or a later token of a lexeme that has several.
        shape: Whether the token is capitalized, and whether a hyphen precedes it.
    """

    word: str
    suffix: str
    word_class: str
    term_class: str
    position: str
    shape: str


def extract_features(
    phrase: str, lexemes: Sequence[Lexeme], custom_terms: Container[str] = (), *, english_only: bool
) -> list[TokenFeatures]:
    """Return the features of every token of `lexemes`, which were split from `phrase`.

    A term in `custom_terms` describes the voice, whatever the lexicon says about it.
    """
    features = []
    has_lower_case = not phrase.isupper()
    for lexeme in lexemes:
        word_class = _get_word_class(lexeme, english_only=english_only)
        term_class = "voice" if lexeme.term in custom_terms else _get_term_class(lexeme.term)
        for index, token in enumerate(lexeme.tokens):
            position = "later" if index else "first"
            hyphen = "-" if phrase[token.start - 1 : token.start] == "-" else ""
            capital = "A" if has_lower_case and phrase[token.start].isupper() else ""
            token_features = TokenFeatures(
                word=_get_word(token.text, is_word=token.is_word),
                suffix=token.text[-3:] if token.is_word and len(token.text) >= _MIN_SUFFIXED_LENGTH else "",
                word_class=word_class,
                term_class=term_class,
                position=position if len(lexeme.tokens) > 1 else "",
                shape=hyphen + capital,
            )
            features.append(token_features)
    return features


def _get_word(text: str, *, is_word: bool) -> str:
    if not is_word:
        return f"<{text}>"
    return "0" if text[:1].isdigit() else text.removesuffix("'s")


def _get_word_class(lexeme: Lexeme, *, english_only: bool) -> str:
    if quantity := lexeme.quantity:
        if quantity.name is None or (not quantity.is_explicit and quantity.high < _MIN_BARE_AGE):
            return "other number"
        if quantity.name != "age":
            return "measure"
        return "age number" if quantity.is_explicit else "bare number"
    if lexeme.word_class == "unknown" and not is_english_word(lexeme.text):
        # A multilingual text backend can score a word of another language like any term.
        return "non-word" if english_only else "term"
    return lexeme.word_class


def _get_term_class(term: str | None) -> str:
    if term is None:
        return ""
    entry = load_lexicon().get(term)
    if entry and entry.unsupported_reason:
        return entry.unsupported_reason
    if entry and entry.category in ("casting", "characters"):
        return entry.category
    return "recording" if get_term_kind(term) == "recording" else "voice"

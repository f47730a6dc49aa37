"""Validation and normalization of the words and phrases that users supply."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import islice

from voicelex.errors import VocabularyError

MAX_PHRASE_CHARACTERS = 500
MAX_WORDS = 100_000

# A comma between digits belongs to a number, as in "1,000 Hz".
_LIST_SEPARATOR = re.compile(r"(?<!\d),|,(?!\d{3}\b)|[;\r\n，；、]")
_PUNCTUATION = re.compile(r"(?:[,;!?&+/()、。]|[.:](?!\d))+")
# Whitespace, underscores, hyphens, quotation marks, and apostrophes that are not inside a word.
_WORD_SEPARATORS = re.compile(r"[\s_\"“”\ufeff\u200b\u2010-\u2015-]+|(?<!\w)'|'(?!\w)")


def validate_word_list(words: Iterable[str], parameter_name: str = "vocab") -> tuple[str, ...]:
    """Return `words` as a tuple. Its elements are validated later, by `normalize_phrase`.

    Raises:
        VocabularyError: If `words` is a single string, is not iterable, is empty, or has more than
            `MAX_WORDS` elements. The message refers to it as `parameter_name`.
    """
    if isinstance(words, str | bytes) or not isinstance(words, Iterable):
        raise VocabularyError(
            f"{parameter_name} must be a list of words, not {words!r:.60}. Write [{words!r:.60}]."
        )
    word_list = tuple(islice(words, MAX_WORDS + 1))
    if not word_list:
        raise VocabularyError(f"{parameter_name} is empty. Pass at least one word.")
    if len(word_list) > MAX_WORDS:
        raise VocabularyError(
            f"{parameter_name} has over {MAX_WORDS:,} words, which is the limit. Pass fewer in each call."
        )
    return word_list


def split_word_list(text: str) -> list[str]:
    """Split typed words or phrases at commas, semicolons and line breaks, and drop the empty ones."""
    return [word.strip() for word in _LIST_SEPARATOR.split(text) if word.strip()]


def normalize_phrase(phrase: str) -> str:
    """Case-fold `phrase`, replace hyphens with single spaces, and replace punctuation with " , ".

    Raises:
        VocabularyError: If `phrase` is not a string, has no letter or digit, or is longer than
            `MAX_PHRASE_CHARACTERS`.
    """
    if not isinstance(phrase, str):
        raise VocabularyError(f"expected a word or phrase, got {type(phrase).__name__} {phrase!r:.60}.")
    if len(phrase) > MAX_PHRASE_CHARACTERS:
        raise VocabularyError(
            f"the phrase {phrase[:40]!r}... is too long: {len(phrase)} characters, and the limit "
            f"is {MAX_PHRASE_CHARACTERS}."
        )
    text = unicodedata.normalize("NFKC", phrase).casefold().replace("\u2019", "'")
    text = _WORD_SEPARATORS.sub(" ", text)
    text = _PUNCTUATION.sub(" , ", text)
    text = " ".join(text.split()).strip(" ,")
    if not any(character.isalnum() for character in text):
        raise VocabularyError(f"the phrase {phrase!r} is empty. Pass a word, such as 'warm'.")
    return text

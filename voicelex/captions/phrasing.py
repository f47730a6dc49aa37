"""Helpers that assemble English sentences. They skip empty strings, which stand for omitted attributes."""

import re
from collections.abc import Sequence

# "European", "Ukrainian", "Ugandan" and "Uruguayan" start with a consonant sound, and "RP" with a vowel.
_VOWEL_SOUND = re.compile(r"(?!eu|uk|uga|uru)[aeiou]|rp\b", re.IGNORECASE)


def add_article(noun_phrase: str) -> str:
    """Prefix "a" or "an" to `noun_phrase`."""
    article = "an" if _VOWEL_SOUND.match(noun_phrase) else "a"
    return f"{article} {noun_phrase}"


def format_noun_phrase(adjective: str, noun: str) -> str:
    """Return a phrase such as "a deep voice", or "" if `adjective` is empty."""
    return add_article(f"{adjective} {noun}") if adjective else ""


def prefix_phrase(prefix: str, phrase: str, suffix: str = "") -> str:
    """Return `phrase` between `prefix` and `suffix`, or "" if `phrase` is empty."""
    return f"{prefix} {phrase}{suffix}" if phrase else ""


def join_phrases(*phrases: str) -> str:
    """Join the non-empty phrases with spaces."""
    return " ".join(phrase for phrase in phrases if phrase)


def join_with_and(items: Sequence[str]) -> str:
    """Join the non-empty items as "a, b and c"."""
    items = [item for item in items if item]
    if len(items) <= 1:
        return "".join(items)
    return f"{', '.join(items[:-1])} and {items[-1]}"


def join_sentences(*sentences: str) -> str:
    """Join the non-empty sentences, each with an initial capital and one final period."""
    return " ".join(f"{text[0].upper()}{text[1:].rstrip('.')}." for text in sentences if text)

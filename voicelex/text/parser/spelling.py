"""Spelling correction and morphological variants of English words, using pyspellchecker's dictionary."""

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

from voicelex.text.parser.grammar import load_grammar

# Substitutions between American and British spelling, in both directions, since the lexicon has both.
_SPELLING_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=\w{3})or(?=s?$|ed|less|ful|ing|able|ly)", "our"),
        (r"(?<=\w{3})our(?=s?$|ed|less|ful|ing|able|ly)", "or"),
        (r"(?<=\w{3}[ea])l(?=ed|ing|er|y$|ous)", "ll"),
        (r"(?<=\w{3}[ea])ll(?=ed|ing|er|ous)", "l"),
        (r"(?<=\w{3}[iy])z", "s"),
        (r"(?<=\w{3}[iy])s(?=e|ing)", "z"),
        (r"(?<=[bgt])er$", "re"),
        (r"(?<=[bgt])re$", "er"),
        (r"gray", "grey"),
        (r"nemi", "naemi"),
        (r"^aging", "ageing"),
    )
]
_STEM_AND_SUFFIX = re.compile(r"(\w{3,}?)(ness|ish|est|er|ally|ly|ing|es|s)")
# The endings of the adjectives from which a noun with each suffix may be derived, the most probable first.
_ADJECTIVE_ENDINGS_BY_NOUN_SUFFIX = {
    "ility": ("le", "ile"),
    "osity": ("ous",),
    "ity": ("", "e", "ous"),
    "ence": ("ent",),
    "ency": ("ent",),
    "ance": ("ant", "ed"),
    "ancy": ("ant",),
    "acy": ("ate",),
    "ation": ("ate", "ated", "ed", "ant"),
    "ion": ("ed", "ous", "ate"),
    "ment": ("ed", "d"),
    "ism": ("istic", "ic", "al", ""),
    "thy": ("thetic",),
    "sty": ("st",),
    "lty": ("l",),
}
_MIN_NOUN_STEM_LENGTH = 3
_CORRECTABLE_WORD_LENGTHS = range(4, 25)


@functools.cache
def _load_spell_checker() -> Any:
    from spellchecker import SpellChecker

    return SpellChecker(distance=1)


def is_english_word(word: str) -> bool:
    """Return whether the English dictionary contains `word`, with or without a possessive "'s"."""
    spell_checker = _load_spell_checker()
    return word in spell_checker or word.removesuffix("'s") in spell_checker


def is_embeddable_word(word: str) -> bool:
    """Return whether an English text model can be expected to understand `word`.

    It must be in the dictionary, or consist of ASCII letters and end like an adjective.
    """
    has_adjective_ending = word.endswith(load_grammar().adjective_endings)
    return is_english_word(word) or (word.isascii() and word.isalpha() and has_adjective_ending)


def has_descriptive_ending(word: str) -> bool:
    """Return whether `word` ends like an adjective or like an abstract noun."""
    return word.endswith((*load_grammar().adjective_endings, *_ADJECTIVE_ENDINGS_BY_NOUN_SUFFIX, "ness"))


def correct_spelling(word: str, is_known: Callable[[str], bool]) -> str | None:
    """Return a dictionary word at edit distance 1 from the misspelled `word`, or None if there is none.

    Only candidates that `is_known` accepts are considered. A transposition is preferred, because it is
    the most probable typo; after that, the most frequent word is.
    """
    if len(word) not in _CORRECTABLE_WORD_LENGTHS or not (word.isascii() and word.isalpha()):
        return None
    spell_checker = _load_spell_checker()

    def rank_candidate(candidate: str) -> tuple[bool, int]:
        is_transposition = sorted(candidate) == sorted(word)
        return is_transposition, spell_checker[candidate]

    candidates: list[str] = sorted(spell_checker.candidates(word) or ())
    return max(filter(is_known, candidates), key=rank_candidate, default=None)


def find_base_term(term: str, is_known: Callable[[str], bool]) -> str | None:
    """Return `term` if `is_known` accepts it, or else the known term of which it is a variant, or None."""
    if is_known(term):
        return term
    if term in load_grammar().not_variants:
        return None
    base_term = next(filter(is_known, generate_word_forms(term)), None)
    if base_term is None:
        return None if " " in term else next(filter(is_known, generate_noun_adjectives(term)), None)

    # A true comparative has a superlative: "deeper" has "deepest", but "manner" has no "mannest".
    comparative = re.fullmatch(r"(?P<stem>\w+[^i])(er|est)", term)
    if comparative and not base_term.endswith("re") and not is_english_word(comparative["stem"] + "est"):
        return None
    return base_term


def generate_word_forms(term: str) -> Iterator[str]:
    """Yield `term`, then its candidate base forms by spelling and by suffix: "raspier" gives "raspy"."""
    yield term
    yield term.removesuffix("'s")
    words = term.split()
    for word in words:
        for variant in _get_spelling_variants(word):
            yield term.replace(word, variant)
    if match := _STEM_AND_SUFFIX.fullmatch(term):
        stem, suffix = match.groups()
        yield from _generate_base_forms(stem, suffix)


def generate_noun_adjectives(noun: str) -> Iterator[str]:
    """Yield the candidate adjectives for `noun`: "proud" for "pride", "sincere" for "sincerity"."""
    if adjective := load_grammar().noun_adjectives.get(noun):
        yield adjective
    for suffix, endings in _ADJECTIVE_ENDINGS_BY_NOUN_SUFFIX.items():
        stem = noun.removesuffix(suffix)
        if noun.endswith(suffix) and len(stem) >= _MIN_NOUN_STEM_LENGTH:
            yield from (stem + ending for ending in endings)


@functools.lru_cache(maxsize=4096)
def _get_spelling_variants(word: str) -> tuple[str, ...]:
    """Return the American or British spellings of `word` that differ from it."""
    variants = (pattern.sub(replacement, word) for pattern, replacement in _SPELLING_RULES)
    return tuple(variant for variant in variants if variant != word)


def _generate_base_forms(stem: str, suffix: str) -> list[str]:
    """Return the words from which `stem + suffix` may be derived, the most probable first."""
    if suffix == "ing":  # "slurring" -> "slurred"
        return [f"{stem}ed"]
    if suffix in ("es", "s"):  # "mumbles" -> "mumbling"
        return [f"{stem}ing"]

    forms = []
    if stem.endswith("i"):  # "raspier" -> "raspy"
        forms.append(f"{stem[:-1]}y")
    if suffix in ("er", "est"):  # "cuter" -> "cute"
        forms += [f"{stem}e", stem]
    else:  # "gently" -> "gentle"
        forms += [stem, f"{stem}le"]
    if stem[-1] == stem[-2]:  # "thinner" -> "thin"
        forms.append(stem[:-1])
    if suffix == "ally":  # "formally" -> "formal"
        forms.append(f"{stem}al")
    if suffix == "ly" and stem.endswith("l"):  # "shrilly" -> "shrill"
        forms.append(f"{stem}l")
    return forms

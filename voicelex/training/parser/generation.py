"""Generation of labelled prompts, by filling the slots of `templates.toml` at random."""

import random
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path

from voicelex.text.lexicon import get_unsupported_reason, load_lexicon
from voicelex.text.parser.clauses import get_term_kind
from voicelex.text.parser.grammar import load_grammar
from voicelex.text.parser.lexemes import TermLookup
from voicelex.text.parser.spelling import is_english_word

DATA_DIRECTORY = Path(__file__).parent

_SLOT_PATTERN = re.compile(r"\{(\w+)\}")
_LABELLED_SPAN = re.compile(r"\[([^]]+)\](?:\(([^)]+)\))?")
_RECOMBINATION_RATE = 0.4  # the probability that a replaceable word is replaced
_ADJECTIVE_SUFFIXES = ("ous", "ful", "ive", "ish", "less", "istic", "ical", "able")
_ABSTRACT_NOUN_SUFFIXES = ("ness", "ity", "ism", "ence", "ance", "ment", "tion")
_NON_DESCRIPTIVE_CATEGORIES = ("age", "casting", "characters", "recording")
# Pairs of a pattern and its replacement, which remove the spaces that empty alternatives leave.
_WHITESPACE_RULES = ((r"\s+", " "), (r"\[ ", "["), (r" ([],.;:])", r"\1"), (r"- (?=\w)(?<! - )", "-"))
_SENTENCE_START = re.compile(r"(^|\. )(\[?)([a-z])")
_ARTICLE_BEFORE_VOWEL = re.compile(r"\ba(?= \[?[aeiouAEIOU])")


class PromptGenerator:
    """Generates prompts in the markup of `prompts.txt`.

    Args:
        lookup: The parser's term lookup.
        common_words: The words that have a word vector, from which the unknown words are sampled.
        rng: The source of all random choices.
    """

    def __init__(self, lookup: TermLookup, common_words: Sequence[str], rng: random.Random) -> None:
        self._rng = rng
        self._alternatives = load_templates() | _collect_lexicon_slots(lookup, common_words)
        adjectives = [*self._alternatives["lexicon_adjective"], *self._alternatives["common_adjective"]]
        self._unknown_words = frozenset(self._alternatives["any_word"])
        self._slot_by_word = {
            **dict.fromkeys(adjectives, "{any_adjective}"),
            **dict.fromkeys(self._alternatives["lexicon_noun"], "{quality_word}"),
            **dict.fromkeys(self._alternatives["lexicon_role"], "{lexicon_role}"),
            **dict.fromkeys(("man", "woman", "boy", "girl"), "{person}"),
            **dict.fromkeys(("male", "female"), "{sex}"),
        }

    def generate_prompt(self) -> str:
        """Return one labelled prompt."""
        text = self._expand_slots("{prompt}")
        for pattern, replacement in _WHITESPACE_RULES:
            text = re.sub(pattern, replacement, text)
        text = _ARTICLE_BEFORE_VOWEL.sub("an", text.strip())
        if self._rng.random() < 0.3:
            text = text.removesuffix(".")
        if self._rng.random() < 0.65:
            text = _SENTENCE_START.sub(lambda match: match[0].upper(), text)
        return text

    def recombine_prompt(self, line: str) -> str:
        """Return a labelled prompt with some of its words replaced by others of the same class."""

        def replace_span(match: re.Match[str]) -> str:
            text, role = match.groups()
            if role not in (None, "context"):
                return match[0]
            words = [self._replace_word(word, is_context=role == "context") for word in text.split(" ")]
            return match[0].replace(text, " ".join(words), 1)

        return _LABELLED_SPAN.sub(replace_span, line)

    def _replace_word(self, word: str, *, is_context: bool) -> str:
        slot = self._slot_by_word.get(word.casefold())
        if slot is None and is_context and word in self._unknown_words:
            slot = "{any_word}"
        if slot is None or self._rng.random() > _RECOMBINATION_RATE:
            return word
        return self._expand_slots(slot)

    def _expand_slots(self, template: str) -> str:
        return _SLOT_PATTERN.sub(
            lambda match: self._expand_slots(self._rng.choice(self._alternatives[match[1]])), template
        )


def load_templates() -> dict[str, list[str]]:
    """Load the alternatives of every slot in `templates.toml` and `words.toml`."""
    slots: dict[str, str] = {}
    for file_name in ("templates.toml", "words.toml"):
        slots |= tomllib.loads((DATA_DIRECTORY / file_name).read_text("utf-8"))
    return {name: [item.strip() for item in re.split(r"[|\n]", text)] for name, text in slots.items()}


def _collect_lexicon_slots(lookup: TermLookup, common_words: Sequence[str]) -> dict[str, list[str]]:
    """Return the slots that are filled from the lexicon, the grammar or `common_words`."""
    grammar = load_grammar()
    lexicon = load_lexicon()
    reserved = {*grammar.word_classes, *grammar.people, *grammar.ages, *grammar.pronouns}
    terms = [
        term
        for term, entry in lexicon.items()
        if entry.coverage
        and entry.category not in _NON_DESCRIPTIVE_CATEGORIES
        and get_term_kind(term) != "recording"
        and term not in reserved
        and term.split()[0] not in ("high", "low")  # the templates label these as scales
    ]
    nouns = [term for term in terms if term.endswith(_ABSTRACT_NOUN_SUFFIXES)]
    adjectives = [term for term in terms if term not in nouns]
    words = [word for word in common_words if len(word) > 3 and word not in reserved]
    nouns += [word for word in words if word.endswith(_ABSTRACT_NOUN_SUFFIXES) and lookup(word) in adjectives]
    nouns += grammar.noun_adjectives
    adjectives += [word for word in words if word not in lexicon and lookup(word) == word]  # the rated words
    unknown_words = [word for word in words if not lookup(word)]
    english_words = [word for word in unknown_words if is_english_word(word)]
    adverbs = [f"{adjective}ly" for adjective in adjectives if is_english_word(f"{adjective}ly")]
    return {
        "lexicon_adjective": [adjective.replace(" ", "-") for adjective in adjectives],
        "lexicon_adverb": [adverb for adverb in adverbs if adverb not in reserved],
        "lexicon_noun": nouns,
        "capitalized_noun": [noun.capitalize() for noun in nouns],
        "lexicon_role": [term for term, entry in lexicon.items() if entry.category == "characters"],
        "genre": [term for term, entry in lexicon.items() if entry.category == "casting"],
        "grammar_person": [person for person in grammar.people if len(person) > 1],
        "unknown_adjective": [word for word in english_words if word.endswith(_ADJECTIVE_SUFFIXES)],
        "unknown_noun": [word for word in english_words if word.endswith(("ness", "ity", "ence"))],
        "lexicon_event": [term for term in lexicon if get_unsupported_reason(term) in ("event", "disorder")],
        "unknown_name": [word.capitalize() for word in unknown_words if not is_english_word(word)],
        "any_word": [word for word in english_words if not word.endswith((*_ADJECTIVE_SUFFIXES, "ed", "y"))],
    }

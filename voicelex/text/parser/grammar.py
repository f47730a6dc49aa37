"""Loading of `grammar.toml` into lookup tables that are keyed by phrase."""

import functools
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple


class PersonNoun(NamedTuple):
    """The sex and the age range, in years, that a noun such as "grandmother" implies."""

    sex: str = ""
    min_age: float | None = None
    max_age: float | None = None


@dataclass(frozen=True, kw_only=True)
class QuantityRule:
    """The rules for recognizing one numeric quantity, such as pitch in Hz.

    Attributes:
        kind: The kind of the clauses that the quantity produces.
        units: Units that identify the quantity by themselves.
        names: Words that can name the quantity before its value.
        shared_units: Units that identify the quantity only after one of `names`.
        min_value: The smallest plausible value.
        max_value: The largest plausible value.
        absolute_tolerance: The half-width of the range around a single value, in the quantity's units.
        relative_tolerance: The same as a fraction of the value, used if `absolute_tolerance` is 0.
    """

    kind: str
    units: Sequence[str]
    names: Sequence[str]
    shared_units: Sequence[str]
    min_value: float
    max_value: float
    absolute_tolerance: float
    relative_tolerance: float


@dataclass(frozen=True, kw_only=True)
class Grammar:
    """The word lists of `grammar.toml`, whose comments explain each list."""

    word_classes: Mapping[str, str]  # word or phrase -> key of `[classes]`

    vague_categories: frozenset[str]
    vague_coverage_threshold: float
    vague_exceptions: frozenset[str]

    paraphrases: Mapping[str, str]  # fixed phrase -> lexicon term

    people: Mapping[str, PersonNoun]
    ages: Mapping[str, tuple[float, float]]  # word -> range in years
    sexes: Mapping[str, str]  # word -> "female" or "male"
    sex_adjectives: Mapping[str, str]  # adjective -> "female" or "male"
    pronouns: Mapping[str, str]  # pronoun -> "female" or "male"

    number_words: Mapping[str, Sequence[str]]  # by list name, such as "tens" or "above"
    quantities: Mapping[str, QuantityRule]

    noun_adjectives: Mapping[str, str]  # noun -> adjective
    adjective_endings: tuple[str, ...]
    not_variants: frozenset[str]


def split_comma_list(text: str) -> list[str]:
    """Split `text` at commas, collapse the whitespace in each phrase, and drop empty phrases."""
    return [" ".join(phrase.split()) for phrase in text.split(",") if phrase.strip()]


@functools.cache
def load_grammar() -> Grammar:
    """Load `grammar.toml`. The result is cached."""
    tables = tomllib.loads(Path(__file__).with_name("grammar.toml").read_text("utf-8"))
    noun_adjectives = [pair.split() for pair in split_comma_list(tables["spelling"]["noun_adjectives"])]
    return Grammar(
        word_classes=invert_table(tables["classes"]),
        vague_categories=_parse_set(tables["vague"]["categories"]),
        vague_coverage_threshold=tables["vague"]["coverage_threshold"],
        vague_exceptions=_parse_set(tables["vague"]["exceptions"]),
        paraphrases=invert_table(tables["paraphrases"]),
        people={word: PersonNoun(*values) for word, values in _expand_keys(tables["people"]).items()},
        ages={word: (low, high) for word, (low, high) in _expand_keys(tables["ages"]).items()},
        sexes=invert_table(tables["sexes"]),
        sex_adjectives=invert_table(tables["sex_adjectives"]),
        pronouns=invert_table(tables["pronouns"]),
        number_words={name: split_comma_list(words) for name, words in tables["numbers"].items()},
        quantities={name: _parse_quantity_rule(table) for name, table in tables["quantities"].items()},
        noun_adjectives={noun: adjective for noun, adjective in noun_adjectives},
        adjective_endings=tuple(split_comma_list(tables["spelling"]["adjective_endings"])),
        not_variants=_parse_set(tables["spelling"]["not_variants"]),
    )


def _parse_set(text: str) -> frozenset[str]:
    return frozenset(split_comma_list(text))


def invert_table(table: Mapping[str, str]) -> dict[str, str]:
    """Convert `{name: "a, b"}` to `{"a": name, "b": name}`."""
    return {phrase: name for name, phrases in table.items() for phrase in split_comma_list(phrases)}


def _expand_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    """Convert `{"a, b": value}` to `{"a": value, "b": value}`."""
    return {phrase: value for phrases, value in table.items() for phrase in split_comma_list(phrases)}


def _parse_quantity_rule(table: Mapping[str, Any]) -> QuantityRule:
    min_value, max_value = table["limits"]
    return QuantityRule(
        kind=table["kind"],
        units=split_comma_list(table["units"]),
        names=split_comma_list(table.get("names", "")),
        shared_units=split_comma_list(table.get("shared_units", "")),
        min_value=min_value,
        max_value=max_value,
        absolute_tolerance=table.get("absolute_tolerance", 0),
        relative_tolerance=table.get("relative_tolerance", 0),
    )

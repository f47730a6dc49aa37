"""Parsing of ages and other numeric quantities: "in her late 30s", "150-160 wpm", "SNR above 40 dB"."""

import functools
import math
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from voicelex.text.parser.grammar import load_grammar

MAX_QUANTITY_TOKENS = 14
# Ranges in years from the start of a decade, as in "early 30s".
_DECADE_SUBRANGES = {"early": (0, 3), "mid": (3, 7), "middle": (3, 7), "late": (6, 9)}
_FULL_DECADE = (0, 9)


class Quantity(NamedTuple):
    """A numeric range in a prompt.

    Attributes:
        name: A key of `Grammar.quantities`, or None if the number is not a supported quantity.
        low: The lower bound, which can be `-math.inf`.
        high: The upper bound, which can be `math.inf`.
        is_explicit: Whether a unit or a name identifies the quantity. If not, the number is an age only
            where no noun follows it.
    """

    name: str | None
    low: float
    high: float
    is_explicit: bool


def convert_number_words(words: Sequence[str]) -> list[str]:
    """Replace number words with digits, and return one string for each of `words`.

    `["thirty", "five"]` becomes `["35", ""]`, "forties" becomes "40s", and "fortyish" becomes "40 ish".
    "Zero" and "one" are unchanged.
    """
    small_numbers, tens = _get_number_values()
    converted: list[str] = []
    previous_word = ""
    for word in words:
        if previous_word in tens and 0 < small_numbers.get(word, 0) < 10:
            converted[-1] = str(tens[previous_word] + small_numbers[word])
            converted.append("")
        elif match := _compile_decade_pattern().fullmatch(word):
            decade = tens[match["stem"] + "y"]
            suffix = " ish" if match["suffix"] == "yish" else "s"
            converted.append(f"{decade}{suffix}")
        else:
            value = tens.get(word) or small_numbers.get(word, 0)
            converted.append(str(value) if value > 1 else word)
        previous_word = word
    return converted


def match_quantity(tokens: Sequence[str]) -> tuple[Quantity, int] | None:
    """Match a quantity at the start of `tokens`, which `convert_number_words` has produced.

    Returns:
        The quantity and the number of tokens that it covers, or None if there is no match.
    """
    text = " ".join(token for token in tokens if token) + " "
    if not any(map(str.isdigit, text)):
        return None
    match = _compile_quantity_pattern().match(text)
    if match is None:
        return None

    # A converted token has zero, one or two words. Empty tokens after the match belong to it.
    remaining_word_count = len(match[0].split())
    token_count = 0
    for token in tokens:
        if token and remaining_word_count <= 0:
            break
        remaining_word_count -= len(token.split())
        token_count += 1
    return _create_quantity(match), token_count


def _create_quantity(match: re.Match[str]) -> Quantity:
    unit = (match["unit"] or "").strip()
    stated_name = (match["name"] or "").strip()
    ranges = [_parse_value_range(match[group]) for group in ("first", "second") if match[group]]
    low = min(low for low, _ in ranges)
    high = max(high for _, high in ranges)

    name = _identify_quantity(unit, stated_name)
    rules = load_grammar().quantities
    if name is None or not rules[name].min_value <= low <= high <= rules[name].max_value:
        return Quantity(name=None, low=low, high=high, is_explicit=False)

    if match["above"] or match["plus"] or match["and_above"]:
        high = math.inf
    elif match["below"] or match["and_below"]:
        low = -math.inf
    elif name != "age" or low == high:  # a stated age range is exact; any other value gets a tolerance
        low, high = _widen_to_tolerance(name, low, high)

    # "Forty years" can be a duration, so "years" alone does not identify an age.
    is_explicit = bool(stated_name) or unit not in ("", "years")
    return Quantity(name=name, low=low, high=high, is_explicit=is_explicit)


def _identify_quantity(unit: str, stated_name: str) -> str | None:
    """Return the quantity that has this unit or name. A number with neither is an age."""
    if not unit and not stated_name:
        return "age"
    for name, rule in load_grammar().quantities.items():
        if unit in rule.units:
            return name
        if stated_name in rule.names and (not unit or unit in rule.shared_units):
            return name
    return None


def _widen_to_tolerance(name: str, low: float, high: float) -> tuple[float, float]:
    """Extend the range to at least the quantity's tolerance on both sides of its midpoint."""
    rule = load_grammar().quantities[name]
    tolerance = rule.absolute_tolerance or rule.relative_tolerance * low
    midpoint = (low + high) / 2
    decimals = 0 if name == "age" else 1
    return round(min(low, midpoint - tolerance), decimals), round(max(high, midpoint + tolerance), decimals)


def _parse_value_range(text: str) -> tuple[float, float]:
    """Convert "35" to (35, 35), "30s" to (30, 39), and "mid to late 30s" to (33, 39)."""
    words = text.replace(" something", "s").replace("minus ", "-").split()
    number = words[-1]
    if not number.endswith("s"):
        return float(number), float(number)
    decade = float(number.removesuffix("s"))
    subranges = [_DECADE_SUBRANGES[word] for word in words if word in _DECADE_SUBRANGES] or [_FULL_DECADE]
    return decade + min(low for low, _ in subranges), decade + max(high for _, high in subranges)


@functools.cache
def _get_number_values() -> tuple[dict[str, int], dict[str, int]]:
    """Return the values of the words "zero" to "nineteen", and of "twenty" to "ninety"."""
    number_words = load_grammar().number_words
    small_numbers = {word: value for value, word in enumerate(number_words["small"])}
    tens = {word: 10 * digit for digit, word in enumerate(number_words["tens"], start=2)}
    return small_numbers, tens


@functools.cache
def _compile_decade_pattern() -> re.Pattern[str]:
    stems = "|".join(word.removesuffix("y") for word in load_grammar().number_words["tens"])
    return re.compile(rf"(?P<stem>{stems})(?P<suffix>ies|ysomething|yish)")


@functools.cache
def _compile_quantity_pattern() -> re.Pattern[str]:
    """Compile the pattern of a quantity. Every element ends in a space, so it matches whole tokens."""
    grammar = load_grammar()
    rules = grammar.quantities.values()
    words = {name: _format_alternatives(phrases) for name, phrases in grammar.number_words.items()}
    names = _format_alternatives(name for rule in rules for name in rule.names)
    units = _format_alternatives(unit for rule in rules for unit in (*rule.units, *rule.shared_units))
    subrange = _format_alternatives(_DECADE_SUBRANGES)
    decade = rf"(?:{subrange}(?:to |or )?)*\d0(?:s | something )"
    number = r"(?:minus )?\d+(?:\.\d+)? "
    value = rf"(?:{decade}|{number})"
    return re.compile(
        rf"(?:(?P<name>{names})(?:of |is |at )?)?"
        rf"(?:(?P<above>{words['above']})|(?P<below>{words['below']}))?"
        rf"(?:somewhere )?{words['roughly']}?"
        rf"(?P<first>{value})(?:{units}?(?:to |and |or )(?P<second>{value}))?"
        rf"{words['roughly_after']}?(?P<plus>plus )?(?P<unit>{units})?{words['roughly_after']}?"
        rf"(?:(?P<and_above>{words['and_above']})|(?P<and_below>{words['and_below']}))?"
    )


def _format_alternatives(phrases: Iterable[str]) -> str:
    """Return a pattern that matches the longest of `phrases`, followed by a space."""
    alternatives = "|".join(sorted(phrases, key=len, reverse=True))
    return f"(?:(?:{alternatives}) )"

"""Validation of the speaker metadata that overrides predictions in a caption: `to_prompt(known=...)`."""

import numbers
import re
from collections.abc import Mapping
from typing import Any

from voicelex.errors import VoicelexError
from voicelex.heads.classifiers import ACCENT_OUTPUT, LANGUAGE_OUTPUT
from voicelex.heads.outputs import EMOTIONS, SEXES
from voicelex.prompts.builder import MAX_AGE_YEARS
from voicelex.scoring.scorer import Scorer
from voicelex.text.parser.origins import MAX_NAME_WORDS, Origin, load_origin_tables

_STANDARD_FIELDS = ("sex", "age", "emotion", ACCENT_OUTPUT, LANGUAGE_OUTPUT)
# The words that can follow the name in a metadata value.
_NAME_TERMINATORS = ("accent", "english", "and", ",", "(")
# Each group's exclusive upper bound in years. A caption mentions no age for the group None.
_AGE_GROUPS = ((13, "child"), (20, "teenage"), (36, "young"), (40, None), (60, "middle-aged"), (75, "older"))
_MAX_VALID_AGE_YEARS = 120
_MAX_AGE_RANGE_WIDTH_YEARS = 50
# An age range is represented by the middle of at most this many years from its start.
_AGE_MIDPOINT_SPAN_YEARS = 20


def parse_metadata(scorer: Scorer, metadata: Mapping[str, Any] | None) -> dict[str, str | None]:
    """Convert metadata to the words that a caption uses, and drop the fields that are None, NaN or "".

    Returns:
        Any of "sex" ("female" or "male"), "age" (an age group), "emotion", "accent", "language" and the
        model's other categorical outputs. The value None means that the field is given, but that a caption
        does not mention it, as for a neutral emotion.

    Raises:
        VoicelexError: A key or a value is invalid.
    """
    if metadata is None:
        return {}
    fields = dict.fromkeys([*_STANDARD_FIELDS, *scorer.classes.names])
    if not isinstance(metadata, Mapping) or not metadata.keys() <= fields.keys():
        raise VoicelexError(f"known is {metadata!r:.80}; expected a dict with some of {', '.join(fields)}.")
    values = {name: value for name, value in metadata.items() if not _is_missing(value)}
    return {name: _parse_field(scorer, name, value) for name, value in values.items()}


def _parse_field(scorer: Scorer, name: str, value: Any) -> str | None:
    if name == "sex":
        return _parse_sex(value)
    if name == "age":
        return _parse_age_group(scorer, value)
    if name == "emotion":
        return _parse_emotion(value)
    return _find_class_name(scorer, name, value) or _parse_unlisted_class(scorer, name, value)


def _parse_unlisted_class(scorer: Scorer, name: str, value: Any) -> str:
    """Parse a value that is not a class of the model. Any accent or language is valid."""
    if name == ACCENT_OUTPUT:
        return _parse_accent(value)
    if name == LANGUAGE_OUTPUT:
        return _parse_language(value)
    class_names = ", ".join(key[1] for key in scorer.classes.columns if key[0] == name)
    raise VoicelexError(f"known[{name!r}] is {value!r:.40}; expected one of {class_names}.")


def _find_class_name(scorer: Scorer, output: str, value: Any) -> str | None:
    """Return the class of `output` that `value` names, in any letter case."""
    text = str(value).strip().casefold()
    keys = scorer.classes.columns
    return next((name for key_output, name in keys if key_output == output and name.casefold() == text), None)


def _find_origin(value: Any) -> Origin | None:
    """Look up a name such as "Scottish accent", "England English" or "India and South Asia (...)"."""
    words = re.findall(r"[\w']+|[,(]", str(value).casefold())
    origins = load_origin_tables().origins
    for end in range(min(len(words), MAX_NAME_WORDS), 0, -1):
        origin = origins.get(" ".join(words[:end]))
        if origin and (end == len(words) or words[end] in _NAME_TERMINATORS):
            return origin
    return None


def _parse_accent(value: Any) -> str:
    origin = _find_origin(value)
    if origin is None:
        raise VoicelexError(
            f"known['accent'] is {value!r:.40}; expected an accent, such as 'Scottish' or 'non-native'."
        )
    return origin.name


def _parse_language(value: Any) -> str:
    """Convert a name, or a code such as "pl" or "en-US", to a language's name."""
    origin = _find_origin(value)
    if origin and origin.is_language:
        return origin.name
    code = re.split(r"[-_]", str(value).strip().casefold())[0]
    if name := load_origin_tables().language_codes.get(code):
        return name
    raise VoicelexError(
        f"known['language'] is {value!r:.40}; expected a language or its code, such as 'Polish' or 'pl'."
    )


def _is_missing(value: Any) -> bool:
    is_nan = value != value
    return value is None or is_nan or value == ""


def _parse_sex(value: Any) -> str:
    sign = SEXES.get(str(value).strip().casefold())
    if not sign:
        raise VoicelexError(f"known['sex'] is {value!r:.40}; expected 'female' or 'male'.")
    return "female" if sign > 0 else "male"


def _parse_emotion(value: Any) -> str | None:
    if value not in EMOTIONS:
        raise VoicelexError(f"known['emotion'] is {value!r:.40}; expected one of {', '.join(EMOTIONS)}.")
    return None if value == "neutral" else value


def _parse_age_group(scorer: Scorer, value: Any) -> str | None:
    years = scorer.get_or_compute(("age_years", repr(value)), lambda: _parse_age_years(scorer, value))
    return next((group for upper_bound, group in _AGE_GROUPS if years < upper_bound), "elderly")


def _parse_age_years(scorer: Scorer, value: Any) -> float:
    """Convert a number, or a range in words such as "thirties", to one age in years."""
    if isinstance(value, numbers.Real) and 0 < float(value) <= _MAX_VALID_AGE_YEARS:
        return float(value)
    clauses = scorer.parse_phrase(value).clauses if isinstance(value, str) else []
    age_clause = next((clause for clause in clauses if clause.kind == "age" and clause.bounds), None)
    if age_clause and age_clause.bounds and not age_clause.negated:
        _, low, high = age_clause.bounds
        high = min(high, MAX_AGE_YEARS)
        if high - low <= _MAX_AGE_RANGE_WIDTH_YEARS:
            return (low + min(high, low + _AGE_MIDPOINT_SPAN_YEARS)) / 2
    raise VoicelexError(
        f"known['age'] is {value!r:.40}; expected years, or a range such as 'thirties' or '30-39'."
    )

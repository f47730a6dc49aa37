"""Classification of the columns of a user's table, and their conversion to intensities or classes."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from voicelex.datasets.word_lists import parse_word_intensities
from voicelex.errors import DataError, VocabularyError
from voicelex.heads.outputs import MAX_INTENSITY
from voicelex.manifests.audio_columns import AUDIO_COLUMNS
from voicelex.manifests.entries import is_empty
from voicelex.manifests.segment_columns import is_time_column
from voicelex.manifests.speaker_columns import SPEAKER_COLUMNS
from voicelex.manifests.tables import normalize_column_name, parse_number
from voicelex.text.normalization import normalize_phrase

SEX_COLUMNS = ("sex", "gender")
RATER_COLUMNS = tuple(
    f"{noun}{suffix}"
    for noun in ("rater", "annotator", "listener", "judge", "worker", "participant")
    for suffix in ("", "_id", "id", "_name", "_no", "_number")
)
WORD_LIST_ROLE = "lists of words"
TEXT_ROLE = "left out: text"

_METADATA_ROLES = {
    **dict.fromkeys((*AUDIO_COLUMNS, "channel"), "about the audio"),
    **dict.fromkeys(SPEAKER_COLUMNS, "about the speaker"),
    **dict.fromkeys(SEX_COLUMNS, "the speaker's sex"),
    **dict.fromkeys(RATER_COLUMNS, "the rater"),
    "split": "the split",
}
# A column name with one of these tokens denotes a count, a measurement or an identifier, not a rating.
_NON_RATING_TOKENS = frozenset(
    """id ids idx index no num number n count unnamed row age year years yob date time timestamp duration
    dur length len size bytes bits bit bitrate rate samplerate samplingrate sr fs sample samples sampling
    frames channels hz khz db dbfs lufs ms s sec secs seconds snr f0 wpm wer cer votes words tokens chars
    characters syllables chapter book session take trial block batch fold order version utterance utt
    sentence segment clip item stimulus rater annotator listener height cm kg bmi mic microphone site label
    class category group code flag""".split()
)
_MISSING_VALUE_MARKERS = frozenset(["", *"n/a #n/a n.a. na <na> nan null none missing - -- – — ? .".split()])
_NUMBER = re.compile(r"[-+\u2212]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
_MAX_RATING_MAGNITUDE = 100
_LIKERT_MAXIMUM = 10
_COMMON_SCALE_MAXIMA = (MAX_INTENSITY, _LIKERT_MAXIMUM, _MAX_RATING_MAGNITUDE)
_MAX_OUTLIER_FRACTION = 0.1
_MAX_TOKENS_PER_WORD = 5
_MAX_CLASS_COUNT = 200
_WORD_LIST_COLUMNS = ("words", "tags")
_TRANSCRIPT_COLUMNS = ("text", "transcript", "transcription", "sentence", "prompt")
_CLASS_COLUMNS = ("accent", "accents", "dialect", "language")  # their classes can contain punctuation
_ROW_COUNTER_LENGTH_THRESHOLD = 20  # a longer run of consecutive integers is taken for row numbers


class Cell(NamedTuple):
    """The text of a table cell, and its location as "file:line" for error messages."""

    location: str
    text: str

    @property
    def is_missing(self) -> bool:
        """Whether the cell is empty or holds a marker such as "n/a"."""
        return _is_missing(self.text)


class ParsedColumn(NamedTuple):
    """The interpretation of one column.

    Attributes:
        role: How the column was interpreted, worded for the user.
        ratings: For each word, (rows,) intensities with NaN where missing. Empty for other columns.
        class_indices: For a column of classes, each row's index into `classes`, with NaN where missing.
        classes: The class names of such a column.
    """

    role: str
    ratings: dict[str, np.ndarray]
    class_indices: np.ndarray | None = None
    classes: tuple[str, ...] = ()


def format_cell(value: Any) -> str:
    """Convert a JSON or Parquet value to the text that a CSV file would hold."""
    if is_empty(value):
        return ""
    if isinstance(value, list):
        return f"[{','.join(map(str, value))}]"
    if isinstance(value, bool):
        return str(int(value))
    return str(value).strip()


def parse_column(name: str, cells: Sequence[Cell], is_requested: bool | None) -> ParsedColumn:
    """Classify a column, and parse its ratings if it has any.

    Args:
        name: The column name as written in the table.
        cells: The column's cell in each row.
        is_requested: Whether the user listed the column in `columns=`, or None if they gave no list.
    """
    key = normalize_column_name(name)
    if not is_requested:
        if key in _METADATA_ROLES:
            return ParsedColumn(_METADATA_ROLES[key], {})
        if is_time_column(name):
            return ParsedColumn("about the audio", {})
    if is_requested is False:
        return ParsedColumn("left out: not among the chosen columns", {})

    text_counts = Counter(cell.text for cell in cells)
    texts = Counter({text: count for text, count in text_counts.items() if not _is_missing(text)})
    numeric_count = sum(count for text, count in texts.items() if _NUMBER.fullmatch(text))
    is_mostly_text = numeric_count < texts.total() / 2
    if is_mostly_text and (key == "words" or is_requested):
        return _parse_text_column(name, cells, texts)
    if is_requested:
        return _parse_numeric_column(name, cells, is_requested=True)

    if not texts:
        return ParsedColumn("left out: empty", {})
    if is_mostly_text:
        return ParsedColumn(TEXT_ROLE, {})
    name_tokens = re.findall(r"[^\W_]+", _CAMEL_CASE_BOUNDARY.sub(" ", name).casefold())
    if _NON_RATING_TOKENS.intersection(name_tokens):
        return ParsedColumn("left out: its name is not that of a rating", {})
    return _parse_numeric_column(name, cells, is_requested=False)


def try_parse_class_column(name: str, cells: Sequence[Cell]) -> ParsedColumn | None:
    """Parse a text column that the user did not list, or return None unless it has a few repeated labels."""
    texts = Counter(cell.text for cell in cells if not cell.is_missing)
    has_repeats = 2 <= len(texts) <= min(texts.total() / 2, _MAX_CLASS_COUNT)
    key = normalize_column_name(name)
    is_named = any(map(str.isalnum, key)) and key not in _TRANSCRIPT_COLUMNS
    if has_repeats and is_named and _has_class_labels(key, texts):
        return _parse_class_column(name, cells)
    return None


def _parse_text_column(name: str, cells: Sequence[Cell], texts: Iterable[str]) -> ParsedColumn:
    if _has_class_labels(normalize_column_name(name), texts):
        return _parse_class_column(name, cells)
    return ParsedColumn(WORD_LIST_ROLE, _parse_word_lists(name, cells))


def _has_class_labels(key: str, texts: Iterable[str]) -> bool:
    """Return whether each of `texts` is one label, with no list and no degree, in the column `key`."""
    if key in (*_WORD_LIST_COLUMNS, *_CLASS_COLUMNS):
        return key in _CLASS_COLUMNS
    for text in texts:
        tokens = text.casefold().split()
        if len(tokens) > _MAX_TOKENS_PER_WORD or parse_word_intensities(text) != {" ".join(tokens): 1.0}:
            return False
    return True


def _parse_class_column(name: str, cells: Sequence[Cell]) -> ParsedColumn:
    """Parse one class per row. Spellings that differ only in case or hyphens are one class."""
    index_by_key: dict[str, int] = {}
    classes: list[str] = []
    indices = np.full(len(cells), np.nan)
    for row, cell in enumerate(cells):
        if cell.is_missing and cell.text.casefold() != "none":
            continue
        try:
            key = normalize_phrase(cell.text)
        except VocabularyError as error:
            raise DataError(f"{cell.location}: in {name!r}, {error}") from None
        if key not in index_by_key:
            index_by_key[key] = len(classes)
            classes.append(" ".join(cell.text.split()))
        indices[row] = index_by_key[key]
    if len(classes) < 2:
        return ParsedColumn("left out: the same on every row", {})
    if len(classes) > _MAX_CLASS_COUNT:
        raise DataError(
            f"{cells[0].location}: {name} has {len(classes)} different values; expected at most "
            f"{_MAX_CLASS_COUNT} classes. Remove it from columns= (--columns)."
        )
    return ParsedColumn(f"{len(classes)} classes", {}, indices, tuple(classes))


def _is_missing(text: str) -> bool:
    return text.casefold() in _MISSING_VALUE_MARKERS


def _parse_word_lists(name: str, cells: Sequence[Cell]) -> dict[str, np.ndarray]:
    """Return (rows,) intensities for each word: 0 where a row's list omits it, NaN where there is no list."""
    word_lists = [_parse_word_list_cell(name, cell) for cell in cells]
    words = sorted({word for word_list in word_lists for word in word_list or ()})
    index_by_word = {word: index for index, word in enumerate(words)}
    intensities = np.zeros((len(words), len(cells)))
    for row, word_list in enumerate(word_lists):
        if word_list is None:
            intensities[:, row] = np.nan
        else:
            intensities[[index_by_word[word] for word in word_list], row] = list(word_list.values())
    return dict(zip(words, intensities, strict=True))


def _parse_word_list_cell(name: str, cell: Cell) -> dict[str, float] | None:
    """Return a cell's intensities, or None if it is missing. `none` and `[]` are empty lists."""
    if cell.text.casefold() == "none":
        return {}
    if cell.is_missing:
        return None
    intensities = parse_word_intensities(cell.text)
    for word in intensities:
        if len(word.split()) > _MAX_TOKENS_PER_WORD:
            raise DataError(
                f"{cell.location}: {name} contains {word!r:.60}, which looks like a sentence. Separate words "
                "with commas. If it is a transcript, name the rating columns with columns= (--columns)."
            )
    return intensities


def _parse_numeric_column(name: str, cells: Sequence[Cell], *, is_requested: bool) -> ParsedColumn:
    """Parse one word's ratings, and min-max scale them to [0, MAX_INTENSITY] if they exceed that range."""
    value_by_text: dict[str, float] = {}
    for cell in cells:
        if cell.text not in value_by_text:
            location = f"{cell.location}: {name}"
            value_by_text[cell.text] = np.nan if cell.is_missing else parse_number(cell.text, location)
    values = np.array([value_by_text[cell.text] for cell in cells])
    levels = np.unique(values[np.isfinite(values)])
    if len(levels) < 2:
        return ParsedColumn("left out: the same on every row", {})

    outliers = _find_outliers(values[np.isfinite(values)], is_requested=is_requested)
    if len(outliers):
        other_levels = np.setdiff1d(levels, outliers)
        row = int(np.argmax(np.isin(values, outliers)))
        remedy = (
            "" if is_requested else " If it is a rating, name the rating columns with columns= (--columns)."
        )
        raise DataError(
            f"{cells[row].location}: {name} is {values[row]:g}, and its other values run from "
            f"{other_levels[0]:g} to {other_levels[-1]:g}. Correct it, or leave the cell empty if it marks a "
            f"missing rating.{remedy}"
        )

    min_value = levels[0]
    max_value = levels[-1]
    is_row_counter = len(values) > _ROW_COUNTER_LENGTH_THRESHOLD and (np.diff(values) == 1).all()
    if not is_requested and (is_row_counter or np.abs(levels).max() > _MAX_RATING_MAGNITUDE):
        raise DataError(
            f"{cells[0].location}: {name} runs from {min_value:g} to {max_value:g}, so it may not be a "
            "rating. Name the rating columns with columns= (--columns), or remove it."
        )

    word = name.strip().casefold()
    role = f"ratings from {min_value:g} to {max_value:g}"
    if min_value >= 0 and max_value <= MAX_INTENSITY:
        return ParsedColumn(role, {word: values})
    scaled_values = MAX_INTENSITY * (values - min_value) / (max_value - min_value)
    return ParsedColumn(f"{role}, mapped to 0 to {MAX_INTENSITY}", {word: scaled_values})


def _find_outliers(values: np.ndarray, *, is_requested: bool) -> np.ndarray:
    """Return the values that would compress the rating scale, such as 999, or 33 typed for 3.

    Args:
        values: The column's ratings, with at least two distinct values.
        is_requested: Whether the user listed the column. If so, only what no rating scale explains is
            reported.
    """
    missing_code = _find_missing_value_code(np.unique(values), is_requested=is_requested)
    if missing_code is not None:
        return np.array([missing_code])

    # Test whether a few values lie far beyond a common scale that holds all the others.
    for scale_maximum in _COMMON_SCALE_MAXIMA:
        scale_values = values[np.abs(values) <= scale_maximum]
        outliers = values[np.abs(values) > scale_maximum]
        is_rare = 0 < len(outliers) <= _MAX_OUTLIER_FRACTION * len(values)
        if not is_rare or np.ptp(scale_values) == 0:
            continue
        # Whole numbers up to 1 are also the low end of any longer scale.
        if scale_maximum == MAX_INTENSITY and not np.any(scale_values % 1):
            continue
        gap = np.abs(outliers).min() - np.abs(scale_values).max()
        if scale_maximum == _LIKERT_MAXIMUM and np.all(outliers % 11 == 0) and gap > 1:
            return outliers  # a digit typed twice
        if not is_requested and gap > np.ptp(scale_values):
            return outliers
    return np.array([])


def _find_missing_value_code(levels: np.ndarray, *, is_requested: bool) -> float | None:
    """Return an outlier that would compress the scale: a code such as 999 or -1, or 55 typed for 5.

    Args:
        levels: The column's distinct values, sorted. There are at least two.
        is_requested: Whether the user listed the column. If so, only a code that exceeds every
            plausible rating scale is reported.
    """
    if not is_requested and levels[0] == -1 and levels[1] >= 0 and levels[-1] > 3:
        return -1.0

    # Test each of the two values of largest magnitude against the scale formed by the smaller ones.
    levels_by_magnitude = levels[np.argsort(np.abs(levels))]
    for index in range(max(1, len(levels) - 2), len(levels)):
        scale = levels_by_magnitude[:index]
        candidate = float(levels_by_magnitude[index])
        magnitude = abs(candidate)
        distance = np.abs(scale - candidate).min()
        is_all_nines = re.fullmatch(r"9+", f"{magnitude:g}") is not None
        if is_all_nines and magnitude > _MAX_RATING_MAGNITUDE and distance > magnitude / 2:
            return candidate
        if is_requested or len(scale) < 2:
            continue
        scale_range = np.ptp(scale)
        is_code = is_all_nines and distance >= scale_range
        is_typo = magnitude > 10 and distance > 10 * scale_range
        if is_code or is_typo:
            return candidate
    return None

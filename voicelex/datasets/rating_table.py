"""The reader for a user's table of audio files, speakers, word ratings and classes."""

import functools
import logging
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import compress, repeat
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np

from voicelex.audio.source import Clip, format_path, to_clip
from voicelex.datasets.labels import SPLITS, Dataset, Label, LabeledSpeaker, get_class_label, get_word_label
from voicelex.datasets.rating_columns import (
    RATER_COLUMNS,
    SEX_COLUMNS,
    TEXT_ROLE,
    WORD_LIST_ROLE,
    Cell,
    ParsedColumn,
    format_cell,
    parse_column,
    try_parse_class_column,
)
from voicelex.errors import DataError, VocabularyError
from voicelex.heads.outputs import SEXES
from voicelex.manifests.options import ManifestOptions, format_option, validate_options
from voicelex.manifests.schema import TableSchema, create_file_table, resolve_schema
from voicelex.manifests.speaker_columns import assign_speaker_by_level
from voicelex.manifests.tables import normalize_column_name
from voicelex.text.normalization import normalize_phrase, validate_word_list

logger = logging.getLogger(__name__)

CORPUS = "table"

_get_key = functools.lru_cache(4_096)(normalize_column_name)  # called for every cell


class _RatingRow(NamedTuple):
    location: str  # "file:line"
    speaker: str
    clip: Clip
    cells: dict[str, str]  # by normalized column name

    def get_cell(self, column_names: Sequence[str]) -> str:
        """Return the first non-empty cell among `column_names`, or an empty string."""
        return next((self.cells[name] for name in column_names if self.cells.get(name)), "")


class _RowIndex:
    """The speaker, clip and rater of each row, from which every word's labels are created."""

    def __init__(self, rows: Sequence[_RatingRow], speakers: Sequence[LabeledSpeaker]) -> None:
        index_by_clip = {
            (speaker.name, clip): index for speaker in speakers for index, clip in enumerate(speaker.clips)
        }
        self._speakers = [row.speaker for row in rows]
        self._raters = [row.get_cell(RATER_COLUMNS) or None for row in rows]
        self._clip_indices = [index_by_clip[row.speaker, row.clip] for row in rows]
        self._speaker_ids = _assign_ids(self._speakers)
        self._clip_ids = _assign_ids(zip(self._speakers, self._clip_indices, strict=True))
        # A group is one rater's rows for one speaker, and a trial is one rater's rows for one clip.
        self._group_ids = _assign_ids(zip(self._speakers, self._raters, strict=True))
        self._trial_ids = _assign_ids(zip(self._speakers, self._raters, self._clip_indices, strict=True))

    def create_labels(self, word: str, values: np.ndarray) -> Iterator[Label]:
        """Return a label for each row that rates `word`. `values` has shape (rows,), NaN where missing."""
        is_per_clip = self._is_rated_per_clip(values, ~np.isnan(values))
        return self._create_axis_labels(get_word_label(word), values, is_per_clip=is_per_clip)

    def create_class_labels(
        self, output: str, classes: Sequence[str], indices: np.ndarray
    ) -> Iterator[Label]:
        """Yield one-hot labels. `indices` has each row's index into `classes`, or NaN if it has none."""
        is_missing = np.isnan(indices)
        is_per_clip = self._is_rated_per_clip(indices, ~is_missing)
        for index, class_name in enumerate(classes):
            values = np.where(is_missing, np.nan, indices == index)
            yield from self._create_axis_labels(
                get_class_label(output, class_name), values, is_per_clip=is_per_clip
            )

    def _create_axis_labels(self, axis: str, values: np.ndarray, *, is_per_clip: bool) -> Iterator[Label]:
        clip_indices = self._clip_indices if is_per_clip else repeat(None)
        fields = zip(
            repeat(CORPUS), self._speakers, clip_indices, repeat(axis), values.tolist(), self._raters
        )
        return map(Label._make, compress(fields, (~np.isnan(values)).tolist()))

    def _is_rated_per_clip(self, values: np.ndarray, is_rated: np.ndarray) -> bool:
        """Return whether a word's ratings apply to individual clips.

        They do if any rater gave different ratings to two clips of one speaker. Otherwise they apply to
        the speaker, including the speaker's unrated clips.
        """
        trial_ids, first_rows, trial_indices = np.unique(
            self._trial_ids[is_rated], return_index=True, return_inverse=True
        )
        trial_group_ids = self._group_ids[is_rated][first_rows]
        group_count = len(np.unique(trial_group_ids))
        if len(trial_ids) == group_count:
            # Each rater heard one clip per speaker. If they heard different clips, ratings are per clip.
            return len(np.unique(self._clip_ids[is_rated])) > len(np.unique(self._speaker_ids[is_rated]))

        trial_means = np.bincount(trial_indices, values[is_rated]) / np.bincount(trial_indices)
        mean_by_group = np.zeros(len(values))
        mean_by_group[trial_group_ids] = trial_means  # that of any one trial
        return not np.allclose(trial_means, mean_by_group[trial_group_ids])


def read_rating_table(
    path: Path, rating_columns: Sequence[str] | None = None, **manifest_options: Unpack[ManifestOptions]
) -> Dataset:
    """Read a table that has one row for each clip, or one for each rater of each clip.

    Args:
        path: A CSV, TSV, JSON Lines, Parquet or .xlsx file.
        rating_columns: The columns that hold ratings or classes. By default they are detected, and text
            columns are read as classes only if the table has no ratings.
        **manifest_options: Settle how the audio, times, channel and speaker are read.
    """
    schema = _resolve_rating_schema(path, manifest_options)
    rows, column_names = _read_rows(schema, manifest_options.get("speaker"))
    assigned_roles = _get_assigned_roles(schema, manifest_options)
    columns = _parse_columns(path, column_names, rows, rating_columns, assigned_roles)
    roles = {name: column.role for name, column in columns.items()}
    role_summary = "; ".join(f"{name!r}: {role}" for name, role in roles.items())
    ratings = _merge_ratings(path, columns)
    if not ratings and not any(column.classes for column in columns.values()):
        raise DataError(
            f"{path}: expected rows with a 'words' column, a column of numbers for each word, or a column "
            "of class names. "
            f"The columns were interpreted as {role_summary or 'empty'}."
        )
    numeric_columns = [
        name for name, column in columns.items() if column.ratings and column.role != WORD_LIST_ROLE
    ]
    if rating_columns is None and numeric_columns and WORD_LIST_ROLE in roles.values():
        raise DataError(
            f"{path} has lists of words, and numbers in {numeric_columns[0]!r} that may or may not be "
            "ratings. Name the rating columns with columns= (--columns)."
        )
    logger.info("Columns of %s: %s.", path, role_summary)

    rows_by_speaker = defaultdict(list)
    for row in rows:
        rows_by_speaker[row.speaker].append(row)
    speakers = [_create_speaker(name, speaker_rows) for name, speaker_rows in rows_by_speaker.items()]
    row_index = _RowIndex(rows, speakers)
    labels: list[Label] = []
    for word, values in ratings.items():
        labels += row_index.create_labels(word, values)
    classes = {}
    for name, column in columns.items():
        if column.class_indices is not None:
            classes[_get_key(name)] = column.classes
            labels += row_index.create_class_labels(_get_key(name), column.classes, column.class_indices)
    return Dataset(speakers=speakers, labels=labels, words=tuple(ratings), columns=roles, classes=classes)


def _resolve_rating_schema(path: Path, options: ManifestOptions) -> TableSchema:
    validate_options(options)
    schema = resolve_schema(create_file_table(path, options), options)
    if schema is None:
        raise DataError(f"{path} has no rows; expected one for each clip, or for each rater of each clip.")
    logger.info("Reading %s: %s.", format_path(path), schema.describe())
    return schema


def _read_rows(schema: TableSchema, speaker: str | int | None) -> tuple[list[_RatingRow], list[str]]:
    """Return the table's rows and its column names."""
    path = schema.table.path
    rows = []
    column_names: dict[str, Any] = {}  # an ordered set
    for line_number, raw_row in schema.table.read_rows():
        location = f"{format_path(path)}:{line_number}"
        entry = schema.parse_row(line_number, raw_row)
        if entry.error_message:
            raise DataError(f"{entry.error_message}.")
        if isinstance(speaker, int):
            entry = assign_speaker_by_level(entry, speaker, schema.audio_root)
        if entry.speaker is None:
            raise DataError(
                f"{location}: no speaker. Each row needs one in a speaker column, which "
                f"{format_option('speaker')} can name."
            )
        column_names |= entry.columns
        cells = {_get_key(name): format_cell(value) for name, value in entry.columns.items()}
        rows.append(
            _RatingRow(location=location, speaker=entry.speaker, clip=to_clip(entry.clip), cells=cells)
        )
    return rows, list(column_names)


def _get_assigned_roles(schema: TableSchema, options: ManifestOptions) -> dict[str, str]:
    """Return the role of each column that the schema or an option accounts for, by normalized name."""
    roles = dict.fromkeys(options.get("ignore_columns") or (), "left out: ignored")
    roles |= {column.name: "about the audio" for column in schema.segment_columns.columns.values()}
    roles[schema.audio_column] = "the audio"
    if schema.speaker_column:
        roles[schema.speaker_column] = "the speaker"
    return {_get_key(name): role for name, role in roles.items()}


def _parse_columns(
    path: Path,
    column_names: Sequence[str],
    rows: Sequence[_RatingRow],
    rating_columns: Sequence[str] | None,
    assigned_roles: Mapping[str, str],
) -> dict[str, ParsedColumn]:
    key_counts = Counter(map(_get_key, column_names))
    if duplicates := [key for key, count in key_counts.items() if count > 1]:
        raise DataError(f"{path}: the column {duplicates[0]!r} occurs twice. Rename one.")
    requested_keys = None
    if rating_columns is not None:
        requested_keys = set(map(_get_key, validate_word_list(rating_columns, "columns")))
        if missing_keys := requested_keys - key_counts.keys():
            raise DataError(f"{path} has no column {min(missing_keys)!r}; it has {column_names}.")
    columns = {}
    for key, name in zip(key_counts, column_names, strict=True):
        is_requested = None if requested_keys is None else key in requested_keys
        if key in assigned_roles and not is_requested:
            columns[name] = ParsedColumn(assigned_roles[key], {})
        else:
            columns[name] = parse_column(name, _get_cells(rows, name), is_requested)
    if not any(column.ratings for column in columns.values()):
        for name, column in columns.items():
            if column.role == TEXT_ROLE:
                columns[name] = try_parse_class_column(name, _get_cells(rows, name)) or column
    return columns


def _get_cells(rows: Sequence[_RatingRow], column_name: str) -> list[Cell]:
    key = _get_key(column_name)
    return [Cell(row.location, row.cells.get(key, "")) for row in rows]


def _merge_ratings(path: Path, columns: Mapping[str, ParsedColumn]) -> dict[str, np.ndarray]:
    """Return the ratings of all columns by word. Raise if two words are equal after normalization."""
    ratings = {}
    first_occurrences: dict[str, str] = {}
    for name, column in columns.items():
        for word, values in column.ratings.items():
            try:
                normalized_word = normalize_phrase(word)
            except VocabularyError as error:
                raise DataError(f"{path}: in {name!r}, {error}") from None
            occurrence = f"{word!r} in {name!r}"
            if normalized_word in first_occurrences:
                raise DataError(
                    f"{path}: {occurrence} is the same word as {first_occurrences[normalized_word]}. "
                    "Keep one."
                )
            first_occurrences[normalized_word] = occurrence
            ratings[word] = values
    return ratings


def _assign_ids(keys: Iterable[Hashable]) -> np.ndarray:
    """Number the distinct keys from 0 in order of first appearance, and return each key's number."""
    id_by_key: dict[Hashable, int] = {}
    return np.array([id_by_key.setdefault(key, len(id_by_key)) for key in keys])


def _create_speaker(name: str, rows: Sequence[_RatingRow]) -> LabeledSpeaker:
    return LabeledSpeaker(
        corpus=CORPUS,
        name=name,
        clips=tuple(dict.fromkeys(row.clip for row in rows)),
        sex=_parse_speaker_field(rows, SEX_COLUMNS, SEXES, strict=False) or 0,
        split=_parse_speaker_field(rows, ("split",), SPLITS, strict=True),
    )


def _parse_speaker_field[T](
    rows: Sequence[_RatingRow], column_names: Sequence[str], value_by_text: Mapping[str, T], *, strict: bool
) -> T | None:
    """Return the value on which a speaker's `rows` agree, or None if no row gives one.

    Text that is not in `value_by_text` raises if `strict` is set, and is ignored otherwise.
    """
    field_name = column_names[0]
    value = None
    for row in rows:
        text = row.get_cell(column_names).casefold()
        if text in value_by_text:
            if value is not None and value_by_text[text] != value:
                raise DataError(
                    f"{row.location}: speaker {row.speaker} has another {field_name} on an earlier row."
                )
            value = value_by_text[text]
        elif text and strict:
            raise DataError(
                f"{row.location}: {field_name} is {text!r}; expected one of {', '.join(value_by_text)}."
            )
    return value

"""The reader for the pipe-separated lists of TTS toolkits, which have no header and no quoting."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import islice
from pathlib import Path

from voicelex.audio.constants import AUDIO_SUFFIXES
from voicelex.errors import DataError
from voicelex.manifests.audio_columns import AUDIO_COLUMNS, QUALIFIED_AUDIO_COLUMN
from voicelex.manifests.entries import Manifest
from voicelex.manifests.options import ManifestOptions, format_option
from voicelex.manifests.schema import ROW_ERROR_KEY, Table, open_table
from voicelex.manifests.table_sample import MAX_SAMPLE_ROWS
from voicelex.manifests.tables import (
    MAX_HEADER_SEARCH_LINES,
    NumberedRows,
    normalize_column_name,
    read_lines,
    unquote_cell,
)

_AUDIO_SUBDIRECTORIES = ("wavs", "wav", "")
_LJSPEECH_HEADER = ("id", "text", "normalized_text")
_LANGUAGE_CODE = re.compile(r"[A-Za-z]{2,3}([-_][A-Za-z]+)?")
_IDENTIFIER = re.compile(r"[\w.-]*\w", re.ASCII)
_SENTENCE_PUNCTUATION = tuple('.,!?;:"。，！？')
_MAX_SPEAKER_NAME_LENGTH = 64
_MAX_SAMPLED_CELL_LENGTH = 200
# In a longer list, a column without repeated values is not taken for speakers.
_MAX_ROWS_WITHOUT_REPEATS = 20
_MIN_NORMALIZED_TEXT_SIMILARITY = 0.5


def is_pipe_list(path: Path, options: ManifestOptions) -> bool:
    """Return whether a text file has pipe-separated lines, and no header that names an audio column."""
    if options.get("header"):
        return True
    rows = [cells for _, cells in islice(_read_cells(path), MAX_HEADER_SEARCH_LINES)]
    if not rows or len(rows[0]) == 1 or re.search(r"[,;\t]", rows[0][0]):
        return False
    if _has_audio_suffix(rows[0][0]):
        return True
    # Below the first line only the first cell counts, since a transcript may be "file" or "path".
    keys = [normalize_column_name(cell) for cell in (*rows[0], *(row[0] for row in rows))]
    header_keys = {*AUDIO_COLUMNS, normalize_column_name(options.get("audio_column") or "audio")}
    return header_keys.isdisjoint(keys) and not QUALIFIED_AUDIO_COLUMN.fullmatch(keys[0])


def open_pipe_list(path: Path, options: ManifestOptions) -> Manifest:
    """Return the entries of a list in the layout of LJSpeech, Piper, VITS, StyleTTS 2 or GPT-SoVITS."""
    header = options.get("header") or _infer_header(path)
    has_audio_column = any(normalize_column_name(name) in AUDIO_COLUMNS for name in header)
    if not options.get("audio_column") and not has_audio_column:
        options = {**options, "audio_column": header[0]}
    table = Table(
        path=path,
        read_rows=lambda: _read_rows(path, header),
        audio_subdirectories=_AUDIO_SUBDIRECTORIES,
        complete_file_name=lambda name: name if _has_audio_suffix(name) else f"{name}.wav",
    )
    manifest = open_table(table, options)
    return manifest._replace(description=f"lines of {'|'.join(header)}; {manifest.description}")


def _read_cells(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and cells of each line, without what a spreadsheet program adds to an export."""
    for line_number, line in read_lines(path):
        cells = [cell.strip() for cell in line.split("|")]
        if cells[0].startswith('"'):  # an id is quoted only if every cell is
            cells = list(map(unquote_cell, cells))
        while len(cells) > 2 and not cells[-1]:
            cells.pop()
        if any(cells) and line != "sep=|":
            yield line_number, cells


def _read_rows(path: Path, header: Sequence[str]) -> NumberedRows:
    # Only a speaker depends on the position of the cells. LJSpeech's lines may omit the normalized text.
    min_cell_count = len(header) if "speaker" in header else 1
    for line_number, cells in _read_cells(path):
        if cells == list(header):
            continue
        if len(cells) > len(header):
            cells[len(header) - 1 :] = ["|".join(cells[len(header) - 1 :])]
        if len(cells) < min_cell_count:
            message = f"{path}:{line_number}: expected {'|'.join(header)}, got {len(cells)} cells"
            yield line_number, {header[0]: cells[0], ROW_ERROR_KEY: message}
        else:
            yield line_number, dict(zip(header, cells, strict=False))


def _infer_header(path: Path) -> tuple[str, ...]:
    """Return the column names of the one known layout that the first lines fit."""
    rows = [
        [cell[:_MAX_SAMPLED_CELL_LENGTH] for cell in cells]
        for _, cells in islice(_read_cells(path), MAX_SAMPLE_ROWS)
    ]
    if rows[0][0] == "id" and "text" in rows[0]:
        return tuple(rows[0])
    column_count = Counter(map(len, rows)).most_common(1)[0][0]
    if column_count <= 2:
        return _LJSPEECH_HEADER
    rows = [row for row in rows if len(row) == column_count]
    second_cells = [row[1] for row in rows]
    third_cells = [row[2] for row in rows]

    if column_count == 3 and (header := _infer_three_column_header(second_cells, third_cells)):
        return header
    if column_count == 4 and all(map(_LANGUAGE_CODE.fullmatch, third_cells)):
        return ("id", "speaker", "language", "text")  # GPT-SoVITS
    raise DataError(
        f"{path} has {column_count} pipe-separated columns and no header, and their meaning is ambiguous. "
        f"Name them with {format_option('header')}, as in id,speaker,text."
    )


def _infer_three_column_header(second_cells: list[str], third_cells: list[str]) -> tuple[str, ...] | None:
    pairs = list(zip(second_cells, third_cells, strict=True))
    if 2 * sum(second.casefold() == third.casefold() for second, third in pairs) >= len(pairs):
        return _LJSPEECH_HEADER
    if all(map(str.isdecimal, third_cells)) and not any(map(str.isdecimal, second_cells)):
        return ("id", "text", "speaker")  # StyleTTS 2
    second_is_speaker = _are_speaker_names(second_cells)
    third_is_speaker = _are_speaker_names(third_cells)
    if second_is_speaker and (not third_is_speaker or len(set(second_cells)) < len(set(third_cells))):
        return ("id", "speaker", "text")  # Piper and VITS
    if second_is_speaker or third_is_speaker:
        return None
    similar_count = sum(
        SequenceMatcher(None, second.casefold(), third.casefold()).ratio() >= _MIN_NORMALIZED_TEXT_SIMILARITY
        for second, third in pairs
    )
    return _LJSPEECH_HEADER if 2 * similar_count >= len(pairs) else None


def _are_speaker_names(cells: list[str]) -> bool:
    """Return whether a column's values are short names that repeat, or identifiers in a short list."""
    sentence_count = sum(
        len(cell) > _MAX_SPEAKER_NAME_LENGTH or cell.endswith(_SENTENCE_PUNCTUATION) for cell in cells
    )
    if 2 * sentence_count >= len(cells):
        return False
    distinct_count = len(set(cells))
    if len(cells) > _MAX_ROWS_WITHOUT_REPEATS:
        return 2 * distinct_count <= len(cells)
    return distinct_count < len(cells) or all(map(_IDENTIFIER.fullmatch, cells))


def _has_audio_suffix(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in AUDIO_SUFFIXES

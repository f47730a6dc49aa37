"""Read annotation rows from JSON Lines, CSV or Parquet, also after pandas or a spreadsheet has saved them.

CSV and Parquet are flat: the nested field `{"scores": {"deep": 0.9}}` is the column `scores.deep`.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from voicelex.corpus.annotation.rows import (
    AGE_FIELDS,
    CLASS_FIELDS,
    FORMAT_VERSION,
    LOCATION_FIELDS,
    NESTED_FIELDS,
    RESERVED_FIELDS,
    SPEAKER_COUNT_FIELDS,
    Row,
    find_unused_name,
    is_empty_value,
)
from voicelex.errors import DataError
from voicelex.manifests.formats.exported_tables import unescape_formula
from voicelex.manifests.tables import is_json_file, parse_number, read_table_rows

OUTPUT_SUFFIXES = (".jsonl", ".csv", ".parquet")
JOURNAL_SUFFIX = ".partial"
# Each format version only adds columns, so all earlier versions remain readable.
_READABLE_VERSIONS = frozenset(str(version) for version in range(1, FORMAT_VERSION + 1))
# The version that introduced a nested field. In an earlier file, a column of that name is the user's.
_FIRST_VERSIONS = {"scale": 3, **dict.fromkeys(CLASS_FIELDS, 4)}
_FLOAT_FIELDS = frozenset({"start", "speech_seconds", *AGE_FIELDS})
_TEXT_FIELDS = frozenset({"audio", "speaker", "checksum"})
_INTERPRETED_FIELDS = frozenset({*RESERVED_FIELDS, *LOCATION_FIELDS, "speaker"})
_VECTOR_SEPARATOR = re.compile(r"[\s,]+")


def read_rows(path: Path) -> Iterator[Row]:
    """Yield the rows of an annotation file in any format, nested as in JSON Lines.

    Raises:
        DataError: If the file is not a finished annotation file, or has a newer format version.
    """
    if path.suffix == JOURNAL_SUFFIX or (not path.exists() and Path(f"{path}{JOURNAL_SUFFIX}").exists()):
        raise DataError(
            f"{path}: the annotation is unfinished. Wait for `voicelex annotate`, or run it again to resume."
        )
    is_table = not is_json_file(path)
    is_csv = is_table and path.suffix.lower() != ".parquet"
    for line_number, cells in read_table_rows(path, ["voicelex"], verbatim=True):
        if is_csv:
            cells = {unescape_formula(name): unescape_formula(value) for name, value in cells.items()}
        if is_table:
            cells = {name: value for name, value in cells.items() if not is_empty_value(value)}
        yield parse_row(cells, f"{path}:{line_number}")


def read_column_names(path: Path) -> list[str]:
    """Return the columns of a CSV or Parquet annotation file in order, including the empty ones."""
    _, cells = next(read_table_rows(path, ["voicelex"], verbatim=True), (0, {}))
    if path.suffix.lower() == ".csv":
        return list(map(unescape_formula, cells))
    return list(cells)


def parse_row(cells: Row, location: str) -> Row:
    """Nest a row's dotted columns, restore the types of voicelex's own fields, and drop the empty ones.

    Args:
        cells: The row as it is stored.
        location: The file and line, for error messages.
    """
    version = _validate_format_version(cells, location)
    row: Row = {}
    for name, value in cells.items():
        field, separator, key = name.partition(".")
        if field not in NESTED_FIELDS:
            if not (name in _INTERPRETED_FIELDS and is_empty_value(value)):
                row[name] = _parse_cell(cells, name, location)
        elif is_empty_value(value):
            continue
        elif version < _FIRST_VERSIONS.get(field, 1) or not (separator or isinstance(value, dict)):
            row[find_unused_name(name, cells, "input_")] = value  # The user's own column.
        elif not separator:
            row[name] = value
        elif field == "scale":
            row.setdefault(field, {})[key] = value
        else:
            row.setdefault(field, {})[key] = _parse_float(value, location, name)
    return row


def _validate_format_version(row: Row, location: str) -> int:
    """Return the row's format version."""
    run_signature = row.get("voicelex")
    if not run_signature or not isinstance(run_signature, str):
        raise DataError(f"{location} was not written by `voicelex annotate`: it has no voicelex field.")
    version = run_signature.partition("/")[0]
    if version not in _READABLE_VERSIONS:
        raise DataError(
            f"{location} has format version {version}; this voicelex reads annotations up to version "
            f"{FORMAT_VERSION}. Upgrade voicelex, or annotate again."
        )
    return int(version)


def _parse_cell(cells: Row, name: str, location: str) -> Any:
    """Parse `cells[name]`. pandas writes integers and booleans as floats in a column with missing values.

    `clips` and `duration` can also be the user's own columns. They are parsed as numbers only in a speaker
    row and a segment's row, respectively.
    """
    value = cells[name]
    if name in _TEXT_FIELDS:
        return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    if name == "several_speakers":
        return str(value).casefold() in ("true", "1", "1.0")
    if name == "vector" and isinstance(value, str):
        elements = _VECTOR_SEPARATOR.split(value.strip("[] "))
        return [_parse_float(element, location, name) for element in elements]
    if name in _FLOAT_FIELDS or (name == "duration" and not is_empty_value(cells.get("start"))):
        return _parse_float(value, location, name)
    is_speaker_count = name in SPEAKER_COUNT_FIELDS and not is_empty_value(cells.get("failed_clips"))
    if name == "channel" or is_speaker_count:
        return round(_parse_float(value, location, name))
    return value


def _parse_float(value: Any, location: str, name: str) -> float:
    if isinstance(value, float):
        return value
    # voicelex writes no thousands separators, so a comma can only be a spreadsheet's decimal mark.
    return parse_number(str(value).replace(",", "."), f"{location}: {name}")

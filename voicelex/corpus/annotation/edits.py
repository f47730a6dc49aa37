"""Detect a user's edits to an annotation row, and carry them into the row that replaces it.

Each row stores a short hash of every field that voicelex generated. A field whose hash is not among them
was added or changed by the user. The hashes are the common ancestor in a three-way merge.
"""

import zlib
from contextlib import suppress
from typing import Any

from voicelex.corpus.annotation.rows import (
    FIELD_HASHES,
    LOCATION_FIELDS,
    NESTED_FIELDS,
    RESERVED_FIELDS,
    RESULT_FIELDS,
    SPEAKER_COUNT_FIELDS,
    Row,
    find_unused_name,
    format_json,
    is_empty_value,
    is_speaker_row,
)

_HASH_LENGTH = 6  # In hex digits. With 20 fields, one edit in 800,000 has the hash of a generated field.
_UNTRACKED_FIELDS = frozenset({"vector", "checksum", "voicelex", FIELD_HASHES})


def add_field_hashes(row: Row) -> Row:
    """Return a generated row with the hashes of its fields."""
    return row | {FIELD_HASHES: _join_hashes(_hash_fields(row))}


def find_edits(row: Row) -> Row:
    """Return the fields that the user added or changed.

    Rows of format versions 1 and 2 have no hashes. For them, this returns the caption and every field that
    voicelex did not compute.
    """
    fields = _get_tracked_fields(row)
    if FIELD_HASHES in row:
        hashes = _split_hashes(row)
        return {name: value for name, value in fields.items() if _hash_field(name, value) not in hashes}
    computed_fields = {*RESERVED_FIELDS, *LOCATION_FIELDS} - {"caption"}
    if is_speaker_row(row):
        computed_fields.update(SPEAKER_COUNT_FIELDS)
    return {name: value for name, value in fields.items() if name not in computed_fields}


def reuse_results(row: Row, previous_row: Row) -> Row:
    """Return `row` with the results of `previous_row`, which has the same input, including edited ones."""
    inputs = {name: value for name, value in row.items() if name not in RESULT_FIELDS}
    reused_row = {name: value for name, value in row.items() if name in inputs or name in previous_row}
    reused_row.update({name: previous_row[name] for name in RESULT_FIELDS if name in previous_row})
    reused_row[FIELD_HASHES] = _join_hashes(_split_hashes(previous_row) | _hash_fields(inputs))
    return reused_row


def merge_edits(row: Row, previous_row: Row) -> tuple[Row, bool]:
    """Apply the user's edits in `previous_row` to `row`, which replaces it.

    If a changed input also gave a field a new value, the user's value may no longer be true. It then moves
    to `previous_<name>`.

    Returns:
        The merged row, and whether any value was moved.
    """
    merged_row = dict(row)
    previous_hashes = _split_hashes(previous_row)
    has_same_input = bool(previous_hashes) and row["checksum"] == previous_row.get("checksum")
    has_conflict = False
    for name, edited_value in find_edits(previous_row).items():
        new_value = merged_row.get(name)
        if "error" in row and name in RESULT_FIELDS:
            continue  # The previous row is archived with its results.
        if is_empty_value(new_value):
            merged_row[name] = edited_value
        elif _format_canonical(name, new_value) == _format_canonical(name, edited_value):
            continue
        elif has_same_input or _hash_field(name, new_value) in previous_hashes:
            merged_row[name] = edited_value
        else:
            merged_row[find_unused_name(f"previous_{name}", merged_row, "previous_")] = edited_value
            has_conflict = True
    return merged_row, has_conflict


def _get_tracked_fields(row: Row) -> Row:
    return {
        name: value
        for name, value in row.items()
        if name not in _UNTRACKED_FIELDS and not is_empty_value(value)
    }


def _hash_fields(row: Row) -> set[str]:
    return {_hash_field(name, value) for name, value in _get_tracked_fields(row).items()}


def _hash_field(name: str, value: Any) -> str:
    text = f"{name}={_format_canonical(name, value)}"
    return f"{zlib.crc32(text.encode(errors='backslashreplace')):08x}"[:_HASH_LENGTH]


def _join_hashes(hashes: set[str]) -> str:
    return "".join(sorted(hashes))


def _split_hashes(row: Row) -> set[str]:
    text = str(row.get(FIELD_HASHES, ""))
    return {text[start : start + _HASH_LENGTH] for start in range(0, len(text), _HASH_LENGTH)}


def _format_canonical(name: str, value: Any) -> str:
    """Return text that is the same for a value in any output format, also after pandas or a spreadsheet.

    Those convert between 1, 1.0, "1" and True, and round the last bit of a float.
    """
    if isinstance(value, float):  # By far the most common case.
        return f"{value + 0.0:.15g}"  # Adding 0.0 turns -0.0 into 0.0.
    if name in NESTED_FIELDS and isinstance(value, dict):
        keys = sorted(key for key in value if value[key] is not None)
        return ",".join(f"{key}={_format_canonical('', value[key])}" for key in keys)
    if isinstance(value, list | dict):
        return format_json(value)
    if isinstance(value, str):
        value = {"true": 1, "false": 0}.get(value.lower(), value)
    with suppress(ValueError, TypeError, OverflowError):
        return _format_canonical(name, float(value))
    return str(value)

"""Write annotation rows as JSON Lines, CSV or Parquet."""

import csv
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from voicelex.atomic_io import write_atomically
from voicelex.corpus.annotation.formats import read_column_names
from voicelex.corpus.annotation.rows import (
    FIELD_HASHES,
    NESTED_FIELDS,
    Row,
    escape_surrogates,
    format_json,
    is_empty_value,
    serialize_row,
)
from voicelex.corpus.batching import batch_by_size, estimate_size
from voicelex.manifests.formats.exported_tables import escape_formula
from voicelex.manifests.tables import import_parquet

type RowFactory = Callable[[], Iterator[Row]]

_TRAILING_COLUMNS = ("error", "vector", "checksum", FIELD_HASHES, "voicelex")
_FLOAT64_INTEGER_LIMIT = 2**53
_PARQUET_BATCH_SIZE = 2_048
_SCALAR_TYPES = frozenset({bool, int, float, str})


def write_rows(path: Path, create_rows: RowFactory) -> None:
    """Write an annotation file atomically, in the format that the suffix of `path` selects.

    A table that replaces another keeps that one's columns, in their order.

    Args:
        path: The output path, ending in one of `OUTPUT_SUFFIXES`. If it exists, it is an annotation file.
        create_rows: Returns a new iterator over the rows. For CSV and Parquet it is called twice, first to
            collect the columns.
    """
    suffix = path.suffix.lower()
    if suffix == ".jsonl":
        write_json_lines(path, create_rows())
        return

    previous_path = path if path.exists() else None
    previous_columns = read_column_names(previous_path) if previous_path else []
    column_types: dict[str, set[type]] = {name: set() for name in previous_columns}
    column_types.update(_collect_column_types(create_rows()))
    flat_rows = map(_flatten_row, create_rows())
    with write_atomically(path) as temporary_path:
        if suffix == ".csv":
            _write_csv(temporary_path, list(column_types), flat_rows)
        else:
            _write_parquet(temporary_path, _build_arrow_schema(column_types, previous_path), flat_rows)


def write_json_lines(path: Path, rows: Iterable[Row], *, permissions_source: Path | None = None) -> None:
    """Write `rows` to `path` with `write_atomically`."""
    with (
        write_atomically(path, permissions_source=permissions_source) as temporary_path,
        temporary_path.open("wb") as file,
    ):
        file.writelines(map(serialize_row, rows))


def format_csv_cell(value: Any) -> Any:
    """Prepare a value for `csv.writer`.

    Lists and dicts become JSON. Text that a spreadsheet would evaluate as a formula gets a leading
    apostrophe.
    """
    if is_empty_value(value):
        return ""
    if not isinstance(value, str | list | dict):
        return value
    return escape_formula(_format_text_cell(value))


def _format_text_cell(value: Any) -> str:
    return escape_surrogates(value if isinstance(value, str) else format_json(value))


def _flatten_row(row: Row) -> Row:
    flat_row: Row = {}
    for name, value in row.items():
        if name in NESTED_FIELDS:
            for key in sorted(value):
                flat_row[f"{name}.{key}"] = value[key]
        else:
            flat_row[name] = value
    return flat_row


def _collect_column_types(rows: Iterator[Row]) -> dict[str, set[type]]:
    """Return the types of the non-null values in each flat column, with the columns in output order."""
    column_types: dict[str, set[type]] = {}
    for row in rows:
        for name, value in _flatten_row(row).items():
            value_types = column_types.setdefault(name, set())
            if isinstance(value, int) and abs(value) >= _FLOAT64_INTEGER_LIMIT:
                value_types.add(str)  # A numeric column could lose digits.
            elif value is not None:
                value_types.add(type(value))
    column_types.setdefault("error", set())
    for name in _TRAILING_COLUMNS:
        if name in column_types:
            column_types[name] = column_types.pop(name)
    return column_types


def _write_csv(path: Path, columns: list[str], flat_rows: Iterator[Row]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(format_csv_cell, columns))
        for flat_row in flat_rows:
            writer.writerow([format_csv_cell(flat_row.get(name)) for name in columns])


def _write_parquet(path: Path, schema: Any, flat_rows: Iterator[Row]) -> None:
    import pyarrow as pa

    text_columns = {field.name for field in schema if field.type == pa.string()}
    with import_parquet().ParquetWriter(path, schema) as writer:
        for batch in batch_by_size(flat_rows, estimate_size, max_count=_PARQUET_BATCH_SIZE):
            for flat_row in batch:
                for name in text_columns:
                    if flat_row.get(name) is not None:
                        flat_row[name] = _format_text_cell(flat_row[name])
            writer.write_table(pa.Table.from_pylist(batch, schema))


def _build_arrow_schema(column_types: dict[str, set[type]], previous_path: Path | None) -> Any:
    """Return the Arrow schema. A column that the user added, such as one of dates, keeps its type."""
    parquet = import_parquet()
    import pyarrow as pa

    arrow_types = {name: _select_arrow_type(name, types) for name, types in column_types.items()}
    for field in parquet.read_schema(previous_path) if previous_path else ():
        value_types = column_types.get(field.name, set())
        is_text = pa.types.is_string(field.type) or pa.types.is_large_string(field.type)
        if field.name != "vector" and value_types and value_types.isdisjoint(_SCALAR_TYPES) and not is_text:
            arrow_types[field.name] = field.type
    return pa.schema(arrow_types)


def _select_arrow_type(column_name: str, value_types: set[type]) -> Any:
    """Return the narrowest Arrow type for a column. An empty or mixed column is stored as text."""
    import pyarrow as pa

    if column_name == "vector":
        return pa.list_(pa.float32())
    if value_types == {bool}:
        return pa.bool_()
    if value_types == {int}:
        return pa.int64()
    if value_types in ({float}, {int, float}):
        return pa.float64()
    return pa.string()

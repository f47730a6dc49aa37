"""Size limits that keep a small compressed manifest from exhausting memory."""

import json
from pathlib import Path
from typing import Any

from voicelex.errors import DataError

MIB = 2**20

MAX_TEXT_LENGTH = 16 * MIB  # characters in a line or a text cell, and bytes in a text member of a tar file
MAX_DOCUMENT_LENGTH = 256 * MIB  # a file that is parsed as a whole: a JSON list, or an unzipped .xlsx file
MAX_AUDIO_BYTES = 1024 * MIB  # one clip in a tar member, in a Parquet cell or at a URL
MAX_JSON_DEPTH = 100

_MAX_PARQUET_BATCH_ROWS = 64
_MAX_PARQUET_BATCH_BYTES = 32 * MIB
_MAX_COMPRESSION_RATIO = 200  # audio and prose are far below this
_LIST_ELEMENT_BYTES = 8


def parse_json(text: str | bytes) -> Any:
    """Parse JSON. Raise `ValueError` if it is invalid or nested deeper than `MAX_JSON_DEPTH`."""
    depth_error = ValueError(f"it is nested more than {MAX_JSON_DEPTH} levels deep")
    try:
        document = json.loads(text)
    except RecursionError:
        raise depth_error from None
    if len(text) < 2 * MAX_JSON_DEPTH:  # each level takes two brackets
        return document
    values = [document]
    for _ in range(MAX_JSON_DEPTH + 1):
        containers = [value for value in values if isinstance(value, dict | list)]
        if not containers:
            return document
        values = []
        for container in containers:
            values.extend(container.values() if isinstance(container, dict) else container)
    raise depth_error


def compute_parquet_batch_size(path: Path, metadata: Any, group_index: int) -> int:
    """Return how many rows of a Parquet row group to decode at once, without expanding any of them.

    The metadata gives the size of each column, but not of each cell. A column that is both large and
    extremely compressed is therefore refused, since one cell may be all of it.

    Raises:
        DataError: If a column exceeds the limits.
    """
    row_group = metadata.row_group(group_index)
    row_bytes = 1.0
    for index in range(row_group.num_columns):
        column = row_group.column(index)
        list_element_count = column.num_values - row_group.num_rows
        decoded_bytes = column.total_uncompressed_size + _LIST_ELEMENT_BYTES * list_element_count
        is_string_list = list_element_count > 0 and column.physical_type == "BYTE_ARRAY"
        if is_string_list and column.total_compressed_size < MIB and decoded_bytes < MAX_DOCUMENT_LENGTH:
            decoded_bytes = max(
                decoded_bytes, _measure_strings(path, metadata, group_index, column.path_in_schema)
            )
        compression_ratio = decoded_bytes / max(1, column.total_compressed_size)
        cell_bytes = decoded_bytes / row_group.num_rows
        is_large = cell_bytes > MAX_TEXT_LENGTH or decoded_bytes > MAX_DOCUMENT_LENGTH
        if cell_bytes > MAX_AUDIO_BYTES or (is_large and compression_ratio > _MAX_COMPRESSION_RATIO):
            raise DataError(
                f"the column {column.path_in_schema!r} expands to {decoded_bytes // MIB} MiB. The limit for "
                f"a cell is {MAX_AUDIO_BYTES // MIB} MiB of audio or {MAX_TEXT_LENGTH // MIB} MiB of text."
            )
        if column.has_dictionary_page:
            # A dictionary stores a value once, however many rows repeat it.
            dictionary_bytes = (column.data_page_offset - column.dictionary_page_offset) * compression_ratio
            cell_bytes = max(cell_bytes, dictionary_bytes)
        row_bytes += cell_bytes
    return max(1, min(_MAX_PARQUET_BATCH_ROWS, int(_MAX_PARQUET_BATCH_BYTES / row_bytes)))


def _measure_strings(path: Path, metadata: Any, group_index: int, column_path: str) -> int:
    """Return the total length of a nested column's strings, whose metadata counts a repeated one once."""
    from pyarrow import compute, parquet, types

    with parquet.ParquetFile(path, metadata=metadata, read_dictionary=[column_path]) as file:
        chunks = file.read_row_group(group_index, [column_path], use_threads=False).column(0).chunks
    byte_count = 0
    for array in chunks:
        while types.is_nested(array.type):
            array = array.field(0) if types.is_struct(array.type) else array.values
        if types.is_dictionary(array.type):
            byte_count += (
                compute.sum(compute.binary_length(array.dictionary).take(array.indices)).as_py() or 0
            )
    return byte_count

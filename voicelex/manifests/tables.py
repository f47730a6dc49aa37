"""Readers for CSV, TSV, JSON Lines, Parquet, Excel and word lists that tolerate spreadsheet exports."""

import csv
import gzip
import io
import math
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from voicelex.errors import DataError
from voicelex.manifests.formats.xlsx import read_worksheet
from voicelex.manifests.limits import (
    MAX_DOCUMENT_LENGTH,
    MAX_TEXT_LENGTH,
    MIB,
    compute_parquet_batch_size,
    parse_json,
)

type Row = dict[str, Any]
type NumberedRows = Iterator[tuple[int, Row]]
type _NumberedCells = Iterator[tuple[int, list[str]]]

MAX_HEADER_SEARCH_LINES = 20

_DELIMITERS = ",;\t|"
_QUOTED_CELL = re.compile(r'"(?:[^"]++|"")*+"')
_AMBIGUOUS_COMMA_NUMBER = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_JSON_SUFFIXES = (".jsonl", ".json", ".ndjson")
_BINARY_FORMATS = {
    ".xlsx": "a spreadsheet",
    ".xls": "a spreadsheet",
    ".ods": "a spreadsheet",
    ".zip": "an archive",
}
_CHUNK_LENGTH = 2**16  # characters


class MissingHeaderError(DataError):
    """A table has no line with any of the expected column names."""


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the line number, from 1, and the stripped text of each non-blank line of a UTF-8 file."""
    for line_number, line in enumerate(_read_raw_lines(path), 1):
        if text := line.strip():
            yield line_number, text


def read_words(path: Path) -> list[str]:
    """Read one word or phrase per line, skipping lines that start with `#`.

    The quotes and trailing delimiters of a one-column spreadsheet export are removed.
    """
    words = []
    for _, line in read_lines(path):
        cell = line.strip(",;\t").strip()
        word = cell.strip('"').strip()
        if word and not word.startswith("#"):
            words.append(word)
    return words


def read_json_objects(path: Path) -> NumberedRows:
    """Yield numbered objects from a JSON Lines file, or from one JSON list, as in Lhotse's .json files.

    The number is the line number, or the position in the list, counted from 1.
    """
    numbered_values: Iterable[tuple[int, Any]]
    if _is_json_list(path):
        numbered_values = enumerate(_parse_json_line(_read_document(path), str(path)), 1)
    else:
        numbered_values = (
            (line_number, _parse_json_line(line, f"{path}:{line_number}"))
            for line_number, line in read_lines(path)
        )
    for row_number, value in numbered_values:
        if not isinstance(value, dict):
            raise DataError(f"{path}:{row_number}: expected a JSON object, got {type(value).__name__}.")
        yield row_number, value


def is_json_file(path: Path) -> bool:
    """Return whether `path` has the suffix of JSON or JSON Lines, compressed or not."""
    return path.name.lower().removesuffix(".gz").endswith(_JSON_SUFFIXES)


def normalize_column_name(name: str) -> str:
    """Case-fold a column name and unify its separators, so that "File Path" becomes "file_path"."""
    return re.sub(r"[\s_-]+", "_", str(name).strip().casefold())


def unquote_cell(cell: str) -> str:
    """Remove CSV quoting from a cell if a pair of quotation marks encloses all of it."""
    return cell[1:-1].replace('""', '"') if _QUOTED_CELL.fullmatch(cell) else cell


def parse_number(value: Any, location: str) -> float:
    """Parse a finite number that has a decimal point or a decimal comma.

    Raises:
        DataError: If `value` is not a finite number, or is ambiguous like "1,000". The message starts
            with `location`.
    """
    text = unicodedata.normalize("NFKC", str(value)).replace("\N{MINUS SIGN}", "-")
    if _AMBIGUOUS_COMMA_NUMBER.fullmatch(text):
        raise DataError(
            f"{location} is {value!r}, whose comma could be a decimal or thousands separator. "
            "Write it with a point."
        )
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise DataError(f"{location} is {value!r}; expected a number.")
    return number


def read_table_rows(
    path: Path,
    header_columns: Iterable[str],
    *,
    header_pattern: re.Pattern[str] | None = None,
    sheet: str | None = None,
    verbatim: bool = False,
) -> NumberedRows:
    """Yield the line number and cells of each row of a CSV, TSV, JSON Lines, Parquet or .xlsx file.

    Args:
        path: The table. A text file may be gzip-compressed.
        header_columns: Normalized column names. In a CSV, TSV or .xlsx file, the first line that has one
            of them is the header, and determines the delimiter. Earlier lines and empty rows are skipped.
        header_pattern: Matches further normalized column names that identify the header.
        sheet: The worksheet of an .xlsx file. By default it is the only one that has a header.
        verbatim: Whether to keep the whitespace around each cell of a CSV file.
    """
    if is_json_file(path):
        yield from read_json_objects(path)
        return
    if path.suffix.lower() == ".parquet":
        yield from enumerate(read_parquet_rows(path), 1)
        return

    column_names = list(header_columns)
    is_header = partial(_is_header, column_names=column_names, pattern=header_pattern)
    if path.suffix.lower() == ".xlsx":
        numbered_cells = read_worksheet(path, sheet, is_header, MAX_HEADER_SEARCH_LINES)
    else:
        numbered_cells = _read_delimited_cells(path, is_header, verbatim=verbatim)
    header_line_number, header = next(numbered_cells, (0, []))
    if not header:
        raise MissingHeaderError(f"{path}: no header line with a column named {' or '.join(column_names)}.")
    header = [name.strip() for name in header]
    if duplicates := [name for name, count in Counter(header).items() if name and count > 1]:
        raise DataError(
            f"{path}:{header_line_number}: the column {duplicates[0]!r} occurs twice. Rename one."
        )

    for line_number, raw_cells in numbered_cells:
        cells = raw_cells if verbatim else [cell.strip() for cell in raw_cells]
        if any(cells[len(header) :]):
            raise DataError(
                f"{path}:{line_number}: {len(cells)} cells under {len(header)} columns. "
                "Name every column, and put quotes around a cell that contains the delimiter."
            )
        cells += [""] * (len(header) - len(cells))
        if any(cells) and cells != header:
            yield line_number, {name: cell for name, cell in zip(header, cells, strict=False) if name}


def import_parquet() -> Any:
    """Return the module `pyarrow.parquet`, or raise a DataError that says how to install it."""
    try:
        from pyarrow import parquet
    except ImportError:
        raise DataError("Parquet needs pyarrow. Install it: pip install pyarrow") from None
    return parquet


def read_parquet_rows(path: Path, *, first_row: int = 0) -> Iterator[Row]:
    """Stream the rows of a Parquet file from index `first_row`, without reading earlier row groups."""
    parquet = import_parquet()
    import pyarrow

    rows_to_skip = first_row
    try:
        with parquet.ParquetFile(path, buffer_size=MIB, pre_buffer=False) as file:
            for group_index in range(file.num_row_groups):
                row_group = file.metadata.row_group(group_index)
                if rows_to_skip < row_group.num_rows:
                    batch_size = compute_parquet_batch_size(path, file.metadata, group_index)
                    batches = file.iter_batches(batch_size, [group_index], use_threads=False)
                    yield from islice(chain.from_iterable(map(_convert_batch, batches)), rows_to_skip, None)
                rows_to_skip = max(0, rows_to_skip - row_group.num_rows)
    except (OSError, ValueError, OverflowError, pyarrow.ArrowException) as error:
        raise DataError(f"cannot read {path} as Parquet: {error}") from error


def _convert_batch(batch: Any) -> list[Row]:
    """Convert an Arrow record batch to rows, and enforce the limit on text cells."""
    rows: list[Row] = batch.to_pylist()
    if batch.get_total_buffer_size() > MAX_TEXT_LENGTH:
        for name, value in chain.from_iterable(row.items() for row in rows):
            if isinstance(value, str) and len(value) > MAX_TEXT_LENGTH:
                raise DataError(
                    f"a cell of {name!r} exceeds the limit of {MAX_TEXT_LENGTH // MIB} MiB of text."
                )
    return rows


def _is_header(cells: list[str], column_names: list[str], pattern: re.Pattern[str] | None) -> bool:
    names = [cell.strip(' "\r\n') for cell in cells]
    names = [name for name in names if name]
    keys = [normalize_column_name(name) for name in names if "\t" not in name]
    if any(key in column_names for key in keys):
        return True
    may_be_title = len(names) == 1 and " " in names[0]
    return pattern is not None and not may_be_title and any(map(pattern.fullmatch, keys))


def _read_delimited_cells(
    path: Path, is_header: Callable[[list[str]], bool], *, verbatim: bool
) -> _NumberedCells:
    """Yield the cells of the header and of each later row, or nothing if there is no header."""
    lines = _read_raw_lines(path)
    for line_number, line in enumerate(islice(lines, MAX_HEADER_SEARCH_LINES), 1):
        for delimiter in _DELIMITERS:
            if is_header(line.split(delimiter)):
                table_lines = chain([line], lines)
                if delimiter in "\t|":
                    return _split_unquoted_lines(table_lines, line_number, delimiter)
                return _split_csv_lines(path, table_lines, line_number, delimiter, verbatim=verbatim)
    return iter(())


def _split_csv_lines(
    path: Path, lines: Iterator[str], first_line_number: int, delimiter: str, *, verbatim: bool
) -> _NumberedCells:
    # The csv module has only a process-wide limit, so it is raised and never lowered.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT_LENGTH))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=not verbatim, strict=True)
    try:
        for cells in reader:
            yield first_line_number - 1 + reader.line_num, cells
    except csv.Error as error:
        line_number = first_line_number - 1 + reader.line_num
        raise DataError(f"{path}:{line_number}: {error}. Is a quote left open?") from None


def _split_unquoted_lines(lines: Iterator[str], first_line_number: int, delimiter: str) -> _NumberedCells:
    """Split tab- or pipe-separated lines, each of which is exactly one row.

    Most such files are written without quoting, so a quotation mark is literal text unless a pair of them
    encloses the entire cell. The pair encloses a delimiter only in a line that has more than the header.
    """
    cell_pattern = re.compile(rf"({_QUOTED_CELL.pattern}|[^{delimiter}]*)[{delimiter}]")
    column_count = 0
    for line_number, line in enumerate(lines, first_line_number):
        text = line.rstrip("\r\n")
        cells = text.split(delimiter)
        column_count = column_count or len(cells)
        if len(cells) > column_count:
            cells = cell_pattern.findall(text + delimiter)
        yield line_number, list(map(unquote_cell, cells))


def _parse_json_line(text: str, location: str) -> Any:
    try:
        return parse_json(text)
    except ValueError as error:
        raise DataError(
            f"{location}: expected one JSON object a line, or one list of them ({error})."
        ) from None


def _is_json_list(path: Path) -> bool:
    return next(_read_text_chunks(path), "").lstrip().startswith("[")


def _read_document(path: Path) -> str:
    """Return the entire text of a file that is within `MAX_DOCUMENT_LENGTH`."""
    chunks = list(islice(_read_text_chunks(path), MAX_DOCUMENT_LENGTH // _CHUNK_LENGTH + 1))
    if sum(map(len, chunks)) > MAX_DOCUMENT_LENGTH:
        raise DataError(
            f"{path} is a JSON list that exceeds the limit of {MAX_DOCUMENT_LENGTH // MIB} MiB. "
            "Write one object a line."
        )
    return "".join(chunks)


def _read_text_chunks(path: Path) -> Iterator[str]:
    with _open_text(path) as file:
        yield from iter(partial(file.read, _CHUNK_LENGTH), "")


def _read_raw_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a text file with their line endings."""
    with _open_text(path) as file:
        for line_number, line in enumerate(iter(partial(file.readline, MAX_TEXT_LENGTH + 1), ""), 1):
            if len(line) > MAX_TEXT_LENGTH:
                raise DataError(
                    f"{path}:{line_number}: the line exceeds the limit of {MAX_TEXT_LENGTH // MIB} MiB."
                )
            yield line


@contextmanager
def _open_text(path: Path) -> Iterator[io.TextIOWrapper]:
    """Open a UTF-8 file, which may be gzip-compressed, and translate read errors to `DataError`."""
    if binary_format := _BINARY_FORMATS.get(path.suffix.lower()):
        raise DataError(
            f"{path} is {binary_format}, not text. Unpack it, or save it as CSV (in Excel: 'CSV UTF-8')."
        )
    try:
        binary_file = gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")  # noqa: SIM115
        with io.TextIOWrapper(binary_file, encoding="utf-8-sig", newline="") as text_file:
            yield text_file
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel: 'CSV UTF-8').") from None
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error

"""The reader for the cells of an Excel workbook."""

import datetime
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

from voicelex.errors import DataError
from voicelex.manifests.limits import MAX_DOCUMENT_LENGTH, MIB
from voicelex.manifests.options import format_option

_MAX_ROW_COUNT = 2**20  # Excel's own limit


def read_worksheet(
    path: Path, sheet: str | None, is_header: Callable[[list[str]], bool], max_header_row: int
) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and text cells of a worksheet's header and later rows, or nothing without a header.

    A formula gives the value that was saved with it, and is never evaluated.

    Args:
        path: An .xlsx file.
        sheet: The worksheet's name. By default it is the only worksheet that has a header.
        is_header: Recognizes the header among the first rows.
        max_header_row: The number of rows to search for the header.
    """
    try:
        with closing(_load_workbook(path)) as workbook:
            if sheet is not None and sheet not in workbook.sheetnames:
                raise DataError(f"{path} has no worksheet {sheet!r}, only {workbook.sheetnames}.")
            worksheets = [
                worksheet
                for worksheet in workbook.worksheets
                if sheet in (None, worksheet.title)
                and any(map(is_header, islice(_read_cells(worksheet), max_header_row)))
            ]
            if len(worksheets) > 1:
                raise DataError(
                    f"{path}: the worksheets {worksheets[0].title!r} and {worksheets[1].title!r} both have a "
                    f"table. Choose one with {format_option('sheet')}."
                )
            for worksheet in worksheets:
                yield from dropwhile(lambda row: not is_header(row[1]), enumerate(_read_cells(worksheet), 1))
    except DataError:
        raise
    except Exception as error:  # openpyxl passes on whatever its ZIP and XML parsers raise
        raise DataError(f"cannot read {path} as a spreadsheet: {error}.") from error


def _load_workbook(path: Path) -> Any:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_DOCUMENT_LENGTH:
            raise DataError(
                f"{path} unzips to more than the limit of {MAX_DOCUMENT_LENGTH // MIB} MiB. Save it as CSV."
            )
    with warnings.catch_warnings(action="ignore"):  # about unsupported styles, which are not needed
        return openpyxl.load_workbook(path, read_only=True, data_only=True, keep_links=False)


def _read_cells(worksheet: Any) -> Iterator[list[str]]:
    worksheet.reset_dimensions()  # some writers declare a wrong size, which would hide rows
    for values in islice(worksheet.iter_rows(values_only=True), _MAX_ROW_COUNT):
        yield [_format_value(value) for value in values]


def _format_value(value: Any) -> str:
    """Convert a cell's value to the text that a CSV file would hold."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(int(value))
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{minutes:.0f}:{seconds:06.3f}"
    return str(value)

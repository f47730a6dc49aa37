"""Printing of errors, paths and tables."""

import logging
import os
import sys
from collections.abc import Iterable, Sequence

from voicelex.display import escape_control_characters


class EscapingFormatter(logging.Formatter):
    """Formats log records with control characters escaped, because messages contain users' file names."""

    def format(self, record: logging.LogRecord) -> str:
        """Return the record's message. Its line breaks are preserved."""
        return "\n".join(map(escape_control_characters, super().format(record).split("\n")))


def print_error(error: Exception | str) -> None:
    """Print `error` to standard error as one line."""
    message = " ".join(str(error).splitlines())
    print(f"voicelex: {escape_control_characters(message)}", file=sys.stderr)


def print_path(path: str | os.PathLike[str]) -> None:
    """Print `path` on one line, with control characters and any bytes that are not UTF-8 escaped."""
    print(escape_control_characters(os.fspath(path)))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table with left-aligned columns. Floats are shown with two decimals."""
    lines = [[_format_cell(value) for value in row] for row in (header, *rows)]
    column_widths = [max(len(line[column]) for line in lines) for column in range(len(header))]
    for line in lines:
        cells = [cell.ljust(width) for cell, width in zip(line, column_widths, strict=True)]
        print("  ".join(cells).rstrip())


def _format_cell(value: object) -> str:
    return f"{value:.2f}" if isinstance(value, float) else escape_control_characters(str(value))

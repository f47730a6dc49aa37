"""Markdown tables for evaluation reports and model cards."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


def escape_markdown(text: str) -> str:
    """Collapse whitespace, and escape the characters that start a table cell, an HTML tag or a link."""
    single_line = " ".join(text.split())
    return single_line.replace("|", "\\|").replace("<", "&lt;").replace("[", "\\[")


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Format a table, with escaped text and floats to three decimal places."""
    separator = "|" + "---|" * len(header)
    return "\n".join([_format_row(header), separator, *map(_format_row, rows)])


def _format_row(cells: Sequence[Any]) -> str:
    return f"| {' | '.join(map(_format_cell, cells))} |"


def _format_cell(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:.3f}"
    return escape_markdown(str(value))

"""CSV downloads for the report and the app. Each export is a manifest that `annotate` can read."""

import csv
import io
from collections.abc import Iterable
from typing import Any

from voicelex.corpus.annotation.writers import format_csv_cell
from voicelex.corpus.voice_index import Hit

CLIP_COLUMNS = ("audio", "start", "duration", "channel", "speaker")


def format_csv_line(cells: Iterable[Any]) -> str:
    """Return one CSV line with its terminator. Text that a spreadsheet would evaluate is escaped."""
    buffer = io.StringIO()
    csv.writer(buffer).writerow(map(format_csv_cell, cells))
    return buffer.getvalue()


def get_clip_cells(hit: Hit) -> list[Any]:
    """Return the hit's values for `CLIP_COLUMNS`."""
    return [getattr(hit, column) for column in CLIP_COLUMNS]


def format_hits_csv(hits: Iterable[Hit]) -> str:
    """Return a CSV document with one row per hit: `CLIP_COLUMNS`, then the score as `match`."""
    lines = [format_csv_line([*CLIP_COLUMNS, "match"])]
    for hit in hits:
        lines.append(format_csv_line([*get_clip_cells(hit), round(hit.score, 4)]))
    return "".join(lines)

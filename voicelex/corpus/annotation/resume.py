"""Validate the files of previous `annotate` runs, and look up their rows."""

import json
import os
import pickle
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from voicelex.atomic_io import build_overwrite_error
from voicelex.corpus.annotation.formats import parse_row, read_rows
from voicelex.corpus.annotation.rows import Row
from voicelex.errors import DataError

_CLIP_ROW_PREFIX = b'{"audio": "'


class RowStore:
    """Rows in an anonymous temporary file, so that memory does not grow with their size.

    Use the object as a context manager to delete that file.

    Args:
        run_signature: The current run's signature. Only rows that have it are reusable.
        directory: Where to create the temporary file.
    """

    def __init__(self, run_signature: str, directory: Path) -> None:
        self._run_signature = run_signature
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        self._reusable_offsets: dict[str, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._file.close()

    def has_current_settings(self, row: Row) -> bool:
        """Return whether `row` has this run's model and settings, in any format version."""
        return row["voicelex"].partition("/")[2] == self._run_signature.partition("/")[2]

    def validate_settings(self, row: Row, path: Path) -> None:
        """Raise `DataError` unless `row`, from the file `path`, has this run's model and settings."""
        if not self.has_current_settings(row):
            raise build_overwrite_error(
                path, "was made with other settings: another model, vocabulary, scale, style or grouping"
            )

    def is_complete(self, row: Row) -> bool:
        """Return whether `row` has all the results that this run would compute from the same input."""
        if row["voicelex"] != self._run_signature or "error" in row or row.get("failed_clips"):
            return False
        return {"checksum", "vector", "speech_seconds"} <= row.keys()

    def add_row(self, row: Row, *, is_reusable: bool) -> int:
        """Store `row` and return its offset. `find_reusable_row` returns it only if `is_reusable`."""
        offset = self._file.seek(0, os.SEEK_END)
        # Unlike JSON, pickle preserves any Parquet cell. Only this object can open the file.
        pickle.dump(row, self._file)
        if is_reusable:
            self._reusable_offsets[row["checksum"]] = offset
        return offset

    def read_row(self, offset: int) -> Row:
        """Return the row that `add_row` stored at `offset`."""
        self._file.seek(offset)
        return pickle.load(self._file)

    def find_reusable_row(self, checksum: str) -> Row | None:
        """Return the reusable row with `checksum`, or None."""
        offset = self._reusable_offsets.get(checksum)
        return None if offset is None else self.read_row(offset)


def read_previous_rows(path: Path, *, is_journal: bool = False) -> Iterator[Row]:
    """Yield the rows of a file that a run is about to replace, or nothing if it does not exist.

    Raises:
        DataError: If the file has any content but annotation rows.
    """
    if not path.exists():
        return
    try:
        if path.suffix.lower() in (".csv", ".parquet"):
            yield from read_rows(path)
        else:
            yield from _read_json_lines(path, is_journal=is_journal)
    except DataError as error:
        reason = f"is not an annotation file ({str(error).rstrip('.')})"
        raise build_overwrite_error(path, reason) from None


def _read_json_lines(path: Path, *, is_journal: bool) -> Iterator[Row]:
    """Yield the row on each line, skipping rows that were truncated when a run was killed.

    A user's line can look like a truncated row, so two of these three must also hold: the file is a journal,
    a valid row precedes the line, and the line is unterminated. Versions up to 0.2.0 appended to the output
    itself, and concatenated journals.
    """
    has_valid_row = False
    with path.open("rb") as file:
        for line_number, line in enumerate(file, start=1):
            if not line.strip():
                continue
            try:
                cells = json.loads(line)
            except (ValueError, RecursionError) as error:
                evidence = [is_journal, has_valid_row, not line.endswith(b"\n")]
                if _CLIP_ROW_PREFIX.startswith(line[: len(_CLIP_ROW_PREFIX)]) and evidence.count(True) >= 2:
                    continue
                raise DataError(f"line {line_number} is not JSON: {error}") from error
            if not isinstance(cells, dict):
                raise DataError(f"line {line_number} is not a JSON object")
            yield parse_row(cells, f"line {line_number}")
            has_valid_row = True

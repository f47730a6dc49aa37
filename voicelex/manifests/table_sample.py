"""A bounded sample of a table's rows, from which its schema is resolved."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from voicelex.errors import DataError
from voicelex.manifests.entries import is_empty
from voicelex.manifests.options import format_option
from voicelex.manifests.tables import NumberedRows, Row, normalize_column_name

MAX_SAMPLE_ROWS = 1_000

_MAX_STREAM_SAMPLE_ROWS = 32
_MAX_SAMPLED_TEXT_LENGTH = 4_096
_MAX_SAMPLED_CHANNEL_VALUES = 100


def is_audio_cell(value: Any) -> bool:
    """Return whether a cell is audio, or a reference to it, in one of the forms that `datasets` uses."""
    if isinstance(value, Mapping) and ("bytes" in value or "array" in value or value.keys() == {"path"}):
        return True
    return hasattr(value, "get_all_samples")  # a torchcodec decoder


def has_audio_data(value: Any) -> bool:
    """Return whether a cell contains encoded or decoded audio, as opposed to only its path."""
    if isinstance(value, Mapping):
        return value.get("bytes") is not None or value.get("array") is not None
    return isinstance(value, bytes) or is_audio_cell(value)


class TableSample:
    """The first rows of a table, and each later row that has a new column, a first value or a new channel.

    Attributes:
        rows: The sampled rows, with audio data and long values replaced by placeholders.
        all_names: The table's column names, in order of first appearance.
        names: Those that are not ignored.
    """

    def __init__(self, rows: NumberedRows, *, is_stream: bool) -> None:
        """Scan `rows`: all of them, or only the first few if `is_stream` is set or they contain audio."""
        self.rows: list[Row] = []
        self.all_names: dict[str, None] = {}  # an ordered set
        self._empty_names: set[str] = set()
        self._values_by_channel_column: dict[str, set[str]] = {}
        for _, row in rows:
            if len(self.rows) < MAX_SAMPLE_ROWS or self._has_new_content(row):
                self._add_row(row)
                is_stream = is_stream or any(map(has_audio_data, row.values()))
            if is_stream and len(self.rows) >= _MAX_STREAM_SAMPLE_ROWS:
                self._empty_names.clear()  # a row that was not scanned may fill them
                break

        self._names_by_key: dict[str, list[str]] = defaultdict(list)
        for name in self.all_names:
            self._names_by_key[normalize_column_name(name)].append(name)
        self.names = list(self.all_names)

    def ignore_columns(self, requested_names: Collection[str]) -> None:
        """Remove columns from `names`, so that they get no role."""
        ignored_names = set(map(self.get_column, requested_names))
        self.names = [name for name in self.names if name not in ignored_names]

    def get_column(self, requested_name: str) -> str:
        """Return the column that an option names, ignoring case and separators. Raise if there is none."""
        if requested_name in self.all_names:
            return requested_name
        names = self._names_by_key.get(normalize_column_name(requested_name))
        if not names:
            raise DataError(f"it has no column {requested_name!r}, only {list(self.all_names)}.")
        return names[0]

    def find_filled_column(self, key: str) -> str | None:
        """Return the non-empty column whose normalized name is `key`. Raise if there are several."""
        names = [
            name for name in self._names_by_key.get(key, ()) if name in self.names and self.is_filled(name)
        ]
        if len(names) > 1:
            raise DataError(
                f"the column {key!r} occurs twice, as {names[0]!r} and {names[1]!r}. "
                f"Name one in {format_option('ignore_columns')}."
            )
        return names[0] if names else None

    def is_filled(self, name: str) -> bool:
        """Return whether any row has, or may have, a value in the column."""
        return name not in self._empty_names

    def get_values(self, name: str) -> list[Any]:
        """Return the column's non-empty values in the sample."""
        return [row[name] for row in self.rows if name in row]

    def _has_new_content(self, row: Row) -> bool:
        if not row.keys() <= self.all_names.keys():
            return True
        if any(not is_empty(row.get(name)) for name in self._empty_names):
            return True
        return any(
            len(values) < _MAX_SAMPLED_CHANNEL_VALUES and str(row.get(name)) not in values
            for name, values in self._values_by_channel_column.items()
        )

    def _add_row(self, row: Row) -> None:
        for name in row:
            if name not in self.all_names:
                self.all_names[name] = None
                self._empty_names.add(name)
                if normalize_column_name(name) == "channel":
                    self._values_by_channel_column[name] = set()
        for name, values in self._values_by_channel_column.items():
            values.add(str(row.get(name)))
        cells = {name: _truncate_value(value) for name, value in row.items() if not is_empty(value)}
        self._empty_names.difference_update(cells)
        self.rows.append(cells)


def _truncate_value(value: Any) -> Any:
    """Return a small value of the same kind."""
    if isinstance(value, str):
        return value[:_MAX_SAMPLED_TEXT_LENGTH]
    if isinstance(value, bytes | list):
        return value[:0]
    if has_audio_data(value):
        return {"bytes": b""}
    if isinstance(value, Mapping):
        return {"path": _truncate_value(value["path"])} if "path" in value else {}
    return value

"""Detection and parsing of the table column that selects a channel."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from voicelex.errors import DataError
from voicelex.manifests.entries import is_empty
from voicelex.manifests.options import format_option
from voicelex.manifests.table_sample import TableSample
from voicelex.manifests.tables import Row

# pandas writes 1 as 1.0 in a column that has missing values.
_CHANNEL_NUMBER = re.compile(r"(?:ch(?:an(?:nel)?)?[ _-]?)?(\d{1,3})(?:[.,]0*)?")
_INDEX_BY_CHANNEL_NAME = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}
_ALL_CHANNEL_NAMES = ("mono", "stereo", "both", "all", "mix", "mixed")


class ChannelColumn(NamedTuple):
    """A column that selects a channel, and the number by which it denotes the first one."""

    name: str
    first_channel: int

    def parse_channel(self, row: Row) -> int | None:
        """Return the row's zero-based channel, or None for all channels. Raise if the cell is invalid."""
        value = row.get(self.name)
        text = _normalize_cell(value)
        if is_empty(value) or text in _ALL_CHANNEL_NAMES:
            return None
        if text in _INDEX_BY_CHANNEL_NAME:
            return _INDEX_BY_CHANNEL_NAME[text]
        number = _parse_number(value)
        if number is None or number < self.first_channel:
            raise DataError(
                f"{self.name} is {value!r}; expected a number from {self.first_channel}, A, B, left or right."
            )
        return number - self.first_channel


def resolve_channel_column(
    sample: TableSample, first_channel: int | None, read_channel_count: Callable[[Row], int]
) -> ChannelColumn | None:
    """Return the channel column, or None if there is none or it has other content, such as broadcasters.

    Args:
        sample: The table.
        first_channel: The user's option.
        read_channel_count: Returns the number of channels in a row's audio, or 0 if it is unreadable.

    Raises:
        DataError: If the audio shows that the channels are not numbered from 0.
    """
    name = sample.find_filled_column("channel")
    if name is None:
        return None
    values = sample.get_values(name)
    if 2 * sum(map(_is_channel, values)) < len(values):
        return None

    row_by_number = {
        number: row for row in sample.rows if (number := _parse_number(row.get(name))) is not None
    }
    if first_channel is None and row_by_number and 0 not in row_by_number:
        max_number = max(row_by_number)
        if read_channel_count(row_by_number[max_number]) == max_number:
            raise DataError(
                f"{name} is {max_number} for a file whose channels are 0 to {max_number - 1}. If it counts "
                f"from 1, pass 1 as {format_option('first_channel')}. If it is the number of channels, name "
                f"it in {format_option('ignore_columns')}."
            )
    return ChannelColumn(name, first_channel or 0)


def _is_channel(value: Any) -> bool:
    text = _normalize_cell(value)
    return text in _INDEX_BY_CHANNEL_NAME or text in _ALL_CHANNEL_NAMES or _parse_number(value) is not None


def _parse_number(value: Any) -> int | None:
    match = _CHANNEL_NUMBER.fullmatch(_normalize_cell(value))
    return int(match[1]) if match else None


def _normalize_cell(value: Any) -> str:
    return str(value).strip().casefold()

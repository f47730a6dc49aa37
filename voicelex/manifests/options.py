"""The options that settle how an ambiguous manifest is read."""

import os
from collections.abc import Sequence
from typing import TypedDict

from voicelex.errors import DataError

TIME_UNITS = ("seconds", "milliseconds", "microseconds", "minutes", "hours", "samples")


class ManifestOptions(TypedDict, total=False):
    """The keyword arguments of every call that reads a manifest. None is the same as omitting one.

    Attributes:
        audio_column: The column that has the audio or its path.
        audio_root: The directory that relative audio paths start from.
        time_unit: One of `TIME_UNITS`, for the time columns whose names state no unit.
        first_channel: The number, 0 or 1, by which the channel column denotes the first channel.
        speaker: The column that names the speaker, or a directory level. Level 1 is the first directory
            below the input, and level -1 is the directory that contains the file.
        ignore_columns: Columns that are plain data, although their names suggest a role such as a time.
        header: The column names of a pipe-separated list that has no header line.
        sheet: The worksheet of an .xlsx file.
        allow_remote: Whether to download the audio of a `datasets` object from hosts other than the Hub.
    """

    audio_column: str | None
    audio_root: str | os.PathLike[str] | None
    time_unit: str | None
    first_channel: int | None
    speaker: str | int | None
    ignore_columns: Sequence[str] | None
    header: Sequence[str] | None
    sheet: str | None
    allow_remote: bool | None


def format_option(name: str) -> str:
    """Return an option's Python and command-line spellings, as in "audio_root= (--audio-root)"."""
    return f"{name}= (--{name.replace('_', '-')})"


def validate_options(options: ManifestOptions) -> None:
    """Raise `TypeError` for an unknown keyword, and `DataError` for an invalid value."""
    if unknown_names := options.keys() - ManifestOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown_names)!r}")
    if options.get("time_unit") not in (None, *TIME_UNITS):
        raise DataError(f"time_unit is {options['time_unit']!r}; expected one of {', '.join(TIME_UNITS)}.")
    if options.get("first_channel") not in (None, 0, 1):
        raise DataError(f"first_channel is {options['first_channel']!r}; expected 0 or 1.")
    audio_root = options.get("audio_root")
    if audio_root is not None and not (
        isinstance(audio_root, str | os.PathLike) and os.path.isdir(audio_root)
    ):
        raise DataError(f"audio_root is {str(audio_root)!r}, which is not a directory.")
    for name in ("ignore_columns", "header"):
        columns = options.get(name) or []
        if not isinstance(columns, list | tuple) or not all(isinstance(column, str) for column in columns):
            raise DataError(f"{name} is {columns!r}; expected a list of column names.")

"""The records that every reader produces: a resolved manifest, and an entry for each of its clips."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from voicelex.audio.source import Clip
from voicelex.errors import DataError

_MAX_TIME_SECONDS = 10**7  # 115 days


class ManifestEntry(NamedTuple):
    """One clip of a corpus, with the metadata that its manifest gives.

    Attributes:
        clip: The audio, or a segment of it.
        columns: The manifest's cells for this clip by column name, without embedded audio.
        speaker: The speaker's name, if known.
        error_message: Why the clip cannot be read, or None if the manifest row is valid.
        speaker_source: Where `speaker` came from, worded for the annotation summary.
    """

    clip: Clip
    columns: dict[str, Any]
    speaker: str | None = None
    error_message: str | None = None
    speaker_source: str = "the manifest"


class Manifest(NamedTuple):
    """A manifest whose schema has been resolved.

    Attributes:
        description: The decisions that were made, worded for the user.
        read_entries: Returns a new iterator over the entries.
    """

    description: str
    read_entries: Callable[[], Iterator[ManifestEntry]]


def is_empty(value: Any) -> bool:
    """Return whether a cell is null, an empty string or the NaN that pandas writes for a missing value."""
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or (isinstance(value, str) and not value)


def select_segment(clip: Clip, start: float, duration: float | None) -> Clip:
    """Return `clip` limited to a time range in seconds. A `duration` of None extends to the end of the file.

    Raises:
        DataError: If the range is negative, empty or longer than any recording.
    """
    if not 0 <= start < _MAX_TIME_SECONDS:
        raise DataError(f"the segment starts at {start:g} s; expected 0 to {_MAX_TIME_SECONDS} s.")
    if duration is not None and not 0 < duration < _MAX_TIME_SECONDS:
        raise DataError(f"the segment lasts {duration:g} s; expected over 0 and under {_MAX_TIME_SECONDS} s.")
    return replace(clip, start=start, duration=duration, require_full_duration=duration is not None)

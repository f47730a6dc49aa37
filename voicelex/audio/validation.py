"""Type and range checks for numeric arguments."""

import numbers
from typing import Any

import numpy as np

from voicelex.audio.source import Clip
from voicelex.errors import AudioError

_MAX_SECONDS = 10**9  # 31 years, so that any sample index fits in 64 bits


def is_number_in_range(value: Any, minimum: float, maximum: float) -> bool:
    """Return whether `value` is a real number in the closed range. Booleans and NaN are not."""
    if isinstance(value, np.generic):  # NumPy would cast the bounds to the value's type, which can overflow
        value = value.item()
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return is_number and minimum <= value <= maximum


def is_integer_in_range(value: Any, minimum: int, maximum: int) -> bool:
    """Return whether `value` is a Python or NumPy integer in the closed range. Booleans are not."""
    return isinstance(value, numbers.Integral) and is_number_in_range(value, minimum, maximum)


def validate_time_range(clip: Clip) -> None:
    """Raise `AudioError` unless the clip's `start` and `duration` are valid numbers of seconds."""
    if not is_number_in_range(clip.start, 0, _MAX_SECONDS):
        raise AudioError(f"start is {clip.start!r}; expected 0 to {_MAX_SECONDS:,} seconds")
    if clip.duration is None:
        return
    if not is_number_in_range(clip.duration, 0, _MAX_SECONDS) or clip.duration == 0:
        raise AudioError(
            f"duration is {clip.duration!r}; expected None, or over 0 and up to {_MAX_SECONDS:,} seconds"
        )


def validate_channel(channel: Any, channel_count: int) -> None:
    """Raise `AudioError` unless `channel` is the index of one of `channel_count` channels."""
    if not is_integer_in_range(channel, 0, channel_count - 1):
        raise AudioError(f"channel {channel!r} was requested, but it has channels 0 to {channel_count - 1}")

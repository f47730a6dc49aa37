"""Detection and parsing of the table columns that select a segment of an audio file.

A column whose name suggests a time is either used or raises an error. Ignoring it would silently
describe the entire file in place of the segment.
"""

import math
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from voicelex.errors import DataError
from voicelex.manifests.audio_columns import NEMO_AUDIO_COLUMNS
from voicelex.manifests.entries import is_empty
from voicelex.manifests.options import format_option
from voicelex.manifests.table_sample import TableSample
from voicelex.manifests.tables import Row, normalize_column_name, parse_number

_ROLE_BY_TOKEN = {
    **dict.fromkeys(("start", "begin", "onset", "tmin", "xmin", "t0"), "start"),
    **dict.fromkeys(("end", "stop", "tmax", "xmax", "t1"), "end"),
    **dict.fromkeys(("duration", "dur", "length"), "duration"),
    "offset": "offset",
}
_UNKNOWN_UNIT = "unknown"
_UNIT_BY_TOKEN = {
    **dict.fromkeys("s ss sec secs second seconds".split(), "seconds"),
    **dict.fromkeys("ms msec msecs milli millis millisec millisecs".split(), "milliseconds"),
    **dict.fromkeys("millisecond milliseconds".split(), "milliseconds"),
    **dict.fromkeys("us usec usecs micros microsecond microseconds".split(), "microseconds"),
    **dict.fromkeys("min mins minute minutes".split(), "minutes"),
    **dict.fromkeys("hr hrs hour hours".split(), "hours"),
    # These depend on a rate that the table does not state.
    **dict.fromkeys("sample samples frame frames index idx pos position".split(), _UNKNOWN_UNIT),
}
_SECONDS_PER_UNIT = {"seconds": 1, "milliseconds": 1e-3, "microseconds": 1e-6, "minutes": 60, "hours": 3_600}
_IGNORED_TOKENS = frozenset("time timestamp ts t at in segment seg clip audio utt utterance".split())
# These mark a start and an end of something other than the clip, as in `start_date`.
_NON_TIME_TOKENS = frozenset(
    "date day year page line char chars word words token tokens byte bytes trim silence reason".split()
)
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
# Finds the token boundary in a name such as `starttime`.
_UNSEPARATED_TOKEN = re.compile(
    r"(start|begin|end|stop|set|duration|time)(?=time|ms|sec|mi[nl]|sample|frame)"
)
_CLOCK_FORMAT = re.compile(r"(h+:)?m+:ss(\.\w+)?")  # in a name such as `Start (mm:ss)`
_CLOCK_TIME = re.compile(r"(?:(\d{1,9}):)?(\d{1,9}):(\d\d(?:[.,]\d+)?)")  # [hours:]minutes:seconds
_DECIMAL_COMMA_NUMBER = re.compile(r"\d+,(\d{1,2}|\d{4,})|(0|\d{4,}),\d+")
# If end - start exceeds the row's duration by more than this factor, their units differ.
_UNIT_RATIO_THRESHOLD = 20
_UNIT_RATIO_TOLERANCE = 0.05  # relative; durations are often rounded


class TimeColumn(NamedTuple):
    """A column that holds a time, in one of `TIME_UNITS`."""

    name: str
    unit: str
    has_decimal_comma: bool = False  # whether "3,125" is known to be 3.125


class SegmentColumns(NamedTuple):
    """The time columns of a table. At most one of `end` and `duration` is set.

    Attributes:
        start: Without it, segments start at 0.
        end: A negative value means the end of the file.
        duration: A negative value means the rest of the file.
        dialect: Gives empty cells a meaning. In NeMo any time may be omitted, and a duration of 0 is the rest
            of the file. In voicelex's own tables a row without a start is a whole file.
    """

    start: TimeColumn | None = None
    end: TimeColumn | None = None
    duration: TimeColumn | None = None
    dialect: Literal["nemo", "voicelex"] | None = None

    @property
    def columns(self) -> dict[str, TimeColumn]:
        """The columns that are set, by role."""
        columns = {"start": self.start, "end": self.end, "duration": self.duration}
        return {role: column for role, column in columns.items() if column}

    def parse_segment(self, row: Row, read_sample_rate: Callable[[], int]) -> tuple[float, float | None]:
        """Return the start and duration of a row in seconds. A duration of None is the rest of the file."""
        if self._selects_whole_file(row):
            return 0.0, None
        times = {}
        for role, column in self.columns.items():
            if not is_empty(row.get(column.name)):
                times[role] = _parse_time(row[column.name], column, read_sample_rate)
            elif self.dialect != "nemo" and (self.dialect, role) != ("voicelex", "duration"):
                raise DataError(f"{column.name} is empty. A whole file starts at 0 and ends at -1.")
        start = times.get("start", 0.0)
        if times.get("end", -1) >= 0:
            return start, times["end"] - start
        duration = times.get("duration", -1)
        is_unbounded = duration < 0 or (self.dialect == "nemo" and duration == 0)
        return start, None if is_unbounded else duration

    def _selects_whole_file(self, row: Row) -> bool:
        if self.dialect == "voicelex" and is_empty(row.get("start")):
            # In an annotation file, a duration without a start is the input's own column.
            return "voicelex" in row or is_empty(row.get("duration"))
        return not any(column.name in row for column in self.columns.values())  # a JSON row without times


class _ParsedName(NamedTuple):
    """A column name split into its role, its unit and the tokens before the role, such as "turn"."""

    name: str
    role: str
    unit: str | None
    prefix: tuple[str, ...]
    has_unknown_suffix: bool


def resolve_segment_columns(
    sample: TableSample, audio_column: str, time_unit: str | None, read_sample_rate: Callable[[Row], int]
) -> SegmentColumns:
    """Return the table's time columns and their units.

    Args:
        sample: The table.
        audio_column: The name of the audio column, by which a NeMo manifest is recognized.
        time_unit: The user's unit for the columns whose names state none.
        read_sample_rate: Returns the sample rate of a row's audio, or 0 if it is unreadable.

    Raises:
        DataError: If two columns have the same role, or a unit is ambiguous.
    """
    names = [name for name in sample.names if sample.is_filled(name)]
    if audio_column != "source" and "source" in names:
        # As in the output of `prepare`, these are times in the recording that the clip was cut from.
        names = [name for name in names if name not in ("source_start", "source_end")]
    parsed_names = _select_time_names(names)
    if normalize_column_name(audio_column) in NEMO_AUDIO_COLUMNS:
        offset_name = sample.find_filled_column("offset")
        duration_name = sample.find_filled_column("duration")
        has_boundary = any(parsed.role != "duration" for parsed in parsed_names)
        if duration_name and (offset_name or not has_boundary):  # NeMo itself reads no other time columns
            unit = time_unit or "seconds"
            start = TimeColumn(offset_name, unit) if offset_name else None
            return SegmentColumns(start=start, duration=TimeColumn(duration_name, unit), dialect="nemo")

    name_by_role = _assign_roles(parsed_names)
    durations = [parsed for parsed in parsed_names if parsed.role == "duration"]
    default_unit = time_unit or _infer_default_unit(name_by_role, durations, sample, read_sample_rate)
    has_decimal_comma = _has_decimal_comma(sample, [parsed.name for parsed in parsed_names])
    columns = {}
    for role, parsed in name_by_role.items():
        unit = parsed.unit if parsed.unit in _SECONDS_PER_UNIT else default_unit
        columns[role] = TimeColumn(parsed.name, unit, has_decimal_comma)
    return SegmentColumns(columns.get("start"), columns.get("end"), columns.get("duration"))


def is_time_column(name: str) -> bool:
    """Return whether a column name denotes a time without reference to other columns."""
    return bool(_select_time_names([name]))


def _has_decimal_comma(sample: TableSample, names: list[str]) -> bool:
    """Return whether the columns have a comma that cannot separate thousands, and no decimal point."""
    texts = [str(value) for name in names for value in sample.get_values(name)]
    return any(map(_DECIMAL_COMMA_NUMBER.fullmatch, texts)) and not any("." in text for text in texts)


def _assign_roles(parsed_names: list[_ParsedName]) -> dict[str, _ParsedName]:
    """Return the one column for "start" and the one for "end" or "duration", where they exist."""
    # "offset" is the end if the table has an onset, and otherwise the start.
    has_onset = any("onset" in parsed.name.casefold() for parsed in parsed_names)
    offset_role = "end" if has_onset else "start"
    roles = [offset_role if parsed.role == "offset" else parsed.role for parsed in parsed_names]
    # Without a start, a duration only records the file's length. Beside an end, it may do so too.
    uses_duration = "start" in roles and "end" not in roles

    name_by_role: dict[str, _ParsedName] = {}
    for role, parsed in zip(roles, parsed_names, strict=True):
        if role in name_by_role:
            raise DataError(
                f"the columns {name_by_role[role].name!r} and {parsed.name!r} could each be the {role}. "
                f"Name one in {format_option('ignore_columns')}."
            )
        if role != "duration" or uses_duration:
            name_by_role[role] = parsed
    return name_by_role


def _infer_default_unit(
    name_by_role: dict[str, _ParsedName],
    durations: list[_ParsedName],
    sample: TableSample,
    read_sample_rate: Callable[[Row], int],
) -> str:
    """Return the unit of the columns whose names state none: seconds, unless the table shows otherwise."""
    units = {parsed.unit for parsed in name_by_role.values()}
    unit: str | None = "seconds"
    if _UNKNOWN_UNIT in units or (None in units and not units <= {None, "seconds"}):
        unit = None
    elif units == {None} and name_by_role.keys() == {"start", "end"} and durations:
        names = (name_by_role["start"].name, name_by_role["end"].name)
        unit = _infer_unit_from_durations(*names, durations[0], sample, read_sample_rate)
    if unit is None:
        unresolved_names = [
            parsed.name for parsed in name_by_role.values() if parsed.unit not in _SECONDS_PER_UNIT
        ]
        raise DataError(
            f"the unit of {' and '.join(map(repr, unresolved_names))} is ambiguous. Give it with "
            f"{format_option('time_unit')}, or read whole files with {format_option('ignore_columns')}."
        )
    return unit


def _infer_unit_from_durations(
    start_name: str,
    end_name: str,
    duration: _ParsedName,
    sample: TableSample,
    read_sample_rate: Callable[[Row], int],
) -> str | None:
    """Return the unit of a start and an end from the ratio (end - start) / duration, or None if ambiguous."""
    seconds_per_unit = _SECONDS_PER_UNIT.get(duration.unit or "seconds")
    if seconds_per_unit is None:
        return "seconds"
    ratios = []
    rows = []
    for row in sample.rows:
        with suppress(DataError, ZeroDivisionError):  # such a row is reported when it is read
            span = parse_number(row.get(end_name), end_name) - parse_number(row.get(start_name), start_name)
            ratio = span / parse_number(row.get(duration.name), duration.name) / seconds_per_unit
            if ratio > 0:
                ratios.append(ratio)
                rows.append(row)

    def all_ratios_equal(expected_ratio: float) -> bool:
        return all(math.isclose(ratio, expected_ratio, rel_tol=_UNIT_RATIO_TOLERANCE) for ratio in ratios)

    if 2 * sum(ratio > _UNIT_RATIO_THRESHOLD for ratio in ratios) <= len(ratios):
        may_be_minutes = bool(ratios) and all_ratios_equal(1 / 60)
        return None if may_be_minutes else "seconds"
    if all_ratios_equal(1_000):
        return "milliseconds"
    # SpeechBrain writes `start` and `stop` in samples, beside the duration of the segment or of the file.
    if (start_name, end_name, duration.name) == ("start", "stop", "duration"):
        return "samples"
    return "samples" if all_ratios_equal(read_sample_rate(rows[0])) else None


def _select_time_names(names: Collection[str]) -> list[_ParsedName]:
    """Return the column names that denote times.

    A name with unrecognized tokens, such as `turn_start` or `end_ticks`, counts only if it completes a pair
    of a start and an end or duration that the standard names lack.
    """
    parsed_names = [parsed for name in names if (parsed := _parse_name(name))]
    standard_names = [
        parsed for parsed in parsed_names if not parsed.prefix and not parsed.has_unknown_suffix
    ]
    standard_roles = {parsed.role for parsed in standard_names}
    if standard_roles & {"start", "offset"}:
        if len(standard_roles) > 1:
            return standard_names
        suffixed_names = [
            parsed for parsed in parsed_names if parsed.has_unknown_suffix and not parsed.prefix
        ]
        return standard_names + [parsed for parsed in suffixed_names if parsed.role in ("end", "duration")]

    name_by_key = {normalize_column_name(name): name for name in names}
    if "from" in name_by_key and "to" in name_by_key:
        for key, role in {"from": "start", "to": "end"}.items():
            parsed_names.append(_ParsedName(name_by_key[key], role, None, (), has_unknown_suffix=False))
    start_prefixes = {parsed.prefix for parsed in parsed_names if parsed.role == "start"}
    counterpart_prefixes = {parsed.prefix for parsed in parsed_names if parsed.role != "start"}
    paired_prefixes = start_prefixes & counterpart_prefixes
    return [parsed for parsed in parsed_names if parsed.prefix in paired_prefixes] or standard_names


def _parse_name(name: str) -> _ParsedName | None:
    """Tokenize a column name. Return None unless exactly one token gives a role."""
    text = _CAMEL_CASE_BOUNDARY.sub("_", name).casefold().replace("\N{GREEK SMALL LETTER MU}", "u")
    text = _UNSEPARATED_TOKEN.sub(r"\1_", _CLOCK_FORMAT.sub("seconds", text))
    tokens = [token for token in re.findall(r"[^\W\d_]+\d*|\d+", text) if token not in _IGNORED_TOKENS]
    if "start" in tokens or "end" in tokens:
        tokens = [token for token in tokens if token != "offset"]  # as in `start_offset`
    role_indices = [index for index, token in enumerate(tokens) if token in _ROLE_BY_TOKEN]
    if len(role_indices) != 1 or not _NON_TIME_TOKENS.isdisjoint(tokens):
        return None

    role_index = role_indices[0]
    # Before the role, "min" means minimum.
    prefix = tuple(token for token in tokens[:role_index] if token not in _UNIT_BY_TOKEN or token == "min")
    has_unknown_suffix = any(token not in _UNIT_BY_TOKEN for token in tokens[role_index + 1 :])
    units = {_UNIT_BY_TOKEN[token] for token in tokens if token in _UNIT_BY_TOKEN and token not in prefix}
    unit = _UNKNOWN_UNIT if has_unknown_suffix or len(units) > 1 else next(iter(units), None)
    return _ParsedName(name, _ROLE_BY_TOKEN[tokens[role_index]], unit, prefix, has_unknown_suffix)


def _parse_time(value: Any, column: TimeColumn, read_sample_rate: Callable[[], int]) -> float:
    """Convert a number in the column's unit, or a clock time such as 00:01:30.5, to seconds."""
    if match := _CLOCK_TIME.fullmatch(str(value)):
        seconds = parse_number(match[3].replace(",", "."), column.name)
        return 3_600 * int(match[1] or 0) + 60 * int(match[2]) + seconds
    number = parse_number(str(value).replace(",", ".") if column.has_decimal_comma else value, column.name)
    if column.unit == "samples":
        return number / read_sample_rate()
    return number * _SECONDS_PER_UNIT[column.unit]

"""The schema of a table of clips: resolved once for the whole table, and then applied to each row."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from voicelex.audio.decode import decode_audio
from voicelex.audio.source import Clip, format_path, to_clip
from voicelex.errors import AudioError, DataError
from voicelex.manifests.audio_columns import (
    AUDIO_COLUMNS,
    QUALIFIED_AUDIO_COLUMN,
    find_default_audio_column,
    get_audio_path,
    resolve_audio_column,
)
from voicelex.manifests.audio_paths import (
    DEFAULT_SUBDIRECTORIES,
    describe_audio_root,
    is_url,
    join_audio_path,
    resolve_audio_root,
)
from voicelex.manifests.channel_column import ChannelColumn, resolve_channel_column
from voicelex.manifests.entries import Manifest, ManifestEntry, select_segment
from voicelex.manifests.formats.exported_tables import IDENTITY_COLUMNS, is_exported_table, unescape_formula
from voicelex.manifests.options import ManifestOptions, format_option
from voicelex.manifests.segment_columns import SegmentColumns, resolve_segment_columns
from voicelex.manifests.speaker_columns import SPEAKER_COLUMNS, format_speaker
from voicelex.manifests.table_sample import TableSample, has_audio_data, is_audio_cell
from voicelex.manifests.tables import (
    MissingHeaderError,
    NumberedRows,
    Row,
    is_json_file,
    normalize_column_name,
    read_table_rows,
)

# The key of a row's error message. The null character keeps it from colliding with a column name.
ROW_ERROR_KEY = "\0error"

# A longer list holds audio samples or features. A placeholder takes its position in the output.
_MAX_COPIED_LIST_LENGTH = 100_000
_PROBE_SECONDS = 0.1


class Table(NamedTuple):
    """The rows of a table of clips, and the conventions of its format.

    Attributes:
        path: The table's file, or the name of a `datasets` object.
        read_rows: Returns a new iterator over the rows.
        is_stream: Whether reading all rows is too costly to do in advance.
        audio_subdirectories: The candidates for the audio root (see `resolve_audio_root`).
        complete_file_name: Converts an audio cell to a file name, for a format that lists ids.
        read_url: Returns the content at a URL. Without it, a row that has a URL is an error row.
    """

    path: Path
    read_rows: Callable[[], NumberedRows]
    is_stream: bool = False
    audio_subdirectories: Sequence[str] = DEFAULT_SUBDIRECTORIES
    complete_file_name: Callable[[str], str] = str
    read_url: Callable[[str], bytes] | None = None


@dataclass(frozen=True)
class TableSchema:
    """Which columns of a table give a clip's audio, times, channel and speaker.

    Attributes:
        table: The table.
        audio_column: The column that has the audio or its path.
        audio_root: Where relative paths start.
        is_embedded: Whether the audio column contains the audio itself.
        speaker_column: The column that names the speaker, if any.
        segment_columns: The time columns.
        channel_column: The channel column, if any.
    """

    table: Table
    audio_column: str
    audio_root: Path
    is_embedded: bool
    speaker_column: str | None
    segment_columns: SegmentColumns = SegmentColumns()  # noqa: RUF009
    channel_column: ChannelColumn | None = None

    def describe(self) -> str:
        """Word the schema for the user."""
        decisions = [f"audio from {self.audio_column!r}"]
        if not self.is_embedded:
            decisions.append(describe_audio_root(self.audio_root, self.table.path.parent))
        times = [
            f"{role} from {column.name!r} in {column.unit}"
            for role, column in self.segment_columns.columns.items()
        ]
        decisions += times or ["whole clips"]
        if self.channel_column:
            decisions.append(f"channel from {self.channel_column.name!r}")
        if self.speaker_column:
            decisions.append(f"speaker from {self.speaker_column!r}")
        return "; ".join(decisions)

    def parse_row(self, line_number: int, row: Row) -> ManifestEntry:
        """Convert a row to an entry. One that does not fit the schema gets an `error_message`."""
        location = f"{format_path(self.table.path)}:{line_number}"
        entry = ManifestEntry(
            clip=Clip(location),
            columns=self._copy_columns(row),
            speaker=format_speaker(row.get(self.speaker_column)) if self.speaker_column else None,
            error_message=row.get(ROW_ERROR_KEY),
            speaker_source=f"the column {normalize_column_name(self.speaker_column or '')}",
        )
        try:
            clip = self.create_clip(row, line_number)
            entry = entry._replace(clip=clip)
            start, duration = self.segment_columns.parse_segment(row, lambda: _probe_audio(clip).sample_rate)
            channel = self.channel_column.parse_channel(row) if self.channel_column else None
            return entry._replace(clip=select_segment(replace(clip, channel=channel), start, duration))
        except (DataError, AudioError) as error:
            return entry._replace(error_message=entry.error_message or f"{location}: {error}".rstrip("."))

    def create_clip(self, row: Row, line_number: int = 0) -> Clip:
        """Return all of a row's audio. Audio that is not a local file is named by `line_number`."""
        cell = row.get(self.audio_column)
        if has_audio_data(cell):
            return Clip(cell, label=self._format_reference(row, line_number))
        name = get_audio_path(cell)
        if name is None:
            raise DataError(f"the row names no audio file in {self.audio_column!r}.")
        if is_url(name) and self.table.read_url:
            return Clip(self.table.read_url(name), label=self._format_reference(row, line_number))
        return Clip(join_audio_path(self.audio_root, self.table.complete_file_name(name)))

    def _format_reference(self, row: Row, line_number: int) -> str:
        """Return the name that `resolve_audio_reference` resolves to this row's audio."""
        reference = f"{self.table.path}#{line_number}"
        is_default_column = find_default_audio_column(row) == self.audio_column
        return reference if is_default_column else f"{reference}#{self.audio_column}"

    def _copy_columns(self, row: Row) -> Row:
        """Return the row's cells without binary data."""
        columns = {}
        for name, value in row.items():
            if isinstance(value, list) and len(value) > _MAX_COPIED_LIST_LENGTH:
                columns[name] = f"<a list of {len(value)} values>"
            elif name != ROW_ERROR_KEY and (isinstance(value, str) or not _has_binary_data(value)):
                columns[name] = value
        cell = row.get(self.audio_column)
        if is_audio_cell(cell) and (path := get_audio_path(cell)):
            columns["audio"] = path  # often the row's only identifier
        return columns


class _AudioFormat(NamedTuple):
    sample_rate: int
    channel_count: int


def create_file_table(path: Path, options: ManifestOptions) -> Table:
    """Return the table in a CSV, TSV, JSON Lines, Parquet or .xlsx file."""
    audio_column = options.get("audio_column")
    header_columns = [normalize_column_name(audio_column or "audio"), *AUDIO_COLUMNS]
    is_spreadsheet = not is_json_file(path) and path.suffix.lower() != ".parquet"

    def read_rows() -> NumberedRows:
        try:
            for line_number, row in read_table_rows(
                path, header_columns, header_pattern=QUALIFIED_AUDIO_COLUMN, sheet=options.get("sheet")
            ):
                if is_spreadsheet and is_exported_table(row):
                    row = {unescape_formula(name): unescape_formula(cell) for name, cell in row.items()}
                yield line_number, row
        except MissingHeaderError:
            raise DataError(
                f"{path}: no header line with a column named {audio_column or 'audio, path or file_name'}. "
                f"Name the audio column with {format_option('audio_column')}."
            ) from None

    return Table(path, read_rows)


def open_table(table: Table, options: ManifestOptions) -> Manifest:
    """Resolve the schema of `table`, and return its entries as a manifest."""
    schema = resolve_schema(table, options)
    if schema is None:
        return Manifest("no rows", lambda: iter(()))
    return Manifest(schema.describe(), lambda: (schema.parse_row(*row) for row in table.read_rows()))


def resolve_schema(table: Table, options: ManifestOptions) -> TableSchema | None:
    """Decide how to read every row of `table`. Return None if it has no rows.

    Raises:
        DataError: If two readings are possible. The message names the option that settles it.
    """
    sample = TableSample(table.read_rows(), is_stream=table.is_stream)
    if not sample.rows:
        return None
    try:
        if "voicelex" in sample.names:
            sample.ignore_columns([name for name in sample.names if name not in IDENTITY_COLUMNS])
        sample.ignore_columns(options.get("ignore_columns") or ())
        schema = _resolve_audio_and_speaker(table, sample, options)
        # Embedded audio is already a segment. Any times refer to the recording that it was cut from.
        return schema if schema.is_embedded else _resolve_segment_and_channel(schema, sample, options)
    except DataError as error:
        raise DataError(f"{table.path}: {error}") from None


def _resolve_audio_and_speaker(table: Table, sample: TableSample, options: ManifestOptions) -> TableSchema:
    requested_column = options.get("audio_column")
    audio_column = sample.get_column(requested_column) if requested_column else resolve_audio_column(sample)
    cells = sample.get_values(audio_column)
    file_names = [table.complete_file_name(name) for cell in cells if (name := get_audio_path(cell))]

    speaker = options.get("speaker")
    if isinstance(speaker, str):
        speaker_column: str | None = sample.get_column(speaker)
    else:
        speaker_column = next(filter(None, map(sample.find_filled_column, SPEAKER_COLUMNS)), None)
    return TableSchema(
        table=table,
        audio_column=audio_column,
        audio_root=resolve_audio_root(file_names, table.path.parent, options, table.audio_subdirectories),
        is_embedded=any(map(has_audio_data, cells)),
        speaker_column=speaker_column,
    )


def _resolve_segment_and_channel(
    schema: TableSchema, sample: TableSample, options: ManifestOptions
) -> TableSchema:
    def probe_row(row: Row) -> _AudioFormat:
        try:
            return _probe_audio(schema.create_clip(row))
        except DataError, AudioError:
            return _AudioFormat(sample_rate=0, channel_count=0)

    time_unit = options.get("time_unit")
    segment_columns = resolve_segment_columns(
        sample, schema.audio_column, time_unit, lambda row: probe_row(row).sample_rate
    )
    is_audio_feature = any(map(is_audio_cell, sample.get_values(schema.audio_column)))
    if is_audio_feature and segment_columns.start and time_unit is None:
        raise DataError(
            f"{segment_columns.start.name!r} could be a time in each file, or in a recording that it was cut "
            f"from. Read segments with {format_option('time_unit')}, or whole files by naming the time "
            f"columns in {format_option('ignore_columns')}."
        )
    if is_exported_table(sample.all_names):
        segment_columns = segment_columns._replace(dialect="voicelex")
    channel_column = resolve_channel_column(
        sample, options.get("first_channel"), lambda row: probe_row(row).channel_count
    )
    return replace(schema, segment_columns=segment_columns, channel_column=channel_column)


def _probe_audio(clip: Clip) -> _AudioFormat:
    """Decode the start of a clip to find its format."""
    for chunk, sample_rate in decode_audio(replace(to_clip(clip), duration=_PROBE_SECONDS)):
        return _AudioFormat(sample_rate, channel_count=chunk.shape[1])
    raise AudioError("the audio is empty")


def _has_binary_data(value: Any) -> bool:
    """Return whether a cell is audio or bytes, or contains either at any depth."""
    if isinstance(value, bytes) or is_audio_cell(value):
        return True
    if isinstance(value, Mapping):
        return any(map(_has_binary_data, value.values()))
    return isinstance(value, list) and any(map(_has_binary_data, value))

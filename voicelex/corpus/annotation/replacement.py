"""Replace the output of a previous run without losing its rows or the user's edits to them.

A previous row that has no equally good successor moves to the archive OUTPUT.removed, in JSON Lines. It is
restored from there when its clip returns.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from voicelex.atomic_io import build_overwrite_error
from voicelex.corpus.annotation.edits import add_field_hashes, find_edits, merge_edits, reuse_results
from voicelex.corpus.annotation.resume import RowStore, read_previous_rows
from voicelex.corpus.annotation.rows import FIELD_HASHES, Row, escape_surrogates, is_speaker_row
from voicelex.corpus.annotation.writers import RowFactory, write_json_lines, write_rows
from voicelex.errors import DataError

ARCHIVE_SUFFIX = ".removed"
# A rerun that would lose more than this fraction of the previous clips is treated as a mistake.
_MAX_LOST_FRACTION = 0.5
_SHARD_ROW_NAME = re.compile(r"#\d+(#|$)")


class ReplacementCounts(NamedTuple):
    """The effects of replacing an output.

    Attributes:
        lost_clip_count: How many fewer clips are described than before.
        archived_row_count: The number of rows that moved to the archive.
        conflict_count: The number of rows in which an edited value moved to a `previous_` column.
    """

    lost_clip_count: int
    archived_row_count: int
    conflict_count: int


class _RowKey(NamedTuple):
    """What is needed to pair a new row with the previous row that it replaces.

    Attributes:
        checksum: The checksum of the row's input, or None in format version 1.
        name_hash: The hash of the audio name or the speaker name.
        speaker_hash: The hash of the speaker name, or None if rows are not identified by speaker.
        location_hash: The hash of the audio name, segment and channel, or None if they identify no clip.
        described_count: The number of clips that the row describes.
    """

    checksum: str | None
    name_hash: int
    speaker_hash: int | None
    location_hash: int | None
    described_count: int


class _PreviousRow(NamedTuple):
    offset: int  # In the row store.
    key: _RowKey
    has_edits: bool
    is_archived: bool


class PreviousOutput:
    """The rows of an existing output and of its archive. Either file may be absent.

    Args:
        output: The annotation file.
        store: Where to keep the rows. Complete rows become reusable in it.
        match_by_speaker: Whether rows are identified by speaker name instead of by clip.

    Raises:
        DataError: If a file is not an annotation file, or `output` was written with other settings.
    """

    def __init__(self, output: Path, store: RowStore, *, match_by_speaker: bool) -> None:
        self._output = output
        self._archive = Path(f"{output}{ARCHIVE_SUFFIX}")
        self._store = store
        self._match_by_speaker = match_by_speaker
        self._load_files()

    @property
    def is_empty(self) -> bool:
        """Whether the output is absent or has no rows."""
        return all(row.is_archived for row in self._rows)

    def validate_overlap(self, names: Iterable[str]) -> None:
        """Raise `DataError` if most of the previous audio or speaker names are not in the input's `names`."""
        if self.is_empty:
            return
        missing_hashes = {row.key.name_hash for row in self._rows}
        max_missing_count = _MAX_LOST_FRACTION * len(missing_hashes)
        for name in names:
            missing_hashes.discard(_hash_name(name))
            if len(missing_hashes) <= max_missing_count:
                return
        raise self._build_loss_error("most of its clips are not in this input")

    def replace_rows(self, create_rows: RowFactory) -> ReplacementCounts:
        """Write the new rows to the output with the user's edits, and update the archive.

        Raises:
            DataError: If most of the previous clips would be lost, as when a drive is not mounted.
        """
        if self._get_file_states() != self._file_states:
            self._load_files()  # The user saved a file during the run.
        new_keys = [self._create_key(row) for row in create_rows()] if self._rows else []
        lost_clip_count = self._validate_loss(new_keys)
        matches = _match_rows(new_keys, self._rows)
        conflict_indices = set()

        def create_merged_rows() -> Iterator[Row]:
            for index, row in enumerate(create_rows()):
                merged_row, has_conflict = self._merge_rows(row, matches.get(index, []))
                if has_conflict:
                    conflict_indices.add(index)
                yield merged_row

        unreplaced_rows = _find_unreplaced_rows(new_keys, self._rows, matches)
        archived_rows = [row for row in self._rows if row.is_archived]
        removed_rows = [row for row in unreplaced_rows if not row.is_archived]
        # A row enters one file before it leaves the other, so an interruption loses none.
        if removed_rows:
            self._write_archive(archived_rows + removed_rows)
        write_rows(self._output, create_merged_rows)
        if len(unreplaced_rows) < len(archived_rows) + len(removed_rows):
            self._write_archive(unreplaced_rows)
        return ReplacementCounts(lost_clip_count, len(removed_rows), len(conflict_indices))

    def _load_files(self) -> None:
        self._file_states = self._get_file_states()
        self._rows: list[_PreviousRow] = []
        self._unrelated_offsets = []  # Rows that were archived under other settings.
        for row in read_previous_rows(self._output):
            self._store.validate_settings(row, self._output)
            self._add_row(row, is_archived=False)
        for row in read_previous_rows(self._archive):
            if self._store.has_current_settings(row):
                self._add_row(row, is_archived=True)
            else:
                self._unrelated_offsets.append(self._store.add_row(row, is_reusable=False))

    def _get_file_states(self) -> list[tuple[int, int, int]]:
        statuses = [path.stat() for path in (self._output, self._archive) if path.exists()]
        return [(status.st_ino, status.st_size, status.st_mtime_ns) for status in statuses]

    def _add_row(self, row: Row, *, is_archived: bool) -> None:
        key = self._create_key(row)
        if FIELD_HASHES in row and _SHARD_ROW_NAME.search(row.get("audio", "")):
            # In a changed shard or dataset, the same row number can be another clip.
            key = key._replace(location_hash=None)
        offset = self._store.add_row(row, is_reusable=self._is_reusable(row))
        self._rows.append(_PreviousRow(offset, key, has_edits=bool(find_edits(row)), is_archived=is_archived))

    def _is_reusable(self, row: Row) -> bool:
        # Without its hashes, an edited result would pass for a computed one.
        return FIELD_HASHES in row and self._store.is_complete(row)

    def _create_key(self, row: Row) -> _RowKey:
        audio_hash = _hash_name(row.get("audio"))
        speaker_hash = _hash_name(row.get("speaker")) if self._match_by_speaker else None
        duration = row.get("duration") if "start" in row else None
        return _RowKey(
            checksum=row.get("checksum"),
            name_hash=audio_hash if speaker_hash is None else speaker_hash,
            speaker_hash=speaker_hash,
            location_hash=hash((audio_hash, row.get("start"), duration, row.get("channel"))),
            described_count=_count_described_clips(row),
        )

    def _validate_loss(self, new_keys: Sequence[_RowKey]) -> int:
        """Return how many fewer clips the new rows describe, unless the loss exceeds the limit.

        Archived rows count too, so that the limit also applies to a series of smaller losses.
        """
        if self.is_empty:
            return 0
        previous_count = sum(row.key.described_count for row in self._rows if not row.is_archived)
        new_count = sum(key.described_count for key in new_keys)
        previous_names = {row.key.name_hash for row in self._rows if row.key.described_count}
        new_names = {key.name_hash for key in new_keys if key.described_count}
        for before, after in ((previous_count, new_count), (len(previous_names), len(new_names))):
            if after < (1 - _MAX_LOST_FRACTION) * before:
                raise self._build_loss_error(f"describes {before} clips, but only {after} can be read now")
        return max(0, previous_count - new_count)

    def _build_loss_error(self, reason: str) -> DataError:
        if any(row.is_archived for row in self._rows):
            reason += f", counting those in {self._archive.name} (delete that file to accept their loss)"
        return build_overwrite_error(self._output, reason)

    def _merge_rows(self, row: Row, previous_rows: Sequence[_PreviousRow]) -> tuple[Row, bool]:
        """Return `row` with its hashes and the edits in `previous_rows`, and whether any of them conflict."""
        is_reused_speaker_row = FIELD_HASHES in row
        merged_row = row if is_reused_speaker_row else add_field_hashes(row)
        has_conflict = False
        for previous in previous_rows:
            previous_row = self._store.read_row(previous.offset)
            if previous.key.checksum == row["checksum"] and self._is_reusable(previous_row):
                if is_reused_speaker_row:
                    merged_row = previous_row
                elif "error" not in row:
                    merged_row = reuse_results(row, previous_row)
            if previous.has_edits:
                merged_row, has_new_conflict = merge_edits(merged_row, previous_row)
                has_conflict = has_conflict or has_new_conflict
        return merged_row, has_conflict

    def _write_archive(self, rows: Sequence[_PreviousRow]) -> None:
        offsets = self._unrelated_offsets + [row.offset for row in rows]
        if offsets:
            permissions_source = self._archive if self._archive.exists() else self._output
            archived_rows = map(self._store.read_row, offsets)
            write_json_lines(self._archive, archived_rows, permissions_source=permissions_source)
        else:
            self._archive.unlink()


def _match_rows(
    new_keys: Sequence[_RowKey], previous_rows: Sequence[_PreviousRow]
) -> dict[int, list[_PreviousRow]]:
    """Return the previous rows that each new row replaces, by the new row's index.

    Rows are paired by checksum, and the remainder by speaker and then by location. Equal rows are paired in
    order. A clip that failed in the last run has two previous rows: an archived one with results, and an
    error row.
    """
    matches = defaultdict(list)
    for is_described in (True, False):
        rows = [row for row in previous_rows if bool(row.key.described_count) == is_described]
        unmatched_keys = dict(enumerate(new_keys))
        for get_identifier in map(attrgetter, ("checksum", "speaker_hash", "location_hash")):
            candidates: dict[object, deque[_PreviousRow]] = {}
            for row in rows:
                candidates.setdefault(get_identifier(row.key), deque()).append(row)
            for index, key in list(unmatched_keys.items()):
                identifier = get_identifier(key)
                if identifier is not None and (queue := candidates.get(identifier)):
                    matches[index].append(queue.popleft())
                    del unmatched_keys[index]
            rows = sorted(row for queue in candidates.values() for row in queue)
    return matches


def _find_unreplaced_rows(
    new_keys: Sequence[_RowKey], previous_rows: Sequence[_PreviousRow], matches: dict[int, list[_PreviousRow]]
) -> list[_PreviousRow]:
    """Return the previous rows with results or edits that the new output would not contain."""
    replaced_offsets: set[int] = set()
    for index, rows in matches.items():
        described_count = new_keys[index].described_count
        replaced_offsets.update(row.offset for row in rows if row.key.described_count <= described_count)
    return [
        row
        for row in previous_rows
        if row.offset not in replaced_offsets and (row.key.described_count or row.has_edits)
    ]


def _hash_name(name: object) -> int:
    # Version 0.2.0 and JSON manifests can supply lone surrogates, which CSV and Parquet store escaped.
    return hash(escape_surrogates(str(name)))


def _count_described_clips(row: Row) -> int:
    if "error" in row:
        return 0
    return row["clips"] if is_speaker_row(row) else 1

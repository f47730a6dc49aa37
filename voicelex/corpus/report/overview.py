"""Collect the report's totals, issues and value columns in one pass over an annotation file."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from voicelex.corpus.annotation.rows import Row, extract_metadata, is_speaker_row
from voicelex.corpus.report.quality_checks import ISSUE_KINDS, find_issues, identifies_clip
from voicelex.corpus.voice_index import Hit
from voicelex.vector_space import VoiceSpace

_MAX_LISTED_CLIPS = 5_000  # Flagged clips beyond this limit are counted but not listed.
_MAX_COLUMNS_PER_FIELD = 60


@dataclass
class SpeakerTotals:
    """Totals over one speaker's rows.

    Attributes:
        first_clip: The clip of the speaker's first row.
        metadata: The sex and age that the manifest declares.
        usable_clip_count: The number of described clips.
        failed_clip_count: The number of clips with an error.
        speech_seconds: The speech duration of the described clips.
        issues: The first reason for each kind of issue.
    """

    first_clip: Hit
    metadata: dict[str, Any] = field(default_factory=dict)
    usable_clip_count: int = 0
    failed_clip_count: int = 0
    speech_seconds: float = 0.0
    issues: dict[str, str] = field(default_factory=dict)


class FlaggedClip(NamedTuple):
    """A row with at least one issue.

    Attributes:
        speaker: The speaker's name, if the corpus has one.
        hit: The clip that has the issues, or None if the row pools several clips and does not say which.
        issues: The reason for each kind of issue, the most severe first.
    """

    speaker: str | None
    hit: Hit | None
    issues: dict[str, str]


class CorpusOverview:
    """Aggregates of an annotation file.

    Args:
        rows: The file's rows, which are read once.
        space: The vector space that validates the manifest's sex and age values.

    Attributes:
        speakers: The totals of each speaker, including speakers without a usable clip.
        flagged_row_count: The number of rows with at least one issue.
        issue_counts: The number of rows with each kind of issue.
        has_speaker_rows: Whether the file was written with `per_speaker`.
        probability_words: The words whose scores are probabilities instead of ranks.
    """

    def __init__(self, rows: Iterable[Row], space: VoiceSpace) -> None:
        self.speakers: dict[str, SpeakerTotals] = {}
        self.flagged_row_count = 0
        self.issue_counts = Counter(dict.fromkeys(ISSUE_KINDS, 0))
        self.has_speaker_rows = False
        self.probability_words: list[str] = []
        self._space = space
        self._flagged_clips_by_kind: dict[str, list[FlaggedClip]] = {kind: [] for kind in ISSUE_KINDS}
        self._columns: dict[tuple[str, str], array[float]] = defaultdict(lambda: array("d"))
        self._scored_row_count = 0
        for row in rows:
            self._add_row(row)

    @property
    def flagged_clips(self) -> list[FlaggedClip]:
        """The clips to list, ordered by their most severe issue."""
        clips = [clip for kind in ISSUE_KINDS for clip in self._flagged_clips_by_kind[kind]]
        return clips[:_MAX_LISTED_CLIPS]

    def get_columns(self, field_name: str) -> dict[str, np.ndarray]:
        """Return the columns of "scores", "measures", "recording" or "age", sorted by name.

        Each column has shape (scored rows,), in the order of a `VoiceIndex` of the same file. A missing
        value is NaN.
        """
        columns = {}
        for (column_field, name), values in sorted(self._columns.items()):
            if column_field == field_name:
                missing_count = self._scored_row_count - len(values)
                columns[name] = np.pad(np.asarray(values), (0, missing_count), constant_values=np.nan)
        return columns

    def _add_row(self, row: Row) -> None:
        hit = Hit.from_row(row)
        issues = find_issues(row)
        self._update_speaker(hit, row, issues)
        if is_speaker_row(row):
            self.has_speaker_rows = True
        if issues:
            self._add_flagged_clip(FlaggedClip(hit.speaker, hit if identifies_clip(row) else None, issues))
        if "error" not in row:
            self._append_values(row)

    def _update_speaker(self, hit: Hit, row: Row, issues: dict[str, str]) -> None:
        speaker = self.speakers.setdefault(hit.speaker or hit.location, SpeakerTotals(hit))
        if not speaker.metadata:
            speaker.metadata = extract_metadata(row, self._space)
        speaker.issues = issues | speaker.issues
        if is_speaker_row(row):
            speaker.failed_clip_count += row["failed_clips"]
        elif "error" in row:
            speaker.failed_clip_count += 1
        if "error" not in row:
            speaker.usable_clip_count += row["clips"] if is_speaker_row(row) else 1
            speaker.speech_seconds += row["speech_seconds"]

    def _add_flagged_clip(self, clip: FlaggedClip) -> None:
        self.flagged_row_count += 1
        self.issue_counts.update(clip.issues.keys())
        most_severe_kind = next(iter(clip.issues))
        listed_clips = self._flagged_clips_by_kind[most_severe_kind]
        if len(listed_clips) < _MAX_LISTED_CLIPS:
            listed_clips.append(clip)

    def _append_values(self, row: Row) -> None:
        if not self.probability_words:
            self.probability_words = [word for word, scale in row.get("scale", {}).items() if scale != "rank"]
        fields = {name: row.get(name, {}) for name in ("scores", "measures", "recording")}
        fields["age"] = {"years": row.get("age_years")}
        for field_name, values in fields.items():
            for name in sorted(values)[:_MAX_COLUMNS_PER_FIELD]:
                if values[name] is None:
                    continue
                column = self._columns[field_name, name]
                column.extend([np.nan] * (self._scored_row_count - len(column)))
                column.append(values[name])
        self._scored_row_count += 1

"""Build the report's speaker and problem-clip tables, as the JSON data that `pages/table.js` renders."""

import logging
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np

from voicelex.audio.excerpts import create_excerpt_uri
from voicelex.corpus.export import CLIP_COLUMNS, format_csv_line, get_clip_cells
from voicelex.corpus.report.balance import UNKNOWN, parse_sex
from voicelex.corpus.report.issue_excerpts import create_issue_excerpt
from voicelex.corpus.report.overview import CorpusOverview, FlaggedClip, SpeakerTotals
from voicelex.corpus.report.quality_checks import MULTIPLE_SPEAKERS, UNUSABLE
from voicelex.corpus.report.speaker_statistics import SpeakerStatistics
from voicelex.corpus.report.word_columns import OptionalWord, WordColumns, compute_word_columns
from voicelex.corpus.voice_index import Hit
from voicelex.errors import AudioError
from voicelex.predictor import AttributePredictor
from voicelex.runtime.threads import map_in_threads

logger = logging.getLogger(__name__)

_MAX_LISTED_SPEAKERS = 5_000
# Each player adds about 25 kB of audio to the page.
MAX_SPEAKER_PLAYERS = 500
_MAX_ISSUE_PLAYERS = 50
_SPEAKER_CSV_COLUMNS = (
    "sex",
    "age",
    "estimated_sex",
    "estimated_age",
    "clips",
    "failed",
    "speaker_speech",
    "pitch_hz",
)


class TableRow(TypedDict):
    """One row of a report table.

    Attributes:
        cells: One value per column. None is an empty cell.
        tags: The filter options that select the row.
        clip: The row's index in `ExcerptStore.uris`, or None if it has no player.
        csv: The line that the row contributes to a CSV export.
        word_scores: The encoded scores of the table's `optional_words`, if the row has scores.
    """

    cells: list[Any]
    tags: list[str]
    clip: int | None
    csv: str
    word_scores: NotRequired[str]


class ReportTable(TypedDict):
    """A report table.

    Attributes:
        columns: Each column's `label` and `kind`. The kind selects the style and the first sort direction.
        rows: The rows, in their initial order.
        csv: The header line of a CSV export.
        optional_words: The words that the reader can add as columns.
    """

    columns: list[dict[str, str]]
    rows: list[TableRow]
    csv: str
    optional_words: list[OptionalWord]


class _SpeakerEstimates(NamedTuple):
    sex: str | None = None
    age_years: int | None = None
    pitch_hz: int | None = None


class ExcerptStore:
    """The audio excerpts that a page embeds.

    Attributes:
        uris: The excerpts as data URIs.
    """

    def __init__(self) -> None:
        self.uris: list[str] = []

    def add_voice_excerpts(self, hits: Sequence[Hit]) -> list[int | None]:
        """Add a sample of each hit's voice. Return its index in `uris`, or None if it cannot be read."""
        indices: list[int | None] = []
        for uri in map_in_threads(_try_create_voice_excerpt, hits):
            indices.append(None if uri is None else len(self.uris))
            if uri is not None:
                self.uris.append(uri)
        return indices

    def add_issue_excerpt(self, hit: Hit, kinds: Collection[str]) -> tuple[int | None, str | None]:
        """Add the parts of the hit that show the issue `kinds`. Return their index in `uris` and a label."""
        try:
            excerpt = create_issue_excerpt(self._predictor, hit.clip, kinds)
        except AudioError as error:
            logger.warning("no player for %s: %s", hit.location, error)
            return None, None
        self.uris.append(excerpt.uri)
        return len(self.uris) - 1, excerpt.label

    @cached_property
    def _predictor(self) -> AttributePredictor:
        """The bundled base model. The report's own model may be far slower, or unable to diarize."""
        return AttributePredictor.from_pretrained(device="cpu")


def _try_create_voice_excerpt(hit: Hit) -> str | None:
    try:
        return create_excerpt_uri(hit.clip)
    except AudioError as error:
        logger.warning("no player for %s", error)
        return None


def build_issue_table(overview: CorpusOverview, excerpts: ExcerptStore) -> ReportTable:
    """Build the table of flagged clips, the most severe first, and add their audio to `excerpts`."""
    rows = []
    player_count = 0
    for clip in overview.flagged_clips:
        if clip.hit and UNUSABLE not in clip.issues and player_count < _MAX_ISSUE_PLAYERS:
            rows.append(_build_issue_row(clip, *excerpts.add_issue_excerpt(clip.hit, clip.issues)))
            player_count += 1
        else:
            rows.append(_build_issue_row(clip))
    columns = [("clip", "name"), ("speaker", "word"), ("reason", "text"), ("plays", "word"), ("path", "path")]
    return _build_table(columns, rows, ["problems"])


def _build_issue_row(
    clip: FlaggedClip, excerpt_index: int | None = None, excerpt_label: str | None = None
) -> TableRow:
    reasons = "; ".join(clip.issues.values())
    if clip.hit:
        cells = [Path(clip.hit.location).name, clip.speaker, reasons, excerpt_label, clip.hit.location]
        clip_cells = get_clip_cells(clip.hit)
    else:
        cells = ["(not recorded)", clip.speaker, reasons, None, None]
        clip_cells = [clip.speaker if column == "speaker" else None for column in CLIP_COLUMNS]
    csv_line = format_csv_line([*clip_cells, reasons])
    return TableRow(cells=cells, tags=list(clip.issues), clip=excerpt_index, csv=csv_line)


def build_speaker_table(
    overview: CorpusOverview, statistics: SpeakerStatistics, excerpts: ExcerptStore
) -> ReportTable:
    """Build the table of speakers, and add their audio to `excerpts`.

    Rows are in descending order of `statistics.sort_values`. Speakers without a usable clip come last.
    """
    word_columns = compute_word_columns(statistics.voice_index)
    rows = _build_ranked_speaker_rows(overview, statistics, word_columns, excerpts)
    failed_speakers = [speaker for speaker in overview.speakers.values() if not speaker.usable_clip_count]
    for speaker in failed_speakers[:_MAX_LISTED_SPEAKERS]:
        row = _build_speaker_row(
            speaker=speaker,
            hit=speaker.first_clip,
            estimates=_SpeakerEstimates(),
            scores=[None] * len(statistics.score_columns),
            caption=f"No usable clip: {speaker.issues[UNUSABLE]}",
            excerpt_index=None,
        )
        rows.append(row)

    score_headings = [heading for heading, _ in statistics.score_columns]
    columns = [("speaker", "name"), ("sex", "word"), ("age", "word")]
    columns += [(label, "number") for label in ("clips", "failed", "speech (s)", "pitch (Hz)")]
    columns += [(heading, "score") for heading in score_headings]
    columns += [("caption", "text"), ("path", "path")]
    return _build_table(
        columns, rows, [*_SPEAKER_CSV_COLUMNS, *score_headings, "caption"], word_columns.words
    )


def _build_ranked_speaker_rows(
    overview: CorpusOverview, statistics: SpeakerStatistics, word_columns: WordColumns, excerpts: ExcerptStore
) -> list[TableRow]:
    voice_index = statistics.voice_index
    ranking = np.argsort(-statistics.sort_values, kind="stable")[:_MAX_LISTED_SPEAKERS]
    hits_with_players = [voice_index.hits[index] for index in ranking[:MAX_SPEAKER_PLAYERS]]
    excerpt_indices = excerpts.add_voice_excerpts(hits_with_players)
    rows = []
    for rank, index in enumerate(ranking):
        speaker = overview.speakers[statistics.names[index]]
        hit = voice_index.hits[index]
        caption = voice_index.space.generate_caption(
            voice_index.vectors[index],
            metadata=speaker.metadata,
            class_probabilities=voice_index.class_probabilities[index],
            has_multiple_speakers=bool(voice_index.has_multiple_speakers[index]),
        )
        estimates = _SpeakerEstimates(
            statistics.sexes[index], statistics.ages[index], statistics.pitches[index]
        )
        row = _build_speaker_row(
            speaker=speaker,
            hit=hit,
            estimates=estimates,
            scores=[round(float(scores[index]), 3) for _, scores in statistics.score_columns],
            caption=caption,
            excerpt_index=excerpt_indices[rank] if rank < MAX_SPEAKER_PLAYERS else None,
        )
        row["word_scores"] = word_columns.encode_scores(index)
        rows.append(row)
    return rows


def _build_speaker_row(
    *,
    speaker: SpeakerTotals,
    hit: Hit,
    estimates: _SpeakerEstimates,
    scores: Sequence[float | None],
    caption: str,
    excerpt_index: int | None,
) -> TableRow:
    declared_sex = parse_sex(speaker.metadata.get("sex"))
    declared_age = speaker.metadata.get("age")
    common_cells = [
        speaker.usable_clip_count,
        speaker.failed_clip_count,
        round(speaker.speech_seconds),
        estimates.pitch_hz,
        *scores,
        caption,
    ]
    displayed_cells = [
        hit.speaker or Path(hit.location).name,
        _format_declared_or_estimated(declared_sex, estimates.sex),
        _format_declared_or_estimated(declared_age, estimates.age_years),
        *common_cells,
        hit.location,
    ]
    exported_cells = [
        *get_clip_cells(hit),
        declared_sex,
        declared_age,
        estimates.sex,
        estimates.age_years,
        *common_cells,
    ]

    tags = [declared_sex or estimates.sex or f"sex {UNKNOWN}"]
    if UNUSABLE in speaker.issues:
        tags.append("with unusable clips")
    if MULTIPLE_SPEAKERS in speaker.issues:
        tags.append("with clips of several speakers")
    if not speaker.issues:
        tags.append("without problems")
    return TableRow(cells=displayed_cells, tags=tags, clip=excerpt_index, csv=format_csv_line(exported_cells))


def _format_declared_or_estimated(declared: Any, estimate: Any) -> str | None:
    """Prefer the manifest's value. An estimate is marked with a tilde."""
    if declared is not None:
        return str(declared)
    if estimate is not None:
        return f"~{estimate}"
    return None


def _build_table(
    columns: Sequence[tuple[str, str]],
    rows: list[TableRow],
    csv_columns: Sequence[str],
    optional_words: Sequence[OptionalWord] = (),
) -> ReportTable:
    return ReportTable(
        columns=[{"label": label, "kind": kind} for label, kind in columns],
        rows=rows,
        csv=format_csv_line([*CLIP_COLUMNS, *csv_columns]),
        optional_words=list(optional_words),
    )

"""Write a self-contained HTML report on an annotation file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from voicelex.audio.source import Audio, format_path, to_clip
from voicelex.checkpoint.format import Location
from voicelex.corpus.annotation.formats import read_rows
from voicelex.corpus.report.balance import (
    UNKNOWN,
    BalanceTable,
    ClassTotals,
    PitchSummary,
    compute_balance,
    compute_class_totals,
    parse_sex,
    summarize_pitch_by_sex,
)
from voicelex.corpus.report.overview import CorpusOverview
from voicelex.corpus.report.speaker_statistics import SpeakerStatistics, compute_speaker_statistics
from voicelex.corpus.report.tables import (
    MAX_SPEAKER_PLAYERS,
    ExcerptStore,
    build_issue_table,
    build_speaker_table,
)
from voicelex.corpus.voice_index import VoiceIndex
from voicelex.description import Description
from voicelex.pages import PAGE_OUTPUT, write_page
from voicelex.pages.histograms import Histogram, compute_histogram
from voicelex.predictor import AttributePredictor, get_engine
from voicelex.recording import QUALITY_RULES, QualityRule

_RECORDING_LABELS = {
    "snr_db": "Signal-to-noise ratio (dB)",
    "c50_db": "Clarity, C50 (dB)",
    "bandwidth_hz": "Bandwidth (Hz)",
    "level_db": "Speech level (dBFS)",
    "mos": "Predicted quality, MOS (1 to 5)",
    "dropout_percent": "Speech lost in dropouts (%)",
}


def write_report(
    annotations: Location,
    page: Location,
    *,
    query: str | None = None,
    like: Audio | Description | None = None,
    predictor: AttributePredictor | None = None,
) -> Path:
    """Write a report on a corpus's size, balance, recording quality, problem clips and speakers.

    Args:
        annotations: A file that `annotate` wrote.
        page: The HTML file to write. An existing file is replaced only if voicelex generated it.
        query: A prompt that ranks the speakers as in `search`. Each of its clauses gets a column.
        like: A clip or description that ranks the speakers by similarity, as in `search`.
        predictor: The model that wrote the file, or a descendant of it. Defaults to the bundled model.

    Returns:
        The path of the report.
    """
    PAGE_OUTPUT.validate_path(Path(page))
    index = VoiceIndex.load(annotations, predictor=predictor)
    compiled_query = None if query is None else index.space.compile_query(query)
    overview = CorpusOverview(read_rows(Path(annotations)), get_engine(index.predictor).vector_space)
    statistics = compute_speaker_statistics(index, overview, compiled_query, like)
    excerpts = ExcerptStore()
    tables = {
        "problems": build_issue_table(overview, excerpts),
        "speakers": build_speaker_table(overview, statistics, excerpts),
    }
    return write_page(
        Path(page),
        "report.html",
        file_name=format_path(Path(annotations).name),
        row_unit="speaker" if overview.has_speaker_rows else "clip",
        totals=_compute_totals(overview, statistics),
        balance_tables=_compute_balance_tables(overview, statistics),
        class_tables=_compute_class_tables(overview, statistics),
        pitch_summaries=_summarize_pitch(overview, statistics),
        quality_rules=_select_applicable_rules(overview),
        flagged_row_count=overview.flagged_row_count,
        issue_counts=overview.issue_counts,
        probability_words=overview.probability_words,
        prompt=query,
        query=compiled_query,
        like_name=None if like is None else to_clip(like).name,
        tables=tables,
        max_speaker_players=MAX_SPEAKER_PLAYERS,
        histograms=_compute_histograms(overview),
        clips=excerpts.uris,
    )


def _compute_totals(overview: CorpusOverview, statistics: SpeakerStatistics) -> dict[str, Any]:
    speakers = overview.speakers.values()
    return {
        "clip_count": sum(speaker.usable_clip_count for speaker in speakers),
        "failed_clip_count": sum(speaker.failed_clip_count for speaker in speakers),
        "speech_seconds": sum(speaker.speech_seconds for speaker in speakers),
        "speaker_count": len(statistics.names),
        "failed_speaker_count": len(speakers) - len(statistics.names),
        "has_unnamed_speakers": any(not speaker.first_clip.speaker for speaker in speakers),
    }


def _compute_balance_tables(
    overview: CorpusOverview, statistics: SpeakerStatistics
) -> dict[str, BalanceTable]:
    """Return tables by title, separating the manifest's declared values from the model's estimates."""
    speakers = [overview.speakers[name] for name in statistics.names]
    speech_seconds = [speaker.speech_seconds for speaker in speakers]
    tables = {}
    if any(speaker.metadata.keys() & {"sex", "age"} for speaker in speakers):
        declared_sexes = [parse_sex(speaker.metadata.get("sex")) for speaker in speakers]
        declared_ages = [speaker.metadata.get("age") for speaker in speakers]
        tables["As stated in the manifest"] = compute_balance(declared_sexes, declared_ages, speech_seconds)
    tables["As estimated from the voices"] = compute_balance(
        statistics.sexes, statistics.ages, speech_seconds
    )
    return tables


def _compute_class_tables(
    overview: CorpusOverview, statistics: SpeakerStatistics
) -> dict[str, list[ClassTotals]]:
    """Return tables by title for each categorical output of the model, such as accent and language."""
    speakers = [overview.speakers[name] for name in statistics.names]
    speech_seconds = [speaker.speech_seconds for speaker in speakers]
    index = statistics.voice_index
    layout = index.space.classes
    tables = {}
    for output in layout.names:
        if any(output in speaker.metadata for speaker in speakers):
            declared_classes = [str(speaker.metadata.get(output, UNKNOWN)) for speaker in speakers]
            tables[f"{output.capitalize()}, as stated"] = compute_class_totals(
                declared_classes, speech_seconds
            )
        # Only an accent can be inapplicable, which it is for speech in another language than English.
        estimated_classes = [
            layout.select_likely(row).get(output, "uncertain")
            if output in layout.to_dicts(row)
            else "not English"
            for row in index.class_probabilities
        ]
        tables[f"{output.capitalize()}, as estimated"] = compute_class_totals(
            estimated_classes, speech_seconds
        )
    return tables


def _summarize_pitch(overview: CorpusOverview, statistics: SpeakerStatistics) -> dict[str, PitchSummary]:
    """Group the speakers by their declared sex, or else by the estimated one."""
    sexes = [
        parse_sex(overview.speakers[name].metadata.get("sex")) or estimated_sex
        for name, estimated_sex in zip(statistics.names, statistics.sexes, strict=True)
    ]
    return summarize_pitch_by_sex(sexes, statistics.pitches)


def _select_applicable_rules(overview: CorpusOverview) -> dict[str, QualityRule]:
    """Omit the rules whose measure the file lacks, because a count of 0 would read as a clean result."""
    measures = overview.get_columns("recording")
    return {kind: rule for kind, rule in QUALITY_RULES.items() if rule.measure in measures}


def _compute_histograms(overview: CorpusOverview) -> dict[str, Mapping[str, Histogram]]:
    """Return the histograms of each section of the report, by label."""
    recording = overview.get_columns("recording")
    measures = overview.get_columns("measures")
    scores = overview.get_columns("scores")
    score_labels = {word: f"{word} (probability)" for word in overview.probability_words}
    return {
        "recording": {
            label: compute_histogram(recording[name])
            for name, label in _RECORDING_LABELS.items()
            if name in recording
        },
        "measures": {name.replace("_", " "): compute_histogram(values) for name, values in measures.items()},
        "scores": {
            score_labels.get(word, word): compute_histogram(values, (0, 1)) for word, values in scores.items()
        },
    }

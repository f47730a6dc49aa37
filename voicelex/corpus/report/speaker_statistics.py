"""Compute the per-speaker values that the report shows: sex, age, pitch, match and word scores."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from voicelex.audio.source import Audio
from voicelex.captions.attributes import SEX_PROBABILITY_THRESHOLD
from voicelex.corpus.report.overview import CorpusOverview
from voicelex.corpus.voice_index import VoiceIndex
from voicelex.prompts.query import Query

# A vocabulary up to this size is assumed to be the user's selection, and every word gets a column.
_MAX_CUSTOM_VOCABULARY_SIZE = 12
_INFORMATIVE_WORD_COUNT = 4
_MAX_WORD_CORRELATION = 0.8


class SpeakerStatistics(NamedTuple):
    """Parallel sequences with one element per speaker who has a usable clip.

    Attributes:
        names: The speakers' keys in `CorpusOverview.speakers`.
        voice_index: An index with one row per speaker.
        sexes: The estimated sex, or None if it is uncertain.
        ages: The estimated age in years.
        pitches: The mean pitch in Hz.
        score_columns: Pairs of a column heading and its scores, of shape (speakers,).
        sort_values: The table is sorted by these, in descending order: the match scores if there is a
            search, and otherwise the speech durations.
    """

    names: list[str]
    voice_index: VoiceIndex
    sexes: list[str | None]
    ages: list[int | None]
    pitches: list[int | None]
    score_columns: list[tuple[str, np.ndarray]]
    sort_values: np.ndarray


def compute_speaker_statistics(
    clip_index: VoiceIndex, overview: CorpusOverview, query: Query | None, like: Audio
) -> SpeakerStatistics:
    """Aggregate an annotation file by speaker.

    Args:
        clip_index: An index of the file's scored rows.
        overview: An overview of the same file.
        query: A compiled prompt to match the speakers against, or None.
        like: A clip or description to compare the speakers with, or None.
    """
    rows_by_speaker = clip_index.group_rows_by_speaker()
    speaker_index = clip_index.by_speaker()

    def compute_means(values: np.ndarray) -> np.ndarray:
        return _average_by_group(values, clip_index.speech_seconds, rows_by_speaker.values())

    def compute_rounded_means(field: str, name: str) -> list[int | None]:
        values = overview.get_columns(field).get(name, np.full(len(clip_index.hits), np.nan))
        return [None if np.isnan(mean) else round(mean) for mean in compute_means(values).tolist()]

    score_columns = []
    sort_values = speaker_index.speech_seconds
    if query is not None or like is not None:
        hits = speaker_index.search(query, like=like, top=len(rows_by_speaker))
        match_scores = {hit.speaker or hit.location: hit.score for hit in hits}
        sort_values = np.array([match_scores[name] for name in rows_by_speaker])
        score_columns.append(("match", sort_values))
    if query is not None:
        clause_probabilities = query.constraints.compute_probabilities(
            speaker_index.vectors, speaker_index.class_probabilities
        ).T
        for clause, probabilities in zip(query.clauses, clause_probabilities, strict=True):
            score_columns.append((f"“{clause.read_as}”", probabilities))
    word_scores = overview.get_columns("scores")
    for word in _select_word_columns(word_scores, has_query=query is not None):
        score_columns.append((word, compute_means(word_scores[word])))

    sexes = np.full(len(rows_by_speaker), None)
    for sex, probabilities in speaker_index.space.predict_sex_probabilities(speaker_index.vectors).items():
        sexes[probabilities >= SEX_PROBABILITY_THRESHOLD] = sex

    return SpeakerStatistics(
        names=list(rows_by_speaker),
        voice_index=speaker_index,
        sexes=sexes.tolist(),
        ages=compute_rounded_means("age", "years"),
        pitches=compute_rounded_means("measures", "pitch_hz"),
        score_columns=score_columns,
        sort_values=sort_values,
    )


def _average_by_group(values: np.ndarray, weights: np.ndarray, row_groups: Iterable[list[int]]) -> np.ndarray:
    """Return each group's weighted mean of its finite values, or NaN if it has none."""
    weights = np.where(np.isfinite(values), weights, 0)
    values = np.nan_to_num(values)
    means = []
    for rows in row_groups:
        total_weight = weights[rows].sum()
        means.append(values[rows] @ weights[rows] / total_weight if total_weight else np.nan)
    return np.array(means)


def _select_word_columns(word_scores: Mapping[str, np.ndarray], *, has_query: bool) -> list[str]:
    if len(word_scores) <= _MAX_CUSTOM_VOCABULARY_SIZE:
        return list(word_scores)
    if has_query:
        return []
    return _select_informative_words(word_scores)


def _select_informative_words(word_scores: Mapping[str, np.ndarray]) -> list[str]:
    """Return the words whose scores vary most, skipping any that correlates with one already selected."""
    ranked_words = sorted(word_scores, key=lambda word: -np.std(word_scores[word]))
    selected_words = ranked_words[:1]
    for word in ranked_words[1:]:
        if len(selected_words) == _INFORMATIVE_WORD_COUNT:
            break
        scores = word_scores[word]
        if np.ptp(scores) == 0:
            continue
        if not any(_are_correlated(scores, word_scores[selected]) for selected in selected_words):
            selected_words.append(word)
    return selected_words


def _are_correlated(first: np.ndarray, second: np.ndarray) -> bool:
    # Two points always have a correlation of 1 or -1, which carries no information.
    return len(first) > 2 and abs(np.corrcoef(first, second)[0, 1]) > _MAX_WORD_CORRELATION

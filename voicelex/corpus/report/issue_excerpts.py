"""Locate the parts of a flagged clip in which its issues can be heard."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.excerpts import create_excerpt_uri
from voicelex.audio.source import Clip
from voicelex.audio.windows import read_samples
from voicelex.corpus.report.quality_checks import MULTIPLE_SPEAKERS
from voicelex.description import DiarizedSpeaker, TimedDescription
from voicelex.diarization.detection import OVERLAP_THRESHOLD
from voicelex.errors import AudioError
from voicelex.predictor import AttributePredictor
from voicelex.recording import QUALITY_RULES

# A clip up to this long is played whole. It is longer than any excerpt for a single issue.
_MAX_WHOLE_CLIP_SECONDS = 10
_WINDOW_SECONDS = 5
_SECONDS_PER_SPEAKER = 4
# The measures of a window with less speech are too noisy to rank it by.
_MIN_WINDOW_SPEECH_SECONDS = 1.5
# Only this much of a long recording is analyzed, unless the issue is not in it.
_PREFIX_SECONDS = 120


class TimeSpan(NamedTuple):
    """A start and an end, in seconds from the start of the file."""

    start: float
    end: float


class IssueExcerpt(NamedTuple):
    """The audio of a flagged clip's player.

    Attributes:
        uri: The audio as a data URI.
        label: Which part of the file it is.
    """

    uri: str
    label: str


def create_issue_excerpt(predictor: AttributePredictor, clip: Clip, kinds: Collection[str]) -> IssueExcerpt:
    """Return a short clip whole, or else the concatenated parts of it that show each of the issue `kinds`.

    `predictor` locates the issues. Its encoder must be able to diarize and to measure a recording.

    Raises:
        AudioError: If the audio cannot be read.
    """
    samples = read_samples(clip, _MAX_WHOLE_CLIP_SECONDS + 1)
    if len(samples) <= _MAX_WHOLE_CLIP_SECONDS * SAMPLE_RATE:
        return IssueExcerpt(_encode_samples(samples), "whole clip")
    spans = find_issue_spans(predictor, clip, kinds)
    if not spans:
        return IssueExcerpt(create_excerpt_uri(clip), "excerpt, which may not show the problem")
    span_samples = [
        read_samples(replace(clip, start=start, duration=end - start), end - start) for start, end in spans
    ]
    times = ", ".join(f"{start:.1f}–{end:.1f}\N{NO-BREAK SPACE}s" for start, end in spans)
    return IssueExcerpt(_encode_samples(np.concatenate(span_samples)), f"excerpt: {times}")


def find_issue_spans(predictor: AttributePredictor, clip: Clip, kinds: Collection[str]) -> list[TimeSpan]:
    """Return disjoint spans, in order, that together show the issue `kinds` as far as they can be located."""
    spans_by_kind: dict[str, list[TimeSpan]] = {}
    for searched_clip in _generate_search_ranges(clip):
        windows = _describe_windows(predictor, searched_clip)
        for kind in set(kinds) - spans_by_kind.keys():
            if kind == MULTIPLE_SPEAKERS:
                spans = _find_speaker_spans(predictor, searched_clip, windows)
            else:
                spans = _find_worst_window(windows, kind)
            if spans:
                spans_by_kind[kind] = spans
        if len(spans_by_kind) == len(kinds):
            break
    return _merge_spans([span for spans in spans_by_kind.values() for span in spans])


def _encode_samples(samples: np.ndarray) -> str:
    return create_excerpt_uri((samples, SAMPLE_RATE), seconds=math.ceil(len(samples) / SAMPLE_RATE))


def _generate_search_ranges(clip: Clip) -> Iterator[Clip]:
    """Yield the start of a long clip, and then the whole clip."""
    if len(read_samples(clip, _PREFIX_SECONDS + 1)) > _PREFIX_SECONDS * SAMPLE_RATE:
        yield replace(clip, duration=_PREFIX_SECONDS)
    yield clip


def _describe_windows(predictor: AttributePredictor, clip: Clip) -> list[TimedDescription]:
    """Return the windows that have enough speech or, if none has, those with any speech."""
    try:
        windows = predictor.describe_over_time(clip, seconds=_WINDOW_SECONDS)
    except AudioError:  # The start of a recording can have no speech.
        return []
    speech_windows = [
        window for window in windows if window.description.speech_seconds >= _MIN_WINDOW_SPEECH_SECONDS
    ]
    return speech_windows or windows


def _get_measure_values(windows: Sequence[TimedDescription], measure: str) -> dict[TimeSpan, float]:
    return {
        TimeSpan(start, end): description.recording[measure]
        for start, end, description in windows
        if description.recording and measure in description.recording
    }


def _find_worst_window(windows: Sequence[TimedDescription], kind: str) -> list[TimeSpan]:
    """Return the window that violates the quality rule `kind` the most, or no span if none violates it."""
    rule = QUALITY_RULES[kind]
    values = _get_measure_values(windows, rule.measure)
    violating_spans = [span for span, value in values.items() if rule.is_violated(value)]
    is_higher_worse = rule.is_violated(math.inf)
    return sorted(violating_spans, key=values.__getitem__, reverse=is_higher_worse)[:1]


def _find_speaker_spans(
    predictor: AttributePredictor, clip: Clip, windows: Sequence[TimedDescription]
) -> list[TimeSpan]:
    """Return speech of two different speakers or, if they talk at once, the window with the most overlap."""
    if not windows or not predictor.describe(clip).several_speakers:
        return []
    speakers = predictor.describe_conversation(clip)
    if len(speakers) == 1:
        overlaps = _get_measure_values(windows, "overlap")
        overlapped_span = max(overlaps, key=overlaps.__getitem__)
        if overlaps[overlapped_span] > OVERLAP_THRESHOLD:
            return [overlapped_span]
        speakers = predictor.describe_conversation(clip, speakers=2)
    speakers.sort(key=lambda speaker: -speaker.description.speech_seconds)
    return [_select_turn_center(speaker) for speaker in speakers[:2]]


def _select_turn_center(speaker: DiarizedSpeaker) -> TimeSpan:
    """Return the middle of the speaker's longest turn, because a turn's boundaries are uncertain."""
    start, end = max(speaker.turns, key=lambda turn: turn[1] - turn[0])
    excess_seconds = max(end - start - _SECONDS_PER_SPEAKER, 0)
    return TimeSpan(start + excess_seconds / 2, end - excess_seconds / 2)


def _merge_spans(spans: Sequence[TimeSpan]) -> list[TimeSpan]:
    """Sort `spans`, and join those that overlap or touch."""
    merged_spans: list[TimeSpan] = []
    for span in sorted(spans):
        if merged_spans and span.start <= merged_spans[-1].end:
            previous_span = merged_spans.pop()
            span = TimeSpan(previous_span.start, max(previous_span.end, span.end))
        merged_spans.append(span)
    return merged_spans

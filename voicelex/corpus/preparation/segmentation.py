"""Selection of the clips to cut from one channel, given its speaker turns and its pauses.

A phrase is the sound between two pauses. A clip is a sequence of one speaker's whole phrases, so that no cut
falls inside a word. All times are indices of 10 ms frames.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from voicelex.corpus.preparation.activity import FRAMES_PER_SECOND, find_runs
from voicelex.corpus.preparation.filters import Reason
from voicelex.corpus.preparation.settings import ClipSettings

NO_SPEAKER = -1

_MIN_PAUSE_FRAMES = 20  # longer than the closure of a stop consonant
# A gap of this length counts as a pause at a speaker change, and in a phrase that is too long for a clip.
_MIN_SHORT_PAUSE_FRAMES = 12
_SPEAKER_CHANGE_RADIUS_FRAMES = 32  # the resolution of diarization
_MAX_OTHER_SPEAKER_FRAMES = 20  # in a phrase; less is attributed to that resolution
_MAX_NON_SPEECH_FRAMES = 50  # of consecutive sound outside all turns; more is music, laughter or noise
_MAX_INNER_PAUSE_FRAMES = 200
# Diarization often gives an isolated word, such as "yes", to the neighboring turn's speaker. In a channel
# with several speakers, a clip therefore cannot start or end with a phrase this short across such a pause.
_MAX_ISOLATED_WORD_FRAMES = 70
_MIN_ISOLATING_PAUSE_FRAMES = 60
_PADDING_FRAMES = 20
# For a clip that would otherwise be too short. On training speakers' calls, 0.75 s keeps 76% of the speech,
# and 0.5 s keeps 69%.
_MAX_PADDING_FRAMES = 75
# A cut at a longer pause than this, which is likely to end a sentence, is rewarded. Others are penalized.
_SENTENCE_PAUSE_FRAMES = 60
_MAX_REWARDED_PAUSE_FRAMES = 80
_CUT_WEIGHT = 0.5  # frames of speech per frame of pause


class Segment(NamedTuple):
    """A range of frames, with its speaker index and, unless it is usable, the reason why it is not."""

    start: int
    end: int
    speaker: int
    reason: Reason | None = None


def plan_segments(
    has_sound: np.ndarray,
    speakers: np.ndarray,
    settings: ClipSettings,
    *,
    is_first: bool = True,
    is_last: bool = True,
) -> list[Segment]:
    """Divide a channel's speech into clips and rejected segments, in order of time.

    Args:
        has_sound: The result of `detect_sound`, of shape (frames,).
        speakers: Each frame's speaker index, or `NO_SPEAKER` outside all turns.
        settings: Gives the limits on a clip's duration.
        is_first: Whether the audio starts the recording. If not, a phrase at its start may be truncated.
        is_last: The same for its end.
    """
    min_frames = math.ceil(settings.min_seconds * FRAMES_PER_SECOND)
    max_frames = math.floor(settings.max_seconds * FRAMES_PER_SECOND)
    max_phrase_frames = max_frames - 2 * _PADDING_FRAMES
    frame_count = len(has_sound)
    phrases = []
    for start, end in _find_phrases(has_sound, speakers, max_phrase_frames):
        is_truncated = (start == 0 and not is_first) or (end == frame_count and not is_last)
        phrase = _label_phrase(start, end, speakers[start:end])
        if phrase is None:
            continue
        if phrase.reason is None and (is_truncated or end - start > max_phrase_frames):
            phrase = phrase._replace(reason=Reason.NO_PAUSE)
        phrases.append(phrase)
    segments = _ClipPlanner(phrases, frame_count, min_frames, max_frames).select_segments()
    return _merge_rejected_segments([segment for segment in segments if segment.speaker != NO_SPEAKER])


def _find_phrases(has_sound: np.ndarray, speakers: np.ndarray, max_frames: int) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each phrase."""
    runs = find_runs(has_sound)
    if not len(runs):
        return
    gap_starts = runs[:-1, 1]
    gap_ends = runs[1:, 0]
    gap_lengths = gap_ends - gap_starts
    speakers_before = speakers[np.maximum(gap_starts - _SPEAKER_CHANGE_RADIUS_FRAMES, 0)]
    speakers_after = speakers[np.minimum(gap_ends + _SPEAKER_CHANGE_RADIUS_FRAMES, len(speakers) - 1)]
    min_lengths = np.where(speakers_before == speakers_after, _MIN_PAUSE_FRAMES, _MIN_SHORT_PAUSE_FRAMES)
    for phrase_runs in np.split(runs, np.flatnonzero(gap_lengths >= min_lengths) + 1):
        yield from _split_long_phrase(phrase_runs, max_frames)


def _split_long_phrase(runs: np.ndarray, max_frames: int) -> Iterator[tuple[int, int]]:
    """Split (runs, 2) runs of sound at their longest gaps until each part fits in a clip, if possible."""
    start = int(runs[0, 0])
    end = int(runs[-1, 1])
    gap_lengths = runs[1:, 0] - runs[:-1, 1]
    if end - start <= max_frames or gap_lengths.max(initial=0) < _MIN_SHORT_PAUSE_FRAMES:
        yield start, end
        return
    for part in np.split(runs, [gap_lengths.argmax() + 1]):
        yield from _split_long_phrase(part, max_frames)


def _label_phrase(start: int, end: int, speakers: np.ndarray) -> Segment | None:
    """Return the phrase with its main speaker, or None for a brief sound outside all turns, like a click."""
    speech_offsets = np.flatnonzero(speakers != NO_SPEAKER)
    if not len(speech_offsets):
        is_brief = end - start <= _MAX_NON_SPEECH_FRAMES
        return None if is_brief else Segment(start, end, NO_SPEAKER, Reason.NO_SPEECH)

    frame_counts = np.bincount(speakers[speech_offsets])
    speaker = int(frame_counts.argmax())
    other_frames = len(speech_offsets) - frame_counts[speaker]
    if len(speakers) - len(speech_offsets) > _MAX_NON_SPEECH_FRAMES:
        return Segment(start, end, speaker, Reason.NO_PAUSE)
    if other_frames > min(_MAX_OTHER_SPEAKER_FRAMES, frame_counts[speaker] / 2):
        return Segment(start, end, speaker, Reason.SEVERAL_SPEAKERS)
    return Segment(start, end, speaker)


class _ClipPlanner:
    """Groups phrases into clips by dynamic programming.

    It maximizes the number of phrase frames in clips, plus w * (min(p, P) - S) for the pause of p frames at
    each end of a clip, where w is `_CUT_WEIGHT`, P is `_MAX_REWARDED_PAUSE_FRAMES` and S is
    `_SENTENCE_PAUSE_FRAMES`.
    """

    def __init__(
        self, phrases: Sequence[Segment], frame_count: int, min_frames: int, max_frames: int
    ) -> None:
        self._phrases = phrases
        self._min_frames = min_frames
        self._max_frames = max_frames
        self._has_several_speakers = len({phrase.speaker for phrase in phrases} - {NO_SPEAKER}) > 1
        previous_ends = [0, *(phrase.end for phrase in phrases)]
        next_starts = [*(phrase.start for phrase in phrases), frame_count]
        # Pause i precedes phrase i. Two phrases share a pause equally.
        self._pauses = [start - end for end, start in zip(previous_ends, next_starts, strict=True)]
        self._max_paddings = [pause // 2 for pause in self._pauses]
        self._max_paddings[0] = self._pauses[0]
        self._max_paddings[-1] = self._pauses[-1]

    def select_segments(self) -> list[Segment]:
        """Return the clips and the remaining phrases, each with its reason, in order of time."""
        # Element i describes the best plan for the first i phrases.
        scores = [0.0]
        last_segments: list[tuple[int, Segment]] = []  # with the index of the segment's first phrase
        for last, phrase in enumerate(self._phrases):
            best_score = scores[last]
            best_segment = last, phrase._replace(reason=phrase.reason or Reason.TOO_SHORT)
            for first, clip, clip_score in self._list_clips_ending_at(last):
                if scores[first] + clip_score > best_score:
                    best_score = scores[first] + clip_score
                    best_segment = first, clip
            scores.append(best_score)
            last_segments.append(best_segment)

        segments = []
        phrase_count = len(self._phrases)
        while phrase_count:
            phrase_count, segment = last_segments[phrase_count - 1]
            segments.append(segment)
        return segments[::-1]

    def _list_clips_ending_at(self, last: int) -> Iterator[tuple[int, Segment, float]]:
        """Yield the first phrase's index, the segment and the score of each valid clip."""
        last_phrase = self._phrases[last]
        phrase_frames = 0
        for first in range(last, -1, -1):
            phrase = self._phrases[first]
            is_too_long = last_phrase.end - phrase.start > self._max_frames
            if phrase.reason or phrase.speaker != last_phrase.speaker or is_too_long:
                return
            phrase_frames += phrase.end - phrase.start
            has_isolated_word = first < last and (
                self._is_isolated_word(first, first + 1) or self._is_isolated_word(last, last)
            )
            if not has_isolated_word and (clip := self._pad_clip(first, last)):
                yield first, clip, phrase_frames + self._score_cut(first) + self._score_cut(last + 1)
            if self._pauses[first] > _MAX_INNER_PAUSE_FRAMES:
                return

    def _is_isolated_word(self, phrase_index: int, pause_index: int) -> bool:
        phrase = self._phrases[phrase_index]
        return (
            self._has_several_speakers
            and phrase.end - phrase.start <= _MAX_ISOLATED_WORD_FRAMES
            and self._pauses[pause_index] >= _MIN_ISOLATING_PAUSE_FRAMES
        )

    def _score_cut(self, pause_index: int) -> float:
        pause_frames = min(self._pauses[pause_index], _MAX_REWARDED_PAUSE_FRAMES)
        return _CUT_WEIGHT * (pause_frames - _SENTENCE_PAUSE_FRAMES)

    def _pad_clip(self, first: int, last: int) -> Segment | None:
        """Extend the phrases into the pauses on both sides. Return None if no valid duration results."""
        start = self._phrases[first].start
        end = self._phrases[last].end
        missing_frames = self._min_frames - (end - start)
        max_before = self._max_paddings[first]
        max_after = self._max_paddings[last + 1]
        padding = max(
            _PADDING_FRAMES, math.ceil(missing_frames / 2), missing_frames - min(max_before, max_after)
        )
        padding = min(padding, _MAX_PADDING_FRAMES)
        start -= min(padding, max_before)
        end += min(padding, max_after)
        if not self._min_frames <= end - start <= self._max_frames:
            return None
        return Segment(start, end, self._phrases[last].speaker)


def _merge_rejected_segments(segments: Sequence[Segment]) -> list[Segment]:
    """Join neighbors that have the same speaker and reason, unless a long pause separates them."""
    merged: list[Segment] = []
    for (_, reason), group in groupby(segments, lambda segment: (segment.speaker, segment.reason)):
        first, *others = group
        merged.append(first)
        for segment in others:
            if reason and segment.start - merged[-1].end <= _MAX_INNER_PAUSE_FRAMES:
                merged[-1] = merged[-1]._replace(end=segment.end)
            else:
                merged.append(segment)
    return merged

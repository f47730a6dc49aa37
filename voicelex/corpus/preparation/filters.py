"""The tests that a clip's audio and its transcript must pass."""

import re
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from voicelex.corpus.preparation.settings import ClipSettings

if TYPE_CHECKING:
    from voicelex.description import Description

# Whisper writes such tags, as in "[Music]" or "(laughs)", for a clip in which it recognizes no words.
_SOUND_TAG = re.compile(r"\[.*?\]|\(.*?\)|\*.*?\*|（.*?）")
# Whisper's own test, a compression ratio, would also reject ordinary text in scripts with 3-byte characters.
_REPETITION = re.compile(r"(.+?)\1{3,}")
_MIN_LOOP_BYTES = 40  # more than "no, no, no, no, no, " or "zero zero zero zero " has
_MAX_CHARACTERS_PER_SECOND = 40  # fast English has about 25
_MIN_BYTES_PER_SYLLABLE = 0.6  # English has about 4, and a spoken number about 0.8


class Reason(StrEnum):
    """A value of the `reason` column in rejected.csv."""

    SEVERAL_SPEAKERS = "several speakers"
    OVERLAP = "overlapping speech"
    MUSIC = "music"
    DROPOUTS = "dropouts"
    LOW_MOS = "low mos"
    LOW_MATCH = "low match"
    TOO_SHORT = "too short"
    NO_PAUSE = "no pause"
    NO_SPEECH = "no speech"
    EMPTY_TRANSCRIPT = "empty transcript"
    INCOMPLETE_TRANSCRIPT = "incomplete transcript"
    LOOPING_TRANSCRIPT = "looping transcript"
    ERROR = "error"


# The argument of `prepare` that sets each reason's threshold.
THRESHOLD_OPTIONS = {
    Reason.OVERLAP: "max_overlap",
    Reason.MUSIC: "max_music",
    Reason.DROPOUTS: "max_dropout_percent",
    Reason.LOW_MOS: "min_mos",
    Reason.LOW_MATCH: "min_match",
    Reason.TOO_SHORT: "min_seconds",
    Reason.NO_PAUSE: "max_seconds",
}


class Rejection(NamedTuple):
    """Why a clip is rejected, and the measured value that violated the threshold, if there is one."""

    reason: Reason
    value: float | None = None


def find_audio_rejection(description: Description, settings: ClipSettings) -> Rejection | None:
    """Return the first test that a clip fails. A test is skipped if the model lacks its measure.

    Music comes first, because it also causes the other tests to fail.
    """
    recording: dict[str, float] = description.recording or {}
    upper_limits = (
        (Reason.MUSIC, "music", settings.max_music),
        (Reason.OVERLAP, "overlap", settings.max_overlap),
        (Reason.DROPOUTS, "dropout_percent", settings.max_dropout_percent),
    )
    for reason, measure, maximum in upper_limits:
        if measure in recording and recording[measure] > maximum:
            return Rejection(reason, recording[measure])
    if description.several_speakers:
        return Rejection(Reason.SEVERAL_SPEAKERS)
    if "mos" in recording and recording["mos"] < settings.min_mos:
        return Rejection(Reason.LOW_MOS, recording["mos"])
    if settings.keep is not None and (score := description.match(settings.keep).score) < settings.min_match:
        return Rejection(Reason.LOW_MATCH, score)
    return None


def find_transcript_rejection(text: str, duration: float, syllable_count: float) -> Rejection | None:
    """Return the test that a transcript fails, if any.

    Args:
        text: The transcript.
        duration: The clip's duration in seconds.
        syllable_count: The number of syllables that the encoder detected in the clip.
    """
    if not any(map(str.isalnum, _SOUND_TAG.sub("", text))):
        return Rejection(Reason.EMPTY_TRANSCRIPT)
    repetitions = _REPETITION.finditer(f"{text.casefold()} ")
    has_loop = any(len(match[0].encode()) >= _MIN_LOOP_BYTES for match in repetitions)
    if has_loop or len(text) > _MAX_CHARACTERS_PER_SECOND * duration:
        return Rejection(Reason.LOOPING_TRANSCRIPT)
    if len(text.encode()) < _MIN_BYTES_PER_SYLLABLE * syllable_count:
        return Rejection(Reason.INCOMPLETE_TRANSCRIPT)
    return None

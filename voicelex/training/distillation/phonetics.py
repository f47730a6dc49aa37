"""Reference phonetic measurements, used as training targets and to validate the encoder."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from voicelex.audio.constants import FRAME_RATE, HOP_LENGTH, SAMPLE_RATE

_MAX_PITCH_HZ = 1_100
# Praat's own limits for local jitter.
_MAX_RELATIVE_PERIOD_CHANGE = 0.3
_MAX_PERIOD_SECONDS = 0.02
_SYLLABLE_STD_FRAMES = 10  # About the duration of one syllable.
# A final -e, -ed or -es that is not a syllable: "make", "walked" and "makes", but not "table" or "wanted".
_SILENT_SUFFIX = re.compile(r"(?<![^AEIOUY]L)E$|(?<![TD])ED$|(?<![SXZCGH])(?<![^AEIOUY]L)ES$")


class PraatFrames(NamedTuple):
    """Praat's measurements of each 20 ms frame. Each has shape (frames,) and is NaN where unvoiced."""

    pitch_hz: np.ndarray
    harmonicity_db: np.ndarray
    jitter_percent: np.ndarray


def find_syllable_onsets(word: str) -> list[int]:
    """Return the index of the first vowel letter of each syllable of an English word, by a spelling rule."""
    word = word.upper()
    onsets = [vowels.start() for vowels in re.finditer(r"[AEIOUY]+", word)]
    silent_suffix = _SILENT_SUFFIX.search(word)
    if silent_suffix and len(onsets) > 1 and silent_suffix.start() == onsets[-1]:
        return onsets[:-1]
    return onsets


def find_syllable_frames(text: str, character_frames: Sequence[int]) -> list[int]:
    """Return the frame index of each syllable of English `text`, given that of each of its characters."""
    syllable_frames = []
    for word in re.finditer(r"\S+", text):
        syllable_frames += [character_frames[word.start() + onset] for onset in find_syllable_onsets(word[0])]
    return syllable_frames


def compute_frame_syllable_rates(is_syllable_onset: np.ndarray, is_speech: np.ndarray) -> np.ndarray:
    """Spread each syllable over the nearby speech frames, and return syllables per second in each frame.

    With a Gaussian filter G, rate = FRAME_RATE * speech * G(onsets / G(speech)), so the mean over the
    speech frames is the articulation rate. The arguments and the result have shape (frames,).
    """

    def smooth_frames(values: np.ndarray) -> np.ndarray:
        return ndimage.gaussian_filter1d(values.astype(float), _SYLLABLE_STD_FRAMES, mode="constant")

    # The lower bound discards an onset that is far from any speech.
    onset_weights = is_syllable_onset / smooth_frames(is_speech).clip(0.1)
    return FRAME_RATE * is_speech * smooth_frames(onset_weights)


def compute_praat_frames(samples: np.ndarray) -> PraatFrames:
    """Measure pitch, harmonicity and jitter of a 16 kHz waveform with Praat, on the encoder's frame grid.

    Harmonicity is 10 log10(r / (1 - r)), where r is the normalized autocorrelation at the pitch period.
    """
    import parselmouth

    sound = parselmouth.Sound(samples.astype(float), SAMPLE_RATE)
    contour = _track_pitch(sound)

    frame_count = len(samples) // HOP_LENGTH
    frame_times = (np.arange(frame_count) + 0.5) / FRAME_RATE
    nearest_indices = np.clip(np.round((frame_times - contour.x1) / contour.dx), 0, contour.nx - 1)
    candidates = contour.selected_array[nearest_indices.astype(int)]
    is_voiced = candidates["frequency"] > 0
    autocorrelation = np.clip(candidates["strength"], 0.1, 0.999)
    harmonicity_db = 10 * np.log10(autocorrelation / (1 - autocorrelation))
    return PraatFrames(
        pitch_hz=np.where(is_voiced, candidates["frequency"], np.nan),
        harmonicity_db=np.where(is_voiced, harmonicity_db, np.nan),
        jitter_percent=np.where(is_voiced, _compute_frame_jitter(sound, contour, frame_count), np.nan),
    )


def _track_pitch(sound: Any) -> Any:
    """Track the pitch twice. A second pass within the speaker's own range removes most octave errors."""
    contour = sound.to_pitch_ac(0.01, 60, pitch_ceiling=_MAX_PITCH_HZ)
    pitch_hz = contour.selected_array["frequency"]
    voiced_pitch_hz = pitch_hz[pitch_hz > 0]
    if len(voiced_pitch_hz) <= 20:
        return contour
    lower_quartile, upper_quartile = np.percentile(voiced_pitch_hz, [25, 75])
    floor_hz = max(55, 0.55 * lower_quartile)
    ceiling_hz = min(_MAX_PITCH_HZ, 1.9 * upper_quartile)
    return sound.to_pitch_ac(0.01, floor_hz, pitch_ceiling=ceiling_hz)


def _compute_frame_jitter(sound: Any, contour: Any, frame_count: int) -> np.ndarray:
    """Average 100 |T[i] - T[i-1]| / T[i] over the periods T in each frame. NaN where there are none."""
    from parselmouth.praat import call

    jitter_percent = np.full(frame_count, np.nan)
    pulses = call([sound, contour], "To PointProcess (cc)")
    if call(pulses, "Get number of points") <= 3:
        return jitter_percent

    pulse_times = call(pulses, "To Matrix").values[0]
    periods = np.diff(pulse_times)
    relative_changes = np.abs(np.diff(periods)) / periods[1:]
    is_valid = (relative_changes < _MAX_RELATIVE_PERIOD_CHANGE) & (periods[1:] < _MAX_PERIOD_SECONDS)
    frame_indices = (pulse_times[1:-1][is_valid] * FRAME_RATE).astype(int)
    sums = np.bincount(frame_indices, relative_changes[is_valid], minlength=frame_count)[:frame_count]
    counts = np.bincount(frame_indices, minlength=frame_count)[:frame_count]
    np.divide(100 * sums, counts, out=jitter_percent, where=counts > 0)
    return jitter_percent

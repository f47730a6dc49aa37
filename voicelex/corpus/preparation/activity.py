"""Detection of sound and silence at a resolution of 10 ms, which is finer than that of diarization."""

import numpy as np
from scipy import ndimage

from voicelex.audio.constants import SAMPLE_RATE

FRAMES_PER_SECOND = 100

_FRAME_SAMPLES = SAMPLE_RATE // FRAMES_PER_SECOND
_CONTEXT_FRAMES = 4 * FRAMES_PER_SECOND  # the window of the local peak and the local noise floor
_SMOOTHING_FRAMES = 3
_FLOOR_SMOOTHING_FRAMES = 9
_DYNAMIC_RANGE_DB = 32  # anything further below the local peak, such as a breath or an echo, is silence
_FLOOR_MARGIN_DB = 9  # so is anything closer to the local noise floor
_MIN_POWER = 1e-20


def detect_sound(samples: np.ndarray) -> np.ndarray:
    """Return a boolean mask of the frames of 16 kHz `samples` that stand out from the background.

    A frame has sound if the waveform or its first difference does. The difference emphasizes high
    frequencies, so that a weak fricative is not taken for a pause.
    """
    frames = samples[: len(samples) - len(samples) % _FRAME_SAMPLES].reshape(-1, _FRAME_SAMPLES)
    differences = np.diff(frames, axis=1)
    centered = frames - frames.mean(axis=1, keepdims=True)
    return _threshold_power(np.vecdot(centered, centered)) | _threshold_power(
        np.vecdot(differences, differences)
    )


def find_runs(mask: np.ndarray) -> np.ndarray:
    """Return the start and exclusive end of each run of True in `mask`, of shape (runs, 2)."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def _threshold_power(power: np.ndarray) -> np.ndarray:
    level_db = _smooth_to_decibels(power, _SMOOTHING_FRAMES)
    peak_db = ndimage.maximum_filter1d(level_db, _CONTEXT_FRAMES)
    floor_db = ndimage.minimum_filter1d(_smooth_to_decibels(power, _FLOOR_SMOOTHING_FRAMES), _CONTEXT_FRAMES)
    return level_db > np.maximum(peak_db - _DYNAMIC_RANGE_DB, floor_db + _FLOOR_MARGIN_DB)


def _smooth_to_decibels(power: np.ndarray, frame_count: int) -> np.ndarray:
    mean_power = ndimage.convolve1d(power, np.full(frame_count, 1 / frame_count))
    return 10 * np.log10(mean_power + _MIN_POWER)

"""Short playable excerpts, for HTML pages that embed their audio."""

import base64
import io

import numpy as np
import soundfile

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.source import Audio, to_clip
from voicelex.audio.windows import read_samples
from voicelex.errors import AudioError

_SEARCH_SECONDS = 30
_TARGET_RMS = 0.06  # the same for every excerpt, so that loudness is not a cue for listeners
_MAX_PEAK = 0.95
_FADE_SECONDS = 0.03


def create_excerpt_uri(audio: Audio, *, seconds: int = 5) -> str:
    """Return the loudest `seconds` of a clip's first 30 s, level-normalized, as an MP3 data URI."""
    clip = to_clip(audio)
    try:
        samples = read_samples(clip, _SEARCH_SECONDS)
    except AudioError as error:
        raise AudioError(f"{clip.name}: {error}.") from error
    excerpt = _select_loudest_segment(samples - samples.mean(), seconds * SAMPLE_RATE)
    excerpt = excerpt / max(excerpt.std() / _TARGET_RMS, np.abs(excerpt).max() / _MAX_PEAK, 1e-20)
    excerpt *= _create_fade_gains(len(excerpt))
    mp3_file = io.BytesIO()
    soundfile.write(mp3_file, excerpt, SAMPLE_RATE, format="MP3", compression_level=0.6)
    return "data:audio/mpeg;base64," + base64.b64encode(mp3_file.getvalue()).decode()


def _select_loudest_segment(samples: np.ndarray, max_length: int) -> np.ndarray:
    length = min(len(samples) - 1, max_length)
    cumulative_amplitude = np.cumsum(np.abs(samples), dtype=float)
    segment_amplitudes = cumulative_amplitude[length:] - cumulative_amplitude[: len(samples) - length]
    start = int(segment_amplitudes.argmax())
    return samples[start : start + length]


def _create_fade_gains(length: int) -> np.ndarray:
    """Return gains of shape (length,) that fade in and out linearly."""
    indices = np.arange(length)
    distance_from_edge = np.minimum(indices, indices[::-1])
    return np.minimum(1, distance_from_edge / (_FADE_SECONDS * SAMPLE_RATE))

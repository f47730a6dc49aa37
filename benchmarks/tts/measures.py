"""Measures of rendered speech that do not use voicelex's models."""

import re
from functools import cache

import numpy as np
import parselmouth

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.windows import load_samples

# Leading and trailing samples under this fraction of the peak do not count toward the duration.
SILENCE_THRESHOLD = 0.03


def measure_pitch(audio):
    """Return Praat's median pitch, in semitones above 1 Hz."""
    pitch = parselmouth.Sound(*audio).to_pitch(pitch_floor=55, pitch_ceiling=600)
    pitches_hz = pitch.selected_array["frequency"]
    return 12 * np.log2(np.median(pitches_hz[pitches_hz > 0]))


def measure_tempo(audio):
    """Return -100 log(duration), so that a difference is approximately a percentage of speed."""
    samples, sample_rate = audio
    loud_indices = np.flatnonzero(np.abs(samples) > SILENCE_THRESHOLD * np.abs(samples).max())
    return -100 * np.log(np.ptp(loud_indices) / sample_rate)


@cache
def load_recognizer():
    """Load wav2vec2, which has no language model to repair unclear words."""
    from transformers import pipeline

    return pipeline("automatic-speech-recognition", "facebook/wav2vec2-base-960h")


def compute_word_error_rate(renders, text):
    """Return the word error rate over `renders`, which all say `text`."""
    expected_words = split_words(text)
    error_count = 0
    for audio in renders:
        transcript = load_recognizer()({"raw": load_samples(audio), "sampling_rate": SAMPLE_RATE})["text"]
        error_count += compute_edit_distance(split_words(transcript), expected_words)
    return error_count / (len(renders) * len(expected_words))


def split_words(text):
    return re.findall(r"[a-z']+", text.lower())


def compute_edit_distance(hypothesis, reference):
    """Compute the Levenshtein distance between two lists of words."""
    previous_row = list(range(len(reference) + 1))
    for row_index, word in enumerate(hypothesis, start=1):
        row = [row_index]
        for column, reference_word in enumerate(reference):
            substitution_cost = 0 if word == reference_word else 1
            row.append(
                min(previous_row[column] + substitution_cost, previous_row[column + 1] + 1, row[-1] + 1)
            )
        previous_row = row
    return previous_row[-1]

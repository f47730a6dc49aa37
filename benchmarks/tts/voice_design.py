"""Voices designed from prompts, compared with the best of Kokoro's stock voices."""

from functools import cache
from typing import NamedTuple

import numpy as np
from measures import compute_word_error_rate, measure_pitch, measure_tempo
from rendering import (
    FIT_TEXT,
    describe_stock_voices,
    fit_steerer,
    load_judge,
    load_stock_voices,
    render_stock_voices,
    render_voice,
)
from shared import load_predictor, print_table

# A word holds this many standard deviations from the mean of the stock voices, as it does in `match`.
MIN_Z_SCORE = 0.25
MAX_PITCH_ERROR_SEMITONES = 1.5


class Prompt(NamedTuple):
    """A prompt, and what it demands of the measures that do not use voicelex."""

    text: str
    sex: str  # "f" or "m", as in the second letter of a stock voice's name
    pitch_sign: int = 0
    pace_sign: int = 0
    pitch_hz: float | None = None


# None of these was used to develop the search.
PROMPTS = (
    Prompt("a deep, calm man who speaks slowly", "m", pitch_sign=-1, pace_sign=-1),
    Prompt("a lively young woman, high-pitched and fast", "f", pitch_sign=1, pace_sign=1),
    Prompt("an elderly woman with a low, raspy voice", "f", pitch_sign=-1),
    Prompt("a young man, bright and energetic, talking quickly", "m", pace_sign=1),
    Prompt("a warm, mature woman, slow and reassuring", "f", pace_sign=-1),
    Prompt("a breathy, soft-spoken man", "m"),
    Prompt("a stern, powerful man with a very deep voice", "m", pitch_sign=-1),
    Prompt("a sweet, cute woman with a very high voice", "f", pitch_sign=1),
    Prompt("a monotone man, around 100 Hz, speaking fast", "m", pace_sign=1, pitch_hz=100),
    Prompt("an expressive woman, around 240 Hz, speaking slowly", "f", pace_sign=-1, pitch_hz=240),
    Prompt("an old man with a thin, high voice", "m", pitch_sign=1),
    Prompt("a deep-voiced woman, confident and fast", "f", pitch_sign=-1, pace_sign=1),
    Prompt("a sad, tired man, slow and quiet", "m", pace_sign=-1),
    Prompt("a happy, friendly woman with a clear voice", "f"),
    Prompt("a gravelly middle-aged man, low-pitched and fast", "m", pitch_sign=-1, pace_sign=1),
    Prompt("a husky, relaxed young woman with a low voice", "f", pitch_sign=-1),
    Prompt("a nasal man, high-pitched and slow", "m", pitch_sign=1, pace_sign=-1),
    Prompt("an elegant, intellectual woman, calm and high-pitched", "f", pitch_sign=1),
    Prompt("a gentle young man, around 140 Hz", "m", pitch_hz=140),
    Prompt("a tense, sharp woman who speaks very fast", "f", pace_sign=1),
)


def design_voices(prompts=PROMPTS):
    """Return the candidates for each prompt, from `design` with its default arguments."""
    steerer = fit_steerer(load_predictor())
    return [steerer.design(prompt.text, synthesize=render_voice) for prompt in prompts]


@cache
def measure_stock_voices(measure, sex):
    """Return the mean and standard deviation of `measure` over the stock voices of one sex."""
    values = [measure(render_voice(voice)) for name, voice in load_stock_voices().items() if name[1] == sex]
    return np.mean(values), np.std(values)


def check_measured_clauses(prompt, audio):
    """Return (kind, whether it holds) for each pitch and pace clause of `prompt`."""
    results = []
    if prompt.pitch_hz:
        error = measure_pitch(audio) - 12 * np.log2(prompt.pitch_hz)
        results.append(("pitch", abs(error) <= MAX_PITCH_ERROR_SEMITONES))
    for kind, sign, measure in (
        ("pitch", prompt.pitch_sign, measure_pitch),
        ("pace", prompt.pace_sign, measure_tempo),
    ):
        if sign:
            mean, std = measure_stock_voices(measure, prompt.sex)
            results.append((kind, sign * (measure(audio) - mean) / std >= MIN_Z_SCORE))
    return results


def score_stock_voices(predictor):
    """Return the match scores of the stock voices, of shape (prompts, voices)."""
    descriptions = describe_stock_voices(predictor)
    return np.array([[voice.match(prompt.text).score for voice in descriptions] for prompt in PROMPTS])


def report_matches(renders):
    """Compare each prompt's best candidate with the stock voice that the judge scores highest."""
    rows = []
    for size, judge in (("large", load_judge()), ("base", load_predictor())):
        pairs = zip(judge.describe_batch(renders), PROMPTS, strict=True)
        designed_scores = np.array([description.match(prompt.text).score for description, prompt in pairs])
        stock_scores = score_stock_voices(judge).max(axis=1)
        win_count = (designed_scores > stock_scores).sum()
        rows.append((size, win_count, f"{designed_scores.mean():.2f}", f"{stock_scores.mean():.2f}"))
    header = ["Judge", "Prompts won", "Mean score, designed", "Mean score, best stock"]
    print_table(f"The best candidate against the best stock voice, on {len(PROMPTS)} prompts", header, rows)


def report_measures(designed_renders):
    """Check the pitch and pace clauses and the word error rate, for the same voices as `report_matches`."""
    all_stock_renders = render_stock_voices()
    stock_renders = [all_stock_renders[index] for index in score_stock_voices(load_judge()).argmax(axis=1)]
    rows = []
    for label, renders in (("designed", designed_renders), ("best stock", stock_renders)):
        results = []
        for prompt, audio in zip(PROMPTS, renders, strict=True):
            results += check_measured_clauses(prompt, audio)
        cells = []
        for requested_kind in ("pitch", "pace"):
            outcomes = [holds for kind, holds in results if kind == requested_kind]
            cells.append(f"{sum(outcomes)} of {len(outcomes)}")
        rows.append((label, *cells, f"{compute_word_error_rate(renders, FIT_TEXT):.1%}"))
    header = ["Voices", "Pitch clauses that hold", "Pace clauses that hold", "Word error rate"]
    print_table("Measures that do not use voicelex", header, rows)


def benchmark_design():
    renders = [candidates[0].audio for candidates in design_voices()]
    report_matches(renders)
    report_measures(renders)

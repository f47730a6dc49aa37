"""Steering of Kokoro's voices toward real speakers."""

import numpy as np
from measures import compute_word_error_rate, measure_pitch
from rendering import FIT_TEXT, fit_steerer, load_judge, load_stock_voices, render_voice
from shared import load_held_out_speakers, load_predictor, print_table

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.windows import load_samples
from voicelex.predictor import get_engine


def imitate_speakers():
    """Return clips of 8 real speakers, a stock voice for each, and that voice steered toward the clip."""
    predictor = load_predictor()
    steerer = fit_steerer(predictor)
    speakers = load_held_out_speakers("dev-other")[:8]
    references = [(load_samples(speaker.clips[0])[: 5 * SAMPLE_RATE], SAMPLE_RATE) for speaker in speakers]
    voices = list(load_stock_voices().values())[::7]
    steered_voices = list(map(steerer.steer, voices, predictor.describe_batch(references), strict=True))
    return references, voices, steered_voices


def report_imitation(references, voices, steered_voices):
    """Print how far the voices are from the references, before and after steering."""
    space = get_engine(load_judge()).vector_space

    def compute_standardized_vectors(clips):
        vectors = np.array([description.vector for description in load_judge().describe_batch(clips)])
        return (vectors / space.standard_deviations)[:, space.voice_axis_mask]

    reference_vectors = compute_standardized_vectors(references)
    reference_pitches = np.array(list(map(measure_pitch, references)))
    rows = []
    for label, speaker_vectors in (("before", voices), ("after", steered_voices)):
        renders = list(map(render_voice, speaker_vectors))
        pitch_errors = np.abs(reference_pitches - list(map(measure_pitch, renders)))
        distances = np.sqrt(np.square(compute_standardized_vectors(renders) - reference_vectors).mean(axis=1))
        word_error_rate = compute_word_error_rate(renders, FIT_TEXT)
        rows.append(
            (label, f"{pitch_errors.mean():.1f}", f"{distances.mean():.2f}", f"{word_error_rate:.1%}")
        )
    header = ["Voices", "Pitch error (semitones)", "Distance (standard deviations)", "Word error rate"]
    print_table(f"Steering toward {len(references)} speakers", header, rows)


def benchmark_imitation():
    report_imitation(*imitate_speakers())

"""Synthetic non-speech sounds: noise, beeps, knocks, animal calls and babble.

Waveforms are mono at 16 kHz, and every `length` is in samples.
"""

from collections.abc import Sequence

import numpy as np
from scipy import signal

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.training.augmentation import effects

_OCTAVE_BANDS_HZ = np.array([0, 125, 250, 500, 1_000, 2_000, 4_000, 8_000])
_BABBLE_LENGTH = 10 * SAMPLE_RATE
_MAX_HARMONIC_COUNT = 30
_MAX_HARMONIC_HZ = 7_500


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Draw a number between `low` and `high` whose logarithm is uniformly distributed."""
    return float(low * (high / low) ** rng.random())


def apply_random_equalizer(samples: np.ndarray, std_db: float, rng: np.random.Generator) -> np.ndarray:
    """Apply a normally distributed gain, with standard deviation `std_db`, to each octave band."""
    gains_db = rng.normal(0, std_db, len(_OCTAVE_BANDS_HZ))
    return effects.apply_equalizer(samples, _OCTAVE_BANDS_HZ, gains_db)


def synthesize_stationary_noise(length: int, rng: np.random.Generator) -> np.ndarray:
    """Synthesize Gaussian noise with a random spectral tilt and random octave-band gains."""
    white_noise = rng.standard_normal(length, dtype=np.float32)
    tilted_noise = effects.apply_spectral_tilt(white_noise, rng.uniform(-7, 1))
    return apply_random_equalizer(tilted_noise, rng.uniform(0, 6), rng)


def synthesize_non_speech(length: int, rng: np.random.Generator) -> np.ndarray:
    """Synthesize amplitude-modulated noise, or a series of beeps, knocks, chirps or animal calls."""
    if rng.random() < 0.15:
        return _synthesize_modulated_noise(length, rng)

    # Animal calls are listed twice, which doubles their probability.
    synthesizers = (
        _synthesize_beep,
        _synthesize_knock,
        _synthesize_chirp,
        _synthesize_animal_call,
        _synthesize_animal_call,
    )
    synthesize_event = synthesizers[rng.integers(len(synthesizers))]
    timbre_seed = int(rng.integers(2**32))
    mean_event_seconds = sample_log_uniform(rng, 0.07, 2.0)
    relative_spacing = rng.choice([0.7, 1.0, 1.0, 1.5, 2.5])

    output = np.zeros(length, dtype=np.float32)
    start = 0
    while start < length:
        times = create_time_axis(mean_event_seconds * rng.uniform(0.6, 1.4))
        # Reseeding gives every event the same timbre, while `rng` varies the rest.
        timbre_rng = np.random.default_rng(timbre_seed)
        event = synthesize_event(times, timbre_rng, rng)[: length - start]
        output[start : start + len(event)] += event / effects.compute_rms(event) * rng.uniform(0.4, 1)
        start += int(len(times) * relative_spacing)
    return apply_random_equalizer(output, 5, rng)


def synthesize_babble(waveforms: Sequence[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Mix a random 10-second excerpt of each speech waveform, all at the same level."""
    excerpts = []
    for samples in waveforms:
        excerpt = effects.sample_excerpt(samples, _BABBLE_LENGTH, rng)
        excerpts.append(excerpt / np.float32(effects.compute_rms(samples)))
    return np.sum(excerpts, axis=0)


def synthesize_excitation(pitch_hz: np.ndarray, cutoff_hz: float, rng: np.random.Generator) -> np.ndarray:
    """Synthesize a white excitation of unit power: pulses below `cutoff_hz`, and noise above it.

    Args:
        pitch_hz: The pulse rate at every sample. Where it is NaN, the excitation is noise alone.
        cutoff_hz: The highest frequency of the harmonics.
        rng: The source of the noise.
    """
    is_voiced = np.isfinite(pitch_hz)
    pitch_hz = np.where(is_voiced, pitch_hz, 100)
    # The sum of cos(k phase) over the harmonics k = 1..n is a Dirichlet kernel.
    harmonic_counts = np.floor(_MAX_HARMONIC_HZ / pitch_hz)
    half_phase = np.pi * (np.cumsum(pitch_hz / SAMPLE_RATE) % 1) + 1e-9
    kernel = np.sin((2 * harmonic_counts + 1) * half_phase) / np.sin(half_phase)
    pulses = ((kernel - 1) / np.sqrt(2 * harmonic_counts)).astype(np.float32)

    noise = rng.standard_normal(len(pitch_hz), dtype=np.float32)
    edges_hz = cutoff_hz * np.array([0.6, 1, 1.6])
    low_band = effects.apply_equalizer(pulses, edges_hz, np.array([0, -3, -30]))
    high_band = effects.apply_equalizer(noise, edges_hz, np.array([-30, -3, 0]))
    return np.where(is_voiced, low_band + high_band, noise)


def _synthesize_harmonics(pitch_hz: np.ndarray, timbre_rng: np.random.Generator) -> np.ndarray:
    """Synthesize a tone with random harmonic amplitudes, given its pitch at every sample."""
    harmonic_count = int(np.clip(_MAX_HARMONIC_HZ / pitch_hz.max(), 1, _MAX_HARMONIC_COUNT))
    orders = np.arange(1, harmonic_count + 1, dtype=np.float32)
    rolloff = orders ** -timbre_rng.uniform(0.3, 2.5)
    random_gains = np.exp(timbre_rng.normal(0, 0.7, _MAX_HARMONIC_COUNT))[:harmonic_count]
    amplitudes = (rolloff * random_gains).astype(np.float32)
    return amplitudes @ np.sin(orders[:, None] * _integrate_phase(pitch_hz))


def _synthesize_modulated_noise(length: int, rng: np.random.Generator) -> np.ndarray:
    modulation_depth = rng.uniform(0, 1)
    modulation_rate_hz = sample_log_uniform(rng, 0.5, 8)
    envelope = np.exp(modulation_depth * sample_random_contour(length, modulation_rate_hz, rng))
    return (synthesize_stationary_noise(length, rng) * envelope).astype(np.float32)


def _synthesize_beep(
    times: np.ndarray, timbre_rng: np.random.Generator, rng: np.random.Generator
) -> np.ndarray:
    """Synthesize a sine, square or sawtooth tone, optionally with a sweep and a second tone."""
    start_hz = sample_log_uniform(timbre_rng, 50, 4_000)
    octaves_per_second = timbre_rng.choice([0, 0, 1]) * rng.normal(0, 1)
    phase = _integrate_phase(start_hz * 2 ** (octaves_per_second * times))
    oscillator = (np.sin, signal.square, signal.sawtooth)[timbre_rng.integers(3)]
    second_tone_gain = timbre_rng.integers(2)
    second_tone_ratio = timbre_rng.uniform(1.1, 2)
    return oscillator(phase) + second_tone_gain * oscillator(phase * second_tone_ratio)


def _synthesize_knock(
    times: np.ndarray, timbre_rng: np.random.Generator, rng: np.random.Generator
) -> np.ndarray:
    noise = apply_random_equalizer(rng.standard_normal(len(times), dtype=np.float32), 10, timbre_rng)
    decay_seconds = sample_log_uniform(timbre_rng, 0.003, 0.2)
    return noise * np.exp(-times / decay_seconds)


def _synthesize_chirp(
    times: np.ndarray, timbre_rng: np.random.Generator, rng: np.random.Generator
) -> np.ndarray:
    trill_rate_hz = sample_log_uniform(timbre_rng, 3, 60)
    trill_octaves = 0.3 * sample_random_contour(len(times), trill_rate_hz, rng)
    phase = _integrate_phase(sample_log_uniform(timbre_rng, 300, 6_000) * 2**trill_octaves)
    tone = np.sin(phase) + timbre_rng.uniform(0, 0.4) * np.sin(2 * phase)
    return tone * np.hanning(len(times))


def _synthesize_animal_call(
    times: np.ndarray, timbre_rng: np.random.Generator, rng: np.random.Generator
) -> np.ndarray:
    """Synthesize a voiced pitch glide through resonances that, unlike those of speech, are constant."""
    length = len(times)
    glide_octaves = timbre_rng.uniform(-0.2, 0.8) * np.sin(np.pi * times / times[-1])
    drift_octaves = 0.1 * sample_random_contour(length, 6, rng)
    jitter_octaves = timbre_rng.uniform(0, 0.1) * sample_random_contour(length, 150, rng)
    base_pitch_hz = sample_log_uniform(timbre_rng, 90, 1_200)
    pitch_hz = base_pitch_hz * 2 ** (glide_octaves + drift_octaves + jitter_octaves)

    voiced = _synthesize_harmonics(pitch_hz, timbre_rng)
    noise = timbre_rng.uniform(0, 0.6) ** 2 * effects.compute_rms(voiced) * rng.standard_normal(length)
    resonance_gains_db = timbre_rng.normal(0, 9, 14)
    filtered = effects.apply_equalizer(voiced + noise, np.geomspace(200, 8_000, 14), resonance_gains_db)
    return filtered * signal.windows.tukey(length, timbre_rng.uniform(0.2, 1))


def create_time_axis(duration_seconds: float) -> np.ndarray:
    """Return the time in seconds of each sample."""
    return np.arange(int(duration_seconds * SAMPLE_RATE)) / SAMPLE_RATE


def _integrate_phase(frequency_hz: np.ndarray) -> np.ndarray:
    """Convert the instantaneous frequency at every sample to a phase in radians."""
    return (np.cumsum(frequency_hz) * (2 * np.pi / SAMPLE_RATE)).astype(np.float32)


def sample_random_contour(length: int, knots_per_second: float, rng: np.random.Generator) -> np.ndarray:
    """Draw a piecewise linear curve whose values at the knots are standard normal."""
    knot_spacing = SAMPLE_RATE / knots_per_second
    knots = np.arange(0, length + knot_spacing, knot_spacing)
    return np.interp(np.arange(length), knots, rng.standard_normal(len(knots)))

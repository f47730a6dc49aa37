"""Synthetic background music, which supplements the few music recordings in the training data."""

from typing import NamedTuple

import numpy as np

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.training.augmentation import effects
from voicelex.training.augmentation.rooms import simulate_statistical_room
from voicelex.training.augmentation.sounds import sample_log_uniform


class _TrackSpec(NamedTuple):
    """The register and rhythm of one pitched instrument."""

    min_octave: int  # Relative to the tonic.
    max_octave: int
    beats_per_note: tuple[float, ...]  # One is chosen for the whole track.
    chord_degrees: tuple[int, ...]  # Scale degrees above the chord's root that sound together.


_BASS = _TrackSpec(min_octave=0, max_octave=1, beats_per_note=(1, 2, 4), chord_degrees=(0,))
_CHORDS = _TrackSpec(min_octave=1, max_octave=3, beats_per_note=(1, 2, 4), chord_degrees=(0, 2, 4))
_MELODY = _TrackSpec(min_octave=2, max_octave=5, beats_per_note=(0.25, 0.5, 0.5, 1), chord_degrees=(0,))
_TRACK_SPECS = (_BASS, _CHORDS, _MELODY)
_MAJOR_SCALE_SEMITONES = np.array([0, 2, 4, 5, 7, 9, 11])
_PARTIAL_COUNT = 16
_MAX_PARTIAL_HZ = 7_500
_BAR_FREQUENCY_RATIOS = np.array([1, 2.76, 5.4, 8.93])  # The modes of a free bar, as in a glockenspiel.


class _Instrument(NamedTuple):
    """The partials and the envelope of every note of a track.

    Attributes:
        frequency_ratios: Shape (partials,), relative to the note's pitch.
        amplitudes: Shape (partials,).
        decay_rates: Shape (partials,), in nepers per second.
        attack_seconds: The duration of the onset.
        vibrato_depth: The peak relative deviation of the pitch.
    """

    frequency_ratios: np.ndarray
    amplitudes: np.ndarray
    decay_rates: np.ndarray
    attack_seconds: float
    vibrato_depth: float


def synthesize_music(length: int, rng: np.random.Generator) -> np.ndarray:
    """Synthesize `length` samples of a random subset of bass, chords, melody and drums.

    All tracks have the same key and tempo.
    """
    samples_per_beat = SAMPLE_RATE * 60 / rng.uniform(60, 160)
    tonic_hz = 45 * 2 ** rng.random()
    chord_roots = rng.integers(7, size=int(length / samples_per_beat) + 1)

    tracks = []
    spec_order = rng.permutation(len(_TRACK_SPECS))
    pitched_track_count = rng.integers(1, len(_TRACK_SPECS) + 1)
    for index in spec_order[:pitched_track_count]:
        spec = _TRACK_SPECS[index]
        tracks.append(_synthesize_pitched_track(length, samples_per_beat, tonic_hz, chord_roots, spec, rng))
    drum_track_count = rng.choice([0, 0, 2, 3])
    for _ in range(drum_track_count):
        tracks.append(_synthesize_drum_track(length, samples_per_beat, rng))

    scaled_tracks = [track * np.float32(rng.uniform(0.3, 1) / effects.compute_rms(track)) for track in tracks]
    mix = np.sum(scaled_tracks, axis=0)
    if rng.random() < 0.6:
        return effects.apply_reverb(mix, simulate_statistical_room(rng))
    return mix


def _synthesize_pitched_track(
    length: int,
    samples_per_beat: float,
    tonic_hz: float,
    chord_roots: np.ndarray,
    spec: _TrackSpec,
    rng: np.random.Generator,
) -> np.ndarray:
    """Synthesize one instrument that follows `chord_roots`, scale degrees that last two beats each."""
    note_spacing = samples_per_beat * rng.choice(spec.beats_per_note)
    octave = rng.integers(spec.min_octave, spec.max_octave + 1)
    instrument = _sample_instrument(rng)
    note_length = min(int(note_spacing * sample_log_uniform(rng, 0.4, 3)), length)
    rest_probability = rng.choice([0, 0.3])

    notes_by_degree: dict[int, np.ndarray] = {}
    track = np.zeros(length, dtype=np.float32)
    for start in np.arange(0, length, note_spacing).astype(int):
        root_degree = chord_roots[int(start / samples_per_beat / 2)]
        if note_spacing <= samples_per_beat:
            root_degree += rng.integers(-3, 5)
            if start > 0 and rng.random() < rest_probability:
                continue
        for degree in root_degree + np.array(spec.chord_degrees):
            if degree not in notes_by_degree:
                octaves = octave + degree // 7 + _MAJOR_SCALE_SEMITONES[degree % 7] / 12
                notes_by_degree[degree] = _synthesize_note(
                    instrument, tonic_hz * 2**octaves, note_length, rng
                )
            note = notes_by_degree[degree][: length - start]
            track[start : start + len(note)] += note * rng.uniform(0.5, 1)
    return track


def _sample_instrument(rng: np.random.Generator) -> _Instrument:
    """Draw a struck bar, a struck or plucked string, or a sustained solo instrument or ensemble."""
    kind = rng.choice(["bar", "string", "solo", "ensemble"], p=[0.15, 0.4, 0.2, 0.25])
    orders = np.arange(1.0, _PARTIAL_COUNT + 1)
    if kind == "bar":
        ratios = _BAR_FREQUENCY_RATIOS ** rng.uniform(0.7, 1.4)
    elif kind == "string":
        ratios = orders * np.sqrt(1 + rng.uniform(0, 8e-4) * orders**2)  # Stiffness stretches the partials.
    elif kind == "ensemble":
        ratios = np.outer(rng.normal(1, 0.004, 2), orders).ravel()  # The players are slightly out of tune.
    else:
        ratios = orders
    amplitudes = ratios ** -rng.uniform(0.4, 2.8) * np.exp(rng.normal(0, 0.7, len(ratios)))

    if kind in ("bar", "string"):
        decay_rates = sample_log_uniform(rng, 0.8, 10) * ratios ** rng.uniform(0.3, 1)
        return _Instrument(ratios, amplitudes, decay_rates, rng.uniform(0.002, 0.012), vibrato_depth=0)
    attack_seconds = sample_log_uniform(rng, 0.015, 0.3)
    vibrato_depth = float(rng.choice([0, 0.004, 0.01]))
    return _Instrument(ratios, amplitudes, np.zeros_like(ratios), attack_seconds, vibrato_depth)


def _synthesize_note(
    instrument: _Instrument, pitch_hz: float, length: int, rng: np.random.Generator
) -> np.ndarray:
    """Synthesize `length` samples as a sum of exponentially decaying partials."""
    times = np.arange(length, dtype=np.float32) / SAMPLE_RATE
    vibrato_rate = 2 * np.pi * rng.uniform(4, 7)
    warped_times = times + instrument.vibrato_depth / vibrato_rate * np.sin(vibrato_rate * times)
    frequencies_hz = pitch_hz * instrument.frequency_ratios
    is_audible = frequencies_hz < _MAX_PARTIAL_HZ
    phases = np.outer(2 * np.pi * frequencies_hz[is_audible], warped_times).astype(np.float32)
    decays = np.exp(-np.outer(instrument.decay_rates[is_audible].astype(np.float32), times))
    note = instrument.amplitudes[is_audible].astype(np.float32) @ (np.sin(phases) * decays)
    return note * np.minimum(1, times / instrument.attack_seconds) * np.minimum(1, times[::-1] / 0.03)


def _synthesize_drum_track(length: int, samples_per_beat: float, rng: np.random.Generator) -> np.ndarray:
    """Synthesize evenly spaced hits of one drum, either a falling low tone or a noise burst."""
    times = np.arange(SAMPLE_RATE // 4) / SAMPLE_RATE
    warped_times = times + 0.02 * (1 - np.exp(-times / 0.02))
    tone = np.sin(2 * np.pi * sample_log_uniform(rng, 50, 200) * warped_times)
    white_noise = rng.standard_normal(len(times), dtype=np.float32)
    noise = effects.apply_spectral_tilt(white_noise, rng.uniform(-2, 6))
    excitation = tone if rng.random() < 0.35 else noise
    hit = excitation * np.exp(-times / sample_log_uniform(rng, 0.01, 0.1))

    hit_spacing = samples_per_beat * rng.choice([0.25, 0.5, 1, 2])
    first_start = rng.choice([0, hit_spacing / 2])
    track = np.zeros(length, dtype=np.float32)
    for start in np.arange(first_start, length, hit_spacing).astype(int):
        track[start : start + len(hit)] += hit[: length - start] * rng.uniform(0.6, 1)
    return track

"""Synthetic laughs, coughs and sighs, made from a real vowel. The training data has no recordings of them.

`vowel` is always a waveform of about 0.2 s at 16 kHz, and every `length` is in samples.
"""

import numpy as np

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.training.augmentation import effects, sounds
from voicelex.training.augmentation.sounds import create_time_axis, sample_log_uniform


def synthesize_vocal_event(vowel: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    """Synthesize bouts of laughter, coughs or sighs, separated by silence or by an audible breath."""
    synthesizers = (_synthesize_laugh, _synthesize_coughs, _synthesize_sigh)
    synthesize_bout = synthesizers[rng.choice(len(synthesizers), p=[0.72, 0.16, 0.12])]
    breath = effects.convert_to_whisper(np.resize(vowel, SAMPLE_RATE), rng)
    breath = effects.apply_spectral_tilt(breath, rng.uniform(-3, 3))

    pieces = [np.zeros(rng.integers(8_000))]
    while sum(map(len, pieces)) < length:
        bout = synthesize_bout(vowel, breath, rng)
        pieces.append(bout / effects.compute_rms(bout) * rng.uniform(0.5, 1))
        inhalation = effects.sample_excerpt(breath, int(rng.integers(2_000, 8_000)), rng)
        inhalation_gain = rng.choice([0, 0.1, 0.4]) / effects.compute_rms(inhalation)
        pieces.append(inhalation * np.hanning(len(inhalation)) * inhalation_gain)
        pieces.append(np.zeros(rng.integers(5_000)))
    return np.concatenate(pieces)[:length].astype(np.float32)


def _synthesize_laugh(vowel: np.ndarray, breath: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Synthesize 3 to 10 voiced calls at 3.5 to 7 a second, with aspiration between them.

    Unlike the syllables of speech, the calls all have the same vowel, and their pitch and level fall.
    """
    period_seconds = 1 / rng.uniform(3.5, 7)
    voiced_fraction = rng.uniform(0.3, 0.8)
    glide_octaves = rng.uniform(-0.5, 0.15)
    arch_octaves = rng.uniform(0, 0.35)
    decay = rng.uniform(0, 0.25)
    envelopes = []
    contours = []
    for call_index in range(rng.integers(3, 11)):
        times = create_time_axis(period_seconds * rng.uniform(0.8, 1.25))
        progress = (times / (voiced_fraction * times[-1])).clip(0, 1)
        arch = np.sin(np.pi * progress**0.7).clip(0)
        envelopes.append(arch * np.exp(rng.normal(-decay * call_index, 0.25)))
        offset_octaves = rng.normal(-0.25 * decay * call_index, 0.08)
        contours.append(offset_octaves + glide_octaves * progress + arch_octaves * arch)
    envelope = np.concatenate(envelopes)

    voiced = _sustain_vowel(vowel, np.concatenate(contours), rng)
    noise = effects.sample_excerpt(breath, len(envelope), rng) / effects.compute_rms(breath)
    # Aspiration is loudest just before each call.
    aspiration_envelope = rng.uniform(0, 0.4) + np.roll(envelope, -int(rng.integers(1_200)))
    return voiced * envelope + noise * aspiration_envelope * sample_log_uniform(rng, 0.03, 1)


def _synthesize_sigh(vowel: np.ndarray, breath: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Synthesize a long exhalation whose voicing fades as its pitch falls."""
    times = create_time_axis(rng.uniform(0.6, 1.6))
    progress = times / times[-1]
    voiced = _sustain_vowel(vowel, -rng.uniform(0.3, 1) * progress, rng)
    noise = effects.sample_excerpt(breath, len(times), rng) / effects.compute_rms(breath)
    voicing = rng.uniform(0, 3) * np.exp(-progress * rng.uniform(2, 6))
    return (voiced * voicing + noise) * np.sin(np.pi * progress**0.4)


def _synthesize_coughs(vowel: np.ndarray, breath: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Synthesize up to four decaying noise bursts, each voiced at its onset and at a second, weaker peak."""
    coughs = []
    for _ in range(rng.integers(1, 5)):
        times = create_time_axis(rng.uniform(0.25, 0.7))
        voiced = np.resize(effects.change_speed(vowel, rng.uniform(0.9, 1.5)), len(times))
        noise = effects.sample_excerpt(breath, len(times), rng)
        second_peak = rng.uniform(0, 0.6) * np.exp(-0.5 * ((times - rng.uniform(0.12, 0.25)) / 0.03) ** 2)
        noise_envelope = np.exp(-times / rng.uniform(0.04, 0.15))
        coughs.append(noise * noise_envelope + voiced * (second_peak + np.exp(-times / 0.02)))
    return np.concatenate(coughs)


def _sustain_vowel(vowel: np.ndarray, pitch_octaves: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the vowel at unit RMS, with a pitch that follows `pitch_octaves`, one value for each sample.

    Half the time the recorded vowel is looped at a variable speed. Otherwise only its formants are kept.
    """
    length = len(pitch_octaves)
    trimmed_length = int(rng.uniform(0.1, 0.35) * len(vowel))
    nucleus = vowel[trimmed_length:-trimmed_length]  # The edges contain the transitions to consonants.
    mirrored = np.concatenate([nucleus, nucleus[::-1]])
    if rng.random() < 0.5:
        speeds = rng.uniform(1, 1.6) * 2 ** (0.6 * pitch_octaves)
        voiced = effects.read_at_positions(mirrored, np.cumsum(speeds) % len(mirrored))
    else:
        jitter_octaves = rng.uniform(0, 0.06) * sounds.sample_random_contour(length, 120, rng)
        pitch_hz = sample_log_uniform(rng, 140, 600) * 2 ** (pitch_octaves + jitter_octaves)
        excitation = sounds.synthesize_excitation(pitch_hz, sample_log_uniform(rng, 1_200, 6_000), rng)
        voiced = effects.apply_spectral_envelope(excitation, np.resize(mirrored, length))
    return voiced / effects.compute_rms(voiced)

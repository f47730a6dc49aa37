"""Simulated room impulse responses at 16 kHz, and their clarity index."""

import numpy as np

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.training.augmentation import effects
from voicelex.training.augmentation.sounds import sample_log_uniform

_EARLY_SAMPLES = SAMPLE_RATE // 20  # 50 ms
_MAX_REFLECTION_ORDER = 45  # Higher orders take seconds per room.
_FILTER_PADDING_SAMPLES = 800


def compute_c50_db(impulse_response: np.ndarray) -> float:
    """Compute the clarity index of ISO 3382-1: C50 = 10 log10(early energy / late energy).

    The early part ends 50 ms after the direct sound, which is the sample of the largest magnitude.
    """
    energy = np.square(impulse_response, dtype=float)
    boundary = int(np.abs(impulse_response).argmax()) + _EARLY_SAMPLES
    early_energy = energy[:boundary].sum()
    late_energy = energy[boundary:].sum() + 1e-12 * energy.sum()
    return float(10 * np.log10(early_energy / late_energy))


def simulate_statistical_room(rng: np.random.Generator) -> np.ndarray:
    """Draw an impulse response made of a direct sound, six reflections and exponentially decaying noise.

    High frequencies decay faster than low frequencies.
    """
    rt60_seconds = sample_log_uniform(rng, 0.15, 2.2)
    times = np.arange(int(rt60_seconds * 0.7 * SAMPLE_RATE)) / SAMPLE_RATE
    white_noise = rng.standard_normal(len(times), dtype=np.float32)
    low_pass_noise = effects.apply_spectral_tilt(white_noise, -6) * rng.uniform(0, 2)
    fast_decay = 10 ** (-rng.uniform(3, 5) * times / rt60_seconds)
    slow_decay = 10 ** (-3 * times / rt60_seconds)
    response = white_noise * fast_decay + low_pass_noise * slow_decay

    predelay_samples = rng.integers(20, 200)
    response[:predelay_samples] = 0
    reflection_indices = rng.integers(20, 800, 6)
    response[reflection_indices] += rng.normal(0, 6, 6)

    direct_to_reverberant_db = rng.uniform(-10, 18)
    response *= 10 ** (-direct_to_reverberant_db / 20) / np.linalg.norm(response)
    response[0] = max(1, 1.01 * np.abs(response).max())
    return response.astype(np.float32)


def simulate_shoebox_room(rng: np.random.Generator) -> np.ndarray:
    """Draw the impulse response of a rectangular room, by the image-source method of pyroomacoustics.

    Room sizes range from a booth to a hall.
    """
    import pyroomacoustics

    floor_meters = sample_log_uniform(rng, 2.5, 16) * rng.uniform(0.7, 1.3, 2)
    height_meters = rng.uniform(2.3, 4.5)
    dimensions = np.append(floor_meters, height_meters)
    absorption = sample_log_uniform(rng, 0.08, 0.7)
    # The number of reflections after which the energy has fallen by 50 dB.
    reflection_order = round(np.log(1e-5) / np.log(1 - absorption))
    room = pyroomacoustics.ShoeBox(
        dimensions,
        SAMPLE_RATE,
        materials=pyroomacoustics.Material(absorption),
        max_order=min(_MAX_REFLECTION_ORDER, reflection_order),
    )

    source_position, random_position = rng.uniform(0.12, 0.88, (2, 3)) * dimensions
    microphone_offset = sample_log_uniform(rng, 0.08, 1) * (random_position - source_position)
    room.add_source(source_position)
    room.add_microphone(source_position + microphone_offset)
    room.compute_rir()
    response = room.rir[0][0].astype(np.float32)

    # Image sources all have the same sign, which gives a peak at 0 Hz that real rooms do not have.
    padded = np.pad(response, (0, _FILTER_PADDING_SAMPLES))
    filtered = effects.apply_equalizer(padded, np.array([20, 90]), np.array([-40, 0]))
    return filtered[:-_FILTER_PADDING_SAMPLES]

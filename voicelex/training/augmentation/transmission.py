"""Damage from transmission and resynthesis: packet loss, dropouts, noise gates, Griffin-Lim and codecs.

These are separate from `Augmenter.degrade_audio`, which also sets the penalties of the heads' fit. Only the
encoder's training applies them. Every effect maps a float32 waveform at 16 kHz to one of the same length.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import ndimage, signal

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.training.augmentation import effects
from voicelex.training.augmentation.augmenter import DegradedAudio
from voicelex.training.augmentation.sounds import sample_log_uniform

PACKET_SAMPLES = SAMPLE_RATE // 50  # 20 ms
_CONCEALMENT_GAIN = 0.6  # The attenuation of each successive repetition of a packet.
_MIN_NARROWBAND_HZ = 3_400  # At low bit rates, Opus may code only the telephone band.
_MAX_NARROWBAND_HZ = 4_000
# FFmpeg's name and the bit rate in kbit/s: two CELP codecs.
_NARROWBAND_CODECS = (("g723_1", 6.3), ("real_144", 8))


def apply_transmission_damage(audio: DegradedAudio, rng: np.random.Generator) -> DegradedAudio:
    """Apply concealed packet loss, Griffin-Lim or a low-rate codec, with a random severity."""
    samples = effects.normalize_for_codec(audio.samples)
    min_bandwidth_hz, max_bandwidth_hz = audio.bandwidth_bounds_hz
    match rng.choice(["packet_loss", "griffin_lim", "opus", "narrowband"], p=[0.15, 0.2, 0.4, 0.25]):
        case "packet_loss":
            return replace(audio, samples=simulate_packet_loss(samples, rng.uniform(0.02, 0.2), rng))
        case "griffin_lim":
            return replace(audio, samples=resynthesize_phase(samples, int(rng.integers(2, 11)), rng))
        case "opus":
            samples = effects.apply_opus_codec(samples, rng.triangular(5, 6, 13), complexity=2)
        case _:
            codec, bitrate_kbps = _NARROWBAND_CODECS[rng.integers(len(_NARROWBAND_CODECS))]
            samples = effects.apply_narrowband_codec(samples, codec, bitrate_kbps)
            max_bandwidth_hz = min(max_bandwidth_hz, _MAX_NARROWBAND_HZ)
    bounds_hz = (min(min_bandwidth_hz, _MIN_NARROWBAND_HZ), max_bandwidth_hz)
    return replace(audio, samples=samples, bandwidth_bounds_hz=bounds_hz)


def apply_random_dropouts(audio: DegradedAudio, rng: np.random.Generator) -> DegradedAudio:
    """Silence gaps of 10 to 200 ms, at regular or random times, and record them in `dropout_mask`."""
    length = len(audio.samples)
    dropout_seconds = sample_log_uniform(rng, 0.01, 0.2)
    period_seconds = dropout_seconds + sample_log_uniform(rng, 0.1, 1.5)
    if rng.random() < 0.3:
        dropout_mask = create_periodic_mask(length, dropout_seconds, period_seconds, rng)
    else:
        dropout_mask = np.zeros(length, bool)
        for start in rng.integers(length, size=math.ceil(length / SAMPLE_RATE / period_seconds)):
            dropout_mask[start : start + int(dropout_seconds * rng.uniform(0.5, 1.5) * SAMPLE_RATE)] = True
    samples = _silence_samples(audio.samples, dropout_mask, rng)
    if rng.random() < 0.2:  # A later encoding blurs the edges of the gaps.
        samples = effects.apply_opus_codec(effects.normalize_for_codec(samples), 24, complexity=0)
    return replace(audio, samples=samples, dropout_mask=dropout_mask)


def apply_noise_gate(audio: DegradedAudio, rng: np.random.Generator) -> DegradedAudio:
    """Silence the blocks whose level is far below the speech's. Such silence is not a dropout."""
    block_length = int(rng.choice([80, 160, 320, 512]))
    block_starts = np.arange(0, len(audio.samples), block_length)
    block_power = np.add.reduceat(np.square(audio.samples), block_starts)
    threshold = np.percentile(block_power, 95) * 10 ** (rng.uniform(-42, -17) / 10)
    is_open = ndimage.maximum_filter1d(block_power > threshold, rng.choice([1, 1, 3, 5]))
    is_closed = np.repeat(~is_open, block_length)[: len(audio.samples)]
    return replace(audio, samples=_silence_samples(audio.samples, is_closed, rng), is_gated=True)


def simulate_packet_loss(samples: np.ndarray, probability: float, rng: np.random.Generator) -> np.ndarray:
    """Lose each packet but the first with `probability`, and conceal it by repeating the previous one."""
    concealed = samples.copy()
    for start in range(PACKET_SAMPLES, len(samples) - PACKET_SAMPLES + 1, PACKET_SAMPLES):
        if rng.random() < probability:
            previous_packet = concealed[start - PACKET_SAMPLES : start]
            concealed[start : start + PACKET_SAMPLES] = _CONCEALMENT_GAIN * previous_packet
    return concealed


def create_periodic_mask(
    length: int, dropout_seconds: float, period_seconds: float, rng: np.random.Generator
) -> np.ndarray:
    """Mark `dropout_seconds` of every `period_seconds` among `length` samples, from a random offset."""
    period_samples = round(period_seconds * SAMPLE_RATE)
    offsets = (np.arange(length) + rng.integers(period_samples)) % period_samples
    return offsets < dropout_seconds * SAMPLE_RATE


def resynthesize_phase(samples: np.ndarray, iteration_count: int, rng: np.random.Generator) -> np.ndarray:
    """Discard the phase, and reconstruct it from the STFT's magnitudes (Griffin and Lim, 1984).

    Starting from noise, each iteration computes x = ISTFT(|STFT(samples)| STFT(x) / |STFT(x)|).
    """
    stft_options = {"nperseg": 512, "noverlap": 384}
    _, _, original_stft = signal.stft(samples, **stft_options)
    magnitudes = np.abs(original_stft)
    estimate = rng.standard_normal(len(samples), dtype=np.float32)
    for _ in range(iteration_count):
        _, _, estimate_stft = signal.stft(estimate[: len(samples)], **stft_options)
        phases = estimate_stft / (np.abs(estimate_stft) + 1e-12)
        _, estimate = signal.istft(magnitudes * phases, **stft_options)
    return estimate[: len(samples)]


def _silence_samples(samples: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Zero or strongly attenuate the samples where `mask` is true, abruptly or with a fade of up to 5 ms."""
    residual_gain = rng.choice([0, 0, 0, 0.003, 0.02])
    gains = np.where(mask, residual_gain, 1).astype(np.float32)
    return samples * ndimage.uniform_filter1d(gains, rng.choice([1, 1, 16, 80]))

"""Random degradation of clean audio, with the ground truth of every degradation applied."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.training.augmentation import effects, sounds
from voicelex.training.augmentation.music import synthesize_music
from voicelex.training.augmentation.rooms import compute_c50_db, simulate_statistical_room

_SYNTHETIC_SOUND_LENGTH = 3 * SAMPLE_RATE

_REVERB_PROBABILITY = 0.42
_NOISE_PROBABILITY = 0.6
_BAND_LIMIT_PROBABILITY = 0.27
_CLIPPING_PROBABILITY = 0.08
_CODEC_PROBABILITY = 0.16


class RecordedSounds(NamedTuple):
    """Waveforms at 16 kHz that an `Augmenter` uses in addition to its synthetic sounds."""

    noises: Sequence[np.ndarray]
    events: Sequence[np.ndarray]  # Such as barks and sneezes.
    music: Sequence[np.ndarray]
    babble: Sequence[np.ndarray]  # May contain voices, so it is never used as an example of non-speech.
    impulse_responses: Sequence[np.ndarray]


@dataclass(frozen=True)
class DegradedAudio:
    """A degraded waveform and the ground truth of its degradations.

    Attributes:
        samples: The waveform, of shape (samples,).
        noise: The added noise, divided by the RMS of the signal that it was added to.
        clipping_mask: Whether each sample was clipped.
        dropout_mask: Whether each sample was lost in a dropout.
        c50_db: The clarity index of the applied impulse response, or infinity if there was none.
        bandwidth_bounds_hz: Lower and upper bounds on the bandwidth. Not every filter has a sharp cutoff.
        has_music: Whether the added noise is music.
        is_gated: Whether a noise gate has silenced the pauses, which raises the SNR by an unknown amount.
    """

    samples: np.ndarray
    noise: np.ndarray
    clipping_mask: np.ndarray
    dropout_mask: np.ndarray
    c50_db: float = np.inf
    bandwidth_bounds_hz: tuple[float, float] = (np.inf, np.inf)
    has_music: bool = False
    is_gated: bool = False

    @classmethod
    def from_clean(cls, samples: np.ndarray) -> DegradedAudio:
        """Wrap a waveform to which no degradation has been applied."""
        empty_mask = np.zeros(len(samples), bool)
        return cls(samples, noise=np.zeros_like(samples), clipping_mask=empty_mask, dropout_mask=empty_mask)


class _SoundBank(NamedTuple):
    """Sounds of one kind, and the probabilities of selecting this bank."""

    waveforms: Sequence[np.ndarray]
    background_probability: float  # For a sound that is mixed with speech.
    non_speech_probability: float  # For a sound that is used without speech.
    is_music: bool = False


@lru_cache(maxsize=1)
def _synthesize_sounds(variety: int) -> tuple[Sequence[np.ndarray], ...]:
    """Return noises, events, music and impulse responses. Synthesis takes seconds, so it is cached."""
    rng = np.random.default_rng(0)
    length = _SYNTHETIC_SOUND_LENGTH
    return (
        [sounds.synthesize_stationary_noise(length, rng) for _ in range(20 * variety)],
        [sounds.synthesize_non_speech(length, rng) for _ in range(100 * variety)],
        [synthesize_music(length, rng) for _ in range(100 * variety)],
        [simulate_statistical_room(rng) for _ in range(40 * variety)],
    )


class Augmenter:
    """Applies random reverberation, noise, music, band limits, clipping and codecs to speech.

    Args:
        recordings: Recorded sounds and impulse responses. By default only synthetic ones are used.
        variety: A multiplier for the number of synthetic sounds and impulse responses.
    """

    def __init__(self, recordings: RecordedSounds | None = None, *, variety: int = 1) -> None:
        noises, events, music, impulse_responses = _synthesize_sounds(variety)
        if recordings is None:
            recordings = RecordedSounds(
                noises=noises, events=events, music=music, babble=noises, impulse_responses=[]
            )

        self._impulse_responses = [*impulse_responses, *recordings.impulse_responses]
        self._banks = [
            _SoundBank(noises, 0.27, 0.04),
            _SoundBank(recordings.noises, 0.22, 0.1),
            _SoundBank(recordings.babble, 0.12, 0),
            _SoundBank(events, 0.05, 0.3),
            _SoundBank(recordings.events, 0.08, 0.36),
            _SoundBank(music, 0.19, 0.15, is_music=True),
            _SoundBank(recordings.music, 0.07, 0.05, is_music=True),
        ]

    def sample_non_speech(self, length: int, rng: np.random.Generator) -> np.ndarray:
        """Draw `length` samples of a sound that contains no speech."""
        probabilities = [bank.non_speech_probability for bank in self._banks]
        bank = self._banks[rng.choice(len(self._banks), p=probabilities)]
        return _sample_sound(bank, length, rng)

    def sample_impulse_response(self, rng: np.random.Generator) -> np.ndarray:
        """Draw the impulse response of a recorded or simulated room."""
        return self._impulse_responses[int(rng.integers(len(self._impulse_responses)))]

    def degrade_audio(
        self, samples: np.ndarray, rng: np.random.Generator, *, with_music: bool = False
    ) -> DegradedAudio:
        """Apply a random subset of the degradations to a 16 kHz waveform, preserving its length.

        With `with_music`, a background sound is always added, and it is music.
        """
        audio = DegradedAudio.from_clean(samples)
        if rng.random() < _REVERB_PROBABILITY:
            audio = self._apply_random_reverb(audio, rng)
        if with_music:
            audio = _add_random_noise(audio, [bank for bank in self._banks if bank.is_music], rng)
        elif rng.random() < _NOISE_PROBABILITY:
            audio = _add_random_noise(audio, self._banks, rng)
        if rng.random() < _BAND_LIMIT_PROBABILITY:
            audio = _apply_random_band_limit(audio, rng)
        if rng.random() < _CLIPPING_PROBABILITY:
            audio = _apply_random_clipping(audio, rng)
        if rng.random() < _CODEC_PROBABILITY:
            audio = _apply_random_codec(audio, rng)
        return audio

    def _apply_random_reverb(self, audio: DegradedAudio, rng: np.random.Generator) -> DegradedAudio:
        impulse_response = self.sample_impulse_response(rng)
        samples = effects.apply_reverb(audio.samples, impulse_response)
        return replace(audio, samples=samples, c50_db=compute_c50_db(impulse_response))


def _add_random_noise(
    audio: DegradedAudio, banks: Sequence[_SoundBank], rng: np.random.Generator
) -> DegradedAudio:
    weights = np.array([bank.background_probability for bank in banks])
    bank = banks[rng.choice(len(banks), p=weights / weights.sum())]
    noise = _sample_sound(bank, len(audio.samples), rng)
    snr_db = rng.triangular(0, 16, 27) if bank.is_music else rng.triangular(-4, 6, 48)
    noise = noise * np.float32(10 ** (-snr_db / 20) / effects.compute_rms(noise))
    samples = audio.samples + noise * np.float32(effects.compute_rms(audio.samples))
    return replace(audio, samples=samples, noise=noise, has_music=bank.is_music)


def _sample_sound(bank: _SoundBank, length: int, rng: np.random.Generator) -> np.ndarray:
    """Draw an excerpt of a sound in `bank`, usually at a random speed and with random equalization."""
    speed = 2 ** rng.normal(0, 0.25)
    waveform = bank.waveforms[int(rng.integers(len(bank.waveforms)))]
    # Many recordings of events are mostly silence, so use the louder of two excerpts.
    candidates = [effects.sample_excerpt(waveform, int(length * speed) + 9, rng) for _ in range(2)]
    excerpt = max(candidates, key=effects.compute_rms)
    if rng.random() < 0.6:
        excerpt = sounds.apply_random_equalizer(effects.change_speed(excerpt, speed), 4, rng)
    return np.resize(excerpt, length)


def _apply_random_band_limit(audio: DegradedAudio, rng: np.random.Generator) -> DegradedAudio:
    """Apply a telephone channel, a lower sample rate or a band-pass filter."""
    selector = rng.random()
    if selector < 0.35:
        samples = effects.apply_telephone_band(audio.samples)
        return replace(audio, samples=samples, bandwidth_bounds_hz=(3_400, 3_800))
    if selector < 0.55:
        sample_rate = int(rng.choice([8_000, 8_000, 11_025, 12_000]))
        samples = effects.resample_round_trip(audio.samples, sample_rate)
        return replace(audio, samples=samples, bandwidth_bounds_hz=(0.47 * sample_rate, 0.5 * sample_rate))

    low_hz = rng.uniform(20, 400)
    high_hz = sounds.sample_log_uniform(rng, 2_500, 7_400)
    transition_ratio = rng.uniform(1.04, 1.9)
    attenuation_db = rng.uniform(45, 80)
    edges_hz = np.array([low_hz / 3, low_hz, high_hz, high_hz * transition_ratio])
    samples = effects.apply_equalizer(audio.samples, edges_hz, np.array([-30, 0, 0, -attenuation_db]))
    return replace(audio, samples=samples, bandwidth_bounds_hz=(high_hz, high_hz * transition_ratio**0.4))


def _apply_random_clipping(audio: DegradedAudio, rng: np.random.Generator) -> DegradedAudio:
    percent = sounds.sample_log_uniform(rng, 0.1, 25)
    sample_rate = SAMPLE_RATE * int(rng.choice([1, 3]))
    samples, clipping_mask = effects.apply_clipping(audio.samples, percent, sample_rate=sample_rate)
    # Clipping adds harmonics, so an upper bound on the bandwidth no longer applies.
    min_bandwidth_hz, _ = audio.bandwidth_bounds_hz
    return replace(
        audio, samples=samples, clipping_mask=clipping_mask, bandwidth_bounds_hz=(min_bandwidth_hz, np.inf)
    )


def _apply_random_codec(audio: DegradedAudio, rng: np.random.Generator) -> DegradedAudio:
    """Encode and decode with Opus, MP3 or Vorbis."""
    samples = effects.normalize_for_codec(audio.samples)
    if rng.random() < 0.7:
        complexity = int(rng.choice([0, 2, 10], p=[0.6, 0.32, 0.08]))
        bitrate_kbps = rng.uniform(12, 24)
        return replace(audio, samples=effects.apply_opus_codec(samples, bitrate_kbps, complexity=complexity))

    codec = str(rng.choice(["mp3", "vorbis"]))
    samples = effects.apply_codec(samples, codec, rng.uniform(0.75, 0.96))
    min_bandwidth_hz, max_bandwidth_hz = audio.bandwidth_bounds_hz
    bounds_hz = (min(min_bandwidth_hz, 4_000), max_bandwidth_hz)
    return replace(audio, samples=samples, bandwidth_bounds_hz=bounds_hz)

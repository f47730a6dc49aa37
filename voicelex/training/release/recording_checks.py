"""Validation of the recording axes against known degradations, made from sounds that training excludes."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from voicelex.audio.constants import HOP_LENGTH, SAMPLE_RATE
from voicelex.audio.windows import load_samples
from voicelex.datasets.bundle import load_noise_recordings
from voicelex.datasets.labels import Dataset
from voicelex.encoders.features import ClipFeatures
from voicelex.evaluation.clip_scores import create_scorer
from voicelex.evaluation.metrics import compute_correlations
from voicelex.heads.base import Head
from voicelex.heads.outputs import ValidationResult
from voicelex.runtime.pipeline import EncoderPipeline
from voicelex.training.augmentation import effects
from voicelex.training.augmentation.rooms import compute_c50_db, simulate_shoebox_room
from voicelex.training.augmentation.sounds import sample_log_uniform
from voicelex.training.augmentation.transmission import create_periodic_mask

# Takes a waveform, and returns the degraded waveform and the true value of the measure that it changed.
type DegradationFunction = Callable[[np.ndarray], tuple[np.ndarray, float]]

_MAX_TEST_C50_DB = 30
_DROPOUT_SECONDS = 0.06
_DIRECT_SOUND_SAMPLES = 40  # after the peak of an impulse response


class DegradationSampler:
    """Random degradations from the data bundle's held-out sounds. Each method is a `DegradationFunction`."""

    def __init__(self, data_directory: Path) -> None:
        self._rng = np.random.default_rng(1)  # the rooms for training come from another seed
        ambient_noises = load_noise_recordings(data_directory, "noise", held_out=True)
        sound_events = load_noise_recordings(data_directory, "sounds", held_out=True)
        # Each group is equally likely, however many recordings it has.
        self._noise_groups = [[recording] for recording in ambient_noises.values()]
        for category in ("rain", "chainsaw"):
            self._noise_groups.append(
                [recording for name, recording in sound_events.items() if name.startswith(category)]
            )
        self._music = list(load_noise_recordings(data_directory, "music", held_out=True).values())
        self._impulse_responses = list(load_noise_recordings(data_directory, "rooms", held_out=True).values())

    def add_noise(self, samples: np.ndarray) -> tuple[np.ndarray, float]:
        """Add noise, and return its SNR of 0 to 30 dB relative to the frames with active speech."""
        snr_db = self._rng.uniform(0, 30)
        noise = self._sample_excerpt(self._sample_item(self._noise_groups), len(samples))
        frame_count = len(samples) // HOP_LENGTH
        frame_powers = samples[: frame_count * HOP_LENGTH].reshape(-1, HOP_LENGTH).var(axis=1)
        active_power = frame_powers[frame_powers > np.percentile(frame_powers, 95) / 1_000].mean()
        full_clip_snr_db = snr_db - 10 * np.log10(active_power / frame_powers.mean())
        return effects.add_noise(samples, noise, full_clip_snr_db), snr_db

    def add_reverberation(self, samples: np.ndarray) -> tuple[np.ndarray, float]:
        """Apply a simulated room, or a recorded one with its direct sound rescaled, and return its C50."""
        while True:
            response = self._sample_item(self._impulse_responses).copy()
            direct_sound_end = int(np.abs(response).argmax()) + _DIRECT_SOUND_SAMPLES
            response[:direct_sound_end] *= sample_log_uniform(self._rng, 0.5, 12)
            if self._rng.random() >= 0.3:
                response = simulate_shoebox_room(self._rng)
            c50_db = compute_c50_db(response)
            if c50_db < _MAX_TEST_C50_DB:
                return effects.apply_reverb(samples, response), c50_db

    def apply_telephone_channel(self, samples: np.ndarray) -> tuple[np.ndarray, float]:
        """Apply the telephone band with probability 0.5, and return 1 if it was applied and 0 if not."""
        if self._rng.random() < 0.5:
            return effects.apply_telephone_band(samples), 1
        return samples, 0

    def apply_clipping(self, samples: np.ndarray) -> tuple[np.ndarray, float]:
        """Clip 0.3 to 20% of the samples with probability 0.5, and return the percentage."""
        clipped_percent = sample_log_uniform(self._rng, 0.3, 20)
        if self._rng.random() >= 0.5:
            clipped_percent = 0.0
        clipped_samples, _ = effects.apply_clipping(samples, clipped_percent)
        return clipped_samples, clipped_percent

    def add_music(self, samples: np.ndarray) -> tuple[np.ndarray, float]:
        """Add music or noise, equally often, 5 to 20 dB under the speech, and return whether it was music."""
        is_music = self._rng.random() < 0.5
        recordings = self._music if is_music else self._sample_item(self._noise_groups)
        background = self._sample_excerpt(recordings, len(samples))
        return effects.add_noise(samples, background, self._rng.uniform(5, 20)), is_music

    def add_dropouts(self, samples: np.ndarray) -> tuple[np.ndarray, float]:
        """Zero 2 to 25% of the samples, in gaps of 60 ms, with probability 0.5, and return the percentage."""
        if self._rng.random() >= 0.5:
            return samples, 0
        percent = sample_log_uniform(self._rng, 2, 25)
        mask = create_periodic_mask(
            len(samples), _DROPOUT_SECONDS, 100 * _DROPOUT_SECONDS / percent, self._rng
        )
        return samples * ~mask, percent

    def _sample_item[Item](self, items: Sequence[Item]) -> Item:
        return items[int(self._rng.integers(len(items)))]

    def _sample_excerpt(self, recordings: Sequence[np.ndarray], sample_count: int) -> np.ndarray:
        return effects.sample_excerpt(self._sample_item(recordings), sample_count, self._rng)


class DegradedClips(NamedTuple):
    """Degraded waveforms, their features, and the (clips,) true values of the degradation."""

    waveforms: list[np.ndarray]
    features: list[ClipFeatures]
    targets: np.ndarray


def load_clean_clips(dataset: Dataset) -> list[np.ndarray]:
    """Load the restored LibriTTS-R clips, the only ones clean enough for a degradation to be the label."""
    paths = [path for speaker in dataset.speakers for path in speaker.clips]
    return [load_samples(path) for path in paths if "libritts-r" in Path(path).parts]


def encode_degraded_clips(
    pipeline: EncoderPipeline, degradation: DegradationFunction, clips: Sequence[np.ndarray]
) -> DegradedClips:
    """Degrade and encode each waveform in `clips`, and omit those that the pipeline rejects."""
    degraded = [degradation(samples) for samples in clips]
    results = pipeline.encode_clips([waveform for waveform, _ in degraded], sample_rate=SAMPLE_RATE)
    waveforms = []
    features = []
    targets = []
    for (waveform, target), result in zip(degraded, results, strict=True):
        if isinstance(result, ClipFeatures):
            waveforms.append(waveform)
            features.append(result)
            targets.append(target)
    return DegradedClips(waveforms, features, np.array(targets, dtype=float))


def compute_recording_validations(
    pipeline: EncoderPipeline, head: Head, held_out: Dataset, data_directory: Path
) -> dict[str, ValidationResult]:
    """Correlate each recording axis's scores with a known degradation of the `held_out` speakers' clips."""
    sampler = DegradationSampler(data_directory)
    clips = load_clean_clips(held_out)
    degradations = {
        "snr": (sampler.add_noise, "added noise"),
        "c50": (sampler.add_reverberation, "simulated rooms"),
        "narrowband": (sampler.apply_telephone_channel, "a simulated telephone"),
        "clipping": (sampler.apply_clipping, "added clipping"),
        "music": (sampler.add_music, "added music"),
    }
    if pipeline.encoder.measures_quality:
        degradations["dropouts"] = (sampler.add_dropouts, "added dropouts")
    scorer = create_scorer(head)
    validations = {}
    for axis, (degradation, label_source) in degradations.items():
        degraded = encode_degraded_clips(pipeline, degradation, clips)
        vectors = head.predict(degraded.features).vectors
        speech_seconds = np.array([features.speech_seconds for features in degraded.features])
        scores = scorer.get_vocabulary([axis]).table.compute_scores(vectors, speech_seconds)
        correlation = compute_correlations(scores, degraded.targets[:, None])[0]
        validations[axis] = ValidationResult(float(correlation), label_source)
    return validations

"""Degraded crops with their frame-level and recording-level targets, for distillation and fine-tuning."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from voicelex.audio.constants import HOP_LENGTH, MAX_BANDWIDTH_HZ, MAX_C50_DB, MAX_SNR_DB
from voicelex.datasets.ages import balance_by_decade
from voicelex.datasets.encoder_training_set import EncoderTrainingSet
from voicelex.datasets.labels import Dataset
from voicelex.training.augmentation import sounds, transmission
from voicelex.training.augmentation.augmenter import Augmenter, DegradedAudio
from voicelex.training.augmentation.vocal_events import synthesize_vocal_event
from voicelex.training.distillation import crops
from voicelex.training.distillation.crops import CROP_FRAMES, CROP_SAMPLES, Crop
from voicelex.training.distillation.targets import FrameTarget, TrainingSegment
from voicelex.training.distillation.teachers import QualityTeacher

type Example = dict[str, np.ndarray | float]  # One row of each field of `ExampleBatch`.

_INTERRUPTION_PROBABILITY = 0.12
_REAL_CALL_PROBABILITY = 0.15  # For each crop of several speakers. The others are simulated.
_SAME_CORPUS_PROBABILITY = 0.6  # Otherwise two recording channels, not two voices, could reveal an overlap.
_SEPARATE_ROOMS_PROBABILITY = 0.3
_THIRD_SPEAKER_PROBABILITY = 0.15
_VOCAL_EVENT_PROBABILITY = 0.4  # For each non-speech crop.
_VOCODER_PROBABILITY = 0.2  # For each rated example.
_CORPUS_PROBABILITIES = {
    "common-voice": 0.19,
    "common-voice-en": 0.15,
    "common-voice-2017": 0.05,
    "libritts": 0.2,
    "crema-d": 0.14,
    "voicenet-yodas": 0.11,
    "pvqd": 0.07,
    "speechocean762": 0.04,
    "harper-valley": 0.03,
    "coswara": 0.02,
}
_MAX_UNCLIPPED_PEAK = 0.9  # A recording with a higher peak may already be clipped.


class Conditions(NamedTuple):
    """The probability of each kind of change to a crop's recording conditions."""

    equalizer: float = 0.0
    degradation: float = 0.0  # `Augmenter.degrade_audio`
    music: float = 0.0  # given degradation, in addition to the augmenter's own rate
    noise_gate: float = 0.0
    dropouts: float = 0.0
    transmission: float = 0.0


CLEAN_CONDITIONS = Conditions()
TYPICAL_CONDITIONS = Conditions(
    equalizer=0.55, degradation=0.72, music=0.16, noise_gate=0.1, dropouts=0.08, transmission=0.07
)
# The rated examples have more codec damage and less noise, because codec damage is harder to rate.
_RATED_CONDITIONS = Conditions(
    equalizer=0.4, degradation=0.4, noise_gate=0.06, dropouts=0.08, transmission=0.45
)
_VOCODED_CONDITIONS = Conditions(equalizer=0.4, degradation=0.12)


class ExampleBatch(NamedTuple):
    """The network's inputs, and the targets that do not depend on the speaker or on Whisper.

    Attributes:
        samples: (rows, samples). The peak-normalized network input.
        clean_samples: (rows, samples). The same audio before any degradation.
        frame_targets: (rows, frames, len(FrameTarget)).
        noise_db: (rows, frames). The level of the added noise, relative to the speech.
        clipped_fraction: (rows, frames). The fraction of each frame's samples that were clipped.
        overlap: (rows, frames). 1 where two speakers talk at once.
        dropout_fraction: (rows, frames). The fraction of each frame's samples that were lost.
        recording_bounds: (rows, 3, 2). Lower and upper bounds on SNR (dB), C50 (dB) and bandwidth (Hz).
        has_music: (rows,). 1 if music was added.
        has_clipping_label: (rows,). 1 if `clipped_fraction` is reliable.
        min_source_snr_db: (rows,). A lower bound on the SNR before noise was added.
        codec_breathiness_db: (rows,). As in `TrainingSegment`.
        mos: (rows,). The quality teacher's mean opinion score of `samples`. NaN for an unrated row.
    """

    samples: Tensor
    clean_samples: Tensor
    frame_targets: Tensor
    noise_db: Tensor
    clipped_fraction: Tensor
    overlap: Tensor
    dropout_fraction: Tensor
    recording_bounds: Tensor
    has_music: Tensor
    has_clipping_label: Tensor
    min_source_snr_db: Tensor
    codec_breathiness_db: Tensor
    mos: Tensor

    @classmethod
    def from_examples(cls, examples: Sequence[Example]) -> Self:
        """Stack the rows of each field into a float32 tensor."""
        fields = (np.array([example[name] for example in examples], np.float32) for name in cls._fields)
        return cls(*map(torch.from_numpy, fields))

    @property
    def speech_mask(self) -> Tensor:
        """A float tensor of shape (rows, frames) that is 1 for speech and 0 elsewhere."""
        return self.frame_targets[..., FrameTarget.SPEECH]

    @property
    def single_speaker_mask(self) -> Tensor:
        """A boolean tensor of shape (rows, frames). Mixtures of speakers have only the speech target."""
        return self.frame_targets[..., FrameTarget.SYLLABLE_RATE].isfinite()

    def to(self, device: torch.device) -> Self:
        """Return a copy of the batch on `device`."""
        return type(self)(*(tensor.to(device) for tensor in self))


class ExampleSampler:
    """Draws crops of each kind and degrades them. A result depends only on the random generator passed in.

    Args:
        segments: The segments to crop.
        training_set: The speakers and labels that `segments` refer to, and at least one call.
        augmenter: The source of degradations and non-speech sounds.
    """

    def __init__(
        self, segments: Sequence[TrainingSegment], training_set: EncoderTrainingSet, augmenter: Augmenter
    ) -> None:
        self.segments = segments
        self._calls = training_set.calls
        self._augmenter = augmenter
        self._quality_teacher = QualityTeacher()
        corpus_by_speaker = np.array([speaker.corpus for speaker in training_set.dataset.speakers])
        self._corpora = corpus_by_speaker[[segment.speaker_index for segment in segments]]
        weights = _compute_sampling_weights(segments, self._corpora, training_set.dataset)
        self._cumulative_weights = np.cumsum(weights)

    def sample_indices(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw `count` segment indices, with replacement, in proportion to the sampling weights."""
        return self._cumulative_weights.searchsorted(rng.random(count) * self._cumulative_weights[-1])

    def sample_crop(self, rng: np.random.Generator, speed: float = 1.0) -> Crop:
        """Draw a crop of one speaker, and change its speed by the factor `speed`."""
        (index,) = self.sample_indices(1, rng)
        return crops.sample_crop(self.segments[index], rng, speed)

    def sample_synthetic_speaker(self, rng: np.random.Generator) -> Crop:
        """Transform a crop into a new voice, so that memorizing the training speakers is not enough."""
        if rng.random() < 0.3:
            crop = crops.shift_pitch_and_formants(self.sample_crop(rng), rng)
        else:
            crop = self.sample_crop(rng, speed=2 ** rng.triangular(-0.5, 0, 0.5))
        return crops.apply_random_resonances(crop, rng)

    def sample_multiple_speakers(self, rng: np.random.Generator) -> Crop:
        """Draw a crop of a real call, or a mixture of two or three speakers."""
        if rng.random() < _REAL_CALL_PROBABILITY:
            return crops.sample_call_crop(self._calls[int(rng.integers(len(self._calls)))], rng)
        indices = self.sample_indices(64, rng)
        if rng.random() < _SAME_CORPUS_PROBABILITY:
            # The sort is stable, so it moves the segments of the first one's corpus to the front.
            indices = indices[np.argsort(self._corpora[indices] != self._corpora[indices[0]], stable=True)]
        speaker_count = 3 if rng.random() < _THIRD_SPEAKER_PROBABILITY else 2
        speaker_crops = [crops.sample_crop(self.segments[index], rng) for index in indices[:speaker_count]]
        if rng.random() < _SEPARATE_ROOMS_PROBABILITY:
            speaker_crops = [
                crops.place_in_room(crop, self._augmenter.sample_impulse_response(rng))
                for crop in speaker_crops
            ]
        mixture = speaker_crops[0]
        for crop in speaker_crops[1:]:
            mixture = crops.mix_speakers(mixture, crop, rng)
        return mixture

    def sample_non_speech(self, rng: np.random.Generator) -> Crop:
        """Draw a crop of noise, music, another sound, or a synthetic laugh, cough or sigh."""
        if rng.random() < _VOCAL_EVENT_PROBABILITY:
            vowel = crops.extract_loudest_vowel(self.sample_crop(rng))
            samples = synthesize_vocal_event(vowel, CROP_SAMPLES, rng)
        else:
            samples = self._augmenter.sample_non_speech(CROP_SAMPLES, rng)
        frame_targets = crops.NON_SPEECH_TARGETS.expand(CROP_FRAMES, -1)
        return Crop(segment=None, samples=samples, frame_targets=frame_targets)

    def interrupt_randomly(self, crop: Crop, rng: np.random.Generator) -> Crop:
        """With probability `_INTERRUPTION_PROBABILITY`, replace a part of `crop` with non-speech."""
        if rng.random() >= _INTERRUPTION_PROBABILITY:
            return crop
        return crops.insert_non_speech(crop, self.sample_non_speech(rng).samples, rng)

    def sample_rated_example(self, rng: np.random.Generator) -> Example:
        """Draw clean, degraded or resynthesized speech, with the quality teacher's score.

        The teacher is several times slower than a training step, so the other examples are not rated.
        """
        # The less noisy of two segments leaves a wider range of quality for the damage to span.
        candidates = [self.segments[index] for index in self.sample_indices(2, rng)]
        crop = crops.sample_crop(max(candidates, key=lambda segment: segment.snr_bounds_db[0]), rng)
        if rng.random() < _VOCODER_PROBABILITY:
            example = self.create_example(crops.simulate_vocoder(crop, rng), rng, _VOCODED_CONDITIONS)
        else:
            example = self.create_example(crop, rng, _RATED_CONDITIONS)
        return example | {"mos": self._quality_teacher(np.asarray(example["samples"]))}

    def create_example(
        self, crop: Crop, rng: np.random.Generator, conditions: Conditions = TYPICAL_CONDITIONS
    ) -> Example:
        """Degrade a crop with the probabilities in `conditions`, and return it with its targets."""
        clean_samples = crop.samples
        if rng.random() < conditions.equalizer:
            clean_samples = sounds.apply_random_equalizer(clean_samples, 2.5, rng)
        audio = self._degrade_audio(clean_samples, conditions, rng)

        frame_targets = crop.frame_targets.numpy()
        speech_mask = frame_targets[:, FrameTarget.SPEECH]
        noise_power = _compute_relative_noise_power(clean_samples, audio.noise, speech_mask)
        added_snr_db = float(-10 * np.log10(noise_power.mean()))
        return {
            "samples": _normalize_peak(audio.samples),
            "clean_samples": _normalize_peak(clean_samples),
            "frame_targets": frame_targets,
            "noise_db": 10 * np.log10(noise_power),
            "clipped_fraction": audio.clipping_mask.reshape(-1, HOP_LENGTH).mean(axis=1),
            "overlap": np.broadcast_to(crop.overlap, CROP_FRAMES),
            "dropout_fraction": audio.dropout_mask.reshape(-1, HOP_LENGTH).mean(axis=1),
            "recording_bounds": _compute_recording_bounds(crop, audio, added_snr_db),
            "mos": np.nan,
            **_get_recording_labels(crop.segment, audio),
        }

    def _degrade_audio(
        self, samples: np.ndarray, conditions: Conditions, rng: np.random.Generator
    ) -> DegradedAudio:
        if rng.random() < conditions.degradation:
            audio = self._augmenter.degrade_audio(samples, rng, with_music=rng.random() < conditions.music)
        else:
            audio = DegradedAudio.from_clean(samples)
        if rng.random() < conditions.noise_gate:
            audio = transmission.apply_noise_gate(audio, rng)
        if rng.random() < conditions.dropouts:
            audio = transmission.apply_random_dropouts(audio, rng)
        if rng.random() < conditions.transmission:
            audio = transmission.apply_transmission_damage(audio, rng)
        return audio


def _compute_sampling_weights(
    segments: Sequence[TrainingSegment], corpora: np.ndarray, dataset: Dataset
) -> np.ndarray:
    """Weight the segments so that each of their `corpora` has its total in `_CORPUS_PROBABILITIES`.

    Within a corpus, a speaker's total weight is proportional to the square root of their amount of
    speech, and is higher for adults of an uncommon age.
    """
    speaker_keys = [(*speaker.key, None) for speaker in dataset.speakers]
    ages = dataset.pivot_labels(["age"], with_audio=False).get_clip_means(speaker_keys)[:, 0]
    is_adult = ages >= 20
    age_weights = np.where(is_adult, balance_by_decade(ages, is_adult.astype(float)), 1)
    age_weights = age_weights.clip(0.5, 6) ** 0.5

    speaker_indices = np.array([segment.speaker_index for segment in segments])
    speech_frames = np.array([segment.speech_mask.sum().item() for segment in segments])
    speaker_speech_frames = np.bincount(speaker_indices, speech_frames)[speaker_indices]
    weights = speech_frames / np.sqrt(speaker_speech_frames) * age_weights[speaker_indices]

    for corpus in set(corpora):
        in_corpus = corpora == corpus
        weights[in_corpus] *= _CORPUS_PROBABILITIES[corpus] / weights[in_corpus].sum()
    return weights


def _compute_relative_noise_power(
    clean_samples: np.ndarray, noise: np.ndarray, speech_mask: np.ndarray
) -> np.ndarray:
    """Return each frame's noise power divided by the mean power of the speech frames."""
    frame_power = np.square(clean_samples).reshape(-1, HOP_LENGTH).mean(axis=1) + 1e-20
    speech_power = (frame_power @ speech_mask + 1e-20) / (speech_mask.sum() + 1e-6)
    # `noise` is relative to the RMS of the whole crop, including its pauses.
    relative_speech_power = speech_power / frame_power.mean()
    return np.square(noise).reshape(-1, HOP_LENGTH).mean(axis=1) / relative_speech_power + 1e-10


def _get_recording_labels(segment: TrainingSegment | None, audio: DegradedAudio) -> dict[str, float]:
    """Return the scalar fields of one example. Without `segment`, the source's quality is unknown."""
    if segment is None:
        return {
            "has_music": audio.has_music,
            "has_clipping_label": 0,
            "min_source_snr_db": 0,
            "codec_breathiness_db": 0,
        }
    is_source_unclipped = segment.teacher_segment.peak < _MAX_UNCLIPPED_PEAK
    return {
        "has_music": audio.has_music,
        "has_clipping_label": is_source_unclipped or bool(audio.clipping_mask.any()),
        "min_source_snr_db": segment.snr_bounds_db[0],
        "codec_breathiness_db": segment.codec_breathiness_db,
    }


def _compute_recording_bounds(crop: Crop, audio: DegradedAudio, added_snr_db: float) -> np.ndarray:
    """Combine the added degradations with the source's own into (3, 2) bounds on SNR, C50 and bandwidth."""
    segment = crop.segment
    if segment is None:
        return np.tile([-np.inf, np.inf], (3, 1))

    min_source_snr_db, max_source_snr_db = segment.snr_bounds_db
    min_bandwidth_hz, max_bandwidth_hz = audio.bandwidth_bounds_hz
    source_bandwidth_hz = segment.min_bandwidth_hz * min(crop.speed, 1)
    lower = np.array(
        [
            _combine_ratios_db(added_snr_db, min_source_snr_db),
            _combine_ratios_db(audio.c50_db, segment.min_c50_db),
            min(min_bandwidth_hz, source_bandwidth_hz),
        ]
    )
    upper = np.array(
        [
            np.inf if audio.is_gated else _combine_ratios_db(added_snr_db, max_source_snr_db),
            _combine_ratios_db(audio.c50_db, np.inf),
            max_bandwidth_hz,
        ]
    )
    # Targets lie slightly above the reported maximum, so that a perfect recording saturates at it.
    maximums = np.array([MAX_SNR_DB, MAX_C50_DB, MAX_BANDWIDTH_HZ])
    lower = np.where(lower >= 0.999 * maximums, 1.03 * maximums, lower)
    upper = np.where(upper >= maximums, 1.15 * maximums, upper)
    return np.column_stack([lower, upper])


def _combine_ratios_db(first_db: float, second_db: float) -> float:
    """Combine two signal-to-interference ratios by adding the interference powers."""
    return float(-10 * np.log10(10 ** (-first_db / 10) + 10 ** (-second_db / 10) + 1e-12))


def _normalize_peak(samples: np.ndarray) -> np.ndarray:
    centered = samples - samples.mean()
    return centered / (np.abs(centered).max() + 1e-20)

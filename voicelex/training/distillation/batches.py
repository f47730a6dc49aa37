"""Training batches: degraded crops, paired with the teachers' targets for the clean crops."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from voicelex.datasets.corpora.common_voice_english import COMMON_VOICE_2017
from voicelex.datasets.encoder_training_set import EncoderTrainingSet
from voicelex.training.augmentation.augmenter import Augmenter
from voicelex.training.distillation import crops
from voicelex.training.distillation.crops import SPEED_FACTORS, Crop
from voicelex.training.distillation.examples import CLEAN_CONDITIONS, ExampleBatch, ExampleSampler
from voicelex.training.distillation.targets import TrainingSegment
from voicelex.training.distillation.teacher_probes import SPEAKER_LEVEL_TRAITS, TRAITS, DistillationTargets
from voicelex.training.distillation.teachers import SpeakerTeacher

# The number of rows of each kind in a batch, in the order in which they appear.
CLEAN_COPY_COUNT = 7  # Undegraded copies of the first real crops.
REAL_CROP_COUNT = 26
ACTOR_PAIR_COUNT = 2  # The last real crops are pairs from one actor, usually in different emotions.
SPEED_PERTURBED_COUNT = 8
SYNTHETIC_SPEAKER_COUNT = 6
SHOUT_COUNT = 5
WHISPER_COUNT = 1
HIGH_PITCH_COUNT = 1
WAILING_COUNT = 1
SINGING_COUNT = 2
OVERLAP_COUNT = 6
NON_SPEECH_COUNT = 7
RATED_COUNT = 3

# Each kind of target covers the rows before one of these indices.
REAL_ROWS_END = CLEAN_COPY_COUNT + REAL_CROP_COUNT
SPEED_PERTURBED_ROWS_END = REAL_ROWS_END + SPEED_PERTURBED_COUNT
SYNTHETIC_ROWS_END = SPEED_PERTURBED_ROWS_END + SYNTHETIC_SPEAKER_COUNT
SHOUT_ROWS_END = SYNTHETIC_ROWS_END + SHOUT_COUNT
WHISPER_ROWS_END = SHOUT_ROWS_END + WHISPER_COUNT
_UNUSUAL_VOICE_COUNT = HIGH_PITCH_COUNT + WAILING_COUNT + SINGING_COUNT
BATCH_SIZE = WHISPER_ROWS_END + _UNUSUAL_VOICE_COUNT + OVERLAP_COUNT + NON_SPEECH_COUNT + RATED_COUNT
# The rows that have a speaker class.
CLASSIFIED_ROWS = (*range(SPEED_PERTURBED_ROWS_END), *range(SYNTHETIC_ROWS_END, SHOUT_ROWS_END))

_ACTED_CORPUS = "crema-d"
_MAX_WHITENING_CROPS = 2_048


class Batch(NamedTuple):
    """The inputs and targets of one training step.

    Attributes:
        examples: The degraded audio, and its frame-level and recording-level targets.
        speaker_classes: (len(CLASSIFIED_ROWS),). Integer class indices.
        has_speaker_id: (len(CLASSIFIED_ROWS),). False if another class may be the same person.
        speaker_embeddings: (SYNTHETIC_ROWS_END, 256). The speaker teacher's centered unit vectors.
        whisper_states: (REAL_ROWS_END, chunks, TEACHER_PROJECTION_DIM).
        traits: (rows, len(TRAITS)). NaN where unknown.
    """

    examples: ExampleBatch
    speaker_classes: Tensor
    has_speaker_id: Tensor
    speaker_embeddings: Tensor
    whisper_states: Tensor
    traits: Tensor

    def to(self, device: torch.device) -> Batch:
        """Return a copy of the batch on `device`."""
        return Batch._make(field.to(device) for field in self)


class BatchSampler:
    """Draws training batches. A batch depends only on the random generator that is passed in.

    Args:
        segments: The segments to crop.
        teacher_targets: The Whisper targets of `segments`.
        training_set: The speakers and labels that `segments` refer to, and at least one call.
        augmenter: The source of degradations and non-speech sounds.

    Attributes:
        class_count: The number of speaker classes. The class of a crop is
            `len(SPEED_FACTORS) * speaker_index + speed_index`.
    """

    def __init__(
        self,
        segments: Sequence[TrainingSegment],
        teacher_targets: DistillationTargets,
        training_set: EncoderTrainingSet,
        augmenter: Augmenter,
    ) -> None:
        dataset = training_set.dataset
        self.segments = segments
        self.class_count = len(SPEED_FACTORS) * len(dataset.speakers)
        self._has_speaker_id = np.array([speaker.corpus != COMMON_VOICE_2017 for speaker in dataset.speakers])
        self._indices_by_actor: dict[int, list[int]] = defaultdict(list)
        for index, segment in enumerate(segments):
            if dataset.speakers[segment.speaker_index].corpus == _ACTED_CORPUS:
                self._indices_by_actor[segment.speaker_index].append(index)
        self._teacher_targets = teacher_targets
        self._sampler = ExampleSampler(segments, training_set, augmenter)
        self._speaker_teacher = SpeakerTeacher()
        self._embedding_mean, self._whitening_matrix = self._fit_embedding_whitening()

    def sample_batch(self, rng: np.random.Generator) -> Batch:
        """Draw one batch of `BATCH_SIZE` rows."""
        unpaired_indices = self._sampler.sample_indices(REAL_CROP_COUNT - 2 * ACTOR_PAIR_COUNT, rng)
        real_indices = np.concatenate([unpaired_indices, *self._sample_actor_pairs(rng)])
        perturbed_indices = self._sampler.sample_indices(SPEED_PERTURBED_COUNT, rng)
        shout_indices = self._sampler.sample_indices(SHOUT_COUNT, rng)
        whisper_indices = self._sampler.sample_indices(WHISPER_COUNT, rng)
        speed_indices = rng.integers(1, len(SPEED_FACTORS), SPEED_PERTURBED_COUNT)

        speaker_crops = self._sample_speaker_crops(real_indices, perturbed_indices, speed_indices, rng)
        embeddings = self._compute_speaker_embeddings(speaker_crops)
        copied_crops = speaker_crops[:CLEAN_COPY_COUNT]
        other_crops = [
            self._sampler.interrupt_randomly(crop, rng) for crop in speaker_crops[CLEAN_COPY_COUNT:]
        ]
        degraded_crops = (
            copied_crops + other_crops + self._sample_special_crops(shout_indices, whisper_indices, rng)
        )
        row_crops = copied_crops + degraded_crops
        examples = [self._sampler.create_example(crop, rng, CLEAN_CONDITIONS) for crop in copied_crops]
        examples += [self._sampler.create_example(crop, rng) for crop in degraded_crops]
        examples += [self._sampler.sample_rated_example(rng) for _ in range(RATED_COUNT)]

        # The clean copies have the same targets as the crops that they copy.
        real_indices = np.concatenate([real_indices[:CLEAN_COPY_COUNT], real_indices])
        embeddings = torch.cat([embeddings[:CLEAN_COPY_COUNT], embeddings])

        classes = self._get_base_classes([*real_indices, *perturbed_indices, *shout_indices])
        classes[REAL_ROWS_END:SPEED_PERTURBED_ROWS_END] += speed_indices
        whisper_states = [
            crops.interpolate_states(row_crops[row], self._teacher_targets.states[index])
            for row, index in enumerate(real_indices)
        ]
        return Batch(
            examples=ExampleBatch.from_examples(examples),
            speaker_classes=torch.from_numpy(classes),
            has_speaker_id=torch.from_numpy(self._has_speaker_id[classes // len(SPEED_FACTORS)]),
            speaker_embeddings=normalize(embeddings),
            whisper_states=torch.stack(whisper_states),
            traits=self._gather_traits(real_indices, np.concatenate([shout_indices, whisper_indices])),
        )

    def _fit_embedding_whitening(self) -> tuple[Tensor, Tensor]:
        """Return the mean of the speaker teacher's embeddings, and a matrix that partially whitens them.

        Without whitening, sex alone would account for most of their variance.
        """
        rng = np.random.default_rng(0)
        indices = self._sampler.sample_indices(min(_MAX_WHITENING_CROPS, 4 * len(self.segments)), rng)
        waveforms = [crops.sample_crop(self.segments[index], rng).samples for index in indices]
        embeddings = torch.cat([self._speaker_teacher(batch) for batch in np.array_split(waveforms, 32)])
        variances, directions = torch.linalg.eigh(embeddings.T.cov())
        scales = (variances + 0.1 * variances.mean()) ** 0.25
        return embeddings.mean(0), (directions / scales) @ directions.T

    def _compute_speaker_embeddings(self, speaker_crops: Sequence[Crop]) -> Tensor:
        embeddings = self._speaker_teacher(np.array([crop.samples for crop in speaker_crops]))
        return (embeddings - self._embedding_mean) @ self._whitening_matrix

    def _get_base_classes(self, segment_indices: Iterable[int]) -> np.ndarray:
        """Return the class of each segment's speaker at the original speed."""
        speaker_indices = np.array([self.segments[index].speaker_index for index in segment_indices])
        return len(SPEED_FACTORS) * speaker_indices

    def _gather_traits(self, real_indices: np.ndarray, shout_and_whisper_indices: np.ndarray) -> Tensor:
        """Give real crops all their traits, and shouts and whispers only the speaker-level traits."""
        segment_traits = self._teacher_targets.traits
        traits = torch.full((BATCH_SIZE, len(TRAITS)), torch.nan)
        traits[:REAL_ROWS_END] = segment_traits[real_indices]
        columns = slice(len(SPEAKER_LEVEL_TRAITS))
        speaker_traits = segment_traits[shout_and_whisper_indices, columns]
        traits[SYNTHETIC_ROWS_END:WHISPER_ROWS_END, columns] = speaker_traits
        return traits

    def _sample_actor_pairs(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Draw two segment indices for each of `ACTOR_PAIR_COUNT` random actors."""
        actors = rng.choice(list(self._indices_by_actor), ACTOR_PAIR_COUNT)
        return [rng.choice(self._indices_by_actor[actor], 2) for actor in actors]

    def _sample_speaker_crops(
        self,
        real_indices: np.ndarray,
        perturbed_indices: np.ndarray,
        speed_indices: np.ndarray,
        rng: np.random.Generator,
    ) -> list[Crop]:
        """Draw the crops that the speaker teacher embeds: real, speed-perturbed and synthetic speakers."""
        speaker_crops = [crops.sample_crop(self.segments[index], rng) for index in real_indices]
        for index, speed_index in zip(perturbed_indices, speed_indices, strict=True):
            speaker_crops.append(crops.sample_crop(self.segments[index], rng, SPEED_FACTORS[speed_index]))
        for _ in range(SYNTHETIC_SPEAKER_COUNT):
            speaker_crops.append(self._sampler.sample_synthetic_speaker(rng))
        return speaker_crops

    def _sample_special_crops(
        self, shout_indices: np.ndarray, whisper_indices: np.ndarray, rng: np.random.Generator
    ) -> list[Crop]:
        """Draw the shouted, whispered, high-pitched, wailed, sung, overlapped and non-speech crops."""
        special_crops = []
        for index in shout_indices:
            special_crops.append(crops.simulate_shout(crops.sample_crop(self.segments[index], rng), rng))
        for index in whisper_indices:
            special_crops.append(crops.simulate_whisper(crops.sample_crop(self.segments[index], rng), rng))
        for _ in range(HIGH_PITCH_COUNT):
            special_crops.append(crops.simulate_high_pitch(self._sampler.sample_crop(rng), rng))
        for _ in range(WAILING_COUNT):
            special_crops.append(crops.simulate_wailing(self._sampler.sample_crop(rng), rng))
        for _ in range(SINGING_COUNT):
            special_crops.append(crops.simulate_singing(self._sampler.sample_crop(rng), rng))
        for _ in range(OVERLAP_COUNT):
            special_crops.append(self._sampler.sample_multiple_speakers(rng))
        for _ in range(NON_SPEECH_COUNT):
            special_crops.append(self._sampler.sample_non_speech(rng))
        return special_crops

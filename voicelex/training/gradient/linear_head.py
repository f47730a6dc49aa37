"""Gradient descent on a linear layer over speaker embeddings and, optionally, on the encoder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.source import to_clip
from voicelex.audio.windows import read_samples
from voicelex.datasets.labels import Dataset, LabeledSpeaker
from voicelex.encoders.features import stack_embeddings
from voicelex.encoders.trainable import TrainableEncoder
from voicelex.training.gradient.execution import ExecutionContext, ScaledOptimizer
from voicelex.training.gradient.loop import Schedule, run_training_loop

CROP_SECONDS = 3
_VALIDATION_EXAMPLES_PER_SPEAKER = 4
_MAX_VALIDATION_EXAMPLES = 256


class Objective(Protocol):
    """A loss on the outputs of the linear layer."""

    def compute_initial_bias(self, ratings: np.ndarray) -> np.ndarray:
        """Return the best constant (outputs,) prediction for (speakers, words) mean ratings."""
        ...

    def compute_loss(self, outputs: Tensor, ratings: Tensor) -> Tensor:
        """Return the scalar loss for (batch, outputs) predictions and (batch, words) ratings."""
        ...


@dataclass(frozen=True)
class RegressionObjective:
    """Mean squared error on the ratings. It trains an encoder for the closed-form default head."""

    def compute_initial_bias(self, ratings: np.ndarray) -> np.ndarray:
        """Return each word's mean rating, or 0 if it has none."""
        return np.ma.masked_invalid(ratings).mean(axis=0).filled(0)

    def compute_loss(self, outputs: Tensor, ratings: Tensor) -> Tensor:
        """Return the mean squared error, to which a missing rating contributes 0."""
        errors = (outputs - ratings.nan_to_num()) * ratings.isfinite()
        return errors.square().mean()


class RatedClips(NamedTuple):
    """The clips of one speaker that have at least one rating.

    Attributes:
        speaker: The speaker.
        clip_indices: Indices into `speaker.clips`.
        ratings: Mean ratings of shape (clips, words), with NaN for a missing rating.
    """

    speaker: LabeledSpeaker
    clip_indices: list[int]
    ratings: np.ndarray


def collect_rated_clips(dataset: Dataset) -> list[RatedClips]:
    """Return the rated clips of each speaker who has any. A speaker-level rating applies to every clip."""
    label_matrix = dataset.pivot_word_labels()
    ratings_by_key = dict(zip(label_matrix.label_keys, label_matrix.means, strict=True))
    missing_ratings = np.full(len(dataset.words), np.nan)
    rated_clips = []
    for speaker in dataset.speakers:
        speaker_ratings = ratings_by_key.get((*speaker.key, None), missing_ratings)
        clip_indices = []
        rows = []
        for clip_index in speaker.clip_features:
            clip_ratings = ratings_by_key.get((*speaker.key, clip_index), missing_ratings)
            ratings = np.fmax(speaker_ratings, clip_ratings)  # takes whichever is not NaN
            if np.isfinite(ratings).any():
                clip_indices.append(clip_index)
                rows.append(ratings)
        if clip_indices:
            rated_clips.append(RatedClips(speaker, clip_indices, np.array(rows)))
    return rated_clips


def compute_mean_ratings(rated_clips: Sequence[RatedClips]) -> np.ndarray:
    """Return the (speakers, words) means over each speaker's clips, with NaN where all are missing."""
    return np.array(
        [np.ma.masked_invalid(clips.ratings).mean(axis=0).filled(np.nan) for clips in rated_clips]
    )


def stack_speaker_embeddings(rated_clips: Sequence[RatedClips]) -> np.ndarray:
    """Return the (speakers, embedding_dim) embeddings of each speaker's merged clips."""
    return stack_embeddings(clips.speaker.merged_features for clips in rated_clips)


def train_linear_layer(
    objective: Objective,
    training: Dataset,
    validation: Dataset,
    schedule: Schedule,
    execution: ExecutionContext,
    *,
    encoder: TrainableEncoder | None = None,
    state_directory: Path | None = None,
) -> np.ndarray:
    """Train a linear layer on speaker embeddings.

    Args:
        objective: The loss.
        training: The encoded speakers to train on.
        validation: The encoded speakers that select the best step.
        schedule: The step count, learning rate and early stopping settings.
        execution: The device, precision and processes.
        encoder: If given, it is trained in place on random crops. Otherwise the datasets' embeddings are
            the inputs.
        state_directory: If given, the run saves its state there, and resumes from it.

    Returns:
        The (outputs, embedding_dim + 1) weights and bias with the lowest validation loss.
    """
    task = _LinearLayerTask(
        objective=objective,
        training_clips=collect_rated_clips(training),
        validation_clips=collect_rated_clips(validation),
        schedule=schedule,
        execution=execution,
        encoder=encoder,
    )
    run_training_loop(task, schedule, state_directory, is_main_process=execution.is_main_process)
    return task.module.eval().requires_grad_(False).to_affine_matrix()


class _LinearModel(nn.Module):
    """An optional encoder, a fixed centering and scaling of the embedding, and a linear layer."""

    centre: Tensor  # this spelling is a key in the state.pt of unfinished runs
    scale: Tensor

    def __init__(
        self, encoder: TrainableEncoder | None, embeddings: np.ndarray, initial_bias: np.ndarray
    ) -> None:
        super().__init__()
        self.encoder = encoder
        if encoder is not None:
            center = np.zeros(encoder.embedding_dim)
            scale = np.full(encoder.embedding_dim, encoder.embedding_dim**0.5 / 4)
        else:
            # Adam updates all weights at a similar rate, so low-variance dimensions would overfit.
            center = embeddings.mean(axis=0)
            variances = embeddings.var(axis=0)
            scale = variances / (variances.mean() + 1e-12)
        self.register_buffer("centre", torch.tensor(center, dtype=torch.float32))
        self.register_buffer("scale", torch.tensor(scale, dtype=torch.float32))
        self.weight = nn.Parameter(0.01 * torch.randn(len(initial_bias), len(center)))
        self.bias = nn.Parameter(torch.tensor(initial_bias, dtype=torch.float32))

    def forward(self, inputs: Tensor) -> Tensor:
        """Map (batch, samples) waveforms, or embeddings if there is no encoder, to float32 outputs."""
        embeddings = inputs
        if self.encoder is not None:
            embeddings = nn.functional.normalize(self.encoder(inputs).float())
        with torch.autocast(inputs.device.type, enabled=False):
            return nn.functional.linear((embeddings - self.centre) * self.scale, self.weight, self.bias)

    def to_affine_matrix(self) -> np.ndarray:
        """Return the (outputs, embedding_dim + 1) layer, with the centering and scaling folded in."""
        weight = self.weight * self.scale
        bias = self.bias - weight @ self.centre
        return torch.column_stack([weight, bias]).numpy(force=True)


class _LinearLayerTask:
    """The `TrainingTask` that trains a `_LinearModel` on randomly sampled speakers."""

    def __init__(
        self,
        *,
        objective: Objective,
        training_clips: Sequence[RatedClips],
        validation_clips: Sequence[RatedClips],
        schedule: Schedule,
        execution: ExecutionContext,
        encoder: TrainableEncoder | None,
    ) -> None:
        self._objective = objective
        self._training_clips = training_clips
        self._validation_clips = validation_clips
        self._schedule = schedule
        self._execution = execution
        self._reads_audio = encoder is not None

        initial_bias = objective.compute_initial_bias(compute_mean_ratings(training_clips))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(schedule.seed)
            model = _LinearModel(encoder, stack_speaker_embeddings(training_clips), initial_bias)
        self.module = model.requires_grad_(True).to(execution.device)
        self._distributed_module = execution.distribute_module(self.module)

        scaler = torch.amp.GradScaler(execution.device.type, enabled=execution.mixed_precision == "fp16")
        self._optimizer = ScaledOptimizer(torch.optim.AdamW(model.parameters(), weight_decay=0.01), scaler)
        self.optimizers = [self._optimizer]
        self.extra_stateful_objects = [scaler] if scaler.is_enabled() else []

    def compute_gradients(self, step: int) -> dict[str, float]:
        rng = np.random.default_rng([self._schedule.seed, step, self._execution.process_index])
        speaker_indices = rng.integers(len(self._training_clips), size=self._schedule.batch_size)
        batch = [self._training_clips[index] for index in speaker_indices]
        loss = self._compute_batch_loss(self._distributed_module.train(), batch, rng)
        self._optimizer.backpropagate_loss(loss)
        return {"training_loss": loss.item()}

    @torch.no_grad()
    def compute_validation_loss(self) -> float:
        rng = np.random.default_rng(self._schedule.seed)  # the same examples at every validation
        batch_size = self._schedule.batch_size
        repeated_clips = list(self._validation_clips) * _VALIDATION_EXAMPLES_PER_SPEAKER
        examples = repeated_clips[:_MAX_VALIDATION_EXAMPLES]
        loss_sums = []
        for start in range(0, len(examples), batch_size):
            batch = examples[start : start + batch_size]
            loss_sums.append(self._compute_batch_loss(self.module.eval(), batch, rng) * len(batch))
        mean_loss = torch.stack(loss_sums).sum() / len(examples)
        return float(self._execution.average_over_processes(mean_loss))

    def _compute_batch_loss(
        self, module: nn.Module, batch: Sequence[RatedClips], rng: np.random.Generator
    ) -> Tensor:
        input_rows = []
        rating_rows = []
        for clips in batch:
            input_row, rating_row = _sample_example(clips, rng, read_audio=self._reads_audio)
            input_rows.append(input_row)
            rating_rows.append(rating_row)
        device = self._execution.device
        inputs = torch.tensor(np.array(input_rows), dtype=torch.float32, device=device)
        ratings = torch.tensor(np.array(rating_rows), dtype=torch.float32, device=device)
        with self._execution.enable_autocast():
            outputs = module(inputs)
        return self._objective.compute_loss(outputs, ratings)


def _sample_example(
    clips: RatedClips, rng: np.random.Generator, *, read_audio: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Draw one clip, and return its embedding (or a random crop if `read_audio`) and its ratings."""
    row = int(rng.integers(len(clips.clip_indices)))
    clip_index = clips.clip_indices[row]
    features = clips.speaker.clip_features[clip_index]
    if not read_audio:
        return features.embedding, clips.ratings[row]

    clip = to_clip(clips.speaker.clips[clip_index])
    start = clip.start + rng.uniform(0, max(0, features.duration - CROP_SECONDS))
    crop = replace(clip, start=start, duration=min(features.duration, CROP_SECONDS))
    samples = read_samples(crop, CROP_SECONDS)
    # np.resize repeats a clip that is shorter than the crop.
    return np.resize(samples, CROP_SECONDS * SAMPLE_RATE), clips.ratings[row]

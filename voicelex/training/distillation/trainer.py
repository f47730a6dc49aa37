"""Training of the student to discriminate speakers, imitate its teachers and measure the recording."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.encoders.compact.model import EMBEDDING_DIM, CompactEncoder
from voicelex.training.augmentation.effects import change_speed
from voicelex.training.distillation.batches import Batch, BatchSampler
from voicelex.training.distillation.crops import SPEED_FACTORS
from voicelex.training.distillation.losses import compute_losses
from voicelex.training.distillation.muon import Muon
from voicelex.training.distillation.student import EncoderStudent, Student
from voicelex.training.gradient import loop

LEARNING_RATE = 3e-3
CHECKPOINT_INTERVAL = 200  # steps
# Chosen so that the teacher losses dominate and no single gradient overwhelms the others.
LOSS_WEIGHTS = {
    "speaker_embedding": 5.0,
    "nested_speaker_embedding": 1.5,
    "speaker_class": 0.33,
    "nested_speaker_class": 0.17,
    "chunk_states": 0.8,
    "mean_states": 1.2,
    "traits": 5.0,
    "consistency": 1.3,
    "same_speaker": 1.0,
    "speech": 3.0,
    "voiced": 0.7,
    "pitch": 0.3,
    "syllables": 0.6,
    "harmonicity": 0.6,
    "jitter": 0.3,
    "brightness": 0.25,
    "breathiness": 1.0,
    "snr": 1.2,
    "frame_noise": 0.6,
    "c50": 1.5,
    "bandwidth": 0.8,
    "music": 1.2,
    "clipped": 12.0,
    "overlap": 2.5,
    "dropouts": 6.0,
    "mos": 1.0,
}
# Adam updates all the correlated weights of a linear layer at once, so at the full learning rate the
# layer's output is mostly noise.
_LINEAR_LR_MULTIPLIER = 0.07
_WARMUP_STEPS = 200
_MAX_MARGIN = 0.2  # The margin rises to this over the first quarter of training.
_MAX_GRADIENT_NORM = 3.0
_PREFETCH_BATCH_COUNT = 3
_CLASS_INITIALIZATION_SAMPLES = 4 * SAMPLE_RATE


def distill_encoder(
    initial_encoder: CompactEncoder,
    sampler: BatchSampler,
    steps: int,
    state_directory: Path | None,
    device: torch.device,
) -> Student:
    """Train a student for `steps` steps, resuming from the state in `state_directory` if there is one."""
    schedule = loop.Schedule(
        steps=steps,
        learning_rate=LEARNING_RATE,
        validate_every=CHECKPOINT_INTERVAL,
        patience=None,
        warmup_fraction=min(_WARMUP_STEPS / steps, 0.5),
        decay_fraction=2 / 3,
    )
    with ThreadPoolExecutor(max_workers=1) as prefetch_executor:
        task = _DistillationTask(initial_encoder, sampler, steps, device, prefetch_executor)
        loop.run_training_loop(task, schedule, state_directory)
    return task.student


class _DistillationTask:
    """The `loop.TrainingTask` for distillation. The step number seeds every random draw."""

    def __init__(
        self,
        initial_encoder: CompactEncoder,
        sampler: BatchSampler,
        steps: int,
        device: torch.device,
        prefetch_executor: Executor,
    ) -> None:
        self._sampler = sampler
        self._steps = steps
        self._device = device
        self._prefetch_executor = prefetch_executor
        self._pending_batches: dict[int, Future[Batch]] = {}

        torch.manual_seed(0)
        class_weights = _initialize_class_weights(initial_encoder, sampler)
        statistics_batch = self._sample_batch(seed=steps)  # No training step uses this seed.
        self.student = Student(initial_encoder, class_weights, statistics_batch).to(device).train()
        self.module: nn.Module = self.student
        self.optimizers: Sequence[Any] = create_optimizers(self.student)
        self.extra_stateful_objects: Sequence[Any] = []

    def compute_gradients(self, step: int) -> dict[str, float]:
        batch = self._fetch_batch(step).to(self._device)
        torch.manual_seed(step)
        margin = _MAX_MARGIN * min(1, 4 * step / self._steps)
        losses = compute_losses(self.student(batch), batch, margin=margin)
        return backpropagate_losses(self.student, losses, LOSS_WEIGHTS)

    def compute_validation_loss(self) -> None:
        """Return None, since distillation has no validation set and keeps the last weights."""
        return None

    def _fetch_batch(self, step: int) -> Batch:
        """Return the batch for `step`, and start sampling the next ones in the background."""
        for seed in range(step, min(step + _PREFETCH_BATCH_COUNT, self._steps)):
            if seed not in self._pending_batches:
                self._pending_batches[seed] = self._prefetch_executor.submit(self._sample_batch, seed)
        return self._pending_batches.pop(step).result()

    def _sample_batch(self, seed: int) -> Batch:
        return self._sampler.sample_batch(np.random.default_rng(seed))


def backpropagate_losses(
    student: EncoderStudent, losses: Mapping[str, Tensor], weights: Mapping[str, float]
) -> dict[str, float]:
    """Set the student's gradients to the clipped gradients of the weighted sum, and return the losses."""
    total_loss = torch.stack([weights[name] * loss for name, loss in losses.items()]).sum()
    student.zero_grad()
    total_loss.backward()
    nn.utils.clip_grad_norm_(student.parameters(), _MAX_GRADIENT_NORM, error_if_nonfinite=True)
    return {name: loss.item() for name, loss in losses.items()}


def create_optimizers(student: EncoderStudent) -> list[torch.optim.Optimizer]:
    """Create Muon for the convolution kernels and AdamW for all other parameters."""
    linear_weights = [layer.weight for layer in student.modules() if isinstance(layer, nn.Linear)]
    matrices = {*student.kernels, *linear_weights}
    other_parameters = [
        parameter
        for parameter in student.parameters()
        if parameter.requires_grad and parameter not in matrices
    ]
    adam_groups: list[dict[str, Any]] = [
        {"params": other_parameters},
        {"params": linear_weights, loop.LR_MULTIPLIER_KEY: _LINEAR_LR_MULTIPLIER},
    ]
    return [
        Muon([kernel for kernel in student.kernels if kernel.requires_grad], weight_decay=0.1),
        torch.optim.AdamW(adam_groups, weight_decay=0.03, fused=True),
    ]


@torch.no_grad()
def _initialize_class_weights(initial_encoder: CompactEncoder, sampler: BatchSampler) -> Tensor:
    """Embed one segment of each speaker at each speed. The result has shape (classes, EMBEDDING_DIM)."""
    class_weights = torch.full((sampler.class_count, EMBEDDING_DIM), EMBEDDING_DIM**-0.5)
    segment_by_speaker = {segment.speaker_index: segment for segment in sampler.segments}
    for speaker_index, segment in segment_by_speaker.items():
        for speed_index, speed in enumerate(SPEED_FACTORS):
            samples = torch.from_numpy(change_speed(segment.samples[:_CLASS_INITIALIZATION_SAMPLES], speed))
            class_index = len(SPEED_FACTORS) * speaker_index + speed_index
            class_weights[class_index] = initial_encoder(samples[None]).embedding
    return class_weights

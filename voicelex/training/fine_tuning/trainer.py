"""Training on a pool of examples, with the voice outputs anchored to the initial encoder's."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from voicelex.encoders.compact.model import CompactEncoder
from voicelex.encoders.compact.network import StageChannels
from voicelex.training.distillation import trainer as distillation
from voicelex.training.distillation.student import NetworkInputs
from voicelex.training.fine_tuning.losses import compute_losses
from voicelex.training.fine_tuning.pool import OPEN_SHARD_COUNT, ExamplePool
from voicelex.training.fine_tuning.pruning import prune_network
from voicelex.training.fine_tuning.student import STATISTICS_ROW_STRIDE, FineTuningStudent
from voicelex.training.fine_tuning.targets import FineTuningTargets
from voicelex.training.gradient import loop

BATCH_SIZE = 80
LEARNING_RATE = 1e-3
INITIAL_SHARD_COUNT = 48
STEPS_PER_SHARD = 6  # Each example is then used about four times.
_RECENT_SHARD_COUNT = OPEN_SHARD_COUNT // 2  # A batch is drawn from these.
# The weights of distillation, except that the anchors and the targets of conversations need more.
LOSS_WEIGHTS = distillation.LOSS_WEIGHTS | {
    "speaker_class": 0.35,
    "traits": 4.0,
    "mean_states": 1.0,
    "speech": 4.0,
    "overlap": 4.0,
    "music": 2.0,
    "mos": 0.4,
    "pitch": 0.5,
    "anchor_pooled": 10.0,
    "anchor_embedding": 3.0,
    "anchor_measures": 6.0,
    "anchor_mos": 1.5,
}


def fine_tune_student(
    initial_encoder: CompactEncoder,
    pool: ExamplePool,
    targets: FineTuningTargets,
    channels: StageChannels,
    steps: int,
    state_directory: Path | None,
    device: torch.device,
) -> FineTuningStudent:
    """Train a student for `steps` steps, resuming from the state in `state_directory` if there is one."""
    schedule = loop.Schedule(
        steps=steps,
        learning_rate=LEARNING_RATE,
        validate_every=distillation.CHECKPOINT_INTERVAL,
        patience=None,
        warmup_fraction=0.01,
        decay_fraction=0.7,
    )
    task = _FineTuningTask(initial_encoder, pool, targets, channels, device)
    loop.run_training_loop(task, schedule, state_directory)
    return task.student


class _FineTuningTask:
    """The `loop.TrainingTask` for fine-tuning. The step number seeds every random draw."""

    def __init__(
        self,
        initial_encoder: CompactEncoder,
        pool: ExamplePool,
        targets: FineTuningTargets,
        channels: StageChannels,
        device: torch.device,
    ) -> None:
        self._pool = pool
        self._device = device
        self._targets = FineTuningTargets(*(tensor.to(device) for tensor in targets))
        torch.manual_seed(0)
        rows = pool.load_shards(range(INITIAL_SHARD_COUNT))
        encoder = initial_encoder
        if encoder.channels != channels:
            inputs = NetworkInputs(*(tensor[::STATISTICS_ROW_STRIDE] for tensor in rows.inputs))
            encoder = prune_network(encoder, channels, inputs)
        self.student = FineTuningStudent(encoder, initial_encoder, rows, targets.speaker_centroids)
        self.module: nn.Module = self.student.to(device).train()
        self.optimizers: Sequence[Any] = distillation.create_optimizers(self.student)
        self.extra_stateful_objects: Sequence[Any] = []

    def compute_gradients(self, step: int) -> dict[str, float]:
        torch.manual_seed(step)
        rng = np.random.default_rng(step)
        end = INITIAL_SHARD_COUNT + step // STEPS_PER_SHARD
        shard_indices = rng.integers(max(0, end - _RECENT_SHARD_COUNT), end, BATCH_SIZE).tolist()
        self._pool.delete_shard(end - 2 * OPEN_SHARD_COUNT)  # It is no longer memory-mapped.
        rows = self._pool.sample_rows(shard_indices, rng, self._device)
        losses = compute_losses(self.student, rows, self._targets)
        return distillation.backpropagate_losses(self.student, losses, LOSS_WEIGHTS)

    def compute_validation_loss(self) -> None:
        """Return None, since fine-tuning keeps the last weights."""
        return None

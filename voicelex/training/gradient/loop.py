"""The shared training loop, with a learning rate schedule, validation, early stopping and resumption."""

import copy
import json
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from voicelex.atomic_io import write_atomically

logger = logging.getLogger(__name__)

STATE_FILENAME = "state.pt"
LOG_FILENAME = "validation.jsonl"
# The optional key of an optimizer's parameter group that scales its learning rate. It is stored in state.pt.
LR_MULTIPLIER_KEY = "share"


@dataclass(frozen=True)
class Schedule:
    """The hyperparameters of a run with a trapezoidal learning rate schedule.

    Attributes:
        steps: The maximum number of optimizer steps.
        batch_size: The number of examples per step in each process.
        learning_rate: The peak learning rate.
        validate_every: The number of steps between validations.
        patience: The number of validations without improvement before stopping. None never stops early.
        seed: The seed for initialization and sampling.
        warmup_fraction: The fraction of the steps over which the learning rate rises to its peak.
        decay_fraction: The fraction of the steps over which the learning rate falls to 0.
    """

    steps: int = 600
    batch_size: int = 128
    learning_rate: float = 3e-3
    validate_every: int = 50
    patience: int | None = 5
    seed: int = 0
    warmup_fraction: float = 0.05
    decay_fraction: float = 0.5

    def get_learning_rate(self, step: int) -> float:
        """Return the learning rate at the zero-based `step`."""
        warmup_factor = (step + 1) / (self.warmup_fraction * self.steps)
        decay_factor = (1 - step / self.steps) / self.decay_fraction
        return self.learning_rate * min(warmup_factor, 1, decay_factor)

    def to_settings(self) -> dict[str, Any]:
        """Return the fields under the keys that settings.json and the model card use."""
        return {
            "steps": self.steps,
            "batch_size": self.batch_size,
            "learning_rate": self.learning_rate,
            "validate_every": self.validate_every,
            "patience": self.patience,
            "seed": self.seed,
            "warm_up": self.warmup_fraction,
            "decay": self.decay_fraction,
        }


class TrainingTask(Protocol):
    """A model, its optimizers and its losses, as `run_training_loop` uses them."""

    @property
    def module(self) -> nn.Module:
        """The model that is trained."""
        ...

    @property
    def optimizers(self) -> Sequence[Any]:
        """The optimizers, which all step after each call of `compute_gradients`."""
        ...

    @property
    def extra_stateful_objects(self) -> Sequence[Any]:
        """Other objects whose `state_dict` is saved and restored, such as a gradient scaler."""
        ...

    def compute_gradients(self, step: int) -> dict[str, float]:
        """Set the gradients and return the losses by name. Random draws must depend only on `step`."""
        ...

    def compute_validation_loss(self) -> float | None:
        """Return the validation loss, or None if there is no validation data and the last weights count."""
        ...


@dataclass
class _Progress:
    """The state of the loop at its latest validation."""

    step: int = 0
    log: list[dict[str, float]] = field(default_factory=list)
    best_weights: dict[str, Any] | None = None
    best_step: int = 0
    best_loss: float = math.inf

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(
            step=state["step"],
            log=state["log"],
            best_weights=state["best"],
            best_step=state["best_step"],
            best_loss=state["best_loss"],
        )

    def to_state(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "log": self.log,
            "best": self.best_weights,
            "best_step": self.best_step,
            "best_loss": self.best_loss,
        }

    def should_stop_early(self, schedule: Schedule) -> bool:
        if not schedule.patience:
            return False
        validations_since_best = (self.step - self.best_step) / schedule.validate_every
        return validations_since_best >= schedule.patience


def run_training_loop(
    task: TrainingTask,
    schedule: Schedule,
    state_directory: Path | None = None,
    *,
    is_main_process: bool = True,
) -> None:
    """Train `task.module` in place, and leave it with the weights that had the lowest validation loss.

    Args:
        task: The model, optimizers and losses.
        schedule: The step count, learning rate and early stopping settings.
        state_directory: If given, the state is saved there at each validation. A run that resumes from it
            ends with the same weights as an uninterrupted run.
        is_main_process: Whether this process writes the state and shows a progress bar.
    """
    stateful_objects = [task.module, *task.optimizers, *task.extra_stateful_objects]
    progress = _Progress()
    if state_directory and (state_directory / STATE_FILENAME).exists():
        progress = _load_state(state_directory, stateful_objects)

    # With disable=None, tqdm shows the bar only on a terminal.
    disable_bar = None if state_directory and is_main_process else True
    steps = range(progress.step, schedule.steps)
    recent_losses = []
    for step in tqdm(steps, desc="training", total=schedule.steps, initial=steps.start, disable=disable_bar):
        if progress.should_stop_early(schedule):
            break
        recent_losses.append(task.compute_gradients(step))
        _step_optimizers(task.optimizers, schedule.get_learning_rate(step))

        completed_steps = step + 1
        if completed_steps % schedule.validate_every == 0 or completed_steps == schedule.steps:
            _record_validation(task, progress, completed_steps, recent_losses)
            recent_losses = []
            if state_directory and is_main_process:
                _save_state(state_directory, progress, stateful_objects)

    if progress.best_weights is not None:
        task.module.load_state_dict(progress.best_weights)


def _step_optimizers(optimizers: Sequence[Any], learning_rate: float) -> None:
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"] = learning_rate * group.get(LR_MULTIPLIER_KEY, 1)
        optimizer.step()


def _record_validation(
    task: TrainingTask, progress: _Progress, step: int, recent_losses: list[dict[str, float]]
) -> None:
    """Log the mean training losses and the validation loss, and copy the weights if they are the best."""
    log_entry: dict[str, float] = {"step": step}
    for name in recent_losses[0]:
        log_entry[name] = float(np.mean([losses[name] for losses in recent_losses]))
    validation_loss = task.compute_validation_loss()
    if validation_loss is not None:
        log_entry["validation_loss"] = validation_loss
        if validation_loss < progress.best_loss or progress.best_weights is None:
            progress.best_weights = copy.deepcopy(task.module.state_dict())
            progress.best_step = step
            progress.best_loss = validation_loss
    progress.step = step
    progress.log.append(log_entry)


def _load_state(state_directory: Path, stateful_objects: Sequence[Any]) -> _Progress:
    progress_state, states = torch.load(state_directory / STATE_FILENAME, "cpu", weights_only=True)
    for stateful_object, state in zip(stateful_objects, states, strict=True):
        stateful_object.load_state_dict(state)
    return _Progress.from_state(progress_state)


def _save_state(state_directory: Path, progress: _Progress, stateful_objects: Sequence[Any]) -> None:
    logger.info(", ".join(f"{name} {value:.6g}" for name, value in progress.log[-1].items()))
    state_directory.mkdir(parents=True, exist_ok=True)
    states = [stateful_object.state_dict() for stateful_object in stateful_objects]
    with write_atomically(state_directory / STATE_FILENAME) as temporary_path:
        torch.save((progress.to_state(), states), temporary_path)
    with write_atomically(state_directory / LOG_FILENAME) as temporary_path:
        temporary_path.write_text("".join(f"{json.dumps(entry)}\n" for entry in progress.log))

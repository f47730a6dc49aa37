"""The device, mixed precision and data parallelism of a gradient descent run.

This module uses plain torch. Accelerate keeps one state for the whole process, so an `Accelerator` here
would fix the precision and device of every later run, and would conflict with the caller's own.
"""

import atexit
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from voicelex.encoders.base import Device, resolve_device
from voicelex.errors import DataError

_AUTOCAST_DTYPES = {"no": None, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class ExecutionContext:
    """Where and in what precision this process trains.

    Attributes:
        device: This process's device.
        mixed_precision: "no", "bf16" or "fp16".
        process_index: This process's rank.
        process_count: The number of data-parallel processes.
    """

    device: torch.device
    mixed_precision: str = "no"
    process_index: int = 0
    process_count: int = 1

    @property
    def is_main_process(self) -> bool:
        """Whether this process is the one that writes files."""
        return self.process_index == 0

    def enable_autocast(self) -> AbstractContextManager[Any]:
        """Return a context manager in which forward passes use the mixed precision."""
        dtype = _AUTOCAST_DTYPES[self.mixed_precision]
        if dtype is None:
            return nullcontext()
        return torch.autocast(self.device.type, dtype=dtype)

    def distribute_module(self, module: nn.Module) -> nn.Module:
        """Wrap `module` so that its gradients are averaged over the processes, if there are several."""
        if self.process_count == 1:
            return module
        device_ids = None if self.device.type == "cpu" else [self.device]
        return DistributedDataParallel(module, device_ids=device_ids)

    def average_over_processes(self, value: Tensor) -> Tensor:
        """Return the mean of every process's `value`."""
        if self.process_count == 1:
            return value
        total = value.clone()
        distributed.all_reduce(total)
        return total / self.process_count

    def synchronize_processes(self) -> None:
        """Wait until every process has reached this call."""
        if self.process_count > 1:
            distributed.barrier()

    @contextmanager
    def run_main_process_first(self) -> Iterator[None]:
        """Let the main process finish the `with` block before the other processes enter it."""
        if not self.is_main_process:
            self.synchronize_processes()
        yield
        if self.is_main_process:
            self.synchronize_processes()


class ScaledOptimizer:
    """An optimizer that steps through a gradient scaler, which prevents float16 gradients from underflowing.

    If the scaler is disabled, it behaves exactly as the wrapped optimizer.
    """

    def __init__(self, optimizer: torch.optim.Optimizer, scaler: torch.amp.GradScaler) -> None:
        self._optimizer = optimizer
        self._scaler = scaler

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        """The wrapped optimizer's parameter groups."""
        return self._optimizer.param_groups

    def backpropagate_loss(self, loss: Tensor) -> None:
        """Replace the gradients with those of the scaled `loss`."""
        self._optimizer.zero_grad()
        self._scaler.scale(loss).backward()

    def step(self) -> None:
        """Unscale the gradients and update the parameters, unless a gradient has overflowed."""
        self._scaler.step(self._optimizer)
        self._scaler.update()

    def state_dict(self) -> dict[str, Any]:
        """Return the wrapped optimizer's state."""
        return self._optimizer.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the wrapped optimizer's state."""
        self._optimizer.load_state_dict(state)


def create_execution_context(device: Device, mixed_precision: str | None = None) -> ExecutionContext:
    """Resolve the device and precision, and join the process group if a launcher started several processes.

    `torchrun` and `accelerate launch` both describe the processes in environment variables. A process group
    that the caller has already initialized is reused.

    Args:
        device: The torch device, or None for CUDA if it is available. With several processes, only its type
            is used, and each process takes the GPU of its local rank.
        mixed_precision: "no", "bf16" or "fp16". None takes the setting of `accelerate launch`, or "no".
    """
    resolved_device = resolve_device(device)
    if mixed_precision is None:
        mixed_precision = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
    if mixed_precision not in _AUTOCAST_DTYPES:
        raise DataError(
            f"mixed_precision is {mixed_precision!r}; expected one of {', '.join(_AUTOCAST_DTYPES)}."
        )
    if mixed_precision == "fp16" and resolved_device.type == "cpu":
        raise DataError("mixed_precision 'fp16' needs a GPU. On a CPU, use 'bf16'.")
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        return ExecutionContext(resolved_device, mixed_precision)

    if resolved_device.type != "cpu":
        device_index = int(os.environ.get("LOCAL_RANK", "0")) % torch.accelerator.device_count()
        resolved_device = torch.device(resolved_device.type, device_index)
        torch.accelerator.set_device_index(device_index)
    if not distributed.is_initialized():
        distributed.init_process_group(distributed.get_default_backend_for_device(resolved_device))
        # The group outlives this run, so that a later run in the same process can reuse it.
        atexit.register(_destroy_process_group)
    return ExecutionContext(
        device=resolved_device,
        mixed_precision=mixed_precision,
        process_index=distributed.get_rank(),
        process_count=distributed.get_world_size(),
    )


def _destroy_process_group() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()

"""Per-process device selection, because a worker may lack the GPU of the process that loaded the model."""

import copy
import os
from typing import Any, Self, cast

import torch

from voicelex.encoders.base import Device, resolve_device
from voicelex.encoders.checkpoint_module import CheckpointModule
from voicelex.runtime.pipeline import EncoderPipeline

_CPU = torch.device("cpu")


class PerProcessPipeline:
    """A picklable, fork-safe holder that builds one `EncoderPipeline` in each process that uses it.

    It keeps the weights on the CPU as well, because a forked child cannot read its parent's GPU memory.

    Attributes:
        requested_device: The device as the user gave it. None selects each process's own default.
    """

    def __init__(self, cpu_pipeline: EncoderPipeline, requested_device: Device) -> None:
        self.requested_device = requested_device
        self._cpu_pipeline = cpu_pipeline
        # A forked child keeps its parent's entry, because freeing CUDA memory there can abort it.
        self._pipelines_by_pid: dict[int, EncoderPipeline] = {}

    @classmethod
    def from_pipeline(cls, pipeline: EncoderPipeline, device: Device) -> Self:
        """Use `pipeline` in this process, and a copy on `device` in any other."""
        holder = cls(_copy_pipeline_to_device(pipeline, _CPU), device)
        holder._pipelines_by_pid[os.getpid()] = pipeline
        return holder

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._cpu_pipeline, self.requested_device)

    def copy_to_device(self, device: Device) -> Self:
        """Return a holder that shares the CPU weights and builds its pipelines on `device`."""
        return type(self)(self._cpu_pipeline, device)

    @property
    def pipeline(self) -> EncoderPipeline:
        """This process's pipeline.

        It is built at first use, because a pool's worker that fails while unpickling exits without an error.
        """
        pid = os.getpid()
        if pid not in self._pipelines_by_pid:
            device = resolve_device(self.requested_device)
            self._pipelines_by_pid[pid] = _copy_pipeline_to_device(self._cpu_pipeline, device)
        return self._pipelines_by_pid[pid]


def _copy_pipeline_to_device(pipeline: EncoderPipeline, device: torch.device) -> EncoderPipeline:
    return EncoderPipeline(
        encoder=_copy_encoder_to_device(pipeline.encoder, device),
        external_encoder=_copy_encoder_to_device(pipeline.external_encoder, device),
        precision=pipeline.precision,
        head=pipeline.head,
        max_batch_seconds=pipeline.max_batch_seconds,
        backbone=pipeline.backbone,
    )


def _copy_encoder_to_device[Encoder](encoder: Encoder, device: torch.device) -> Encoder:
    """Return a copy on `device`, unless `encoder` is already there or is a user's own class."""
    if not isinstance(encoder, CheckpointModule) or encoder.device == device:
        return encoder
    return cast(Encoder, copy.deepcopy(encoder).to(device))

"""Execution of a `VoiceModel` on batches of windows, with one transfer in each direction for a batch."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.diarization.segments import analyze_segments
from voicelex.encoders.backbone import Backbone
from voicelex.encoders.backbone_config import BackboneConfig
from voicelex.encoders.compact.model import CompactEncoder, enter_inference_mode
from voicelex.encoders.compact.precision import Precision, create_fastest_encoder, is_float16_faster
from voicelex.encoders.features import FeatureBatch
from voicelex.heads.base import Head, Prediction
from voicelex.runtime.batching import BatchPolicy, PaddedBatch, Window, group_into_batches, split_by_length
from voicelex.runtime.threads import WorkerPool
from voicelex.runtime.voice_model import VoiceModel

logger = logging.getLogger(__name__)

_PADDING_THREAD_COUNT = 2  # for a GPU


class BatchOutputs(NamedTuple):
    """The model's results for a batch, as tensors or arrays with one row for each window.

    The arrays share one large buffer, so a value that outlives the batch must be copied.

    Attributes:
        group_frame_sums: `SufficientStatistics.frame_sums`.
        group_moments: `SufficientStatistics.moments`.
        peaks: `SufficientStatistics.peaks`.
        sums: Each window's frame sums followed by its moments.
        summaries: The fields of `FeatureBatch`, followed by those of `Prediction` if there is a head.
        segment_embeddings: `SegmentBatch.embeddings` in float16, to which NumPy converts slowly. Each pair of
            values is viewed as one float32, so that all the outputs share a buffer.
        segment_seconds: `SegmentBatch.speech_seconds`.
        split_margins: `SegmentBatch.split_margins`.
    """

    group_frame_sums: Any
    group_moments: Any
    peaks: Any
    sums: Any
    summaries: Any
    segment_embeddings: Any
    segment_seconds: Any
    split_margins: Any


# Converts a window, the outputs of its batch and its row in them. On a CPU it runs in a worker thread.
type WindowConverter[Result] = Callable[[Window, BatchOutputs, int], Result]


class _RunningBatch:
    """Starts the model on a batch, and the copy of its outputs to the host, without waiting for either."""

    def __init__(self, model: VoiceModel, batch: PaddedBatch) -> None:
        self.windows = batch.windows
        with enter_inference_mode(model.encoder):
            waveforms, lengths = batch.transfer_to_device()
            outputs = _compute_outputs(model, waveforms, lengths)
            packed = torch.cat([tensor.flatten() for tensor in outputs])
            self._buffer = packed.to("cpu", non_blocking=packed.is_cuda)  # pinned, if it is non-blocking
        self._shapes = [tensor.shape for tensor in outputs]
        self._copy_event = torch.cuda.current_stream(packed.device).record_event() if packed.is_cuda else None

    def wait_for_outputs(self) -> BatchOutputs:
        """Return the outputs as NumPy arrays."""
        if self._copy_event is not None:
            self._copy_event.synchronize()
        values = self._buffer.numpy()
        offsets = accumulate(map(math.prod, self._shapes), initial=0)
        return BatchOutputs._make(
            values[start:end].reshape(shape)
            for (start, end), shape in zip(pairwise(offsets), self._shapes, strict=True)
        )


class BatchRunner:
    """Runs the encoders and a head on their device, in the fastest arithmetic that `precision` allows.

    Args:
        encoder: The encoder, which is not modified.
        backbone_config: The backbone to load, or None.
        head: The head, or None to compute only features.
        precision: The arithmetic of the encoders.
        max_batch_seconds: The largest padded duration of a batch. None selects the device's default.

    Attributes:
        backbone_statistics_dim: The size of `FeatureBatch.backbone_statistics`.
    """

    def __init__(
        self,
        encoder: CompactEncoder,
        backbone_config: BackboneConfig | None,
        head: Head | None,
        precision: Precision,
        max_batch_seconds: float | None,
    ) -> None:
        backbone = None
        if backbone_config is not None:
            backbone = Backbone.from_config(backbone_config)
            if precision == "auto" and is_float16_faster(encoder.device):
                backbone.convert_linear_layers(torch.float16)
            backbone.to(encoder.device)
        if precision == "auto":
            encoder = create_fastest_encoder(encoder)
        self.backbone_statistics_dim = backbone.statistics_dim if backbone else 0
        self._model = VoiceModel(encoder, head, backbone)
        self._device = encoder.device
        self._max_batch_seconds = max_batch_seconds

    def map_windows[Result](
        self, convert: WindowConverter[Result], windows: Iterable[Window], pool: WorkerPool
    ) -> Iterator[list[Result]]:
        """Encode `windows`, and yield each batch's converted results. Windows are reordered by length."""
        policy = BatchPolicy.from_device(
            self._device, self._max_batch_seconds, has_backbone=self._model.backbone is not None
        )
        batches = group_into_batches(windows, policy)
        if self._device.type == "cpu":
            return pool.map_items(partial(self._run_on_cpu, convert, policy), batches, pool.worker_count)
        return self._run_on_accelerator(convert, policy, batches, pool)

    def summarize_sums(self, frame_sums: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """Return the row of `BatchOutputs.summaries` for sums over any frame groups."""
        with enter_inference_mode(self._model.encoder):
            sums = torch.tensor(
                np.concatenate([frame_sums, moments]), dtype=torch.float32, device=self._device
            )
            results = self._model.finalize_sums(*sums[None].tensor_split([len(frame_sums)], dim=1))
            return _concatenate_results(*results)[0].numpy(force=True)

    def _run_on_cpu[Result](
        self, convert: WindowConverter[Result], policy: BatchPolicy, windows: Sequence[Window]
    ) -> list[Result]:
        if not windows:
            return []
        return _convert_outputs(
            convert, [_RunningBatch(self._model, PaddedBatch(windows, policy, self._device))]
        )

    def _run_on_accelerator[Result](
        self,
        convert: WindowConverter[Result],
        policy: BatchPolicy,
        batches: Iterable[list[Window]],
        pool: WorkerPool,
    ) -> Iterator[list[Result]]:
        """Start each batch before converting the previous one, so that the host and the device overlap.

        Only the calling thread uses the device, because only it is on the caller's CUDA stream.
        """

        def pad_batch(windows: list[Window]) -> PaddedBatch | None:
            return PaddedBatch(windows, policy, self._device) if windows else None

        previous_batches: list[_RunningBatch] = []
        for batch in pool.map_items(pad_batch, batches, _PADDING_THREAD_COUNT):
            current_batches = self._start_within_memory(batch, policy) if batch else []
            yield _convert_outputs(convert, previous_batches)
            previous_batches = current_batches
        yield _convert_outputs(convert, previous_batches)

    def _start_within_memory(self, batch: PaddedBatch, policy: BatchPolicy) -> list[_RunningBatch]:
        """Start a batch. If the device runs out of memory, halve `policy.max_samples` and split the batch."""
        padded_samples = math.prod(batch.shape)
        is_single_window = len(batch.windows) == 1
        if padded_samples <= policy.max_samples or is_single_window:
            try:
                return [_RunningBatch(self._model, batch)]
            except torch.OutOfMemoryError:
                if is_single_window:
                    raise
            # The retry is outside the handler, whose traceback holds the failed attempt's tensors.
            policy.max_samples = padded_samples // 2
            logger.info("Out of memory; max_batch_seconds is now %.0f.", policy.max_samples / SAMPLE_RATE)
        running_batches = []
        for windows in split_by_length(batch.windows, policy):
            running_batches += self._start_within_memory(PaddedBatch(windows, policy, self._device), policy)
        return running_batches


def _compute_outputs(model: VoiceModel, waveforms: Tensor, lengths: Tensor | None) -> BatchOutputs:
    outputs = model(waveforms, lengths)
    segments = analyze_segments(model.encoder, outputs.groups)
    return BatchOutputs(
        group_frame_sums=outputs.groups.frame_sums,
        group_moments=outputs.groups.moments,
        peaks=outputs.groups.peaks,
        sums=torch.cat([outputs.frame_sums, outputs.moments], dim=1),
        summaries=_concatenate_results(outputs.features, outputs.prediction),
        segment_embeddings=segments.embeddings.half().view(torch.float32),
        segment_seconds=segments.speech_seconds,
        split_margins=segments.split_margins,
    )


def _concatenate_results(features: FeatureBatch, prediction: Prediction | None) -> Tensor:
    return torch.cat([*features, *(prediction or ())], dim=1)


def _convert_outputs[Result](convert: WindowConverter[Result], batches: list[_RunningBatch]) -> list[Result]:
    results = []
    for batch in batches:
        outputs = batch.wait_for_outputs()
        results += [convert(window, outputs, row) for row, window in enumerate(batch.windows)]
    return results

"""Parallel decoding of a stream of clips into windows, with a read-ahead that is bounded in bytes."""

import os
import stat
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch

from voicelex.audio.source import Audio, Clip, is_thread_safe, to_clip
from voicelex.audio.windows import read_windows
from voicelex.errors import AudioError
from voicelex.runtime.accumulator import ClipAccumulator
from voicelex.runtime.batching import Window
from voicelex.runtime.device_windows import read_device_windows
from voicelex.runtime.threads import WorkerPool

# A task returns when it has decoded this much, and continues when its windows have been consumed. The same
# limit applies to the encoded audio that a task holds.
_MAX_TASK_BYTES = 4 * 2**20
_MAX_TASK_CLIPS = 8
_TASKS_PER_WORKER = 2
_MAX_SNAPSHOT_BYTES = 16 * 2**20  # a generator's larger clip is decoded in the calling thread
_NO_SAMPLES = np.empty(0, np.float32)
# Manifests round their times, so a clip may be shorter than declared by the larger of these tolerances.
_DURATION_TOLERANCE_SECONDS = 0.5
_DURATION_TOLERANCE_FRACTION = 0.05

# The windows that a task decoded, and the iterator of its remaining windows, if there may be any.
type _TaskResult = tuple[list[Window], Iterator[Window] | None]


class ClipReader:
    """Decodes clips in a pool's threads. A clip's error is recorded in its accumulator instead of raised.

    Args:
        pool: The threads that decode.
        device: The model's device. Tensors that are already on it stay there.
        sample_rate: The sample rate in Hz of arrays that specify none.
        channel: The channel to read from clips that specify none. None mixes all channels.

    Attributes:
        accumulators: One for each clip that has been read so far, in input order. The caller removes them.
    """

    def __init__(
        self, pool: WorkerPool, device: torch.device, *, sample_rate: int | None, channel: int | None
    ) -> None:
        self.accumulators: deque[ClipAccumulator] = deque()
        self._pool = pool
        self._device = device
        self._sample_rate = sample_rate
        self._channel = channel
        self._max_task_count = _TASKS_PER_WORKER * pool.worker_count
        self._running_tasks: deque[Future[_TaskResult]] = deque()
        self._submitted_task_count = 0
        self._next_task: list[Iterator[Window]] = []
        self._next_task_bytes = 0

    def read_clips(self, clips: Iterable[Audio]) -> Iterator[Window]:
        """Yield the windows of all clips. Those of different clips may be interleaved.

        A generator may reuse one file or buffer for every clip, so each of its clips is copied or decoded
        before the next is requested.
        """
        is_sequence = isinstance(clips, list | tuple | np.ndarray | torch.Tensor)
        is_single_clip = isinstance(clips, list) and len(clips) == 1
        uses_workers = self._pool.worker_count > 1 and not is_single_clip
        for audio in clips:
            accumulator = ClipAccumulator()
            self.accumulators.append(accumulator)
            try:
                clip = to_clip(audio, sample_rate=self._sample_rate, channel=self._channel)
            except AudioError as error:
                accumulator.read_error = error
                accumulator.is_decoded = True
                yield Window(_NO_SAMPLES, 0, accumulator)
                continue
            accumulator.name = clip.name

            worker_clip = None
            if uses_workers and is_thread_safe(clip):
                worker_clip = clip if is_sequence else _create_snapshot(clip)
            if worker_clip is None:
                yield from self._finish_tasks()
                yield from self._read_clip(clip, accumulator, needs_copy=not is_sequence)
            else:
                self._add_to_task(worker_clip, accumulator)
                yield from self._collect_tasks(self._max_task_count)
        yield from self._finish_tasks()

    def _add_to_task(self, clip: Clip, accumulator: ClipAccumulator) -> None:
        self._next_task.append(self._read_clip(clip, accumulator, needs_copy=False))
        self._next_task_bytes += _count_bytes(clip.audio)
        # The first tasks are small, so that a few clips still use every worker.
        clip_limit = min(_MAX_TASK_CLIPS, 1 + self._submitted_task_count // self._max_task_count)
        if len(self._next_task) >= clip_limit or self._next_task_bytes >= _MAX_TASK_BYTES:
            self._submit_next_task()

    def _submit_next_task(self) -> None:
        self._running_tasks.append(self._pool.submit(_run_task, chain.from_iterable(self._next_task)))
        self._submitted_task_count += 1
        self._next_task = []
        self._next_task_bytes = 0

    def _collect_tasks(self, max_task_count: int) -> Iterator[Window]:
        """Yield the windows of the oldest tasks until at most `max_task_count` are unfinished."""
        while len(self._running_tasks) > max_task_count:
            windows, remaining_windows = self._running_tasks.popleft().result()
            if remaining_windows is not None:
                self._running_tasks.append(self._pool.submit(_run_task, remaining_windows))
            yield from windows

    def _finish_tasks(self) -> Iterator[Window]:
        if self._next_task:
            self._submit_next_task()
        return self._collect_tasks(0)

    def _read_clip(self, clip: Clip, accumulator: ClipAccumulator, *, needs_copy: bool) -> Iterator[Window]:
        """Yield a clip's windows, or one without samples if it has none to encode.

        Constant windows on the host are skipped. Those on the device are recognized after encoding.
        """
        try:
            device_windows = read_device_windows(clip, self._device, copy=needs_copy)
            windows: Iterable[Any] = device_windows or read_windows(clip)
            for position, samples in enumerate(windows):
                accumulator.sample_count += len(samples)
                if device_windows or (len(samples) and samples.max() > samples.min()):
                    accumulator.window_count += 1
                    yield Window(samples, position, accumulator)
            _validate_duration(clip, accumulator.duration)
        except AudioError as error:
            accumulator.read_error = error
        accumulator.is_decoded = True
        if not accumulator.window_count:
            yield Window(_NO_SAMPLES, 0, accumulator)


def _run_task(remaining_windows: Iterator[Window]) -> _TaskResult:
    windows = []
    byte_count = 0
    for window in remaining_windows:
        windows.append(window)
        byte_count += window.samples.nbytes
        if byte_count >= _MAX_TASK_BYTES:
            return windows, remaining_windows
    return windows, None


def _create_snapshot(clip: Clip) -> Clip | None:
    """Copy a clip's file or array to memory, or return None if it is too large or cannot be read."""
    audio = clip.audio
    if isinstance(audio, bytes):
        return clip
    if isinstance(audio, np.ndarray | torch.Tensor):
        if audio.nbytes > _MAX_SNAPSHOT_BYTES:
            return None
        return replace(clip, audio=audio.copy() if isinstance(audio, np.ndarray) else audio.detach().clone())
    if clip.duration is not None:
        return None  # decoding one segment can be faster than reading the whole file
    try:
        path = os.path.expanduser(audio)
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_size > _MAX_SNAPSHOT_BYTES:
            return None
        with open(path, "rb", buffering=0) as file:
            return replace(clip, audio=file.read())
    except OSError, ValueError:
        return None  # decoding reports the cause


def _count_bytes(audio: Any) -> int:
    """Return the size of audio that is in memory, or 0 for a path."""
    return len(audio) if isinstance(audio, bytes) else getattr(audio, "nbytes", 0)


def _validate_duration(clip: Clip, decoded_seconds: float) -> None:
    """Raise `AudioError` if a clip ends well before its required duration, as a wrong file or unit causes."""
    if clip.duration is None or not clip.require_full_duration:
        return
    tolerance_seconds = max(_DURATION_TOLERANCE_SECONDS, _DURATION_TOLERANCE_FRACTION * decoded_seconds)
    if clip.duration - decoded_seconds > tolerance_seconds:
        expected_end = clip.start + clip.duration
        actual_end = clip.start + decoded_seconds
        raise AudioError(f"it should run to {expected_end:g} s, but ends at {actual_end:.1f} s")

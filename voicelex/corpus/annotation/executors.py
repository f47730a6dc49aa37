"""Run a worker over chunks of a corpus: in this process, in local worker processes, or on Ray.

Every executor yields one result per chunk, in input order.
"""

import math
import multiprocessing
import os
import pickle
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol, Self

from voicelex.corpus.batching import batch_by_size, estimate_entry_size
from voicelex.errors import VoicelexError

if TYPE_CHECKING:
    from voicelex.corpus.annotation.rows import Annotator, ClipTask
    from voicelex.encoders.base import Device

_MIN_CHUNK_SIZE = 4
_MAX_CHUNK_SIZE = 256
# Enough chunks that the workers finish together, even on a few long files.
_CHUNKS_PER_WORKER = 16
_UNCOUNTED_SOURCE_CHUNK_SIZE = 96
# A Ray dataset holds all of its chunks in memory.
_RAY_DATASET_CHUNK_COUNT = 2_000
_RAY_DATASET_BYTES_PER_WORKER = 256 * 2**20
# Enough for a lost node. By default, Ray Data retries a chunk that kills its worker indefinitely.
_RAY_MAX_RETRIES = 2
_RAY_RESOURCE_RESOLUTION = 10_000
_PARENT_POLL_SECONDS = 0.5

_worker_state: dict[str, Worker[Any, Any]] = {}


class Worker[Chunk, Result](Protocol):
    """A picklable object that holds a model and applies it to chunks."""

    @property
    def requested_device(self) -> Device:
        """The device that the user requested, or None if each process selects its own default."""
        ...

    def copy_for_device(self, device: Device) -> Self:
        """Return a copy whose model runs on `device`."""
        ...

    def process_chunk(self, chunk: Chunk, /) -> Result:
        """Return the picklable result of one chunk."""
        ...


@dataclass(frozen=True)
class _AnnotationWorker:
    """Adapts an annotator to `Worker`."""

    annotator: Annotator

    @property
    def requested_device(self) -> Device:
        return self.annotator.engine.requested_device

    def copy_for_device(self, device: Device) -> Self:
        return type(self)(replace(self.annotator, engine=self.annotator.engine.copy_for_device(device)))

    def process_chunk(self, tasks: Sequence[ClipTask]) -> list[bytes]:
        return self.annotator.annotate_clips(tasks)


def execute_tasks(
    annotator: Annotator,
    tasks: Iterator[ClipTask],
    clip_count: int | None,
    *,
    worker_count: int,
    use_ray: bool,
) -> Iterator[list[bytes]]:
    """Annotate `tasks` in chunks, and yield each chunk's JSON lines in order.

    Args:
        annotator: The annotator, which is pickled for each worker.
        tasks: The clips to annotate.
        clip_count: The number of clips, or None for a source with embedded audio, which is not counted.
        worker_count: The number of worker processes. Without Ray, 1 means this process.
        use_ray: Whether to run the workers on the Ray cluster.

    Raises:
        VoicelexError: If a worker process dies.
    """
    chunk_size = _choose_chunk_size(clip_count, worker_count)
    chunks = batch_by_size(tasks, lambda task: estimate_entry_size(task.entry), max_count=chunk_size)
    return execute_chunks(
        _AnnotationWorker(annotator),
        chunks,
        lambda chunk: chunk[0].entry.clip.name,
        worker_count=worker_count,
        use_ray=use_ray,
    )


def execute_chunks[Chunk, Result](
    worker: Worker[Chunk, Result],
    chunks: Iterator[Chunk],
    get_name: Callable[[Chunk], str],
    *,
    worker_count: int,
    use_ray: bool,
) -> Iterator[Result]:
    """Yield `worker.process_chunk` of each chunk, in order.

    Args:
        worker: The worker, which is pickled for each process.
        chunks: The units of work.
        get_name: Returns the name of a chunk's first audio file, for error messages.
        worker_count: The number of worker processes. Without Ray, 1 means this process.
        use_ray: Whether to run the workers on the Ray cluster.

    Raises:
        VoicelexError: If a worker process dies.
    """
    # A daemon process is not allowed to have children.
    if not use_ray and (worker_count == 1 or multiprocessing.current_process().daemon):
        yield from map(worker.process_chunk, chunks)
        return

    pending_clip_names: deque[str] = deque()  # The first clip of each submitted, unfinished chunk.

    def submit_chunks() -> Iterator[Chunk]:
        for chunk in chunks:
            pending_clip_names.append(get_name(chunk))
            yield chunk

    if use_ray:
        results = _execute_on_ray(worker, submit_chunks(), worker_count)
    else:
        results = _execute_in_processes(worker, submit_chunks(), worker_count)
    try:
        for result in results:
            pending_clip_names.popleft()
            yield result
    except BrokenExecutor as error:
        location = f" at {pending_clip_names[0]} or a clip soon after it" if pending_clip_names else ""
        raise VoicelexError(
            f"a worker died{location}. It may have run out of memory, or a damaged file may have crashed its "
            "decoder. The completed rows are saved: run again, with fewer jobs or without that file."
        ) from error


def compute_gpu_fraction(gpu_count: float, worker_count: int) -> float:
    """Return the largest fraction of one GPU that each worker can reserve so that all workers fit."""
    if not gpu_count:
        return 0
    workers_per_gpu = math.ceil(worker_count / gpu_count)
    # Round down to Ray's resolution, or the fractions on one GPU could sum to more than 1.
    return _RAY_RESOURCE_RESOLUTION // workers_per_gpu / _RAY_RESOURCE_RESOLUTION


def _choose_chunk_size(clip_count: int | None, worker_count: int) -> int:
    if clip_count is None:
        return _UNCOUNTED_SOURCE_CHUNK_SIZE
    chunk_size = clip_count // (_CHUNKS_PER_WORKER * worker_count)
    return min(max(chunk_size, _MIN_CHUNK_SIZE), _MAX_CHUNK_SIZE)


def _execute_in_processes[Chunk, Result](
    worker: Worker[Chunk, Result], chunks: Iterator[Chunk], worker_count: int
) -> Iterator[Result]:
    # loky divides the cores among its workers, and needs no `if __name__` guard in scripts.
    from joblib import Parallel, delayed

    parallel = Parallel(
        worker_count,
        backend="loky",
        return_as="generator",
        batch_size=1,
        initializer=_initialize_worker,
        initargs=(worker, os.getpid()),
    )
    yield from parallel(delayed(_process_chunk)(chunk) for chunk in chunks)


def _initialize_worker(worker: Worker[Any, Any], parent_pid: int) -> None:
    _worker_state["worker"] = worker
    threading.Thread(target=_monitor_parent, args=[parent_pid], daemon=True).start()


def _monitor_parent(parent_pid: int) -> None:
    """Exit this worker when its parent exits, because a killed parent cannot stop its workers."""
    while os.getppid() == parent_pid:
        time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)


def _process_chunk(chunk: Any) -> Any:
    return _worker_state["worker"].process_chunk(chunk)


class _RayActor:
    """A Ray Data actor that maps a pickled chunk to its pickled result."""

    def __init__(self, pickled_worker: bytes) -> None:
        # Ray's own deserialization would make the worker's arrays read-only.
        self._worker = pickle.loads(pickled_worker)

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        result = self._worker.process_chunk(pickle.loads(row["chunk"]))
        return {"result": pickle.dumps(result)}


def _execute_on_ray[Chunk, Result](
    worker: Worker[Chunk, Result], chunks: Iterator[Chunk], worker_count: int
) -> Iterator[Result]:
    try:
        import ray.data
        from ray.exceptions import OutOfMemoryError, RayActorError
    except ImportError:
        raise VoicelexError("Ray is not installed. Install it: pip install 'ray[data]'") from None

    for pickled_chunks in batch_by_size(
        map(pickle.dumps, chunks),
        len,
        max_count=_RAY_DATASET_CHUNK_COUNT,
        max_bytes=_RAY_DATASET_BYTES_PER_WORKER * worker_count,
    ):
        items = [{"chunk": pickled_chunk} for pickled_chunk in pickled_chunks]
        dataset = ray.data.from_items(items, override_num_blocks=len(items))
        dataset.context.execution_options.preserve_order = True

        gpu_fraction = 0.0
        if worker.requested_device != "cpu":
            gpu_fraction = compute_gpu_fraction(ray.cluster_resources().get("GPU", 0), worker_count)
        # Ray exposes only the reserved GPU to a worker, but may expose all GPUs to one that reserved none.
        ray_worker = worker.copy_for_device(None if gpu_fraction else "cpu")
        results = dataset.map(
            _RayActor,
            fn_constructor_args=[pickle.dumps(ray_worker)],
            compute=ray.data.ActorPoolStrategy(size=worker_count),
            num_cpus=1,
            num_gpus=gpu_fraction,
            max_task_retries=_RAY_MAX_RETRIES,
        )
        try:
            for row in results.iter_rows():
                yield pickle.loads(row["result"])
        except (RayActorError, OutOfMemoryError) as error:
            raise BrokenExecutor from error

from types import SimpleNamespace

import numpy as np
import pytest

from voicelex.audio.source import Clip
from voicelex.corpus.annotation.executors import execute_tasks
from voicelex.corpus.annotation.rows import ClipTask
from voicelex.corpus.batching import MAX_BATCH_BYTES, batch_by_size
from voicelex.manifests.entries import ManifestEntry

CLIP_BYTES = MAX_BATCH_BYTES // 2


def test_batch_by_size_ends_batch_at_either_limit():
    batches = batch_by_size([1, 1, 1, 50, 4, 6, 1], int, max_count=3, max_bytes=10)
    assert list(batches) == [[1, 1, 1], [50], [4, 6], [1]]


@pytest.mark.parametrize(
    "create_audio",
    [bytes, lambda size: {"bytes": bytes(size)}, lambda size: {"array": np.zeros(size, np.uint8)}],
    ids=["bytes", "bytes_cell", "array_cell"],
)
def test_execute_tasks_reads_ahead_by_bytes(create_audio):
    task = ClipTask(ManifestEntry(Clip(create_audio(CLIP_BYTES)), {}), checksum="0", previous_row=None)
    tasks = iter([task] * 100)
    annotator = SimpleNamespace(annotate_clips=list)
    next(execute_tasks(annotator, tasks, None, worker_count=1, use_ray=False))
    assert len(list(tasks)) == 98

"""Parallel decoding and its read-ahead."""

import threading

import numpy as np
import pytest
import torch

from tests.support import MAN_PATH
from voicelex.audio.constants import SAMPLE_RATE, WINDOW_SAMPLES
from voicelex.runtime import reading, threads


@pytest.fixture
def reader(monkeypatch):
    monkeypatch.setattr(threads, "get_worker_count", lambda: 2)
    with threads.WorkerPool() as pool:
        yield reading.ClipReader(pool, torch.device("cpu"), sample_rate=SAMPLE_RATE, channel=None)


def test_read_clips_bounds_read_ahead_of_long_clips_in_bytes(reader):
    ten_minutes = np.tile(np.int8([0, 1]), 300 * SAMPLE_RATE)
    consumed_samples = 0
    for window in reader.read_clips([ten_minutes] * 8):
        consumed_samples += len(window.samples)
        decoded_samples = sum(accumulator.sample_count for accumulator in reader.accumulators)
        assert decoded_samples - consumed_samples <= 18 * WINDOW_SAMPLES
    assert consumed_samples == 8 * len(ten_minutes)


def test_read_clips_decodes_generator_in_workers(reader, monkeypatch):
    decoding_threads = set()
    read_windows = reading.read_windows

    def record_thread(clip):
        decoding_threads.add(threading.current_thread())
        return read_windows(clip)

    monkeypatch.setattr(reading, "read_windows", record_thread)
    assert len(list(reader.read_clips(iter([MAN_PATH] * 4)))) == 4
    assert decoding_threads
    assert threading.current_thread() not in decoding_threads


def test_read_clips_names_missing_file_of_generator(reader):
    list(reader.read_clips(iter([MAN_PATH, "missing.wav"])))
    assert [accumulator.name for accumulator in reader.accumulators] == [MAN_PATH, "missing.wav"]
    assert str(reader.accumulators[1].read_error) == "no such file"

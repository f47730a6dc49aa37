"""Grouping of windows into batches."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.runtime.batching import BatchPolicy, Window, group_into_batches

MAX_WINDOW_SAMPLES = 40 * SAMPLE_RATE


def create_windows(lengths):
    return (Window(np.broadcast_to(0, length), index, None) for index, length in enumerate(lengths))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@given(lengths=st.lists(st.integers(1, MAX_WINDOW_SAMPLES), max_size=60), seconds=st.integers(1, 700))
def test_group_into_batches_keeps_every_window_within_limit(device, lengths, seconds):
    policy = BatchPolicy.from_device(torch.device(device), seconds)
    batches = list(filter(None, group_into_batches(create_windows(lengths), policy)))
    assert sorted(window.position for batch in batches for window in batch) == list(range(len(lengths)))
    for batch in batches:
        shape = policy.compute_shape(len(batch), len(batch[0].samples))
        assert shape[0] >= len(batch)
        assert shape[1] >= max(len(window.samples) for window in batch)
        assert len(batch) == 1 or math.prod(shape) <= seconds * SAMPLE_RATE


@pytest.mark.parametrize("length", [0, 100_000])
def test_group_into_batches_yields_during_endless_input(length):
    windows = create_windows(itertools.repeat(length))
    policy = BatchPolicy.from_device(torch.device("cpu"), max_batch_seconds=20)
    next(group_into_batches(windows, policy))
    assert next(windows).position <= 20 * policy.sorted_batch_count  # each counts as at least 1 s


def test_compute_shape_gives_few_lengths_on_gpu():
    policy = BatchPolicy.from_device(torch.device("cuda"))
    lengths = {policy.compute_shape(1, length)[1] for length in range(1, MAX_WINDOW_SAMPLES, 1_000)}
    assert len(lengths) <= 24

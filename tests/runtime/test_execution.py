"""The structure of the accelerator path, on the meta device, whose tensors have shapes but no values."""

import contextlib
import copy

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.encoders.support import create_tiny_backbone
from tests.support import max_score_difference
from voicelex.audio.constants import SAMPLE_RATE
from voicelex.predictor import get_engine
from voicelex.runtime import execution
from voicelex.runtime.batching import BatchPolicy, group_into_batches
from voicelex.runtime.pipeline import EncoderPipeline

# Operations that wait for a GPU although they return tensors on it.
SYNCHRONIZING_OPERATIONS = ("eigh", "svd", "nonzero", "unique", "masked_select")


class TransferRecorder(TorchDispatchMode):
    """Records "in" and "out" for each transfer, and fails on any other contact between host and device."""

    def __init__(self):
        super().__init__()
        self.transfers = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        reads_device = any(tensor.is_meta for tensor in tensors)
        reads_host = any(tensor.is_cpu and tensor.ndim for tensor in tensors)
        destination = kwargs.get("device") or next(
            (arg for arg in args if isinstance(arg, torch.device)), None
        )
        if reads_device and destination == torch.device("cpu"):
            self.transfers.append("out")
            return torch.zeros(args[0].shape)
        if reads_host and (reads_device or destination == torch.device("meta")):
            self.transfers.append("in")
        assert not (reads_device and any(name in function.__name__ for name in SYNCHRONIZING_OPERATIONS))
        return function(*args, **kwargs)  # reading a value of a meta tensor raises


@pytest.fixture(autouse=True)
def no_autocast(monkeypatch):
    """The meta device does not support the context in which the model disables autocast."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())


@pytest.fixture(scope="module")
def meta_pipeline(predictor):
    """A pipeline on the meta device whose batches hold four windows of 3 s."""
    engine = get_engine(predictor)
    encoder = copy.deepcopy(engine.pipeline.encoder).to("meta")
    pipeline = EncoderPipeline(encoder, head=engine.head, max_batch_seconds=13)
    list(pipeline.encode_clips([]))  # moves the head to the device
    return pipeline


@pytest.fixture(scope="module")
def waveforms(man_samples):
    return [man_samples[: 3 * SAMPLE_RATE - 100 * index] for index in range(8)]


def record_transfers(pipeline, clips):
    with TransferRecorder() as recorder:
        assert len(list(pipeline.encode_clips(clips, sample_rate=SAMPLE_RATE))) == len(clips)
    return recorder.transfers


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_encode_clips_transfers_each_batch_once_in_each_direction(meta_pipeline, waveforms, device):
    clips = [torch.from_numpy(samples).to(device) for samples in waveforms]
    assert record_transfers(meta_pipeline, clips) == ["in", "out"] * 2


def test_encode_clips_with_backbone_transfers_once_in_each_direction(meta_pipeline, waveforms, tmp_path):
    pipeline = EncoderPipeline(meta_pipeline.encoder, backbone=create_tiny_backbone(tmp_path))
    list(pipeline.encode_clips([]))  # moves the backbone to the device
    assert record_transfers(pipeline, waveforms) == ["in", "out"]


def limit_batch_rows(monkeypatch, max_row_count):
    """Make larger batches run out of memory, and return the list to which each attempt's rows are added."""
    attempted_row_counts = []
    compute_outputs = execution._compute_outputs

    def compute_outputs_within_limit(model, waveforms, lengths):
        attempted_row_counts.append(len(waveforms))
        if len(waveforms) > max_row_count:
            raise torch.OutOfMemoryError
        return compute_outputs(model, waveforms, lengths)

    monkeypatch.setattr(execution, "_compute_outputs", compute_outputs_within_limit)
    return attempted_row_counts


def test_encode_clips_halves_batches_after_out_of_memory(meta_pipeline, waveforms, monkeypatch):
    attempted_row_counts = limit_batch_rows(monkeypatch, 2)
    record_transfers(meta_pipeline, waveforms)
    assert attempted_row_counts == [4, 2, 2, 2, 2]


def test_encode_clips_raises_if_one_window_is_out_of_memory(meta_pipeline, waveforms, monkeypatch):
    attempted_row_counts = limit_batch_rows(monkeypatch, 0)
    with pytest.raises(torch.OutOfMemoryError):
        record_transfers(meta_pipeline, waveforms)
    assert attempted_row_counts == [4, 2, 1]


def test_accelerator_path_matches_cpu_path(predictor, man_samples, woman_samples, monkeypatch):
    """The GPU's scheduling and rounded shapes run on the CPU here, so that the results have values."""
    clips = [man_samples[:30_000], np.zeros(SAMPLE_RATE), woman_samples[:47_000], man_samples[:41_000]]
    expected = predictor.describe_batch(clips, sample_rate=SAMPLE_RATE, errors="return")
    policy = BatchPolicy.from_device(torch.device("cuda"))

    def map_windows(runner, convert, windows, pool):
        return runner._run_on_accelerator(convert, policy, group_into_batches(windows, policy), pool)

    monkeypatch.setattr(execution.BatchRunner, "map_windows", map_windows)
    actual = predictor.describe_batch(clips, sample_rate=SAMPLE_RATE, errors="return")
    assert str(actual.pop(1)) == str(expected.pop(1))
    assert max(map(max_score_difference, actual, expected, strict=True)) < 1e-4

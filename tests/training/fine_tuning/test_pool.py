"""The storage of the pool's shards, with random rows in place of real examples."""

import numpy as np
import pytest
import torch

from voicelex.encoders.compact.model import CompactEncoder
from voicelex.training.distillation.examples import ExampleBatch
from voicelex.training.distillation.student import NetworkInputs
from voicelex.training.fine_tuning import pool
from voicelex.training.fine_tuning.pool import Anchors, ExamplePool, Origins, PoolRows

ROW_COUNT = 4


def create_random_shard(sampler, encoder, rng):
    """Return a shard in which every field has the same values, drawn from both random generators."""
    values = torch.rand(ROW_COUNT) + torch.from_numpy(rng.random(ROW_COUNT)).float()
    group_types = (NetworkInputs, ExampleBatch, Anchors, Origins)
    return PoolRows(*(group_type(*[values] * len(group_type._fields)) for group_type in group_types))


@pytest.fixture
def open_pool(tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "_create_shard", create_random_shard)
    return lambda: ExamplePool(tmp_path, None, CompactEncoder())


def test_deleted_shard_is_recreated_with_same_rows(open_pool, tmp_path):
    expected = open_pool().load_shards([0, 1]).inputs.bands

    example_pool = open_pool()
    example_pool.delete_shard(1)
    example_pool.delete_shard(-1)
    assert [path.name for path in tmp_path.iterdir()] == ["0.pt"]
    assert torch.equal(example_pool.load_shards([0, 1]).inputs.bands, expected)


def test_sample_rows_takes_every_field_from_same_row(open_pool):
    example_pool = open_pool()
    shard_indices = [2, 0, 2, 1]
    rows = example_pool.sample_rows(shard_indices, np.random.default_rng(0), torch.device("cpu"))

    for value, shard_index in zip(rows.inputs.bands, shard_indices, strict=True):
        assert value in example_pool.load_shards([shard_index]).inputs.bands
    assert all(torch.equal(tensor, rows.inputs.bands) for group in rows for tensor in group)

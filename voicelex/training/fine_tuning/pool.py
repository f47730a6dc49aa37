"""A pool of examples on disk, each with its spectra and the initial encoder's outputs for it.

Creating an example takes longer than training on it, so fine-tuning uses each one several times.
"""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from voicelex.atomic_io import write_atomically
from voicelex.encoders.compact.model import CompactEncoder
from voicelex.encoders.compact.network import pool_statistics
from voicelex.encoders.compact.precision import create_fastest_encoder
from voicelex.training.distillation import crops
from voicelex.training.distillation.crops import Crop
from voicelex.training.distillation.examples import ExampleBatch, ExampleSampler
from voicelex.training.distillation.student import (
    NetworkInputs,
    compute_training_spectra,
    run_frozen_network,
)

NO_INDEX = -1
OPEN_SHARD_COUNT = 400  # The most shards that are memory-mapped at a time. Each has 12 MB.

# The number of examples of each kind in a shard.
_REAL_COUNT = 52
_SHOUT_COUNT = 6
_WHISPER_COUNT = 4
_SYNTHETIC_SPEAKER_COUNT = 12
_HIGH_PITCH_COUNT = 2
_WAILING_COUNT = 4
_SINGING_COUNT = 4
_OVERLAP_COUNT = 24
_NON_SPEECH_COUNT = 18
_RATED_COUNT = 2


class Anchors(NamedTuple):
    """The outputs of the initial encoder that fine-tuning preserves.

    Attributes:
        frame_outputs: (rows, frames, len(FrameOutput)).
        pitch_logits: (rows, frames, N_PITCH_BINS).
        pooled: (rows, POOLED_DIM). The statistics under the examples' speech masks.
    """

    frame_outputs: Tensor
    pitch_logits: Tensor
    pooled: Tensor


class Origins(NamedTuple):
    """Which labels apply to each row. Each field has shape (rows,), and is `NO_INDEX` where none does.

    Attributes:
        speaker_indices: The speaker whose identity, sex and age the row has.
        segment_indices: The segment whose emotion and voice quality the row has.
    """

    speaker_indices: Tensor
    segment_indices: Tensor


class PoolRows(NamedTuple):
    """Rows of the pool. Their `examples` have targets, but no waveforms."""

    inputs: NetworkInputs
    examples: ExampleBatch
    anchors: Anchors
    origins: Origins


class ExamplePool:
    """An unlimited sequence of shards in `directory`, each of which is written when it is first read.

    Args:
        directory: The directory of the shards.
        sampler: The source of the examples. A shard's index seeds its draws.
        encoder: The initial encoder, on the CPU.
    """

    def __init__(self, directory: Path, sampler: ExampleSampler, encoder: CompactEncoder) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._directory = directory
        self._sampler = sampler
        self._encoder = create_fastest_encoder(encoder)
        self._load_shard = functools.lru_cache(OPEN_SHARD_COUNT)(self._read_or_create_shard)

    def load_shards(self, shard_indices: Sequence[int]) -> PoolRows:
        """Return all rows of the shards at `shard_indices`."""
        return _merge_rows([self._load_shard(index) for index in shard_indices], torch.cat)

    def sample_rows(
        self, shard_indices: Sequence[int], rng: np.random.Generator, device: torch.device
    ) -> PoolRows:
        """Draw one row from each of the shards at `shard_indices`, and return them on `device`."""
        shards = [self._load_shard(index) for index in shard_indices]
        rows = rng.integers(len(shards[0].inputs.bands), size=len(shards)).tolist()

        def stack_rows(tensors: Sequence[Tensor]) -> Tensor:
            return torch.stack([tensor[row] for tensor, row in zip(tensors, rows, strict=True)]).to(device)

        return _merge_rows(shards, stack_rows)

    def delete_shard(self, index: int) -> None:
        """Free the disk space of a shard, if it exists. Reading it again would recreate it."""
        self._get_path(index).unlink(missing_ok=True)

    def _get_path(self, index: int) -> Path:
        return self._directory / f"{index}.pt"

    def _read_or_create_shard(self, index: int) -> PoolRows:
        path = self._get_path(index)
        if not path.exists():
            with torch.random.fork_rng(devices=[]), write_atomically(path) as temporary_path:
                torch.manual_seed(index)
                shard = _create_shard(self._sampler, self._encoder, np.random.default_rng(index))
                torch.save([tuple(group) for group in shard], temporary_path)
        return _assemble_rows(torch.load(path, weights_only=True, mmap=True))


def _assemble_rows(groups: Sequence[Sequence[Tensor]]) -> PoolRows:
    inputs, examples, anchors, origins = groups
    return PoolRows(NetworkInputs(*inputs), ExampleBatch(*examples), Anchors(*anchors), Origins(*origins))


def _merge_rows(shards: Sequence[PoolRows], merge: Callable[[Any], Tensor]) -> PoolRows:
    """Call `merge` on the shards' tensors of each field, and convert floating-point results to float32."""
    groups = []
    for shard_groups in zip(*shards, strict=True):
        merged = [merge(tensors) for tensors in zip(*shard_groups, strict=True)]
        groups.append([tensor.float() if tensor.is_floating_point() else tensor for tensor in merged])
    return _assemble_rows(groups)


def _create_shard(sampler: ExampleSampler, encoder: CompactEncoder, rng: np.random.Generator) -> PoolRows:
    labeled_crops, origins = _sample_labeled_crops(sampler, rng)
    row_crops = labeled_crops + _sample_unlabeled_crops(sampler, rng)
    rows = [sampler.create_example(crop, rng) for crop in row_crops]
    rows += [sampler.sample_rated_example(rng) for _ in range(_RATED_COUNT)]
    origins += [(NO_INDEX, NO_INDEX)] * (len(rows) - len(origins))
    examples = ExampleBatch.from_examples(rows)

    spectra = compute_training_spectra(encoder, examples)
    output = run_frozen_network(encoder, NetworkInputs(spectra.bands, spectra.details))
    pooled = pool_statistics(output.hidden_states, examples.speech_mask)
    no_samples = torch.empty(len(rows), 0)
    return PoolRows(
        NetworkInputs(spectra.bands.half(), spectra.details.half()),
        examples._replace(samples=no_samples, clean_samples=no_samples),
        Anchors(output.frame_outputs.half(), output.pitch_logits.half(), pooled.half()),
        Origins(*torch.tensor(origins).T),
    )


def _sample_labeled_crops(
    sampler: ExampleSampler, rng: np.random.Generator
) -> tuple[list[Crop], list[tuple[int, int]]]:
    """Draw the crops of known speakers, and return them with their rows of `Origins`."""
    row_crops = []
    origins = []
    for index in sampler.sample_indices(_REAL_COUNT, rng).tolist():
        segment = sampler.segments[index]
        row_crops.append(sampler.interrupt_randomly(crops.sample_crop(segment, rng), rng))
        origins.append((segment.speaker_index, index))
    for transform_crop, count in (
        (crops.simulate_shout, _SHOUT_COUNT),
        (crops.simulate_whisper, _WHISPER_COUNT),
    ):
        for index in sampler.sample_indices(count, rng):
            segment = sampler.segments[index]
            row_crops.append(transform_crop(crops.sample_crop(segment, rng), rng))
            origins.append((segment.speaker_index, NO_INDEX))
    return row_crops, origins


def _sample_unlabeled_crops(sampler: ExampleSampler, rng: np.random.Generator) -> list[Crop]:
    row_crops = [crops.simulate_high_pitch(sampler.sample_crop(rng), rng) for _ in range(_HIGH_PITCH_COUNT)]
    row_crops += [crops.simulate_wailing(sampler.sample_crop(rng), rng) for _ in range(_WAILING_COUNT)]
    row_crops += [crops.simulate_singing(sampler.sample_crop(rng), rng) for _ in range(_SINGING_COUNT)]
    row_crops += [sampler.sample_synthetic_speaker(rng) for _ in range(_SYNTHETIC_SPEAKER_COUNT)]
    row_crops += [sampler.sample_multiple_speakers(rng) for _ in range(_OVERLAP_COUNT)]
    return row_crops + [sampler.sample_non_speech(rng) for _ in range(_NON_SPEECH_COUNT)]

"""Classification and conversion of a decomposer's input: arrays, tensors, clips or Descriptions."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from voicelex.audio.source import Clip
from voicelex.errors import DataError
from voicelex.lise.protocols import VoiceDescription


def collect_voice_inputs(X: Any) -> list[Any]:
    """Return the clips or Descriptions in `X`, which may be one item or a sequence of them.

    The result is empty if `X` contains embeddings.
    """
    if _is_voice_input(X):
        return [X]
    if isinstance(X, list | tuple) and X and _is_voice_input(X[0]):
        return list(X)
    return []


def compute_speaker_means(embeddings: Tensor, speakers: Sequence[Any]) -> Tensor:
    """Average (n_samples, embedding_dim) `embeddings` by speaker label. The rows are sorted by label."""
    if len(speakers) != len(embeddings):
        raise DataError(
            f"there are {len(speakers)} speaker labels for {len(embeddings)} embeddings; expected one each."
        )
    labels = [str(speaker) for speaker in speakers]
    _, speaker_indices, clip_counts = np.unique(labels, return_inverse=True, return_counts=True)
    sums = embeddings.new_zeros(len(clip_counts), embeddings.shape[1])
    sums.index_add_(0, torch.tensor(speaker_indices, device=embeddings.device), embeddings)
    return sums / torch.tensor(clip_counts, device=embeddings.device)[:, None]


def to_float_tensor(values: Tensor) -> Tensor:
    """Return a float64 tensor unchanged, and convert any other tensor to float32."""
    return values if values.dtype == torch.float64 else values.float()


def convert_like(original_input: Any, result: Tensor) -> Any:
    """Return `result` as a tensor if `original_input` is a tensor, and otherwise as a NumPy array."""
    return result if isinstance(original_input, Tensor) else result.numpy()


@contextmanager
def translate_value_errors() -> Iterator[None]:
    """Re-raise a `ValueError`, such as those from scikit-learn's validation, as a `DataError`."""
    try:
        yield
    except ValueError as error:
        raise DataError(str(error)) from error


def _is_voice_input(item: Any) -> bool:
    if isinstance(item, tuple) and len(item) == 2:
        samples, sample_rate = item
        if np.ndim(samples) > 0 and np.ndim(sample_rate) == 0:
            return True
    # Subclasses of dict are excluded because SciPy's DOK sparse matrix is one.
    if type(item) is dict:
        return True
    return isinstance(item, str | bytes | os.PathLike | io.IOBase | Clip | VoiceDescription)

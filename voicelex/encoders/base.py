"""The protocol for a user's speaker encoder, device selection and validation of embeddings."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch

from voicelex.errors import DataError, VoicelexError

Device = str | torch.device | None


class SpeakerEncoder(Protocol):
    """The interface of an encoder whose embeddings can replace the compact encoder's."""

    @property
    def name(self) -> str:
        """An identifier that must change with the weights, because only it ties a head to its encoder."""
        ...

    def embed(self, clips: Sequence[np.ndarray]) -> np.ndarray:
        """Embed mono float32 clips at 16 kHz, each under 40 s, as a (clips, embedding_dim) array."""
        ...


def resolve_device(device: Device) -> torch.device:
    """Return the requested device. For None, return CUDA if this process can use it, or else the CPU.

    Raises:
        VoicelexError: If the requested device cannot be used.
    """
    if device is None:
        # In a fork of a process that has initialized CUDA, torch reports it as available but cannot use it.
        is_cuda_usable = not torch.cuda._is_in_bad_fork() and torch.cuda.is_available()
        return torch.device("cuda" if is_cuda_usable else "cpu")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError) as error:
        reason = str(error).splitlines()[0]
        raise VoicelexError(f"device {device!r} cannot be used ({reason}). Try device='cpu'.") from error


def to_numpy(values: Any) -> Any:
    """Convert a tensor on any device to a float32 or float64 array, and return anything else unchanged."""
    if not isinstance(values, torch.Tensor):
        return values
    if values.dtype != torch.float64:
        values = values.float()
    return values.numpy(force=True)


def validate_embeddings(values: Any, *, embedding_dim: int | None = None) -> np.ndarray:
    """Convert one embedding or several to a float64 array of shape (n, embedding_dim).

    Raises:
        DataError: If `values` is not numeric, is empty, has another shape, or contains NaN or infinity.
    """
    try:
        embeddings = np.atleast_2d(np.asarray(to_numpy(values), dtype=np.float64))
    except (TypeError, ValueError) as error:
        raise DataError(f"expected an array of embeddings ({error}).") from error
    has_wrong_dim = bool(embedding_dim) and embeddings.shape[1] != embedding_dim
    if embeddings.ndim != 2 or not embeddings.size or has_wrong_dim:
        raise DataError(
            f"the embeddings have shape {embeddings.shape}; expected (n, {embedding_dim or 'embedding_dim'})."
        )
    is_finite_row = np.isfinite(embeddings).all(axis=1)
    if not is_finite_row.all():
        raise DataError(f"embedding {is_finite_row.argmin()} holds NaN or infinity.")
    return embeddings

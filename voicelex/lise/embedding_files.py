"""Reading and writing embeddings as NumPy `.npy` files."""

from pathlib import Path

import numpy as np

from voicelex.atomic_io import OutputType
from voicelex.encoders.base import validate_embeddings
from voicelex.errors import DataError


def load_embeddings(path: Path) -> np.ndarray:
    """Load and validate an array of shape (n_samples, embedding_dim). Pickled data is rejected."""
    try:
        return validate_embeddings(np.load(path, allow_pickle=False))
    except (OSError, ValueError, EOFError) as error:
        raise DataError(f"{path} is not a .npy file of embeddings: {error}") from error


def save_new_array(path: Path, values: np.ndarray) -> None:
    """Write `values` to `path`, raising `DataError` if that would replace any content."""
    with OutputType("an array").write_file(path) as temporary_path, temporary_path.open("wb") as file:
        np.save(file, values)

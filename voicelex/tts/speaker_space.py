"""The region of a synthesizer's speaker vectors that its fitted voices span."""

import numpy as np
import torch
from torch import Tensor

from voicelex.errors import DataError

# A principal component is dropped if its singular value is below this fraction of the largest.
_RANK_TOLERANCE = 1e-4


class SpeakerSpace:
    """Principal-component coordinates of speaker vectors, scaled to a root mean square radius of 1.

    A point is within the spread of the fitted voices if each coordinate is within their range, and it is no
    farther from their mean than the farthest of them.

    Args:
        mean: The mean speaker vector, of any shape.
        centered_vectors: (voices, ...) the fitted voices' speaker vectors minus `mean`.

    Attributes:
        points: (voices, components) the fitted voices' coordinates, as float64.
    """

    def __init__(self, mean: np.ndarray, centered_vectors: np.ndarray) -> None:
        voice_count = len(centered_vectors)
        rows = torch.tensor(centered_vectors).reshape(voice_count, -1)
        left_vectors, singular_values, components = torch.linalg.svd(rows, full_matrices=False)
        rank = int((singular_values > _RANK_TOLERANCE * singular_values[0]).sum())
        if singular_values[0] <= _RANK_TOLERANCE * np.linalg.norm(mean):
            raise DataError("the fitted speaker_vectors are all equal. Fit on different voices.")
        scale = singular_values.norm() / voice_count**0.5
        self.points = (left_vectors * singular_values / scale)[:, :rank].double()
        self._mean = mean
        self._components = scale * components[:rank]
        self._minimums, self._maximums = self.points.aminmax(dim=0)
        self._max_radius = self.points.norm(dim=1).max()

    def clip_points(self, points: Tensor) -> Tensor:
        """Move (..., components) `points` into the spread of the fitted voices."""
        points = points.clamp(self._minimums, self._maximums)
        return points / (points.norm(dim=-1, keepdim=True) / self._max_radius).clamp_min(1)

    def to_speaker_vector(self, point: Tensor) -> np.ndarray:
        """Return the float32 speaker vector at a (components,) `point`."""
        return self._mean + (point.float() @ self._components).numpy().reshape(self._mean.shape)

"""The interfaces through which LISE uses `Description` and `AttributePredictor`.

Both classes are in higher layers and import this package, so it cannot import them.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np

from voicelex.audio.source import Audio


class VoiceDescription(ABC):
    """The members of a `Description` that LISE uses.

    Attributes:
        scores: The score of each word, from 0 to 1.
    """

    scores: dict[str, float]

    @property
    @abstractmethod
    def embedding(self) -> np.ndarray:
        """The speaker embedding, of shape (embedding_dim,)."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """The fingerprint of the model that produced the description."""

    @property
    @abstractmethod
    def measures(self) -> dict[str, float | None]:
        """The voice measures in physical units. A missing measure is None."""

    @property
    @abstractmethod
    def reliability(self) -> dict[str, float]:
        """The correlation of each word's score with its labels."""


class ClipEncoder(Protocol):
    """The members of an `AttributePredictor` that LISE uses to embed audio."""

    @property
    def fingerprint(self) -> str:
        """The model's identifier, in the form `<encoder fingerprint>-<head fingerprint>`."""
        ...

    def describe_batch(self, clips: Iterable[Audio]) -> Sequence[VoiceDescription]:
        """Return a description of each clip, in order."""
        ...


def get_encoder_fingerprint(source: VoiceDescription | ClipEncoder) -> str:
    """Return the part of a model fingerprint that identifies the encoder."""
    return source.fingerprint.partition("-")[0]

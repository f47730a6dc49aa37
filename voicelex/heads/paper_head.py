"""The paper's head, which projects a voice into a text model's embedding space and scores by cosine."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from torch import Tensor, nn
from torch.nn import functional as F

from voicelex.checkpoint.format import Tensors
from voicelex.encoders.features import FeatureBatch
from voicelex.heads.array_ops import AffineMap, register_arrays
from voicelex.heads.base import Head, Prediction, convert_arrays_to_float32
from voicelex.heads.outputs import MAX_INTENSITY, ValidationResult


class PaperLayers(nn.Module):
    """The forward pass of a `PaperHead`. The buffers are the head's fields of the same names."""

    word_vectors: Tensor
    intensity_lines: Tensor
    probability_lines: Tensor

    def __init__(self, head: PaperHead) -> None:
        super().__init__()
        self.projection = AffineMap(head.projection)
        register_arrays(
            self,
            word_vectors=head.word_vectors,
            intensity_lines=head.intensity_lines,
            probability_lines=head.probability_lines,
        )

    def forward(self, batch: FeatureBatch) -> Prediction:
        """Predict the unit-length voice vectors and the word ratings of a batch of tensors."""
        vectors = F.normalize(self.projection(batch.embedding))
        cosines = F.linear(vectors, self.word_vectors)
        intensities = cosines * self.intensity_lines[0] + self.intensity_lines[1]
        logits = cosines * self.probability_lines[0] + self.probability_lines[1]
        return Prediction(
            vectors=vectors,
            outputs=vectors[:, :0],
            intensities=intensities.clip(0.0, MAX_INTENSITY),
            probabilities=logits.sigmoid(),
            class_probabilities=vectors[:, :0],
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class PaperHead(Head):
    """A linear projection of the speaker embedding into a text embedding space.

    Attributes:
        backend_name: The name of the text backend that the head was trained with.
        keyword: The word that is appended to each term before it is embedded, such as "speech".
        projection: Shape (text_dim, embedding_dim + 1), with the bias last.
        word_vectors: Shape (words, text_dim), the text embeddings of the rated words.
        word_reliabilities: Shape (words,), the reliability of each word's cosine, which determines how far
            its scores range from 0.5.
        validations: The validation result of each rated word.
        intensity_lines: Shape (2, words), the slope and intercept from a word's cosine to its mean rating.
        probability_lines: Shape (2, words), the slope and intercept from a word's cosine to the logit of
            the probability that an annotator uses it.
    """

    kind = "paper"

    backend_name: str
    keyword: str | None
    projection: np.ndarray
    word_vectors: np.ndarray
    word_reliabilities: np.ndarray
    validations: tuple[ValidationResult, ...]
    intensity_lines: np.ndarray
    probability_lines: np.ndarray

    def __post_init__(self) -> None:
        convert_arrays_to_float32(self)

    @property
    def axes(self) -> tuple[str, ...]:
        """Placeholder names for the dimensions of the text embedding space."""
        return tuple(f"text-{index}" for index in range(len(self.projection)))

    def create_layers(self) -> PaperLayers:
        """Return the forward pass as a new module."""
        return PaperLayers(self)

    def replace_validations(self, validations: Mapping[str, ValidationResult]) -> Self:
        """Return a copy with new validation results for the rated words that are keys of `validations`."""
        merged_validations = tuple(
            validations.get(word, current) for word, current in zip(self.words, self.validations, strict=True)
        )
        return replace(self, validations=merged_validations)

    def to_state(self) -> tuple[dict[str, Any], Tensors]:
        """Return the config and tensors that checkpoints store. Their keys determine the fingerprint."""
        config = {
            "alias": self.legacy_fingerprint,
            "words": self.words,
            "backend_name": self.backend_name,
            "keyword": self.keyword,
            "validities": [validation.to_state() for validation in self.validations],
        }
        tensors = {
            "reference": self.reference,
            "sexes": self.sexes,
            "embedding_weights": self.embedding_weights,
            "projection": self.projection,
            "word_vectors": self.word_vectors,
            "word_reliabilities": self.word_reliabilities,
            "intensity_lines": self.intensity_lines,
            "chance_lines": self.probability_lines,
        }
        return config, tensors

    @classmethod
    def from_state(cls, config: dict[str, Any], tensors: Tensors) -> Self:
        """Create a head from the result of `to_state`."""
        return cls(
            legacy_fingerprint=config["alias"],
            words=tuple(config["words"]),
            backend_name=config["backend_name"],
            keyword=config["keyword"],
            validations=tuple(ValidationResult.from_state(record) for record in config["validities"]),
            reference=tensors["reference"],
            sexes=tensors["sexes"],
            embedding_weights=tensors["embedding_weights"],
            projection=tensors["projection"],
            word_vectors=tensors["word_vectors"],
            word_reliabilities=tensors["word_reliabilities"],
            intensity_lines=tensors["intensity_lines"],
            probability_lines=tensors["chance_lines"],
        )

    def _compute_named_weights(self, direction: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
        """Return the rated words and their correlations with `direction` among the reference voices.

        The dimensions of a text embedding are not interpretable, so they are not reported.
        """
        projections = (self.reference - self.reference_mean) @ np.vstack([direction, self.word_vectors]).T
        return self.words, np.corrcoef(projections.T)[0, 1:]

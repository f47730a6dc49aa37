"""The paper's open-set method: its objective, and the head that is built from the trained layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from voicelex.datasets.labels import Dataset
from voicelex.evaluation.metrics import compute_correlations
from voicelex.heads.array_ops import apply_affine
from voicelex.heads.outputs import ValidationResult
from voicelex.heads.paper_head import PaperHead
from voicelex.training.gradient.linear_head import (
    RatedClips,
    collect_rated_clips,
    compute_mean_ratings,
    stack_speaker_embeddings,
)
from voicelex.training.heads.reliability import HELD_OUT_RATINGS
from voicelex.training.heads.ridge import fit_logistic_regression
from voicelex.training.heads.scaling import fit_affine_map
from voicelex.training.losses import top_k_negative_loss, weighted_cosine_loss


@dataclass(frozen=True, eq=False)
class PaperObjective:
    """The paper's equation 4: the weighted cosine loss plus `negative_weight` times the top-k negative loss.

    Attributes:
        word_vectors: The rated words' unit text embeddings, of shape (words, text_dim).
        backend_name: The name of the text backend that gave `word_vectors`.
        keyword: The word that was appended to each rated word before it was embedded.
        negative_weight: The weight of the top-k negative loss.
        margin: The cosine margin of that loss.
        k: The number of nearest negatives in that loss.
    """

    head_name: ClassVar[str] = "paper"

    word_vectors: np.ndarray
    backend_name: str
    keyword: str | None
    negative_weight: float = 0.5
    margin: float = 0.2
    k: int = 1

    def to_settings(self) -> dict[str, Any]:
        """Return the hyperparameters under the keys that settings.json and the model card use."""
        return {
            "text_backend": self.backend_name,
            "keyword": self.keyword,
            "negative_weight": self.negative_weight,
            "margin": self.margin,
            "k": self.k,
        }

    def compute_initial_bias(self, ratings: np.ndarray) -> np.ndarray:
        """Return the direction of the rating-weighted mean word vector, for (speakers, words) `ratings`."""
        centroid = ratings.mean(axis=0) @ self.word_vectors
        # A norm of sqrt(text_dim) gives entries near 1, like the outputs of the other objectives.
        return centroid / np.linalg.norm(centroid) * len(centroid) ** 0.5

    def compute_loss(self, outputs: Tensor, ratings: Tensor) -> Tensor:
        """Return the loss for (batch, text_dim) predicted embeddings and (batch, words) ratings."""
        word_vectors = torch.from_numpy(self.word_vectors).to(outputs)
        negative_loss = top_k_negative_loss(outputs, word_vectors, ratings, self.margin, self.k)
        return weighted_cosine_loss(outputs, word_vectors, ratings) + self.negative_weight * negative_loss

    def build_head(
        self,
        layer: np.ndarray,
        training: Dataset,
        calibration: Dataset,
        held_out_outputs: np.ndarray | None = None,
    ) -> PaperHead:
        """Build a head that predicts with the trained layer.

        The speakers of both datasets become the head's reference group.

        Args:
            layer: The (text_dim, embedding_dim + 1) affine map from speaker to text embeddings.
            training: The speakers that `layer` was trained on.
            calibration: The speakers on whom each word's reliability and probability are calibrated.
            held_out_outputs: Cross-validated (speakers, text_dim) outputs for `calibration`. Pass them if
                `layer` was trained on those speakers too.
        """
        training_clips = collect_rated_clips(training)
        all_clips = training_clips + collect_rated_clips(calibration)
        calibration_rows = slice(len(training_clips), None)
        outputs = compute_layer_outputs(layer, all_clips)
        if held_out_outputs is not None:
            outputs[calibration_rows] = held_out_outputs

        unit_outputs = outputs / np.linalg.norm(outputs, axis=1, keepdims=True)
        cosines = unit_outputs @ self.word_vectors.T
        ratings = compute_mean_ratings(all_clips)
        correlations = compute_correlations(cosines[calibration_rows], ratings[calibration_rows])
        return PaperHead(
            words=calibration.words,
            reference=unit_outputs,
            sexes=np.array([clips.speaker.sex for clips in all_clips]),
            embedding_weights=fit_affine_map(unit_outputs, stack_speaker_embeddings(all_clips)),
            backend_name=self.backend_name,
            keyword=self.keyword,
            projection=layer,
            word_vectors=self.word_vectors,
            word_reliabilities=correlations.clip(0),
            validations=tuple(ValidationResult(r, HELD_OUT_RATINGS) for r in correlations.tolist()),
            intensity_lines=np.array(fit_rating_lines(cosines, ratings, correlations)),
            probability_lines=_fit_probability_lines(cosines[calibration_rows], ratings[calibration_rows]),
        )


def compute_layer_outputs(layer: np.ndarray, rated_clips: Sequence[RatedClips]) -> np.ndarray:
    """Apply an affine `layer` to each speaker's embedding, and return the (speakers, outputs) result."""
    return apply_affine(stack_speaker_embeddings(rated_clips), layer)


def fit_rating_lines(
    values: np.ndarray, ratings: np.ndarray, correlations: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each word's slope and intercept for predicting its rating from its raw value.

    This is the least-squares line, slope = r · std(rating) / std(value), with the held-out correlation as r.
    A floor on r keeps every slope positive.

    Args:
        values: Raw values of shape (speakers, words).
        ratings: Mean ratings of the same shape.
        correlations: Each word's held-out r.
    """
    slopes = correlations.clip(0.01) * ratings.std(axis=0) / (values.std(axis=0) + 1e-9)
    intercepts = ratings.mean(axis=0) - slopes * values.mean(axis=0)
    return slopes, intercepts


def _fit_probability_lines(cosines: np.ndarray, ratings: np.ndarray) -> np.ndarray:
    """Return the (2, words) slopes and intercepts from a word's cosine to the logit that it is used."""
    lines = []
    for word_cosines, word_ratings in zip(cosines.T, ratings.T, strict=True):
        mean = word_cosines.mean()
        std = word_cosines.std() + 1e-9
        slope, intercept = fit_logistic_regression((word_cosines[:, None] - mean) / std, word_ratings > 0)[0]
        lines.append([slope / std, intercept - slope * mean / std])
    return np.array(lines).T

"""The losses of "Toward Open-Set Speaker Attribute Prediction with Keyword-Appended LLM Embeddings".

Both losses normalize their inputs and return the mean over the batch. A row for which a loss is
undefined contributes 0.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from voicelex.errors import DataError

_MASKED_COSINE = -2  # lower than any real cosine


def weighted_cosine_loss(predicted: Tensor, attributes: Tensor, weights: Tensor) -> Tensor:
    """Compute the paper's equation 1: one minus the weighted mean cosine to a row's positive words.

        loss = 1 − anchor,  where anchor = Σᵢ wᵢ cos(predicted, attributeᵢ) / Σᵢ wᵢ

    Args:
        predicted: Predicted text embeddings of shape (batch, embedding_dim).
        attributes: The words' text embeddings, of shape (words, embedding_dim).
        weights: Intensities of shape (batch, words). A weight of 0 marks a negative word.
    """
    _, anchors = _compute_cosines_and_anchors(predicted, attributes, weights)
    has_positive = (weights > 0).any(dim=1)
    return ((1 - anchors) * has_positive).mean()


def top_k_negative_loss(
    predicted: Tensor, attributes: Tensor, weights: Tensor, margin: float = 0.2, k: int = 1
) -> Tensor:
    """Compute the paper's equation 3, which penalizes negative words that are nearly as close as positives.

        loss = mean over the k nearest negatives j of softplus(cos(predicted, attributeⱼ) − (anchor − margin))

    The anchor is as in `weighted_cosine_loss`.

    Args:
        predicted: Predicted text embeddings of shape (batch, embedding_dim).
        attributes: The words' text embeddings, of shape (words, embedding_dim).
        weights: Intensities of shape (batch, words). A weight of 0 marks a negative word.
        margin: How far below the anchor a negative word's cosine should be.
        k: The number of nearest negatives. A row with fewer averages over those that it has.
    """
    if k < 1:
        raise DataError(f"k is {k}; expected at least 1.")
    cosines, anchors = _compute_cosines_and_anchors(predicted, attributes, weights)
    is_positive = weights > 0
    negative_cosines = cosines.masked_fill(is_positive, _MASKED_COSINE)
    nearest_indices = negative_cosines.topk(min(k, len(attributes)), dim=1).indices
    penalty_mask = ~is_positive.gather(1, nearest_indices) & is_positive.any(dim=1, keepdim=True)
    penalties = F.softplus(cosines.gather(1, nearest_indices) - (anchors[:, None] - margin))
    row_losses = (penalties * penalty_mask).sum(dim=1) / penalty_mask.sum(dim=1).clamp_min(1)
    return row_losses.mean()


def _compute_cosines_and_anchors(
    predicted: Tensor, attributes: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the (batch, words) cosines and their (batch,) weighted means."""
    if predicted.shape[1:] != attributes.shape[1:] or weights.shape != (len(predicted), len(attributes)):
        raise DataError(
            "expected predicted (batch, embedding_dim), attributes (words, embedding_dim) and weights "
            f"(batch, words); got {tuple(predicted.shape)}, {tuple(attributes.shape)} and "
            f"{tuple(weights.shape)}."
        )
    cosines = F.normalize(predicted, dim=1) @ F.normalize(attributes, dim=1).T
    weight_sums = weights.sum(dim=1, keepdim=True).clamp_min(torch.finfo(cosines.dtype).tiny)
    return cosines, (weights / weight_sums * cosines).sum(dim=1)

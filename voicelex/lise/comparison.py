"""Comparison of two voices, or of groups of speakers, by LISE component."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from voicelex.encoders.base import validate_embeddings
from voicelex.errors import DataError
from voicelex.lise.decomposer import LISEDecomposer


class ComponentMatch(NamedTuple):
    """One component's contribution to the similarity of two voices.

    Attributes:
        number: The component's index.
        first: The first voice's weight.
        second: The second voice's weight.
        agreement: The contribution. It is negative if the weights are on opposite sides of the mean weight.
    """

    number: int
    first: float
    second: float
    agreement: float


class SimilarityExplanation(NamedTuple):
    """The similarity of two voices, split by component.

    Attributes:
        similarity: The cosine similarity of the two embeddings after subtracting the mean embedding.
        components: Each component's contribution, in descending order.
        residual: The part of `similarity` that the components do not explain.
    """

    similarity: float
    components: list[ComponentMatch]
    residual: float


class GroupDifference(NamedTuple):
    """The difference between groups of speakers in one component's weight.

    Attributes:
        number: The component's index.
        means: The mean weight of each group.
        share: The fraction of the weight's variance that is between groups (η²).
        p_value: The Kruskal-Wallis p-value, Bonferroni-corrected for the number of components.
    """

    number: int
    means: dict[str, float]
    share: float
    p_value: float


def explain_match(lise: LISEDecomposer, first: Any, second: Any) -> SimilarityExplanation:
    """Split the similarity of two voices into a contribution from each component and a residual.

    Let a and b be the embeddings minus the mean embedding, and let u and v be their weights minus the mean
    weights. The similarity is a·b / (‖a‖ ‖b‖), and component k contributes u_k v_k / (‖a‖ ‖b‖).

    Args:
        lise: A fitted decomposer.
        first: One embedding, clip or Description.
        second: Another embedding, clip or Description.
    """
    embeddings = np.vstack([_embed_voice(lise, first), _embed_voice(lise, second)])
    if len(embeddings) != 2:
        raise DataError(f"first and second must be one voice each; got {len(embeddings)} voices in total.")
    weights = lise.transform(embeddings)
    centered = embeddings - lise.inverse_transform(lise.weight_means_)
    norm_product = np.linalg.norm(centered, axis=1).prod() + 1e-30
    similarity = float(centered[0] @ centered[1] / norm_product)
    contributions = (weights - lise.weight_means_).prod(axis=0) / norm_product
    components = [
        ComponentMatch(
            number=int(index),
            first=float(weights[0, index]),
            second=float(weights[1, index]),
            agreement=float(contributions[index]),
        )
        for index in np.argsort(-contributions)
    ]
    return SimilarityExplanation(similarity, components, residual=similarity - float(contributions.sum()))


def compare_groups(weights: Any, groups: Sequence[Any]) -> list[GroupDifference]:
    """Test each component for differences between groups of speakers.

    Args:
        weights: Shape (speakers, components). The test assumes independent rows, so pass one row for each
            speaker and not for each clip.
        groups: The group label of each speaker.

    Returns:
        A result for each component, in descending order of η², the variance of the group means (weighted by
        group size) divided by the total variance.
    """
    from scipy.stats import kruskal

    weights = validate_embeddings(weights)
    labels = np.array([str(group) for group in groups])
    group_names, group_sizes = np.unique(labels, return_counts=True)
    if len(labels) != len(weights) or len(group_names) < 2 or group_sizes.min() < 2:
        sizes_by_group = dict(zip(group_names.tolist(), group_sizes.tolist(), strict=True))
        raise DataError(
            f"expected one group label for each of {len(weights)} speakers, in at least two groups of two; "
            f"got {sizes_by_group}."
        )

    component_count = weights.shape[1]
    differences = []
    for index, component_weights in enumerate(weights.T):
        group_weights = [component_weights[labels == name] for name in group_names]
        group_means = np.array([values.mean() for values in group_weights])
        between_variance = np.average((group_means - component_weights.mean()) ** 2, weights=group_sizes)
        p_value = 1.0
        if np.ptp(component_weights) > 0:  # the test is undefined if all values are equal
            p_value = min(1.0, kruskal(*group_weights).pvalue * component_count)
        differences.append(
            GroupDifference(
                number=index,
                means=dict(zip(group_names.tolist(), group_means.tolist(), strict=True)),
                share=float(between_variance / (component_weights.var() + 1e-30)),
                p_value=float(p_value),
            )
        )
    return sorted(differences, key=lambda difference: difference.share, reverse=True)


def _embed_voice(lise: LISEDecomposer, voice: Any) -> np.ndarray:
    if getattr(voice, "ndim", 0) == 1:  # a single embedding
        voice = voice[None]
    return validate_embeddings(lise.to_embeddings(voice))

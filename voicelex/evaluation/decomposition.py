"""The speaker verification accuracy that is lost by reconstructing embeddings from a few components."""

from collections.abc import Iterable

import numpy as np
from sklearn.decomposition import PCA

from voicelex.evaluation.verification import Trials, verify
from voicelex.lise.decomposer import LISEDecomposer


def sweep_component_counts(
    training_embeddings: np.ndarray,
    embeddings: np.ndarray,
    trials: Trials,
    component_counts: Iterable[int] = range(5, 51, 5),
) -> dict[str, dict[int, float]]:
    """Measure the equal error rate of embeddings reconstructed by LISE and by PCA.

    Args:
        training_embeddings: Shape (speakers, embedding_dim), from speakers who are not in `trials`.
        embeddings: Shape (clips, embedding_dim), indexed by `trials`.
        trials: The verification trials.
        component_counts: The numbers of components to try. A count is skipped unless it is below both
            embedding_dim and half the number of training speakers.

    Returns:
        The equal error rate by method, then by component count. "raw" is without reconstruction.
    """
    shuffled_embeddings = np.random.default_rng(0).permutation(training_embeddings)
    half_training_embeddings = shuffled_embeddings[: len(training_embeddings) // 2]
    raw_eer = verify(embeddings, trials).eer
    eers: dict[str, dict[int, float]] = {"raw": {}, "LISE": {}, "LISE, half the speakers": {}, "PCA": {}}
    for count in component_counts:
        if count >= min(half_training_embeddings.shape):
            continue
        eers["raw"][count] = raw_eer
        models = {
            "LISE": LISEDecomposer(count).fit(training_embeddings),
            "LISE, half the speakers": LISEDecomposer(count).fit(half_training_embeddings),
            "PCA": PCA(count, svd_solver="full").fit(training_embeddings),
        }
        for method, model in models.items():
            reconstructed = model.inverse_transform(model.transform(embeddings))
            eers[method][count] = verify(reconstructed, trials).eer
    return eers

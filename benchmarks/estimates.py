"""Comparison of a word's estimated reliability with its measured correlation against labels."""

from typing import NamedTuple

import numpy as np

from voicelex.datasets.labels import Dataset
from voicelex.evaluation.clip_scores import create_scorer, score_speakers
from voicelex.evaluation.metrics import compute_correlations
from voicelex.heads.outputs import EMOTIONS
from voicelex.training.heads.fit import fit_head

# The lexicon also defines each of these words without the axis that is trained on its label.
_LABEL_BY_WORD = {
    **{word: word for word in (*EMOTIONS, "breathy", "rough", "strained", "asthenic", "hoarse")},
    "older": "age",
}
_MIN_AGE = 20


class ReliabilityComparison(NamedTuple):
    """The model's estimate of a word's correlation with its labels, before shrinkage, and the true value."""

    estimated: float
    measured: float


def evaluate_held_out_axes(dataset: Dataset) -> dict[str, ReliabilityComparison]:
    """Fit a head on the speakers with word ratings only, and test words whose labels it never saw."""
    rated_keys = {label_key[:2] for label_key in dataset.pivot_word_labels().label_keys}
    rated_speakers = [speaker for speaker in dataset.speakers if speaker.key in rated_keys]
    test_speakers = [speaker for speaker in dataset.speakers if speaker.key not in rated_keys]
    scorer = create_scorer(fit_head(dataset.select_speakers(rated_speakers)).head)
    clip_scores = score_speakers(scorer, test_speakers, list(_LABEL_BY_WORD))

    comparisons = {}
    for word, label in _LABEL_BY_WORD.items():
        labels = dataset.pivot_labels([label])
        if label == "age":
            labels = labels.select_rows(~(labels.means[:, 0] < _MIN_AGE))
        predictions = clip_scores.aggregate_columns(labels.label_keys, [clip_scores.scores[word]])
        (measured,) = compute_correlations(predictions, labels.means, labels.compute_speaker_weights())
        estimated = scorer.get_vocabulary([word]).reliabilities[0]
        comparisons[word] = ReliabilityComparison(float(estimated), float(measured))
    return comparisons


def fit_shrinkage(comparisons: dict[str, ReliabilityComparison]) -> float:
    """Return the least-squares slope of `measured = slope * estimated`."""
    estimated = np.array([comparison.estimated for comparison in comparisons.values()])
    measured = np.array([comparison.measured for comparison in comparisons.values()])
    return float(estimated @ measured / (estimated @ estimated))

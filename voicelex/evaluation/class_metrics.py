"""The agreement between a model's class probabilities and categorical labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from voicelex.datasets.labels import Dataset, get_class_label
from voicelex.evaluation.clip_scores import ClipScores
from voicelex.evaluation.metrics import bootstrap_metric


@dataclass(frozen=True)
class ClassMetrics:
    """The accuracy of one categorical output on single clips, with every speaker weighted equally.

    Attributes:
        mean_recall: The mean of `recalls`.
        low: The lower bound of its 95% bootstrap interval over speakers.
        high: The upper bound.
        recalls: For each class that occurs, the fraction of its clips for which it is the most probable.
        speaker_counts: The number of speakers in each of those classes.
    """

    mean_recall: float
    low: float
    high: float
    recalls: dict[str, float]
    speaker_counts: dict[str, int]


class LabeledProbabilities(NamedTuple):
    """The predictions and labels of one categorical output, for the clips that have a label.

    Attributes:
        classes: The name of each column.
        probabilities: Shape (clips, classes), the predictions.
        targets: Shape (clips, classes), one-hot or the fractions of several raters.
        speaker_indices: Shape (clips,), numbered from 0.
    """

    classes: Sequence[str]
    probabilities: np.ndarray
    targets: np.ndarray
    speaker_indices: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        """The (clips,) weights that sum to 1 for each speaker."""
        return 1 / np.bincount(self.speaker_indices)[self.speaker_indices]

    def compute_recalls(self, clip_counts: np.ndarray | float = 1.0) -> dict[str, float]:
        """Return the recall of each class that occurs, counting each clip `clip_counts` times."""
        is_predicted = np.eye(len(self.classes))[self.probabilities.argmax(axis=1)]
        weights = self.weights * clip_counts
        totals = weights @ self.targets
        hits = weights @ (self.targets * is_predicted)
        return {
            name: float(hit / total)
            for name, hit, total in zip(self.classes, hits, totals, strict=True)
            if total
        }

    def compute_metrics(self) -> ClassMetrics:
        """Return the recalls, and their mean with its interval."""
        mean_recall, low, high = bootstrap_metric(
            lambda counts: float(np.mean(list(self.compute_recalls(counts).values()))), self.speaker_indices
        )
        recalls = self.compute_recalls()
        speaker_counts = {
            name: len(set(self.speaker_indices[self.targets[:, self.classes.index(name)] > 0]))
            for name in recalls
        }
        return ClassMetrics(
            mean_recall=mean_recall, low=low, high=high, recalls=recalls, speaker_counts=speaker_counts
        )


def align_class_labels(clip_scores: ClipScores, dataset: Dataset, output_name: str) -> LabeledProbabilities:
    """Pair the clips' probabilities for a categorical output with their labels in `dataset`.

    A clip is left out if it has no label, or if its label is not among the classes of the model.
    """
    prefix = get_class_label(output_name, "")
    labels = [label for label in clip_scores.class_probabilities if label.startswith(prefix)]
    targets = np.zeros((len(clip_scores.label_keys), len(labels)))
    probabilities = np.zeros_like(targets)
    for column, label in enumerate(labels):
        targets[:, column] = dataset.pivot_labels([label]).get_clip_means(clip_scores.label_keys)[:, 0]
        probabilities[:, column] = clip_scores.class_probabilities[label]
    targets = np.nan_to_num(targets)
    rows = np.flatnonzero(targets.any(axis=1))
    speaker_ids = ["/".join(clip_scores.label_keys[row][:2]) for row in rows]
    return LabeledProbabilities(
        classes=[label.removeprefix(prefix) for label in labels],
        probabilities=probabilities[rows],
        targets=targets[rows],
        speaker_indices=np.unique(speaker_ids, return_inverse=True)[1],
    )


def compute_class_metrics(clip_scores: ClipScores, dataset: Dataset) -> dict[str, ClassMetrics]:
    """Evaluate each categorical output of `dataset` that the model has, if any clip has one of its labels."""
    labeled_by_output = {name: align_class_labels(clip_scores, dataset, name) for name in dataset.classes}
    return {
        name: labeled.compute_metrics() for name, labeled in labeled_by_output.items() if len(labeled.targets)
    }

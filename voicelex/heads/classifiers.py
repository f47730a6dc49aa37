"""Categorical outputs, such as accent and language, whose classes are not part of the voice vector."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import torch

from voicelex.heads.array_ops import apply_affine
from voicelex.heads.outputs import Level

# The names of the large model's categorical outputs, and the class for what no other class covers.
ACCENT_OUTPUT = "accent"
LANGUAGE_OUTPUT = "language"
OTHER_CLASS = "other"


@dataclass(frozen=True)
class ClassificationMetric:
    """The accuracy of a categorical output, measured on held-out speakers.

    Attributes:
        recalls: For each class that was measured, the fraction of its clips for which it is the most
            probable class. Speakers count equally.
        label_source: A description of the labels, such as "self-reported accents".
    """

    recalls: Mapping[str, float]
    label_source: str

    @property
    def mean_recall(self) -> float:
        """The unweighted mean of `recalls`. A guess gets 1 / classes."""
        return sum(self.recalls.values()) / len(self.recalls)


@dataclass(frozen=True)
class OutputSpec:
    """The checkpoint's record of an output that is a probability distribution over named classes.

    Attributes:
        name: The output's name, such as "accent".
        level: Whether the output describes the speaker, the clip or the recording conditions.
        classes: The names of the mutually exclusive classes.
        metric: The measured accuracy, if there is one.
        kind: The type of the output. An `Axis` records a regression or probability output instead.
    """

    name: str
    level: Level
    classes: tuple[str, ...]
    metric: ClassificationMetric | None = None
    kind: Literal["categorical"] = "categorical"

    def to_state(self) -> dict[str, Any]:
        """Return the JSON record that checkpoints store. Its keys and their order affect fingerprints."""
        metric_record = None
        if self.metric:
            metric_record = {"recalls": dict(self.metric.recalls), "label_source": self.metric.label_source}
        return {
            "name": self.name,
            "kind": self.kind,
            "level": self.level,
            "classes": self.classes,
            "metric": metric_record,
        }

    @classmethod
    def from_state(cls, record: Mapping[str, Any]) -> Self:
        """Create a specification from a record written by `to_state`."""
        return cls(
            name=record["name"],
            level=record["level"],
            classes=tuple(record["classes"]),
            metric=ClassificationMetric(**record["metric"]) if record["metric"] else None,
            kind=record["kind"],
        )


@dataclass(frozen=True, eq=False)
class Classifier:
    """An affine map of a head's features, followed by a softmax over the classes of `spec`.

    Attributes:
        spec: The output that it predicts.
        weights: Shape (classes, features + 1), with the bias last.
    """

    spec: OutputSpec
    weights: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Map (clips, features) inputs to (clips, classes) probabilities."""
        logits = apply_affine(features[:, : self.weights.shape[1] - 1], self.weights)
        return torch.tensor(logits).softmax(dim=1).numpy()

"""The interface that all heads implement, and statistics of a head's reference voices."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch

from voicelex.checkpoint.format import Tensors, compute_fingerprint
from voicelex.encoders.features import ClipFeatures, FeatureBatch
from voicelex.heads.array_ops import Array, multiply_transposed
from voicelex.heads.classifiers import OutputSpec
from voicelex.heads.outputs import ValidationResult

_MAX_MAIN_AXIS_COUNT = 8
_MIN_MAIN_AXIS_WEIGHT = 0.05


class Prediction(NamedTuple):
    """A head's results for a batch of clips.

    Attributes:
        vectors: Shape (clips, axes), the voice vectors.
        outputs: Shape (clips, outputs), in the units of their training labels.
        intensities: Shape (clips, words), the expected mean rating of each rated word, from 0 to 1.5.
        probabilities: Shape (clips, words), the probability that an annotator uses each rated word.
        class_probabilities: Shape (clips, classes), the distributions of `Head.categorical_outputs`,
            concatenated in order. It has no columns if the head has no such output.
    """

    vectors: Array
    outputs: Array
    intensities: Array
    probabilities: Array
    class_probabilities: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class Head(ABC):
    """A map from encoder features to voice vectors, with the reference voices that scores are relative to.

    Attributes:
        kind: The identifier of the subclass in checkpoints.
        words: The rated words, which form the default vocabulary.
        reference: Shape (voices, axes), the reference voices' vectors. Each was predicted by a fit that
            excluded that speaker's labels.
        sexes: Shape (voices,), each reference voice's sex: 1 female, -1 male or 0 unknown.
        embedding_weights: Shape (embedding_dim, axes + 1), an affine map from a voice vector to the
            expected speaker embedding.
        legacy_fingerprint: The fingerprint that a migrated head had in its original checkpoint format.
    """

    kind: ClassVar[str]

    words: tuple[str, ...]
    reference: np.ndarray
    sexes: np.ndarray
    embedding_weights: np.ndarray
    legacy_fingerprint: str | None = None

    @property
    @abstractmethod
    def axes(self) -> tuple[str, ...]:
        """The names of the voice vector's dimensions."""

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the columns of `Prediction.outputs`."""
        return ()

    @property
    def categorical_outputs(self) -> tuple[OutputSpec, ...]:
        """The outputs whose classes are the columns of `Prediction.class_probabilities`."""
        return ()

    @cached_property
    def class_columns(self) -> dict[str, slice]:
        """The columns of `Prediction.class_probabilities` for each categorical output, by its name."""
        columns = {}
        start = 0
        for spec in self.categorical_outputs:
            columns[spec.name] = slice(start, start + len(spec.classes))
            start += len(spec.classes)
        return columns

    @property
    def backbone_layers(self) -> tuple[int, ...]:
        """The backbone layers whose statistics the head takes. It is empty if the head needs no backbone."""
        return ()

    @abstractmethod
    def create_layers(self) -> torch.nn.Module:
        """Return a new module on the CPU that maps a `FeatureBatch` of tensors to a `Prediction`."""

    @property
    def embedding_dim(self) -> int:
        """The size of the speaker embeddings that the head takes."""
        return len(self.embedding_weights)

    @cached_property
    def fingerprint(self) -> str:
        """Eight hexadecimal digits that identify the head's config and weights."""
        if self.legacy_fingerprint:
            return self.legacy_fingerprint
        config, tensors = self.to_state()
        return compute_fingerprint(tensors, json.dumps(config))[:8]

    @cached_property
    def voice_axis_mask(self) -> np.ndarray:
        """A mask of shape (axes,) that is true for voice axes and false for recording axes."""
        return np.ones(len(self.axes), dtype=bool)

    @cached_property
    def reference_mean(self) -> np.ndarray:
        """The sex-balanced mean of the reference vectors, of shape (axes,)."""
        return (compute_sex_balanced_weights(self.sexes) @ self.reference).astype(np.float32)

    @cached_property
    def covariance(self) -> np.ndarray:
        """The sex-balanced covariance of the reference vectors, of shape (axes, axes)."""
        return np.cov(self.reference.T, aweights=compute_sex_balanced_weights(self.sexes)).astype(np.float32)

    def predict(self, clip_features: Sequence[ClipFeatures]) -> Prediction:
        """Run the head on the features of several clips and return NumPy arrays."""
        with torch.inference_mode(), torch.autocast("cpu", enabled=False):
            prediction = self._layers(FeatureBatch.from_clips(clip_features).to_tensors())
        return Prediction._make(values.numpy() for values in prediction)

    def split_prediction(self, values: np.ndarray) -> Prediction:
        """Split (clips, columns) `values`, which are the concatenated fields of a `Prediction`."""
        column_counts = [len(self.axes), len(self.outputs), len(self.words), len(self.words)]
        return Prediction._make(np.split(values, np.cumsum(column_counts), axis=1))

    def split_class_probabilities(self, probabilities: np.ndarray) -> dict[str, dict[str, float]]:
        """Map one clip's (classes,) row of `Prediction.class_probabilities` to {output: {class: value}}."""
        return {
            spec.name: dict(zip(spec.classes, probabilities[columns].tolist(), strict=True))
            for spec, columns in zip(self.categorical_outputs, self.class_columns.values(), strict=True)
        }

    def compute_prediction_stds(self, directions: np.ndarray) -> np.ndarray:
        """Return the reference voices' standard deviation along each row of (words, axes) `directions`."""
        return np.sqrt(compute_quadratic_form(directions, self.covariance).clip(1e-16))

    def get_main_axes(self, direction: np.ndarray) -> dict[str, float]:
        """Return the axes that contribute most to an (axes,) `direction`, in descending order of magnitude.

        The weights are scaled so that the largest has magnitude 1.
        """
        names, weights = self._compute_named_weights(direction)
        weights = weights / np.abs(weights).max()
        order = np.argsort(-np.abs(weights), kind="stable")[:_MAX_MAIN_AXIS_COUNT]
        return {
            names[index]: round(float(weights[index]), 2)
            for index in order
            if abs(weights[index]) >= _MIN_MAIN_AXIS_WEIGHT
        }

    @abstractmethod
    def replace_validations(self, validations: Mapping[str, ValidationResult]) -> Self:
        """Return a copy with new validation results for the rated words that are keys of `validations`."""

    def to_embedding_only(self) -> Self:
        """Return the head whose reference statistics apply to inputs that are embeddings without audio."""
        return self

    @abstractmethod
    def to_state(self) -> tuple[dict[str, Any], Tensors]:
        """Return the config and tensors that checkpoints store.

        The fingerprint is a hash of this state, including the order of the config's keys. Changing a key
        makes users' annotation files and steerers incompatible with their model.
        """

    @classmethod
    @abstractmethod
    def from_state(cls, config: dict[str, Any], tensors: Tensors) -> Self:
        """Create a head from the result of `to_state`."""

    @cached_property
    def _layers(self) -> torch.nn.Module:
        return self.create_layers()

    def _compute_named_weights(self, direction: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
        """Return human-readable names and the weight of each in `direction`."""
        return self.axes, direction


def compute_sex_balanced_weights(sexes: np.ndarray) -> np.ndarray:
    """Return sample weights that sum to 1 and give both sexes the same total weight.

    Args:
        sexes: Shape (voices,), with 1 for female, -1 for male and 0 for unknown. A voice of unknown sex
            gets the weight 1 / voices, as does every voice if either sex is absent.
    """
    weights = np.ones(len(sexes))
    if (sexes == 1).any() and (sexes == -1).any():
        labeled_count = (sexes != 0).sum()
        for sex in (1, -1):
            weights[sexes == sex] = labeled_count / 2 / (sexes == sex).sum()
    return weights / weights.sum()


def compute_quadratic_form(directions: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Return dᵀ Σ d for each row d of (rows, axes) `directions`, where Σ is (axes, axes) `covariance`."""
    return (multiply_transposed(directions, covariance) * directions).sum(1)


def convert_arrays_to_float32(*instances: Any) -> None:
    """Convert the array fields of frozen dataclasses to contiguous float32, in place.

    Checkpoints store float32, so a head converted on construction gives the same results after saving.
    """
    for instance in instances:
        for name, value in list(vars(instance).items()):
            if isinstance(value, np.ndarray):
                object.__setattr__(instance, name, np.ascontiguousarray(value, dtype=np.float32))

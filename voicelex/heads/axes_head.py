"""The default head, which represents a voice by its values on named axes.

Linear probes map the features to outputs, such as a word's mean rating or an age in years. Each axis is a
weighted sum of outputs. The reference voices are stored as outputs, so they apply to any set of axes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from voicelex.checkpoint.format import Tensors, add_prefix, select_by_prefix
from voicelex.encoders.features import FeatureBatch
from voicelex.heads.array_ops import AffineMap, apply_affine, register_arrays, stack_affine_maps
from voicelex.heads.base import Head, Prediction, convert_arrays_to_float32
from voicelex.heads.classifiers import Classifier, OutputSpec
from voicelex.heads.features import FeatureExtractor, FeatureLayers
from voicelex.heads.outputs import MAX_INTENSITY, Axis, CompositeAxis, ValidationResult
from voicelex.heads.probes import WORD_PROBABILITY_LINK, LinearProbe


class AxesLayers(nn.Module):
    """The forward pass of an `AxesHead`. One matrix product computes the logits of all its probes."""

    intensity_columns: Tensor  # (words,), each rated word's column in the outputs
    probability_columns: Tensor  # (words,), each rated word's column in the word probabilities

    def __init__(self, head: AxesHead) -> None:
        super().__init__()
        self.features = FeatureLayers(head.feature_extractor, head.measured_outputs)
        affine_maps = [probe.weights for probe in head.probes]
        affine_maps += [classifier.weights for classifier in head.classifiers]
        self.probes = AffineMap(stack_affine_maps(affine_maps))
        self.links = nn.ModuleList(probe.create_link() for probe in head.probes)
        self.axes = AffineMap(head._axis_weights)
        self._logit_counts = [len(weights) for weights in affine_maps]
        self._link_names = [probe.link for probe in head.probes]

        probability_names: list[str] = []
        for probe in head.probes:
            if probe.link == WORD_PROBABILITY_LINK:
                probability_names.extend(probe.outputs)
        word_outputs = [str(axis.intensity) for axis in head._axes_by_word.values()]
        register_arrays(
            self,
            intensity_columns=np.array([head.outputs.index(name) for name in word_outputs]),
            probability_columns=np.array([probability_names.index(name) for name in word_outputs]),
        )

    def forward(self, batch: FeatureBatch) -> Prediction:
        """Predict the voice vectors, outputs, word ratings and class probabilities of a batch of tensors."""
        features, measured_outputs = self.features(batch)
        logit_groups = self.probes(features).split(self._logit_counts, dim=1)
        probe_logits = logit_groups[: len(self.links)]
        class_groups = [logits.softmax(dim=1) for logits in logit_groups[len(self.links) :]]
        output_groups = [measured_outputs]
        probability_groups = []
        for link_name, link, logits in zip(self._link_names, self.links, probe_logits, strict=True):
            if link_name == WORD_PROBABILITY_LINK:
                probability_groups.append(link(logits))
            else:
                output_groups.append(link(logits))

        outputs = torch.cat(output_groups, dim=1)
        return Prediction(
            vectors=self.axes(outputs),
            outputs=outputs,
            intensities=outputs.index_select(1, self.intensity_columns).clamp(0.0, MAX_INTENSITY),
            probabilities=torch.cat(probability_groups, dim=1).index_select(1, self.probability_columns),
            class_probabilities=torch.cat([outputs[:, :0], *class_groups], dim=1),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class AxesHead(Head):
    """A head made of linear probes whose outputs are combined into named axes.

    Attributes:
        axis_records: The definition of each axis, in the order of the voice vector.
        feature_extractor: Builds the probes' inputs.
        measured_outputs: The names of the outputs that need no probe. They precede the probes' outputs.
        probes: The linear probes, in output order.
        reference_outputs: Shape (voices, outputs), the outputs of the reference voices.
        output_covariances: Shape (3, outputs, outputs), the covariance of the predictions, the
            cross-covariance of predictions with targets, and the covariance of the targets.
        compatible_axis_sets: The axes of earlier models in terms of this head's outputs, keyed by model
            fingerprint. They let this head interpret voice vectors that those models stored.
        composite_axes: The words that are fitted weighted sums of axes.
        classifiers: The categorical outputs, which no axis uses.
    """

    kind = "axes"

    axis_records: tuple[Axis, ...]
    feature_extractor: FeatureExtractor
    measured_outputs: tuple[str, ...]
    probes: tuple[LinearProbe, ...]
    reference_outputs: np.ndarray
    output_covariances: np.ndarray
    compatible_axis_sets: Mapping[str, tuple[Axis, ...]] = field(default_factory=dict)
    composite_axes: tuple[CompositeAxis, ...] = ()
    classifiers: tuple[Classifier, ...] = ()
    words: tuple[str, ...] = field(init=False)
    reference: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        convert_arrays_to_float32(self, self.feature_extractor, *self.probes, *self.classifiers)
        object.__setattr__(self, "words", tuple(self._axes_by_word))
        object.__setattr__(self, "reference", self.compute_vectors(self.reference_outputs))

    @cached_property
    def axes(self) -> tuple[str, ...]:
        """The names of the voice vector's dimensions."""
        return tuple(axis.name for axis in self.axis_records)

    @cached_property
    def voice_axis_mask(self) -> np.ndarray:
        """A mask of shape (axes,) that is true for voice axes and false for recording axes."""
        return np.array([axis.level != "recording" for axis in self.axis_records])

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        """The names of the columns of `Prediction.outputs`."""
        names = list(self.measured_outputs)
        for probe in self.probes:
            if probe.link != WORD_PROBABILITY_LINK:
                names.extend(probe.outputs)
        return tuple(names)

    @cached_property
    def categorical_outputs(self) -> tuple[OutputSpec, ...]:
        """The outputs whose classes are the columns of `Prediction.class_probabilities`."""
        return tuple(classifier.spec for classifier in self.classifiers)

    @property
    def backbone_layers(self) -> tuple[int, ...]:
        """The backbone layers whose statistics the head takes. It is empty if the head needs no backbone."""
        return self.feature_extractor.backbone_layers

    @cached_property
    def axis_covariances(self) -> np.ndarray:
        """W Σ Wᵀ for each Σ in `output_covariances`, where W maps outputs to axes. Shape (3, axes, axes)."""
        weights = self._axis_weights[:, :-1]
        left_products = np.einsum("ai,kij->kaj", weights, self.output_covariances)
        return np.einsum("kaj,bj->kab", left_products, weights).astype(np.float32)

    @cached_property
    def covariance(self) -> np.ndarray:
        """The covariance of the predicted voice vectors, of shape (axes, axes)."""
        return self.axis_covariances[0]

    def create_layers(self) -> AxesLayers:
        """Return the forward pass as a new module."""
        return AxesLayers(self)

    def compute_vectors(self, outputs: np.ndarray) -> np.ndarray:
        """Map (clips, outputs) `outputs` to float32 voice vectors of shape (clips, axes)."""
        return apply_affine(outputs, self._axis_weights).astype(np.float32)

    def replace_validations(self, validations: Mapping[str, ValidationResult]) -> Self:
        """Return a copy with new validation results for the rated words that are keys of `validations`."""
        validations_by_axis = {self._axes_by_word[word].name: result for word, result in validations.items()}
        axis_records = tuple(
            replace(axis, validation=validations_by_axis.get(axis.name, axis.validation))
            for axis in self.axis_records
        )
        return replace(self, axis_records=axis_records)

    def to_embedding_only(self) -> Self:
        """Return the head whose reference statistics apply to inputs that are embeddings without audio.

        The measured outputs of such inputs are always 0, so their predictions have no variance. The
        validation results were measured with audio and are removed.
        """
        measured_count = len(self.measured_outputs)
        if measured_count == 0:
            return self
        reference_outputs = self.reference_outputs.copy()
        reference_outputs[:, :measured_count] = 0
        output_covariances = self.output_covariances.copy()
        output_covariances[:2, :measured_count] = 0
        output_covariances[0, :, :measured_count] = 0
        return replace(
            self,
            axis_records=tuple(replace(axis, validation=None) for axis in self.axis_records),
            composite_axes=tuple(replace(axis, validation=None) for axis in self.composite_axes),
            reference_outputs=reference_outputs,
            output_covariances=output_covariances,
        )

    def to_state(self) -> tuple[dict[str, Any], Tensors]:
        """Return the config and tensors that checkpoints store. Their keys determine the fingerprint."""
        config: dict[str, Any] = {
            "alias": self.legacy_fingerprint,
            "axis_records": [axis.to_state() for axis in self.axis_records],
            "measures": self.measured_outputs,
            "blocks": [{"outputs": probe.outputs, "link": probe.link} for probe in self.probes],
            "ancestors": {
                fingerprint: [axis.to_state() for axis in axes]
                for fingerprint, axes in self.compatible_axis_sets.items()
            },
        }
        optional_config = {
            "composite_axes": [axis.to_state() for axis in self.composite_axes],
            "categorical_outputs": [spec.to_state() for spec in self.categorical_outputs],
            "backbone_layers": self.backbone_layers,
        }
        # An empty value would change the fingerprints of earlier heads.
        config |= {key: value for key, value in optional_config.items() if value}
        tensors = {
            "reference_outputs": self.reference_outputs,
            "output_covariances": self.output_covariances,
            "sexes": self.sexes,
            "embedding_weights": self.embedding_weights,
        }
        tensors |= add_prefix("features", self.feature_extractor.to_tensors())
        for index, probe in enumerate(self.probes):
            tensors[f"blocks.{index}.weights"] = probe.weights
            if probe.curves is not None:
                tensors[f"blocks.{index}.curves"] = probe.curves
        for index, classifier in enumerate(self.classifiers):
            tensors[f"classifiers.{index}.weights"] = classifier.weights
        return config, tensors

    @classmethod
    def from_state(cls, config: dict[str, Any], tensors: Tensors) -> Self:
        """Create a head from the result of `to_state`."""
        probes = tuple(
            LinearProbe(
                outputs=tuple(probe_config["outputs"]),
                link=probe_config["link"],
                weights=tensors[f"blocks.{index}.weights"],
                curves=tensors.get(f"blocks.{index}.curves"),
            )
            for index, probe_config in enumerate(config["blocks"])
        )
        classifiers = tuple(
            Classifier(OutputSpec.from_state(record), tensors[f"classifiers.{index}.weights"])
            for index, record in enumerate(config.get("categorical_outputs", ()))
        )
        feature_extractor = FeatureExtractor.from_tensors(
            select_by_prefix("features", tensors), tuple(config.get("backbone_layers", ()))
        )
        compatible_axis_sets = {
            fingerprint: tuple(Axis.from_state(record) for record in records)
            for fingerprint, records in config["ancestors"].items()
        }
        return cls(
            legacy_fingerprint=config["alias"],
            axis_records=tuple(Axis.from_state(record) for record in config["axis_records"]),
            feature_extractor=feature_extractor,
            measured_outputs=tuple(config["measures"]),
            probes=probes,
            classifiers=classifiers,
            compatible_axis_sets=compatible_axis_sets,
            composite_axes=tuple(map(CompositeAxis.from_state, config.get("composite_axes", ()))),
            reference_outputs=tensors["reference_outputs"],
            output_covariances=tensors["output_covariances"],
            sexes=tensors["sexes"],
            embedding_weights=tensors["embedding_weights"],
        )

    @cached_property
    def _axes_by_word(self) -> dict[str, Axis]:
        return {axis.word: axis for axis in self.axis_records if axis.word}

    @cached_property
    def _axis_weights(self) -> np.ndarray:
        """The affine map from outputs to the voice vector, of shape (axes, outputs + 1)."""
        weights = np.zeros((len(self.axis_records), len(self.outputs) + 1))
        for row, axis in enumerate(self.axis_records):
            for output_name, weight in axis.sources.items():
                weights[row, self.outputs.index(output_name)] = weight
            weights[row, -1] = axis.offset
        return weights

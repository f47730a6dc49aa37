"""Construction of a head's axes, each a scaled and centered weighted sum of the head's outputs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from voicelex.datasets.labels import Dataset, get_word_label
from voicelex.heads.axes_head import AxesHead
from voicelex.heads.base import compute_sex_balanced_weights
from voicelex.heads.derived_outputs import DerivedOutput, get_derived_output_name
from voicelex.heads.features import get_measure_output_name
from voicelex.heads.outputs import SPARSE_AXIS_SCALE, Axis
from voicelex.training.heads.specs import AXIS_SPECS, get_auxiliary_target


class OutputStatistics(NamedTuple):
    """The (outputs,) means and (outputs, outputs) covariance of named outputs over the reference voices."""

    names: Sequence[str]
    means: np.ndarray
    covariance: np.ndarray

    def compute_std(self, sources: Mapping[str, float]) -> float:
        """Return sqrt(wᵀ Σ w), the standard deviation of the sum with weights w by output name."""
        indices = [self.names.index(name) for name in sources]
        weights = np.array(list(sources.values()))
        return float(np.sqrt(weights @ self.covariance[np.ix_(indices, indices)] @ weights)) + 1e-9

    def scale_and_center(self, sources: Mapping[str, float], scale: float) -> tuple[dict[str, float], float]:
        """Return the weights `sources` times `scale`, and the offset that gives their sum a mean of 0."""
        weights = {name: float(weight * scale) for name, weight in sources.items()}
        mean = sum(weight * self.means[self.names.index(name)] for name, weight in weights.items())
        return weights, -float(mean)


def build_axes(
    dataset: Dataset,
    statistics: OutputStatistics,
    measured_axes: Sequence[str],
    derived_outputs: Mapping[str, DerivedOutput],
) -> tuple[Axis, ...]:
    """Build all axes, in the order of the voice vector.

    The order is rated words, acoustic measures, the `AXIS_SPECS` whose outputs exist, and derived outputs.
    A rated word replaces a measure or derived output of the same name.
    """
    axes = [build_word_axis(word, statistics, dataset) for word in dataset.words]
    for name in measured_axes:
        if name not in dataset.words:
            sources = {get_measure_output_name(name): 1.0}
            axes.append(Axis(name=name, level="clip", basis="measured", sources=sources))
    for name, spec in AXIS_SPECS.items():
        if spec.sources.keys() <= set(statistics.names):
            axes.append(_build_specified_axis(name, statistics))
    for name, derived in derived_outputs.items():
        if name not in dataset.words:
            sources = {get_derived_output_name(name): SPARSE_AXIS_SCALE if derived.is_sparse else 1.0}
            axes.append(Axis(name=name, level=derived.level, basis="measured", sources=sources))
    return tuple(axes)


def build_word_axis(word: str, statistics: OutputStatistics, dataset: Dataset) -> Axis:
    """Build the axis of a rated word.

    Its unit is the standard deviation of the ratings, not of the predictions, so a word that is hard to
    predict varies little. A word with an auxiliary target mixes in that output, at the same total variance.
    """
    label = get_word_label(word)
    label_matrix = dataset.pivot_labels([label])
    sources = {label: 1.0}
    prediction_std = statistics.compute_std(sources)
    if auxiliary := get_auxiliary_target(word, statistics.names):
        target = auxiliary.target
        sources = {
            label: (1 - auxiliary.weight) / prediction_std,
            target.output: target.sign * auxiliary.weight / statistics.compute_std({target.output: 1}),
        }
    rating_std = label_matrix.means.std() + 1e-3
    weights, offset = statistics.scale_and_center(
        sources, prediction_std / statistics.compute_std(sources) / rating_std
    )
    _, _, clip_index = label_matrix.label_keys[0]
    return Axis(
        name=word,
        level="speaker" if clip_index is None else "clip",
        basis="rated",
        sources=weights,
        offset=offset,
        word=word,
        intensity=label,
    )


def rebuild_axes(
    head: AxesHead, statistics: OutputStatistics, changed_outputs: Collection[str]
) -> tuple[Axis, ...]:
    """Return the axes of `head`, with those that use `changed_outputs` rescaled to the new `statistics`.

    Each source keeps its contribution in standard deviations, and the axis its variance and mean.
    """
    previous_means = compute_sex_balanced_weights(head.sexes) @ head.reference_outputs
    previous_covariance = np.cov(head.reference_outputs.T, aweights=compute_sex_balanced_weights(head.sexes))
    previous = OutputStatistics(head.outputs, previous_means, previous_covariance)
    axes = []
    for axis in head.axis_records:
        if axis.name == "childhood" or axis.sources.keys().isdisjoint(changed_outputs):
            axes.append(axis)
            continue
        sources = {
            name: weight * previous.compute_std({name: 1}) / statistics.compute_std({name: 1})
            for name, weight in axis.sources.items()
        }
        scale = previous.compute_std(axis.sources) / statistics.compute_std(sources)
        sources, offset = statistics.scale_and_center(sources, scale)
        axes.append(replace(axis, sources=sources, offset=offset))
    return tuple(axes)


def _build_specified_axis(name: str, statistics: OutputStatistics) -> Axis:
    """Build an axis of `AXIS_SPECS`. All are standardized except childhood, which few references have."""
    spec = AXIS_SPECS[name]
    if name == "childhood":
        return Axis(name=name, level=spec.level, basis=spec.basis, sources={name: SPARSE_AXIS_SCALE})
    weights, offset = statistics.scale_and_center(spec.sources, 1 / statistics.compute_std(spec.sources))
    return Axis(name=name, level=spec.level, basis=spec.basis, sources=weights, offset=offset)

"""Addition of rated words and classes to a fitted head, without changing any of its existing outputs."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from voicelex.datasets.examples import Examples
from voicelex.datasets.labels import Dataset, get_word_label
from voicelex.evaluation.clip_scores import create_scorer, score_speakers
from voicelex.heads.axes_head import AxesHead
from voicelex.heads.base import compute_sex_balanced_weights
from voicelex.heads.outputs import Axis
from voicelex.text.normalization import normalize_phrase
from voicelex.training.heads.axes import OutputStatistics, build_word_axis
from voicelex.training.heads.fit import FittedHead, fit_categorical_outputs
from voicelex.training.heads.probes import fit_word_probes, select_output_probes
from voicelex.training.heads.reliability import (
    HELD_OUT_RATINGS,
    compute_held_out_scores,
    compute_output_covariances,
    compute_word_validations,
    impute_reference_outputs,
)
from voicelex.training.heads.ridge import DesignMatrix
from voicelex.training.heads.scaling import build_design_matrix


def add_words(base: AxesHead, base_fingerprint: str, dataset: Dataset) -> FittedHead:
    """Extend `base` with a probe output and an axis for each rated word of `dataset`, and with its classes.

    A word that already has an axis gets a second one, such as "calm-2", because lexicon words are defined
    in terms of the first.

    Args:
        base: The head to extend.
        base_fingerprint: The base model's fingerprint, recorded so that its stored vectors stay usable.
        dataset: The encoded training speakers.
    """
    examples = Examples(dataset)
    design = build_design_matrix(examples, base.feature_extractor)
    base = replace(
        base, compatible_axis_sets={**base.compatible_axis_sets, base_fingerprint: base.axis_records}
    )
    if dataset.words:
        fitted_head = _add_word_probes(base, examples, design)
    else:
        fitted_head = FittedHead(base, score_speakers(create_scorer(base), dataset.speakers, words=()))
    return fit_categorical_outputs(fitted_head, examples, design)


def _add_word_probes(base: AxesHead, examples: Examples, design: DesignMatrix) -> FittedHead:
    dataset = examples.dataset
    fitted_probes = list(fit_word_probes(examples, design))
    output_probes = select_output_probes(fitted_probes)
    labels = [label for fitted in output_probes for label in fitted.probe.outputs]
    new_outputs = np.hstack([fitted.held_out for fitted in output_probes])
    base_prediction = base.predict(examples.clip_features)

    imputed_outputs = impute_reference_outputs(
        base.reference, base_prediction.vectors[examples.reference_rows], new_outputs[examples.reference_rows]
    )
    reference_outputs = np.hstack([base.reference_outputs, imputed_outputs])
    reference_weights = compute_sex_balanced_weights(base.sexes)
    prediction_covariance = np.cov(reference_outputs.T, aweights=reference_weights)

    base_count = len(base.outputs)
    covariances = compute_output_covariances(
        prediction_covariance, [*base.outputs, *labels], output_probes, examples, base.feature_extractor
    )
    covariances[:, :base_count, :base_count] = base.output_covariances
    statistics = OutputStatistics(
        labels,
        reference_weights @ reference_outputs[:, base_count:],
        prediction_covariance[base_count:, base_count:],
    )

    output_names = {label: _make_unique_name(label, base.outputs, labels) for label in labels}
    new_axes = [_build_added_axis(word, base, dataset, statistics, output_names) for word in dataset.words]
    new_probes = [
        replace(fitted.probe, outputs=tuple(output_names[label] for label in fitted.probe.outputs))
        for fitted in fitted_probes
    ]
    head = replace(
        base,
        legacy_fingerprint=None,
        axis_records=(*_detach_respelled_words(base, dataset.words), *new_axes),
        probes=(*base.probes, *new_probes),
        reference_outputs=reference_outputs,
        output_covariances=covariances,
        # Each new axis gets a column of zeros before the intercept.
        embedding_weights=np.insert(base.embedding_weights, [-1] * len(new_axes), 0, axis=1),
    )

    outputs = np.hstack([base_prediction.outputs, new_outputs])
    held_out = compute_held_out_scores(head, examples, outputs, fitted_probes, dataset.words)
    validations = compute_word_validations(held_out, dataset, HELD_OUT_RATINGS)
    return FittedHead(head.replace_validations(validations), held_out)


def _build_added_axis(
    word: str, base: AxesHead, dataset: Dataset, statistics: OutputStatistics, output_names: Mapping[str, str]
) -> Axis:
    """Build the axis of `word`, with an axis name and an output name that `base` does not use."""
    axis = build_word_axis(word, statistics, dataset)
    label = get_word_label(word)
    return replace(
        axis,
        name=_make_unique_name(word, base.axes, dataset.words),
        sources={output_names[label]: axis.sources[label]},
        intensity=output_names[label],
        is_added=True,
    )


def _detach_respelled_words(base: AxesHead, new_words: Collection[str]) -> list[Axis]:
    """Return the axes of `base`, with `word=None` where a new word is another spelling of the axis's word."""
    base_spellings = {normalize_phrase(word): word for word in base.words}
    respelled_words = {base_spellings.get(normalize_phrase(word)) for word in new_words} - set(new_words)
    return [replace(axis, word=None) if axis.word in respelled_words else axis for axis in base.axis_records]


def _make_unique_name(name: str, existing_names: Collection[str], reserved_names: Collection[str]) -> str:
    """Return `name`, or if it exists, the first of "name-2", "name-3", ... that is in neither collection."""
    if name not in existing_names:
        return name
    suffix = 2
    while f"{name}-{suffix}" in existing_names or f"{name}-{suffix}" in reserved_names:
        suffix += 1
    return f"{name}-{suffix}"

"""Closed-form fitting of the default head: its features, probes, axes and reliabilities."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from voicelex.datasets.examples import Examples
from voicelex.datasets.labels import Dataset, get_class_label
from voicelex.encoders.features import FeatureBatch
from voicelex.errors import DataError
from voicelex.evaluation.clip_scores import ClipScores
from voicelex.heads.axes_head import AxesHead
from voicelex.heads.base import compute_sex_balanced_weights
from voicelex.heads.derived_outputs import (
    DERIVED_OUTPUTS,
    UNVOICED_OUTPUT,
    DerivedOutput,
    compute_derived_outputs,
    get_derived_output_name,
)
from voicelex.heads.features import MEASURED_AXES, FeatureExtractor, get_measure_output_name
from voicelex.heads.outputs import EMOTIONS
from voicelex.training.heads.age import fit_age_probes
from voicelex.training.heads.axes import OutputStatistics, build_axes
from voicelex.training.heads.classifiers import add_classifiers, fit_classifier
from voicelex.training.heads.probes import (
    FittedProbe,
    create_emotion_probe,
    fit_effort_probes,
    fit_emotion_logits,
    fit_trait_probes,
    fit_word_probes,
    select_output_probes,
)
from voicelex.training.heads.reliability import (
    HELD_OUT_RATINGS,
    compute_held_out_scores,
    compute_output_covariances,
    compute_retest_reliabilities,
    compute_word_validations,
)
from voicelex.training.heads.ridge import DesignMatrix
from voicelex.training.heads.scaling import fit_affine_map, fit_features
from voicelex.training.heads.specs import AXIS_SPECS
from voicelex.training.heads.validation import (
    compute_target_validation,
    find_validation_targets,
    replace_axis_validations,
)

# The reference voices include hardly any children, whispers or music. Such an output gets the additional
# variance of an even mix of 0 and 1.
SPARSE_OUTPUT_VARIANCE = 0.25


class FittedHead(NamedTuple):
    """A head, and every training clip's scores from a fit that excluded the labels of its speaker."""

    head: AxesHead
    held_out: ClipScores


def fit_head(dataset: Dataset, *, label_source: str = HELD_OUT_RATINGS) -> FittedHead:
    """Fit the default head, with every probe and classifier for which `dataset` has labels.

    Args:
        dataset: The encoded training speakers.
        label_source: The name of the word ratings, which `explain` reports as `measured_against`.

    Raises:
        DataError: If `dataset` has no rated words.
    """
    if not dataset.words:
        raise DataError(
            "the data has classes but no rated word, and a new model needs one. Add the classes to a base "
            "model instead: leave out base=None or --from-scratch."
        )
    examples = Examples(dataset)
    feature_extractor, design = fit_features(examples)
    fitted_probes = [*fit_word_probes(examples, design), *fit_age_probes(examples, feature_extractor, design)]
    if set(EMOTIONS) <= dataset.labels_by_axis.keys():
        fitted_probes.append(create_emotion_probe(examples, fit_emotion_logits(examples, design)))
        fitted_probes += fit_effort_probes(examples, design)

    traits = [
        name for name in AXIS_SPECS if name in dataset.labels_by_axis and name not in ("age", *EMOTIONS)
    ]
    sparse_traits = [name for name in traits if AXIS_SPECS[name].is_sparse]
    fitted_probes += fit_trait_probes(examples, design, traits, sparse_traits)
    return fit_categorical_outputs(
        assemble_head(examples, feature_extractor, fitted_probes, label_source), examples, design
    )


def fit_categorical_outputs(fitted_head: FittedHead, examples: Examples, design: DesignMatrix) -> FittedHead:
    """Add a classifier for each of the dataset's categorical outputs, with its held-out probabilities."""
    fitted_classifiers = [fit_classifier(examples, design, name) for name in examples.dataset.classes]
    class_probabilities: dict[str, np.ndarray] = {}
    for classifier, held_out in fitted_classifiers:
        labels = [get_class_label(classifier.spec.name, name) for name in classifier.spec.classes]
        class_probabilities.update(zip(labels, held_out[examples.is_full_clip].T, strict=True))
    return FittedHead(
        add_classifiers(fitted_head.head, fitted_classifiers),
        fitted_head.held_out._replace(class_probabilities=class_probabilities),
    )


def assemble_head(
    examples: Examples,
    feature_extractor: FeatureExtractor,
    fitted_probes: Sequence[FittedProbe],
    label_source: str,
) -> FittedHead:
    """Build a head from fitted probes.

    The reference voices, covariances and correlations all come from the probes' held-out predictions, so
    they describe how the head behaves on new speakers.
    """
    batch = FeatureBatch.from_clips(examples.clip_features)
    has_audio = any(features.duration for features in examples.clip_features)
    measured_axes = list(MEASURED_AXES) if has_audio else []
    derived_outputs = _find_available_derived_outputs(batch)
    measured_names = [get_measure_output_name(name) for name in measured_axes]
    measured_names += [get_derived_output_name(name) for name in derived_outputs]
    if derived_outputs:
        measured_names.append(UNVOICED_OUTPUT)
    measured_values = feature_extractor.compute_measured_outputs(batch, measured_names)

    output_probes = select_output_probes(fitted_probes)
    output_names = measured_names + [name for fitted in output_probes for name in fitted.probe.outputs]
    outputs = np.hstack([measured_values, *(fitted.held_out for fitted in output_probes)])

    reference_outputs = outputs[examples.reference_rows]
    reference_sexes = examples.sexes[examples.reference_rows]
    reference_weights = compute_sex_balanced_weights(reference_sexes)
    statistics = OutputStatistics(
        output_names,
        reference_weights @ reference_outputs,
        np.atleast_2d(np.cov(reference_outputs.T, aweights=reference_weights)),
    )

    covariances = compute_output_covariances(
        statistics.covariance, output_names, output_probes, examples, feature_extractor
    )
    # A measure has no labels, so its target variance is its own variance over its test-retest reliability.
    target_covariance = covariances[2]
    diagonal = np.arange(len(measured_names))
    target_covariance[diagonal, diagonal] /= compute_retest_reliabilities(examples, measured_values)
    for index in _find_sparse_outputs(output_names, derived_outputs):
        covariances[:, index, index] += SPARSE_OUTPUT_VARIANCE

    head = AxesHead(
        axis_records=build_axes(examples.dataset, statistics, measured_axes, derived_outputs),
        feature_extractor=feature_extractor,
        measured_outputs=tuple(measured_names),
        probes=tuple(fitted.probe for fitted in fitted_probes),
        reference_outputs=reference_outputs,
        output_covariances=covariances,
        sexes=reference_sexes,
        embedding_weights=np.empty(0),
    )
    voice_vectors = head.compute_vectors(outputs) * head.voice_axis_mask
    head = replace(head, embedding_weights=fit_affine_map(voice_vectors, batch.embedding))
    return _validate_axes(head, examples, outputs, fitted_probes, label_source)


def _find_available_derived_outputs(batch: FeatureBatch) -> dict[str, DerivedOutput]:
    """Return the `DERIVED_OUTPUTS` for which at least one clip of `batch` has a value."""
    values = compute_derived_outputs(batch)
    return {
        name: derived
        for name, derived in DERIVED_OUTPUTS.items()
        if np.isfinite(values[get_derived_output_name(name)]).any()
    }


def _find_sparse_outputs(
    output_names: Sequence[str], derived_outputs: Mapping[str, DerivedOutput]
) -> list[int]:
    """Return the indices of the outputs that are near 0 for almost all reference voices."""
    sparse_names = {get_derived_output_name(name) for name, spec in derived_outputs.items() if spec.is_sparse}
    sparse_names.add("childhood")
    return [index for index, name in enumerate(output_names) if name in sparse_names]


def _validate_axes(
    head: AxesHead,
    examples: Examples,
    outputs: np.ndarray,
    fitted_probes: Sequence[FittedProbe],
    label_source: str,
) -> FittedHead:
    """Record in each axis the correlation between its held-out scores and its labels.

    A rated word with an auxiliary target is validated against that target, in place of its ratings.
    """
    words = examples.dataset.words
    targets = find_validation_targets(head, words)
    held_out = compute_held_out_scores(head, examples, outputs, fitted_probes, [*words, *targets])
    validations = compute_word_validations(held_out, examples.dataset, label_source)
    for name, target in targets.items():
        validations[name] = compute_target_validation(held_out.scores[name], target, examples)
    return FittedHead(replace_axis_validations(head, validations), held_out)

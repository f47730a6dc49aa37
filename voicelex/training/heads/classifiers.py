"""Fitting of categorical outputs: a ridge regression on one-hot labels, then a calibrated softmax."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.special import log_softmax, softmax

from voicelex.datasets.examples import Examples
from voicelex.datasets.labels import Dataset, get_class_label
from voicelex.evaluation.class_metrics import LabeledProbabilities
from voicelex.heads.axes_head import AxesHead
from voicelex.heads.classifiers import ClassificationMetric, Classifier, OutputSpec
from voicelex.training.heads.probes import MIN_SPEAKER_COUNT
from voicelex.training.heads.ridge import DesignMatrix

logger = logging.getLogger(__name__)

HELD_OUT_LABELS = "held-out labels"


class FittedClassifier(NamedTuple):
    """A classifier, and (examples, classes) probabilities from fits without each example's speaker."""

    classifier: Classifier
    held_out: np.ndarray


def select_learnable_classes(dataset: Dataset) -> Dataset:
    """Drop each class that has too few speakers, and each output that is left with fewer than two classes.

    The reasons are logged, and recorded in `columns`.
    """
    classes_by_output = {}
    notes = {}
    for output_name, classes in dataset.classes.items():
        label_matrix = dataset.pivot_class_labels(output_name)
        learnable_classes = []
        for class_name, targets in zip(classes, label_matrix.means.T, strict=True):
            speaker_count = len(set(label_matrix.speaker_indices[targets > 0]))
            if speaker_count >= MIN_SPEAKER_COUNT:
                learnable_classes.append(class_name)
            else:
                notes[f"the class {class_name} of {output_name}"] = (
                    f"left out: it has {speaker_count} training speakers, and {MIN_SPEAKER_COUNT} are needed"
                )
        if len(learnable_classes) > 1:
            classes_by_output[output_name] = tuple(learnable_classes)
        else:
            notes[f"the classes of {output_name}"] = (
                f"left out: fewer than 2 of them have {MIN_SPEAKER_COUNT} training speakers"
            )
    if notes:
        logger.warning("%s.", "; ".join(f"{subject}: {note}" for subject, note in notes.items()))
    return replace(dataset, classes=classes_by_output, columns={**dataset.columns, **notes})


def fit_classifier(
    examples: Examples,
    design: DesignMatrix,
    output_name: str,
    *,
    prior: np.ndarray | None = None,
    calibration_mask: np.ndarray | bool = True,
    label_source: str = HELD_OUT_LABELS,
) -> FittedClassifier:
    """Fit one of the dataset's categorical outputs, with equal weight on each class and speaker.

    Args:
        examples: The training examples. Those without a label for the output are ignored.
        design: Their design matrix.
        output_name: A key of `Dataset.classes`.
        prior: The (classes,) relative frequencies that the probabilities assume. By default they are the
            square roots of the speaker counts, since a corpus's proportions seldom hold elsewhere.
        calibration_mask: The examples on which the softmax is calibrated and the recalls are measured.
        label_source: The name of the labels, for the output's metric.
    """
    classes = examples.dataset.classes[output_name]
    targets = np.nan_to_num(examples.get_labels([get_class_label(output_name, name) for name in classes]))
    has_label = targets.any(axis=1)
    targets[has_label] /= targets[has_label].sum(axis=1, keepdims=True)
    speaker_weights = examples.compute_speaker_weights(has_label)
    scores = design.fit(np.arange(len(targets)), targets, _balance_by_class(targets, speaker_weights))

    rows = has_label & calibration_mask & examples.is_full_clip
    weights = _balance_by_class(targets[rows], examples.compute_speaker_weights(rows)[rows])
    scale, biases = _fit_softmax_calibration(scores.held_out[rows], targets[rows], weights)
    if prior is None:
        prior = np.sqrt(speaker_weights @ targets)
    logits = scores.apply_affine(np.column_stack([scale * np.eye(len(classes)), biases + np.log(prior)]))
    held_out = softmax(logits.held_out, axis=1)

    labeled = LabeledProbabilities(
        classes=classes,
        probabilities=held_out[rows],
        targets=targets[rows],
        speaker_indices=examples.speaker_indices[rows],
    )
    _, _, clip_index = examples.dataset.pivot_class_labels(output_name).label_keys[0]
    spec = OutputSpec(
        name=output_name,
        level="speaker" if clip_index is None else "clip",
        classes=classes,
        metric=ClassificationMetric(labeled.compute_recalls(), label_source),
    )
    return FittedClassifier(Classifier(spec, logits.weights), held_out)


def add_classifiers(head: AxesHead, fitted_classifiers: Sequence[FittedClassifier]) -> AxesHead:
    """Return `head` with the classifiers appended. One that it has under the same name is removed."""
    added = [fitted.classifier for fitted in fitted_classifiers]
    added_names = {classifier.spec.name for classifier in added}
    retained = [classifier for classifier in head.classifiers if classifier.spec.name not in added_names]
    return replace(head, legacy_fingerprint=None, classifiers=(*retained, *added))


def _balance_by_class(targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Rescale (examples,) `weights` so that all classes have the same total, and the sum is unchanged."""
    balanced_weights = weights * (targets @ (1 / (weights @ targets).clip(1e-9)))
    return balanced_weights * weights.sum() / balanced_weights.sum()


def _fit_softmax_calibration(
    scores: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the scale a >= 0 and (classes,) biases b that calibrate held-out (examples, classes) `scores`.

    They minimize the weighted cross-entropy of softmax(a · scores + b). The targets get the weight of one
    more speaker for each class (Platt 1999), so that separable classes do not make the scale infinite.
    """
    class_count = targets.shape[1]
    smoothed_targets = (weights.sum() * targets + 1) / (weights.sum() + class_count)
    weights = weights / weights.sum()

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = log_softmax(parameters[0] * scores + parameters[1:], axis=1)
        logit_gradients = weights[:, None] * (np.exp(log_probabilities) - smoothed_targets)
        gradient = np.append((logit_gradients * scores).sum(), logit_gradients.sum(axis=0))
        return -weights @ (smoothed_targets * log_probabilities).sum(axis=1), gradient

    bounds = [(0, None)] + [(None, None)] * class_count
    initial_parameters = np.append(1.0, np.zeros(class_count))
    parameters = optimize.minimize(compute_loss, initial_parameters, jac=True, bounds=bounds, tol=1e-10).x
    return float(parameters[0]), parameters[1:]

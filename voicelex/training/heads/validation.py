"""The correlation of each trait axis with its labels, which `explain` reports."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from voicelex.datasets.ages import is_middle_aged
from voicelex.datasets.examples import CHILD_AGE_LIMIT, Examples
from voicelex.datasets.labels import Dataset
from voicelex.evaluation.clip_scores import create_scorer, score_speakers
from voicelex.evaluation.metrics import center_by_group, compute_correlations
from voicelex.heads.axes_head import AxesHead
from voicelex.heads.outputs import ValidationResult
from voicelex.training.heads.age import compute_age_validation_weights, compute_child_corpus_weights
from voicelex.training.heads.probes import MIN_SPEAKER_COUNT, compute_effort_labels
from voicelex.training.heads.specs import AXIS_SPECS, ValidationTarget, get_auxiliary_target


def find_validation_targets(head: AxesHead, words: Sequence[str]) -> dict[str, ValidationTarget]:
    """Return the target of each axis of `AXIS_SPECS`, and of each of the rated `words` with an auxiliary one.

    The axes of `words` must be the first of `head`.
    """
    targets = {}
    for name in head.axes[len(words) :]:
        if name in AXIS_SPECS and (target := AXIS_SPECS[name].validation_target):
            targets[name] = target
    for word in words:
        if auxiliary := get_auxiliary_target(word, head.outputs):
            targets[word] = auxiliary.target
    return targets


def validate_trait_axes(head: AxesHead, held_out: Dataset) -> AxesHead:
    """Return `head` with its trait axes validated on the encoded speakers of `held_out`."""
    targets = find_validation_targets(head, head.words)
    scores = score_speakers(create_scorer(head), held_out.speakers, list(targets)).scores
    examples = Examples(held_out)
    validations = {
        name: compute_target_validation(scores[name], target, examples) for name, target in targets.items()
    }
    return replace_axis_validations(head, validations)


def replace_axis_validations(head: AxesHead, validations: dict[str, ValidationResult]) -> AxesHead:
    """Return `head` with new validation results for the axes whose names are keys of `validations`."""
    axes = [
        replace(axis, validation=validations.get(axis.name, axis.validation)) for axis in head.axis_records
    ]
    return replace(head, axis_records=tuple(axes))


def compute_target_validation(
    scores: np.ndarray, target: ValidationTarget, examples: Examples
) -> ValidationResult:
    """Return the correlation between an axis's `scores` for the full clips and the labels of `target`.

    The encoder was distilled from probes for these labels, so only its held-out speakers count, if there are
    enough of them. If the speakers have recording sites, the correlation is within site, because the sites
    differ in their labels.
    """
    labels, example_weights = _compute_weighted_labels(examples, target.output)
    speaker_indices = examples.speaker_indices[examples.is_full_clip]
    # Each speaker's total weight, which includes excerpts, is divided among their full clips.
    speaker_totals = np.bincount(examples.speaker_indices, example_weights)
    weights = speaker_totals[speaker_indices] / np.bincount(speaker_indices)[speaker_indices]

    rows = weights > 0
    held_out_rows = rows & ~examples.in_encoder_training_set[examples.is_full_clip]
    if len(set(speaker_indices[held_out_rows])) >= MIN_SPEAKER_COUNT:
        rows = held_out_rows

    pairs = np.column_stack([target.sign * scores, labels[examples.is_full_clip]])[rows]
    sites = np.array([speaker.site for speaker in examples.dataset.speakers])[speaker_indices[rows]]
    if all(sites):
        pairs = center_by_group(pairs, sites)
    correlation = compute_correlations(pairs[:, :1], pairs[:, 1:], weights[rows, None])[0]
    return ValidationResult(float(correlation), target.label_source)


def _compute_weighted_labels(examples: Examples, output_name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the (examples,) labels of a probe output, and weights that are 0 where there is none."""
    if output_name == "childhood":
        return examples.ages < CHILD_AGE_LIMIT, compute_child_corpus_weights(examples)
    if output_name == "age":
        return examples.ages, compute_age_validation_weights(examples)
    if output_name == "age.midlife":
        return is_middle_aged(examples.ages), compute_age_validation_weights(examples)
    if output_name == "effort":
        labels = compute_effort_labels(examples)
    else:
        labels = examples.get_labels([output_name])[:, 0]
    return labels, examples.compute_speaker_weights(np.isfinite(labels))

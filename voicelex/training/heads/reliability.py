"""Estimates of a head's reliability, from its predictions for held-out speakers."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import rankdata

from voicelex.datasets.examples import Examples
from voicelex.datasets.labels import Dataset, get_word_label
from voicelex.encoders.features import FeatureBatch
from voicelex.evaluation.clip_scores import ClipScores, create_scorer
from voicelex.evaluation.metrics import center_by_group, compute_correlations
from voicelex.heads.array_ops import apply_affine
from voicelex.heads.axes_head import AxesHead
from voicelex.heads.base import Prediction
from voicelex.heads.features import FeatureExtractor
from voicelex.heads.outputs import ValidationResult
from voicelex.heads.probes import WORD_PROBABILITY_LINK
from voicelex.training.heads.probes import FittedProbe
from voicelex.training.heads.scaling import fit_affine_map

HELD_OUT_RATINGS = "held-out ratings"
_MAX_SLOPE = 1.5  # of the targets on the predictions; a steeper slope is sampling noise
_MIN_RETEST_SPEAKER_COUNT = 10
_DEFAULT_RETEST_RELIABILITY = 0.7  # assumed when too few speakers have two clips
_MIN_RELIABILITY = 1e-3


def compute_output_covariances(
    prediction_covariance: np.ndarray,
    output_names: Sequence[str],
    fitted_probes: Sequence[FittedProbe],
    examples: Examples,
    feature_extractor: FeatureExtractor,
) -> np.ndarray:
    """Estimate the joint covariance of a head's predictions and the targets that they predict.

    The model is target = slope · prediction + residual. Each slope, and the residual covariance R within each
    probe, is estimated from held-out predictions. A probe's labels come from few microphones, so the change
    in its outputs on degraded audio is added to R. With P the prediction covariance and S = diag(slopes):

        cov(prediction, prediction) = P,  cov(prediction, target) = P S,  cov(target, target) = S P S + R

    Args:
        prediction_covariance: P, of shape (outputs, outputs).
        output_names: The names of its rows. If a name occurs twice, a probe's output is the later one.
        fitted_probes: Probes whose outputs P covers. Any other output has slope 1 and no residual.
        examples: The examples that the probes were fitted on.
        feature_extractor: The head's feature extractor.

    Returns:
        The three covariances, stacked to shape (3, outputs, outputs).
    """
    paired_features = [
        feature_extractor(FeatureBatch.from_clips(clips)) for clips in examples.clean_and_degraded
    ]
    slopes = np.ones(len(prediction_covariance))
    residual_covariance = np.zeros(prediction_covariance.shape)
    index_by_name = {name: index for index, name in enumerate(output_names)}
    for fitted in fitted_probes:
        rows = fitted.weights > 0
        columns = np.isfinite(fitted.targets).any(axis=0)
        weights = fitted.weights[rows]
        predictions = fitted.held_out[np.ix_(rows, columns)]
        predictions = predictions - np.average(predictions, axis=0, weights=weights)
        targets = fitted.targets[np.ix_(rows, columns)]
        targets = targets - np.average(targets, axis=0, weights=weights)
        probe_slopes = weights @ (predictions * targets) / (weights @ predictions**2 + 1e-12)
        probe_slopes = probe_slopes.clip(0, _MAX_SLOPE)

        output_indices = np.array([index_by_name[name] for name in fitted.probe.outputs])[columns]
        submatrix = np.ix_(output_indices, output_indices)
        slopes[output_indices] = probe_slopes
        residual_covariance[submatrix] = np.cov((targets - probe_slopes * predictions).T, aweights=weights)
        if paired_features:
            clean, degraded = paired_features
            deltas = probe_slopes * (fitted.probe(clean) - fitted.probe(degraded))[:, columns]
            residual_covariance[submatrix] += deltas.T @ deltas / len(deltas)

    target_covariance = prediction_covariance * np.outer(slopes, slopes) + residual_covariance
    return np.stack([prediction_covariance, prediction_covariance * slopes, target_covariance])


def impute_reference_outputs(
    reference_vectors: np.ndarray, clip_vectors: np.ndarray, clip_outputs: np.ndarray
) -> np.ndarray:
    """Impute the new outputs of the base head's reference voices, whose audio is not stored.

    This is stochastic regression imputation: a linear prediction plus a resampled residual, followed by
    quantile mapping. The result has the distribution of `clip_outputs`, and correlates with the existing
    axes as `clip_outputs` does.

    Args:
        reference_vectors: The reference voices' (voices, axes) vectors.
        clip_vectors: The labeled clips' (clips, axes) vectors from the base head.
        clip_outputs: The labeled clips' (clips, new outputs) predictions.
    """
    affine_map = fit_affine_map(clip_vectors, clip_outputs)
    residuals = clip_outputs - apply_affine(clip_vectors, affine_map)
    sampled_residuals = np.random.default_rng(0).choice(residuals, len(reference_vectors))
    samples = apply_affine(reference_vectors, affine_map) + sampled_residuals
    quantile_levels = (rankdata(samples, axis=0) - 0.5) / len(samples)
    return np.column_stack(
        [
            np.quantile(values, levels)
            for values, levels in zip(clip_outputs.T, quantile_levels.T, strict=True)
        ]
    )


def compute_retest_reliabilities(examples: Examples, measures: np.ndarray) -> np.ndarray:
    """Return the test-retest reliability of each column of the (examples, measures) array `measures`.

        reliability = 1 − (mean within-speaker variance) / (variance over the reference voices)

    Excerpts and acted clips are excluded from the within-speaker variance.
    """
    is_eligible = examples.is_full_clip & ~examples.is_acted
    clip_counts = np.bincount(examples.speaker_indices, is_eligible)[examples.speaker_indices]
    rows = is_eligible & (clip_counts > 1)
    speaker_count = len(set(examples.speaker_indices[rows]))
    if speaker_count < _MIN_RETEST_SPEAKER_COUNT:
        return np.full(measures.shape[1], _DEFAULT_RETEST_RELIABILITY)

    squared_deviations = center_by_group(measures[rows], examples.speaker_indices[rows]) ** 2
    within_variances = (squared_deviations / (clip_counts[rows, None] - 1)).sum(axis=0) / speaker_count
    total_variances = measures[examples.reference_rows].var(axis=0) + 1e-9
    return (1 - within_variances / total_variances).clip(0.1, 1)


def compute_held_out_scores(
    head: AxesHead,
    examples: Examples,
    outputs: np.ndarray,
    fitted_probes: Sequence[FittedProbe],
    words: Sequence[str],
) -> ClipScores:
    """Score the full clips of `examples` on `words`, from the held-out (examples, outputs) `outputs`.

    The result has no class probabilities.
    """
    rows = np.flatnonzero(examples.is_full_clip)
    label_keys = [examples.label_keys[row] for row in rows]
    clip_features = [examples.clip_features[row] for row in rows]
    prediction = Prediction(
        vectors=head.compute_vectors(outputs[rows]),
        outputs=outputs[rows],
        intensities=np.empty(0),
        probabilities=np.empty(0),
        class_probabilities=np.empty((len(rows), 0)),
    )
    scorer = create_scorer(head)
    clip_scores = ClipScores.from_prediction(scorer, label_keys, clip_features, prediction, words)

    # A word that correlates negatively with these labels has reliability 0, so its scores are a constant 0.5.
    # A very small multiple of its raw value is added, so that the r of its scores still comes out negative.
    scores = dict(clip_scores.scores)
    vocabulary = scorer.get_vocabulary(words)
    raw_values = vocabulary.directions @ prediction.vectors.T
    for word, values, reliability in zip(vocabulary.words, raw_values, vocabulary.reliabilities, strict=True):
        if reliability < _MIN_RELIABILITY:
            scores[word] = 0.5 + _MIN_RELIABILITY * values / (values.std() + 1e-12)

    probabilities_by_label: dict[str, np.ndarray] = {}
    for fitted in fitted_probes:
        if fitted.probe.link == WORD_PROBABILITY_LINK:
            probabilities_by_label.update(zip(fitted.probe.outputs, fitted.held_out[rows].T, strict=True))
    probabilities = {word: probabilities_by_label[get_word_label(word)] for word in examples.dataset.words}
    return clip_scores._replace(scores=scores, probabilities=probabilities)


def compute_word_validations(
    clip_scores: ClipScores, dataset: Dataset, label_source: str
) -> dict[str, ValidationResult]:
    """Correlate each rated word's scores with its mean ratings, weighting speakers equally."""
    label_matrix = dataset.pivot_word_labels()
    score_columns = [clip_scores.scores[word] for word in dataset.words]
    scores = clip_scores.aggregate_columns(label_matrix.label_keys, score_columns)
    correlations = compute_correlations(scores, label_matrix.means, label_matrix.compute_speaker_weights())
    return {
        word: ValidationResult(float(correlation), label_source)
        for word, correlation in zip(dataset.words, correlations, strict=True)
    }

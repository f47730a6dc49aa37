"""Fitting of a head's feature extractor (standardization and the sex probe) and of its design matrix."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from voicelex.datasets.examples import Examples
from voicelex.encoders.features import FeatureBatch, stack_embeddings
from voicelex.encoders.measures import VOICE_MEASURE_NAMES
from voicelex.heads.array_ops import apply_affine
from voicelex.heads.base import compute_sex_balanced_weights, convert_arrays_to_float32
from voicelex.heads.features import FeatureExtractor, apply_sex_gate, stack_measures
from voicelex.training.heads.ridge import DesignMatrix, RidgeSolution, fit_logistic_regression
from voicelex.training.regression import fit_weight_and_bias

# Prior standard deviations of the coefficients, relative to the embedding's. Cross-validation on the rated
# words and age chose them. Pauses are excluded, because trimming or adding silence changes them.
MEASURE_PRIOR_STDS = np.array([0.0 if name == "pauses_percent" else 0.3 for name in VOICE_MEASURE_NAMES])
POOLED_PRIOR_STD = 1.5
GATED_PRIOR_STD = 0.4
SEX_PRIOR_STD = 0.5
_AFFINE_MAP_PENALTY = 0.003  # relative to the total variance of the inputs

_POOLED_STD_FLOOR = 0.01  # added to each standard deviation, because some channels are almost always 0
_BACKBONE_STD_FLOOR = 0.001
_POOLED_CLIP_PERCENT = 1  # at each end; 0.2 to 3 give similar cross-validation results
_SEX_LOGIT_SCALE = 0.75
_MIN_AGE_FOR_SEX_PROBE = 16  # years; by then a male voice has broken
_MIN_SPEAKERS_PER_SEX = 2


class ProbeInputs(NamedTuple):
    """The features that a probe uses, as multipliers of their coefficients' prior standard deviations.

    Attributes:
        compact: The multiplier for all the features of the compact encoder.
        backbone_means: The multiplier for the means of the backbone's states, if the head has a backbone.
        backbone_stds: The multiplier for their standard deviations.
        backbone_layers: The backbone layers to use. None uses all that the head has.
    """

    compact: float = 1.0
    backbone_means: float = 1.0
    backbone_stds: float = 1.0
    backbone_layers: Collection[int] | None = None


ALL_INPUTS = ProbeInputs()


def fit_features(examples: Examples) -> tuple[FeatureExtractor, DesignMatrix]:
    """Fit the feature extractor, and return it with the design matrix of `examples`."""
    pooled = np.array([features.pooled for features in examples.clip_features])
    percentiles = [_POOLED_CLIP_PERCENT, 100 - _POOLED_CLIP_PERCENT]
    pooled_limits = np.percentile(pooled, percentiles, axis=0).reshape(2, -1)
    clipped_pooled = pooled.clip(pooled_limits[0], pooled_limits[1])
    feature_extractor = FeatureExtractor(
        measure_scaling=_compute_measure_scaling(examples),
        sex_probe=np.empty(0),
        pooled_weights=fit_affine_map(stack_embeddings(examples.clip_features), clipped_pooled),
        pooled_limits=pooled_limits,
    )
    convert_arrays_to_float32(feature_extractor)

    sex_probe = _fit_sex_probe(examples, feature_extractor)
    feature_extractor = replace(feature_extractor, sex_probe=sex_probe.weights.astype(np.float32))
    return feature_extractor, build_design_matrix(examples, feature_extractor, np.tanh(sex_probe.held_out))


def build_design_matrix(
    examples: Examples,
    feature_extractor: FeatureExtractor,
    sex_gates: np.ndarray | None = None,
    inputs: ProbeInputs = ALL_INPUTS,
) -> DesignMatrix:
    """Build the design matrix on which all probes for `examples` are fitted.

    Args:
        examples: The training examples.
        feature_extractor: A fitted feature extractor.
        sex_gates: Held-out (examples, 1) gate values from -1 to 1. Pass them if the sex probe was fitted on
            these speakers, for whom its own values are overconfident.
        inputs: The features that the probes use.
    """
    batch = FeatureBatch.from_clips(examples.clip_features)
    base_features, pooled = feature_extractor.extract_ungated(batch)
    backbone_statistics = feature_extractor.extract_backbone_statistics(batch)
    if sex_gates is None:
        sex_gates = np.tanh(apply_affine(np.hstack([base_features, pooled]), feature_extractor.sex_probe))
    compact_features = apply_sex_gate(base_features, pooled, sex_gates.astype(np.float32))
    features = np.hstack([compact_features, backbone_statistics])

    augmentation_deltas = features[:0]
    if examples.clean_and_degraded:
        clean, degraded = map(FeatureBatch.from_clips, examples.clean_and_degraded)
        augmentation_deltas = feature_extractor(clean) - feature_extractor(degraded)

    base_stds, pooled_stds = _compute_prior_stds(base_features, pooled)
    compact_stds = np.concatenate([base_stds, GATED_PRIOR_STD * base_stds, [SEX_PRIOR_STD], pooled_stds])
    backbone_stds = _compute_backbone_prior_stds(
        backbone_statistics, feature_extractor.backbone_layers, inputs
    )
    prior_std = np.concatenate([inputs.compact * compact_stds, backbone_stds])
    return DesignMatrix(features, augmentation_deltas, prior_std, examples.speaker_indices)


def fit_affine_map(inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Return the (outputs, inputs + 1) ridge regression of `outputs` on `inputs`, with the intercept last."""
    penalty = _AFFINE_MAP_PENALTY * inputs.shape[1]
    weight, bias = fit_weight_and_bias(
        torch.from_numpy(inputs.astype(float)), torch.from_numpy(outputs.astype(float)), penalty
    )
    return np.column_stack([weight.numpy(), bias.numpy()])


def _compute_measure_scaling(examples: Examples) -> np.ndarray:
    """Return the (2, measures) means and standard deviations over the sex-balanced reference voices."""
    reference_features = [examples.clip_features[row] for row in examples.reference_rows]
    measures = np.ma.masked_invalid(stack_measures(reference_features))
    weights = compute_sex_balanced_weights(examples.sexes[examples.reference_rows])
    means = np.ma.average(measures, axis=0, weights=weights)
    stds = np.ma.sqrt(np.ma.average((measures - means) ** 2, axis=0, weights=weights))
    return np.stack([np.ma.filled(means, 0), np.ma.filled(stds, 1) + 1e-3])


def _compute_prior_stds(base_features: np.ndarray, pooled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients' prior standard deviations for the base features and the pooled statistics."""
    # The embedding dimensions on which speakers differ more are also the ones that listeners notice.
    embedding_variances = base_features[:, : -len(VOICE_MEASURE_NAMES)].var(axis=0)
    embedding_stds = np.sqrt(embedding_variances) / (np.linalg.norm(embedding_variances) + 1e-12)
    pooled_dim = max(pooled.shape[1], 1)
    pooled_stds = POOLED_PRIOR_STD / (pooled.std(axis=0) + _POOLED_STD_FLOOR) / np.sqrt(pooled_dim)
    return np.concatenate([embedding_stds, MEASURE_PRIOR_STDS]), pooled_stds


def _compute_backbone_prior_stds(
    statistics: np.ndarray, layers: tuple[int, ...], inputs: ProbeInputs
) -> np.ndarray:
    """Return prior standard deviations that standardize the selected columns of (examples, dim) `statistics`.

    With multipliers of 1, the squared norm of the selected columns is 1 on average, whatever their count.
    """
    if not layers:
        return np.empty(0)
    is_selected = [inputs.backbone_layers is None or layer in inputs.backbone_layers for layer in layers]
    block_multipliers = np.outer(is_selected, [inputs.backbone_means, inputs.backbone_stds]).ravel()
    multipliers = np.repeat(block_multipliers, statistics.shape[1] // len(block_multipliers))
    column_count = max(int(np.count_nonzero(multipliers)), 1)
    return multipliers / (statistics.std(axis=0) + _BACKBONE_STD_FLOOR) / np.sqrt(column_count)


def _fit_sex_probe(examples: Examples, feature_extractor: FeatureExtractor) -> RidgeSolution:
    """Fit a scaled logit that is positive for a woman. Without speakers of both sexes, it is always 0."""
    base_features, pooled = feature_extractor.extract_ungated(FeatureBatch.from_clips(examples.clip_features))
    features = np.hstack([base_features, pooled])
    has_label = (examples.sexes != 0) & ~(examples.ages < _MIN_AGE_FOR_SEX_PROBE)
    for sex in (1, -1):
        if len(set(examples.speaker_indices[has_label & (examples.sexes == sex)])) < _MIN_SPEAKERS_PER_SEX:
            return RidgeSolution(np.zeros((1, features.shape[1] + 1)), np.zeros((len(features), 1)))

    augmentation_deltas = features[:0]
    if examples.clean_and_degraded:
        clean, degraded = map(FeatureBatch.from_clips, examples.clean_and_degraded)
        clean_features = np.hstack(feature_extractor.extract_ungated(clean))
        degraded_features = np.hstack(feature_extractor.extract_ungated(degraded))
        augmentation_deltas = clean_features - degraded_features
    prior_std = np.hstack(_compute_prior_stds(base_features, pooled))
    design = DesignMatrix(features, augmentation_deltas, prior_std, examples.speaker_indices)

    # A speaker with n examples gets weight sqrt(n). This gives an actor's many emotions more weight than one
    # calm sentence; otherwise a shouting man is classified as a woman.
    example_counts = np.bincount(examples.speaker_indices)[examples.speaker_indices]
    weights = examples.compute_speaker_weights(has_label) * np.sqrt(example_counts)
    speaker_sexes = np.array([[speaker.sex] for speaker in examples.dataset.speakers])
    solution = design.fit(examples.speaker_indices, speaker_sexes, weights)
    to_logit = fit_logistic_regression(
        solution.held_out[has_label], examples.sexes[has_label] > 0, 3 * weights[has_label]
    )
    return solution.apply_affine(_SEX_LOGIT_SCALE * to_logit)

"""Distillation targets from Whisper: a projection of its states, and linear probes' trait predictions.

Fine-tuning on the labels directly makes the encoder learn each corpus's microphones. Instead, the target
for a segment is the prediction of a probe that was fitted without the labels of that segment's speaker.
Unlabeled segments get their targets in the same way.
"""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import linalg, ndimage
from torch import Tensor

from voicelex.audio.constants import HOP_LENGTH
from voicelex.datasets.ages import balance_by_decade
from voicelex.datasets.corpora.voicenet import VOICENET_EMOTIONS, get_model_score_label
from voicelex.datasets.examples import CHILD_AGE_LIMIT
from voicelex.datasets.labels import Dataset
from voicelex.heads.outputs import EMOTIONS
from voicelex.training.augmentation.augmenter import Augmenter
from voicelex.training.augmentation.sounds import apply_random_equalizer
from voicelex.training.distillation import teacher_cache
from voicelex.training.distillation.targets import TrainingSegment
from voicelex.training.distillation.teacher_cache import compute_chunk_means
from voicelex.training.distillation.teachers import WhisperTeacher
from voicelex.training.heads.ridge import DesignMatrix
from voicelex.training.heads.specs import AXIS_SPECS

logger = logging.getLogger(__name__)

VOICE_QUALITIES = tuple(name for name, spec in AXIS_SPECS.items() if spec.is_sparse)
SPEAKER_LEVEL_TRAITS = ("sex", "childhood", "age")  # Shouting and whispering do not change these.
VOICENET_TRAITS = tuple(get_model_score_label(word) for word in VOICENET_EMOTIONS.values())
TRAITS = (*SPEAKER_LEVEL_TRAITS, *VOICE_QUALITIES, *EMOTIONS, "effort", *VOICENET_TRAITS)
TEACHER_PROJECTION_DIM = 128

_PROBE_INPUT_DIM = 1_200  # The number of principal components that the probes read.
# The effect of augmentation is measured on this fraction of the segments, drawn from the short ones.
_AUGMENTED_FRACTION = 0.08
_MAX_AUGMENTED_CHUNKS = 25
_CORPUS_PENALTY = 0.05  # The weight of a difference between corpora that no label explains.
_MIN_AGE_FOR_SEX_LABEL = 16


class DistillationTargets(NamedTuple):
    """The targets derived from Whisper, for a list of training segments.

    Attributes:
        traits: Shape (segments, len(TRAITS)), in standard deviations.
        states: For each segment, projected states of shape (chunks, TEACHER_PROJECTION_DIM).
    """

    traits: Tensor
    states: list[Tensor]


def compute_teacher_targets(
    segments: Sequence[TrainingSegment], dataset: Dataset, augmenter: Augmenter
) -> DistillationTargets:
    """Fit the trait probes and the state projection, and apply both to every segment.

    Args:
        segments: The training segments, with their Whisper states.
        dataset: The speakers and labels that `segments` refer to.
        augmenter: Degradations that the probes and the projection should be insensitive to.
    """
    position_means = _compute_position_means(segments)
    pooled = np.array(
        [
            _pool_states(segment, segment.teacher_segment.whisper_states, position_means)
            for segment in segments
        ]
    )
    deltas = _compute_augmentation_deltas(segments, position_means, augmenter)
    inputs = _prepare_probe_inputs(segments, dataset, pooled, deltas)
    traits = _predict_traits(segments, dataset, inputs.design, inputs.corpora)

    means = slice(pooled.shape[1] // 2)  # The other columns are standard deviations.
    directions = _fit_state_projection(
        inputs.pooled[:, means], inputs.deltas[:, means], inputs.weights, inputs.corpora
    )
    projection = torch.from_numpy(directions / inputs.scale[means, None]).float()
    states = _project_states(segments, position_means, projection)
    return DistillationTargets(torch.from_numpy(traits).float(), states)


def compute_pooled_targets(
    segments: Sequence[TrainingSegment], dataset: Dataset, pooled: np.ndarray, deltas: np.ndarray
) -> Tensor:
    """Compute targets from Whisper's pooled statistics alone, which is what the large model caches.

    Args:
        segments: One segment of each clip.
        dataset: The speakers and labels that `segments` refer to.
        pooled: Each clip's statistics, of shape (clips, statistics).
        deltas: The changes that degradations cause in the statistics, of shape (copies, statistics).

    Returns:
        The traits followed by the projected statistics, of shape
        (clips, len(TRAITS) + TEACHER_PROJECTION_DIM).
    """
    inputs = _prepare_probe_inputs(segments, dataset, pooled, deltas)
    traits = _predict_traits(segments, dataset, inputs.design, inputs.corpora)
    reduced = inputs.pooled @ inputs.components
    reduced_deltas = inputs.deltas @ inputs.components
    states = reduced @ _fit_state_projection(reduced, reduced_deltas, inputs.weights, inputs.corpora)
    return torch.from_numpy(np.hstack([traits, states / np.sqrt(states.var(axis=0).mean())])).float()


class _ProbeInputs(NamedTuple):
    """Standardized pooled statistics, with one row per segment.

    Attributes:
        pooled: Shape (segments, statistics), centered and divided by `scale`.
        deltas: The augmentation deltas, divided by `scale`.
        scale: Each statistic's standard deviation.
        components: The principal axes of `pooled`, as columns.
        design: The principal components, ready for ridge regression.
        weights: The weight of each segment.
        corpora: The corpus of each segment.
    """

    pooled: np.ndarray
    deltas: np.ndarray
    scale: np.ndarray
    components: np.ndarray
    design: DesignMatrix
    weights: np.ndarray
    corpora: np.ndarray


def _prepare_probe_inputs(
    segments: Sequence[TrainingSegment], dataset: Dataset, pooled: np.ndarray, deltas: np.ndarray
) -> _ProbeInputs:
    speaker_indices = np.array([segment.speaker_index for segment in segments])
    corpora = np.array([speaker.corpus for speaker in dataset.speakers])[speaker_indices]
    # A speaker's total weight is the square root of their segment count. Equal weights would
    # underrepresent the many emotions that each actor recorded.
    weights = 1 / np.sqrt(np.bincount(speaker_indices)[speaker_indices], dtype=np.float32)

    scale = pooled.std(axis=0) + 1e-6
    pooled = (pooled - np.average(pooled, axis=0, weights=weights)) / scale
    deltas = deltas / scale
    components = _compute_principal_components(pooled, weights)
    prior_std = np.full(components.shape[1], 1.5 / pooled.shape[1] ** 0.5)
    design = DesignMatrix(pooled @ components, deltas @ components, prior_std, speaker_indices)
    return _ProbeInputs(pooled, deltas, scale, components, design, weights, corpora)


def _compute_position_means(segments: Sequence[TrainingSegment]) -> Tensor:
    """Compute the mean state of speech at each chunk position, of shape (max_chunks, state_dim).

    Whisper's states encode their position, which the convolutional student cannot predict, so this
    mean is subtracted. It is smoothed over positions and shrunk toward the global mean.
    """
    max_chunk_count = max(len(segment.teacher_segment.whisper_states) for segment in segments)
    state_dim = segments[0].teacher_segment.whisper_states.shape[1]
    sums = torch.zeros(max_chunk_count, state_dim)
    counts = torch.zeros(max_chunk_count, 1)
    for segment in segments:
        speech_fractions = compute_chunk_means(segment.speech_mask)[:, None]
        sums[: len(speech_fractions)] += speech_fractions * segment.teacher_segment.whisper_states
        counts[: len(speech_fractions)] += speech_fractions

    smoothed_sums = ndimage.gaussian_filter1d(sums.numpy(), 0.7, axis=0)
    smoothed_counts = ndimage.gaussian_filter1d(counts.numpy(), 0.7, axis=0)
    global_mean = (sums.sum(0) / counts.sum()).numpy()
    prior_count = 10
    return torch.from_numpy((smoothed_sums + prior_count * global_mean) / (smoothed_counts + prior_count))


def _subtract_position_means(states: Tensor, position_means: Tensor) -> Tensor:
    return states.float() - position_means[: len(states)]


def _pool_states(segment: TrainingSegment, states: Tensor, position_means: Tensor) -> np.ndarray:
    """Concatenate the speech-weighted mean and standard deviation of (chunks, state_dim) `states`."""
    weights = compute_chunk_means(segment.speech_mask)[: len(states)] + 0.02
    weights = weights / weights.sum()
    states = _subtract_position_means(states, position_means)
    mean = weights @ states
    std = (weights @ (states - mean).square()).sqrt()
    return torch.cat([mean, std]).numpy()


def _compute_augmentation_deltas(
    segments: Sequence[TrainingSegment], position_means: Tensor, augmenter: Augmenter
) -> np.ndarray:
    """Return the degraded minus the clean pooled states, for a random sample of segments."""
    teacher = WhisperTeacher(teacher_cache.WHISPER_TEACHER_CONFIG)
    rng = np.random.default_rng(0)
    short_segments = [
        segment
        for segment in segments
        if len(segment.teacher_segment.whisper_states) <= _MAX_AUGMENTED_CHUNKS
    ]
    candidates = short_segments or segments
    sample_size = max(8, round(_AUGMENTED_FRACTION * len(segments)))

    deltas = []
    for index in rng.choice(len(candidates), sample_size):
        segment = candidates[index]
        equalized = apply_random_equalizer(segment.samples, 3, rng)
        degraded = augmenter.degrade_audio(equalized, rng).samples
        degraded_states = compute_chunk_means(teacher(degraded[: len(segment.frame_targets) * HOP_LENGTH]))
        degraded_pooled = _pool_states(segment, degraded_states, position_means)
        clean_pooled = _pool_states(segment, segment.teacher_segment.whisper_states, position_means)
        deltas.append(degraded_pooled - clean_pooled)
    return np.array(deltas)


def _compute_principal_components(centered: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted principal axes of the rows of `centered`, as columns, by a seeded SVD."""
    weighted = torch.from_numpy(centered * np.sqrt(weights, dtype=np.float32)[:, None])
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        _, _, components = torch.svd_lowrank(weighted, min(_PROBE_INPUT_DIM, *weighted.shape))
    return components.numpy()


def _fit_state_projection(
    mean_states: np.ndarray, augmentation_deltas: np.ndarray, weights: np.ndarray, corpora: np.ndarray
) -> np.ndarray:
    """Find the directions in which segments differ most, relative to recording conditions and corpora.

    They are the leading solutions of W v = lambda N v. W is the within-corpus covariance. N is the second
    moment of the augmentation deltas, plus that of the corpus means, plus a ridge term.

    Returns:
        The directions as columns, of shape (state_dim, TEACHER_PROJECTION_DIM).
    """
    corpus_names, corpus_indices = np.unique(corpora, return_inverse=True)
    corpus_means = np.array(
        [
            np.average(mean_states[corpora == name], axis=0, weights=weights[corpora == name])
            for name in corpus_names
        ]
    )
    residuals = mean_states - corpus_means[corpus_indices].astype(np.float32)
    within_covariance = (residuals.T * weights.astype(np.float32)) @ residuals / weights.sum()

    state_dim = mean_states.shape[1]
    augmentation_moment = augmentation_deltas.T @ augmentation_deltas / len(augmentation_deltas)
    nuisance = augmentation_moment + corpus_means.T @ corpus_means / len(corpus_means)
    nuisance += 3 * np.trace(nuisance) / state_dim * np.eye(state_dim)
    eigenvalues, directions = linalg.eigh(
        within_covariance, nuisance, subset_by_index=(state_dim - TEACHER_PROJECTION_DIM, state_dim - 1)
    )
    # Partial whitening lets the low-variance directions contribute to the loss.
    return directions / eigenvalues.clip(1e-6) ** 0.35


def _project_states(
    segments: Sequence[TrainingSegment], position_means: Tensor, projection: Tensor
) -> list[Tensor]:
    """Project each segment's states, and scale them so that segment means have unit variance on average."""
    projected = [
        _subtract_position_means(segment.teacher_segment.whisper_states, position_means) @ projection
        for segment in segments
    ]
    segment_means = torch.stack([states.mean(0) for states in projected])
    scale = segment_means.std(0).square().mean().sqrt()
    return [(states / scale).half() for states in projected]


def _predict_traits(
    segments: Sequence[TrainingSegment], dataset: Dataset, design: DesignMatrix, corpora: np.ndarray
) -> np.ndarray:
    """Return standardized held-out predictions of shape (segments, len(TRAITS))."""
    speaker_indices = design.speaker_indices
    segment_counts = np.bincount(speaker_indices)[speaker_indices]
    label_keys = [
        (*dataset.speakers[segment.speaker_index].key, segment.teacher_segment.clip_index)
        for segment in segments
    ]

    def get_labels(axes: Sequence[str]) -> np.ndarray:
        return dataset.pivot_labels(axes, with_audio=False).get_clip_means(label_keys)

    ages = get_labels(["age"])
    sexes = np.array([[speaker.sex or np.nan] for speaker in dataset.speakers])[speaker_indices]
    sexes = np.where(ages < _MIN_AGE_FOR_SEX_LABEL, np.nan, sexes)
    sex_predictions = _predict_held_out(design, sexes, segment_counts**-0.5, per_speaker=True)

    childhood = np.where(np.isfinite(ages), ages < CHILD_AGE_LIMIT, np.nan)
    corpus_has_children = np.isin(corpora, corpora[ages[:, 0] < CHILD_AGE_LIMIT])
    childhood_weights = np.where(corpus_has_children, 11, 1) / segment_counts
    childhood_predictions = _predict_held_out(design, childhood, childhood_weights, per_speaker=True)

    non_child_weights = np.where(ages[:, 0] >= CHILD_AGE_LIMIT, 1 / segment_counts, 0)
    age_weights = np.sqrt(balance_by_decade(ages[:, 0], non_child_weights) / segment_counts)
    age_predictions = _predict_held_out(design, ages, age_weights, per_speaker=True)

    qualities = get_labels(VOICE_QUALITIES)
    severity = qualities.mean(axis=1)
    quality_nuisance = _compute_corpus_offsets(design, corpora, severity <= np.nanmedian(severity))
    quality_predictions = _predict_held_out(
        design, qualities, 1 / segment_counts, per_speaker=True, nuisance=quality_nuisance
    )

    emotions = get_labels(EMOTIONS)
    # The actors were recorded at a fixed distance and gain, so their relative level measures vocal effort.
    levels_db = np.array([segment.level_db for segment in segments])
    relative_levels_db = levels_db - _average_by_speaker(levels_db, speaker_indices)
    effort = np.where(np.isfinite(emotions[:, 0]), relative_levels_db / 20, np.nan)
    neutrality = emotions[:, EMOTIONS.index("neutral")]
    emotion_nuisance = _compute_corpus_offsets(design, corpora, neutrality >= np.nanmedian(neutrality))
    emotion_predictions = _predict_held_out(
        design,
        np.column_stack([emotions, effort]),
        segment_counts**-0.5,
        per_speaker=False,
        nuisance=emotion_nuisance,
    )
    voicenet_scores = get_labels(VOICENET_TRAITS)
    voicenet_predictions = _predict_held_out(design, voicenet_scores, segment_counts**-0.5, per_speaker=False)
    speaker_predictions = [sex_predictions, childhood_predictions, age_predictions, quality_predictions]
    return np.hstack([*speaker_predictions, emotion_predictions, voicenet_predictions])


def _compute_corpus_offsets(
    design: DesignMatrix, corpora: np.ndarray, baseline_mask: np.ndarray
) -> np.ndarray:
    """Return the offset of each unlabeled corpus's mean from the mean of the rows in `baseline_mask`.

    A probe is penalized along these offsets. On average, a corpus without labels should score like the
    neutral or mildly rated rows of the corpus with labels.
    """
    unlabeled_corpora = sorted(set(corpora) - set(corpora[baseline_mask]))
    corpus_means = np.array([design.rows[corpora == name].mean(axis=0) for name in unlabeled_corpora])
    return (corpus_means - design.rows[baseline_mask].mean(axis=0)) * _CORPUS_PENALTY**0.5


def _predict_held_out(
    design: DesignMatrix,
    labels: np.ndarray,
    weights: np.ndarray,
    *,
    per_speaker: bool,
    nuisance: np.ndarray | None = None,
) -> np.ndarray:
    """Fit a ridge probe and return its standardized held-out predictions, in the shape of `labels`.

    Args:
        design: The probe's inputs, with one row per segment.
        labels: Shape (segments, outputs), NaN where unlabeled.
        weights: The weight of each segment.
        per_speaker: Whether the labels, and so the predictions, are constant for each speaker.
        nuisance: Directions along which the predictions should not change.
    """
    weights = np.where(np.isfinite(labels).all(axis=1), weights, 0)
    target_indices = design.speaker_indices if per_speaker else np.arange(len(labels))
    targets = np.zeros((target_indices.max() + 1, labels.shape[1]))
    targets[target_indices] = np.nan_to_num(labels)
    predictions = design.fit(target_indices, targets, weights, nuisance=nuisance).held_out
    if per_speaker:
        columns = [_average_by_speaker(column, design.speaker_indices) for column in predictions.T]
        predictions = np.column_stack(columns)

    is_labeled = weights > 0
    correlations = [
        round(float(np.corrcoef(predictions[is_labeled, column], labels[is_labeled, column])[0, 1]), 3)
        for column in range(labels.shape[1])
    ]
    logger.info("Held-out correlations of a teacher probe: %s", correlations)
    return (predictions - predictions.mean(axis=0)) / (predictions[is_labeled].std(axis=0) + 1e-9)


def _average_by_speaker(values: np.ndarray, speaker_indices: np.ndarray) -> np.ndarray:
    """Replace each of `values` with the mean over its speaker."""
    sums = np.bincount(speaker_indices, values)
    counts = np.bincount(speaker_indices)
    return sums[speaker_indices] / counts[speaker_indices]

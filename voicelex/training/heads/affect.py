"""Extension of a fitted head with VoiceNet's emotions and scales, without changing its existing outputs.

A few of the scales get a probe and an axis. Each word then becomes a composite axis: a regression on those
axes and on the head's acted emotions. No weight is fitted to the experts' votes. They only measure each
word's correlation, which sets how far its scores move from 0.5.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from voicelex.datasets.corpora.voicenet import (
    VOICENET_EMOTIONS,
    VOICENET_WORDS,
    get_model_score_label,
    get_vote_label,
)
from voicelex.datasets.examples import Examples
from voicelex.datasets.labels import Dataset, LabeledSpeaker
from voicelex.datasets.sources import HELD_OUT_FOLD, split_source_folds
from voicelex.encoders.features import FeatureBatch, stack_embeddings
from voicelex.evaluation.clip_scores import ClipScores, create_scorer, score_speakers
from voicelex.evaluation.metrics import compute_correlations
from voicelex.heads.axes_head import AxesHead
from voicelex.heads.base import compute_sex_balanced_weights
from voicelex.heads.outputs import EMOTIONS, Axis, CompositeAxis, ValidationResult
from voicelex.training.heads.axes import OutputStatistics
from voicelex.training.heads.probes import FittedProbe
from voicelex.training.heads.reliability import compute_output_covariances, impute_reference_outputs
from voicelex.training.heads.scaling import ALL_INPUTS, ProbeInputs, build_design_matrix, fit_affine_map

# In the order of the voice vector. Forward selection by the mean cross-validated r with the model's scores
# chose them, with valence in place of the warmth that it correlates with at 0.94. They give 94% of the r of
# one probe for each scale, and a further axis adds under 0.01.
AFFECT_AXES = ("valence", "vulnerable", "malicious", "humorous", "interested", "longing")
VOTE_LABEL_SOURCE = "VoiceNet's votes"

# The fractions of votes sum to 1, so "neutral" is redundant.
_ACTED_EMOTION_AXES = tuple(name for name in EMOTIONS if name != "neutral")
_COMPOSITE_PENALTY = 0.1  # keeps correlated axes from canceling; 0.02 to 0.3 correlate alike with the votes
# The fraction of a lexicon entry's weights on `EMOTIONS` from which acted speech has full weight. Without
# acted speech, the mean rho with the votes is 0.01 higher, but "disappointed" ranks sad actors below others.
_FULL_ACTED_WEIGHT_FRACTION = 0.5
# A word's r has a standard error of about 1 / sqrt(clips), and r varies among the words by about
# 0.17. So the mean r counts as much as 1 / 0.17² clips of a word's own.
_PRIOR_CLIP_COUNT = 35
_MIN_COVERAGE = 0.15  # a phrase whose coverage is under 0.1 is unsupported


class _RegressionData(NamedTuple):
    """The (clips, axes) vectors and (clips,) standardized targets of one corpus, and its total weight."""

    vectors: np.ndarray
    targets: np.ndarray
    weight: float


def add_affect_axes(
    base: AxesHead, base_examples: Examples, voicenet: Dataset, inputs: ProbeInputs = ALL_INPUTS
) -> AxesHead:
    """Extend `base` with `AFFECT_AXES` and composite axes, and validate them by speaker-disjoint folds.

    Args:
        base: The head to extend. It must have the axes of `EMOTIONS`.
        base_examples: The examples that `base` was fitted on, which include its reference voices.
        voicenet: The encoded VoiceNet speakers. The returned head is not fitted on their held-out fold.
        inputs: The features that the new probe uses.
    """
    # The words that are already axes keep their validation against acted emotion.
    words = [word for word in VOICENET_EMOTIONS.values() if word not in base.axes]
    fold_heads = []
    fold_scores = []
    for head, held_out_speakers in fit_fold_heads(base, base_examples, voicenet, inputs):
        fold_heads.append(head)
        fold_scores.append(score_speakers(create_scorer(head), held_out_speakers, words))
    clip_scores = ClipScores.concatenate(fold_scores)

    scores = np.column_stack([clip_scores.scores[word] for word in words])
    vote_matrix = voicenet.pivot_labels([get_vote_label(word) for word in words])
    votes = vote_matrix.get_clip_means(clip_scores.label_keys)
    return _calibrate_composite_axes(fold_heads[HELD_OUT_FOLD], words, scores, votes)


def fit_fold_heads(
    base: AxesHead, base_examples: Examples, voicenet: Dataset, inputs: ProbeInputs = ALL_INPUTS
) -> Iterator[tuple[AxesHead, list[LabeledSpeaker]]]:
    """For each fold of `voicenet`, yield `base` extended without that fold's speakers, and those speakers."""
    for speakers in split_source_folds(voicenet.speakers):
        yield fit_affect_axes(base, base_examples, voicenet.exclude_speakers(speakers), inputs), speakers


def fit_affect_axes(
    base: AxesHead, base_examples: Examples, voicenet: Dataset, inputs: ProbeInputs = ALL_INPUTS
) -> AxesHead:
    """Extend `base` with the axes and composite axes that fit the model's scores in `voicenet`."""
    examples = Examples(voicenet)
    # The effect of degradation on the features does not depend on the corpus.
    examples.clean_and_degraded = base_examples.clean_and_degraded
    model_scores = examples.get_labels([get_model_score_label(word) for word in VOICENET_WORDS])
    z_scores = (model_scores - np.nanmean(model_scores, axis=0)) / np.nanstd(model_scores, axis=0)
    targets = dict(zip(VOICENET_WORDS, z_scores.T, strict=True))

    axis_targets = np.column_stack([targets[name] for name in AFFECT_AXES])
    weights = examples.compute_speaker_weights(np.isfinite(axis_targets).all(axis=1))
    design = build_design_matrix(examples, base.feature_extractor, inputs=inputs)
    solution = design.fit(np.arange(len(weights)), axis_targets, weights)
    fitted = FittedProbe.from_solution(AFFECT_AXES, "identity", solution, axis_targets, weights)
    head = _append_probe(base, base_examples, fitted, examples)

    outputs = np.hstack([base.predict(examples.clip_features).outputs, fitted.held_out])
    voicenet_vectors = head.compute_vectors(outputs)
    acted_rows = np.flatnonzero(base_examples.is_acted)
    acted_vectors = head.predict([base_examples.clip_features[row] for row in acted_rows]).vectors

    words = [word for word in VOICENET_WORDS if word not in base.axes]
    lexicon_directions = create_scorer(base).get_vocabulary(words).directions
    composite_axes = []
    for word, direction in zip(words, lexicon_directions, strict=True):
        voicenet_data = _RegressionData(voicenet_vectors, targets[word], weight=1.0)
        acted = _label_acted_clips(base, acted_vectors, direction)
        composite_axes.append(_fit_composite_axis(word, head, [voicenet_data, acted]))
    return replace(head, composite_axes=tuple(composite_axes))


def _append_probe(
    base: AxesHead, base_examples: Examples, fitted: FittedProbe, examples: Examples
) -> AxesHead:
    """Return `base` with the probe that was `fitted` on `examples`, and an axis for each of its outputs."""
    reference_features = [base_examples.clip_features[row] for row in base_examples.reference_rows]
    reference_inputs = base.feature_extractor(FeatureBatch.from_clips(reference_features))
    new_outputs = fitted.probe(reference_inputs)
    if base.backbone_layers:  # Its reference voices are the base model's, which lack backbone statistics.
        new_outputs = impute_reference_outputs(
            base.reference, base.predict(reference_features).vectors, new_outputs
        )
    reference_outputs = np.hstack([base.reference_outputs, new_outputs])
    reference_weights = compute_sex_balanced_weights(base.sexes)
    statistics = OutputStatistics(
        [*base.outputs, *fitted.probe.outputs],
        reference_weights @ reference_outputs,
        np.cov(reference_outputs.T, aweights=reference_weights),
    )

    base_count = len(base.outputs)
    covariances = compute_output_covariances(
        statistics.covariance, statistics.names, [fitted], examples, base.feature_extractor
    )
    covariances[:, :base_count, :base_count] = base.output_covariances

    new_axes = []
    for name in fitted.probe.outputs:
        sources, offset = statistics.scale_and_center({name: 1}, 1 / statistics.compute_std({name: 1}))
        new_axes.append(Axis(name=name, level="clip", basis="learned", sources=sources, offset=offset))
    head = replace(
        base,
        legacy_fingerprint=None,
        axis_records=(*base.axis_records, *new_axes),
        probes=(*base.probes, fitted.probe),
        reference_outputs=reference_outputs,
        output_covariances=covariances,
    )

    clip_features = [base_examples.clip_features[row] for row in np.flatnonzero(base_examples.is_full_clip)]
    voice_vectors = head.predict(clip_features).vectors * head.voice_axis_mask
    return replace(head, embedding_weights=fit_affine_map(voice_vectors, stack_embeddings(clip_features)))


def _label_acted_clips(base: AxesHead, vectors: np.ndarray, direction: np.ndarray) -> _RegressionData:
    """Label acted clips with a word's lexicon `direction` on the axes of `base`.

    Those labels are reliable as far as the direction consists of the acted emotions, which sets their weight.
    """
    values = vectors[:, : len(base.axes)] @ direction
    magnitudes = np.abs(direction)
    emotion_fraction = magnitudes[np.isin(base.axes, EMOTIONS)].sum() / (magnitudes.sum() + 1e-9)
    weight = min(emotion_fraction / _FULL_ACTED_WEIGHT_FRACTION, 1.0) ** 2
    return _RegressionData(vectors, values / (values.std() + 1e-9), weight)


def _fit_composite_axis(word: str, head: AxesHead, corpora: Sequence[_RegressionData]) -> CompositeAxis:
    """Fit weights b on the emotion axes, with an intercept c for each corpus, by minimizing this objective.

    Σ over corpora of weight · mean((target − vector·b − c)²) + `_COMPOSITE_PENALTY` · |b|²
    """
    names = [*_ACTED_EMOTION_AXES, *AFFECT_AXES]
    columns = [head.axes.index(name) for name in names]
    gram = _COMPOSITE_PENALTY * np.eye(len(names))
    moments = np.zeros(len(names))
    for corpus in corpora:
        is_labeled = np.isfinite(corpus.targets)
        inputs = corpus.vectors[np.ix_(is_labeled, columns)]
        inputs = inputs - inputs.mean(axis=0)
        gram += corpus.weight * inputs.T @ inputs / len(inputs)
        moments += corpus.weight * inputs.T @ corpus.targets[is_labeled] / len(inputs)
    weights = np.linalg.solve(gram, moments)
    weights /= np.sqrt(weights @ head.covariance[np.ix_(columns, columns)] @ weights)
    return CompositeAxis(word, dict(zip(names, weights.round(4).tolist(), strict=True)))


def _calibrate_composite_axes(
    head: AxesHead, words: Sequence[str], scores: np.ndarray, votes: np.ndarray
) -> AxesHead:
    """Record the correlations of held-out `scores` with `votes`, both (clips, words), and set the coverages.

    The head's covariances give each word's expected correlation with the model's scores. Its coverage lowers
    that to its correlation with the votes, which is shrunk toward the mean of all words. A word without votes
    gets that mean.
    """
    correlations = compute_correlations(scores, votes)
    clip_counts = np.isfinite(votes).sum(axis=0)
    word_weights = clip_counts / (clip_counts + _PRIOR_CLIP_COUNT)
    shrunk_correlations = word_weights * correlations + (1 - word_weights) * correlations.mean()
    reliabilities = dict(zip(words, shrunk_correlations, strict=True))
    validations = {
        word: ValidationResult(correlation, VOTE_LABEL_SOURCE)
        for word, correlation in zip(words, correlations.tolist(), strict=True)
    }

    vocabulary = create_scorer(head).get_vocabulary([axis.name for axis in head.composite_axes])
    composite_axes = []
    for axis, expected_correlation in zip(head.composite_axes, vocabulary.reliabilities, strict=True):
        reliability = reliabilities.get(axis.name, correlations.mean())
        coverage = float(np.clip(reliability / (expected_correlation + 1e-9), _MIN_COVERAGE, 1))
        composite_axes.append(
            replace(axis, coverage=round(coverage, 4), validation=validations.get(axis.name))
        )
    return replace(head, composite_axes=tuple(composite_axes))

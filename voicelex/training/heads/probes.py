"""Fitting of the default head's linear probes, each on the examples that have its labels."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg

from voicelex.datasets.examples import Examples
from voicelex.datasets.labels import Dataset, get_word_label
from voicelex.encoders.measures import RECORDING_MEASURE_NAMES
from voicelex.errors import DataError
from voicelex.evaluation.metrics import center_by_group
from voicelex.heads.outputs import EMOTIONS, MAX_INTENSITY
from voicelex.heads.probes import WORD_PROBABILITY_LINK, LinearProbe, Link
from voicelex.training.heads.ridge import DesignMatrix, RidgeSolution, fit_logistic_regression

logger = logging.getLogger(__name__)

MIN_SPEAKER_COUNT = 5
_MIN_DIFFERING_SPEAKER_COUNT = 3  # speakers whose rating of a word is not its most common rating
_WORD_INVARIANCE_WEIGHT = 1.0  # the highest that cost the rated words no accuracy in cross-validation
# The weight of the penalty that pulls other corpora toward the low end of a sparse trait. It stops their
# microphones from being scored as hoarse, and it also raised r within PVQD.
_SPARSITY_PENALTY_WEIGHT = 0.1


class FittedProbe(NamedTuple):
    """A probe with the data for measuring its reliability.

    Attributes:
        probe: The probe.
        held_out: Predictions of shape (examples, outputs), each from a fit without its speaker's labels.
        targets: Labels of the same shape, with NaN where there is none.
        weights: The (examples,) weights for comparing `held_out` with `targets`.
    """

    probe: LinearProbe
    held_out: np.ndarray
    targets: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_solution(
        cls,
        outputs: Sequence[str],
        link: Link,
        solution: RidgeSolution,
        targets: np.ndarray,
        weights: np.ndarray,
        curves: np.ndarray | None = None,
    ) -> Self:
        """Create a probe from `solution`, and apply its link function to the held-out predictions."""
        probe = LinearProbe(outputs=tuple(outputs), link=link, weights=solution.weights, curves=curves)
        return cls(
            probe=probe, held_out=probe.apply_link(solution.held_out), targets=targets, weights=weights
        )


def select_output_probes(fitted_probes: Sequence[FittedProbe]) -> list[FittedProbe]:
    """Return the probes whose outputs the axes can use, which are all but the word probability probes."""
    return [fitted for fitted in fitted_probes if fitted.probe.link != WORD_PROBABILITY_LINK]


def select_learnable_words(dataset: Dataset) -> Dataset:
    """Drop the words that have too few ratings or too little variation, and record why in `columns`.

    Raises:
        DataError: If no word remains, and the dataset has no classes.
    """
    label_matrix = dataset.pivot_word_labels()
    speaker_indices = label_matrix.speaker_indices
    exclusion_reasons = {}
    for word, ratings in zip(dataset.words, label_matrix.means.T, strict=True):
        is_rated = np.isfinite(ratings)
        speaker_count = len(set(speaker_indices[is_rated]))
        if speaker_count < MIN_SPEAKER_COUNT:
            exclusion_reasons[word] = (
                f"it is rated for {speaker_count} training speakers, and {MIN_SPEAKER_COUNT} are needed"
            )
            continue
        values, counts = np.unique(ratings[is_rated], return_counts=True)
        differs_from_mode = is_rated & (ratings != values[counts.argmax()])
        if len(set(speaker_indices[differs_from_mode])) < _MIN_DIFFERING_SPEAKER_COUNT:
            exclusion_reasons[word] = (
                f"fewer than {_MIN_DIFFERING_SPEAKER_COUNT} training speakers differ from the rest in it"
            )

    summary = "; ".join(f"{word!r}: {reason}" for word, reason in exclusion_reasons.items())
    if len(exclusion_reasons) == len(dataset.words) and not dataset.classes:
        raise DataError(
            f"no word can be learned ({summary}). An empty cell is a missing rating: in a list of words, "
            "write none where no word applies."
        )
    if exclusion_reasons:
        logger.warning("Words left out: %s.", summary)
    column_notes = {f"the word {word}": f"left out: {reason}" for word, reason in exclusion_reasons.items()}
    return replace(
        dataset,
        words=tuple(word for word in dataset.words if word not in exclusion_reasons),
        columns={**dataset.columns, **column_notes},
    )


def fit_word_probes(examples: Examples, design: DesignMatrix) -> Iterator[FittedProbe]:
    """Yield two probes for each group of words that were rated together.

    The first predicts each word's mean rating, and the second the probability that any rater uses the word.
    Both are derived from one ridge regression that predicts every rater's ratings.
    """
    dataset = examples.dataset
    for labels in _group_by_labeled_items(dataset, [get_word_label(word) for word in dataset.words]):
        label_matrix = dataset.pivot_labels(labels)
        label_rows = label_matrix.find_rows(examples.label_keys)
        targets = examples.get_labels(labels)
        # A speaker with n separately rated clips gets weight sqrt(n), as those clips are not independent.
        rated_item_counts = np.bincount(label_matrix.speaker_indices)[label_matrix.speaker_indices]
        weights = examples.compute_speaker_weights(label_rows >= 0)
        weights *= np.sqrt(rated_item_counts)[label_rows]

        # The regression is on components of the ratings, and shrinks most those on which raters agree least.
        agreements, basis = _compute_rating_components(dataset.pivot_labels(labels, with_audio=False).values)
        component_targets = label_matrix.values.reshape(len(label_matrix.label_keys), -1) @ basis
        components = design.fit(
            label_rows,
            component_targets,
            weights,
            shrinkage=1 / agreements,
            invariance_weight=_WORD_INVARIANCE_WEIGHT,
        )
        rater_ratings = components.apply_affine(_append_zero_intercept(np.linalg.inv(basis).T))

        rater_count = label_matrix.values.shape[1]
        mean_over_raters = np.tile(np.eye(len(labels)), rater_count) / rater_count
        mean_ratings = rater_ratings.apply_affine(_append_zero_intercept(mean_over_raters))
        intensity_logits = _fit_fractional_logits(mean_ratings, targets / MAX_INTENSITY, weights)
        yield FittedProbe.from_solution(labels, "intensity", intensity_logits, targets, weights)

        is_word_used = label_matrix.values[label_rows].max(axis=1) > 0
        usage_logits = _fit_usage_logits(rater_ratings, is_word_used, weights)
        yield FittedProbe.from_solution(labels, WORD_PROBABILITY_LINK, usage_logits, targets, weights)


def fit_trait_probes(
    examples: Examples, design: DesignMatrix, traits: Sequence[str], sparse_traits: Sequence[str]
) -> Iterator[FittedProbe]:
    """Yield a probe for each group of `traits` that were labeled together. Labels run from 0 to 1.

    Unlabeled voices are assumed to be low in `sparse_traits`, and a penalty pulls their predictions toward
    that of the lower half of the labeled voices. Acted speech is exempt, because a shout can be rough.
    """
    for group in _group_by_labeled_items(examples.dataset, traits):
        label_matrix = examples.dataset.pivot_labels(group)
        label_rows = label_matrix.find_rows(examples.label_keys)
        targets = examples.get_labels(group)
        weights = examples.compute_speaker_weights(label_rows >= 0)

        nuisance = None
        if set(group) <= set(sparse_traits):
            severities = targets.mean(axis=1)
            low_severity_mean = design.rows[severities <= np.nanmedian(severities)].mean(axis=0)
            unlabeled_weights = examples.compute_speaker_weights((label_rows < 0) & ~examples.is_acted)
            penalty_weights = _SPARSITY_PENALTY_WEIGHT * unlabeled_weights / max(unlabeled_weights.sum(), 1)
            nuisance = (design.rows - low_severity_mean) * np.sqrt(penalty_weights)[:, None]

        solution = design.fit(label_rows, label_matrix.means, weights, nuisance=nuisance)
        logits = _fit_fractional_logits(solution, targets, weights)
        yield FittedProbe.from_solution(group, "sigmoid", logits, targets, weights)


def fit_emotion_logits(examples: Examples, design: DesignMatrix) -> RidgeSolution:
    """Fit a ridge regression to the vote fractions, then a softmax layer on its held-out predictions."""
    label_matrix = examples.dataset.pivot_labels(EMOTIONS)
    label_rows = label_matrix.find_rows(examples.label_keys)
    has_votes = examples.is_acted
    solution = design.fit(label_rows, label_matrix.means, _compute_clip_weights(examples, has_votes))

    # To fit soft labels, each clip appears once per emotion, weighted by that emotion's vote fraction.
    inputs = np.repeat(solution.held_out[has_votes], len(EMOTIONS), axis=0)
    classes = np.tile(np.arange(len(EMOTIONS)), has_votes.sum())
    vote_fractions = examples.get_labels(EMOTIONS)[has_votes]
    return solution.apply_affine(fit_logistic_regression(inputs, classes, 10 * vote_fractions.ravel()))


def create_emotion_probe(examples: Examples, logits: RidgeSolution) -> FittedProbe:
    """Return the probe whose softmax of `logits` predicts each emotion's fraction of the votes."""
    weights = _compute_clip_weights(examples, examples.is_acted)
    return FittedProbe.from_solution(EMOTIONS, "softmax", logits, examples.get_labels(EMOTIONS), weights)


def compute_effort_labels(examples: Examples) -> np.ndarray:
    """Return the (examples,) vocal effort in tens of decibels, with NaN except for acted clips.

    Each actor was recorded at one distance and gain, so a clip's level relative to its actor's mean measures
    effort.
    """
    level_index = RECORDING_MEASURE_NAMES.index("level_db")
    levels_db = np.array([features.recording[level_index] for features in examples.clip_features])
    acted_levels_db = np.where(examples.is_acted, levels_db, np.nan)
    return center_by_group(acted_levels_db[:, None], examples.speaker_indices)[:, 0] / 10


def fit_effort_probes(examples: Examples, design: DesignMatrix) -> Iterator[FittedProbe]:
    """Yield a probe for vocal effort, or nothing if no acted clip has a sound level.

    The features do not depend on the level, so the probe learns what else changes with effort.
    """
    targets = compute_effort_labels(examples)[:, None]
    weights = _compute_clip_weights(examples, np.isfinite(targets[:, 0]))
    if weights.any():
        solution = design.fit(np.arange(len(targets)), targets, weights)
        yield FittedProbe.from_solution(["effort"], "identity", solution, targets, weights)


def _compute_clip_weights(examples: Examples, mask: np.ndarray) -> np.ndarray:
    """Return (examples,) weights that divide 1 among a speaker's examples, and are 0 outside `mask`."""
    return mask / np.bincount(examples.speaker_indices)[examples.speaker_indices]


def _group_by_labeled_items(dataset: Dataset, axes: Sequence[str]) -> list[list[str]]:
    """Group the `axes` that have labels for exactly the same speakers or clips."""
    groups = defaultdict(list)
    for axis in axes:
        labels = dataset.labels_by_axis.get(axis, ())
        label_keys = frozenset((label.corpus, label.speaker, label.clip_index) for label in labels)
        groups[label_keys].append(axis)
    return list(groups.values())


def _append_zero_intercept(matrix: np.ndarray) -> np.ndarray:
    return np.pad(matrix, [(0, 0), (0, 1)])


def _fit_fractional_logits(
    solution: RidgeSolution, targets: np.ndarray, weights: np.ndarray
) -> RidgeSolution:
    """Map each output of `solution` to the logit of its (examples, outputs) `targets`, which run from 0 to 1.

    Most ratings are near the bottom of their scale, which a linear model fits poorly. Fractional logistic
    regression on the held-out predictions x maximizes

        Σ w (y log p + (1 − y) log(1 − p)),  where p = sigmoid(slope · x + intercept)

    by entering each example twice: as a positive with weight w·y, and as a negative with weight w·(1 − y).
    """
    is_rated = weights > 0
    classes = np.repeat([True, False], is_rated.sum())
    slopes = []
    intercepts = []
    for predictions, fractions in zip(solution.held_out[is_rated].T, targets[is_rated].T, strict=True):
        mean = predictions.mean()
        std = predictions.std() + 1e-9
        inputs = np.tile((predictions - mean) / std, 2)[:, None]
        sample_weights = 4 * np.tile(weights[is_rated], 2) * np.concatenate([fractions, 1 - fractions])
        slope, intercept = fit_logistic_regression(inputs, classes, sample_weights)[0]
        slope = max(slope, 0.01) / std  # a negative slope could only come from sampling noise
        slopes.append(slope)
        intercepts.append(intercept - slope * mean)
    return solution.apply_affine(np.column_stack([np.diag(slopes), intercepts]))


def _fit_usage_logits(
    rater_ratings: RidgeSolution, is_word_used: np.ndarray, weights: np.ndarray
) -> RidgeSolution:
    """Map each rater's predicted rating of a word to the logit that any rater uses the word.

    Args:
        rater_ratings: A solution with raters × words outputs, ordered by rater and then by word.
        is_word_used: Boolean labels of shape (examples, words).
        weights: The (examples,) weights, which are 0 for unrated examples.
    """
    word_count = is_word_used.shape[1]
    output_count = len(rater_ratings.weights)
    is_rated = weights > 0
    affine_map = np.zeros((word_count, output_count + 1))
    for word_index in range(word_count):
        rater_columns = slice(word_index, output_count, word_count)
        predictions = rater_ratings.held_out[is_rated, rater_columns]
        scale = predictions.shape[1] * predictions.mean(axis=1).std() + 1e-6
        coefficients = fit_logistic_regression(
            predictions / scale, is_word_used[is_rated, word_index], weights[is_rated]
        )[0]
        affine_map[word_index, rater_columns] = coefficients[:-1] / scale
        affine_map[word_index, -1] = coefficients[-1]
    return rater_ratings.apply_affine(affine_map)


def _compute_rating_components(ratings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Decompose (items, raters, words) `ratings` into components with different inter-rater agreement.

    With C the covariance of the flattened ratings, W its within-rater blocks, and B the regression of each
    rater's ratings on the other raters', the components v solve the generalized eigenproblem

        Bᵀ C B v = agreement · W v

    so an agreement is the fraction of a component's variance that other raters predict.

    Returns:
        The (components,) agreements, and a (raters × words, components) basis.
    """
    item_count, rater_count, word_count = ratings.shape
    covariance = np.atleast_2d(np.cov(ratings.reshape(item_count, -1).T))
    regularizer = 0.04 * (np.trace(covariance) / len(covariance) + 1e-9) * np.eye(len(covariance))
    if rater_count == 1 or item_count < 5 * rater_count * word_count:
        # Agreement cannot be estimated, so favor the principal components that many words share.
        eigenvalues, basis = linalg.eigh(covariance, np.diag(np.diag(covariance)) + regularizer)
        return (eigenvalues.clip(1e-4) / eigenvalues.max()) ** 1.25 + 0.02, basis

    is_same_rater = np.kron(np.eye(rater_count), np.ones((word_count, word_count))) > 0
    coefficients = np.zeros_like(covariance)
    for rater_mask in is_same_rater[::word_count]:
        others_covariance = (covariance + 5 * regularizer)[np.ix_(~rater_mask, ~rater_mask)]
        cross_indices = np.ix_(~rater_mask, rater_mask)
        coefficients[cross_indices] = np.linalg.solve(others_covariance, covariance[cross_indices])
    agreements, basis = linalg.eigh(
        coefficients.T @ covariance @ coefficients, covariance * is_same_rater + regularizer
    )
    return agreements.clip(1e-4), basis

"""Fitting of the probes for childhood and for age in years.

Unknown ages are NaN, so `~(ages < limit)` selects the examples that are older or of unknown age.
"""

from collections.abc import Iterator

import numpy as np

from voicelex.datasets.ages import balance_by_decade, is_middle_aged
from voicelex.datasets.classes import ACCENT_CLASSES
from voicelex.datasets.examples import CHILD_AGE_LIMIT, MIN_ADULT_AGE, Examples
from voicelex.datasets.labels import get_class_label
from voicelex.encoders.features import FeatureBatch
from voicelex.heads.classifiers import ACCENT_OUTPUT
from voicelex.heads.features import FeatureExtractor
from voicelex.heads.outputs import EMOTIONS
from voicelex.heads.probes import AGE_OUTPUTS
from voicelex.training.heads.probes import MIN_SPEAKER_COUNT, FittedProbe
from voicelex.training.heads.ridge import DesignMatrix, RidgeSolution, fit_logistic_regression

AGE_RANGE_COVERAGE = 0.8  # the fraction of true ages that the predicted range should contain
_MIN_NON_CHILD_AGE = 16  # years; speakers between CHILD_AGE_LIMIT and this do not train the childhood probe
_SPEED_PERTURBED_WEIGHT = 0.3  # relative to 1 for all the real speakers together
# The fraction of the score's slope on age that exists only for the encoder's training speakers. It is one
# minus the ratio of the slope among the encoder's held-out speakers to the slope among the others.
_MEMORIZED_SLOPE_FRACTION = 0.28
_EMOTION_PENALTY_WEIGHT = 3.0  # 30 lowers the r of held-out speakers by 0.01
_ACCENT_PENALTY_WEIGHT = 10.0  # high enough to act as a constraint
_PRIOR_BALANCE = 0.85  # the lowest that keeps the error with decades weighted equally under 14.5 years
_KNOT_COUNT = 25
_KERNEL_BANDWIDTH = 0.25  # standard deviations of the score
# Most ages from _MIN_BANDED_AGE up are known only to a decade, so each stands for a band of ages.
_MIN_BANDED_AGE = 20
_AGE_BAND_OFFSETS = np.arange(-4, 5, 2)  # years


def fit_age_probes(
    examples: Examples, feature_extractor: FeatureExtractor, design: DesignMatrix
) -> Iterator[FittedProbe]:
    """Yield the childhood probe and the age probe, or nothing without enough children and adults."""
    ages = examples.ages
    is_child = ages < CHILD_AGE_LIMIT
    is_older = ages >= CHILD_AGE_LIMIT
    if min(len(set(examples.speaker_indices[mask])) for mask in (is_child, is_older)) < MIN_SPEAKER_COUNT:
        return

    childhood = fit_childhood_logit(examples, feature_extractor, design)
    yield create_childhood_probe(examples, childhood)
    yield fit_age_probe(examples, design, childhood, is_memorized=examples.in_encoder_training_set)


def fit_age_probe(
    examples: Examples,
    design: DesignMatrix,
    childhood: RidgeSolution,
    *,
    is_memorized: np.ndarray,
    prior_balance: float = _PRIOR_BALANCE,
) -> FittedProbe:
    """Fit an adult's age score, and calibration curves from the score to each of `AGE_OUTPUTS`.

    Args:
        examples: The training examples.
        design: Their design matrix.
        childhood: The logit of being a child, which becomes the probe's second linear output.
        is_memorized: The (examples,) mask of speakers whose ages the features were trained on.
        prior_balance: From 0, which assumes the ages of `examples`, to 1, under which every decade is
            equally likely. A lower value is more accurate for the young, and less for the old.
    """
    ages = examples.ages
    is_child = ages < CHILD_AGE_LIMIT
    is_older = ages >= CHILD_AGE_LIMIT
    speaker_weights = examples.compute_speaker_weights(is_older)
    balanced_weights = balance_by_decade(ages, speaker_weights)
    # The geometric mean balances the decades halfway. Full balancing overweights the few very old speakers.
    fit_weights = np.sqrt(speaker_weights * balanced_weights)
    speaker_ages = np.zeros((len(examples.dataset.speakers), 1))
    speaker_ages[examples.speaker_indices, 0] = np.nan_to_num(ages)
    penalty_rows = np.vstack(
        [_build_emotion_penalty(examples, design), _build_accent_penalty(examples, design)]
    )
    age_score = design.fit(examples.speaker_indices, speaker_ages, fit_weights, nuisance=penalty_rows)
    age_score = _remove_memorization_bias(age_score, ages, fit_weights * is_memorized)

    rows = is_older & examples.is_full_clip
    prior_weights = speaker_weights ** (1 - prior_balance) * balanced_weights**prior_balance
    adult_curves = _fit_calibration_curves(
        age_score.held_out[rows, 0], ages[rows], speaker_weights[rows], prior_weights[rows]
    )
    percentiles = [50, 50 * (1 - AGE_RANGE_COVERAGE), 50 * (1 + AGE_RANGE_COVERAGE)]
    child_median, child_low, child_high = np.percentile(ages[is_child], percentiles)
    # The first column holds a child's outputs. It has no knot, and its probability of middle age is 0.
    curves = np.column_stack([[0, child_median, child_low, child_high, 0], adult_curves])

    solution = RidgeSolution(
        np.vstack([age_score.weights, childhood.weights]), np.hstack([age_score.held_out, childhood.held_out])
    )
    targets = np.full((len(ages), len(AGE_OUTPUTS)), np.nan)
    targets[is_older, AGE_OUTPUTS.index("age")] = ages[is_older]
    targets[is_older, AGE_OUTPUTS.index("age.midlife")] = is_middle_aged(ages[is_older])
    weights = compute_age_validation_weights(examples)
    return FittedProbe.from_solution(AGE_OUTPUTS, "age", solution, targets, weights, curves)


def compute_age_validation_weights(examples: Examples) -> np.ndarray:
    """Return (examples,) weights under which every decade from the 20s up counts equally."""
    return balance_by_decade(
        examples.ages, examples.compute_speaker_weights(examples.ages >= _MIN_BANDED_AGE)
    )


def _build_accent_penalty(examples: Examples, design: DesignMatrix) -> np.ndarray:
    """Return nuisance rows that penalize differences in the age score between accents, at equal age.

    Common Voice's British and Australian speakers are older than the others, so an unpenalized probe takes
    those accents for age. The rows are the accents' intercepts in a regression of the features on accent
    and age, minus their mean.
    """
    accents = examples.get_labels([get_class_label(ACCENT_OUTPUT, name) for name in ACCENT_CLASSES])
    rows = np.isfinite(accents[:, 0]) & np.isfinite(examples.ages)
    accents = accents[rows][:, accents[rows].any(axis=0)]
    if not accents.size:
        return design.rows[:0]
    regressors = np.column_stack([accents, examples.ages[rows]])
    intercepts = (np.linalg.pinv(regressors) @ design.rows[rows])[:-1]
    return (intercepts - intercepts.mean(axis=0)) * np.sqrt(_ACCENT_PENALTY_WEIGHT / len(intercepts))


def _build_emotion_penalty(examples: Examples, design: DesignMatrix) -> np.ndarray:
    """Return nuisance rows that penalize the differences between an actor's age scores by emotion."""
    if not examples.is_acted.any():
        return design.rows[:0]
    votes = examples.get_labels(EMOTIONS)
    actor_deviations = []
    for speaker_index in np.unique(examples.speaker_indices[examples.is_acted]):
        rows = examples.is_acted & (examples.speaker_indices == speaker_index)
        clip_weights = votes[rows] / votes[rows].sum(axis=0).clip(1e-9)
        actor_deviations.append(clip_weights.T @ (design.rows[rows] - design.rows[rows].mean(axis=0)))
    deviations = np.vstack(actor_deviations)
    return deviations * np.sqrt(_EMOTION_PENALTY_WEIGHT / len(deviations))


def _remove_memorization_bias(
    age_score: RidgeSolution, ages: np.ndarray, weights: np.ndarray
) -> RidgeSolution:
    """Shrink the held-out scores of the encoder's training speakers to what new speakers would get.

    The encoder has partly memorized those speakers' ages, so a calibration on their scores would be
    overconfident. With b the weighted slope of the score on age:

        score ← score − _MEMORIZED_SLOPE_FRACTION · b · (age − mean age)

    Args:
        age_score: The fitted age score.
        ages: Each example's age in years.
        weights: Each example's weight, which must be 0 unless the encoder was trained on its speaker.
    """
    rows = weights > 0
    if not rows.any():
        return age_score
    centered_ages = np.where(rows, ages - np.average(ages[rows], weights=weights[rows]), 0)
    weighted_ages = weights * centered_ages
    slope = weighted_ages @ age_score.held_out[:, 0] / (weighted_ages @ centered_ages + 1e-12)
    bias = _MEMORIZED_SLOPE_FRACTION * slope * centered_ages[:, None]
    return age_score._replace(held_out=age_score.held_out - bias)


def fit_childhood_logit(
    examples: Examples, feature_extractor: FeatureExtractor, design: DesignMatrix
) -> RidgeSolution:
    """Fit the logit of being a child."""
    is_child = examples.ages < CHILD_AGE_LIMIT
    is_adult = ~(examples.ages < _MIN_NON_CHILD_AGE)
    within_corpus_weights = compute_child_corpus_weights(examples)
    other_corpus_weights = examples.compute_speaker_weights(is_adult & (within_corpus_weights == 0))
    child_count = within_corpus_weights[is_child].sum()
    other_fit_weights = other_corpus_weights * max(child_count / max(other_corpus_weights.sum(), 1), 0.1)
    speaker_is_child = np.bincount(examples.speaker_indices, is_child)[:, None].clip(0, 1)
    solution = design.fit(
        examples.speaker_indices,
        speaker_is_child,
        within_corpus_weights + other_fit_weights,
        nuisance=_build_speed_perturbation_penalty(examples, feature_extractor, design),
    )

    rows = is_child | is_adult
    calibration_weights = 100 * examples.compute_speaker_weights(rows)
    to_logit = fit_logistic_regression(solution.held_out[rows], is_child[rows], calibration_weights[rows])
    return solution.apply_affine(to_logit)


def create_childhood_probe(examples: Examples, logit: RidgeSolution) -> FittedProbe:
    """Return the probe for the sigmoid of `logit`, whose reliability is measured in the children's corpus."""
    weights = compute_child_corpus_weights(examples)
    targets = np.where(weights, examples.ages < CHILD_AGE_LIMIT, np.nan)[:, None]
    return FittedProbe.from_solution(["childhood"], "sigmoid", logit, targets, weights)


def compute_child_corpus_weights(examples: Examples) -> np.ndarray:
    """Return (examples,) weights for the corpora that have children. Each child has a total weight of 1.

    The adults of those corpora get the same total weight as the children. Otherwise a probe would learn to
    recognize the microphones.
    """
    is_child = examples.ages < CHILD_AGE_LIMIT
    is_adult = ~(examples.ages < _MIN_NON_CHILD_AGE)
    in_child_corpus = np.isin(examples.corpora, examples.corpora[is_child])
    child_weights = examples.compute_speaker_weights(is_child)
    adult_weights = examples.compute_speaker_weights(is_adult & in_child_corpus)
    return child_weights + adult_weights * child_weights.sum() / max(adult_weights.sum(), 1)


def _build_speed_perturbation_penalty(
    examples: Examples, feature_extractor: FeatureExtractor, design: DesignMatrix
) -> np.ndarray | None:
    """Return nuisance rows that make sped-up women score as children, and slowed-down adults as adults.

    All the children come from one corpus and read haltingly. Without this penalty, a man with a slow, deep
    voice is classified as a child.
    """
    speeds = []
    clip_features = []
    for speaker_index in sorted(set(examples.speaker_indices[~(examples.ages < MIN_ADULT_AGE)])):
        for speed, features in examples.dataset.speakers[speaker_index].speed_perturbed:
            speeds.append(speed)
            clip_features.append(features)
    if not clip_features:
        return None

    child_mean = design.rows[examples.ages < CHILD_AGE_LIMIT].mean(axis=0)
    adult_mean = design.rows[examples.reference_rows].mean(axis=0)
    target_rows = np.where(np.array(speeds)[:, None] > 1, child_mean, adult_mean)
    differences = design.transform(feature_extractor(FeatureBatch.from_clips(clip_features))) - target_rows
    return differences * np.sqrt(_SPEED_PERTURBED_WEIGHT / len(differences))


def _fit_calibration_curves(
    scores: np.ndarray, ages: np.ndarray, speaker_weights: np.ndarray, prior_weights: np.ndarray
) -> np.ndarray:
    """Estimate the distribution of age given the score, with a Gaussian kernel at evenly spaced knots.

    The estimate uses `prior_weights`, which raise the weight of the rare decades; with the dataset's own
    age distribution, no voice would be predicted to be old. The range is the central interval whose coverage
    under `speaker_weights` is nearest to `AGE_RANGE_COVERAGE`.

    Returns:
        An array of shape (5, knots): the knot positions, the median age, the lower and upper ends of the
        range, and the probability of middle age.
    """
    knots = np.linspace(np.percentile(scores, 0.2), np.percentile(scores, 99.8), _KNOT_COUNT)
    distances = (scores - knots[:, None]) / (_KERNEL_BANDWIDTH * scores.std())
    kernel_weights = prior_weights * np.exp(-0.5 * distances**2)  # (knots, clips)

    banded_ages = ages[:, None] + np.where(ages[:, None] >= _MIN_BANDED_AGE, _AGE_BAND_OFFSETS, 0)
    order = np.argsort(banded_ages.ravel())
    sorted_ages = banded_ages.ravel()[order]
    cumulative_weights = np.repeat(kernel_weights, len(_AGE_BAND_OFFSETS), axis=1)[:, order].cumsum(axis=1)

    def compute_quantile_curve(level: float) -> np.ndarray:
        quantiles = [np.interp(level, row / row[-1], sorted_ages) for row in cumulative_weights]
        # One mislabeled speaker can set an outer knot's quantile, so no knot may change a more central one.
        lower_half = np.minimum.accumulate(quantiles[_KNOT_COUNT // 2 :: -1])[::-1]
        upper_half = np.maximum.accumulate(quantiles[_KNOT_COUNT // 2 :])
        # The small ramp makes the curve strictly increasing, so that different scores never tie.
        return np.concatenate([lower_half[:-1], upper_half]) + 0.01 * np.arange(_KNOT_COUNT)

    def compute_coverage_error(tail_probability: float) -> float:
        low = np.interp(scores, knots, compute_quantile_curve(tail_probability))[:, None]
        high = np.interp(scores, knots, compute_quantile_curve(1 - tail_probability))[:, None]
        clip_coverages = ((banded_ages >= low) & (banded_ages <= high)).mean(axis=1)
        return abs(float(np.average(clip_coverages, weights=speaker_weights)) - AGE_RANGE_COVERAGE)

    tail_probability = min(np.arange(0.02, 0.4, 0.005), key=compute_coverage_error)
    middle_age_probabilities = kernel_weights @ is_middle_aged(ages) / kernel_weights.sum(axis=1)
    return np.stack(
        [
            knots,
            compute_quantile_curve(0.5),
            compute_quantile_curve(tail_probability),
            compute_quantile_curve(1 - tail_probability),
            middle_age_probabilities,
        ]
    )

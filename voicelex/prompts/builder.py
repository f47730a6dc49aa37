"""Compilation of a parsed clause (a word, a sex, a numeric range or a class) to a `Constraint`."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from voicelex.heads.array_ops import sigmoid
from voicelex.heads.axes_head import AxesHead
from voicelex.heads.base import Head, compute_quadratic_form, compute_sex_balanced_weights
from voicelex.heads.derived_outputs import DERIVED_OUTPUTS
from voicelex.heads.features import get_measure_column
from voicelex.prompts.constraints import KNOTS, Constraint
from voicelex.prompts.detectors import SHOUTING_TERMS, is_detected_state
from voicelex.prompts.intervals import compute_interval
from voicelex.scoring.calibration import select_reference_group
from voicelex.scoring.directions import TermDirection
from voicelex.scoring.scorer import Scorer
from voicelex.text.parser.clauses import Category, Clause

# Replaces the upper bound of an open age range where the range needs a finite width or midpoint.
MAX_AGE_YEARS = 100
CHILDHOOD_END_YEARS = 13

# By the clause's degree: -1 for "slightly", 0 for none and 1 for "very".
_TARGET_Z_SCORES = {-1: 0.625, 0: 1.25, 1: 1.9}
_STEERING_STEPS = {-1: 0.47, 0: 1.0, 1: 1.76}

# A child's age is modeled as normal with this mean and standard deviation.
_CHILD_MEAN_YEARS = 8.0
_CHILD_STD_YEARS = 2.3
# Standard deviations from the median to either end of `age_range`, which is an 80% interval.
_AGE_RANGE_Z_SCORE = 1.28
# The target age is the middle of at most this many years from the start of the range.
_TARGET_AGE_SPAN_YEARS = 25
# An age range at least this wide, such as "adult", sets no target.
_UNINFORMATIVE_AGE_SPAN_YEARS = 70

# English prose has about 1.4 syllables a word, and a sixth of the time is pauses, which the pace excludes.
_SYLLABLES_PER_SECOND_PER_WPM = 1.4 / 60 / (5 / 6)
_MIN_STD = 1e-7  # predictions that vary less than this along a direction are constant
_NEWTON_ITERATIONS = 10
_SEX_AXES = {"female": "feminine", "male": "masculine"}

# Vocal effort is the speech level above the speaker's mean, estimated from the voice quality. The threshold
# lies between the medians of CREMA-D's anger at low intensity (4 dB) and at high intensity (15 dB). A degree
# moves it by one standard deviation.
_SHOUTING_THRESHOLD_DB = 10.0
_SHOUTING_STD_DB = 3.0
_DECIBELS_PER_EFFORT_UNIT = 10


class _MeasuredQuantity(NamedTuple):
    """A quantity that a prompt can give in physical units."""

    axis: str
    transform: Callable[[np.ndarray], np.ndarray]  # to the scale on which the error variance is constant
    error_std: float  # of the measurement, on that scale


_MEASURED_QUANTITIES = {
    "pitch_hz": _MeasuredQuantity("pitch", lambda hertz: np.log(hertz.clip(1e-9)), 0.03),
    "pace_syllables_per_second": _MeasuredQuantity("pace", lambda pace: pace, 0.45),
    "words_per_minute": _MeasuredQuantity("pace", lambda wpm: wpm * _SYLLABLES_PER_SECOND_PER_WPM, 0.55),
    "snr_db": _MeasuredQuantity("snr", DERIVED_OUTPUTS["snr"].transform, 0.22),
    "c50_db": _MeasuredQuantity("c50", DERIVED_OUTPUTS["c50"].transform, 0.33),
    "effort_db": _MeasuredQuantity(
        "effort",
        lambda decibels: decibels / _DECIBELS_PER_EFFORT_UNIT,
        _SHOUTING_STD_DB / _DECIBELS_PER_EFFORT_UNIT,
    ),
}


class ConstraintBuilder:
    """Builds constraints relative to one group of the reference voices: "all", "female" or "male".

    Attributes:
        reference_group: The group's voices and their weights.
        reference_mean: (axes,) the group's mean voice vector.
        covariance: (axes, axes) the group's covariance, shrunk toward that of all voices.
    """

    def __init__(self, scorer: Scorer, group_name: str) -> None:
        head = scorer.head
        self._scorer = scorer
        self._head = head
        self._group_name = group_name
        group = select_reference_group(group_name, head.reference, head.sexes)
        self.reference_group = group
        self.reference_mean = group.weights @ group.vectors

        # `head.covariance` has extra variance on the sparse axes, where the reference adults hardly vary.
        sample_covariance = np.cov(head.reference.T, aweights=compute_sex_balanced_weights(head.sexes))
        sparse_axis_variance = np.diag(np.diag(head.covariance - sample_covariance).clip(0))
        group_covariance = np.cov(group.vectors.T, aweights=group.weights) + sparse_axis_variance
        self.covariance = (0.95 * group_covariance + 0.05 * head.covariance).astype(np.float32)

    def build_constraint(self, clause: Clause, term: TermDirection) -> Constraint | None:
        """Return the constraint for `clause`, or None if this model cannot evaluate it.

        `term` is the direction of `clause.term`. It is also the fallback for a sex or a range that the model
        cannot evaluate directly.
        """
        constraint = None
        if clause.category:
            constraint = self._build_class_constraint(clause.category)
        elif clause.sex:
            constraint = self._build_sex_constraint(clause.sex)
        elif self._restates_group_sex(clause):
            constraint = self._build_sex_constraint(self._group_name)
        elif clause.bounds:
            constraint = self._build_range_constraint(*clause.bounds)
        elif clause.term in SHOUTING_TERMS and clause.sign == 1 and term.source in ("measured", "lexicon"):
            constraint = self._build_shouting_constraint(clause.degree)

        if constraint is None:
            return self._build_word_constraint(clause, term) if term.coverage else None
        if clause.negated:
            return constraint._replace(
                probability_curve=1 - constraint.probability_curve,
                target_z_score=0.0,
                steering_step=-constraint.steering_step,
                child_probability=1 - constraint.child_probability,
            )
        if clause.implied and clause.bounds and not clause.term:
            # The age that a noun such as "woman" implies is not a request to change the age.
            return constraint._replace(steering_step=0.0)
        return constraint

    def _build_word_constraint(self, clause: Clause, term: TermDirection) -> Constraint | None:
        """Model the true quality as the predicted z-score plus a normal error.

        The error is the same in every group. For reliability r, coverage c, and prediction standard
        deviations s_all among all voices and s in this group, its variance in squared z-scores is

            v0 = (s_all / s)**2 * (1 / r**2 - 1)
            v = v0 + (1 + v0) * (1 / c**2 - 1)

        The clause holds if the true quality lies in the word's acceptance interval.
        """
        direction = (clause.sign or 1) * term.direction
        group_std = self._compute_std(direction)
        overall_std = float(self._head.compute_prediction_stds(direction[None])[0])
        if overall_std < _MIN_STD:
            return None

        expected_reliability = float(self._scorer.resolver.compute_reliabilities(term.direction[None])[0])
        measured_reliability = term.validation.correlation if term.validation else 0
        reliability = float(np.clip(max(expected_reliability, measured_reliability), 0.02, 0.99))
        error_variance = (overall_std / group_std) ** 2 * (1 / reliability**2 - 1)
        error_variance += (1 + error_variance) * (1 / term.coverage**2 - 1)

        interval = compute_interval(
            clause, direction, error_variance, self._head, self.reference_mean, self.covariance
        )
        curve = _compute_interval_probability(KNOTS, interval.error_std, interval.low, interval.high)

        # A sign of 0 requests the middle of the scale, as in "a moderate pace".
        target_z_score = _TARGET_Z_SCORES[clause.degree] if clause.sign else 0.0
        steering_step = _STEERING_STEPS[clause.degree] if clause.sign else 0.0
        if interval.is_vote_based:
            target_z_score = max(target_z_score, interval.low + interval.error_std / 2)
        if clause.negated:
            direction = -direction
            curve = 1 - curve[::-1]
            target_z_score = 0.0
            steering_step = 1.0 if clause.degree < 1 else 0.0  # "not very deep" requests no change
        return Constraint(
            direction=direction / group_std,
            center=direction @ self.reference_mean / group_std,
            probability_curve=curve,
            target_z_score=target_z_score,
            steering_step=steering_step,
            reliability=reliability * term.coverage,
            is_categorical=clause.is_midpoint or is_detected_state(term, self._head.axes),
        )

    def _build_class_constraint(self, category: Category) -> Constraint:
        """Require one of the classes. No change of the voice vector affects them."""
        return Constraint(
            direction=np.zeros(len(self._head.axes), dtype=np.float32),
            center=0.0,
            probability_curve=sigmoid(KNOTS),
            target_z_score=0.0,
            steering_step=0.0,
            reliability=1.0,
            is_categorical=True,
            class_mask=self._scorer.classes.create_mask(category.classes),
        )

    def _restates_group_sex(self, clause: Clause) -> bool:
        """Return whether `clause` is the plain word for this group's sex, as in "a man, masculine".

        Such a word is true of an ordinary man, so it has the probability of that sex. "Very masculine" and
        "feminine" are relative to men.
        """
        is_plain = clause.sign == 1 and clause.degree == 0 and not clause.negated
        return is_plain and (self._group_name, clause.term) in _SEX_AXES.items()

    def _build_sex_constraint(self, sex: str) -> Constraint | None:
        """Fit a logistic curve along the difference between the mean reference voices of the two sexes."""
        head = self._head
        if not _has_both_sexes(head):
            return None
        has_requested_sex = head.sexes == (1 if sex == "female" else -1)
        is_labeled = head.sexes != 0
        requested_mean = head.reference[has_requested_sex].mean(axis=0)
        other_mean = head.reference[is_labeled & ~has_requested_sex].mean(axis=0)
        direction = requested_mean - other_mean
        if set(_SEX_AXES.values()) <= set(head.axes):
            # These two axes classify better alone than with the axes that merely correlate with sex.
            direction = direction * np.isin(head.axes, list(_SEX_AXES.values()))
        direction = direction / head.compute_prediction_stds(direction[None])[0]
        center = float(direction @ head.reference_mean)

        slope, intercept = _fit_logistic_regression(
            inputs=head.reference[is_labeled] @ direction - center,
            targets=has_requested_sex[is_labeled],
            weights=compute_sex_balanced_weights(head.sexes[is_labeled]) * is_labeled.sum(),
        )
        return Constraint(
            direction=direction,
            center=center,
            probability_curve=sigmoid(slope * KNOTS + intercept),
            target_z_score=0.0,
            steering_step=1.0,
            reliability=1.0,
            child_probability=0.5,
            is_categorical=True,
        )

    def _build_shouting_constraint(self, degree: int) -> Constraint | None:
        """Require a level of vocal effort, which is the same for every reference group."""
        low_db = _SHOUTING_THRESHOLD_DB + degree * _SHOUTING_STD_DB
        constraint = self._build_range_constraint("effort_db", low_db, math.inf)
        if constraint is None:
            return None
        return constraint._replace(steering_step=_STEERING_STEPS[degree])

    def _build_range_constraint(self, quantity: str, low: float, high: float) -> Constraint | None:
        """Constrain `quantity`, which is "age" or a key of `_MEASURED_QUANTITIES`, to [low, high]."""
        head = self._head
        axis_name = _MEASURED_QUANTITIES[quantity].axis if quantity in _MEASURED_QUANTITIES else quantity
        if not isinstance(head, AxesHead) or axis_name not in head.axes:
            return None
        axis = head.axis_records[head.axes.index(axis_name)]
        direction = np.equal(head.axes, axis_name).astype(np.float32)
        group_std = self._compute_std(direction)
        if axis.is_added or axis.basis != "measured" or group_std < _MIN_STD:
            return None

        # Invert axis value = weight * output + offset, to get the head's output at each knot.
        output_name, output_weight = next(iter(axis.sources.items()))
        center = float(direction @ self.reference_mean / group_std)
        knot_outputs = ((KNOTS + center) * group_std - axis.offset) / output_weight

        child_probability = np.nan
        if quantity == "age":
            curve = _compute_age_curve(head, knot_outputs, low, high)
            target_z_score = _compute_age_target(knot_outputs, low, high)
            child_probability = _compute_child_age_probability(low, high)
        else:
            if output_name.startswith("measure."):
                mean, std = head.feature_extractor.measure_scaling[:, get_measure_column(output_name)]
                knot_outputs = mean + std * knot_outputs
            measure = _MEASURED_QUANTITIES[quantity]
            scaled_low, scaled_high = measure.transform(np.array([low, high], dtype=np.float64))
            curve = _compute_interval_probability(knot_outputs, measure.error_std, scaled_low, scaled_high)
            target_z_score = _compute_measure_target(curve, is_open_range=math.isinf(low) or math.isinf(high))
        return Constraint(
            direction=direction / group_std,
            center=center,
            probability_curve=curve,
            target_z_score=target_z_score,
            steering_step=target_z_score,
            reliability=1.0,
            child_probability=child_probability,
            is_categorical=True,
        )

    def _compute_std(self, direction: np.ndarray) -> float:
        """Return the group's standard deviation along `direction`."""
        variance = compute_quadratic_form(direction[None], self.covariance)[0]
        return float(variance.clip(1e-16) ** 0.5)


def get_constraint_builder(scorer: Scorer, group_name: str) -> ConstraintBuilder:
    """Return the scorer's cached builder for the reference group "all", "female" or "male"."""
    factory = functools.partial(ConstraintBuilder, scorer, group_name)
    return scorer.get_or_compute(("constraint_builder", group_name), factory)


def select_group_name(scorer: Scorer, sex: str | None, *, is_child: bool) -> str:
    """Return the name of the reference group that a speaker's qualities are relative to.

    The reference voices include no children, so a child is compared with the nearest group: women.
    """
    if not _has_both_sexes(scorer.head):
        return "all"
    if is_child:
        return "female"
    return sex or "all"


def _has_both_sexes(head: Head) -> bool:
    return {1, -1} <= set(head.sexes.tolist())


def _fit_logistic_regression(inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return b = (slope, intercept) of a one-dimensional logistic regression, fitted by Newton's method.

    It minimizes sum(weights * cross_entropy(targets, sigmoid(slope * inputs + intercept))) + |b|**2 / 2.
    """
    design_matrix = np.column_stack([inputs, np.ones(len(inputs))])
    coefficients = np.zeros(2)
    for _ in range(_NEWTON_ITERATIONS):
        probabilities = sigmoid(design_matrix @ coefficients)
        curvatures = weights * probabilities * (1 - probabilities)
        hessian = (design_matrix.T * curvatures) @ design_matrix + np.eye(2)
        negative_gradient = design_matrix.T @ (weights * (targets - probabilities)) - coefficients
        coefficients += np.linalg.solve(hessian, negative_gradient)
    return coefficients


def _compute_age_curve(head: AxesHead, predicted_ages: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return P(low <= age <= high | the speaker is not a child) for each of `predicted_ages`, in years.

    The true age has a split normal distribution, truncated at `CHILDHOOD_END_YEARS`. Its median and its 80%
    interval are the `age_years` and `age_range` of the reference voices with that predicted age. The bounds
    are whole years, so each is widened by half a year.
    """
    reference = head.reference_outputs[
        :, [head.outputs.index(name) for name in ("age", "age.low", "age.high")]
    ]
    reference = reference[reference[:, 1] >= CHILDHOOD_END_YEARS]
    medians, range_starts, range_ends = reference[np.argsort(reference[:, 0])].T
    predicted_ages = predicted_ages.clip(medians[0], medians[-1])
    lower_std = np.interp(predicted_ages, medians, np.abs(range_starts - medians)) / _AGE_RANGE_Z_SCORE + 0.5
    upper_std = np.interp(predicted_ages, medians, np.abs(range_ends - medians)) / _AGE_RANGE_Z_SCORE + 0.5

    def compute_age_cdf(age: float) -> np.ndarray:
        std = np.where(age < predicted_ages, lower_std, upper_std)
        return _compute_normal_cdf((max(age, CHILDHOOD_END_YEARS) - predicted_ages) / std)

    return (compute_age_cdf(high + 0.5) - compute_age_cdf(low - 0.5)) / (1 - compute_age_cdf(0))


def _compute_age_target(knot_ages: np.ndarray, low: float, high: float) -> float:
    """Return the z-score to aim for in an age range, given the predicted age at each of `KNOTS`."""
    high = min(high, MAX_AGE_YEARS)
    if high - low >= _UNINFORMATIVE_AGE_SPAN_YEARS:
        return 0.0
    target_age = (low + min(high, low + _TARGET_AGE_SPAN_YEARS)) / 2
    return float(np.interp(target_age, knot_ages, KNOTS))


def _compute_child_age_probability(low: float, high: float) -> float:
    """Return P(low <= age <= high | the speaker is a child)."""
    mean = np.array(_CHILD_MEAN_YEARS)
    return float(_compute_interval_probability(mean, _CHILD_STD_YEARS, low - 0.5, high + 0.5))


def _compute_measure_target(curve: np.ndarray, *, is_open_range: bool) -> float:
    """Return the middle of the curve's plateau, or for an open range its z-score nearest to 0."""
    plateau = KNOTS[curve >= 0.95 * curve.max()]
    if is_open_range:
        return float(plateau[np.abs(plateau).argmin()])
    return float(plateau.mean())


def _compute_interval_probability(means: np.ndarray, std: float, low: float, high: float) -> np.ndarray:
    """Return P(low <= x <= high) for x ~ Normal(mean, std), for each of `means`."""
    return _compute_normal_cdf((high - means) / std) - _compute_normal_cdf((low - means) / std)


def _compute_normal_cdf(z_scores: np.ndarray) -> np.ndarray:
    # Torch is already loaded, whereas importing SciPy would slow start-up.
    return torch.special.ndtr(torch.as_tensor(z_scores)).numpy()

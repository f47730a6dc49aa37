"""Constraints on the voice vector, which are the compiled form of a prompt's clauses.

A constraint projects a voice vector on one direction to get a z-score, and looks up the probability that
its clause holds in a curve that is tabulated at `KNOTS`.

A class constraint has a zero direction. Its z-score is the logit of its classes' total probability, and its
curve is the logistic function, so that code which reads curves handles both kinds alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from voicelex.heads.array_ops import Array, get_array_namespace, interpolate_curves
from voicelex.heads.outputs import SPARSE_AXIS_SCALE

# The z-scores at which probability curves are tabulated.
KNOTS = np.linspace(-16, 16, 513)
_FIRST_KNOT = float(KNOTS[0])
_KNOT_SPACING = float(KNOTS[1] - KNOTS[0])
# Clause probabilities are clipped to [1 - _MAX_PROBABILITY, _MAX_PROBABILITY].
_MAX_PROBABILITY = 0.995
_LOGIT_EPSILON = 1e-6


class Constraint(NamedTuple):
    """The compiled form of one clause.

    Attributes:
        direction: (axes,) weights. The z-score of a vector is `direction @ vector - center`: its distance
            from the reference group's mean, in standard deviations of the predictions.
        center: The projection of the reference group's mean on `direction`.
        probability_curve: (knots,) the probability that the clause holds at each of `KNOTS`.
        target_z_score: The z-score to aim for when generating a voice; 0 if an average voice suffices.
        steering_step: The change of z-score to apply when steering a voice.
        reliability: The correlation of the z-score with the true quality.
        child_probability: The probability that the clause holds for a child, to whom the curve for adults
            does not apply. NaN if the curve applies to children too.
        is_categorical: Whether the clause is either true or false of a voice and a classifier or measure
            decides it, or it requests the middle of a scale. Otherwise it requests more of a gradable quality
            than other voices have.
        class_mask: For a class constraint, (classes,) weights that are 1 for the classes that satisfy it.
    """

    direction: np.ndarray
    center: float
    probability_curve: np.ndarray
    target_z_score: float
    steering_step: float
    reliability: float
    child_probability: float = np.nan
    is_categorical: bool = False
    class_mask: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class ConstraintBatch:
    """The fields of several `Constraint`s, stacked into float32 arrays with one row for each.

    The additional field `childhood_direction`, of shape (axes,), projects a vector to the probability that
    the speaker is a child. `class_weights`, of shape (constraints, classes), holds each `class_mask`, or
    zeros. The probabilities can also be computed with all arrays replaced by tensors.

    The methods take `class_probabilities`, of shape (voices, classes), from `ClassLayout.apply_conditions`.
    Without them, a class constraint has the probability 0.5.
    """

    directions: np.ndarray
    centers: np.ndarray
    probability_curves: np.ndarray
    target_z_scores: np.ndarray
    steering_steps: np.ndarray
    reliabilities: np.ndarray
    child_probabilities: np.ndarray
    childhood_direction: np.ndarray
    class_weights: np.ndarray

    @property
    def is_class_constraint(self) -> Array:
        """A boolean mask of shape (constraints,)."""
        return self.class_weights.sum(1) > 0

    @classmethod
    def from_constraints(
        cls, constraints: Sequence[Constraint], axes: Sequence[str], class_count: int = 0
    ) -> Self:
        """Stack constraints on voice vectors with the elements `axes`, and on `class_count` classes."""
        class_weights = np.zeros((len(constraints), class_count), dtype=np.float32)
        for row, constraint in enumerate(constraints):
            if constraint.class_mask is not None:
                class_weights[row] = constraint.class_mask

        def stack_field(name: str) -> np.ndarray:
            return np.array([getattr(constraint, name) for constraint in constraints], dtype=np.float32)

        return cls(
            directions=stack_field("direction"),
            centers=stack_field("center"),
            probability_curves=stack_field("probability_curve"),
            target_z_scores=stack_field("target_z_score"),
            steering_steps=stack_field("steering_step"),
            reliabilities=stack_field("reliability"),
            child_probabilities=stack_field("child_probability"),
            childhood_direction=np.equal(axes, "childhood").astype(np.float32) / SPARSE_AXIS_SCALE,
            class_weights=class_weights,
        )

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """Join batches whose constraints are on the same axes."""
        row_fields = {
            field.name: np.concatenate([getattr(batch, field.name) for batch in batches])
            for field in fields(cls)
            if field.name != "childhood_direction"
        }
        return cls(**row_fields, childhood_direction=batches[0].childhood_direction)

    def compute_class_logits(self, class_probabilities: Array) -> Array:
        """Return the class constraints' z-scores, and 0 for the others, of shape (voices, constraints)."""
        xp = get_array_namespace(class_probabilities)
        totals = (class_probabilities @ self.class_weights.T).clip(_LOGIT_EPSILON, 1 - _LOGIT_EPSILON)
        return xp.log(totals / (1 - totals)) * self.is_class_constraint

    def compute_z_scores(self, vectors: Array, class_probabilities: Array = None) -> Array:
        """Map vectors (..., axes) to z-scores (..., constraints)."""
        z_scores = vectors @ self.directions.T - self.centers
        if class_probabilities is None or not self.class_weights.shape[1]:
            return z_scores
        return z_scores + self.compute_class_logits(class_probabilities)

    def compute_probabilities(self, vectors: Array, class_probabilities: Array = None) -> Array:
        """Map vectors (voices, axes) to the probability that each clause holds, (voices, constraints).

        With c the probability that the speaker is a child, p = (1 - c) * curve(z) + c * child_probability.
        """
        xp = get_array_namespace(vectors)
        knot_positions = (self.compute_z_scores(vectors, class_probabilities) - _FIRST_KNOT) / _KNOT_SPACING
        for_adults = interpolate_curves(self.probability_curves, knot_positions.clip(0, len(KNOTS) - 1))
        child_weights = (vectors @ self.childhood_direction).clip(0, 1)[:, None]
        for_children = xp.where(xp.isnan(self.child_probabilities), for_adults, self.child_probabilities)
        probabilities = for_adults + child_weights * (for_children - for_adults)
        return probabilities.clip(1 - _MAX_PROBABILITY, _MAX_PROBABILITY)

    def compute_scores(
        self, vectors: np.ndarray, class_probabilities: np.ndarray | None = None
    ) -> np.ndarray:
        """Map vectors (voices, axes) to the geometric mean of their clause probabilities, (voices,).

        One failing clause lowers a geometric mean markedly, but the number of clauses does not.
        """
        return np.exp(np.log(self.compute_probabilities(vectors, class_probabilities)).mean(axis=1))

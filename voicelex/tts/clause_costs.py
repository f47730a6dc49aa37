"""The differentiable cost of a prompt's clauses, which `VoiceLoss` and `VoiceSteerer.design` minimize."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from voicelex.heads.array_ops import interpolate_curves
from voicelex.prompts.constraints import KNOTS, ConstraintBatch

# The limit on the slope of a cost curve, in nats per standard deviation. Without it, the probability
# underflows far from a narrow range, and the gradient is zero there.
_MAX_COST_SLOPE = 3.0
# The cost of the lowest probability that `match` reports, 0.005. Beyond it a cost grows logarithmically, so
# that one unreachable clause does not outweigh the others.
_MAX_LINEAR_COST = 5.3
# These keep the logarithms finite.
_MIN_PROBABILITY = 1e-30
_CHILD_WEIGHT_EPSILON = 1e-6


class ClauseCosts(NamedTuple):
    """Constraints as float32 CPU tensors, with one row for each clause in every field."""

    directions: Tensor  # (clauses, axes)
    centers: Tensor  # (clauses,)
    cost_curves: Tensor  # (clauses, knots) the negative log probability at `KNOTS`, with limited slope
    childhood_directions: Tensor  # (clauses, axes), zero for a clause whose curve applies to children too
    child_probabilities: Tensor  # (clauses,)
    class_weights: Tensor  # (clauses, classes), 1 for the classes that satisfy a class clause

    @classmethod
    def from_constraints(cls, constraints: ConstraintBatch) -> Self:
        """Convert the constraints of one prompt."""
        applies_to_adults_only = np.isfinite(constraints.child_probabilities)
        arrays = (
            constraints.directions,
            constraints.centers,
            _limit_slope(-np.log(constraints.probability_curves.clip(_MIN_PROBABILITY))),
            np.outer(applies_to_adults_only, constraints.childhood_direction),
            np.nan_to_num(constraints.child_probabilities).clip(_MIN_PROBABILITY),
            constraints.class_weights,
        )
        return cls._make(torch.tensor(array, dtype=torch.float32) for array in arrays)

    @classmethod
    def concatenate(cls, prompt_costs: Sequence[Self], device: torch.device) -> Self:
        """Join the clauses of several prompts, and copy them to `device` without synchronizing."""
        return cls._make(
            torch.cat(field).to(device, non_blocking=True) for field in zip(*prompt_costs, strict=True)
        )

    def compute_costs(self, z_scores: Tensor, child_weights: Tensor) -> Tensor:
        """Return the negative log probability of each clause, compressed above `_MAX_LINEAR_COST`.

        It is the mixture of `ConstraintBatch.compute_probabilities`, in the log domain.

        Args:
            z_scores: (rows, clauses) projections on `directions`, minus `centers`.
            child_weights: (rows, clauses) projections on `childhood_directions`.
        """
        knot_positions = (z_scores - float(KNOTS[0])) / float(KNOTS[1] - KNOTS[0])
        adult_costs = interpolate_curves(self.cost_curves, knot_positions).clamp_min(0)
        child_weights = child_weights.clamp(_CHILD_WEIGHT_EPSILON**2, 1 - _CHILD_WEIGHT_EPSILON)
        adult_terms = (1 - child_weights).log() - adult_costs
        child_terms = child_weights.log() + self.child_probabilities.log()
        costs = -torch.logaddexp(adult_terms, child_terms)
        return costs.clamp_max(_MAX_LINEAR_COST) + (costs - _MAX_LINEAR_COST).relu().log1p()


def _limit_slope(cost_curves: np.ndarray) -> np.ndarray:
    """Return the lower envelope min over y of (cost(y) + `_MAX_COST_SLOPE` * |z - y|) at each knot z."""
    ramp = _MAX_COST_SLOPE * KNOTS
    from_left = np.minimum.accumulate(cost_curves - ramp, axis=1) + ramp
    from_right = np.minimum.accumulate((cost_curves + ramp)[:, ::-1], axis=1)[:, ::-1] - ramp
    return np.minimum(from_left, from_right)

"""Calibration of scores: the probability that a voice is rated higher than a random reference voice."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch

from voicelex.errors import VoicelexError
from voicelex.heads.array_ops import Array, interpolate_curves, multiply_transposed
from voicelex.heads.base import compute_sex_balanced_weights

# What a score means: the probability of exceeding a reference voice, or that the word is true.
Scale = Literal["rank", "probability"]

# In standard deviations: "very" raises every reference voice by this much, and "slightly" lowers it.
DEGREE_SHIFT = 0.6

_KNOTS = np.linspace(-6, 6, 49, dtype=np.float32)  # the z-scores at which scores are tabulated
_QUANTILE_COUNT = 32
_MAX_RELIABILITY = 0.98
_HALF_SHRINKAGE_SECONDS = 0.3  # with this much speech, a score is shrunk halfway to 0.5
_MAX_BATCH_PROJECTIONS = 2**18  # words times reference voices
_SEX_CODES = {"female": 1, "male": -1}


class ReferenceGroup(NamedTuple):
    """The weighted voices to which scores are relative.

    Attributes:
        vectors: Voice vectors, of shape (voices, axes).
        weights: Weights that sum to 1, of shape (voices,).
    """

    vectors: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_vectors(cls, vectors: np.ndarray, weights: np.ndarray | None = None) -> ReferenceGroup:
        """Create a group with normalized `weights`, which are uniform by default."""
        if weights is None:
            weights = np.ones(len(vectors))
        return cls(vectors, weights / weights.sum())


def select_reference_group(name: str, vectors: np.ndarray, sexes: np.ndarray) -> ReferenceGroup:
    """Select the reference group "all", "female" or "male" from a head's reference voices.

    Args:
        name: The name of the group. In "all", the two sexes have equal total weight.
        vectors: Voice vectors, of shape (voices, axes).
        sexes: 1 for female, -1 for male and 0 for unknown, of shape (voices,).
    """
    if name == "all":
        return ReferenceGroup.from_vectors(vectors, compute_sex_balanced_weights(sexes))
    if name not in _SEX_CODES:
        raise VoicelexError(
            f"reference is {name!r}; expected 'all', 'female', 'male' or a list of Descriptions."
        )
    mask = sexes == _SEX_CODES[name]
    if not mask.any():
        raise VoicelexError(
            f"reference is {name!r}, but this model was trained with no speakers marked {name}. "
            "Pass a list of Descriptions."
        )
    return ReferenceGroup.from_vectors(vectors[mask])


@dataclass(frozen=True)
class ScoreTable:
    """A piecewise linear lookup table from voice vectors to the scores of many words.

    Given a standardized prediction z with reliability r, a listener's rating is modeled as normal with
    mean r * z and variance 1 - r^2. The score is the probability that this rating exceeds the rating of a
    random reference voice, whose prediction is z_ref:

        score(z) = mean over z_ref of Phi(r * (z - z_ref - DEGREE_SHIFT * degree) / sqrt(2 * (1 - r^2)))

    Attributes:
        directions: Shape (words, axes). `vectors @ directions.T + offsets` is a fractional knot index.
        offsets: Shape (words,).
        table: The score at each knot, of shape (words, knots).
    """

    directions: Array
    offsets: Array
    table: Array

    @property
    def signature(self) -> np.ndarray | None:
        """A summary of the words that score as probabilities, or None if all words score as ranks."""
        return None

    @classmethod
    def from_directions(
        cls,
        directions: np.ndarray,
        reference_mean: np.ndarray,
        reliabilities: np.ndarray,
        degrees: np.ndarray,
        reference: ReferenceGroup,
    ) -> ScoreTable:
        """Tabulate the scores of words against `reference`.

        Args:
            directions: Shape (words, axes), scaled to unit standard deviation among the training speakers.
            reference_mean: The mean vector of the training speakers, of shape (axes,).
            reliabilities: The correlation r of each word, of shape (words,).
            degrees: 1 for "very", -1 for "slightly" and otherwise 0, of shape (words,).
            reference: The voices to which the scores are relative.
        """
        reliabilities = np.minimum(reliabilities, _MAX_RELIABILITY)
        slopes = (reliabilities / np.sqrt(2 * (1 - reliabilities**2))).astype(np.float32)
        centered_reference = reference.vectors - reference_mean

        table = np.empty((len(directions), len(_KNOTS)), dtype=np.float32)
        # The floor of 500 voices also limits the size of `differences` for a small reference group.
        batch_size = max(1, _MAX_BATCH_PROJECTIONS // max(len(reference.vectors), 500))
        for start in range(0, len(directions), batch_size):
            rows = slice(start, start + batch_size)
            reference_z_scores = multiply_transposed(directions[rows], centered_reference)
            reference_quantiles = _compute_quantile_means(reference_z_scores, reference.weights)
            reference_quantiles += DEGREE_SHIFT * degrees[rows, None]
            differences = _KNOTS[:, None] - reference_quantiles[:, None]  # (words, knots, quantiles)
            probits = differences * slopes[rows, None, None]
            table[rows] = torch.special.ndtr(torch.from_numpy(probits)).mean(-1).numpy()

        knot_spacing = _KNOTS[1] - _KNOTS[0]
        offsets = -(np.sum(directions * reference_mean, axis=1) + _KNOTS[0]) / knot_spacing
        return cls(directions / knot_spacing, offsets, table)

    def compute_scores(
        self, vectors: Array, speech_seconds: Array, class_probabilities: Array = None
    ) -> Array:
        """Score voices on every word. The score of a short clip is shrunk toward 0.5.

        Args:
            vectors: Voice vectors, of shape (voices, axes), as an array or a tensor.
            speech_seconds: The duration of speech of each voice, of shape (voices,).
            class_probabilities: Shape (voices, classes). Only a word that names a class needs them.

        Returns:
            Scores from 0 to 1, of shape (voices, words).
        """
        knot_positions = multiply_transposed(vectors, self.directions) + self.offsets
        scores = interpolate_curves(self.table, knot_positions.clip(0, len(_KNOTS) - 1))
        shrinkage_factors = speech_seconds / (speech_seconds + _HALF_SHRINKAGE_SECONDS)
        return 0.5 + (scores - 0.5) * shrinkage_factors[:, None]


def _compute_quantile_means(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Split each sorted row of `values` into bins of equal weight, and return the mean of each bin.

    `values` has shape (words, voices), `weights` has shape (voices,) and sums to 1, and the result has
    shape (words, _QUANTILE_COUNT). A bin's mean is the integral of the quantile function over the bin,
    divided by the bin's weight.
    """
    order = np.argsort(values, axis=1)
    sorted_values = np.take_along_axis(values, order, axis=1)
    sorted_weights = weights[order]

    # The cumulative sums run over the flattened rows, so that row i covers the weights from i to i + 1
    # and one interpolation handles all rows.
    cumulative_weights = np.concatenate([[0], np.cumsum(sorted_weights)])
    cumulative_integrals = np.concatenate([[0], np.cumsum(sorted_values * sorted_weights)])
    bin_edges = np.arange(len(values))[:, None] + np.linspace(0, 1, _QUANTILE_COUNT + 1)
    integrals_at_edges = np.interp(bin_edges, cumulative_weights, cumulative_integrals)
    return (np.diff(integrals_at_edges) * _QUANTILE_COUNT).astype(np.float32)

"""Acceptance intervals: how much of a quality a voice must have for a word to apply to it."""

from typing import NamedTuple

import numpy as np
import torch

from voicelex.heads.axes_head import AxesHead
from voicelex.heads.base import Head
from voicelex.heads.derived_outputs import DERIVED_OUTPUTS
from voicelex.heads.outputs import EMOTIONS, Axis
from voicelex.text.parser.clauses import Clause

# In standard deviations of the true quality from its mean. The key is the clause's degree: -1 for
# "slightly", 0 for none and 1 for "very".
_BOUNDS_BY_DEGREE = {-1: (0.0, 1.0), 0: (0.25, np.inf), 1: (1.0, np.inf)}
_MODERATE_BOUNDS = (-0.65, 0.65)

# Most reference recordings are good. The boundary between clean and noisy is about 30 dB of SNR, and that
# between close and echoey about 21 dB of C50: both this many standard deviations below the reference mean.
POOR_RECORDING_OFFSET = 0.9

# Added to the bounds, by axis. Most voices have none of the qualities with a positive offset, so for those
# it is not enough to be above the mean.
_SPARSE_AXES = ("childhood", *(name for name, output in DERIVED_OUTPUTS.items() if output.is_sparse))
_AXIS_OFFSETS = {
    **dict.fromkeys(EMOTIONS, 1.2),
    "neutral": -0.8,
    **dict.fromkeys(_SPARSE_AXES, 0.7),
    **dict.fromkeys(("vulnerable", "malicious", "humorous", "longing"), 0.7),
    **dict.fromkeys(("breathy", "rough", "strained", "asthenic", "hoarse"), 0.3),
    **dict.fromkeys(("snr", "c50"), -POOR_RECORDING_OFFSET),
}

# The bounds of an emotion, as fractions of listeners' votes. On held-out actors, the probability of having
# the most votes is close to a normal CDF of the predicted fraction, with mean 0.37 and `_VOTE_STD`.
_VOTE_BOUNDS_BY_DEGREE = {-1: (0.15, 0.5), 0: (0.37, np.inf), 1: (0.55, np.inf)}
_VOTE_STD = 0.17


class AcceptanceInterval(NamedTuple):
    """A word applies if `low <= z_score + error <= high`, where the error is Normal(0, `error_std`).

    `is_vote_based` is True if the bounds come, at least partly, from listeners' votes on an emotion.
    """

    low: float
    high: float
    error_std: float
    is_vote_based: bool = False


def compute_interval(
    clause: Clause,
    direction: np.ndarray,
    error_variance: float,
    head: Head,
    reference_mean: np.ndarray,
    covariance: np.ndarray,
) -> AcceptanceInterval:
    """Return the acceptance interval of a word's clause, in z-scores within a reference group.

    Args:
        clause: Supplies the degree and the sign.
        direction: (axes,) the word's direction, with the clause's sign applied.
        error_variance: The variance of the prediction error, relative to that of the prediction.
        head: Supplies the axes.
        reference_mean: (axes,) the group's mean.
        covariance: (axes, axes) the group's covariance.
    """
    axis_weights = direction / np.abs(direction).sum()
    main_index = int(np.abs(axis_weights).argmax())
    main_weight = axis_weights[main_index]
    main_axis = head.axis_records[main_index] if isinstance(head, AxesHead) and clause.sign else None

    bounds = np.array(_BOUNDS_BY_DEGREE[clause.degree] if clause.sign else _MODERATE_BOUNDS)
    if main_axis and main_axis.word and len(main_axis.sources) == 1 and main_weight == 1:
        bounds = _adjust_bounds_for_skew(bounds, reference_mean[main_index] - main_axis.offset)
    offset = axis_weights @ [_AXIS_OFFSETS.get(name, 0) for name in head.axes]
    true_quality_std = (1 + error_variance) ** 0.5
    parameters = np.append((bounds + offset) * true_quality_std, error_variance**0.5)

    if not main_axis or main_axis.name not in EMOTIONS or main_axis.is_added or main_weight < 0:
        low, high, error_std = parameters
        return AcceptanceInterval(low, high, error_std)

    # For a word that is only partly an emotion, such as "cheerful", the two intervals are interpolated.
    axis_std = covariance[main_index, main_index] ** 0.5
    vote_parameters = _compute_vote_interval(clause.degree, main_axis, reference_mean[main_index]) / axis_std
    vote_weight = main_weight**3
    if vote_weight == 1:  # interpolating would multiply an infinite bound by 0
        low, high, error_std = vote_parameters
    else:
        low, high, error_std = vote_weight * vote_parameters + (1 - vote_weight) * parameters
    return AcceptanceInterval(low, high, error_std, is_vote_based=True)


def _adjust_bounds_for_skew(bounds: np.ndarray, mean_rating: float) -> np.ndarray:
    """Raise the bounds of a rated word that annotators seldom use.

    Ratings have unit variance, so if their mean m is under 1 they are mostly 0 and few exceed any bound.
    They are modeled as Gamma(shape=m**2, rate=m), and each bound b moves up to the normal quantile with the
    same tail probability: max(b, normal_quantile(gamma_cdf(m + b))).
    """
    if not 0 < mean_rating < 1:
        return bounds
    shape = torch.tensor(float(mean_rating) ** 2)
    gamma_cdf = torch.special.gammainc(shape, torch.from_numpy((mean_rating + bounds) * mean_rating))
    return np.maximum(bounds, torch.special.ndtri(gamma_cdf).numpy())


def _compute_vote_interval(degree: int, axis: Axis, reference_mean: float) -> np.ndarray:
    """Return (low, high, error_std) in the units of an emotion's axis, relative to `reference_mean`."""
    (scale,) = axis.sources.values()
    bounds = np.array(_VOTE_BOUNDS_BY_DEGREE[degree]) * scale + axis.offset - reference_mean
    return np.append(bounds, _VOTE_STD * scale)

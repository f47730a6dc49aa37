"""Terms as directions in a head's vector space, and weighted sums of those directions."""

from collections.abc import Sequence
from typing import Final, Literal, NamedTuple, Protocol

import numpy as np

from voicelex.heads.outputs import ValidationResult
from voicelex.text.lexicon import UnsupportedReason

# Where a term's direction comes from. The public API calls this the term's `basis`.
DirectionSource = Literal["rated", "measured", "learned", "lexicon", "inferred", "defined", "unheard"]
UNSUPPORTED: Final = "unheard"  # the source of a term that the model cannot score

# From the least reliable source to the most reliable.
_SOURCE_ORDER: tuple[DirectionSource, ...] = (
    "inferred",
    "defined",
    "lexicon",
    "learned",
    "measured",
    "rated",
)
_MIN_COMBINED_COVERAGE = 0.1
_MIN_UNEXPLAINED_VARIANCE = 0.05


class TermDirection(NamedTuple):
    """The direction along which a term is scored, and how well it represents the term.

    Attributes:
        direction: Weights on the head's axes, of shape (axes,).
        coverage: The fraction of the term's meaning that `direction` explains, from 0 to 1.
        source: Where the direction comes from.
        degree: 1 for "very", -1 for "slightly", and 0 for no degree modifier.
        validation: The measured correlation with labels, if exactly this direction was evaluated.
        unsupported_reason: Why the term is unsupported, if that is known.
    """

    direction: np.ndarray
    coverage: float
    source: DirectionSource
    degree: int = 0
    validation: ValidationResult | None = None
    unsupported_reason: UnsupportedReason | None = None

    @classmethod
    def create_unsupported(cls, axis_count: int, reason: UnsupportedReason | None = None) -> TermDirection:
        """Return the zero direction, for a term that the model cannot score."""
        direction = np.zeros(axis_count, dtype=np.float32)
        return cls(direction, coverage=0.0, source=UNSUPPORTED, unsupported_reason=reason)

    @property
    def is_supported(self) -> bool:
        """Whether the model can score the term."""
        return self.source != UNSUPPORTED

    def project_onto_axes(self, source_axes: Sequence[str], target_axes: Sequence[str]) -> TermDirection:
        """Express the direction on `target_axes`, dropping the weights on axes that they lack.

        The coverage is multiplied by the fraction of the direction's L1 norm that remains.
        """
        weights = dict(zip(source_axes, self.direction.tolist(), strict=True))
        direction = np.array([weights.get(axis, 0) for axis in target_axes], dtype=np.float32)
        retained_fraction = float(np.abs(direction).sum() / np.abs(self.direction).sum())
        if not retained_fraction:
            return TermDirection.create_unsupported(len(target_axes))
        return self._replace(direction=direction, coverage=self.coverage * retained_fraction)


class TermResolver(Protocol):
    """Maps single normalized terms to directions. Each kind of head has its own implementation."""

    def contains_term(self, term: str) -> bool:
        """Return whether `term` has a direction that does not need the text backend."""
        ...

    def get_direction(self, term: str) -> TermDirection:
        """Return the direction of a term for which `contains_term` is true."""
        ...

    def infer_directions(self, terms: Sequence[str]) -> list[TermDirection]:
        """Infer the directions of out-of-vocabulary terms with the text backend."""
        ...

    def compute_std(self, direction: np.ndarray) -> float:
        """Return the standard deviation of the attribute along `direction` among the reference voices."""
        ...

    def compute_reliabilities(self, directions: np.ndarray) -> np.ndarray:
        """Return the expected correlation of prediction and ground truth along each direction.

        `directions` has shape (terms, axes), and the result has shape (terms,).
        """
        ...


def combine_directions(
    weighted_terms: Sequence[tuple[TermDirection, float]], resolver: TermResolver, axis_count: int
) -> TermDirection:
    """Return the weighted sum of several terms, with the least reliable of their sources.

    For weights w_i, coverages c_i, directions d_i and standard deviations std(d_i):

        d = sum_i w_i * c_i * d_i / std(d_i)
        c = sqrt(std(d)^2 / (std(d)^2 + sum_i w_i^2 * max(1 - c_i^2, 0.05)))

    Unsupported terms are skipped. The result is unsupported if no term remains or if the terms cancel.
    """
    supported = [(term, weight) for term, weight in weighted_terms if term.coverage and weight]
    if not supported:
        return TermDirection.create_unsupported(axis_count)
    if len(supported) == 1:
        term, weight = supported[0]
        return term if weight > 0 else term._replace(direction=-term.direction)

    scaled_directions = [
        weight * term.coverage * term.direction / resolver.compute_std(term.direction)
        for term, weight in supported
    ]
    direction = np.sum(scaled_directions, axis=0)
    explained_variance = resolver.compute_std(direction) ** 2
    unexplained_variance = sum(
        weight**2 * max(1 - term.coverage**2, _MIN_UNEXPLAINED_VARIANCE) for term, weight in supported
    )
    coverage = (explained_variance / (explained_variance + unexplained_variance)) ** 0.5
    if coverage < _MIN_COMBINED_COVERAGE:
        return TermDirection.create_unsupported(axis_count)
    source = min((term.source for term, _ in supported), key=_SOURCE_ORDER.index)
    return TermDirection(direction, coverage, source)

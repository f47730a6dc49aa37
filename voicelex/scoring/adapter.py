"""The adapter, which predicts the direction of an out-of-vocabulary term from its text vector."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

import numpy as np
import torch

from voicelex.heads.array_ops import multiply_transposed
from voicelex.heads.base import compute_quadratic_form
from voicelex.scoring.directions import TermDirection
from voicelex.text.backends import TextBackend, resolve_backend
from voicelex.text.cache import CachedTextEmbedder
from voicelex.text.lexicon import UNDETECTED_REASONS, UnsupportedReason

# A word's text vector is the mean over these templates, which cross-validates better than "{} voice".
WORD_TEMPLATES = ("The speaker sounds {}.", "a {} way of speaking")
KERNEL_GAMMA = 3.0
RIDGE_PENALTY = 0.03
# The next three thresholds were chosen on the development sets of benchmarks/phrases.py. The first two
# apply to regression outputs whose targets are 1 for the training terms of a class and 0 for the others.
VOICE_TERM_THRESHOLD = 0.55
UNDETECTED_TERM_THRESHOLD = 0.3
# The adapter abstains below this norm. Predictive variance and agreement among the nearest neighbors were
# worse predictors of errors.
MIN_DIRECTION_NORM = 0.15
_REASONS: tuple[UnsupportedReason, ...] = get_args(UnsupportedReason)
_MAX_INFERRED_COVERAGE = 0.85
_PREDICTION_BATCH_SIZE = 2_048


def create_word_embedder(backend: TextBackend | None) -> CachedTextEmbedder:
    """Return the embedder that produces the adapter's input vectors. None selects the default backend."""
    return CachedTextEmbedder(resolve_backend(backend), WORD_TEMPLATES)


class AdapterOutput(NamedTuple):
    """The adapter's predictions, before any abstention.

    Attributes:
        directions: Predicted directions, of shape (terms, axes).
        norms: The standard deviation among voices along each direction, of shape (terms,). It is on the
            same scale as coverage.
        voice_scores: How far each term lies among supported terms, from about 0 to 1, of shape (terms,).
        reason_scores: The same for the unsupported terms of each reason, of shape (terms, reasons).
    """

    directions: np.ndarray
    norms: np.ndarray
    voice_scores: np.ndarray
    reason_scores: np.ndarray

    def find_unsupported_reason(self, row: int) -> UnsupportedReason | None:
        """Return why the term in `row` is not a voice term, or None if it is one."""
        scores = dict(zip(_REASONS, self.reason_scores[row].tolist(), strict=True))
        undetected_reason = max(UNDETECTED_REASONS, key=scores.__getitem__)
        if scores[undetected_reason] >= UNDETECTED_TERM_THRESHOLD:
            return undetected_reason
        if self.voice_scores[row] < VOICE_TERM_THRESHOLD:
            return max(scores, key=scores.__getitem__)
        return None


class Adapter:
    """Kernel ridge regression from text vectors to directions, fitted in closed form.

    With centered, normalized training vectors X and targets Y, the prediction for x is

        k(x, X) @ inverse(k(X, X) + RIDGE_PENALTY * I) @ Y,  where k(a, b) = exp(KERNEL_GAMMA * (a @ b - 1)).

    Each target direction is scaled so that its norm equals its coverage. A predicted direction has a small
    norm if the neighboring terms disagree or are distant, so the norm serves as the predicted coverage.
    Further target columns indicate whether a term is supported and, if not, its `unsupported_reason`.

    Args:
        text_vectors: Text vectors of the training terms, of shape (terms, embedding_dim).
        term_directions: The direction of each training term.
        covariance: The covariance of the predicted axes among voices, of shape (axes, axes), which
            defines the norm.
    """

    def __init__(
        self, text_vectors: np.ndarray, term_directions: Sequence[TermDirection], covariance: np.ndarray
    ) -> None:
        self._covariance = covariance
        self._mean_vector = torch.from_numpy(text_vectors.mean(axis=0))
        self._training_vectors = self._normalize_vectors(text_vectors)

        directions = np.array([term.direction for term in term_directions])
        coverages = np.array([term.coverage for term in term_directions])
        scaled_directions = directions * (coverages / self._compute_norms(directions))[:, None]
        reason_indicators = [
            [term.unsupported_reason == reason for reason in _REASONS] for term in term_directions
        ]
        targets = np.column_stack([scaled_directions, coverages > 0, reason_indicators]).astype(np.float32)

        kernel = self._compute_kernel(self._training_vectors)
        kernel.diagonal().add_(RIDGE_PENALTY)
        self._dual_coefficients = torch.cholesky_solve(
            torch.from_numpy(targets), torch.linalg.cholesky(kernel)
        )

    def infer_directions(self, text_vectors: np.ndarray) -> list[TermDirection]:
        """Return a direction for each row of `text_vectors`, or an unsupported one on abstention."""
        output = self.predict(text_vectors)
        terms = []
        for row, direction in enumerate(output.directions):
            reason = output.find_unsupported_reason(row)
            if reason is None and output.norms[row] >= MIN_DIRECTION_NORM:
                coverage = min(float(output.norms[row]), _MAX_INFERRED_COVERAGE)
                terms.append(TermDirection(direction, coverage, "inferred"))
            else:
                terms.append(TermDirection.create_unsupported(len(direction), reason))
        return terms

    def predict(self, text_vectors: np.ndarray) -> AdapterOutput:
        """Return the regression outputs for `text_vectors`, of shape (terms, embedding_dim)."""
        coefficients = self._dual_coefficients.T.numpy()
        batches = self._normalize_vectors(text_vectors).split(_PREDICTION_BATCH_SIZE)
        predictions = np.vstack(
            [multiply_transposed(self._compute_kernel(batch).numpy(), coefficients) for batch in batches]
        )
        axis_count = len(self._covariance)
        directions = predictions[:, :axis_count].copy()
        return AdapterOutput(
            directions=directions,
            norms=self._compute_norms(directions),
            voice_scores=predictions[:, axis_count],
            reason_scores=predictions[:, axis_count + 1 :],
        )

    def _compute_norms(self, directions: np.ndarray) -> np.ndarray:
        return np.sqrt(compute_quadratic_form(directions, self._covariance).clip(1e-12))

    def _normalize_vectors(self, text_vectors: np.ndarray) -> torch.Tensor:
        return torch.nn.functional.normalize(torch.from_numpy(text_vectors) - self._mean_vector)

    def _compute_kernel(self, normalized_vectors: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", enabled=False):
            return (normalized_vectors @ self._training_vectors.T).sub_(1).mul_(KERNEL_GAMMA).exp_()

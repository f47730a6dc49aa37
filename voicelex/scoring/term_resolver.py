"""Implementations of `TermResolver`, which maps terms to directions, for the two kinds of head."""

from collections.abc import Sequence
from typing import overload

import numpy as np

from voicelex.errors import VocabularyError
from voicelex.heads.array_ops import multiply_transposed
from voicelex.heads.axes_head import AxesHead
from voicelex.heads.base import Head, compute_quadratic_form
from voicelex.heads.outputs import Axis, CompositeAxis
from voicelex.heads.paper_head import PaperHead
from voicelex.scoring.adapter import Adapter, create_word_embedder
from voicelex.scoring.directions import UNSUPPORTED, DirectionSource, TermDirection, TermResolver
from voicelex.text.backends import TextBackend, is_default_backend, resolve_backend
from voicelex.text.cache import CachedTextEmbedder
from voicelex.text.embedding import append_keyword
from voicelex.text.lexicon import (
    find_undetected_reason,
    get_unsupported_reason,
    load_lexicon,
    load_paraphrases,
)
from voicelex.text.normalization import normalize_phrase

# A lexicon term has the source "measured" if this fraction of its absolute weights is on measured axes.
_MIN_MEASURED_FRACTION = 0.75
_MIN_LEXICON_COVERAGE = 0.2


@overload
def create_term_resolver(head: AxesHead, backend: TextBackend | None) -> AxesTermResolver: ...
@overload
def create_term_resolver(head: Head, backend: TextBackend | None) -> TermResolver: ...
def create_term_resolver(head: Head, backend: TextBackend | None) -> TermResolver:
    """Create the term resolver for `head`. `backend=None` selects the default text backend."""
    if isinstance(head, AxesHead):
        return AxesTermResolver(head.axis_records, head.axis_covariances, backend, head.composite_axes)
    if isinstance(head, PaperHead):
        backend = resolve_backend(backend)
        resolver = PaperTermResolver(head, backend)
        # The rated words need no backend, so the default one is validated only when it is used.
        if not is_default_backend(backend):
            resolver.validate_backend()
        return resolver
    raise TypeError(f"head is a {type(head).__name__}; expected an AxesHead or a PaperHead.")


class AxesTermResolver:
    """Resolves a term to weights on named axes: by axis name, from the lexicon, or with the adapter.

    Args:
        axes: The head's axes.
        covariances: Shape (3, axes, axes): the covariance of the predictions, their cross-covariance with
            the ground truth, and the covariance of the ground truth.
        backend: The text backend for out-of-vocabulary terms, or None for the default.
        composite_axes: The head's composite axes. Those that need an axis outside `axes` are ignored.
    """

    def __init__(
        self,
        axes: Sequence[Axis],
        covariances: np.ndarray,
        backend: TextBackend | None,
        composite_axes: Sequence[CompositeAxis] = (),
    ) -> None:
        self._axes = axes
        self._prediction_covariance = covariances[0]
        self._cross_covariance = covariances[1]
        self._target_covariance = covariances[2]
        self._measured_mask = np.array([axis.basis == "measured" for axis in axes])
        self._recording_mask = np.array([axis.level == "recording" for axis in axes])

        # In reverse order, so that a rated word overrides a later measured axis of the same name.
        self._axis_directions = {
            normalize_phrase(axis.name): self._create_axis_direction(column)
            for column, axis in reversed(list(enumerate(axes)))
            if not axis.is_added
        }
        axis_names = [axis.name for axis in axes]
        for composite in composite_axes:
            if composite.weights.keys() <= set(axis_names):
                direction = np.array([composite.weights.get(name, 0) for name in axis_names], np.float32)
                self._axis_directions[normalize_phrase(composite.name)] = TermDirection(
                    direction, composite.coverage, "learned", validation=composite.validation
                )
        self._lexicon_directions: dict[str, TermDirection] = {}  # filled on demand
        self._added_columns: dict[str, int] = {}
        for column, axis in enumerate(axes):
            if axis.is_added:
                self._added_columns[normalize_phrase(axis.name)] = column
                self._added_columns[normalize_phrase(axis.word or axis.name)] = column

        self._embedder = create_word_embedder(backend)
        self._adapter: Adapter | None = None
        self._adapter_generation = 0  # the embedder's `model_generation` when the adapter was fitted

    def contains_term(self, term: str) -> bool:
        """Return whether `term` is an axis or is in the lexicon."""
        return term in self._axis_directions or term in self._added_columns or term in load_lexicon()

    def get_direction(self, term: str) -> TermDirection:
        """Return the direction of `term`. An axis that training added takes precedence over the lexicon."""
        if term in self._added_columns:
            return self._create_axis_direction(self._added_columns[term])
        return self._get_base_direction(term)

    def infer_directions(self, terms: Sequence[str]) -> list[TermDirection]:
        """Predict directions with the adapter, which is fitted on first use and if the text model changes."""
        text_vectors = self._embedder(terms)
        if self._adapter is None or self._adapter_generation != self._embedder.model_generation:
            training_words = self.get_adapter_training_words()
            # One call embeds both lists, so that all vectors come from the same model.
            all_vectors = self._embedder([*training_words, *terms])
            training_vectors, text_vectors = np.split(all_vectors, [len(training_words)])
            training_directions = [self.get_training_direction(word) for word in training_words]
            self._adapter = Adapter(training_vectors, training_directions, self._prediction_covariance)
            self._adapter_generation = self._embedder.model_generation

        directions = []
        for term, inferred in zip(terms, self._adapter.infer_directions(text_vectors), strict=True):
            if reason := find_undetected_reason(term):
                directions.append(TermDirection.create_unsupported(len(self._axes), reason))
            else:
                directions.append(self._restrict_to_one_level(inferred))
        return directions

    def compute_std(self, direction: np.ndarray) -> float:
        """Return the standard deviation of the ground truth along `direction`, of shape (axes,)."""
        variance = np.einsum("i,ij,j", direction, self._target_covariance, direction)
        return float(variance.clip(1e-12) ** 0.5)

    def compute_reliabilities(self, directions: np.ndarray) -> np.ndarray:
        """Return cov(prediction, target) / sqrt(var(prediction) * var(target)) along each direction.

        `directions` has shape (terms, axes). The result has shape (terms,) and is clipped to [0, 1].
        """
        prediction_variances = compute_quadratic_form(directions, self._prediction_covariance)
        covariances = compute_quadratic_form(directions, self._cross_covariance)
        target_variances = compute_quadratic_form(directions, self._target_covariance)
        return (covariances / np.sqrt((prediction_variances * target_variances).clip(1e-18))).clip(0, 1)

    def get_adapter_training_words(self) -> list[str]:
        """Return the texts on which the adapter is fitted: the lexicon, the base axes and paraphrases."""
        terms = dict.fromkeys([*load_lexicon(), *self._axis_directions])
        paraphrases = [phrase for phrase, term in load_paraphrases().items() if term in terms]
        return list(dict.fromkeys([*terms, *paraphrases]))

    def get_training_direction(self, word: str) -> TermDirection:
        """Return the adapter's target for one of its training words."""
        is_term = word in self._axis_directions or word in load_lexicon()
        return self._get_base_direction(word if is_term else load_paraphrases()[word])

    def _restrict_to_one_level(self, term: TermDirection) -> TermDirection:
        """Keep either the voice axes or the recording axes, whichever has the larger standard deviation.

        Otherwise, background noise would change the score of an inferred voice term.
        """
        voice_direction = term.direction * ~self._recording_mask
        recording_direction = term.direction * self._recording_mask
        return term._replace(direction=max(voice_direction, recording_direction, key=self.compute_std))

    def _create_axis_direction(self, column: int) -> TermDirection:
        axis = self._axes[column]
        direction = np.zeros(len(self._axes), dtype=np.float32)
        direction[column] = 1
        return TermDirection(direction, coverage=1.0, source=axis.basis, validation=axis.validation)

    def _get_base_direction(self, term: str) -> TermDirection:
        """Return the direction of a base axis, a composite axis or a lexicon term, but no added axis."""
        if term in self._axis_directions:
            return self._axis_directions[term]
        if term not in self._lexicon_directions:
            self._lexicon_directions[term] = self._compute_lexicon_direction(term)
        return self._lexicon_directions[term]

    def _compute_lexicon_direction(self, term: str) -> TermDirection:
        entry = load_lexicon()[term]
        while entry.fallback and not entry.weights.keys() <= self._axis_directions.keys():
            entry = entry.fallback
        components = [
            (self._axis_directions[axis_name], weight)
            for axis_name, weight in entry.weights.items()
            if axis_name in self._axis_directions
        ]

        # A head that was trained on other words has only some of the entry's axes, which reduces coverage.
        entry_magnitude = sum(map(abs, entry.weights.values())) or 1
        available_magnitude = sum(abs(weight) for _, weight in components)
        if entry.coverage * available_magnitude / entry_magnitude < _MIN_LEXICON_COVERAGE - 1e-6:
            return TermDirection.create_unsupported(len(self._axes), entry.unsupported_reason)
        covered_magnitude = sum(abs(weight) * component.coverage for component, weight in components)
        coverage = entry.coverage * covered_magnitude / entry_magnitude

        direction = np.sum([weight * component.direction for component, weight in components], axis=0)
        magnitudes = np.abs(direction)
        is_measured = magnitudes[self._measured_mask].sum() >= _MIN_MEASURED_FRACTION * magnitudes.sum()
        source: DirectionSource = "measured" if is_measured else "lexicon"
        # Only an exact synonym of an axis, such as "high-pitched", inherits the axis's validation.
        is_synonym = entry.coverage == 1 and len(entry.weights) == 1
        validation = components[0][0].validation if is_synonym else None
        return TermDirection(direction, coverage=min(coverage, 1.0), source=source, validation=validation)


class PaperTermResolver:
    """Resolves a term to its text vector, for the paper's head.

    Only the rated words have a measured reliability.
    """

    def __init__(self, head: PaperHead, backend: TextBackend) -> None:
        self._head = head
        self._backend = backend
        self._embedder = CachedTextEmbedder(backend)
        self._word_indices = {normalize_phrase(word): index for index, word in enumerate(head.words)}

    def validate_backend(self) -> None:
        """Raise `VocabularyError` unless the backend is the one with which the head was trained."""
        if self._backend.name != self._head.backend_name:
            raise VocabularyError(
                f"this head was trained with the text backend {self._head.backend_name!r}, not "
                f"{self._backend.name!r}. Pass that one as text_backend=, or train a head for this one."
            )

    def contains_term(self, term: str) -> bool:
        """Return whether `term` is one of the head's rated words."""
        return term in self._word_indices

    def get_direction(self, term: str) -> TermDirection:
        """Return the text vector that the head stores for a rated word."""
        index = self._word_indices[term]
        text_vector = self._head.word_vectors[index]
        return TermDirection(
            text_vector, coverage=1.0, source="rated", validation=self._head.validations[index]
        )

    def infer_directions(self, terms: Sequence[str]) -> list[TermDirection]:
        """Embed `terms` with the head's keyword. The lexicon determines which are unsupported."""
        self.validate_backend()
        text_vectors = self._embedder([append_keyword(term, self._head.keyword) for term in terms])
        directions = []
        for term, text_vector in zip(terms, text_vectors, strict=True):
            if reason := get_unsupported_reason(term) or find_undetected_reason(term):
                directions.append(TermDirection(text_vector, 0.0, UNSUPPORTED, unsupported_reason=reason))
            else:
                directions.append(TermDirection(text_vector, coverage=1.0, source="inferred"))
        return directions

    def compute_std(self, direction: np.ndarray) -> float:
        """Return the standard deviation of the predictions along `direction`, of shape (embedding_dim,)."""
        return float(self._head.compute_prediction_stds(direction[None].astype(np.float32))[0])

    def compute_reliabilities(self, directions: np.ndarray) -> np.ndarray:
        """Return the reliability of the nearest rated word, times its cosine similarity to the direction.

        Cosines are computed after subtracting the mean vector of the rated words. `directions` has shape
        (terms, embedding_dim), and the result has shape (terms,).
        """
        mean_vector = self._head.word_vectors.mean(axis=0)
        # Negated directions are flipped back, since a negated word is as reliable as the word.
        signs = np.sign(multiply_transposed(directions, mean_vector[None]))
        centered_directions = _normalize_rows(_normalize_rows(directions * signs) - mean_vector)
        centered_words = _normalize_rows(self._head.word_vectors - mean_vector)
        similarities = multiply_transposed(centered_directions, centered_words)
        nearest_indices = similarities.argmax(axis=1)
        return similarities.max(axis=1).clip(0, 1) * self._head.word_reliabilities[nearest_indices]


def _normalize_rows(matrix: np.ndarray) -> np.ndarray:
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True).clip(1e-12)

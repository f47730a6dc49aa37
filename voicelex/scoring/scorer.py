"""The scorer, which compiles words and phrases into score tables for one head."""

import difflib
import math
import numbers
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from voicelex.errors import VocabularyError
from voicelex.heads.base import Head
from voicelex.heads.outputs import ValidationResult
from voicelex.scoring.calibration import ReferenceGroup, Scale, ScoreTable, select_reference_group
from voicelex.scoring.class_layout import ClassLayout
from voicelex.scoring.coverage import compute_coverage, find_ignored_texts
from voicelex.scoring.directions import UNSUPPORTED, DirectionSource, TermDirection, combine_directions
from voicelex.scoring.idioms import merge_idiom
from voicelex.scoring.term_resolver import create_term_resolver
from voicelex.text.backends import ModelUnavailableError, TextBackend, resolve_backend
from voicelex.text.lexicon import UNSUPPORTED_REASON_DESCRIPTIONS, load_lexicon
from voicelex.text.normalization import normalize_phrase, validate_word_list
from voicelex.text.parser.clauses import Clause, ParseResult
from voicelex.text.parser.parse import parse_prompt
from voicelex.text.parser.spelling import find_base_term

# The ratio of measured to expected correlation, for labels that the model was not trained on.
# benchmarks/estimates.py measured it for the encoder of 0.1.0, which was not trained on those traits either.
ESTIMATE_SHRINKAGE = 0.83

_VOCABULARY_CACHE_SIZE = 16
_RESULT_CACHE_SIZE = 256
_MIN_PREDICTION_STD = 1e-7


@dataclass(frozen=True)
class Vocabulary:
    """A list of words or phrases, compiled for scoring against one reference group.

    Attributes:
        words: The words as they were given, without duplicates, as an object array of shape (words,).
        directions: Shape (words, axes).
        scales: Whether each word scores as a rank or as a probability.
        sources: Where each direction comes from.
        reliabilities: The expected correlation with the ground truth among the reference voices, of shape
            (words,).
        validations: The measured correlation of each word, or None if it has none.
        table: The lookup table from voice vectors to scores.
        unsupported_reasons: Why each unsupported word has no score, or None if no reason is known.
        ignored: The ignored parts of each phrase. They are empty for a phrase that is unsupported.
        coverages: The fraction of each phrase's demands that its score evaluates.
        corrections: A mapping from each misspelled word to its correction.
        notes: For each phrase, how its classes were interpreted, or why they are not scored.
    """

    words: np.ndarray
    directions: np.ndarray
    scales: tuple[Scale, ...]
    sources: tuple[DirectionSource, ...]
    reliabilities: np.ndarray
    validations: tuple[ValidationResult | None, ...]
    table: ScoreTable
    unsupported_reasons: tuple[str | None, ...]
    ignored: tuple[tuple[str, ...], ...]
    coverages: tuple[float, ...]
    corrections: dict[str, str]
    notes: tuple[tuple[str, ...], ...]

    @cached_property
    def reported_reliabilities(self) -> dict[str, float]:
        """The measured correlation of each word, or an estimate if it has none."""
        estimates = (ESTIMATE_SHRINKAGE * self.reliabilities).tolist()
        return {
            word: validation.correlation if validation else estimate
            for word, validation, estimate in zip(self.words, self.validations, estimates, strict=True)
        }

    def rank_scores(self, scores: np.ndarray) -> dict[str, float]:
        """Convert `scores`, of shape (words,), to `{word: score}` in descending order of score."""
        order = np.argsort(-scores)
        return dict(zip(self.words[order].tolist(), scores[order].tolist(), strict=True))


type VocabularyPostprocessor = Callable[[Scorer, Vocabulary, Sequence[ParseResult]], Vocabulary]


class Scorer:
    """Resolves phrases to directions in a head's vector space, and compiles them into vocabularies.

    Several threads can share a scorer. Its caches are replaced and never modified in place, so reading
    them needs no lock.

    Args:
        head: The head whose vectors are scored.
        fingerprint: The fingerprint of the model that contains `head`.
        backend: The text backend for out-of-vocabulary terms: an object, the name of a
            sentence-transformers model, or None for the default.
        definitions: User-defined directions, by normalized term. They override all other directions.
        device: The device of the text model, unless `backend` is an object.
        classes: The categorical outputs that prompts can request. The default is all those of `head`.
    """

    def __init__(
        self,
        head: Head,
        fingerprint: str,
        backend: TextBackend | str | None,
        definitions: Mapping[str, TermDirection],
        device: str | None = None,
        classes: ClassLayout | None = None,
    ) -> None:
        self.head = head
        self.classes = classes or ClassLayout(head.categorical_outputs)
        self.fingerprint = fingerprint
        self.backend = resolve_backend(backend, device=device)
        self.resolver = create_term_resolver(head, self.backend)
        self.definitions = dict(definitions)
        self._device = device
        self._requested_backend = None if backend is None else self.backend
        self._backend_lock = threading.Lock()  # tokenizers are not thread-safe
        self._vocabulary_cache: dict[Hashable, Vocabulary] = {}
        self._result_cache: dict[Hashable, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = (self.head, self.fingerprint, self._requested_backend, self.definitions, self._device)
        return type(self), (*arguments, self.classes)

    def copy_with_head(
        self,
        head: Head,
        fingerprint: str,
        definitions: Mapping[str, TermDirection],
        classes: ClassLayout | None = None,
    ) -> Scorer:
        """Return a scorer for another head, or for other classes, that uses the same text backend."""
        return Scorer(head, fingerprint, self._requested_backend, definitions, self._device, classes)

    def get_vocabulary(
        self,
        vocab: Iterable[str] | None,
        reference: str | ReferenceGroup = "all",
        *,
        postprocess: VocabularyPostprocessor | None = None,
    ) -> Vocabulary:
        """Compile `vocab`, or the head's rated words if it is None, so that every word scores as a rank.

        `postprocess` receives that vocabulary and each word's parse result, and returns its replacement.
        The result is cached if `reference` is the name of a group: "all", "female" or "male".
        """
        words = self.head.words if vocab is None else validate_word_list(vocab)
        if not isinstance(reference, str):
            return self._compile_vocabulary(words, reference, postprocess)

        key = (words, reference, postprocess)
        try:
            vocabulary = self._vocabulary_cache.get(key)
        except TypeError:  # an element is not hashable
            raise VocabularyError(f"vocab must be a flat list of strings, got {words!r:.60}.") from None
        if vocabulary is None:
            group = select_reference_group(reference, self.head.reference, self.head.sexes)
            vocabulary = self._compile_vocabulary(words, group, postprocess)
            entries = [*self._vocabulary_cache.items(), (key, vocabulary)]
            self._vocabulary_cache = dict(entries[-_VOCABULARY_CACHE_SIZE:])
        return vocabulary

    def get_or_compute[Result](self, key: Hashable, factory: Callable[[], Result]) -> Result:
        """Return the cached result for `key`, or call `factory` and cache its result.

        The cache is cleared when it is full and when a word is defined.
        """
        cache = self._result_cache
        if key in cache:
            return cache[key]
        result = factory()
        retained = cache if len(cache) < _RESULT_CACHE_SIZE else {}
        self._result_cache = {**retained, key: result}
        return result

    def parse_phrase(self, phrase: str) -> ParseResult:
        """Parse `phrase` with the terms of the lexicon, the head and the user's definitions."""
        lookup = partial(find_base_term, is_known=self._is_known_term)
        # The default text model supports only English. Another may be multilingual, so it receives the
        # words without spelling correction.
        english_only = self._requested_backend is None
        custom_terms = self.get_or_compute(("custom_terms",), self._collect_custom_terms)
        return parse_prompt(
            phrase,
            lookup,
            english_only=english_only,
            custom_terms=custom_terms,
            class_names=self.classes.class_names,
        )

    def resolve_clause_terms(self, clauses: Sequence[Clause]) -> list[TermDirection]:
        """Return the direction of each clause's term, without the clause's sign, degree or negation."""
        unique_terms = dict.fromkeys(clause.term for clause in clauses if clause.term)
        unknown_terms = [
            term
            for term in unique_terms
            if term not in self.definitions and not self.resolver.contains_term(term)
        ]
        inferred = dict(zip(unknown_terms, self._infer_directions(unknown_terms), strict=True))

        directions = []
        for clause in clauses:
            if not clause.term:
                directions.append(TermDirection.create_unsupported(len(self.head.axes)))
            elif clause.term in inferred:
                directions.append(inferred[clause.term])
            elif clause.term in self.definitions:
                directions.append(self.definitions[clause.term])
            else:
                directions.append(self.resolver.get_direction(clause.term))
        return directions

    def resolve_phrases(self, phrases: Iterable[str]) -> list[TermDirection]:
        """Return one direction for each phrase: the weighted sum of the directions of its clauses."""
        parse_results = [self._parse_vocabulary_item(phrase) for phrase in phrases]
        return [self._combine_clauses(terms) for terms in self._resolve_clauses(parse_results)]

    def define_word(self, word: str, weights: Mapping[str, float]) -> None:
        """Define `word` as a weighted sum of other words or axes, replacing any previous direction.

        Raises:
            VocabularyError: If the weights are not finite, are all zero or cancel, or if one of their
                words is unsupported.
        """
        term = normalize_phrase(word)
        values = list(weights.values()) if isinstance(weights, Mapping) else []
        are_finite = all(isinstance(value, numbers.Real) and math.isfinite(value) for value in values)
        if not are_finite or not any(values):
            raise VocabularyError(
                f"define({word!r}): weights is {weights!r:.80}; expected words or axes with finite weights, "
                "not all zero, such as {'deep': 1, 'smooth': 0.5}."
            )

        components = self.resolve_phrases(weights)
        for phrase, component in zip(weights, components, strict=True):
            if not component.is_supported:
                raise VocabularyError(
                    f"define({word!r}): weights contains {phrase!r}, which this model cannot score. "
                    "Remove it from weights."
                )
        weighted_terms = list(zip(components, values, strict=True))
        combined = combine_directions(weighted_terms, self.resolver, len(self.head.axes))
        if not combined.is_supported:
            raise VocabularyError(
                f"define({word!r}): the weights {weights!r:.80} cancel out. Change or remove one of them."
            )

        definition = combined._replace(source="defined", degree=0, validation=None)
        self.definitions = {**self.definitions, term: definition}
        self._vocabulary_cache = {}
        self._result_cache = {}

    def _parse_vocabulary_item(self, phrase: str) -> ParseResult:
        custom_terms = self.get_or_compute(("custom_terms",), self._collect_custom_terms)
        return merge_idiom(self.parse_phrase(phrase), custom_terms)

    def _collect_custom_terms(self) -> set[str]:
        """Return the terms that the user defined and the words that the head was trained on."""
        return {*self.definitions, *map(normalize_phrase, self.head.words)}

    def _is_known_term(self, term: str) -> bool:
        return term in self.definitions or self.resolver.contains_term(term) or term in load_lexicon()

    def _infer_directions(self, terms: list[str]) -> list[TermDirection]:
        if not terms:
            return []
        try:
            with self._backend_lock:
                return self.resolver.infer_directions(terms)
        except ModelUnavailableError as error:
            suggestions = ", ".join(self._find_similar_spellings(terms[0]))
            raise ModelUnavailableError(
                f"{terms[0]!r} is not in the lexicon, and {error} "
                f"The nearest lexicon words by spelling are: {suggestions}."
            ) from error

    def _find_similar_spellings(self, term: str) -> list[str]:
        """Return the five terms that are spelled most like `term` and need no text backend."""
        candidates = [word for word, entry in load_lexicon().items() if entry.coverage]
        candidates += [normalize_phrase(word) for word in self.head.words]
        candidates = [word for word in candidates if self.resolver.contains_term(word)]
        return difflib.get_close_matches(term, candidates, n=5, cutoff=0)

    def _resolve_clauses(self, parse_results: Sequence[ParseResult]) -> list[dict[Clause, TermDirection]]:
        """Return, for each phrase, the direction of each clause's term."""
        # One call resolves the clauses of all phrases, so that unknown terms are embedded in one batch.
        all_clauses = [clause for result in parse_results for clause in result.clauses]
        directions = iter(self.resolve_clause_terms(all_clauses))
        return [{clause: next(directions) for clause in result.clauses} for result in parse_results]

    def _combine_clauses(self, terms_by_clause: Mapping[Clause, TermDirection]) -> TermDirection:
        weighted_terms = []
        for clause, term in terms_by_clause.items():
            # "Not very deep" is the complement of "very deep", so negation also reverses the degree.
            degree = -clause.degree if clause.negated else clause.degree
            weighted_terms.append((term._replace(degree=degree), clause.weight))
        return combine_directions(weighted_terms, self.resolver, len(self.head.axes))

    def _compile_vocabulary(
        self, words: tuple[str, ...], reference: ReferenceGroup, postprocess: VocabularyPostprocessor | None
    ) -> Vocabulary:
        if all(isinstance(word, str) for word in words):  # otherwise the parser raises the error
            words = tuple(dict.fromkeys(words))
        parse_results = [self._parse_vocabulary_item(word) for word in words]
        clause_terms = self._resolve_clauses(parse_results)
        terms = [self._combine_clauses(terms_by_clause) for terms_by_clause in clause_terms]

        directions = np.array([term.direction for term in terms], dtype=np.float32)
        degrees = np.array([term.degree for term in terms], dtype=np.float32)
        reliabilities = self.resolver.compute_reliabilities(directions) * [term.coverage for term in terms]
        prediction_stds = self.head.compute_prediction_stds(directions)
        table = ScoreTable.from_directions(
            directions / prediction_stds[:, None], self.head.reference_mean, reliabilities, degrees, reference
        )

        sources: list[DirectionSource] = []
        validations: list[ValidationResult | None] = []
        ignored = []
        coverages = []
        corrections: dict[str, str] = {}
        for index, (result, term) in enumerate(zip(parse_results, terms, strict=True)):
            corrections.update(result.corrections)
            # A word whose prediction is constant, such as pace without audio, cannot be scored.
            if term.is_supported and prediction_stds[index] > _MIN_PREDICTION_STD:
                sources.append(term.source)
                validations.append(term.validation)
                supported_clauses = _select_ranked_clauses(clause_terms[index])
                ignored.append(find_ignored_texts(result, supported_clauses))
                coverages.append(compute_coverage(result, supported_clauses))
            else:
                sources.append(UNSUPPORTED)
                validations.append(None)
                ignored.append(())
                coverages.append(0.0)

        vocabulary = Vocabulary(
            words=np.array(words, dtype=object),
            directions=directions,
            scales=tuple("rank" for _ in words),
            sources=tuple(sources),
            reliabilities=reliabilities,
            validations=tuple(validations),
            table=table,
            unsupported_reasons=tuple(
                map(_describe_unsupported_reason, parse_results, clause_terms, strict=True)
            ),
            ignored=tuple(ignored),
            coverages=tuple(coverages),
            corrections=corrections,
            notes=tuple(tuple(result.notes) for result in parse_results),
        )
        return postprocess(self, vocabulary, parse_results) if postprocess else vocabulary


def _describe_unsupported_reason(
    parsed: ParseResult, terms_by_clause: Mapping[Clause, TermDirection]
) -> str | None:
    """Return the parser's note or the reason of the first term that has one, as a clause for a message."""
    if parsed.notes:
        return parsed.notes[0]
    for term in terms_by_clause.values():
        if term.unsupported_reason:
            return UNSUPPORTED_REASON_DESCRIPTIONS[term.unsupported_reason]
    return None


def _select_ranked_clauses(terms_by_clause: Mapping[Clause, TermDirection]) -> list[Clause]:
    """Return the clauses that a rank accounts for.

    A clause without a term, such as the sex of "a wizard", is part of the term that has the same span.
    """
    spans = {clause.span for clause, term in terms_by_clause.items() if term.is_supported}
    return [clause for clause in terms_by_clause if clause.span in spans]

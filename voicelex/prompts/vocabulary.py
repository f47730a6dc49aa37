"""The two scales of `describe`: a probability for a categorical term, and a rank for a gradable one.

The scorer compiles every word to a rank. This module replaces the rank of each word that has a categorical
constraint, so a new kind of categorical constraint needs no change in the code that consumes scores.
"""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from voicelex.heads.array_ops import Array, get_array_namespace
from voicelex.heads.base import Head, compute_sex_balanced_weights
from voicelex.heads.outputs import ValidationResult
from voicelex.prompts.builder import CHILDHOOD_END_YEARS
from voicelex.prompts.constraints import ConstraintBatch
from voicelex.prompts.detectors import SHOUTING_TERMS, is_detected_state
from voicelex.prompts.query import Query, build_query
from voicelex.scoring.calibration import ReferenceGroup, ScoreTable
from voicelex.scoring.coverage import is_implied_adulthood
from voicelex.scoring.directions import UNSUPPORTED, DirectionSource
from voicelex.scoring.scorer import Scorer, Vocabulary
from voicelex.text.normalization import normalize_phrase
from voicelex.text.parser.clauses import Clause, ParseResult

# A prompt reads these adjectives as age ranges, but they are as gradable as the rated word "old".
_GRADABLE_AGE_TERMS = ("older", "younger", "elderly", "geriatric", "ancient")
_TEEN_OR_ADULT_BOUNDS = ("age", CHILDHOOD_END_YEARS, math.inf)
_NUMERIC_AGE_PATTERN = re.compile(r"\d|year|yr")
# The reference voices cannot estimate the reliability of a word that is true of fewer of them than this.
_MIN_REFERENCE_PREVALENCE = 0.03


@dataclass(frozen=True)
class MixedScoreTable(ScoreTable):
    """A `ScoreTable` in which some words score as probabilities, which the clip's duration does not shrink.

    Such a word's score is the product of its clauses' probabilities, each raised to its exponent.

    Attributes:
        constraints: The clauses of all those words.
        query_indices: Shape (words,). Each word's row in the next two arrays, or -1 if it scores as a rank.
        clause_indices: Shape (queries, most clauses in a query). The index of each clause in `constraints`.
        clause_exponents: The exponent of each clause, of the same shape. It is 0 for padding.
    """

    constraints: ConstraintBatch
    query_indices: Array
    clause_indices: Array
    clause_exponents: Array

    @property
    def signature(self) -> np.ndarray:
        """A coarse summary of the probability curves, which changes if the meaning of a word does."""
        sums = self._sum_clauses(self.constraints.probability_curves[:, ::16].T)
        return np.where(self.query_indices >= 0, sums, 0).T.round(2)

    def compute_scores(
        self, vectors: Array, speech_seconds: Array, class_probabilities: Array = None
    ) -> Array:
        """Score voices on every word, each on its own scale. The arguments are those of `ScoreTable`."""
        xp = get_array_namespace(vectors)
        log_probabilities = xp.log(self.constraints.compute_probabilities(vectors, class_probabilities))
        probabilities = xp.exp(self._sum_clauses(log_probabilities))
        ranks = super().compute_scores(vectors, speech_seconds)
        return xp.where(self.query_indices >= 0, probabilities, ranks)

    def _sum_clauses(self, clause_values: Array) -> Array:
        """Map (rows, constraints) to (rows, words) sums, weighted by exponent. A rank's sum is arbitrary."""
        query_sums = (clause_values[:, self.clause_indices] * self.clause_exponents).sum(2)
        return query_sums[:, self.query_indices]


def get_scaled_vocabulary(
    scorer: Scorer, vocab: Iterable[str] | None, reference: str | ReferenceGroup = "all"
) -> Vocabulary:
    """Compile `vocab` as `Scorer.get_vocabulary` does, with each word on its own scale.

    `reference` affects only the ranks. The head's rated words, which `vocab=None` selects, are all ranks.
    """
    if vocab is None:
        return scorer.get_vocabulary(None, reference)
    return scorer.get_vocabulary(vocab, reference, postprocess=_add_probabilities)


def _add_probabilities(
    scorer: Scorer, vocabulary: Vocabulary, parse_results: Sequence[ParseResult]
) -> Vocabulary:
    """Return `vocabulary` with probabilities in place of the ranks of its categorical words."""
    gradable_terms = {*map(normalize_phrase, scorer.head.words), *scorer.definitions, *_GRADABLE_AGE_TERMS}
    queries = {}
    for index, parsed in enumerate(parse_results):
        if query := _try_build_categorical_query(scorer, parsed, gradable_terms):
            queries[index] = query
    if not queries:
        return vocabulary

    scales = list(vocabulary.scales)
    sources = list(vocabulary.sources)
    validations = list(vocabulary.validations)
    ignored = list(vocabulary.ignored)
    coverages = list(vocabulary.coverages)
    directions = vocabulary.directions.copy()
    reliabilities = vocabulary.reliabilities.copy()
    for index, query in queries.items():
        scales[index] = "probability"
        ignored[index] = query.ignored
        coverages[index] = query.coverage
        has_rank = sources[index] != UNSUPPORTED  # "120 Hz" and "medium-pitched" have none
        if not has_rank:
            directions[index] = query.constraints.directions.sum(axis=0)
        if not has_rank or all(query.is_categorical.values()):
            sources[index] = _select_source(scorer, query)
        if not has_rank or any(clause.absolute for clause in query.clauses):
            # The rank's reliability is that of the nearest word: "young", for "in her 20s".
            validations[index] = _find_validation(scorer, query)
            reliabilities[index] = _estimate_reliability(scorer, query) or reliabilities[index]
    return replace(
        vocabulary,
        scales=tuple(scales),
        sources=tuple(sources),
        validations=tuple(validations),
        ignored=tuple(ignored),
        coverages=tuple(coverages),
        directions=directions,
        reliabilities=reliabilities,
        table=_create_mixed_table(vocabulary.table, queries),
    )


def _select_source(scorer: Scorer, query: Query) -> DirectionSource:
    """Return "measured" for a categorical query, unless it requests the midpoint of another kind of term."""
    midpoint_clauses = [clause for clause in query.is_categorical if clause.is_midpoint]
    terms = scorer.resolve_clause_terms(midpoint_clauses)
    return next((term.source for term in terms if term.source != "measured"), "measured")


def _try_build_categorical_query(
    scorer: Scorer, parsed: ParseResult, gradable_terms: set[str]
) -> Query | None:
    """Return the query of a phrase that scores as a probability, or None if it scores as a rank."""
    candidates = [
        clause
        for clause in parsed.clauses
        if _may_be_categorical(scorer, clause) and not _is_gradable_word(parsed, clause, gradable_terms)
    ]
    if not candidates or normalize_phrase(parsed.phrase) in gradable_terms:
        return None
    query = build_query(scorer, parsed)
    if query is None:
        return None
    supported = [clause for clause in candidates if query.is_categorical.get(clause)]
    # Without ages, a model would give "girl" the probability of "female".
    has_unsupported_age = any(
        clause.kind == "age" and clause not in supported and not is_implied_adulthood(clause)
        for clause in candidates
    )
    if not supported or has_unsupported_age:
        return None
    if _is_single_term(query) and any(map(is_implied_adulthood, supported)):
        return build_query(scorer, _extend_adulthood_to_teens(parsed))
    return query


def _extend_adulthood_to_teens(parsed: ParseResult) -> ParseResult:
    """Make "a woman" or "a man" exclude only children, since a teenager's voice can be an adult's."""
    clauses = [
        clause._replace(bounds=_TEEN_OR_ADULT_BOUNDS) if is_implied_adulthood(clause) else clause
        for clause in parsed.clauses
    ]
    return parsed._replace(clauses=clauses)


def _may_be_categorical(scorer: Scorer, clause: Clause) -> bool:
    """Return whether `clause` states a sex, a range, a class, a midpoint or a detected state."""
    if clause.sex:
        # A character only suggests a sex, and "a wizard" must have the same scale as "wizard".
        return bool(clause.term) or not clause.implied
    if clause.is_absolute or clause.is_midpoint or clause.term in SHOUTING_TERMS:
        return True
    if clause.is_out_of_vocabulary:
        return False
    (term,) = scorer.resolve_clause_terms([clause])
    return is_detected_state(term, scorer.head.axes)


def _is_gradable_word(parsed: ParseResult, clause: Clause, gradable_terms: set[str]) -> bool:
    """Return whether `clause` is written as one of `gradable_terms`: "very old", but not "70 years old"."""
    if clause.term is None or clause.is_midpoint or clause.term not in gradable_terms:
        return False
    text = normalize_phrase(parsed.phrase[clause.start : clause.end])
    return text.endswith(clause.term) and not _NUMERIC_AGE_PATTERN.search(text)


def _is_single_term(query: Query) -> bool:
    """Return whether `query` is one categorical term, which may imply a second clause, as "girl" does."""
    stated_count = sum(not clause.implied for clause in query.is_categorical)
    return stated_count <= 1 and all(query.is_categorical.values())


def _create_mixed_table(rank_table: ScoreTable, queries: dict[int, Query]) -> MixedScoreTable:
    """Combine `rank_table` with `queries`, whose keys are word indices."""
    constraints = ConstraintBatch.concatenate([query.constraints for query in queries.values()])
    query_indices = np.full(len(rank_table.offsets), -1)
    query_indices[list(queries)] = np.arange(len(queries))
    clause_counts = np.array([len(query.clauses) for query in queries.values()])
    is_clause = np.arange(clause_counts.max()) < clause_counts[:, None]
    # `constraints` has the clauses in row-major order. Padding repeats the index of its row's last clause.
    clause_indices = is_clause.cumsum().reshape(is_clause.shape) - 1
    # A term is true only if all its clauses hold. A longer phrase gets the geometric mean of `match`.
    exponents = np.where(list(map(_is_single_term, queries.values())), 1, 1 / clause_counts)
    return MixedScoreTable(
        **vars(rank_table),
        constraints=constraints,
        query_indices=query_indices,
        clause_indices=clause_indices,
        clause_exponents=(is_clause * exponents[:, None]).astype(np.float32),
    )


def _find_validation(scorer: Scorer, query: Query) -> ValidationResult | None:
    """Return the measured reliability of a query that requests one sex or exactly one class."""
    clauses = [clause for clause in query.is_categorical if not _is_adulthood(clause)]
    if len(clauses) != 1:
        return None
    (clause,) = clauses
    if clause.category and clause.category.is_exact:
        return scorer.classes.compute_validation(clause.category.classes)
    return _validate_sex(scorer.head, query) if clause.sex else None


def _is_adulthood(clause: Clause) -> bool:
    return is_implied_adulthood(clause) or (clause.implied and clause.bounds == _TEEN_OR_ADULT_BOUNDS)


def _validate_sex(head: Head, query: Query) -> ValidationResult | None:
    """Correlate the query's probability with the sex of the reference voices, which are held out."""
    is_labeled = head.sexes != 0
    if len(set(head.sexes[is_labeled].tolist())) < 2:
        return None
    probabilities = query.constraints.compute_probabilities(head.reference[is_labeled]).prod(axis=1)
    correlation = np.corrcoef(probabilities, head.sexes[is_labeled])[0, 1]
    return ValidationResult(abs(float(correlation)), "the speakers' stated sex")


def _estimate_reliability(scorer: Scorer, query: Query) -> float | None:
    """Estimate the correlation between the probability p that all clauses hold and the truth, 0 or 1.

    If p is calibrated, the correlation is std(p) / sqrt(mean(p) * (1 - mean(p))) over the reference voices.
    The result is None if the query is true of nearly none of them, or of nearly all. The reference voices
    have no class probabilities, so a query with classes gets the measured reliability of its first class.
    """
    if categories := [clause.category for clause in query.is_categorical if clause.category]:
        validation = scorer.classes.compute_validation(categories[0].classes)
        return validation.correlation if validation else None
    head = scorer.head
    probabilities = query.constraints.compute_probabilities(head.reference).prod(axis=1)
    weights = compute_sex_balanced_weights(head.sexes)
    prevalence = weights @ probabilities
    if not _MIN_REFERENCE_PREVALENCE <= prevalence <= 1 - _MIN_REFERENCE_PREVALENCE:
        return None
    variance = weights @ (probabilities - prevalence) ** 2
    return float(np.sqrt(variance / (prevalence * (1 - prevalence))))

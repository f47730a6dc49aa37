"""Extraction of sex and age clauses, and resolution of the conflicts among them."""

import math
import re
from collections.abc import Sequence

from voicelex.text.parser.clauses import Clause, Span
from voicelex.text.parser.grammar import load_grammar
from voicelex.text.parser.lexemes import Lexeme

_MIN_ADULT_AGE = 18
# An upper bound of this many years or more excludes nobody, so it is removed. The width and the midpoint
# of an open range are computed as if the range ended here.
_MAX_AGE = 100
# (exclusive upper bound in years, term). The term replaces the range when a phrase is scored as a
# vocabulary word, and in a model that has no age axis.
_AGE_TERMS = ((13, "child"), (20, "teenage"), (38, "young"), (58, "middle aged"), (math.inf, "old"))
_RANGE_SEPARATOR = re.compile(r"[\s-]*(?:to|or|through|[-‐-―/])[\s-]*", re.IGNORECASE)


def create_person_clauses(lexeme: Lexeme) -> list[Clause]:
    """Return the sex and age clauses that `lexeme` states or implies.

    At most one of the clauses has the lexeme's term, so that the term is not counted twice.
    """
    grammar = load_grammar()
    if lexeme.word_class == "age":
        low, high = grammar.ages[lexeme.text]
        term = lexeme.term or _get_nearest_age_term(low, high)
        return [Clause(lexeme.start, lexeme.end, "age", term, bounds=("age", low, high))]
    if lexeme.word_class == "person":
        return _create_person_noun_clauses(lexeme)
    if sex := grammar.sexes.get(lexeme.text):
        return [Clause(lexeme.start, lexeme.end, "sex", term=None, sex=sex, implied=True)]
    return []


def create_pronoun_clauses(lexeme: Lexeme) -> list[Clause]:
    """Return a sex clause for each pronoun in `lexeme`, which can be a phrase such as "taking her time"."""
    pronouns = load_grammar().pronouns
    sexes = [pronouns[word] for word in lexeme.text.split() if word in pronouns]
    return [Clause(lexeme.start, lexeme.end, "sex", sex, sex=sex, implied=True) for sex in sexes]


def merge_age_ranges(phrase: str, clauses: Sequence[Clause]) -> list[Clause]:
    """Replace two consecutive ages that form a range, as in "young to middle-aged", with their union."""
    merged: list[Clause] = []
    for clause in clauses:
        previous = merged[-1] if merged else None
        if (
            previous
            and _is_age_range(previous)
            and _is_age_range(clause)
            and _RANGE_SEPARATOR.fullmatch(phrase, previous.end, clause.start)
        ):
            low = min(_get_min_age(previous), _get_min_age(clause))
            high = max(_get_max_age(previous), _get_max_age(clause))
            term = _get_nearest_age_term(low, high) if previous.term and clause.term else None
            merged[-1] = previous._replace(
                end=clause.end, term=term, bounds=("age", low, high), implied=False
            )
        else:
            merged.append(clause)
    return merged


def resolve_conflicts(clauses: Sequence[Clause]) -> tuple[list[Clause], list[Span]]:
    """Reduce `clauses` to at most one required sex and one required age, and remove duplicates.

    Returns:
        The remaining clauses in order of their start offsets, and the spans of the clauses that were
        removed because they contradict others.
    """
    clauses = _convert_sex_adjectives(_remove_redundant_negations(clauses))
    sex_clauses = [clause for clause in clauses if clause.sex and not clause.negated]
    age_clauses = [clause for clause in clauses if _is_age_range(clause) and not clause.negated]
    other_clauses = [clause for clause in clauses if clause not in sex_clauses and clause not in age_clauses]

    selected = []
    contradictory = _find_other_people(age_clauses)
    sex_candidates = [clause for clause in sex_clauses if not clause.implied] or sex_clauses
    if len({clause.sex for clause in sex_candidates}) > 1:
        contradictory += sex_candidates
    elif sex_candidates:
        selected.append(sex_candidates[0])
    if age_clause := _select_age_clause([clause for clause in age_clauses if clause not in contradictory]):
        selected.append(age_clause)
    selected += other_clauses

    unique = _remove_duplicates([_remove_age_cap(clause) for clause in selected])
    unique.sort(key=lambda clause: (clause.start, not clause.sex))
    return unique, sorted({clause.span for clause in contradictory})


def _create_person_noun_clauses(lexeme: Lexeme) -> list[Clause]:
    sex, min_age, max_age = load_grammar().people[lexeme.text]
    clauses = []
    if sex:
        clauses.append(Clause(lexeme.start, lexeme.end, "sex", lexeme.term or sex, sex=sex))
    if min_age is not None and max_age is not None:
        if not sex:
            term = lexeme.term
        elif max_age < _MIN_ADULT_AGE and not lexeme.term:
            term = "child"
        else:
            term = None
        bounds = ("age", min_age, max_age)
        clauses.append(Clause(lexeme.start, lexeme.end, "age", term, bounds=bounds, implied=True))
    return clauses


def _convert_sex_adjectives(clauses: Sequence[Clause]) -> list[Clause]:
    """Read an unmodified "masculine" or "feminine" as the sex if `clauses` state an age and no sex."""
    has_stated_sex = any(clause.sex and not clause.implied for clause in clauses)
    if has_stated_sex or not any(map(_is_age_range, clauses)):
        return list(clauses)
    converted = []
    for clause in clauses:
        sex = load_grammar().sex_adjectives.get(clause.term or "")
        converted.append(clause._replace(kind="sex", sex=sex) if sex and clause.weight == 1 else clause)
    return converted


def _remove_redundant_negations(clauses: Sequence[Clause]) -> list[Clause]:
    """Keep one clause for each negated person noun, and give it the term of the removed clause."""
    redundant = [clause for clause in clauses if _is_redundant_negation(clause, clauses)]
    removed_terms = {clause.end: clause.term for clause in redundant}
    return [
        clause._replace(term=clause.term or removed_terms.get(clause.end))
        for clause in clauses
        if clause not in redundant
    ]


def _is_redundant_negation(clause: Clause, clauses: Sequence[Clause]) -> bool:
    """Return whether `clause` is the unintended one of a negated noun's sex and age clauses.

    "Not a man" negates the sex, and "not a boy" negates the age.
    """
    if not clause.negated:
        return False
    noun_clauses = [other for other in clauses if other.end == clause.end and other.negated]
    if not any(other.sex for other in noun_clauses) or not any(other.bounds for other in noun_clauses):
        return False
    is_child_noun = any(0 < _get_max_age(other) < _MIN_ADULT_AGE for other in noun_clauses)
    return bool(clause.sex) if is_child_noun else not clause.sex


def _find_other_people(age_clauses: Sequence[Clause]) -> list[Clause]:
    """Return the implied ages that do not overlap the first one, as "child" in "a woman with a child"."""
    implied = [clause for clause in age_clauses if clause.implied]
    return [clause for clause in implied if not _have_common_age(clause, implied[0])]


def _have_common_age(first: Clause, second: Clause) -> bool:
    return _get_min_age(first) <= _get_max_age(second) and _get_min_age(second) <= _get_max_age(first)


def _select_age_clause(age_clauses: Sequence[Clause]) -> Clause | None:
    """Select a number if there is one, or else an adjective ("young"), or else a noun ("woman")."""
    nouns = [clause for clause in age_clauses if clause.implied]
    numbers = [clause for clause in age_clauses if not clause.implied and not clause.term]
    adjectives = [clause for clause in age_clauses if not clause.implied and clause.term]

    if numbers:
        low = _get_min_age(numbers[0])
        high = _get_max_age(numbers[0])
        if low < 0:  # "a woman under 30" is still an adult
            low = _get_min_age(nouns[0]) if nouns and _get_min_age(nouns[0]) < high else 0
        return numbers[0]._replace(bounds=("age", low, high), term=_get_nearest_age_term(low, high))
    if adjectives:
        # In "a young, cheerful girl", "young" does not mean a young adult.
        is_young = adjectives[0].bounds == ("age", *load_grammar().ages["young"])
        if not (is_young and nouns and _get_max_age(nouns[0]) < _MIN_ADULT_AGE):
            # In "a young adult in her late teens", the second age refines the first.
            overlapping = [clause for clause in adjectives if _have_common_age(clause, adjectives[0])]
            return min(overlapping, key=_compute_age_range_width)
    return min(nouns, key=_compute_age_range_width, default=None)


def _remove_duplicates(clauses: Sequence[Clause]) -> list[Clause]:
    """Of the clauses that differ only in their spans, keep the earliest."""
    by_content = {}
    for clause in sorted(clauses, key=lambda clause: clause.span, reverse=True):
        by_content[clause._replace(start=0, end=0)] = clause
    return list(by_content.values())


def _remove_age_cap(clause: Clause) -> Clause:
    """Replace an upper bound of `_MAX_AGE` or more with infinity, unless it is the only bound."""
    low = _get_min_age(clause)
    if _is_age_range(clause) and _get_max_age(clause) >= _MAX_AGE and math.isfinite(low):
        return clause._replace(bounds=("age", low, math.inf))
    return clause


def _get_nearest_age_term(low: float, high: float) -> str:
    midpoint = (low + min(high, _MAX_AGE)) / 2
    return next(term for limit, term in _AGE_TERMS if midpoint < limit)


def _compute_age_range_width(clause: Clause) -> float:
    return min(_get_max_age(clause), _MAX_AGE) - _get_min_age(clause)


def _is_age_range(clause: Clause) -> bool:
    return clause.kind == "age" and clause.bounds is not None


def _get_min_age(clause: Clause) -> float:
    return clause.bounds[1] if clause.bounds else 0


def _get_max_age(clause: Clause) -> float:
    return clause.bounds[2] if clause.bounds else 0

"""Compilation of a prompt to a `Query`, which search, `match`, `condition` and steering all evaluate."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from voicelex.display import escape_control_characters
from voicelex.errors import VocabularyError
from voicelex.heads.outputs import SPARSE_AXIS_SCALE
from voicelex.prompts.builder import (
    CHILDHOOD_END_YEARS,
    ConstraintBuilder,
    get_constraint_builder,
    select_group_name,
)
from voicelex.prompts.constraints import ConstraintBatch
from voicelex.scoring.coverage import compute_coverage, find_ignored_texts
from voicelex.scoring.scorer import Scorer
from voicelex.text.normalization import normalize_phrase
from voicelex.text.parser.categories import format_classes
from voicelex.text.parser.clauses import Clause, ParseResult

logger = logging.getLogger(__name__)

DEGREE_PREFIXES = {-1: "slightly ", 0: "", 1: "very "}
_SIGN_TEMPLATES = {1: "{}", -1: "the opposite of {}", 0: "neither {} nor its opposite"}
_SHIFT_RIDGE_PENALTY = 0.05
_NO_CLASSES_NOTE = "accents, languages and other classes are not part of a voice vector"


class QueryClause(NamedTuple):
    """One clause of a prompt that the model can evaluate.

    Attributes:
        text: The clause as written in the prompt.
        kind: Its category, such as "sex", "pitch" or "quality".
        read_as: The parser's interpretation, such as "age 55 or more".
        absolute: True for a sex, a numeric range or a class. False for a word, which is relative to other
            voices.
    """

    text: str
    kind: str
    read_as: str
    absolute: bool


@dataclass(frozen=True, eq=False)
class Query:
    """A compiled prompt.

    If the prompt names a sex, its words are relative to the reference voices of that sex, as in "a deep
    woman's voice".

    Attributes:
        clauses: The clauses that the model can evaluate.
        ignored: The spans that it cannot score or parse.
        corrections: Each misspelled word and its correction.
        notes: How accents and languages were interpreted, or why they are not scored.
        coverage: The fraction of the prompt's demands that `clauses` evaluate. Topics, uses and filler are
            not demands.
        constraints: One constraint for each of `clauses`.
        is_categorical: For the parser's form of each of `clauses`, whether its constraint is categorical.
        builder: Holds the mean and covariance of the reference group.
    """

    clauses: tuple[QueryClause, ...]
    ignored: tuple[str, ...]
    corrections: dict[str, str]
    notes: tuple[str, ...]
    coverage: float
    constraints: ConstraintBatch
    is_categorical: dict[Clause, bool]
    builder: ConstraintBuilder

    def compute_shift(self, steps: np.ndarray) -> np.ndarray:
        """Return the most likely change of voice vector, (axes,), that moves the z-scores by `steps`.

        For the group's covariance S and the constraint directions D, it is the regularized conditional mean
        of a Gaussian: S @ D.T @ inv(D @ S @ D.T + penalty * I) @ steps, with one step for each clause.
        """
        directions = self.constraints.directions
        cross_covariance = self.builder.covariance @ directions.T
        z_score_covariance = directions @ cross_covariance + _SHIFT_RIDGE_PENALTY * np.eye(len(steps))
        return cross_covariance @ np.linalg.solve(z_score_covariance, steps)

    def compute_target_vector(self) -> np.ndarray:
        """Return the most likely voice vector that satisfies the constraints, float32 of shape (axes,)."""
        constraints = self.constraints
        vector = self.builder.reference_mean + self.compute_shift(constraints.target_z_scores)
        is_age_clause = np.array([clause.kind == "age" for clause in self.clauses])
        requests_low_age = is_age_clause & (constraints.target_z_scores < 0)
        if (constraints.child_probabilities[requests_low_age] > 0.5).any():
            # The prompt describes a child, so set the childhood axis to a probability of 1.
            vector = np.where(constraints.childhood_direction, SPARSE_AXIS_SCALE, vector)
        return vector.astype(np.float32)

    def log_warnings(self) -> None:
        """Log the ignored spans and the corrections, for a caller whose result has no field for them."""
        for warning in format_warnings(self.ignored, self.corrections, self.notes):
            logger.warning("%s", warning)


def format_warnings(
    ignored: Sequence[str], corrections: Mapping[str, str], notes: Sequence[str] = ()
) -> list[str]:
    """Return a line for any spelling corrections, a line for any ignored spans, and then the notes."""
    lines = []
    if corrections:
        pairs = ", ".join(f"{original} to {corrected}" for original, corrected in corrections.items())
        lines.append(f"corrected: {pairs}")
    if ignored:
        lines.append(f"ignored, as it cannot be heard or was not understood: {'; '.join(ignored)}")
    return [escape_control_characters(line) for line in [*lines, *notes]]


def compile_query(scorer: Scorer, prompt: str, *, with_classes: bool = True) -> Query:
    """Compile `prompt`, and raise VocabularyError if the model can evaluate none of its clauses.

    A caller that has only voice vectors passes `with_classes=False`, so that class clauses are ignored.
    """
    query = try_compile_query(scorer, prompt, with_classes=with_classes)
    if query is None:
        notes = "".join(f" Note: {note}." for note in _parse_prompt(scorer, prompt, with_classes).notes)
        raise VocabularyError(
            f"{prompt!r} says nothing that this model can hear. Try English words such as 'deep' or 'calm'."
            f"{notes}"
        )
    return query


def try_compile_query(scorer: Scorer, prompt: str, *, with_classes: bool = True) -> Query | None:
    """Compile `prompt`, or return None if the model can evaluate none of its clauses. Results are cached."""
    if not isinstance(prompt, str):
        normalize_phrase(prompt)  # raises VocabularyError before an unhashable value reaches the cache
    return scorer.get_or_compute(
        ("query", prompt, with_classes),
        lambda: build_query(scorer, _parse_prompt(scorer, prompt, with_classes)),
    )


def build_query(scorer: Scorer, parsed: ParseResult) -> Query | None:
    """Compile a parsed prompt without caching, or return None if none of its clauses can be evaluated."""
    builder = get_constraint_builder(scorer, _infer_group_name(scorer, parsed.clauses))
    constraints = {}
    for clause, term in zip(parsed.clauses, scorer.resolve_clause_terms(parsed.clauses), strict=True):
        if constraint := builder.build_constraint(clause, term):
            constraints[clause] = constraint
    if not constraints:
        return None

    return Query(
        clauses=tuple(_to_query_clause(parsed.phrase, clause) for clause in constraints),
        ignored=find_ignored_texts(parsed, constraints),
        corrections=dict(parsed.corrections),
        notes=tuple(parsed.notes),
        coverage=compute_coverage(parsed, constraints),
        constraints=ConstraintBatch.from_constraints(
            list(constraints.values()), scorer.head.axes, len(scorer.classes.columns)
        ),
        is_categorical={clause: constraint.is_categorical for clause, constraint in constraints.items()},
        builder=builder,
    )


def _parse_prompt(scorer: Scorer, prompt: str, with_classes: bool) -> ParseResult:
    """Parse `prompt`. Without `with_classes`, its class clauses become unmet demands."""
    parsed = scorer.parse_phrase(prompt)
    class_spans = [clause.span for clause in parsed.clauses if clause.category]
    if with_classes or not class_spans:
        return parsed
    return parsed._replace(
        clauses=[clause for clause in parsed.clauses if not clause.category],
        ignored_spans=[*parsed.ignored_spans, *class_spans],
        notes=(_NO_CLASSES_NOTE,),
    )


def _infer_group_name(scorer: Scorer, clauses: Sequence[Clause]) -> str:
    """Return the reference group for the first sex and the first age that the clauses assert."""
    asserted = [clause for clause in clauses if not clause.negated]
    sex = next((clause.sex for clause in asserted if clause.sex), None)
    age_bounds = next((clause.bounds for clause in asserted if clause.bounds and clause.kind == "age"), None)
    is_child = False
    if age_bounds:
        _, _, max_age = age_bounds
        is_child = max_age <= CHILDHOOD_END_YEARS
    return select_group_name(scorer, sex, is_child=is_child)


def _to_query_clause(prompt: str, clause: Clause) -> QueryClause:
    return QueryClause(
        text=prompt[clause.start : clause.end].strip(),
        kind=clause.kind,
        read_as=_format_interpretation(clause),
        absolute=clause.is_absolute,
    )


def _format_interpretation(clause: Clause) -> str:
    if clause.category:
        text = format_classes(clause.category.classes)
    elif clause.bounds:
        text = _format_range(*clause.bounds)
    elif clause.sex:
        text = clause.sex
    else:
        text = _SIGN_TEMPLATES[clause.sign].format(f"{DEGREE_PREFIXES[clause.degree]}{clause.term}")
        if clause.is_out_of_vocabulary:
            text += " (inferred)"
    return f"not {text}" if clause.negated else text


def _format_range(quantity: str, low: float, high: float) -> str:
    if math.isinf(low):
        return f"{quantity} {high:.4g} or less"
    if math.isinf(high):
        return f"{quantity} {low:.4g} or more"
    return f"{quantity} {low:.4g} to {high:.4g}"

"""Which parts of a phrase a score evaluates, and which it ignores."""

import math
from collections.abc import Collection, Sequence

from voicelex.text.parser.clauses import Clause, ParseResult, Span

_MIN_ADULT_AGE_YEARS = 18


def compute_coverage(parsed: ParseResult, supported_clauses: Collection[Clause]) -> float:
    """Return the number of evaluated demands over the number of all demands, or 0 if none is evaluated.

    A demand is one span of the phrase. Topics, uses and filler are not demands. A span that is only partly
    evaluated, as "girl" is by a model without ages and "French accent" is by the class "other", counts once
    as evaluated and once as unmet.
    """
    evaluated_spans = {clause.span for clause in supported_clauses}
    if not evaluated_spans:
        return 0.0
    unmet_spans = set(parsed.ignored_spans)
    for clause in parsed.clauses:
        is_partial = clause.category and clause.category.is_partial
        if is_partial or (clause not in supported_clauses and not is_implied_adulthood(clause)):
            unmet_spans.add(clause.span)
    return len(evaluated_spans) / (len(evaluated_spans) + len(unmet_spans))


def find_ignored_texts(parsed: ParseResult, supported_clauses: Collection[Clause]) -> tuple[str, ...]:
    """Return the parts of the phrase that do not affect its score, whether they are demands or not."""
    # One span can yield several clauses, as "woman" does. It is ignored only if none of them is supported.
    spans = {clause.span for clause in parsed.clauses} - {clause.span for clause in supported_clauses}
    spans.update(parsed.ignored_spans, parsed.context_spans)
    merged_spans = _merge_adjacent_spans(parsed.phrase, sorted(spans))
    return tuple(parsed.phrase[start:end] for start, end in merged_spans)


def is_implied_adulthood(clause: Clause) -> bool:
    """Return whether `clause` is only the adulthood that a noun such as "woman" implies."""
    return clause.implied and clause.bounds == ("age", _MIN_ADULT_AGE_YEARS, math.inf)


def _merge_adjacent_spans(phrase: str, spans: Sequence[Span]) -> list[Span]:
    """Merge sorted spans that only spaces and hyphens separate."""
    merged: list[Span] = []
    for start, end in spans:
        if merged:
            previous_start, previous_end = merged[-1]
            if not phrase[previous_end:start].strip(" -"):
                merged[-1] = (previous_start, end)
                continue
        merged.append((start, end))
    return merged

"""Conversion of tagged lexemes to clauses, unmet demands and context."""

from collections.abc import Container, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from voicelex.text.lexicon import load_lexicon
from voicelex.text.normalization import normalize_phrase
from voicelex.text.parser.clauses import Clause, Span, get_term_kind
from voicelex.text.parser.grammar import load_grammar
from voicelex.text.parser.lexemes import PUNCTUATION_CLASSES, Lexeme
from voicelex.text.parser.people import create_person_clauses, create_pronoun_clauses
from voicelex.text.parser.spelling import is_embeddable_word
from voicelex.text.parser.tagger import POLARITIES, TERM_BY_ROLE, Tag, Tagger

_DEGREE_BY_CLASS = {"intensifier": 1, "downtoner": -1, "midpoint": -1}
_MODIFIER_CLASSES = ("negation", "intensifier", "downtoner")
# A reported span neither starts nor ends with a lexeme of these classes.
_FUNCTION_CLASSES = (*PUNCTUATION_CLASSES, "determiner", "preposition", "function", "simile", "pronoun")
# A less probable run is reported as not understood, since a false clause is worse than a missing one.
_MIN_SCALE_PROBABILITY = 0.55
_MAX_TERMS_BESIDE_VAGUE_TERM = 1


class Segment(NamedTuple):
    """Consecutive lexemes that form one clause, one demand or one piece of context.

    Attributes:
        role: One of the tagger's roles, except "modifier".
        lexemes: All of its lexemes, including the modifiers of a term.
        head: The lexeme that has the term, if `role` is "term".
        sign: See `Clause.sign`.
        negated: See `Clause.negated`.
    """

    role: str
    lexemes: Sequence[Lexeme]
    head: Lexeme
    sign: int = 1
    negated: bool = False


class Extraction(NamedTuple):
    """The clauses of a prompt before their conflicts are resolved, and the spans that gave no clause."""

    clauses: list[Clause]
    demand_spans: list[Span]
    context_spans: list[Span]


def group_segments(lexemes: Sequence[Lexeme], tags: Sequence[Tag]) -> list[Segment]:
    """Group lexemes by their tags: each term with its modifiers, and each run of any other role."""
    segments: list[Segment] = []
    start = 0
    for role, group in groupby(tags, key=lambda tag: tag.role):
        run_tags = list(group)
        run = lexemes[start : start + len(run_tags)]
        start += len(run)
        if role != "term":
            segments.append(_create_segment(role, run, run_tags))
            continue
        terms = [_create_segment(role, [lexeme], [tag]) for lexeme, tag in zip(run, run_tags, strict=True)]
        segments += terms
    return _attach_modifiers(segments)


def extract_clauses(
    phrase: str, segments: Sequence[Segment], tagger: Tagger, *, english_only: bool
) -> Extraction:
    """Convert `segments` to clauses. Content that gives no clause is a demand or context, and is never lost.

    Args:
        phrase: The prompt.
        segments: Its segments.
        tagger: The tagger, whose `filler_words` are not reported when they are tagged as filler.
        english_only: Whether the text backend understands only English.
    """
    clauses: list[Clause] = []
    demands: list[Sequence[Lexeme]] = []
    context: list[Lexeme] = []
    vague_segments = _find_vague_segments(segments)
    for segment in segments:
        if segment.role not in ("context", "demand"):
            clauses += [clause for lexeme in segment.lexemes for clause in create_pronoun_clauses(lexeme)]
        if segment.role == "filler":
            context += [lexeme for lexeme in segment.lexemes if not _is_filler(lexeme, tagger.filler_words)]
        elif segment.role == "context":
            context += segment.lexemes
        elif segment in vague_segments:
            sex_clauses = _apply_segment(create_person_clauses(segment.head), segment)
            clauses += sex_clauses
            context += [] if sex_clauses else segment.lexemes
        elif segment_clauses := _create_clauses(phrase, segment, tagger, english_only=english_only):
            clauses += _apply_segment(segment_clauses, segment)
        else:
            demands.append(segment.lexemes)

    demand_spans = [span for lexemes in demands for span in _find_trimmed_span(lexemes)]
    return Extraction(clauses, demand_spans, _merge_context(segments, context))


def _create_segment(role: str, lexemes: Sequence[Lexeme], tags: Sequence[Tag]) -> Segment:
    polarity_scores = np.add.reduce([tag.polarity_scores for tag in tags])
    sign, negated = list(POLARITIES.values())[polarity_scores.argmax()]
    has_adjective = any(lexeme.word_class not in (*_FUNCTION_CLASSES, "scale", "voice") for lexeme in lexemes)
    if role in ("recording", "fidelity") and not has_adjective:
        role = "filler"  # "the audio is" requires nothing by itself
    elif role in TERM_BY_ROLE and all(lexeme.word_class in _MODIFIER_CLASSES for lexeme in lexemes):
        role = "modifier"  # "not too" names no scale
    elif role in TERM_BY_ROLE and np.mean([tag.probability for tag in tags]) < _MIN_SCALE_PROBABILITY:
        role = "demand"
    return Segment(role=role, lexemes=lexemes, head=lexemes[-1], sign=sign, negated=negated)


def _attach_modifiers(segments: Sequence[Segment]) -> list[Segment]:
    """Merge each run of modifiers into the clause after it, or else the one before it ("rasp-free")."""
    clause_roles = ("term", "simile", *TERM_BY_ROLE)
    merged: list[Segment] = []
    prefix: Sequence[Lexeme] = []
    for index, segment in enumerate(segments):
        if segment.role != "modifier":
            merged.append(segment._replace(lexemes=[*prefix, *segment.lexemes]))
            prefix = []
        elif index + 1 < len(segments) and segments[index + 1].role in clause_roles:
            prefix = segment.lexemes
        elif merged and merged[-1].role in clause_roles:
            merged[-1] = merged[-1]._replace(lexemes=[*merged[-1].lexemes, *segment.lexemes])
        else:
            merged.append(segment._replace(role="filler"))
    return merged


def _create_clauses(phrase: str, segment: Segment, tagger: Tagger, *, english_only: bool) -> list[Clause]:
    """Return the clauses that the segment states, without its modifiers, or an empty list if it has none."""
    head = segment.head
    if term := TERM_BY_ROLE.get(segment.role):
        return [Clause(head.start, head.end, get_term_kind(term), term)]
    if segment.role == "demand":
        return []
    if segment.role == "term" and head.word_class != "unknown":
        return _create_term_clauses(head)

    described = [head] if segment.role == "term" else _strip_modifiers(segment.lexemes)
    unknown_words = [lexeme.text for lexeme in described if lexeme.word_class == "unknown"]
    if not unknown_words:
        return [clause for lexeme in described for clause in _create_term_clauses(lexeme)]
    rare_words = [word for word in unknown_words if word not in tagger.encoder.word_indices]
    if english_only and not all(map(is_embeddable_word, rare_words)):
        return []
    term = normalize_phrase(phrase[described[0].start : described[-1].end])
    return [Clause(head.start, head.end, "quality", term, is_out_of_vocabulary=True)]


def _create_term_clauses(lexeme: Lexeme) -> list[Clause]:
    """Return the clauses for a quantity, a person, an age or a known term, after any sex that it implies."""
    if lexeme.quantity and lexeme.quantity.name:
        name = lexeme.quantity.name
        bounds = (name, lexeme.quantity.low, lexeme.quantity.high)
        kind = load_grammar().quantities[name].kind
        return [Clause(lexeme.start, lexeme.end, kind, term=None, bounds=bounds)]
    clauses = create_person_clauses(lexeme)
    if lexeme.term and lexeme.word_class not in ("person", "age"):
        kind = get_term_kind(lexeme.term)
        clauses.append(Clause(lexeme.start, lexeme.end, kind, lexeme.term, negated=lexeme.is_negated))
    return clauses


def _apply_segment(clauses: Sequence[Clause], segment: Segment) -> list[Clause]:
    """Give `clauses` the span, the polarity and the degree of `segment`."""
    degrees = [_DEGREE_BY_CLASS.get(lexeme.word_class, 0) for lexeme in segment.lexemes]
    degree = next(filter(None, degrees), 0)
    # "Almost no noise" and "not even slightly noisy" negate the term itself, not "slightly noisy".
    if segment.sign == 0 or (segment.negated and degree < 0):
        degree = 0

    modified = []
    for clause in clauses:
        clause = clause._replace(
            start=segment.lexemes[0].start,
            end=segment.lexemes[-1].end,
            negated=clause.negated != segment.negated,
        )
        modified.append(clause._replace(degree=degree, sign=1 if clause.is_absolute else segment.sign))
    return modified


def _strip_modifiers(lexemes: Sequence[Lexeme]) -> Sequence[Lexeme]:
    """Remove the negations, degree words and function words from the start of `lexemes`."""
    while lexemes and lexemes[0].word_class in (*_FUNCTION_CLASSES, *_DEGREE_BY_CLASS, "negation"):
        lexemes = lexemes[1:]
    return lexemes


def _find_vague_segments(segments: Sequence[Segment]) -> list[Segment]:
    """Return the low-coverage roles ("nurse") and genres ("horror") that other terms make unnecessary.

    A role is kept after "like", and in a short phrase such as "a tired nurse".
    """
    vague_segments = []
    term_count = 0
    is_simile = False
    for segment in segments:
        if segment.role == "term" and _is_vague_term(segment.head.term):
            vague_segments += [] if is_simile else [segment]
        elif segment.role in TERM_BY_ROLE or (segment.role == "term" and segment.head.word_class == "term"):
            term_count += 1
        for lexeme in segment.lexemes:
            if lexeme.word_class in ("simile", *PUNCTUATION_CLASSES):
                is_simile = lexeme.word_class == "simile"
    return vague_segments if term_count > _MAX_TERMS_BESIDE_VAGUE_TERM else []


def _is_vague_term(term: str | None) -> bool:
    grammar = load_grammar()
    entry = load_lexicon().get(term or "")
    if entry is None or entry.category not in grammar.vague_categories or term in grammar.vague_exceptions:
        return False
    return entry.coverage < grammar.vague_coverage_threshold


def _is_filler(lexeme: Lexeme, filler_words: Container[str]) -> bool:
    if lexeme.word_class in (*_FUNCTION_CLASSES, *_DEGREE_BY_CLASS, "voice"):
        return True
    return all(token.text.removesuffix("'s") in filler_words for token in lexeme.tokens)


def _merge_context(segments: Sequence[Segment], context: Sequence[Lexeme]) -> list[Span]:
    """Return the spans of the lexemes in `context`, merged across filler but not across punctuation."""
    context_starts = {lexeme.start for lexeme in context}
    groups: list[list[Lexeme]] = [[]]
    for segment in segments:
        for lexeme in segment.lexemes:
            if lexeme.start in context_starts:
                groups[-1].append(lexeme)
            elif segment.role != "filler" or lexeme.word_class in PUNCTUATION_CLASSES:
                groups.append([])
    return [span for group in groups for span in _find_trimmed_span(group)]


def _find_trimmed_span(lexemes: Sequence[Lexeme]) -> Iterator[Span]:
    """Yield the span from the first to the last content word of `lexemes`, if there is one."""
    content = [lexeme for lexeme in lexemes if lexeme.word_class not in _FUNCTION_CLASSES]
    if content:
        yield content[0].start, content[-1].end

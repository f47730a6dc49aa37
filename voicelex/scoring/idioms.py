"""Detection of short vocabulary items whose meaning is not the sum of their words.

The parser reads "never blows their own trumpet" as "not trumpet", and finds nothing in "full of beans". The
adapter is more accurate on such a phrase as a whole.
"""

from collections.abc import Container

from voicelex.text.lexicon import get_unsupported_reason
from voicelex.text.normalization import normalize_phrase
from voicelex.text.parser.clauses import Clause, ParseResult, get_main_axis
from voicelex.text.parser.spelling import is_english_word

MAX_IDIOM_WORDS = 8
# These tokens join separate demands, or introduce a use or a topic.
_SEPARATORS = frozenset((",", "and", "but", "or", "for", "about", "who", "that"))
# After one of these, an event is a separate demand: "deep with a chuckle".
_PREPOSITIONS = frozenset(("with", "without", "while"))
_NEGATION_AND_DEGREE_WORDS = frozenset(("not", "very", "slightly"))
_EFFORT_AXES = ("whispering", "effort")
_HEAD_NOUN_REASONS = ("event", "disorder")


def merge_idiom(parsed: ParseResult, custom_terms: Container[str]) -> ParseResult:
    """Replace the clauses of a short, incompletely parsed phrase with one clause for the whole phrase.

    A phrase that ends in an event or a disorder, such as "a nervous chuckle", becomes that last word. A
    phrase is returned unchanged if it is long, is a list, describes a person, a recording or vocal effort, or
    contains another demand that must be reported as ignored.

    Args:
        parsed: The parser's result for one vocabulary item.
        custom_terms: The terms that the user defined or the head was trained on. The text backend does not
            know their sense, so a phrase that has a clause for one is returned unchanged.
    """
    text = normalize_phrase(parsed.phrase)
    words = text.split()
    if len(words) > MAX_IDIOM_WORDS or words[0] in _NEGATION_AND_DEGREE_WORDS or parsed.corrections:
        return parsed
    if parsed.notes or (parsed.clauses and not _SEPARATORS.isdisjoint(words)):
        return parsed
    for clause in parsed.clauses:
        if clause.term == text or clause.term in custom_terms or _needs_separate_clause(clause):
            return parsed

    reasons = [get_unsupported_reason(word) for word in words]
    if reasons[-1] in _HEAD_NOUN_REASONS and _PREPOSITIONS.isdisjoint(words):
        clause = Clause(0, len(parsed.phrase), "quality", words[-1])
    elif set(reasons) <= {None, "unrelated"} and _is_incomplete(parsed) and all(map(is_english_word, words)):
        clause = Clause(0, len(parsed.phrase), "quality", text, is_out_of_vocabulary=True)
    else:
        return parsed
    return parsed._replace(clauses=[clause], ignored_spans=[], context_spans=[])


def _needs_separate_clause(clause: Clause) -> bool:
    """Return whether `clause` may score as a probability, which the adapter cannot produce."""
    main_axis, _ = get_main_axis(clause.term or "")
    return bool(clause.is_absolute or clause.kind == "recording" or main_axis in _EFFORT_AXES)


def _is_incomplete(parsed: ParseResult) -> bool:
    """Return whether the known terms leave part of the phrase unexplained."""
    has_unknown_term = any(clause.is_out_of_vocabulary for clause in parsed.clauses)
    return bool(has_unknown_term or parsed.ignored_spans or parsed.context_spans)

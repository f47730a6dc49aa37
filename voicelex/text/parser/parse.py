"""The entry point of the prompt parser.

Text embeddings represent negation, degree and nouns poorly, so a prompt is parsed into clauses first:

1. `lexemes` splits it into words, fixed phrases and quantities, using the lexicon and `grammar.toml`.
2. `tagger`, a small neural network, labels each lexeme with its role in this prompt and its polarity.
   `constraints` corrects the labels that the dictionaries decide.
3. `mentions` and `categories` convert accents, languages and trained classes to clauses.
4. `extraction` converts the other lexemes to clauses, unmet demands and context.
5. `people` resolves conflicts among the sex and age clauses.
"""

from collections.abc import Container, Sequence
from itertools import combinations

from voicelex.text.lexicon import get_unsupported_reason
from voicelex.text.normalization import normalize_phrase
from voicelex.text.parser.categories import ClassNames, extract_categories
from voicelex.text.parser.clauses import Clause, ParseResult, Span, get_main_axis, get_term_kind
from voicelex.text.parser.constraints import constrain_tags
from voicelex.text.parser.extraction import Segment, extract_clauses, group_segments
from voicelex.text.parser.features import extract_features
from voicelex.text.parser.grammar import load_grammar
from voicelex.text.parser.lexemes import PUNCTUATION_CLASSES, Lexeme, TermLookup, split_lexemes
from voicelex.text.parser.people import merge_age_ranges, resolve_conflicts
from voicelex.text.parser.quantities import convert_number_words, match_quantity
from voicelex.text.parser.tagger import TERM_BY_ROLE, Tag, load_tagger

_BIPOLAR_KINDS = ("pitch", "pace", "energy", "intonation", "recording")
# The word classes before, inside and after a short phrase that is embedded as a whole.
_PHRASE_PREFIX_CLASSES = ("determiner", "simile", "voice", "negation", "intensifier", "downtoner")
_PHRASE_CONTENT_CLASSES = ("unknown", "term")
_PHRASE_LINK_CLASSES = ("determiner", "preposition")
_PHRASE_SUFFIX_CLASSES = ("voice", *PUNCTUATION_CLASSES)
_MAX_PHRASE_CONTENT_LEXEMES = 4
_NO_CLASSES = ClassNames({})


def parse_prompt(
    phrase: str,
    lookup: TermLookup,
    *,
    english_only: bool = True,
    custom_terms: Container[str] = (),
    class_names: ClassNames = _NO_CLASSES,
) -> ParseResult:
    """Parse a word, phrase or prompt into clauses.

    Args:
        phrase: The text to parse.
        lookup: A function that returns the known form of a term, or None for an unknown term.
        english_only: Whether to correct typos and to ignore passages in other languages.
        custom_terms: The terms that the user defined or trained. One of several words is always read as
            that term, and an accent or an event among them is read instead of being reported.
        class_names: The model's classes. An accent or a language that it lacks is an unmet demand.

    Raises:
        VocabularyError: If `phrase` is not a string, is empty or is too long.
    """
    clause = _parse_single_term(phrase, lookup)
    if clause and not _may_name_class(phrase, clause, class_names, custom_terms):
        return ParseResult(phrase=phrase, clauses=[clause], ignored_spans=[], corrections={})

    tagger = load_tagger()
    lexemes, corrections = split_lexemes(
        phrase, lookup, tagger.encoder.word_indices, class_names.custom_words, english_only=english_only
    )
    if not lexemes:
        return ParseResult(phrase=phrase, clauses=[], ignored_spans=[(0, len(phrase))], corrections={})
    features = extract_features(phrase, lexemes, custom_terms, english_only=english_only)
    tags = tagger.tag_lexemes(lexemes, features)
    tags = constrain_tags(lexemes, tags, custom_terms, english_only=english_only)
    categories = extract_categories(phrase, lexemes, tags, class_names, custom_terms)
    if categories.spans:
        segments = group_segments(*_mask_spans(lexemes, tags, categories.spans))
    elif clause:
        return ParseResult(phrase=phrase, clauses=[clause], ignored_spans=[], corrections={})
    else:
        segments = _find_whole_phrase(lexemes, tags) or group_segments(lexemes, tags)
    extraction = extract_clauses(phrase, segments, tagger, english_only=english_only)

    clauses = _merge_negated_opposites(merge_age_ranges(phrase, extraction.clauses))
    clauses, contradictory_spans = resolve_conflicts(clauses + categories.clauses)
    return ParseResult(
        phrase=phrase,
        clauses=clauses,
        ignored_spans=sorted(extraction.demand_spans + categories.demand_spans + contradictory_spans),
        corrections=corrections,
        context_spans=extraction.context_spans,
        notes=tuple(dict.fromkeys(categories.notes)),
    )


def _may_name_class(
    phrase: str, clause: Clause, class_names: ClassNames, custom_terms: Container[str]
) -> bool:
    """Return whether a phrase that is one term, parsed as `clause`, may be a class instead."""
    if clause.term in custom_terms:
        return False
    words = normalize_phrase(phrase).split()
    is_accent = get_unsupported_reason(str(clause.term)) == "accent"
    return is_accent or not class_names.custom_words.isdisjoint(words)


def _mask_spans(
    lexemes: Sequence[Lexeme], tags: Sequence[Tag], spans: Sequence[Span]
) -> tuple[list[Lexeme], list[Tag]]:
    """Turn the lexemes in `spans` into punctuation, which gives no clause. "Scotsman" remains a person."""
    masked_lexemes = list(lexemes)
    masked_tags = list(tags)
    for index, lexeme in enumerate(lexemes):
        is_covered = any(start < lexeme.end and lexeme.start < end for start, end in spans)
        if is_covered and lexeme.word_class != "person":
            masked_lexemes[index] = Lexeme("comma", "comma", lexeme.tokens)
            masked_tags[index] = tags[index]._replace(role="filler")
    return masked_lexemes, masked_tags


def _parse_single_term(phrase: str, lookup: TermLookup) -> Clause | None:
    """Return the clause for a phrase that is exactly one known term, optionally after "not"."""
    text = normalize_phrase(phrase)
    negated = text.startswith("not ") and not lookup(text)
    if negated:
        text = text.removeprefix("not ")

    grammar = load_grammar()
    if text in grammar.people or text in grammar.ages:
        return None
    term = lookup(text)
    if not term:
        return None

    clause = Clause(0, len(phrase), get_term_kind(term), term, negated=negated)
    if " " not in text and (match := match_quantity(convert_number_words([text]))):  # "forties"
        decade, _ = match
        return clause._replace(kind="age", bounds=("age", decade.low, decade.high))
    return clause


def _find_whole_phrase(lexemes: Sequence[Lexeme], tags: Sequence[Tag]) -> list[Segment]:
    """Return the input as one segment if it is a single term, or a short phrase with an unknown word.

    The text backend embeds such a phrase as a whole: "melted chocolate".
    """
    classes = [lexeme.word_class for lexeme in lexemes]
    if classes in (["person"], ["age"], ["term"]) and tags[0].role not in TERM_BY_ROLE:
        return [Segment("term", lexemes, head=lexemes[0])]

    start = 0
    while start < len(classes) and classes[start] in _PHRASE_PREFIX_CLASSES:
        start += 1
    end = len(classes)
    while end > start and classes[end - 1] in _PHRASE_SUFFIX_CLASSES:
        end -= 1

    content = [lexeme for lexeme in lexemes[start:end] if lexeme.word_class not in _PHRASE_LINK_CLASSES]
    if "unknown" not in classes or len(content) > _MAX_PHRASE_CONTENT_LEXEMES:
        return []
    if classes[start] in _PHRASE_LINK_CLASSES or not all(map(_is_phrase_content, content)):
        return []
    if len(content) > 1 and any(tag.role in TERM_BY_ROLE for tag in tags):
        return []
    prefix = [lexeme for lexeme in lexemes[:start] if lexeme.word_class != "voice"]
    negated = classes[:start].count("negation") % 2 == 1
    return [Segment("simile", [*prefix, *lexemes[start:end]], head=lexemes[end - 1], negated=negated)]


def _is_phrase_content(lexeme: Lexeme) -> bool:
    """Return whether `lexeme` is an unknown word or a term, other than a demand such as "accent"."""
    is_demand = get_unsupported_reason(lexeme.term or "") not in (None, "unrelated")
    return lexeme.word_class in _PHRASE_CONTENT_CLASSES and not is_demand


def _merge_negated_opposites(clauses: list[Clause]) -> list[Clause]:
    """Replace each pair of negated opposites ("neither fast nor slow") with the midpoint of their scale."""
    negated_clauses = [clause for clause in clauses if clause.negated and clause.term]
    for first, second in combinations(negated_clauses, 2):
        if first.kind in _BIPOLAR_KINDS and _are_opposite_clauses(first, second):
            midpoint = second._replace(
                start=min(first.start, second.start),
                end=max(first.end, second.end),
                sign=0,
                degree=0,
                negated=False,
            )
            remaining = [clause for clause in clauses if clause not in (first, second)]
            return _merge_negated_opposites([midpoint, *remaining])
    return clauses


def _are_opposite_clauses(first: Clause, second: Clause) -> bool:
    first_axis, first_weight = get_main_axis(str(first.term))
    second_axis, second_weight = get_main_axis(str(second.term))
    return first_axis == second_axis and first_weight * first.sign * second_weight * second.sign < 0

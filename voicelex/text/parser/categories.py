"""Conversion of the classes that a prompt mentions to clauses on a model's categorical outputs."""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from voicelex.text.normalization import normalize_phrase
from voicelex.text.parser.clauses import Category, Clause, Span
from voicelex.text.parser.lexemes import PUNCTUATION_CLASSES, Lexeme
from voicelex.text.parser.mentions import Mention, Word, find_mentions, find_negation, is_topic, split_words
from voicelex.text.parser.origins import (
    ACCENT_OUTPUT,
    ENGLISH,
    LANGUAGE_OUTPUT,
    OTHER_CLASS,
    Origin,
    load_origin_tables,
)
from voicelex.text.parser.tagger import TERM_BY_ROLE, Tag

type ClassKey = tuple[str, str]  # (output, class)

LARGE_MODEL_NOTE = 'size="large" (--size large) scores accents and languages from audio'
ENGLISH_ONLY_NOTE = "accents are scored only for English speech"

_CLASS_PHRASE_TEMPLATES = ("{name} {output}", "{output} {name}", "{output} is {name}")
_MAX_CLASS_PHRASE_WORDS = 12
# A trained class such as "high" or "a" does not replace these uses of its name.
_RESERVED_ROLES = ("modifier", *TERM_BY_ROLE)
_CONTENT_CLASSES = ("term", "unknown")


class ClassNames:
    """The classes of a model's categorical outputs, indexed for the parser.

    Args:
        classes: The class names of each output.

    Attributes:
        custom_phrases: For each class that `origins.toml` does not explain, the normalized phrases that
            name it: "style whisper", and also "whisper" unless another output has that class too.
        custom_words: Every word of those phrases.
    """

    def __init__(self, classes: Mapping[str, Sequence[str]]) -> None:
        keys = [(output, name) for output, names in classes.items() for name in names]
        self._keys = {_normalize_key(key): key for key in keys}
        self._outputs = {output for output, _ in self._keys}
        custom_keys = {
            normalized: key
            for normalized, key in self._keys.items()
            if not _is_standard_output(classes, key[0])
        }
        custom_names = [name for _, name in custom_keys]
        self.custom_phrases = {
            name: key for (_, name), key in custom_keys.items() if custom_names.count(name) == 1
        }
        for (output, name), key in custom_keys.items():
            for template in _CLASS_PHRASE_TEMPLATES:
                self.custom_phrases[template.format(output=output, name=name)] = key
        self.custom_words = frozenset(" ".join(self.custom_phrases).split())

    def has_output(self, output: str) -> bool:
        """Return whether the model has the output with this normalized name."""
        return output in self._outputs

    def select_keys(self, keys: Sequence[ClassKey]) -> list[ClassKey]:
        """Return those of `keys` that the model has, as the model spells them."""
        normalized_keys = map(_normalize_key, keys)
        return [self._keys[key] for key in normalized_keys if key in self._keys]


class CategoryExtraction(NamedTuple):
    """The classes that a prompt requests.

    Attributes:
        clauses: One clause for each request that the model can score.
        demand_spans: The spans of the other requests.
        notes: See `ParseResult.notes`.
    """

    clauses: list[Clause]
    demand_spans: list[Span]
    notes: list[str]

    @property
    def spans(self) -> list[Span]:
        """The spans of all the requests."""
        return [*(clause.span for clause in self.clauses), *self.demand_spans]


def extract_categories(
    phrase: str,
    lexemes: Sequence[Lexeme],
    tags: Sequence[Tag],
    class_names: ClassNames,
    custom_terms: Container[str],
) -> CategoryExtraction:
    """Find the accents, languages and trained classes in a prompt. A trained class takes precedence."""
    words = split_words(lexemes, tags)
    custom_clauses = _merge_custom_alternatives(
        phrase, list(_find_custom_clauses(words, class_names, custom_terms))
    )
    extraction = CategoryExtraction(custom_clauses, demand_spans=[], notes=[])
    mention_clauses = []
    for mention in find_mentions(phrase, words, custom_terms):
        clause = _create_clause(words, mention.start, mention.end, _get_output(mention))
        if not any(other.start < clause.end and clause.start < other.end for other in custom_clauses):
            mention_clauses.append((mention, clause))

    excludes_english = any(_excludes_english(mention, clause.negated) for mention, clause in mention_clauses)
    for mention, clause in mention_clauses:
        category = _create_category(mention, class_names)
        if category and not (excludes_english and clause.kind == ACCENT_OUTPUT):
            extraction.clauses.append(clause._replace(category=category))
            if not category.is_exact:
                names = " or ".join(origin.name for origin in mention.origins)
                extraction.notes.append(f"{names}: judged as {format_classes(category.classes)}")
        elif words[mention.end - 1].word_class != "person":  # "Scotsman" still gives a sex
            extraction.demand_spans.append(clause.span)
            extraction.notes.append(ENGLISH_ONLY_NOTE if category else _explain_missing(mention, class_names))
    return extraction


def format_classes(keys: Sequence[ClassKey]) -> str:
    """Return a phrase such as "British Isles accent or speaking Welsh"."""
    names_by_output: dict[str, list[str]] = {}
    for output, name in keys:
        names_by_output.setdefault(output, []).append(name)
    templates = {ACCENT_OUTPUT: "{names} accent", LANGUAGE_OUTPUT: "speaking {names}"}
    return " or ".join(
        templates.get(output, "{output}: {names}").format(output=output, names=" or ".join(names))
        for output, names in names_by_output.items()
    )


def _normalize_key(key: ClassKey) -> ClassKey:
    output, name = key
    return normalize_phrase(output), normalize_phrase(name)


def _is_standard_output(classes: Mapping[str, Sequence[str]], output: str) -> bool:
    """Return whether `output` is an accent or a language whose classes are all in `origins.toml`."""
    tables = load_origin_tables()
    standard_classes = {
        ACCENT_OUTPUT: tables.accent_classes,
        LANGUAGE_OUTPUT: (*tables.language_codes.values(), OTHER_CLASS),
    }
    return set(classes[output]) <= set(standard_classes.get(output, ()))


def _create_clause(words: Sequence[Word], start: int, end: int, kind: str) -> Clause:
    """Return a clause for the words from `start` up to `end`, extended to a negation before them."""
    negated, start = find_negation(words, start)
    return Clause(words[start].start, words[end - 1].end, kind, term=None, negated=negated)


def _find_custom_clauses(
    words: Sequence[Word], class_names: ClassNames, custom_terms: Container[str]
) -> Iterator[Clause]:
    """Yield a clause for each longest phrase that names a trained class."""
    texts = ["," if word.word_class in PUNCTUATION_CLASSES else word.text for word in words]
    start = 1
    while class_names.custom_phrases and start < len(words):
        next_start = start + 1
        for end in range(min(start + _MAX_CLASS_PHRASE_WORDS, len(words) - 1), start, -1):
            text = " ".join(texts[start:end])
            key = class_names.custom_phrases.get(text)
            if key is None or text in custom_terms:  # a rated or defined word keeps its meaning
                continue
            if text != normalize_phrase(key[1]) or _is_free_name(words, start, end):
                # A class of the output "dialect" is also requested as "Scottish accent".
                next_start = end + 1 if texts[end] in load_origin_tables().cues["accent_nouns"] else end
                clause = _create_clause(words, start, next_start, kind=key[0])
                yield clause._replace(category=Category((key,)))
                break
        start = next_start


def _is_free_name(words: Sequence[Word], start: int, end: int) -> bool:
    """Return whether the words of a bare class name have no other function in the prompt."""
    name_words = words[start:end]
    if len(name_words) == len(words) - 2:
        return True
    if words[start - 1].lexeme is name_words[0].lexeme or words[end].lexeme is name_words[-1].lexeme:
        return False
    if is_topic(words, start):
        return False
    content = [word for word in name_words if word.word_class in _CONTENT_CLASSES]
    return any(word.role not in _RESERVED_ROLES for word in content)


def _merge_custom_alternatives(phrase: str, clauses: Sequence[Clause]) -> list[Clause]:
    """Merge two classes of one output that "or" joins into one clause."""
    merged: list[Clause] = []
    for clause in clauses:
        previous = merged[-1] if merged else clause
        separator = phrase[previous.end : clause.start].strip(", ").casefold()
        if (
            previous.category
            and clause.category
            and previous.kind == clause.kind
            and separator in ("or", "/")
        ):
            classes = dict.fromkeys(previous.category.classes + clause.category.classes)
            merged[-1] = previous._replace(end=clause.end, category=Category(tuple(classes)))
        else:
            merged.append(clause)
    return merged


def _get_output(mention: Mention) -> str:
    return LANGUAGE_OUTPUT if mention.usage == "language" else ACCENT_OUTPUT


def _excludes_english(mention: Mention, negated: bool) -> bool:
    includes_english = any(origin.name == ENGLISH for origin in mention.origins)
    return mention.usage == "language" and includes_english == negated


def _list_requested_keys(origin: Origin, usage: str | None) -> list[ClassKey]:
    """Return the classes that satisfy one name. A French woman has a French accent or speaks French."""
    accent_keys = [(ACCENT_OUTPUT, name) for name in origin.accent_classes]
    language_keys = [(LANGUAGE_OUTPUT, name) for name in origin.languages]
    if usage == "language" and origin.languages:
        return language_keys
    has_own_class = origin.accent_classes != (OTHER_CLASS,)
    if origin.name == ENGLISH or (usage == "accent" and has_own_class):
        return accent_keys
    return accent_keys + language_keys


def _create_category(mention: Mention, class_names: ClassNames) -> Category | None:
    """Return the model's classes for a mention, or None if it has none for one of the alternatives."""
    keys = []
    for origin in mention.origins:
        origin_keys = class_names.select_keys(_list_requested_keys(origin, mention.usage))
        if not origin_keys:
            return None
        keys += origin_keys
    if mention.usage == "language":
        is_exact = all(origin.languages == (origin.name,) for origin in mention.origins)
        return Category(tuple(dict.fromkeys(keys)), is_exact)
    group_classes = {origin.accent_classes for origin in mention.origins if origin.is_group}
    return Category(
        classes=tuple(dict.fromkeys(keys)),
        is_exact=all(origin.accent_classes in group_classes for origin in mention.origins),
        is_partial=any(origin.accent_classes == (OTHER_CLASS,) for origin in mention.origins),
    )


def _explain_missing(mention: Mention, class_names: ClassNames) -> str:
    """Return why the model cannot score `mention`."""
    output = _get_output(mention)
    if not class_names.has_output(output):
        return LARGE_MODEL_NOTE
    missing_name = next(
        origin.name
        for origin in mention.origins
        if not class_names.select_keys(_list_requested_keys(origin, mention.usage))
    )
    return f"{missing_name} is not one of this model's {output}s"

"""Tokenization and dictionary lookup, which convert a prompt to lexemes: words, phrases and quantities."""

import functools
import re
import unicodedata
from collections.abc import Callable, Container, Iterable, Mapping, Sequence, Set
from itertools import groupby, takewhile
from typing import NamedTuple

from voicelex.text.parser.grammar import load_grammar
from voicelex.text.parser.origins import load_origin_tables
from voicelex.text.parser.quantities import (
    MAX_QUANTITY_TOKENS,
    Quantity,
    convert_number_words,
    match_quantity,
)
from voicelex.text.parser.spelling import correct_spelling, is_english_word

type TermLookup = Callable[[str], str | None]  # returns the lexicon's form of a term, or None

PUNCTUATION_CLASSES = ("comma", "stop")

# Outside the group `word`, the text of a token is the name of its group: "30-40" gives "30", "to", "40".
_TOKEN_PATTERN = re.compile(
    r"""(?P<yo>\by[./]o\b\.?)
    | (?P<price>[$£€]\s?\d[\d,.]*(?<![,.]) (?:\s+flat\b)? | (?<=\s):\d\d\b)
    | (?P<minus>(?<!\d)\s[-−](?=\d+\s*db))
    | (?P<to>(?<=[\ds])\s*[-‐-―~]\s*(?=\d))
    | (?P<plus>(?<=\d)\+)
    | (?P<per>(?:(?<=words)|(?<=syllables))\s*/)
    | (?P<word>\d0['’]?s\b | \d+(?:\.\d+)?(?=(?:hz|wpm|db|yo|yrs|ish)\b) | \d+[.,]\d+
        | [^\W_]+(?:['’][^\W_]+)*)
    | (?P<and>[&+])
    | (?P<is>[:=])
    | (?P<stop>[.;!?。\n]+)
    | (?P<comma>[,/()|、，]+ | \s[-‐-―]+\s | [–—])""",
    re.VERBOSE | re.IGNORECASE,
)
# The apostrophe in "30's" and the comma in "1,000".
_NUMBER_PUNCTUATION = re.compile(r"(?<=\d)['](?=s)|(?<=\d),(?=\d{3})")
_QUOTED_SPEECH = re.compile(
    r'\b(?:say|says|saying|said|reads|line|text|script)\W+(?P<quote>["“])[^"“”]+["”]', re.IGNORECASE
)
_POSSESSIVE_OR_ARTICLE = re.compile(r"\b(?:an?|his|her|their|my|your|its)\b")
_MAX_TERM_TOKENS = 6
_MIN_FOREIGN_FRACTION = 0.4  # of the lexemes in a sentence, or between two commas
_MIN_UNCORRECTABLE_WORDS = 2


class Token(NamedTuple):
    """A word or symbol of a prompt: its case-folded text or symbol name, and its character offsets."""

    text: str
    start: int
    end: int
    is_word: bool


class Lexeme(NamedTuple):
    """A word, fixed phrase or quantity of a prompt, with what the dictionaries say about it.

    Attributes:
        word_class: A key of `[classes]` in `grammar.toml`, or one of comma, stop, number, person, age,
            pronoun, term (a known term), unknown, foreign (in a passage in another language) and quote.
        text: The normalized text.
        tokens: The tokens that it consists of.
        term: The corresponding known term, if any.
        quantity: The value of a lexeme whose class is "number".
        is_negated: Whether a prefix negates `term`, as in "unbreathy".
    """

    word_class: str
    text: str
    tokens: Sequence[Token]
    term: str | None = None
    quantity: Quantity | None = None
    is_negated: bool = False

    @property
    def start(self) -> int:
        """The character offset in the prompt at which the lexeme starts."""
        return self.tokens[0].start

    @property
    def end(self) -> int:
        """The character offset at which the lexeme ends, exclusive."""
        return self.tokens[-1].end


def split_lexemes(
    phrase: str,
    lookup: TermLookup,
    common_words: Container[str],
    class_words: Set[str] = frozenset(),
    *,
    english_only: bool,
) -> tuple[list[Lexeme], dict[str, str]]:
    """Split `phrase` into lexemes.

    With `english_only`, passages in other languages are marked, and typos outside them are corrected. A word
    in `common_words` is never a typo, even if the spelling dictionary lacks it, as it does "noir". The
    names of accents and languages, and the words of trained classes in `class_words`, count as English.

    Returns:
        The lexemes, and a mapping from each misspelled word to its correction.
    """
    tokens = _tokenize_prompt(phrase)
    quoted_starts = _find_quoted_starts(phrase, tokens)
    lexemes = _set_word_class(_group_tokens(tokens, lookup), quoted_starts, "quote")
    if not english_only:
        return lexemes, {}

    suggestions = _suggest_corrections(lexemes, lookup, class_words | load_origin_tables().name_words)
    foreign_starts = _find_foreign_starts(tokens, lexemes, suggestions)
    corrections = {}
    corrected_tokens = []
    for token in tokens:
        correction = suggestions.get(token.start)
        if correction and token.start not in foreign_starts and token.text not in common_words:
            corrections[phrase[token.start : token.end]] = correction
            corrected_tokens.append(token._replace(text=correction))
        else:
            corrected_tokens.append(token)
    if corrections:
        lexemes = _set_word_class(_group_tokens(corrected_tokens, lookup), quoted_starts, "quote")
    return _set_word_class(lexemes, foreign_starts, "foreign"), corrections


def _tokenize_prompt(phrase: str) -> list[Token]:
    tokens = []
    for match in _TOKEN_PATTERN.finditer(phrase):
        if match["word"]:
            word = unicodedata.normalize("NFKC", match[0]).casefold().replace("’", "'")
            text = _NUMBER_PUNCTUATION.sub("", word)
        else:
            text = str(match.lastgroup)
        is_word = match.lastgroup not in PUNCTUATION_CLASSES
        tokens.append(Token(text, match.start(), match.end(), is_word=is_word))
    return tokens


def _find_quoted_starts(phrase: str, tokens: Sequence[Token]) -> set[int]:
    """Return the start offsets of the tokens in quoted speech, as in `He says "I am angry"`."""
    starts: set[int] = set()
    for match in _QUOTED_SPEECH.finditer(phrase):
        starts.update(token.start for token in tokens if match.start("quote") < token.start < match.end())
    return starts


def _suggest_corrections(
    lexemes: Sequence[Lexeme], lookup: TermLookup, names: Container[str]
) -> dict[int, str | None]:
    """Map the start offset of each non-English word to its correction, or to None if it has none."""

    def is_known_word(word: str) -> bool:
        return word in _get_grammar_words() or bool(lookup(word))

    return {
        lexeme.start: correct_spelling(lexeme.text, is_known_word)
        for lexeme in lexemes
        if lexeme.word_class == "unknown" and lexeme.text not in names and not is_english_word(lexeme.text)
    }


def _find_foreign_starts(
    tokens: Sequence[Token], lexemes: Sequence[Lexeme], suggestions: Mapping[int, str | None]
) -> set[int]:
    """Return the start offsets of the tokens in comma-delimited chunks that are not in English."""
    starts: set[int] = set()
    for sentence in _split_at_class(lexemes, "stop"):
        for chunk in _split_at_class(sentence, "comma"):
            if not any(lexeme.start in suggestions for lexeme in chunk):
                continue
            if _is_foreign_text(chunk, suggestions) or _is_foreign_text(sentence, suggestions):
                starts.update(
                    token.start for token in tokens if chunk[0].start <= token.start < chunk[-1].end
                )
    return starts


def _is_foreign_text(lexemes: Sequence[Lexeme], suggestions: Mapping[int, str | None]) -> bool:
    """Return whether `lexemes` have too many non-English words for typos to explain them."""
    corrections = [suggestions[lexeme.start] for lexeme in lexemes if lexeme.start in suggestions]
    if corrections.count(None) < _MIN_UNCORRECTABLE_WORDS:
        return False
    return len(corrections) >= _MIN_FOREIGN_FRACTION * len(lexemes)


def _split_at_class(lexemes: Sequence[Lexeme], separator_class: str) -> list[list[Lexeme]]:
    groups = groupby(lexemes, key=lambda lexeme: lexeme.word_class == separator_class)
    return [list(group) for is_separator, group in groups if not is_separator]


def _set_word_class(lexemes: Iterable[Lexeme], starts: Container[int], word_class: str) -> list[Lexeme]:
    """Give `word_class` to the lexemes that start at one of `starts`, and remove their terms."""
    return [
        Lexeme(word_class, lexeme.text, lexeme.tokens) if lexeme.start in starts else lexeme
        for lexeme in lexemes
    ]


def _group_tokens(tokens: Sequence[Token], lookup: TermLookup) -> list[Lexeme]:
    """Group `tokens` into lexemes by greedy longest match, from left to right."""
    numeric_texts = convert_number_words([token.text if token.is_word else "," for token in tokens])
    lexemes = []
    index = 0
    while index < len(tokens):
        window = slice(index, index + MAX_QUANTITY_TOKENS)
        lexeme = _match_longest_prefix(tokens[window], numeric_texts[window], lookup)
        lexemes.append(lexeme)
        index += len(lexeme.tokens)
    return lexemes


def _match_longest_prefix(
    tokens: Sequence[Token], numeric_texts: Sequence[str], lookup: TermLookup
) -> Lexeme:
    """Return the lexeme of the longest recognized prefix of `tokens`.

    A quantity takes precedence over a phrase of the same length.
    """
    first = tokens[0]
    if not first.is_word:
        return Lexeme(first.text, first.text, [first])

    quantity, quantity_length = match_quantity(numeric_texts) or (None, 0)
    words = [token.text for token in takewhile(lambda token: token.is_word, tokens[:_MAX_TERM_TOKENS])]
    for length in range(len(words), quantity_length, -1):
        if lexeme := _look_up_phrase(" ".join(words[:length]), tokens[:length], lookup):
            return lexeme
    if quantity:
        return Lexeme("number", "", tokens[:quantity_length], quantity=quantity)
    return Lexeme("unknown", first.text, [first])


def _look_up_phrase(text: str, tokens: Sequence[Token], lookup: TermLookup) -> Lexeme | None:
    """Return the lexeme for the whole of `text`, or None if no dictionary has it."""
    grammar = load_grammar()
    if word_class := grammar.word_classes.get(text):
        return Lexeme(word_class, text, tokens, term=lookup(text))
    for form in (text, text.removesuffix("'s")):
        if word_class := _get_person_classes().get(form):
            return Lexeme(word_class, form, tokens, term=lookup(form))
    if term := lookup(text) or grammar.paraphrases.get(_POSSESSIVE_OR_ARTICLE.sub("the", text)):
        return Lexeme("term", text, tokens, term=term)

    stem = text.removeprefix("un").removeprefix("non")
    if stem != text and (term := lookup(stem)):
        return Lexeme("term", text, tokens, term=term, is_negated=True)
    return None


@functools.cache
def _get_person_classes() -> Mapping[str, str]:
    """Map each age word, person noun and pronoun to its word class."""
    grammar = load_grammar()
    tables = {"age": grammar.ages, "person": grammar.people, "pronoun": grammar.pronouns}
    return {phrase: word_class for word_class, table in tables.items() for phrase in table}


@functools.cache
def _get_grammar_words() -> frozenset[str]:
    """Return the words of the grammar to which a typo may be corrected."""
    grammar = load_grammar()
    content_words = [word for word, word_class in grammar.word_classes.items() if word_class != "function"]
    age_words = " ".join(grammar.ages).split()
    return frozenset([*content_words, *grammar.people, *age_words])

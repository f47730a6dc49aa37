"""Detection of the accents, languages and nationalities that a prompt mentions.

The words around a name decide its usage: "a French accent", "speaking French", "a French woman". The tagger
decides only whether a name without such a cue is a topic, as in "for a French bakery".
"""

import re
from collections.abc import Container, Iterator, Sequence
from typing import Literal, NamedTuple

from voicelex.text.lexicon import get_unsupported_reason
from voicelex.text.parser.grammar import load_grammar
from voicelex.text.parser.lexemes import PUNCTUATION_CLASSES, Lexeme
from voicelex.text.parser.origins import ENGLISH, MAX_NAME_WORDS, OTHER_CLASS, Origin, load_origin_tables
from voicelex.text.parser.tagger import Tag

type Usage = Literal["accent", "language", "nationality"]

_MAX_CUE_DISTANCE = 4  # in words: "speaks in clear, natural Spanish"
_DEGREE_CLASSES = ("intensifier", "downtoner")
_ADJECTIVE_CLASSES = ("term", "midpoint", *_DEGREE_CLASSES)
# The words that can stand between a negation and a name: "does not speak with a very British accent".
_NEGATION_SCOPE_CLASSES = ("determiner", "preposition", "voice", "simile", *_DEGREE_CLASSES)
_NEGATION_SCOPE_WORDS = ("have", "has", "having", "be", "any", "at all")
_SPEAKER_NOUNS = ("speaker", "speakers", "language")
_TOPIC_WORDS = ("for", "about", "to", "on", "into", "over", "through")
_ALTERNATIVE_SEPARATOR = re.compile(
    r"\s*/\s*|[-,]?\s+(?:or|and|nor|&)\s+(?:(?:with|in|speaking|from|an?)\s+)*", re.IGNORECASE
)


class Word(NamedTuple):
    """One token of a prompt, with its lexeme and that lexeme's role."""

    text: str
    start: int
    end: int
    lexeme: Lexeme
    role: str

    @property
    def word_class(self) -> str:
        """The word class of the lexeme."""
        return self.lexeme.word_class


class Mention(NamedTuple):
    """A name, or a list of alternative names, at the word indices from `start` up to `end`."""

    start: int
    end: int
    origins: tuple[Origin, ...]
    usage: Usage | None  # None for a topic
    has_cue: bool  # whether an adjacent word, such as "accent" or "speaking", determines `usage`


# It stands before the first word and after the last, so that every word has two neighbors.
_BOUNDARY = Word("", 0, 0, Lexeme("stop", "", ()), "filler")


def split_words(lexemes: Sequence[Lexeme], tags: Sequence[Tag]) -> list[Word]:
    """Return the tokens of `lexemes`, between two boundary marks."""
    words = [
        Word(token.text, token.start, token.end, lexeme, tag.role)
        for lexeme, tag in zip(lexemes, tags, strict=True)
        for token in lexeme.tokens
    ]
    return [_BOUNDARY, *words, _BOUNDARY]


def find_mentions(phrase: str, words: Sequence[Word], custom_terms: Container[str]) -> list[Mention]:
    """Return the mentions that describe the speaker, in order. `custom_terms` are never names."""
    mentions: list[Mention] = []
    for start, end, origins in _find_compound_names(words, custom_terms):
        if mentions and start < mentions[-1].end:  # the last word of "Indian-accented English"
            continue
        if mention := _create_mention(phrase, words, start, end, origins):
            mentions.append(mention._replace(end=_find_speaker_noun_end(words, mention.end)))
    return [
        mention._replace(start=_find_modifier_start(words, mention))
        for mention in _merge_alternatives(phrase, words, mentions)
        if mention.usage
    ]


def find_negation(words: Sequence[Word], start: int) -> tuple[bool, int]:
    """Return whether the name at index `start` is negated, and the index at which its clause starts."""
    index = start - 1
    while (
        words[index].word_class in _NEGATION_SCOPE_CLASSES
        or words[index].lexeme.text in _NEGATION_SCOPE_WORDS
    ):
        index -= 1
    if words[index].word_class == "negation":
        return True, index - len(words[index].lexeme.tokens) + 1
    if words[index].text != "or":
        return False, start
    while words[index].word_class not in ("negation", *PUNCTUATION_CLASSES):  # "no rasp or British accent"
        index -= 1
    return words[index].word_class == "negation", start


def is_topic(words: Sequence[Word], start: int) -> bool:
    """Return whether a word such as "for" or "about" introduces the name at index `start`."""
    return _get_previous_text(words, start) in _TOPIC_WORDS


def _get_previous_text(words: Sequence[Word], start: int) -> str:
    """Return the word before index `start`, or the one before that if it is a determiner."""
    return words[start - 2].text if words[start - 1].word_class == "determiner" else words[start - 1].text


def _find_compound_names(
    words: Sequence[Word], custom_terms: Container[str]
) -> Iterator[tuple[int, int, list[Origin]]]:
    """Yield the start, the end and the meanings of each run of names, such as "Mexican Spanish"."""
    regions = load_origin_tables().cues["regions"]
    start = 1
    while start < len(words):
        end = start
        while words[end].text in regions and _is_region_prefix(words, end, custom_terms):
            end += 1
        origins = []
        while match := _match_name(words, end, custom_terms):
            origin, end = match
            origins.append(origin)
        if origins:
            yield start, end, origins
        start = max(end, start + 1)


def _is_region_prefix(words: Sequence[Word], index: int, custom_terms: Container[str]) -> bool:
    """Return whether a word such as "southern" modifies the next name. "South African" is one name."""
    match = _match_name(words, index, custom_terms)
    is_name_prefix = match is not None and match[1] > index + 1
    return not is_name_prefix and _match_name(words, index + 1, custom_terms) is not None


def _match_name(words: Sequence[Word], start: int, custom_terms: Container[str]) -> tuple[Origin, int] | None:
    """Return the meaning and the end index of the longest name at index `start`, if there is one."""
    tables = load_origin_tables()
    if words[start].text not in tables.name_words:
        return None
    for end in range(min(start + MAX_NAME_WORDS, len(words) - 1), start, -1):
        name_words = words[start:end]
        origin = tables.origins.get(" ".join(word.text for word in name_words))
        if origin and all(_can_contain_name(word.lexeme, custom_terms) for word in name_words):
            return origin, end
    return None


def _can_contain_name(lexeme: Lexeme, custom_terms: Container[str]) -> bool:
    """Return False for quoted text, and for a phrase with a meaning of its own: "Native American"."""
    if lexeme.word_class in ("quote", "foreign") or lexeme.term in custom_terms:
        return False
    is_phrase = lexeme.word_class == "term" and len(lexeme.tokens) > 1
    return not is_phrase or get_unsupported_reason(str(lexeme.term)) == "accent"


def _create_mention(
    phrase: str, words: Sequence[Word], start: int, end: int, origins: Sequence[Origin]
) -> Mention | None:
    """Interpret one run of names, or return None if they conflict, as in "Italian American"."""
    origin = origins[-1]
    accent_end = _find_accent_noun_end(words, end)
    if len(origins) > 1 and origin.name == ENGLISH:  # "Australian English"
        return _create_accent_mention(start, accent_end or end, origins[:-1])
    accent_start = _find_accent_noun_start(words, start)
    if accent_start or accent_end or origin.is_proficiency:
        return _create_accent_mention(accent_start or start, accent_end or end, origins)
    if words[start - 1].text == "native" and origin.is_nationality:  # "a native Spanish speaker"
        return Mention(start - 1, end, (origin,), "nationality", has_cue=True)
    if origin.is_language and (len(origins) > 1 or _has_language_cue(words, start, end)):
        variety = origin._replace(name=" ".join(other.name for other in origins))
        return Mention(start, end, (variety,), "language", has_cue=True)
    if len({other.accent_classes for other in origins}) > 1:
        return None
    usage = _infer_usage(phrase, words, start, end, origin)
    return Mention(start, end, (origin,), usage, has_cue=False)


def _create_accent_mention(start: int, end: int, origins: Sequence[Origin]) -> Mention | None:
    if len({origin.accent_classes for origin in origins}) > 1:
        return None
    finest_origin = min(origins, key=lambda origin: origin.is_group)
    return Mention(start, end, (finest_origin,), "accent", has_cue=True)


def _find_accent_noun_end(words: Sequence[Word], end: int) -> int | None:
    """Return the end of the accent noun after a name, which one adjective may precede, if there is one."""
    accent_nouns = load_origin_tables().cues["accent_nouns"]
    index = end
    if words[index].text not in accent_nouns and words[index].word_class in ("term", "unknown"):
        index += 1
    if words[index].text not in accent_nouns:
        return None
    if words[index].text == "accented" and words[index + 1].text == "english":
        index += 1
    return index + 1


def _find_accent_noun_start(words: Sequence[Word], start: int) -> int | None:
    """Return the index of the noun if the name completes "accent: " or "an accent from the"."""
    index = start - 1
    while words[index].text in ("is", "from", "of", "the") or words[index].word_class in _DEGREE_CLASSES:
        index -= 1
    return index if words[index].text in ("accent", "dialect") else None


def _find_speaker_noun_end(words: Sequence[Word], end: int) -> int:
    """Extend a mention over the last word of "non-native speaker", but not into "speaking slowly"."""
    following = words[end]
    is_last_token = following.lexeme is not words[min(end + 1, len(words) - 1)].lexeme
    return end + 1 if following.text in _SPEAKER_NOUNS and is_last_token else end


def _has_language_cue(words: Sequence[Word], start: int, end: int) -> bool:
    cues = load_origin_tables().cues
    following = words[end]
    if following.text in cues["language_nouns"]:
        return True
    if following.word_class == "person":
        return False
    if following.word_class in ("unknown", "term") and following.role == "context":  # "in French cuisine"
        return False
    index = start - 1
    while start - index < _MAX_CUE_DISTANCE and words[index].text not in cues["speech_words"]:
        is_link = words[index].text in ("and", "is", "comma", "both", "only")
        if not is_link and words[index].word_class not in _ADJECTIVE_CLASSES:
            break
        index -= 1
    return words[index].text in cues["speech_words"] or _follows_speaker_of(words, start)


def _follows_speaker_of(words: Sequence[Word], start: int) -> bool:
    return words[start - 1].text == "of" and words[start - 2].text == "speaker"


def _infer_usage(phrase: str, words: Sequence[Word], start: int, end: int, origin: Origin) -> Usage | None:
    """Return the usage of a name that has no cue, or None if it does not describe the speaker."""
    first = words[start]
    is_whole_phrase = end - start == len(words) - 2
    precedes_person = words[end].word_class == "person"
    if not is_whole_phrase and not precedes_person:
        is_homograph = end - start == 1 and first.text in load_origin_tables().cues["homographs"]
        if is_homograph and phrase[first.start].islower():
            return None
        if first.role == "context" and _get_previous_text(words, start) != "from":
            return None
    if is_topic(words, start):
        return None

    if not origin.is_language:
        return "nationality"
    if origin.name == ENGLISH:  # "An English gentleman" is British, but "an English male voice" may not be.
        noun = load_grammar().people.get(words[end].text)
        return "nationality" if noun and noun.min_age is not None else "language"
    if not origin.is_nationality:
        return "language"
    # Alone, "German" is the language, but "Irish" is the accent.
    modifies_noun = words[end].word_class not in ("function", "preposition", *PUNCTUATION_CLASSES)
    return "nationality" if modifies_noun or origin.accent_classes != (OTHER_CLASS,) else "language"


def _merge_alternatives(phrase: str, words: Sequence[Word], mentions: Sequence[Mention]) -> list[Mention]:
    """Merge each list such as "British, Irish or Australian accent" into one mention with one usage."""
    merged: list[Mention] = []
    for mention in reversed(mentions):
        following = merged[-1] if merged else None
        if following is None or not _are_alternatives(phrase, words, mention, following):
            merged.append(mention)
            continue
        usage_source = mention if mention.has_cue else following
        merged[-1] = usage_source._replace(
            start=mention.start, end=following.end, origins=mention.origins + following.origins
        )
    return merged[::-1]


def _are_alternatives(phrase: str, words: Sequence[Word], first: Mention, second: Mention) -> bool:
    if first.has_cue and second.has_cue and first.usage != second.usage:
        return False
    separator = phrase[words[first.end - 1].end : words[second.start].start]
    continues_list = separator.strip() == "," and len(second.origins) > 1
    return continues_list or bool(_ALTERNATIVE_SEPARATOR.fullmatch(separator))


def _find_modifier_start(words: Sequence[Word], mention: Mention) -> int:
    """Return the index of the first of the mention's modifiers, such as "very thick"."""
    strengths = load_origin_tables().cues["strengths"]
    start = mention.start
    while True:
        word = words[start - 1]
        is_strength = word.text in strengths and mention.usage == "accent"
        # The tagger marks an adjective that belongs to the accent, as in "a soft Geordie lilt".
        is_adjective = word.role == "demand" and word.word_class == "term"
        has_own_reason = get_unsupported_reason(word.lexeme.term or "") is not None
        if not (is_strength or word.word_class in _DEGREE_CLASSES or (is_adjective and not has_own_reason)):
            return start
        start -= 1

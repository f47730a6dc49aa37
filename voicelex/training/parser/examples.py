"""Conversion of a labelled prompt to the tagger's inputs and targets. `prompts.txt` explains the markup."""

import re
from collections.abc import Container
from typing import NamedTuple

from voicelex.text.parser.features import TokenFeatures, extract_features
from voicelex.text.parser.lexemes import TermLookup, split_lexemes
from voicelex.text.parser.tagger import POLARITIES, ROLES

IGNORED_TARGET = -100  # the default `ignore_index` of PyTorch's cross-entropy

_SPAN_PATTERN = re.compile(r"\[(?P<text>[^]]+)\](?:\((?P<role>\w+) ?(?P<polarity>[a-z ]*)\))?")
_ROLES_WITHOUT_POLARITY = ("filler", "context", "demand", "modifier")


class LabelledSpan(NamedTuple):
    """The character offsets of a span, its role, and its key of `POLARITIES`."""

    start: int
    end: int
    role: str
    polarity: str


class Example(NamedTuple):
    """The features of each token of a prompt, with its indices into `ROLES` and `POLARITIES`."""

    features: list[TokenFeatures]
    roles: list[int]
    polarities: list[int]


def parse_markup(line: str) -> tuple[str, list[LabelledSpan]]:
    """Return the text of `line` without its markup, and the labelled spans with offsets into that text."""
    text = ""
    spans = []
    position = 0
    for match in _SPAN_PATTERN.finditer(line):
        text += line[position : match.start()]
        end = len(text) + len(match["text"])
        spans.append(LabelledSpan(len(text), end, match["role"] or "term", match["polarity"] or ""))
        text += match["text"]
        position = match.end()
    return text + line[position:], spans


def create_example(line: str, lookup: TermLookup, common_words: Container[str]) -> Example:
    """Convert a labelled prompt. In a span with the role "term", all but the last lexeme are modifiers."""
    text, spans = parse_markup(line)
    lexemes, _ = split_lexemes(text, lookup, common_words, english_only=True)
    example = Example(extract_features(text, lexemes, english_only=True), roles=[], polarities=[])
    for lexeme in lexemes:
        span = next(
            (span for span in reversed(spans) if span.start < lexeme.end and lexeme.start < span.end), None
        )
        role = span.role if span else "filler"
        if span and role == "term" and lexeme.end < span.end:
            role = "modifier"
        polarity_index = IGNORED_TARGET
        if span and role not in _ROLES_WITHOUT_POLARITY:
            polarity_index = list(POLARITIES).index(span.polarity)
        example.roles.extend([ROLES.index(role)] * len(lexeme.tokens))
        example.polarities.extend([polarity_index] * len(lexeme.tokens))
    return example

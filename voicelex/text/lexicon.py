"""The model-labelled lexicon, which defines terms as signed weights on the voice axes."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

LEXICON_DIRECTORY = Path(__file__).parent / "lexicon_data"
PARAPHRASES_PATH = Path(__file__).parent / "paraphrases.txt"

# Why a term has no score. Every reason but "unrelated" marks a demand that the model cannot check.
UnsupportedReason = Literal["event", "accent", "disorder", "trait", "unrelated"]
UNSUPPORTED_REASON_DESCRIPTIONS: Mapping[UnsupportedReason, str] = {
    "event": "the model has no validated detector for vocal events",
    "accent": "the model has no validated detector for this accent or language",
    "disorder": "the model has no validated detector for speech disorders",
    "trait": "the model cannot judge it from the audio",
    "unrelated": "it does not describe a voice",
}
# The reasons of terms that a detector would be needed for. One such word makes a whole phrase unsupported.
UNDETECTED_REASONS: tuple[UnsupportedReason, ...] = ("event", "accent", "disorder")
_REASON_BY_CATEGORY: Mapping[str, UnsupportedReason] = {
    "events": "event",
    "accents": "accent",
    "disorders": "disorder",
    "unhearable": "trait",
    "unrelated": "unrelated",
}


class LexiconEntry(NamedTuple):
    """The definition of one term.

    Attributes:
        coverage: The fraction of the term's meaning that the axes explain, from 0 to 1. It is 0 for a
            term that the model cannot score.
        weights: Signed weights, by normalized axis name.
        fallback: The definition to use with a model or annotation file that lacks one of those axes.
        category: The stem of the file that contains the entry, such as "emotion".
    """

    coverage: float
    weights: Mapping[str, float]
    fallback: LexiconEntry | None = None
    category: str = ""

    @property
    def unsupported_reason(self) -> UnsupportedReason | None:
        """Why the term has no weights, or None if it has weights."""
        return _REASON_BY_CATEGORY.get(self.category)


@functools.cache
def load_lexicon() -> Mapping[str, LexiconEntry]:
    """Load the lexicon, keyed by normalized term. The result is cached.

    A line of a lexicon file has one of these forms, and `#` starts a comment:

        term | coverage | axis weight, axis weight, ...
        term | coverage | axis weight, ... | fallback coverage | fallback axis weight, ...
        term, term, ...

    A fallback can have its own fallback, in two more fields. The last form lists terms whose coverage is 0.
    """
    entries: dict[str, LexiconEntry] = {}
    for path in sorted(LEXICON_DIRECTORY.glob("*.txt")):
        category = path.stem
        for line in path.read_text("utf-8").splitlines():
            terms, *fields = line.partition("#")[0].split("|")
            entry = _parse_entry(fields) if fields else LexiconEntry(coverage=0.0, weights={})
            entry = entry._replace(category=category)
            for term in terms.split(","):
                if term.strip():
                    entries[term.strip().replace("-", " ")] = entry
    return entries


@functools.cache
def load_paraphrases() -> Mapping[str, str]:
    """Load the adapter's additional training text, as a mapping from each phrase to the term that it means.

    Both are normalized. The result is cached.
    """
    term_by_phrase = {}
    for line in PARAPHRASES_PATH.read_text("utf-8").splitlines():
        term, _, phrases = line.partition("#")[0].replace("-", " ").partition("|")
        for phrase in filter(None, phrases.split(",")):
            term_by_phrase[phrase.strip()] = term.strip()
    return term_by_phrase


def get_unsupported_reason(term: str) -> UnsupportedReason | None:
    """Return why the lexicon gives the normalized `term` no weights. None if it has weights or no entry."""
    entry = load_lexicon().get(term)
    return entry.unsupported_reason if entry else None


def find_undetected_reason(phrase: str) -> UnsupportedReason | None:
    """Return the reason of the first word of the normalized `phrase` that is an event, accent or disorder."""
    reasons = map(get_unsupported_reason, phrase.split())
    return next((reason for reason in reasons if reason in UNDETECTED_REASONS), None)


def _parse_entry(fields: Sequence[str]) -> LexiconEntry:
    coverage, weight_list, *fallback_fields = fields
    weights = {}
    for pair in weight_list.split(","):
        axis, weight = pair.split()
        weights[axis.replace("-", " ")] = float(weight)
    fallback = _parse_entry(fallback_fields) if fallback_fields else None
    return LexiconEntry(float(coverage), weights, fallback)

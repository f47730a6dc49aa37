"""Result types of the prompt parser, and the classification of terms into clause kinds."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from voicelex.text.lexicon import load_lexicon

type Span = tuple[int, int]  # (start, end) character offsets in the prompt; `end` is exclusive

_DEGREE_WEIGHT_BASE = 1.5
_KIND_BY_AXIS = {
    "pitch": "pitch",
    "pace": "pace",
    "pauses": "pace",
    "effort": "energy",
    "arousal": "energy",
    "pitch movement": "intonation",
    "age": "age",
    "childhood": "age",
    **dict.fromkeys(("angry", "disgusted", "fearful", "happy", "neutral", "sad"), "emotion"),
    **dict.fromkeys(("snr", "c50", "narrowband", "clipping", "music"), "recording"),
}


class Category(NamedTuple):
    """The classes of a model's categorical outputs, any one of which satisfies a clause.

    Attributes:
        classes: Mutually exclusive (output, class) pairs, named as the model names them.
        is_exact: Whether the prompt requests exactly these classes. "Glaswegian" requests only part of one.
        is_partial: Whether a class says little about the request, as "other" does about "French accent".
    """

    classes: tuple[tuple[str, str], ...]
    is_exact: bool = True
    is_partial: bool = False


class Clause(NamedTuple):
    """One requirement that a prompt states: a term, a sex, a range of a quantity, or a class.

    Attributes:
        start: Character offset in the prompt at which the clause starts.
        end: Character offset at which it ends, exclusive.
        kind: One of sex, age, pitch, pace, energy, intonation, emotion, recording and quality, or the name of
            a categorical output, such as accent.
        term: The normalized term. For a sex or a range it is the nearest term, if any, which is used
            when the phrase is scored as a vocabulary word.
        sign: 1 for the term, -1 for its opposite ("low pitch"), and 0 for the midpoint of its scale
            ("a moderate pace").
        degree: 1 for "very", -1 for "slightly", and 0 for no degree modifier.
        negated: Whether the clause is in the scope of a negation.
        sex: "female" or "male", for a clause that requires a sex.
        bounds: `(quantity name, lower bound, upper bound)`, for a clause that requires a range. An open
            end is infinite, except that the lower bound of a non-negated age is at least 0.
        is_out_of_vocabulary: Whether `term` is missing from the lexicon and needs the text backend.
        implied: Whether the sex or age follows from another word, such as "queen" or "woman".
        category: The classes that the clause requires, for an accent, a language or another class.
    """

    start: int
    end: int
    kind: str
    term: str | None
    sign: int = 1
    degree: int = 0
    negated: bool = False
    sex: str | None = None
    bounds: tuple[str, float, float] | None = None
    is_out_of_vocabulary: bool = False
    implied: bool = False
    category: Category | None = None

    @property
    def span(self) -> Span:
        """The character offsets of the clause in the prompt."""
        return self.start, self.end

    @property
    def is_absolute(self) -> bool:
        """Whether the clause states a sex, a range or a class, which is not relative to other voices."""
        return bool(self.sex or self.bounds or self.category)

    @property
    def is_midpoint(self) -> bool:
        """Whether the clause requests the middle of its term's scale, as "medium-pitched" does."""
        return self.sign == 0 and not self.is_absolute

    @property
    def weight(self) -> float:
        """The coefficient of this clause's term when the directions of a phrase are summed."""
        sign = -self.sign if self.negated else self.sign
        return float(sign * _DEGREE_WEIGHT_BASE**self.degree)


class ParseResult(NamedTuple):
    """The result of parsing one prompt.

    Attributes:
        phrase: The prompt as it was given.
        clauses: The clauses, in order of their start offsets.
        ignored_spans: The spans of the demands that produced no clause, one for each: a class that the model
            lacks, an event, a contradiction, or text that was not understood.
        corrections: A mapping from each misspelled word to its correction.
        context_spans: The spans that demand nothing of the audio, such as a use case or a topic.
        notes: Sentences for the user on how a class was interpreted, or why it is not scored.
    """

    phrase: str
    clauses: list[Clause]
    ignored_spans: list[Span]
    corrections: Mapping[str, str]
    context_spans: Sequence[Span] = ()
    notes: Sequence[str] = ()


def get_main_axis(term: str) -> tuple[str, float]:
    """Return the axis with the largest absolute weight in the lexicon entry of `term`, and that weight.

    An axis name, or a term that has no entry, is its own axis with weight 1. An entry without weights
    gives `("", 0.0)`.
    """
    entry = load_lexicon().get(term)
    if entry is None or term in _KIND_BY_AXIS:
        return term, 1.0
    if not entry.weights:
        return "", 0.0
    axis = max(entry.weights, key=lambda name: abs(entry.weights[name]))
    return axis, entry.weights[axis]


def get_term_kind(term: str) -> str:
    """Return the clause kind of `term`, which its main axis determines. The default is "quality"."""
    axis, _ = get_main_axis(term)
    return _KIND_BY_AXIS.get(axis, "quality")

"""The result of evaluating a clip against a prompt, clause by clause."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from voicelex.display import MULTIPLE_SPEAKERS_MATCH_NOTE, escape_control_characters
from voicelex.prompts.query import Query, format_warnings

Verdict = Literal["holds", "unsure", "fails"]

# A verdict depends only on the probability, so that it never contradicts the number beside it. The
# failure threshold is low because the true decade of age often has a probability between 0.1 and 0.2.
HOLD_THRESHOLD = 0.6
FAIL_THRESHOLD = 0.1


class ClauseMatch(NamedTuple):
    """The result for one clause of a prompt.

    Attributes:
        text: The clause as written in the prompt.
        kind: sex, age, pitch, pace, energy, intonation, emotion, recording, quality, or the name of a
            categorical output, such as accent or language.
        read_as: The parser's interpretation, such as "age 55 or more".
        chance: The probability that the clause holds.
        verdict: That probability, thresholded.
    """

    text: str
    kind: str
    read_as: str
    chance: float
    verdict: Verdict


@dataclass(frozen=True, repr=False)
class Match:
    """How well a voice fits a prompt.

    Attributes:
        score: The geometric mean of the clause probabilities, from 0 to 1.
        clauses: The result for each clause.
        ignored: The spans that the model cannot score or parse. They do not affect `score`.
        corrections: Each misspelled word and its correction.
        coverage: The fraction of the prompt's demands that `score` evaluates, from 0 to 1.
        several_speakers: Whether the clip has multiple speakers. If they take turns, `score` and `clauses`
            are those of the speaker with the lowest score.
        notes: How accents and languages were interpreted or why they are not scored, and the highest
            probability of an age range that is too narrow to hold.
    """

    score: float
    clauses: list[ClauseMatch]
    ignored: list[str]
    corrections: dict[str, str]
    coverage: float
    several_speakers: bool
    notes: list[str]

    @classmethod
    def from_query(
        cls,
        query: Query,
        vectors: np.ndarray,
        class_probabilities: np.ndarray | None = None,
        *,
        has_multiple_speakers: bool,
    ) -> Self:
        """Evaluate `query` on the (speakers, axes) voice vectors of one clip, and keep the lowest score."""
        speaker_probabilities = query.constraints.compute_probabilities(vectors, class_probabilities)
        probabilities = speaker_probabilities[np.log(speaker_probabilities).sum(axis=1).argmin()]
        return cls.from_probabilities(query, probabilities, has_multiple_speakers=has_multiple_speakers)

    @classmethod
    def from_probabilities(
        cls, query: Query, probabilities: np.ndarray, *, has_multiple_speakers: bool = False
    ) -> Self:
        """Create the result for the (clauses,) probabilities that the clauses of `query` hold."""
        clauses = [
            ClauseMatch(
                text=clause.text,
                kind=clause.kind,
                read_as=clause.read_as,
                chance=probability,
                verdict=select_verdict(probability),
            )
            for clause, probability in zip(query.clauses, probabilities.tolist(), strict=True)
        ]
        return cls(
            score=float(np.exp(np.log(probabilities).mean())),
            clauses=clauses,
            ignored=list(query.ignored),
            corrections=dict(query.corrections),
            coverage=query.coverage,
            several_speakers=has_multiple_speakers,
            notes=[*query.notes, *_explain_narrow_ages(query)],
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON-serializable values."""
        return {
            "score": self.score,
            "coverage": self.coverage,
            "several_speakers": self.several_speakers,
            "clauses": [clause._asdict() for clause in self.clauses],
            "ignored": self.ignored,
            "corrections": self.corrections,
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        text_width = max(len(clause.text) for clause in self.clauses)
        lines = [f"match  {self.score:.2f}  coverage {self.coverage:.0%}"]
        for clause in self.clauses:
            line = f"{clause.verdict:6} {clause.chance:.2f}  {clause.text:{text_width}}  {clause.read_as}"
            lines.append(escape_control_characters(line))
        if self.several_speakers:
            lines.append(MULTIPLE_SPEAKERS_MATCH_NOTE)
        return "\n".join(lines + format_warnings(self.ignored, self.corrections, self.notes))


def select_verdict(probability: float) -> Verdict:
    """Return the verdict on a clause's probability, rounded to the two decimals that are displayed."""
    displayed_probability = round(probability, 2)
    if displayed_probability >= HOLD_THRESHOLD:
        return "holds"
    return "fails" if displayed_probability < FAIL_THRESHOLD else "unsure"


def _explain_narrow_ages(query: Query) -> list[str]:
    """Return a note for each age range that no voice can satisfy with the verdict "holds"."""
    constraints = query.constraints
    peaks = np.fmax(constraints.probability_curves.max(axis=1), constraints.child_probabilities)
    return [
        f"{clause.text}: age is imprecise, so no voice scores over {peak:.2f} on this range"
        for clause, peak in zip(query.clauses, peaks.tolist(), strict=True)
        if clause.kind == "age" and clause.absolute and select_verdict(peak) != "holds"
    ]

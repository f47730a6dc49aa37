"""Split the scoring of typed text into stages, so that a result never waits for the text model.

Words outside the lexicon need that model, whose first use downloads it and can fail.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from voicelex.errors import VocabularyError
from voicelex.scoring.scorer import Scorer
from voicelex.text.parser.clauses import Clause


class TextStage(NamedTuple):
    """The text that can be scored at one stage.

    Attributes:
        words: The words to score.
        prompt: The prompt, which can be blank.
        status: What the next stage is waiting for, or None in the last stage.
        error: Why some of the text was omitted for good, or None.
    """

    words: list[str]
    prompt: str
    status: str | None = None
    error: str | None = None


def generate_text_stages(scorer: Scorer, words: Sequence[str], prompt: str) -> Iterator[TextStage]:
    """Yield the text that needs no text model, and then all of it if the model is needed and loads."""
    clauses_by_text = {text: _find_unknown_clauses(scorer, text) for text in (*words, prompt)}
    unknown_clauses = [clause for clauses in clauses_by_text.values() for clause in clauses]
    if unknown_clauses:
        known_text = TextStage(
            words=[word for word in words if not clauses_by_text[word]],
            prompt=_remove_clauses(prompt, clauses_by_text[prompt]),
        )
        terms = ", ".join(dict.fromkeys(f"“{clause.term}”" for clause in unknown_clauses))
        yield known_text._replace(
            status=f"Loading the text model for {terms}. Its first use downloads it, which can take minutes."
        )
        try:
            scorer.resolve_clause_terms(unknown_clauses)
        except VocabularyError as error:
            yield known_text._replace(error=f"Not scored: {terms}. {error}")
            return
    yield TextStage(list(words), prompt)


def _find_unknown_clauses(scorer: Scorer, text: str) -> list[Clause]:
    """Return the clauses of `text` that need the text model."""
    try:
        clauses = scorer.parse_phrase(text).clauses
    except VocabularyError:
        return []  # The text is blank or invalid, which the view reports when it scores the text.
    return [
        clause
        for clause in clauses
        if clause.term
        and clause.term not in scorer.definitions
        and not scorer.resolver.contains_term(clause.term)
    ]


def _remove_clauses(prompt: str, clauses: Sequence[Clause]) -> str:
    """Replace each clause with a comma, which keeps a preceding "not" or "very" from the next word."""
    for clause in clauses:
        prompt = prompt[: clause.start] + ",".ljust(clause.end - clause.start) + prompt[clause.end :]
    return prompt if prompt.strip(", ") else ""

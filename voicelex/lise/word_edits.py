"""Translation of a word such as "deeper" into steps along a decomposer's named components."""

import functools
from collections.abc import Sequence

import numpy as np

from voicelex.errors import DataError
from voicelex.model import load_model
from voicelex.prompts.query import compile_query, try_compile_query
from voicelex.scoring.scorer import Scorer

# A component moves only if its name's correlation with the word reaches this magnitude.
_MIN_NAME_CORRELATION = 0.3
# The weight of each word in a name, relative to the one before it. Names list their best word first.
_WORD_WEIGHT_DECAY = 0.7


def compute_component_steps(word: str, component_names: Sequence[str]) -> np.ndarray:
    """Return a unit vector (components,) of steps toward `word`, in standard deviations of the weights.

    A component whose whole name is `word` moves alone. Otherwise each name is read as a direction on the
    bundled model's voice axes, and each component moves in proportion to the correlation between that
    direction and the word's among the reference voices. This needs no audio, so it works for any encoder.

    Raises:
        VocabularyError: If the model cannot score `word`.
        DataError: If no name is related to `word`.
    """
    steps = np.array([name.casefold() == word.casefold() for name in component_names], dtype=float)
    if not steps.any():
        scorer = _load_bundled_scorer()
        query = compile_query(scorer, word, with_classes=False)
        query.log_warnings()
        name_directions = np.array([_compute_name_direction(scorer, name) for name in component_names])
        word_direction = query.constraints.steering_steps @ query.constraints.directions
        directions = np.vstack([word_direction, name_directions])
        covariances = directions @ scorer.head.covariance @ directions.T
        stds = np.sqrt(np.diag(covariances).clip(1e-12))
        correlations = covariances[0, 1:] / (stds[0] * stds[1:])
        steps = np.where(np.abs(correlations) >= _MIN_NAME_CORRELATION, correlations, 0)
    if not steps.any():
        raise DataError(
            f"changes contains {word!r}, but no component's name is related to it. See component_names_, "
            "and pass a component's index."
        )
    return steps / np.linalg.norm(steps)


def _compute_name_direction(scorer: Scorer, name: str) -> np.ndarray:
    """Return the (axes,) direction of a name of the form "high word, high word; low: low word"."""
    high_words, _, low_words = name.partition("; low:")
    direction = np.zeros(len(scorer.head.axes))
    for sign, words in ((1, high_words), (-1, low_words)):
        for index, word in enumerate(words.split(",")):
            if _is_in_lexicon(scorer, word) and (query := try_compile_query(scorer, word)):
                word_direction = np.sign(query.constraints.steering_steps) @ query.constraints.directions
                direction += sign * _WORD_WEIGHT_DECAY**index * word_direction
    return direction


def _is_in_lexicon(scorer: Scorer, word: str) -> bool:
    """Return whether `word` can be read without the text model, which a name should not download."""
    if not word.strip():
        return False
    return not any(clause.is_out_of_vocabulary for clause in scorer.parse_phrase(word).clauses)


@functools.cache
def _load_bundled_scorer() -> Scorer:
    components = load_model(device="cpu")
    return Scorer(components.head, components.fingerprint, None, components.definitions)

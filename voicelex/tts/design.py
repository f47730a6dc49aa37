"""Design of new voices from a prompt: propose speaker vectors, and optionally render and refine them."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from voicelex.description import Description
from voicelex.display import escape_control_characters
from voicelex.prompts.match import FAIL_THRESHOLD, HOLD_THRESHOLD, Match
from voicelex.tts.search import VoiceSearch

logger = logging.getLogger(__name__)

# Maps a speaker vector to the synthesizer's audio and its Description.
type RenderFunction = Callable[[np.ndarray], tuple[Any, Description]]

# A refinement is rendered only if it is predicted to raise a candidate's score by this much.
_MIN_EXPECTED_GAIN = 0.02
# A failing clause is within reach if it has this fraction of the highest probability that it can have. That
# is low for a narrow age range, which fails for most voices of the right age too.
_MIN_RELATIVE_PROBABILITY = 0.4


@dataclass(frozen=True, eq=False, repr=False)
class Candidate:
    """A voice from `VoiceSteerer.design`.

    Attributes:
        speaker_vector: A float32 array with the shape of the fitted speaker vectors.
        match: How well the voice fits the prompt. It is measured on `audio`, or predicted if that is None.
        out_of_reach: The clauses, as written in the prompt, that the synthesizer cannot satisfy. They are
            the same for all the candidates of a call.
        audio: What `synthesize` returned for this voice, or None without `synthesize`.
        description: The Description of `audio`, or None without `synthesize`.
    """

    speaker_vector: np.ndarray
    match: Match
    out_of_reach: tuple[str, ...] = ()
    audio: Any = None
    description: Description | None = None

    def __repr__(self) -> str:
        lines = ["predicted, not rendered"] if self.description is None else []
        lines.append(repr(self.match))
        if self.out_of_reach:
            lines.append(_format_out_of_reach(self.out_of_reach))
        return "\n".join(lines)


def predict_candidates(search: VoiceSearch, count: int) -> list[Candidate]:
    """Return `count` distinct candidates with predicted matches."""
    points: list[Tensor] = []
    for _ in range(count):
        points.append(search.propose_point(points))
    return [Candidate(search.space.to_speaker_vector(point), search.predict_match(point)) for point in points]


def render_candidates(
    search: VoiceSearch, render_voice: RenderFunction, count: int, refinements: int
) -> list[Candidate]:
    """Render `count` distinct candidates, and then at most `refinements` attempts to improve them.

    Every render corrects the predictions from which the next point is chosen.
    """

    def render_point(point: Tensor) -> Candidate:
        speaker_vector = search.space.to_speaker_vector(point)
        audio, description = render_voice(speaker_vector.copy())
        match = search.add_render(point, description)
        return Candidate(speaker_vector, match, audio=audio, description=description)

    points: list[Tensor] = []
    candidates = []
    for _ in range(count):
        points.append(search.propose_point(points))
        candidates.append(render_point(points[-1]))

    for _ in range(refinements):
        refinement = _select_refinement(search, points, candidates)
        if refinement is None:
            break
        index, point = refinement
        candidate = render_point(point)
        if candidate.match.score > candidates[index].match.score:
            points[index] = point
            candidates[index] = candidate
    return candidates


def rank_candidates(candidates: Sequence[Candidate], search: VoiceSearch) -> list[Candidate]:
    """Sort `candidates` best first, set their `out_of_reach`, and log it.

    A clause is out of reach if it fails for every candidate. A prediction is an extrapolation, so unless
    it says that the clause holds, the clause is also out of reach if it fails for every fitted voice.
    """
    probabilities = np.array(
        [[clause.chance for clause in candidate.match.clauses] for candidate in candidates]
    )
    best_probabilities = probabilities.max(axis=0)
    if candidates[0].description is None:
        observed = np.minimum(best_probabilities, search.fitted_probabilities.max(axis=0))
        best_probabilities = np.where(best_probabilities >= HOLD_THRESHOLD, best_probabilities, observed)
    constraints = search.query.constraints
    peak_probabilities = np.fmax(constraints.probability_curves.max(axis=1), constraints.child_probabilities)
    thresholds = np.minimum(FAIL_THRESHOLD, _MIN_RELATIVE_PROBABILITY * peak_probabilities)
    out_of_reach = [
        search.query.clauses[index].text for index in np.flatnonzero(best_probabilities < thresholds)
    ]
    if out_of_reach:
        logger.warning("%s", _format_out_of_reach(out_of_reach))
    ranked = sorted(candidates, key=lambda candidate: -candidate.match.score)
    return [replace(candidate, out_of_reach=tuple(out_of_reach)) for candidate in ranked]


def _select_refinement(
    search: VoiceSearch, points: list[Tensor], candidates: Sequence[Candidate]
) -> tuple[int, Tensor] | None:
    """Return the index and new point of the refinement with the best predicted score, if any is a gain."""
    refinement = None
    best_score = 0.0
    for index, point in enumerate(points):
        refined_point = search.refine_point(point, points[:index] + points[index + 1 :])
        score = search.predict_match(refined_point).score
        # A gain over the measured score alone could be measurement noise.
        current_score = max(candidates[index].match.score, search.predict_match(point).score)
        if score > max(best_score, current_score + _MIN_EXPECTED_GAIN):
            refinement = (index, refined_point)
            best_score = score
    return refinement


def _format_out_of_reach(clause_texts: Sequence[str]) -> str:
    return escape_control_characters(f"out of this synthesizer's reach: {'; '.join(clause_texts)}")

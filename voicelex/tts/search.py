"""The search for points of a `SpeakerSpace` whose voices are predicted to match a prompt."""

import math

import numpy as np
import torch
from torch import Tensor

from voicelex.description import Description
from voicelex.prompts.match import Match
from voicelex.prompts.query import Query
from voicelex.tts.clause_costs import ClauseCosts
from voicelex.tts.fitted_voices import FittedVoices
from voicelex.tts.gaussian_process import GaussianProcess

# The cost of the regression is cubic in the number of voices.
_MAX_REGRESSION_VOICES = 1_000
_START_COUNT = 32
_START_NOISE = 0.2  # relative to the minimum separation
# The lengths of the gradient steps, in root mean square radii of the fitted voices.
_STEP_LENGTHS = np.geomspace(0.2, 0.01, 30).tolist()
# In nats per squared distance from the start. A voice that already matches therefore stays where it is.
_DISTANCE_PENALTY = 0.1
# Candidates are at least this far apart, relative to the median distance from a fitted voice to its nearest.
_MIN_RELATIVE_SEPARATION = 0.6
# Points repel each other within this multiple of the minimum separation, so that they settle outside it.
_REPULSION_RANGE = 1.2
_REPULSION_PENALTY = 5.0
# The accents of a voice that is not heard as English have the probability 0, whose logit is an outlier.
_MAX_CLASS_LOGIT = 6.0
_PROBABILITY_RANGE = (0.005, 0.995)  # as for a measured clause
# Gauss-Hermite quadrature for an expectation over the standard normal distribution.
_NODES, _NODE_WEIGHTS = map(torch.from_numpy, np.polynomial.hermite_e.hermegauss(7))


class VoiceSearch:
    """Bayesian optimization of one prompt's match score over a synthesizer's speaker vectors.

    A Gaussian process predicts each clause's z-score, and the search minimizes the expected cost of the
    clauses. The expectation keeps it away from points where the prediction is uncertain.

    Args:
        voices: The synthesizer's fitted voices.
        query: The prompt, compiled for `voices.voice_space`.
        rng: Selects the starting points.

    Attributes:
        space: The speaker vectors that are searched.
        query: The compiled prompt.
        fitted_probabilities: (voices, clauses) the probability that each clause holds for each fitted voice.
    """

    def __init__(self, voices: FittedVoices, query: Query, rng: np.random.Generator) -> None:
        self.space = voices.speaker_space
        self._voice_space = voices.voice_space
        self.query = query
        self._costs = ClauseCosts.from_constraints(query.constraints)
        self._rng = rng
        measurements = (voices.voice_vectors, voices.class_probabilities)
        self.fitted_probabilities = query.constraints.compute_probabilities(*measurements)
        scores = query.constraints.compute_scores(*measurements).astype(float)
        rows = np.argsort(-scores)[:: math.ceil(len(scores) / _MAX_REGRESSION_VOICES)]
        self._points = self.space.points[rows]
        self._start_probabilities = scores[rows] ** 2 / (scores[rows] ** 2).sum()
        self._process = GaussianProcess(self._points, self._compute_traits(*measurements)[rows])
        distances = torch.cdist(self._points, self._points)
        nearest_distances = distances.masked_fill(distances < 1e-3, math.inf).amin(1)
        self._min_separation = _MIN_RELATIVE_SEPARATION * float(nearest_distances.median())

    def propose_point(self, other_points: list[Tensor]) -> Tensor:
        """Return the best new point that is distinct from `other_points`.

        Each start is a random blend of two fitted voices, drawn in proportion to their squared scores.
        """
        rows = self._rng.choice(len(self._points), (2, _START_COUNT), p=self._start_probabilities)
        blend_weights = torch.from_numpy(self._rng.uniform(size=(_START_COUNT, 1)))
        starts = self._points[rows[0]].lerp(self._points[rows[1]], blend_weights)
        # The noise separates starts that coincide with each other or with one of `other_points`.
        noise = torch.from_numpy(self._rng.normal(size=starts.shape)) * self._points.std(0)
        starts = self.space.clip_points(starts + _START_NOISE * self._min_separation * noise)
        points = self._descend(starts, other_points)

        separations = self._compute_separations(points, other_points)
        if (separations < self._min_separation).all():
            return points[separations.argmax()]
        objectives = self._compute_objectives(points, starts, other_points)
        return points[objectives.masked_fill(separations < self._min_separation, math.inf).argmin()]

    def refine_point(self, point: Tensor, other_points: list[Tensor]) -> Tensor:
        """Return a better point near `point`, or `point` itself if that is too near `other_points`."""
        refined = self._descend(point[None], other_points)
        if self._compute_separations(refined, other_points) < self._min_separation:
            return point
        return refined[0]

    def add_render(self, point: Tensor, description: Description) -> Match:
        """Update the predictions with the Description of a render at `point`, and return its match."""
        voice_vectors = self._voice_space.project_description(description)[None]
        class_probabilities = self._voice_space.classes.from_dicts(description.classes)[None]
        self._process.add_render(point, self._compute_traits(voice_vectors, class_probabilities)[0])
        return Match.from_query(
            self.query, voice_vectors, class_probabilities, has_multiple_speakers=description.several_speakers
        )

    def predict_match(self, point: Tensor) -> Match:
        """Return the match of each clause's expected probability for a render at `point`."""
        node_probabilities = (-self._compute_node_costs(point[None])[:, 0]).exp()
        probabilities = _NODE_WEIGHTS @ node_probabilities / _NODE_WEIGHTS.sum()
        return Match.from_probabilities(self.query, probabilities.numpy().clip(*_PROBABILITY_RANGE))

    def _compute_traits(self, voice_vectors: np.ndarray, class_probabilities: np.ndarray) -> Tensor:
        """Return (voices, 2 * clauses) traits: each clause's z-score, and then its child weight."""
        constraints = self.query.constraints
        z_scores = constraints.compute_z_scores(voice_vectors, class_probabilities)
        class_logits = z_scores.clip(-_MAX_CLASS_LOGIT, _MAX_CLASS_LOGIT)
        z_scores = np.where(constraints.is_class_constraint, class_logits, z_scores)
        child_weights = voice_vectors @ self._costs.childhood_directions.numpy().T
        return torch.from_numpy(np.hstack([z_scores, child_weights])).double()

    def _compute_node_costs(self, points: Tensor) -> Tensor:
        """Return the cost of each clause at each quadrature node, of shape (nodes, points, clauses)."""
        means, stds = self._process.predict_traits(points)
        z_scores, child_weights = (means + _NODES[:, None, None] * stds).flatten(0, 1).chunk(2, dim=1)
        return self._costs.compute_costs(z_scores, child_weights).unflatten(0, (len(_NODES), -1))

    def _compute_separations(self, points: Tensor, other_points: list[Tensor]) -> Tensor:
        """Return the distance from each of `points` to the nearest of `other_points`."""
        if not other_points:
            return torch.full((len(points),), math.inf)
        return (points[:, None] - torch.stack(other_points)).norm(dim=2).amin(1)

    def _compute_objectives(self, points: Tensor, starts: Tensor, other_points: list[Tensor]) -> Tensor:
        expected_costs = _NODE_WEIGHTS @ self._compute_node_costs(points).mean(2) / _NODE_WEIGHTS.sum()
        separations = self._compute_separations(points, other_points) / self._min_separation
        return (
            expected_costs
            + _DISTANCE_PENALTY * (points - starts).square().sum(1)
            + _REPULSION_PENALTY * (_REPULSION_RANGE - separations).relu().square()
        )

    def _descend(self, starts: Tensor, other_points: list[Tensor]) -> Tensor:
        """Minimize the objective from each of `starts` by projected, normalized gradient descent."""
        points = starts
        for step_length in _STEP_LENGTHS:
            points = points.detach().requires_grad_()
            objective = self._compute_objectives(points, starts, other_points).sum()
            (gradients,) = torch.autograd.grad(objective, points)
            steps = step_length * torch.nn.functional.normalize(gradients)
            points = self.space.clip_points(points.detach() - steps)
        return points

"""Selection of the attributes that a caption can state with confidence. `styles` renders them as text."""

import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from voicelex.captions.classes import select_caption_classes
from voicelex.captions.emotions import detect_minority_emotion
from voicelex.captions.metadata import parse_metadata
from voicelex.captions.sound_quality import apply_sound_quality
from voicelex.heads.outputs import EMOTIONS
from voicelex.prompts.builder import get_constraint_builder, select_group_name
from voicelex.prompts.constraints import ConstraintBatch
from voicelex.prompts.intervals import POOR_RECORDING_OFFSET
from voicelex.scoring.scorer import Scorer
from voicelex.text.parser.clauses import Clause


class _Scale(NamedTuple):
    """A graded attribute, such as pitch, that a caption states as a level from -3 to 3."""

    word: str  # for the high end
    required_axis: str  # is exactly 0 in a voice vector if the attribute was not measured


_SCALES = {
    "pitch": _Scale("high pitched", "pitch"),
    "pace": _Scale("fast", "pace"),
    "intonation": _Scale("expressive", "pitch-movement"),
    "energy": _Scale("loud", "pace"),
    "noise": _Scale("noisy", "snr"),
    "room": _Scale("echoey", "snr"),
}
# The shrunk z-scores at which levels 1 ("slightly"), 2 and 3 ("very") begin.
_LEVEL_THRESHOLDS = (0.33, 0.8, 1.5)

_DEGRADATIONS = ("telephone", "clipped", "music behind")
_TIMBRE_WORDS = "bright-toned mellow breathy resonant hoarse gravelly smooth strained".split()
# The rated words that the annotators used in their everyday sense. Within a sex, "relaxed" correlates
# with "weak", "modest" and "dark" at over 0.8, "hard" most with "strict", and "elegant" most with "sexy".
# A reader would take "intellectual" as a claim about the person.
_RATED_WORDS = (
    "calm lively soft powerful weak clear muffled raspy intense friendly kind strict sweet reassuring sharp "
    "bright fluent halting"
).split()
_NON_NEUTRAL_EMOTIONS = tuple(name for name in EMOTIONS if name != "neutral")
# In years. The ranges overlap: a caption states the oldest adult group that is probable.
_AGE_RANGES = {
    "child": (0, 12),
    "young": (13, 35),
    "middle-aged": (38, math.inf),
    "older": (55, math.inf),
    "elderly": (65, math.inf),
}

# The probabilities from which a caption states an attribute.
SEX_PROBABILITY_THRESHOLD = 0.85
_PROBABILITY_THRESHOLD = 0.62
# Two words are redundant or contradictory if their correlation among speakers of one sex is outside these.
_MAX_CORRELATION = 0.8
_MIN_CORRELATION = -0.15
_MAX_QUALITY_COUNT = 5
_MAX_VERY_COUNT = 2  # only this many leading qualities can have the degree "very"


class GradedWord(NamedTuple):
    """A word with its degree: -1 for "slightly", 0 for none and 1 for "very"."""

    word: str
    degree: int


class CaptionAttributes(NamedTuple):
    """The content of a caption, independent of its style. None marks an attribute that it omits.

    Attributes:
        sex: "female" or "male".
        age_group: child, teenage, young, middle-aged, older or elderly.
        emotion: An emotion other than neutral, such as "angry" or "slightly sad".
        is_whispering: Whether the speech is whispered.
        levels: From -3 to 3, for those of pitch, pace, intonation, energy, noise and room that were measured.
        degradations: Any of "telephone", "clipped", "music behind", "dropouts" and "low quality".
        qualities: The voice qualities that probably apply, the most probable first.
        rated_words: The LibriTTS-P words that fit best, even if none of them is probable.
        classes: The known or likely class of each categorical output, such as the accent.
    """

    sex: str | None
    age_group: str | None
    emotion: str | None
    is_whispering: bool
    levels: Mapping[str, int]
    degradations: Sequence[str]
    qualities: Sequence[GradedWord]
    rated_words: Sequence[GradedWord]
    classes: Mapping[str, str] = MappingProxyType({})


class _CaptionConstraints:
    """The constraints of every attribute that a caption can state, relative to one reference group."""

    def __init__(self, scorer: Scorer, group_name: str) -> None:
        builder = get_constraint_builder(scorer, group_name)
        clauses = _create_attribute_clauses(scorer)
        terms = scorer.resolve_clause_terms(list(clauses.values()))
        constraints = {}
        for (name, clause), term in zip(clauses.items(), terms, strict=True):
            if constraint := builder.build_constraint(clause, term):
                constraints[name] = constraint

        self._names = list(constraints)
        self._z_score_offsets = POOR_RECORDING_OFFSET * np.isin(self._names, ["noisy", "echoey"])
        self._batch: ConstraintBatch | None = None
        self._correlations: dict[str, dict[str, float]] = {}
        if constraints:
            self._batch = ConstraintBatch.from_constraints(list(constraints.values()), scorer.head.axes)
            correlations = self._batch.directions @ builder.covariance @ self._batch.directions.T
            for name, row in zip(self._names, correlations.tolist(), strict=True):
                self._correlations[name] = dict(zip(self._names, row, strict=True))

    def compute_probabilities(self, vector: np.ndarray) -> dict[str, float]:
        """Return the probability of each attribute that the model can evaluate."""
        if self._batch is None:
            return {}
        probabilities = self._batch.compute_probabilities(vector[None])[0]
        return dict(zip(self._names, probabilities.tolist(), strict=True))

    def compute_child_probability(self, vector: np.ndarray) -> float:
        """Return the probability of a child from the childhood axis alone, or 0 without that axis."""
        if self._batch is None:
            return 0.0
        return float(self._batch.childhood_direction @ vector)

    def compute_shrunk_z_scores(self, vector: np.ndarray) -> dict[str, float]:
        """Return each attribute's z-score, multiplied by the square root of its reliability."""
        if self._batch is None:
            return {}
        z_scores = self._batch.compute_z_scores(vector) - self._z_score_offsets
        shrunk_z_scores = z_scores * self._batch.reliabilities**0.5
        return dict(zip(self._names, shrunk_z_scores.tolist(), strict=True))

    def select_compatible_words(
        self, candidates: Sequence[str], stated_signs: Mapping[str, int], max_correlation: float
    ) -> list[str]:
        """Greedily select the candidates that neither repeat nor contradict what the caption already says.

        Args:
            candidates: Words in order of preference.
            stated_signs: For each word already in the caption, 1, or -1 if its opposite is stated.
            max_correlation: The correlation from which two words are redundant.
        """
        words_by_stem: dict[str, str] = {}
        signs = list(stated_signs.items())
        for word in candidates:
            if len(words_by_stem) == _MAX_QUALITY_COUNT:
                break
            row = self._correlations[word]
            if all(_MIN_CORRELATION < sign * row[other] < max_correlation for other, sign in signs):
                stem = _get_stem(word)
                if stem not in words_by_stem:
                    words_by_stem[stem] = word
                    signs.append((word, 1))
        return list(words_by_stem.values())


def select_caption_attributes(
    scorer: Scorer,
    vector: np.ndarray,
    metadata: Mapping[str, Any] | None = None,
    class_probabilities: np.ndarray | None = None,
) -> CaptionAttributes:
    """Select what a caption says about a voice vector of shape (axes,).

    Levels and qualities are relative to the speaker's sex, as in the prompts that TTS models are trained on.
    The fields of `metadata` override the predictions. `class_probabilities` has the shape (classes,).
    """
    overrides = parse_metadata(scorer, metadata)
    predicted_sex, predicted_age_group = _predict_sex_and_age_group(scorer, vector)
    sex = overrides.get("sex", predicted_sex)
    age_group = overrides.get("age", predicted_age_group)

    group_name = select_group_name(scorer, sex, is_child=age_group == "child")
    constraints = _get_caption_constraints(scorer, group_name)
    probabilities = constraints.compute_probabilities(vector)
    z_scores = constraints.compute_shrunk_z_scores(vector)
    probable = {name for name, probability in probabilities.items() if probability >= _PROBABILITY_THRESHOLD}

    def rank_words(words: Sequence[str]) -> list[str]:
        return sorted(
            (word for word in words if word in probabilities), key=lambda word: -probabilities[word]
        )

    levels = _compute_levels(z_scores, vector, scorer.head.axes)
    predicted_emotion = next((name for name in rank_words(_NON_NEUTRAL_EMOTIONS) if name in probable), None)
    emotion = overrides.get("emotion", predicted_emotion)
    stated_signs = _get_delivery_signs(levels)
    if emotion is not None and emotion in probabilities:
        stated_signs[emotion] = 1
    elif "emotion" not in overrides and (minority_emotion := detect_minority_emotion(scorer.head, vector)):
        stated_signs[minority_emotion] = 1
        emotion = f"slightly {minority_emotion}"

    candidates = [word for word in rank_words(_TIMBRE_WORDS + _RATED_WORDS) if word in probable]
    qualities = constraints.select_compatible_words(candidates, stated_signs, _MAX_CORRELATION)
    rated_words = _order_rated_words(constraints, rank_words(_RATED_WORDS), stated_signs)
    degradations = [name for name in _DEGRADATIONS if name in probable and "noise" in levels]
    levels, degradations = apply_sound_quality(scorer.head, vector, levels, degradations)
    return CaptionAttributes(
        sex=sex,
        age_group=age_group,
        emotion=emotion,
        is_whispering="whispering" in probable and "whispering" in scorer.head.axes,
        levels=levels,
        degradations=degradations,
        qualities=_assign_degrees(qualities, probabilities, z_scores),
        rated_words=_assign_degrees(rated_words, probabilities, z_scores),
        classes=select_caption_classes(scorer.classes, class_probabilities, overrides),
    )


def _create_attribute_clauses(scorer: Scorer) -> dict[str, Clause]:
    """Return a clause for each sex, each age group and each caption word that the model supports."""
    scale_words = [scale.word for scale in _SCALES.values()]
    words = [
        *scale_words,
        *_DEGRADATIONS,
        *_TIMBRE_WORDS,
        *_RATED_WORDS,
        *_NON_NEUTRAL_EMOTIONS,
        "whispering",
    ]
    clauses = {}
    for word in words:
        term = word.replace("-", " ")
        if scorer.resolver.contains_term(term):
            clauses[word] = Clause(start=0, end=0, kind="", term=term)
    for sex in ("female", "male"):
        clauses[sex] = Clause(start=0, end=0, kind="sex", term=None, sex=sex)
    for age_group, (low, high) in _AGE_RANGES.items():
        clauses[age_group] = Clause(start=0, end=0, kind="age", term=None, bounds=("age", low, high))
    return clauses


def _get_caption_constraints(scorer: Scorer, group_name: str) -> _CaptionConstraints:
    cache_key = ("caption_constraints", group_name)
    return scorer.get_or_compute(cache_key, lambda: _CaptionConstraints(scorer, group_name))


def _get_stem(word: str) -> str:
    """Return the part before any hyphen, which "bright" and "bright-toned" have in common."""
    return word.partition("-")[0]


def _predict_sex_and_age_group(scorer: Scorer, vector: np.ndarray) -> tuple[str | None, str | None]:
    constraints = _get_caption_constraints(scorer, "all")
    probabilities = constraints.compute_probabilities(vector)
    if "child" not in probabilities:  # the model was trained without ages
        probabilities["child"] = constraints.compute_child_probability(vector)

    def find_first_probable(names: Sequence[str], threshold: float) -> str | None:
        return next((name for name in names if probabilities.get(name, 0) >= threshold), None)

    sex = find_first_probable(["female", "male"], SEX_PROBABILITY_THRESHOLD)
    age_groups = ["child", "elderly", "older", "middle-aged", "young"]
    return sex, find_first_probable(age_groups, _PROBABILITY_THRESHOLD)


def _compute_levels(z_scores: Mapping[str, float], vector: np.ndarray, axes: Sequence[str]) -> dict[str, int]:
    """Quantize the z-score of each measured scale to a level from -3 to 3."""
    levels = {}
    for name, scale in _SCALES.items():
        is_measured = scale.required_axis in axes and vector[axes.index(scale.required_axis)] != 0
        if is_measured and scale.word in z_scores:
            z_score = z_scores[scale.word]
            magnitude = sum(abs(z_score) >= threshold for threshold in _LEVEL_THRESHOLDS)
            levels[name] = magnitude if z_score >= 0 else -magnitude
    return levels


def _get_delivery_signs(levels: Mapping[str, int]) -> dict[str, int]:
    """Return 1 or -1 for the word of each delivery scale whose level is not 0."""
    signs = {}
    for name in ("pace", "intonation", "energy"):
        if level := levels.get(name):
            signs[_SCALES[name].word] = 1 if level > 0 else -1
    return signs


def _order_rated_words(
    constraints: _CaptionConstraints, ranked_words: Sequence[str], stated_signs: Mapping[str, int]
) -> list[str]:
    """Order the words: those consistent with the caption, the mutually consistent ones, then the rest."""
    consistent_with_caption = constraints.select_compatible_words(ranked_words, stated_signs, 1)
    mutually_consistent = constraints.select_compatible_words(ranked_words, {}, 1)
    return list(dict.fromkeys([*consistent_with_caption, *mutually_consistent, *ranked_words]))


def _assign_degrees(
    words: Sequence[str], probabilities: Mapping[str, float], z_scores: Mapping[str, float]
) -> list[GradedWord]:
    """Grade the leading words: one degree up for an extreme z-score, and one down for a low probability."""
    graded_words = []
    for rank, word in enumerate(words[:_MAX_QUALITY_COUNT]):
        degree = 0
        if rank < _MAX_VERY_COUNT and z_scores[word] >= _LEVEL_THRESHOLDS[-1]:
            degree += 1
        if probabilities[word] < _PROBABILITY_THRESHOLD:
            degree -= 1
        graded_words.append(GradedWord(word, degree))
    return graded_words

"""Naming of LISE components by the words and measures that correlate with their weights."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.linear_model import Ridge

from voicelex.audio.excerpts import create_excerpt_uri
from voicelex.audio.source import Audio
from voicelex.checkpoint.format import Location
from voicelex.encoders.base import validate_embeddings
from voicelex.errors import DataError
from voicelex.lise.decomposer import LISEDecomposer
from voicelex.lise.protocols import VoiceDescription
from voicelex.pages import write_page
from voicelex.pages.histograms import compute_histogram
from voicelex.runtime.threads import map_in_threads


class _TraitLabels(NamedTuple):
    """The words for high and low values of a trait, which is a measure or a word's score."""

    high: str
    low: str


_MEASURE_LABELS = {
    "pitch_hz": _TraitLabels("high-pitched", "low-pitched"),
    "pitch_movement_semitones": _TraitLabels("melodic", "monotone"),
    "pace_syllables_per_second": _TraitLabels("fast", "slow"),
    "pauses_percent": _TraitLabels("many pauses", "few pauses"),
    "brightness_db": _TraitLabels("bright-toned", "dull-toned"),
    "breathiness_db": _TraitLabels("breathy", "ringing"),
    "roughness_percent": _TraitLabels("rough", "smooth"),
}
# The number of words that are selected for each end of a component, and how many of them are in its name.
_MAX_SELECTED_WORDS = 6
_NAME_HIGH_WORD_COUNT = 3
_NAME_LOW_WORD_COUNT = 2
_MIN_WORD_RELIABILITY = 0.3
# A trait is redundant if its standard deviation is below this after the selected traits are regressed out.
_MIN_RESIDUAL_STD = 0.4
# The probability that a component unrelated to every trait gets a name. The documented limit is 5%, and the
# difference allows for the Monte Carlo error of one fixed set of permutations.
_SIGNIFICANCE_LEVEL = 0.03
_PERMUTATION_COUNT = 999
# A permutation that only exchanges tied weights reproduces the observed correlation up to rounding error.
_TIE_TOLERANCE = 1e-9
# Selection multiplies correlations by these factors. "feminine" is more informative than the many words
# that correlate with it, and "soft" is more informative than "not hard".
_SEX_WORDS = ("feminine", "masculine")
_SEX_LABEL_PREFERENCE = 1.08
_NEGATED_LABEL_PREFERENCE = 0.7


class Component(NamedTuple):
    """A description of one LISE component.

    Attributes:
        number: The component's index.
        name: Words for the high end, followed by words for the low end.
        words: Words for the high end, each with its correlation with the weight.
        measures: The correlation of each measure with the weight.
        highest: Example speakers with the highest weights.
        lowest: Example speakers with the lowest weights.
        low_words: Words for the low end, each with its correlation with the negated weight.
        example_weights: The weight of each speaker in `highest` and `lowest`.
    """

    number: int
    name: str
    words: dict[str, float]
    measures: dict[str, float]
    highest: list[str]
    lowest: list[str]
    low_words: dict[str, float]
    example_weights: dict[str, float]


def name_components(
    weights: Any, speakers: Mapping[str, VoiceDescription], *, examples: int = 3
) -> list[Component]:
    """Find descriptive words and example speakers for each component.

    A word is used only if its correlation with the weight passes a permutation test that is corrected for
    all the words tried. Fewer than 5% of random components get a word, for any number of speakers.

    Args:
        weights: Shape (speakers, components), in the order of `speakers`. They may be from any encoder.
        speakers: Each speaker's Description, by name.
        examples: The number of example speakers for each end of a component.
    """
    weights = validate_embeddings(weights)
    speaker_names = list(speakers)
    descriptions = list(speakers.values())
    if len(weights) != len(speakers) or len(speakers) < 2 * examples:
        raise DataError(
            f"got {len(weights)} rows of weights for {len(speakers)} speakers; expected one each, and at "
            f"least {2 * examples}."
        )
    traits, trait_labels = _collect_traits(descriptions)
    weight_z_scores = standardize_columns(weights.astype(float))
    critical_correlations = _compute_critical_correlations(weight_z_scores, traits)
    # Many weights are tied at zero. A linear fit is not clipped there, so it can break those ties.
    embeddings = np.array([description.embedding for description in descriptions], dtype=float)
    unclipped_weights = Ridge().fit(embeddings, weights).predict(embeddings).reshape(weights.shape)

    components = []
    for index, z_scores in enumerate(weight_z_scores.T):
        min_correlation = critical_correlations[index] + _TIE_TOLERANCE
        high_words = _select_words(z_scores, traits, trait_labels, min_correlation)
        low_words = _select_words(-z_scores, traits, trait_labels, min_correlation)
        measure_correlations = (z_scores @ traits / len(traits))[: len(_MEASURE_LABELS)]

        ascending_rows = np.lexsort([unclipped_weights[:, index], z_scores])
        highest_rows = ascending_rows[::-1][:examples]
        lowest_rows = ascending_rows[:examples]
        example_rows = [*highest_rows, *lowest_rows]
        components.append(
            Component(
                number=index,
                name=_format_name(list(high_words), list(low_words)),
                words=high_words,
                measures=dict(zip(_MEASURE_LABELS, measure_correlations.tolist(), strict=True)),
                highest=[speaker_names[row] for row in highest_rows],
                lowest=[speaker_names[row] for row in lowest_rows],
                low_words=low_words,
                example_weights={speaker_names[row]: float(weights[row, index]) for row in example_rows},
            )
        )
    return components


def fit_and_name_components(lise: LISEDecomposer, speakers: Mapping[str, VoiceDescription]) -> LISEDecomposer:
    """Fit `lise` on the speakers' embeddings, set its `component_names_` and return it."""
    lise.fit(list(speakers.values()))
    return assign_component_names(lise, speakers)


def assign_component_names(lise: LISEDecomposer, speakers: Mapping[str, VoiceDescription]) -> LISEDecomposer:
    """Set `component_names_` of a fitted decomposer from the speakers' Descriptions, and return it."""
    weights = lise.transform(list(speakers.values()))
    lise.component_names_ = [component.name for component in name_components(weights, speakers, examples=1)]
    return lise


def standardize_columns(values: np.ndarray) -> np.ndarray:
    """Return the z-scores of each column of `values`. A non-finite value has a z-score of 0."""
    masked_values = np.ma.masked_invalid(values)
    z_scores = (masked_values - masked_values.mean(axis=0)) / (masked_values.std(axis=0) + 1e-12)
    return z_scores.filled(0)


def write_explorer(
    path: Location,
    components: list[Component],
    weights: Any,
    clips: Mapping[str, Audio],
    *,
    stored_names: Sequence[str] | None = None,
) -> Path:
    """Write an HTML page with each component's histogram, words and playable examples.

    Args:
        path: The output file, which is also the return value.
        components: The result of `name_components`.
        weights: Shape (speakers, components).
        clips: One clip for each speaker, by name.
        stored_names: The decomposer's `component_names_`, which are shown beside the words in `components`.
    """
    weights = validate_embeddings(weights)
    cards = []
    clip_indices: dict[str, int] = {}
    for component in components:
        component_weights = weights[:, component.number]
        zero_count = int((component_weights == 0).sum())
        cards.append((component, compute_histogram(component_weights), zero_count))
        for speaker_name in (*component.highest, *component.lowest):
            clip_indices.setdefault(speaker_name, len(clip_indices))
    return write_page(
        Path(path),
        "explorer.html",
        cards=cards,
        speaker_count=len(weights),
        stored_names=stored_names,
        clip_indices=clip_indices,
        clips=list(
            map_in_threads(create_excerpt_uri, [clips[speaker_name] for speaker_name in clip_indices])
        ),
    )


def _collect_traits(descriptions: Sequence[VoiceDescription]) -> tuple[np.ndarray, list[_TraitLabels]]:
    """Return z-scores of shape (speakers, traits) and their labels: the measures, then reliable words."""
    reliabilities = descriptions[0].reliability
    words = [word for word, reliability in reliabilities.items() if reliability >= _MIN_WORD_RELIABILITY]
    rows = []
    for description in descriptions:
        measures = description.measures
        rows.append(
            [measures[name] for name in _MEASURE_LABELS] + [description.scores[word] for word in words]
        )

    # The correlation shown beside a scored word must be that word's, so a measure cannot share its label.
    labels = [
        _TraitLabels._make(f"{label} (measured)" if label in words else label for label in measure_labels)
        for measure_labels in _MEASURE_LABELS.values()
    ]
    labels += [_TraitLabels(high=word, low=f"not {word}") for word in words]
    return standardize_columns(np.array(rows, dtype=float)), labels


def _compute_critical_correlations(weights: np.ndarray, traits: np.ndarray) -> np.ndarray:
    """Return the magnitude that a significant correlation exceeds, for each component.

    This is the single-step max-T permutation test of Westfall and Young. Each of B permutations of the
    speakers gives M = max |corr(weight, trait)| over all traits. A correlation r has the adjusted p-value
    (1 + #{M >= |r|}) / (1 + B), which is at most alpha if |r| exceeds the floor(alpha (1 + B))-th largest M.
    The test assumes no distribution, so it holds for few speakers and for weights that are tied at zero.

    Args:
        weights: Shape (speakers, components), standardized.
        traits: Shape (speakers, traits), standardized.
    """
    rng = np.random.default_rng(0)
    max_correlations = np.empty((_PERMUTATION_COUNT, weights.shape[1]))
    for index in range(_PERMUTATION_COUNT):
        correlations = weights.T @ rng.permutation(traits) / len(traits)
        max_correlations[index] = np.abs(correlations).max(axis=1)
    rank = int(_SIGNIFICANCE_LEVEL * (1 + _PERMUTATION_COUNT))
    return np.sort(max_correlations, axis=0)[-rank]


def _select_words(
    z_scores: np.ndarray, traits: np.ndarray, labels: Sequence[_TraitLabels], min_correlation: float
) -> dict[str, float]:
    """Select words for the high end of a component by forward stepwise regression.

    Each step selects the trait with the largest partial correlation, given the traits already selected. A
    partial correlation can have the opposite sign to the marginal one, and that word would be false of the
    speakers. A trait is therefore eligible only if its marginal correlation has the same sign and a
    magnitude of at least `min_correlation`.

    Args:
        z_scores: Shape (speakers,), the standardized weights of the component.
        traits: Shape (speakers, traits), standardized.
        labels: The words for each trait.
        min_correlation: The minimum magnitude of a selected trait's marginal correlation.

    Returns:
        The words in order of selection, each with the magnitude of its marginal correlation.
    """
    speaker_count = len(z_scores)
    marginal_correlations = z_scores @ traits / speaker_count
    high_preferences = np.array([_get_preference(label.high) for label in labels])
    low_preferences = np.array([_get_preference(label.low) for label in labels])

    residuals = z_scores
    trait_residuals = traits
    selected_words = {}
    for _ in range(_MAX_SELECTED_WORDS):
        trait_stds = trait_residuals.std(axis=0)
        covariances = residuals @ standardize_columns(trait_residuals) / speaker_count
        partial_correlations = covariances / max(residuals.std(), 0.1)
        is_informative = trait_stds > _MIN_RESIDUAL_STD
        is_consistent = marginal_correlations * np.sign(partial_correlations) >= min_correlation
        partial_correlations = np.where(is_informative & is_consistent, partial_correlations, 0)

        preferences = np.where(partial_correlations > 0, high_preferences, low_preferences)
        best_index = int(np.argmax(np.abs(partial_correlations) * preferences))
        if partial_correlations[best_index] == 0:
            break
        best_labels = labels[best_index]
        word = best_labels.high if partial_correlations[best_index] > 0 else best_labels.low
        selected_words[word] = float(abs(marginal_correlations[best_index]))

        # Regress the selected trait out of the weights and out of all traits.
        regressor = trait_residuals[:, best_index] / trait_stds[best_index]
        residuals = residuals - regressor * (regressor @ residuals / speaker_count)
        trait_residuals = trait_residuals - np.outer(regressor, regressor @ trait_residuals / speaker_count)
    return selected_words


def _get_preference(word: str) -> float:
    """Return the factor by which selection multiplies the correlation of `word`."""
    if word in _SEX_WORDS:
        return _SEX_LABEL_PREFERENCE
    if word.startswith("not "):
        return _NEGATED_LABEL_PREFERENCE
    return 1.0


def _format_name(high_words: list[str], low_words: list[str]) -> str:
    if not high_words:
        return "no clear name"
    high_text = ", ".join(high_words[:_NAME_HIGH_WORD_COUNT])
    low_text = ", ".join(low_words[:_NAME_LOW_WORD_COUNT])
    return f"{high_text}; low: {low_text}"

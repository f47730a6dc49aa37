"""The agreement between a model's word scores and human ratings, with trivial baselines for comparison."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from voicelex.datasets.labels import Dataset, LabelMatrix
from voicelex.errors import DataError
from voicelex.evaluation import metrics
from voicelex.evaluation.class_metrics import ClassMetrics, compute_class_metrics
from voicelex.evaluation.clip_scores import ClipScores
from voicelex.evaluation.markdown import escape_markdown, format_markdown_table

MIN_EVALUATION_SPEAKERS = 3

# The text that introduces each entry of `EvaluationMetrics.values` in the summary's third column.
_COMPARISON_LABELS = {
    "sex alone r": "sex alone",
    "one annotator r": "one annotator against the others",
    "model against others r": "the model against the same others",
    "yes F1": "yes to everything",
    "fixed list F1": "best fixed list",
    "score deviation": "the scores' standard deviation",
}


class MetricEstimate(NamedTuple):
    """A metric's value, its 95% bootstrap interval over speakers, and a description of its baseline."""

    value: float
    low: float
    high: float
    baseline: str = ""


@dataclass(frozen=True)
class EvaluationMetrics:
    """The result of evaluating a model. `voicelex evaluate --json` prints these fields.

    Attributes:
        method: A description of the evaluation protocol.
        values: Summary metrics by name. Those that involve sex are present only if both sexes are.
        groups: For all, female and male speakers, the speaker count and the mean per-word Pearson's r.
        words: For each word, Pearson's r overall and within sex (None unless both sexes are present).
        traits: The results for age, emotion, voice quality and sex, by name.
        classes: The recalls of each categorical output, by its name.
    """

    method: str
    values: dict[str, float]
    groups: dict[str, tuple[int, float]]
    words: dict[str, tuple[float, float | None]]
    traits: dict[str, MetricEstimate] = field(default_factory=dict)
    classes: dict[str, ClassMetrics] = field(default_factory=dict)

    def to_markdown(self) -> str:
        """Format the method and the metrics as Markdown tables."""
        group_rows = [(name, count, correlation) for name, (count, correlation) in self.groups.items()]
        sections = [self.method]
        if self.words:
            sections += [
                self._format_summary_table(),
                format_markdown_table(["Speakers", "Count", "r"], group_rows),
                self._format_word_table(),
            ]
        sections += map(self._format_class_table, self.classes)
        if self.traits:
            sections.append(self._format_trait_table())
        return "\n\n".join(sections)

    def _format_summary_table(self) -> str:
        rows = [
            self._create_summary_row(
                "Mean per-word r", "r", ["sex alone r", "one annotator r", "model against others r"]
            )
        ]
        if "within sex r" in self.values:
            rows.append(self._create_summary_row("Within sex", "within sex r", []))
        if "micro-F1" in self.values:
            rows.append(self._create_summary_row("Micro-F1", "micro-F1", ["yes F1", "fixed list F1"]))
        rows.append(self._create_summary_row("Calibration error", "calibration error", ["score deviation"]))
        return format_markdown_table(["Measure", "Value", "Beside it"], rows)

    def _create_summary_row(
        self, title: str, key: str, comparison_keys: Sequence[str]
    ) -> tuple[str, float, str]:
        """Return the title, `values[key]`, and its interval and comparisons where `values` has them."""
        comparisons = []
        if f"{key} low" in self.values:
            low = self.values[f"{key} low"]
            high = self.values[f"{key} high"]
            comparisons.append(f"95% interval {low:.3f} to {high:.3f}")
        for comparison_key in comparison_keys:
            if comparison_key in self.values:
                comparisons.append(f"{_COMPARISON_LABELS[comparison_key]} {self.values[comparison_key]:.3f}")
        return title, self.values[key], "; ".join(comparisons)

    def _format_word_table(self) -> str:
        header = ["Word", "r"]
        if "within sex r" in self.values:
            header.append("Within sex")
        rows = []
        for word in sorted(self.words, key=lambda word: self.words[word][0], reverse=True):
            correlation, within_sex_correlation = self.words[word]
            row = [word, f"{correlation:.2f}"]
            if within_sex_correlation is not None:
                row.append(f"{within_sex_correlation:.2f}")
            rows.append(row)
        return format_markdown_table(header, rows)

    def _format_class_table(self, output_name: str) -> str:
        class_metrics = self.classes[output_name]
        summary = (
            f"Mean recall of {escape_markdown(output_name)}: {class_metrics.mean_recall:.3f} (95% interval "
            f"{class_metrics.low:.3f} to {class_metrics.high:.3f}; a guess gets "
            f"{1 / len(class_metrics.recalls):.3f})."
        )
        rows = [
            (name, class_metrics.speaker_counts[name], f"{recall:.2f}")
            for name, recall in class_metrics.recalls.items()
        ]
        return f"{summary}\n\n{format_markdown_table(['Class', 'Speakers', 'Recall'], rows)}"

    def _format_trait_table(self) -> str:
        rows = [
            (name, estimate.value, f"{estimate.low:.3f} to {estimate.high:.3f}", estimate.baseline)
            for name, estimate in self.traits.items()
        ]
        return format_markdown_table(["Test", "Value", "95% interval", "Baseline"], rows)


class _ScoredRatings(NamedTuple):
    """Scores aligned with mean ratings. The first three arrays have shape (rows, words)."""

    scores: np.ndarray
    ratings: np.ndarray
    weights: np.ndarray
    speaker_indices: np.ndarray  # (rows,)

    def compute_correlations(self) -> np.ndarray:
        return metrics.compute_correlations(self.scores, self.ratings, self.weights)

    def compute_mean_correlation(self, row_weights: np.ndarray) -> float:
        """Return the mean per-word r, with the weight of each row multiplied by `row_weights`."""
        weights = self.weights * row_weights[:, None]
        return float(metrics.compute_correlations(self.scores, self.ratings, weights).mean())

    def bootstrap_mean_correlation(self, name: str) -> dict[str, float]:
        """Return the mean per-word r and its 95% interval, as entries of `EvaluationMetrics.values`."""
        value, low, high = metrics.bootstrap_metric(self.compute_mean_correlation, self.speaker_indices)
        return {name: value, f"{name} low": low, f"{name} high": high}

    def center_by_sex(self, sexes: np.ndarray) -> _ScoredRatings:
        """Subtract each sex's mean score and mean rating, both taken over the rated elements."""
        return self._replace(
            scores=metrics.center_by_group(np.where(self.weights, self.scores, np.nan), sexes),
            ratings=metrics.center_by_group(np.where(self.weights, self.ratings, np.nan), sexes),
        )

    def select_words(self, mask: Sequence[bool]) -> _ScoredRatings:
        return self._replace(
            scores=self.scores[:, mask], ratings=self.ratings[:, mask], weights=self.weights[:, mask]
        )


def find_measurable_words(dataset: Dataset) -> tuple[str, ...]:
    """Return the words whose ratings vary and cover at least `MIN_EVALUATION_SPEAKERS` speakers."""
    matrix = dataset.pivot_word_labels()
    speaker_indices = matrix.speaker_indices
    words = []
    for word, ratings in zip(dataset.words, matrix.means.T, strict=True):
        is_rated = np.isfinite(ratings)
        speaker_count = len(set(speaker_indices[is_rated]))
        if speaker_count >= MIN_EVALUATION_SPEAKERS and np.ptp(ratings[is_rated]) > 0:
            words.append(word)
    return tuple(words)


def has_measurable_labels(dataset: Dataset) -> bool:
    """Return whether some word can be measured, or enough speakers have one of the dataset's classes."""
    for output_name in dataset.classes:
        matrix = dataset.pivot_class_labels(output_name)
        if len(set(matrix.speaker_indices[matrix.means.any(axis=1)])) >= MIN_EVALUATION_SPEAKERS:
            return True
    return bool(find_measurable_words(dataset))


def compute_metrics(method: str, clip_scores: ClipScores, dataset: Dataset) -> EvaluationMetrics:
    """Compare scores with word ratings and classes, giving every speaker the same weight.

    Args:
        method: A description of the evaluation protocol, for the report.
        clip_scores: Scores for each of `dataset.words`, for every encoded clip of `dataset`.
        dataset: The scored speakers and their ratings.
    """
    words = find_measurable_words(dataset)
    class_metrics = compute_class_metrics(clip_scores, dataset)
    if not words and not class_metrics:
        raise DataError(
            f"no word has ratings that vary among at least {MIN_EVALUATION_SPEAKERS} of these speakers."
        )
    if skipped_words := [word for word in dataset.words if word not in words]:
        method += f" Too few of them differ in {escape_markdown(', '.join(skipped_words))} to measure it."
        dataset = replace(dataset, words=words)
    if not words:
        return EvaluationMetrics(method=method, values={}, groups={}, words={}, classes=class_metrics)

    matrix = dataset.pivot_word_labels()
    sexes = np.array([dataset.speakers_by_key[key[:2]].sex for key in matrix.label_keys])
    scored_ratings = _ScoredRatings(
        scores=clip_scores.aggregate_columns(matrix.label_keys, [clip_scores.scores[word] for word in words]),
        ratings=matrix.means,
        weights=matrix.compute_speaker_weights(),
        speaker_indices=matrix.speaker_indices,
    )
    correlations = scored_ratings.compute_correlations().tolist()
    values = scored_ratings.bootstrap_mean_correlation("r")

    within_sex_correlations: list[float | None] = [None] * len(words)
    if {1, -1} <= set(sexes):
        within_sex_correlations = scored_ratings.center_by_sex(sexes).compute_correlations().tolist()
        values |= _compute_sex_metrics(scored_ratings, sexes, words)
    values |= _compute_rater_agreement(scored_ratings, matrix)
    values |= _compute_f1_metrics(clip_scores, matrix, words)
    values |= _compute_calibration_metrics(clip_scores, matrix, words)

    return EvaluationMetrics(
        method=method,
        values=values,
        groups=_compute_group_metrics(scored_ratings, sexes),
        words={
            word: (correlations[index], within_sex_correlations[index]) for index, word in enumerate(words)
        },
        classes=class_metrics,
    )


def _compute_sex_metrics(
    scored_ratings: _ScoredRatings, sexes: np.ndarray, words: Sequence[str]
) -> dict[str, float]:
    """Return the mean r within sex, and that of the baseline that knows only the sex.

    The within-sex mean excludes `SEX_WORDS`, unless there are no other words.
    """
    centered = scored_ratings.center_by_sex(sexes)
    word_mask = [word not in metrics.SEX_WORDS for word in words]
    if any(word_mask):
        centered = centered.select_words(word_mask)
    values = centered.bootstrap_mean_correlation("within sex r")

    baseline_scores = metrics.predict_from_sex(scored_ratings.ratings, sexes, scored_ratings.speaker_indices)
    baseline = scored_ratings._replace(scores=baseline_scores)
    values["sex alone r"] = float(baseline.compute_correlations().mean())
    return values


def _compute_rater_agreement(scored_ratings: _ScoredRatings, matrix: LabelMatrix) -> dict[str, float]:
    """Correlate each rater, and then the model, with the mean of the other raters."""
    rater_count = matrix.values.shape[1]
    if rater_count < 2:
        return {}
    weights = scored_ratings.weights
    rater_correlations = []
    model_correlations = []
    for rater_index in range(rater_count):
        other_raters_mean = np.delete(matrix.values, rater_index, axis=1).mean(axis=1)
        rater_correlations.append(
            metrics.compute_correlations(matrix.values[:, rater_index], other_raters_mean, weights)
        )
        model_correlations.append(
            metrics.compute_correlations(scored_ratings.scores, other_raters_mean, weights)
        )
    return {
        "one annotator r": float(np.mean(rater_correlations)),
        "model against others r": float(np.mean(model_correlations)),
    }


def _compute_f1_metrics(
    clip_scores: ClipScores, matrix: LabelMatrix, words: Sequence[str]
) -> dict[str, float]:
    """Return the micro-F1 of the model and two baselines. A word is positive if any rater used it."""
    if not set(words) <= clip_scores.probabilities.keys():
        return {}
    is_rated = np.isfinite(matrix.means)
    targets = matrix.values.max(axis=1) > 0
    columns = [clip_scores.probabilities[word] for word in words]
    predictions = clip_scores.aggregate_columns(matrix.label_keys, columns) >= 0.5
    fixed_predictions = metrics.find_best_fixed_list(targets, is_rated)
    return {
        "micro-F1": metrics.compute_micro_f1(predictions & is_rated, targets),
        "yes F1": metrics.compute_micro_f1(is_rated, targets),
        "fixed list F1": metrics.compute_micro_f1(fixed_predictions & is_rated, targets),
    }


def _compute_calibration_metrics(
    clip_scores: ClipScores, matrix: LabelMatrix, words: Sequence[str]
) -> dict[str, float]:
    """Return the calibration error, the mean over bins of |mean score - mean percentile rank of ratings|."""
    columns = [clip_scores.self_referenced_scores[word] for word in words]
    weights = matrix.compute_speaker_weights()
    is_rated = weights > 0
    scores = clip_scores.aggregate_columns(matrix.label_keys, columns)[is_rated]
    ranks = metrics.compute_percentile_ranks(matrix.means, weights)[is_rated]
    _, mean_scores, mean_ranks = metrics.compute_calibration_bins(scores, ranks).T
    return {
        "calibration error": float(np.abs(mean_scores - mean_ranks).mean()),
        "score deviation": float(scores.std()),
    }


def _compute_group_metrics(scored_ratings: _ScoredRatings, sexes: np.ndarray) -> dict[str, tuple[int, float]]:
    masks = {"all": np.ones(len(sexes), bool), "female": sexes == 1, "male": sexes == -1}
    groups = {}
    for name, mask in masks.items():
        speaker_count = len(set(scored_ratings.speaker_indices[mask]))
        if speaker_count >= MIN_EVALUATION_SPEAKERS:
            groups[name] = (speaker_count, scored_ratings.compute_mean_correlation(mask))
    return groups

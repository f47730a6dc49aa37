"""The evaluation of age, emotion, voice quality and sex against the labels of the data bundle's corpora."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from voicelex.datasets.ages import balance_by_decade, is_middle_aged
from voicelex.datasets.examples import CHILD_AGE_LIMIT, MIN_ADULT_AGE
from voicelex.datasets.labels import Dataset, LabeledSpeaker, LabelKey
from voicelex.evaluation.clip_scores import ClipScores
from voicelex.evaluation.metrics import bootstrap_metric, center_by_group, compute_correlations
from voicelex.evaluation.word_metrics import MetricEstimate
from voicelex.heads.outputs import EMOTIONS

# In the order of `EMOTIONS`.
EMOTION_SYNONYMS = ("furious", "revolted", "scared", "joyful", "emotionless", "gloomy")
_PVQD_LABEL_BY_WORD = {
    "breathy": "breathy",
    "rough": "rough",
    "strained": "strained",
    "hoarse": "hoarse",
    "raspy": "rough",
    "weak": "asthenic",
}
# The words that `compute_trait_metrics` needs scores for.
TRAIT_WORDS = (
    *EMOTIONS,
    *EMOTION_SYNONYMS,
    *_PVQD_LABEL_BY_WORD,
    "arousal",
    "old",
    "young",
    "middle-aged",
    "childlike",
    "feminine",
    "masculine",
)

_ADULT_AGE_CORPORA = ("common-voice", "crema-d", "pvqd")
_MIN_EVALUATED_AGE = 20  # years
_BASELINE_PITCH_THRESHOLD_HZ = 165

type _NamedEstimates = Iterator[tuple[str, MetricEstimate]]


class _ClipSubset(NamedTuple):
    """A selection of `rows` from `clip_scores`, with access to their labels in `dataset`."""

    clip_scores: ClipScores
    dataset: Dataset
    rows: np.ndarray

    @property
    def label_keys(self) -> list[LabelKey]:
        return [self.clip_scores.label_keys[row] for row in self.rows]

    @property
    def speakers(self) -> list[LabeledSpeaker]:
        """The speaker of each clip."""
        return [self.dataset.speakers_by_key[key[:2]] for key in self.label_keys]

    @property
    def speaker_indices(self) -> np.ndarray:
        speaker_ids = [f"{corpus}/{name}" for corpus, name, _ in self.label_keys]
        _, indices = np.unique(speaker_ids, return_inverse=True)
        return indices

    @property
    def weights(self) -> np.ndarray:
        """The (clips,) weights that sum to 1 for each speaker."""
        speaker_indices = self.speaker_indices
        return 1 / np.bincount(speaker_indices)[speaker_indices]

    @property
    def ages(self) -> np.ndarray:
        """The (clips,) labeled ages in years, with NaN where unknown."""
        return self.get_labels(["age"])[:, 0]

    def select_clips(self, mask: np.ndarray) -> _ClipSubset:
        return self._replace(rows=self.rows[mask])

    def select_corpora(self, *corpora: str) -> _ClipSubset:
        return self.select_clips(np.array([corpus in corpora for corpus, _, _ in self.label_keys]))

    def get_scores(self, words: Sequence[str]) -> np.ndarray:
        """Return scores of shape (clips, words)."""
        return np.column_stack([self.clip_scores.scores[word][self.rows] for word in words])

    def get_output(self, name: str) -> np.ndarray:
        """Return a head output or an acoustic measure, of shape (clips, 1)."""
        return self.clip_scores.outputs[name][self.rows, None]

    def get_labels(self, axes: Sequence[str]) -> np.ndarray:
        """Return labels of shape (clips, axes)."""
        return self.dataset.pivot_labels(axes).get_clip_means(self.label_keys)

    def estimate_metric(self, metric: Callable[[np.ndarray], float], baseline: str = "") -> MetricEstimate:
        """Bootstrap `metric`, a function of (clips,) weights under which all speakers count equally."""
        weights = self.weights
        value, low, high = bootstrap_metric(lambda counts: metric(weights * counts), self.speaker_indices)
        return MetricEstimate(value=value, low=low, high=high, baseline=baseline)

    def estimate_mean(self, values: np.ndarray, baseline: str = "") -> MetricEstimate:
        return self.estimate_metric(lambda weights: np.average(values, weights=weights), baseline)

    def estimate_correlation(
        self, scores: np.ndarray, labels: np.ndarray, baselines: Mapping[str, np.ndarray]
    ) -> MetricEstimate:
        """Estimate the mean r over columns, and describe the mean |r| of each predictor in `baselines`."""
        descriptions = []
        for name, values in baselines.items():
            correlation = np.abs(compute_correlations(values, labels, self.weights[:, None])).mean()
            descriptions.append(f"{name} {correlation:.2f}")
        return self.estimate_metric(
            lambda weights: compute_correlations(scores, labels, weights[:, None]).mean(),
            "; ".join(descriptions),
        )


def compute_trait_metrics(clip_scores: ClipScores, dataset: Dataset) -> dict[str, MetricEstimate]:
    """Evaluate emotion, voice quality, sex and, if the head predicts it, age, on individual clips.

    Args:
        clip_scores: Scores for all of `TRAIT_WORDS`. Clips of speakers outside `dataset` are ignored.
        dataset: The speakers of the data bundle to evaluate on.

    Returns:
        Estimates keyed by a description of the test.
    """
    rows = np.flatnonzero([key[:2] in dataset.speakers_by_key for key in clip_scores.label_keys])
    clips = _ClipSubset(clip_scores, dataset, rows)
    estimates = dict(_evaluate_emotions(clips))
    estimates.update(_evaluate_voice_qualities(clips))
    estimates.update(_evaluate_sex(clips))
    if "age" in clip_scores.outputs:
        adults = clips.select_corpora(*_ADULT_AGE_CORPORA)
        adults = adults.select_clips(adults.ages >= _MIN_EVALUATED_AGE)
        estimates.update(_evaluate_childhood(clips))
        estimates.update(_evaluate_adult_ages(adults))
        estimates.update(_evaluate_age_ranges(adults))
        estimates.update(_evaluate_emo_db_ages(clips))
    return estimates


def _evaluate_emotions(clips: _ClipSubset) -> _NamedEstimates:
    crema_d = clips.select_corpora("crema-d")
    emo_db = clips.select_corpora("emo-db")
    vote_fractions = crema_d.get_labels(EMOTIONS)
    acted_emotions = emo_db.get_labels([f"acted.{emotion}" for emotion in EMOTIONS])
    baselines = {"pitch alone": crema_d.get_output("pitch_hz")}

    word_sets = {"Six emotion words": EMOTIONS, ", ".join(EMOTION_SYNONYMS).capitalize(): EMOTION_SYNONYMS}
    for title, words in word_sets.items():
        correlation = crema_d.estimate_correlation(crema_d.get_scores(words), vote_fractions, baselines)
        yield f"{title}: r with CREMA-D's votes", correlation
        yield f"{title}: mean AUC on EMO-DB", _estimate_mean_auc(emo_db, words, acted_emotions)

    aroused_emotions = emo_db.get_labels(["acted.angry", "acted.fearful", "acted.happy"])
    arousal_auc = _estimate_mean_auc(emo_db, ["arousal"], aroused_emotions.sum(axis=1, keepdims=True))
    yield "arousal: AUC for angry, fearful or happy on EMO-DB", arousal_auc


def _estimate_mean_auc(clips: _ClipSubset, words: Sequence[str], targets: np.ndarray) -> MetricEstimate:
    """Estimate the mean ROC AUC of `words` for binary (clips, words) `targets`.

    The baseline is pitch, with whichever sign gives the higher AUC for each target.
    """
    pitch_aucs = _compute_aucs(np.nan_to_num(clips.get_output("pitch_hz")), targets)
    baseline_auc = 0.5 + np.abs(pitch_aucs - 0.5).mean()
    scores = clips.get_scores(words)
    return clips.estimate_metric(
        partial(_compute_mean_auc, scores, targets), f"pitch alone {baseline_auc:.2f}"
    )


def _compute_mean_auc(scores: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    return _compute_aucs(scores, targets, weights).mean()


def _compute_aucs(scores: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    scores = np.broadcast_to(scores, targets.shape)
    aucs = [
        roc_auc_score(targets[:, column], scores[:, column], sample_weight=weights)
        for column in range(targets.shape[1])
    ]
    return np.array(aucs)


def _evaluate_voice_qualities(clips: _ClipSubset) -> _NamedEstimates:
    pvqd = clips.select_corpora("pvqd")
    sites = np.array([speaker.site for speaker in pvqd.speakers])
    baselines = {"harmonicity alone": center_by_group(pvqd.get_output("harmonicity_db"), sites)}
    for word, label in _PVQD_LABEL_BY_WORD.items():
        scores = pvqd.get_scores([word])
        ratings = pvqd.get_labels([label])
        across_sites = compute_correlations(scores, ratings)[0]
        within_site = pvqd.estimate_correlation(
            center_by_group(scores, sites), center_by_group(ratings, sites), baselines
        )
        yield f"{word}: r with PVQD's {label}, within site ({across_sites:.2f} across sites)", within_site


def _evaluate_sex(clips: _ClipSubset) -> _NamedEstimates:
    for corpus in ("common-voice", "crema-d", "emo-db"):
        corpus_clips = clips.select_corpora(corpus)
        sexes = np.array([speaker.sex for speaker in corpus_clips.speakers])
        is_minor = corpus_clips.ages < MIN_ADULT_AGE
        mask = (sexes != 0) & ~is_minor
        adults = corpus_clips.select_clips(mask)
        is_female = sexes[mask] > 0

        log_pitches = adults.get_output("pitch_hz")[:, 0]
        is_high_pitched = log_pitches > np.log(_BASELINE_PITCH_THRESHOLD_HZ)
        baseline_accuracy = np.average(is_high_pitched == is_female, weights=adults.weights)
        baseline = f"pitch over {_BASELINE_PITCH_THRESHOLD_HZ} Hz {baseline_accuracy:.2f}"

        feminine_scores, masculine_scores = adults.get_scores(["feminine", "masculine"]).T
        is_correct = (feminine_scores > masculine_scores) == is_female
        accuracy = adults.estimate_mean(is_correct, baseline)
        yield f"feminine against masculine: share right in {corpus}", accuracy


def _evaluate_childhood(clips: _ClipSubset) -> _NamedEstimates:
    speechocean = clips.select_corpora("speechocean762")
    is_child = speechocean.ages < CHILD_AGE_LIMIT
    scores_by_name = {
        "childlike": speechocean.get_scores(["childlike"]),
        "childhood": speechocean.get_output("childhood"),
    }
    baseline_auc = roc_auc_score(is_child, np.nan_to_num(speechocean.get_output("pitch_hz")))
    for name, scores in scores_by_name.items():
        auc = speechocean.estimate_metric(
            partial(_compute_mean_auc, scores, is_child[:, None]), f"pitch alone {baseline_auc:.2f}"
        )
        yield f"{name}: AUC for under 13 in speechocean762", auc


def _evaluate_adult_ages(adults: _ClipSubset) -> _NamedEstimates:
    ages = adults.get_labels(["age"])
    predicted_ages = adults.get_output("age")

    def balance_weights(weights: np.ndarray) -> np.ndarray:
        return balance_by_decade(ages[:, 0], weights)[:, None]

    def estimate_balanced_correlation(
        values: np.ndarray, targets: np.ndarray, baseline: str = ""
    ) -> MetricEstimate:
        return adults.estimate_metric(
            lambda weights: compute_correlations(values, targets, balance_weights(weights))[0], baseline
        )

    balanced_weights = balance_weights(adults.weights)
    pitch_correlation = abs(compute_correlations(adults.get_output("pitch_hz"), ages, balanced_weights)[0])
    correlation = estimate_balanced_correlation(predicted_ages, ages, f"pitch alone {pitch_correlation:.2f}")
    yield "age_years: r, decades weighted equally", correlation

    mean_age = np.average(ages, weights=balanced_weights)
    baseline_error = np.average(np.abs(ages - mean_age), weights=balanced_weights)
    absolute_errors = np.abs(predicted_ages - ages)
    mean_error = adults.estimate_metric(
        lambda weights: np.average(absolute_errors, weights=balance_weights(weights)),
        f"the mean age {baseline_error:.1f}",
    )
    yield "age_years: mean error, decades weighted equally", mean_error

    for corpus in _ADULT_AGE_CORPORA:
        clips = adults.select_corpora(corpus)
        correlation = clips.estimate_correlation(
            clips.get_output("age"), clips.get_labels(["age"]), {"pitch alone": clips.get_output("pitch_hz")}
        )
        yield f"age_years: r within {corpus}", correlation

    for word, targets in {"old": ages, "young": -ages, "middle-aged": is_middle_aged(ages)}.items():
        correlation = estimate_balanced_correlation(adults.get_scores([word]), targets)
        yield f"{word}: r with true age, decades weighted equally", correlation


def _evaluate_age_ranges(adults: _ClipSubset) -> _NamedEstimates:
    range_widths = (adults.get_output("age.high") - adults.get_output("age.low"))[:, 0]
    mean_width = np.average(range_widths, weights=adults.weights)
    yield f"age_range, {mean_width:.0f} years wide: share of ages held", _estimate_age_coverage(adults)

    # Common Voice gives only the decade.
    has_exact_age = np.array([speaker.corpus != "common-voice" for speaker in adults.speakers])
    exact_age_clips = adults.select_clips(has_exact_age)
    yield "age_range: share held, where ages are exact", _estimate_age_coverage(exact_age_clips)

    older_clips = adults.select_clips(adults.ages > 55)
    yield "age_range: share held, over 55", _estimate_age_coverage(older_clips)


def _evaluate_emo_db_ages(clips: _ClipSubset) -> _NamedEstimates:
    emo_db = clips.select_corpora("emo-db")
    absolute_errors = np.abs(emo_db.get_output("age")[:, 0] - emo_db.ages)
    yield "age_years: mean error on EMO-DB", emo_db.estimate_mean(absolute_errors)
    yield "age_range: share held on EMO-DB", _estimate_age_coverage(emo_db)

    acted_emotions = emo_db.get_labels([f"acted.{emotion}" for emotion in EMOTIONS])
    predicted_ages = emo_db.get_output("age")[:, 0]
    age_ranges = []
    for actor_index in np.unique(emo_db.speaker_indices):
        emotion_masks = acted_emotions.T.astype(bool) & (emo_db.speaker_indices == actor_index)
        age_ranges.append(np.ptp([predicted_ages[mask].mean() for mask in emotion_masks if mask.any()]))
    median_range = bootstrap_metric(
        lambda counts: np.median(np.repeat(age_ranges, counts.astype(int))), np.arange(len(age_ranges))
    )
    yield (
        "age_years: median range of an actor's mean across emotions on EMO-DB",
        MetricEstimate(*median_range),
    )


def _estimate_age_coverage(clips: _ClipSubset) -> MetricEstimate:
    """Estimate the fraction of clips whose predicted age range contains the labeled age."""
    ages = clips.get_labels(["age"])
    is_covered = (clips.get_output("age.low") <= ages) & (ages <= clips.get_output("age.high"))
    return clips.estimate_mean(is_covered[:, 0])

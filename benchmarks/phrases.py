"""Accuracy on words and phrases outside the lexicon, and on those that must get no score.

Usage: python benchmarks/phrases.py [events]

The phrases are in phrases.toml. `events` instead tests whether correlates could detect vocal events, and
needs VOICELEX_SOURCES.
"""

import sys
import tomllib
from pathlib import Path

import numpy as np
from shared import get_sources_directory, load_predictor, print_table
from sklearn.metrics import roc_auc_score
from vocabulary import SCORER, WORD_LISTS, load_rated_dataset, predict_held_out_vectors, project_vectors

from voicelex.datasets.sources import read_source_index
from voicelex.errors import AudioError
from voicelex.evaluation.metrics import compute_correlations
from voicelex.scoring.scorer import ESTIMATE_SHRINKAGE
from voicelex.text.lexicon import load_lexicon, load_paraphrases
from voicelex.text.normalization import normalize_phrase

PHRASES_BY_SPLIT = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
BOOTSTRAP_SAMPLE_COUNT = 2_000
PLAIN_SPEECH_STRIDE = 5


def select_held_out(phrases):
    """Return the phrases that are not among the adapter's training texts."""
    training_texts = load_lexicon().keys() | load_paraphrases().keys()
    return [phrase for phrase in phrases if normalize_phrase(phrase) not in training_texts]


def benchmark_paraphrases(voice_vectors, ratings):
    """Correlate each paraphrase's score with its word's ratings. An unsupported phrase counts as r = 0."""
    word_count = len(SCORER.head.words)
    word_correlations = compute_correlations(voice_vectors[:, :word_count], ratings)
    resampled_words = np.random.default_rng(0).integers(word_count, size=(BOOTSTRAP_SAMPLE_COUNT, word_count))
    rows = []
    for split, groups in PHRASES_BY_SPLIT.items():
        phrases_by_word = [select_held_out(groups["paraphrases"][word]) for word in SCORER.head.words]
        phrases = [phrase for word_phrases in phrases_by_word for phrase in word_phrases]
        word_indices = np.repeat(np.arange(word_count), list(map(len, phrases_by_word)))
        terms = SCORER.resolve_phrases(phrases)
        correlations = compute_correlations(project_vectors(voice_vectors, terms), ratings[:, word_indices])

        mean_by_word = np.bincount(word_indices, correlations) / np.bincount(word_indices)
        resampled_ratios = mean_by_word[resampled_words].sum(1) / word_correlations[resampled_words].sum(1)
        low, high = np.quantile(resampled_ratios, [0.025, 0.975])
        is_supported = np.array([term.is_supported for term in terms])
        estimates = ESTIMATE_SHRINKAGE * SCORER.get_vocabulary(phrases).reliabilities
        rows.append(
            (
                split,
                len(phrases),
                f"{mean_by_word.sum() / word_correlations.sum():.3f}",
                f"{low:.2f} to {high:.2f}",
                int((~is_supported).sum()),
                int((correlations < 0).sum()),
                f"{correlations[is_supported].mean():.2f}",
                f"{estimates[is_supported].mean():.2f}",
            )
        )
    header = ["Split", "Phrases", "Ratio", "95% interval", "Unheard", "Wrong signs", "r", "Estimated r"]
    print_table(
        f"Paraphrases, relative to the rated words' r of {word_correlations.mean():.3f}", header, rows
    )


def benchmark_abstention():
    rows = []
    for split, groups in PHRASES_BY_SPLIT.items():
        for kind, phrases in groups["terms"].items():
            terms = SCORER.resolve_phrases(select_held_out(phrases))
            rows.append((split, kind, len(terms), sum(not term.is_supported for term in terms)))
    print_table("Terms outside the lexicon", ["Split", "Kind", "Terms", "Unheard"], rows)


def benchmark_event_correlates():
    """Compare real events with read speech. A clip that is rejected as containing no speech scores 0."""
    predictor = load_predictor()
    correlates = WORD_LISTS["event_correlates"]
    for event, weights in correlates.items():
        predictor.define(event, weights)

    def score_clips(source_rows):
        paths = [row["audio_blob"] for row in source_rows]
        scores = np.zeros((len(paths), len(correlates)))
        for row, result in enumerate(predictor.describe_batch(paths, list(correlates), errors="return")):
            if not isinstance(result, AudioError):
                scores[row] = [result.scores[event] for event in correlates]
        return scores

    event_rows = read_source_index(get_sources_directory(), "test-vocal-events")
    speech_rows = read_source_index(get_sources_directory(), "test-speech-accent-archive")
    event_scores = score_clips(event_rows)
    speech_scores = score_clips(speech_rows[::PLAIN_SPEECH_STRIDE])
    labels = np.array([row["label"] for row in event_rows])

    rows = []
    for column, event in enumerate(correlates):
        positives = event_scores[labels == event, column]
        negatives = speech_scores[:, column]
        is_event = [True] * len(positives) + [False] * len(negatives)
        auc = roc_auc_score(is_event, np.concatenate([positives, negatives]))
        false_alarm_rate = (negatives > 0.5).mean()
        rows.append(
            (event, len(positives), int((positives == 0).sum()), f"{auc:.2f}", f"{false_alarm_rate:.0%}")
        )
    header = ["Event", "Clips", "Rejected", "AUC", "Read speech over 0.5"]
    print_table(f"Correlates of vocal events, against {len(speech_scores)} readers", header, rows)


def main():
    arguments = sys.argv[1:]
    if arguments == ["events"]:
        benchmark_event_correlates()
    elif arguments:
        sys.exit(__doc__)
    else:
        benchmark_abstention()
        benchmark_paraphrases(predict_held_out_vectors(), load_rated_dataset().pivot_word_labels().means)


if __name__ == "__main__":
    main()

"""Accuracy of the base and large models on held-out speakers: overall, and by accent, sex and age.

Usage: VOICELEX_DATA=DATA VOICELEX_SOURCES=SOURCES python benchmarks/groups.py CACHE

CACHE is the directory that stores the backbone's statistics, as for `voicelex train --shipped`.
"""

import argparse
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
from shared import DATA_DIRECTORY, get_sources_directory, load_components, print_table

from voicelex.audio.source import Clip
from voicelex.datasets.bundle import read_data_bundle
from voicelex.datasets.classes import ACCENT_CLASSES
from voicelex.datasets.corpora.common_voice_english import COMMON_VOICE_EN
from voicelex.datasets.corpora.speech_accent_archive import read_speech_accent_archive
from voicelex.datasets.head_datasets import read_head_datasets
from voicelex.datasets.labels import Dataset, get_class_label
from voicelex.evaluation.class_metrics import align_class_labels
from voicelex.evaluation.clip_scores import create_scorer, score_speakers
from voicelex.evaluation.metrics import bootstrap_metric, compute_correlations
from voicelex.evaluation.trait_metrics import TRAIT_WORDS, compute_trait_metrics
from voicelex.evaluation.word_metrics import compute_metrics
from voicelex.heads.classifiers import ACCENT_OUTPUT, LANGUAGE_OUTPUT, OTHER_CLASS
from voicelex.model import load_model
from voicelex.training.augmentation.loading import load_training_augmenter
from voicelex.training.encoding import encode_dataset
from voicelex.training.heads.fit import fit_head
from voicelex.training.release.backbone_features import (
    LARGE_BACKBONE,
    BackboneCache,
    attach_backbone_datasets,
    attach_backbone_statistics,
)
from voicelex.training.release.features import encode_head_datasets

ADULT_AGE = 18
AGE_RANGES = ((18, 30), (30, 45), (45, 60), (60, 100))
PROBABILITY_BINS = ((0.3, 0.5), (0.5, 0.7), (0.7, 0.9), (0.9, 1.01))
MIN_LANGUAGE_SPEAKER_COUNT = 3


class ScoredClips:
    """One head's results for the encoded clips of a dataset. Each array has one entry per clip."""

    def __init__(self, head, dataset):
        self.dataset = dataset
        self.scores = score_speakers(create_scorer(head), dataset.speakers, TRAIT_WORDS)
        speakers = [dataset.speakers_by_key[key[:2]] for key in self.scores.label_keys]
        self.corpora = np.array([speaker.corpus for speaker in speakers])
        self.sexes = np.array([speaker.sex for speaker in speakers])
        self.speaker_indices = np.unique(["/".join(s.key) for s in speakers], return_inverse=True)[1]
        self.weights = 1 / np.bincount(self.speaker_indices)[self.speaker_indices]
        self.ages = self.get_labels(["age"])[:, 0]
        self.predicted_ages = self.scores.outputs["age"]

    def get_labels(self, axes):
        return self.dataset.pivot_labels(axes).get_clip_means(self.scores.label_keys)

    def compute_mean(self, values, mask):
        return np.average(values[mask], weights=self.weights[mask])


def format_estimate(value, low, high, digits=3):
    return f"{value:.{digits}f}", f"{low:.{digits}f} to {high:.{digits}f}"


def evaluate_words(datasets):
    """Print the rated words' metrics, with each speaker scored by a regression that leaves them out."""
    rated = datasets.held_out.select_speakers(s for s in datasets.held_out.speakers if s.corpus == "libritts")
    # The ratings of speakers without audio are in both datasets.
    rated = replace(rated, labels=[label for label in rated.labels if label[:2] in rated.speakers_by_key])
    dataset = Dataset.concatenate([datasets.training, rated])
    dataset = replace(dataset, labels=[label for label in dataset.labels if label.corpus == "libritts"])
    metrics = compute_metrics("## The rated words", fit_head(dataset).held_out, dataset)
    print(metrics.to_markdown(), flush=True)


def evaluate_traits(title, clips_by_size):
    """Print each model's results for age, emotion, voice quality and sex."""
    for size, clips in clips_by_size.items():
        estimates = compute_trait_metrics(clips.scores, clips.dataset)
        rows = [(name, *format_estimate(*row[:3]), row.baseline) for name, row in estimates.items()]
        print_table(f"{title}: {size}", ["Test", "Value", "Interval", "Baseline"], rows)


def evaluate_archive_ages(clips_by_size):
    """Print the correlation and the mean error of the adults' ages in the Speech Accent Archive."""
    rows = []
    for size, clips in clips_by_size.items():
        is_adult = clips.ages >= ADULT_AGE
        rows.append(
            (
                size,
                is_adult.sum(),
                *estimate_age_metrics(clips.predicted_ages[is_adult], clips.ages[is_adult]),
            )
        )
    ages = clips.ages[is_adult]
    rows.append(("The median age", len(ages), "", "", f"{np.abs(ages - np.median(ages)).mean():.1f}", ""))
    print_table(
        "Age in the Speech Accent Archive", ["Model", "Speakers", "r", "Interval", "Error", "Interval"], rows
    )


def estimate_age_metrics(predicted_ages, ages):
    speaker_indices = np.arange(len(ages))
    correlation = bootstrap_metric(
        lambda counts: compute_correlations(predicted_ages[:, None], ages[:, None], counts[:, None])[0],
        speaker_indices,
    )
    errors = np.abs(predicted_ages - ages)
    mean_error = bootstrap_metric(lambda counts: np.average(errors, weights=counts), speaker_indices)
    return *format_estimate(*correlation), *format_estimate(*mean_error, digits=1)


def evaluate_accents(clips_by_corpus):
    """Print the recall of each accent class, and how often a class holds at each predicted probability."""
    recall_rows = []
    calibration_rows = []
    for corpus, clips in clips_by_corpus.items():
        labeled = align_class_labels(clips.scores, clips.dataset, ACCENT_OUTPUT)
        metrics = labeled.compute_metrics()
        recalls = [f"{metrics.recalls[name]:.2f} ({metrics.speaker_counts[name]})" for name in ACCENT_CLASSES]
        recall_rows.append(
            (corpus, *format_estimate(metrics.mean_recall, metrics.low, metrics.high), *recalls)
        )
        weights = np.broadcast_to(labeled.weights[:, None], labeled.targets.shape)
        for low, high in PROBABILITY_BINS:
            mask = (labeled.probabilities >= low) & (labeled.probabilities < high)
            fraction = np.average(labeled.targets[mask], weights=weights[mask])
            calibration_rows.append((corpus, f"{low} to {min(high, 1)}", mask.sum(), fraction))
    print_table("Accent: recall (speakers)", ["Corpus", "Mean", "Interval", *ACCENT_CLASSES], recall_rows)
    print_table("Accent: calibration", ["Corpus", "Probability", "Count", "True"], calibration_rows)


def evaluate_languages(held_out, archive):
    """Print the recall of Common Voice's languages, and of the known language of each other corpus."""
    common_voice = held_out.dataset.select_speakers(
        s for s in held_out.dataset.speakers if s.corpus == "common-voice"
    )
    labeled = align_class_labels(held_out.scores, common_voice, LANGUAGE_OUTPUT)
    speaker_counts = labeled.compute_metrics().speaker_counts
    rows = []
    for min_count in (1, MIN_LANGUAGE_SPEAKER_COUNT):
        names = [name for name, count in speaker_counts.items() if count >= min_count and name != OTHER_CLASS]

        def compute_mean_recall(counts, names=names):
            recalls = labeled.compute_recalls(counts)
            return np.mean([recalls[name] for name in names if name in recalls])

        estimate = bootstrap_metric(compute_mean_recall, labeled.speaker_indices)
        rows.append(
            (f"{len(names)} languages with {min_count} or more speakers", *format_estimate(*estimate))
        )
    rows.append(("Other languages", labeled.compute_recalls()[OTHER_CLASS], ""))

    known_languages = dict.fromkeys([COMMON_VOICE_EN, "crema-d", "speechocean762"], "English") | {
        "emo-db": "German"
    }
    for corpus, language in known_languages.items():
        is_correct = is_most_probable(held_out, LANGUAGE_OUTPUT, language)
        rows.append(
            (f"{corpus}, {language}", held_out.compute_mean(is_correct, held_out.corpora == corpus), "")
        )
    rows.append(
        ("Speech Accent Archive, English", is_most_probable(archive, LANGUAGE_OUTPUT, "English").mean(), "")
    )
    print_table("Language", ["Speech", "Recall", "Interval"], rows)


def is_most_probable(clips, output_name, class_name):
    prefix = get_class_label(output_name, "")
    columns = {
        label: values
        for label, values in clips.scores.class_probabilities.items()
        if label.startswith(prefix)
    }
    return columns[get_class_label(output_name, class_name)] == np.max(list(columns.values()), axis=0)


def build_group_masks(clips):
    masks = {"Women": clips.sexes == 1, "Men": clips.sexes == -1}
    for start, stop in AGE_RANGES:
        masks[f"Aged {start} to {stop - 1}"] = (clips.ages >= start) & (clips.ages < stop)
    for name in ACCENT_CLASSES:
        masks[f"Accent: {name}"] = clips.get_labels([get_class_label(ACCENT_OUTPUT, name)])[:, 0] == 1
    return masks


def evaluate_groups(clips_by_size):
    """Print each model's accuracy for the adults of each sex, age and accent."""
    for size, clips in clips_by_size.items():
        scores = clips.scores
        is_sex_correct = (scores.scores["feminine"] > scores.scores["masculine"]) == (clips.sexes == 1)
        is_in_range = (scores.outputs["age.low"] <= clips.ages) & (clips.ages <= scores.outputs["age.high"])
        age_errors = clips.predicted_ages - clips.ages
        columns = {
            "Sex correct": (is_sex_correct, ".0%"),
            "Age error": (np.abs(age_errors), ".1f"),
            "Age bias": (age_errors, "+.1f"),
            "Age in range": (is_in_range, ".0%"),
        }
        if scores.class_probabilities:
            targets = clips.get_labels([get_class_label(ACCENT_OUTPUT, name) for name in ACCENT_CLASSES])
            predictions = np.column_stack(
                [is_most_probable(clips, ACCENT_OUTPUT, name) for name in ACCENT_CLASSES]
            )
            columns["Accent correct"] = ((targets * predictions).sum(axis=1), ".0%")
            columns["English recognized"] = (is_most_probable(clips, LANGUAGE_OUTPUT, "English"), ".0%")

        rows = []
        for name, group_mask in build_group_masks(clips).items():
            mask = group_mask & (clips.ages >= ADULT_AGE)
            cells = [format(clips.compute_mean(values, mask), spec) for values, spec in columns.values()]
            rows.append((name, round(clips.weights[mask].sum()), *cells))
        print_table(f"By group: {size}", ["Group", "Speakers", *columns], rows)


def encode_archive(pipeline, speaker_count):
    """Encode each speaker's first window. After `speaker_count` in seeded order, skip the accent "other"."""
    archive = read_speech_accent_archive(get_sources_directory())
    shuffled = sorted(archive.speakers, key=lambda speaker: zlib.crc32(speaker.name.encode()))
    other_labels = archive.labels_by_axis[get_class_label(ACCENT_OUTPUT, OTHER_CLASS)]
    other_names = {label.speaker for label in other_labels if label.value}
    archive = archive.exclude_speakers(s for s in shuffled[speaker_count:] if s.name in other_names)
    cropped_speakers = [
        replace(speaker, clips=(Clip(speaker.clips[0], duration=LARGE_BACKBONE.window_seconds),))
        for speaker in archive.speakers
    ]
    encoded, _ = encode_dataset(pipeline, replace(archive, speakers=cropped_speakers))
    speakers = [replace(s, clips=archive.speakers_by_key[s.key].clips) for s in encoded.speakers]
    return replace(encoded, speakers=speakers)


def evaluate_models(heads, held_out, held_out_subset, archive):
    """Print all tables. `held_out_subset` and `archive` have backbone statistics."""
    evaluate_traits("All held-out clips", {"base": ScoredClips(heads["base"], held_out)})
    subset_clips = {size: ScoredClips(head, held_out_subset) for size, head in heads.items()}
    archive_clips = {size: ScoredClips(head, archive) for size, head in heads.items()}
    evaluate_traits("The clips with backbone statistics", subset_clips)
    evaluate_archive_ages(archive_clips)
    evaluate_accents({"Speech Accent Archive": archive_clips["large"], "Common Voice": subset_clips["large"]})
    evaluate_languages(subset_clips["large"], archive_clips["large"])
    evaluate_groups(archive_clips)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path, help="the directory of the backbone's statistics")
    parser.add_argument("--archive-speakers", type=int, default=700, help="see `encode_archive`")
    options = parser.parse_args()

    pipeline = load_components().pipeline
    augmenter = load_training_augmenter(DATA_DIRECTORY)
    datasets = read_head_datasets(read_data_bundle(DATA_DIRECTORY), DATA_DIRECTORY, get_sources_directory())
    datasets = encode_head_datasets(pipeline, datasets, augmenter)
    evaluate_words(datasets)

    cache = BackboneCache(options.cache / "backbone", pipeline.encoder, LARGE_BACKBONE)
    held_out_subset = attach_backbone_datasets(datasets, cache, augmenter).held_out
    archive = attach_backbone_statistics(encode_archive(pipeline, options.archive_speakers), cache)
    heads = {"base": load_components().head, "large": load_model(size="large").head}
    evaluate_models(heads, datasets.held_out, held_out_subset, archive)


if __name__ == "__main__":
    main()

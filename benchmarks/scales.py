"""Accuracy of the words that score as probabilities, and of `match` on clips with two speakers.

Usage: VOICELEX_SOURCES=DIRECTORY python benchmarks/scales.py

Nothing was fitted on these speakers. Each contributes one clip, and intervals are 95% bootstrap intervals
over speakers. The baseline is the same word scored as a rank.
"""

import os
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from shared import DATA_DIRECTORY, load_engine, load_predictor, print_table

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.source import Clip
from voicelex.audio.windows import load_samples
from voicelex.datasets.bundle import load_noise_recordings
from voicelex.datasets.sources import (
    HELD_OUT_FOLD,
    read_source_dataset,
    read_source_index,
    split_source_folds,
)
from voicelex.description import Description
from voicelex.manifests.tables import read_table_rows
from voicelex.training.augmentation import effects

if not os.environ.get("VOICELEX_SOURCES"):
    sys.exit("VOICELEX_SOURCES is not set. Set it to the path of the sources directory.")
SOURCES_DIRECTORY = Path(os.environ["VOICELEX_SOURCES"])

MAX_CLIP_SECONDS = 12
SHORT_CLIP_SECONDS = 2
INSERTED_SECONDS = 2
MODIFIED_CLIP_COUNT = 60
BOOTSTRAP_COUNT = 1000


class Population(NamedTuple):
    """One clip of each speaker. `ages` is NaN where unknown, and the middle of the decade for a band."""

    waveforms: list[np.ndarray]
    is_female: np.ndarray
    ages: np.ndarray


class ClipScores:
    """The scores of clips on any word. A clip without enough speech scores NaN."""

    def __init__(self, waveforms):
        results = load_predictor().describe_batch(waveforms, sample_rate=SAMPLE_RATE, errors="return")
        descriptions = [result for result in results if isinstance(result, Description)]
        self._valid_mask = np.array([isinstance(result, Description) for result in results])
        self._vectors = np.array([description.vector for description in descriptions])
        self._speech_seconds = np.array([description.speech_seconds for description in descriptions])

    def compute_scores(self, word, *, as_rank=False):
        engine = load_engine()
        vocabulary = engine.scorer.get_vocabulary([word]) if as_rank else engine.build_vocabulary([word])
        scores = np.full(len(self._valid_mask), np.nan)
        scores[self._valid_mask] = vocabulary.table.compute_scores(self._vectors, self._speech_seconds)[:, 0]
        return scores


def parse_age(text):
    if text.isdecimal():
        return float(text)
    decade = text.removesuffix("s")
    return float(decade) + 5 if decade.isdecimal() else np.nan


def load_excerpt(path):
    return load_samples(Clip(path, duration=MAX_CLIP_SECONDS))


def load_population(rows):
    rows_by_speaker = {row["speaker"]: row for row in reversed(rows) if row["sex"] in ("f", "m")}
    return Population(
        waveforms=[load_excerpt(row["audio_blob"]) for row in rows_by_speaker.values()],
        is_female=np.array([row["sex"] == "f" for row in rows_by_speaker.values()]),
        ages=np.array([parse_age(row["age"]) for row in rows_by_speaker.values()]),
    )


def read_held_out_rows(source):
    """Return the rows of the held-out speakers, except those who are also in the data bundle."""
    dataset = read_source_dataset(SOURCES_DIRECTORY, source, lambda row: {})
    names = {speaker.name for speaker in split_source_folds(dataset.speakers)[HELD_OUT_FOLD]}
    rows = read_source_index(SOURCES_DIRECTORY, source)
    return [row for row in rows if row["speaker"] in names and not row.get("same_as")]


def compute_fraction_over_half(scores, axis=None):
    return np.mean(scores > 0.5, axis=axis)


def format_statistic(statistic, scores, rng):
    """Return the statistic of the finite `scores`, and its interval, as two table cells."""
    scores = scores[np.isfinite(scores)]
    resampled = statistic(rng.choice(scores, (BOOTSTRAP_COUNT, len(scores))), axis=1)
    low, high = np.percentile(resampled, [2.5, 97.5])
    number_format = ".3f" if statistic is np.median else ".1%"
    return format(statistic(scores), number_format), f"{low:{number_format}} to {high:{number_format}}"


def benchmark_targets(title, population, clip_scores, rng):
    is_adult = population.ages >= 18
    is_over_55 = population.ages > 55
    all_speakers = np.ones(len(is_adult), dtype=bool)
    # Each entry is the word for a woman, the word for a man, the speakers to include, and the statistic.
    checks = {
        "Median, the right sex": ("female", "male", all_speakers, np.median),
        "Median, the right one of a woman and a man": ("a woman", "a man", is_adult, np.median),
        "Over 0.5, the wrong sex": ("male", "female", all_speakers, compute_fraction_over_half),
        "Over 0.5, adults as a toddler": ("toddler", "toddler", is_adult, compute_fraction_over_half),
        "Over 0.5, adults as a child": ("child", "child", is_adult, compute_fraction_over_half),
        "Over 0.5, adults as a girl or a boy": ("girl", "boy", is_adult, compute_fraction_over_half),
        "Over 0.5, over 55 as in their twenties": (
            "in her twenties",
            "in his twenties",
            is_over_55,
            compute_fraction_over_half,
        ),
        "Median, whispering": ("whispering", "whispering", all_speakers, np.median),
        "Median, phone call": ("phone call", "phone call", all_speakers, np.median),
    }
    rows = []
    for name, (female_word, male_word, mask, statistic) in checks.items():
        cells = {}
        for as_rank in (False, True):
            female_scores = clip_scores.compute_scores(female_word, as_rank=as_rank)
            male_scores = clip_scores.compute_scores(male_word, as_rank=as_rank)
            scores = np.where(population.is_female, female_scores, male_scores)[mask]
            cells[as_rank] = format_statistic(statistic, scores, rng)
        rows.append((name, np.isfinite(scores).sum(), *cells[False], cells[True][0]))
    print_table(title, ["", "Speakers", "Result", "Interval", "As a rank"], rows)


def benchmark_calibration(population, clip_scores):
    ages = population.ages
    targets = {
        "female": population.is_female,
        "a teenager": (ages >= 13) & (ages < 20),
        "twenties": ages // 10 == 2,
        "forties": ages // 10 == 4,
        "over 60": ages >= 60,
    }
    rows = []
    for word, target in targets.items():
        probabilities = clip_scores.compute_scores(word)
        mask = np.isfinite(probabilities) & np.isfinite(ages)
        prevalence = target[mask].mean()
        brier_score = np.mean((probabilities[mask] - target[mask]) ** 2)
        values = (prevalence, probabilities[mask].mean(), brier_score, prevalence * (1 - prevalence))
        rows.append((word, *(f"{value:.3f}" for value in values)))
    header = ["Word", "True of", "Mean score", "Brier score", "Brier score of a constant"]
    print_table("Calibration on the Speech Accent Archive", header, rows)


def benchmark_states(population, plain_scores, rng):
    waveforms = population.waveforms[:MODIFIED_CLIP_COUNT]
    (music,) = load_noise_recordings(DATA_DIRECTORY, "music", held_out=True).values()
    calls = read_source_index(SOURCES_DIRECTORY, "harper-valley")
    call_paths = {row["caller_speaker"]: row["caller_blob"] for row in calls}

    def add_music(samples):
        return effects.add_noise(samples, effects.sample_excerpt(music, len(samples), rng), 10)

    examples = {
        "whispering": ("Simulated", [effects.convert_to_whisper(samples, rng) for samples in waveforms]),
        "phone call": ("Harper Valley's calls", [load_samples(path) for path in call_paths.values()]),
        "background music": ("Added at 10 dB", [add_music(samples) for samples in waveforms]),
        "clipped audio": ("5% of samples", [effects.apply_clipping(samples, 5)[0] for samples in waveforms]),
        "shouting": ("EMO-DB's anger", load_emo_db_anger()),
    }
    rows = []
    for word, (source, positive_waveforms) in examples.items():
        false_alarms, _ = format_statistic(compute_fraction_over_half, plain_scores.compute_scores(word), rng)
        scores = ClipScores(positive_waveforms).compute_scores(word)
        detections, _ = format_statistic(compute_fraction_over_half, scores, rng)
        rows.append((word, false_alarms, source, np.isfinite(scores).sum(), detections))
    header = ["Word", "Plain reading", "Examples", "Count", "Examples over 0.5"]
    print_table("Detected states: the share of clips over 0.5", header, rows)


def load_emo_db_anger():
    rows = read_table_rows(DATA_DIRECTORY / "emo-db" / "clips.tsv", ["audio"])
    return [
        load_samples(DATA_DIRECTORY / "emo-db" / row["audio"]) for _, row in rows if row["acted"] == "angry"
    ]


def benchmark_second_speaker(population):
    """Insert part of a man's clip at a random position in a woman's, and match the result with "a woman"."""
    rng = np.random.default_rng(0)
    women = [population.waveforms[index] for index in np.flatnonzero(population.is_female)]
    men = [population.waveforms[index] for index in np.flatnonzero(~population.is_female)]
    women = women[:MODIFIED_CLIP_COUNT]
    mixed = []
    for woman, man in zip(women, men, strict=False):
        excerpt = effects.sample_excerpt(man, INSERTED_SECONDS * SAMPLE_RATE, rng)
        excerpt = excerpt * effects.compute_rms(woman) / effects.compute_rms(excerpt)
        mixed.append(np.insert(woman, rng.integers(len(woman)), excerpt))

    constraints = load_engine().vector_space.compile_query("a woman").constraints
    rows = []
    for name, waveforms in {"A woman": women, f"With {INSERTED_SECONDS} s of a man": mixed}.items():
        descriptions = load_predictor().describe_batch(waveforms, sample_rate=SAMPLE_RATE)
        matches = [description.match("a woman") for description in descriptions]
        blended_scores = constraints.compute_scores(np.array([item.vector for item in descriptions]))
        fractions = (
            np.mean([match.several_speakers for match in matches]),
            np.mean([match.score > 0.5 for match in matches]),
            compute_fraction_over_half(blended_scores),
        )
        rows.append((name, len(matches), *(f"{fraction:.0%}" for fraction in fractions)))
    header = ["Clip", "Count", "Several speakers", "Over 0.5", "Over 0.5 if scored as one voice"]
    print_table('Matching "a woman"', header, rows)


def main():
    rng = np.random.default_rng(0)
    held_out = load_population(read_held_out_rows("common-voice-en") + read_held_out_rows("coswara"))
    benchmark_targets("Held out of Common Voice and Coswara", held_out, ClipScores(held_out.waveforms), rng)

    archive = load_population(read_source_index(SOURCES_DIRECTORY, "test-speech-accent-archive"))
    archive_scores = ClipScores(archive.waveforms)
    benchmark_targets(f"Speech Accent Archive, {MAX_CLIP_SECONDS} s", archive, archive_scores, rng)
    short_waveforms = [samples[-SHORT_CLIP_SECONDS * SAMPLE_RATE :] for samples in archive.waveforms]
    short_title = f"Speech Accent Archive, {SHORT_CLIP_SECONDS} s"
    benchmark_targets(short_title, archive, ClipScores(short_waveforms), rng)
    benchmark_calibration(archive, archive_scores)
    benchmark_states(archive, archive_scores, rng)
    benchmark_second_speaker(archive)


if __name__ == "__main__":
    main()

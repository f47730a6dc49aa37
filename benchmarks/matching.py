"""Accuracy of search, captions and `match` against ground-truth labels.

Usage: python benchmarks/matching.py [KOKORO_VOICES]

The speakers are those held out from the bundled model, except EMO-DB's.
"""

import re
import sys
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import soxr
from shared import (
    DATA_DIRECTORY,
    EXAMPLES_DIRECTORY,
    load_components,
    load_predictor,
    print_table,
    time_interleaved,
)

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.corpus import VoiceIndex
from voicelex.corpus.voice_index import Hit
from voicelex.datasets.bundle import get_held_out_speakers, load_noise_recordings, read_data_bundle
from voicelex.heads.outputs import EMOTIONS
from voicelex.predictor import get_engine
from voicelex.training.augmentation import effects
from voicelex.training.encoding import encode_dataset

SEX_BY_NOUN = {"woman": 1, "man": -1}
CANDIDATE_COUNT = 50
KOKORO_TEXT = "Please bring the green folder back to my office after lunch."
SLIGHT_EMOTION_PATTERN = re.compile(f"slightly ({'|'.join(EMOTIONS)})")


class HeldOutClips:
    """The held-out clips, with their descriptions and labels. Each sequence has one entry per clip."""

    def __init__(self):
        dataset = read_data_bundle(DATA_DIRECTORY)
        speakers = [speaker for speaker in get_held_out_speakers(dataset) if speaker.split != "test"]
        self.dataset, _ = encode_dataset(load_components().pipeline, dataset.select_speakers(speakers))
        self.predictor = load_predictor()
        self.label_keys = []
        self.speakers = []
        clip_features = []
        for speaker in self.dataset.speakers:
            for clip_index, features in speaker.clip_features.items():
                self.label_keys.append((*speaker.key, clip_index))
                self.speakers.append(speaker)
                clip_features.append(features)

        engine = get_engine(self.predictor)
        self.vector_space = engine.vector_space
        self.descriptions = list(engine.describe_features(clip_features, engine.build_vocabulary()))
        self.vectors = np.array([description.vector for description in self.descriptions])
        self.sexes = np.array([speaker.sex for speaker in self.speakers])
        self.weights = np.array([1 / len(speaker.clip_features) for speaker in self.speakers])
        self.ages = self.get_labels(["age"])[:, 0]
        # The emotion with the most listener votes, or "" for a clip without votes.
        votes = self.get_labels(EMOTIONS)
        top_emotions = np.array(EMOTIONS)[np.nan_to_num(votes).argmax(axis=1)]
        self.emotions = np.where(np.isnan(votes[:, 0]), "", top_emotions)

    @cached_property
    def captions(self):
        return [description.to_prompt("plain") for description in self.descriptions]

    def get_labels(self, axes):
        return self.dataset.pivot_labels(axes).get_clip_means(self.label_keys)

    def find_captions_with(self, *words):
        return np.array([any(f" {word} " in caption for word in words) for caption in self.captions])


def evaluate_query(clips, prompt, candidate_mask, is_relevant, *, per_speaker):
    """Return the precision of the top five results, and the precision expected by chance."""
    rows = np.flatnonzero(candidate_mask)
    hits = [Hit(0, str(row), "/".join(clips.speakers[row].key)) for row in rows]
    speech_seconds = np.array([clips.descriptions[row].speech_seconds for row in rows])
    index = VoiceIndex(clips.predictor, clips.vector_space, clips.vectors[rows], hits, speech_seconds)
    weights = candidate_mask
    if per_speaker:
        index = index.by_speaker()
        weights = candidate_mask * clips.weights
    top_rows = [int(hit.audio) for hit in index.search(prompt, top=5)]
    return is_relevant[top_rows].mean(), np.average(is_relevant, weights=weights)


def evaluate_age_queries(clips, candidate_mask, *, per_speaker):
    """Search for each sex and decade. A result is relevant within 10 years of the decade."""
    results = []
    for noun, sex in SEX_BY_NOUN.items():
        for min_age in range(20, 80, 10):
            max_age = min_age + 10
            age_errors = np.abs(clips.ages - clips.ages.clip(min_age, max_age))
            is_relevant = (clips.sexes == sex) & (age_errors <= 10)
            prompt = f"{noun}, {min_age}-{max_age}"
            results.append(
                evaluate_query(clips, prompt, candidate_mask, is_relevant, per_speaker=per_speaker)
            )
    return results


def evaluate_emotion_queries(clips):
    has_votes = clips.emotions != ""
    results = []
    for noun, sex in SEX_BY_NOUN.items():
        for emotion in EMOTIONS:
            is_relevant = (clips.sexes == sex) & (clips.emotions == emotion)
            prompt = f"a {emotion} {noun}"
            results.append(evaluate_query(clips, prompt, has_votes, is_relevant, per_speaker=False))
    return results


def benchmark_search(clips):
    has_labels = np.isfinite(clips.ages) & (clips.sexes != 0)
    results_by_name = {}
    for unit, per_speaker in {"speakers": True, "single clips": False}.items():
        results = evaluate_age_queries(clips, has_labels, per_speaker=per_speaker)
        results_by_name[f"A sex and a decade from 20 to 80, among {unit}"] = results
    results_by_name["A child of about 7"] = [
        evaluate_query(clips, "a child, about 7 years old", has_labels, clips.ages < 13, per_speaker=True)
    ]
    results_by_name["A sex and an emotion, among actors' clips"] = evaluate_emotion_queries(clips)

    rows = []
    for name, results in results_by_name.items():
        precision, random_precision = np.mean(results, axis=0)
        rows.append((name, len(results), f"{precision:.0%}", f"{random_precision:.0%}"))
    print_table("The top five that fit the facts", ["Prompts", "Count", "Share", "By chance"], rows)


def find_caption_emotion(caption):
    return next((emotion for emotion in EMOTIONS if f" {emotion}" in caption), "")


def benchmark_caption_accuracy(clips):
    is_adult = clips.ages >= 18
    is_over_60 = clips.ages > 60
    has_votes = clips.emotions != ""
    says_man = clips.find_captions_with("man")
    says_woman = clips.find_captions_with("woman")
    says_child = clips.find_captions_with("child", "girl", "boy")
    says_older = clips.find_captions_with("middle-aged", "older", "elderly")
    says_other_sex = np.where(clips.sexes == 1, says_man, says_woman)
    caption_emotions = np.array([find_caption_emotion(caption) for caption in clips.captions])
    says_emotion = caption_emotions != ""
    says_slightly = np.array([bool(SLIGHT_EMOTION_PATTERN.search(caption)) for caption in clips.captions])
    is_named = says_emotion & has_votes
    is_top_emotion = caption_emotions == clips.emotions

    # Each entry is the event to count, and the clips among which to count it.
    checks = {
        "An adult given the other sex": (says_other_sex, is_adult & (clips.sexes != 0)),
        "An adult given no sex": (~(says_man | says_woman), is_adult),
        "An adult called a child": (says_child, is_adult),
        "Under 13, called a child": (says_child, clips.ages < 13),
        "Over 60, called young": (clips.find_captions_with("young"), is_over_60),
        "Over 60, called middle-aged or older": (says_older, is_over_60),
        "Under 30, called middle-aged or older": (says_older, clips.ages < 30),
        "An emotion named without a degree had the most votes": (is_top_emotion, is_named & ~says_slightly),
        'An emotion named with "slightly" had the most votes': (is_top_emotion, is_named & says_slightly),
        "An emotion named in speech that was not acted": (says_emotion, ~has_votes),
    }
    rows = []
    for name, (event, mask) in checks.items():
        speaker_count = len({clips.speakers[row] for row in np.flatnonzero(mask)})
        rows.append((name, speaker_count, f"{np.average(event, weights=clips.weights * mask):.1%}"))
    print_table("Captions, with speakers weighted equally", ["", "Speakers", "Share of clips"], rows)


def benchmark_caption_retrieval(clips, rng):
    row_by_speaker = {speaker: row for row, speaker in enumerate(clips.speakers)}
    shuffled_rows = rng.permutation(list(row_by_speaker.values()))
    groups = np.resize(shuffled_rows, (len(shuffled_rows) // CANDIDATE_COUNT, CANDIDATE_COUNT))
    rows = []
    for style in ("plain", "parler", "promptttspp"):
        is_ranked_first = []
        for group in groups:
            descriptions = {str(row): clips.descriptions[row] for row in group}
            index = VoiceIndex.of(clips.predictor, descriptions)
            for name, description in descriptions.items():
                if not description.several_speakers:
                    top_hit = index.search(description.to_prompt(style), top=1)[0]
                    is_ranked_first.append(top_hit.audio == name)
        rows.append((style, len(is_ranked_first), f"{np.mean(is_ranked_first):.0%}"))
    print_table("A clip's own caption ranks it first among 50 speakers", ["Style", "Clips", "Share"], rows)


def binarize_ratings(ratings, weights):
    """Apply the meaning of an unmodified word: at least a quarter of a standard deviation above the mean."""
    is_rated = np.isfinite(ratings)
    mean = np.average(ratings[is_rated], weights=weights[is_rated])
    std = np.sqrt(np.cov(ratings[is_rated], aweights=weights[is_rated]))
    return np.where(is_rated, ratings > mean + std / 4, np.nan)


def build_clause_targets(clips):
    """Map each kind of clause to its prompts, and each prompt to 1, 0 or NaN (unlabeled) for each clip."""
    targets: dict[str, dict] = {
        kind: {} for kind in ("sex", "age", "emotion", "rated words", "voice quality")
    }
    for prompt, sex in {"female": 1, "male": -1}.items():
        targets["sex"][prompt] = np.where(clips.sexes != 0, clips.sexes == sex, np.nan)
    for min_age, max_age in [(18, 35), (20, 45), (40, 100), (55, 100), (3, 12), (18, 100)]:
        is_in_range = (min_age <= clips.ages) & (clips.ages <= max_age)
        targets["age"][f"aged {min_age} to {max_age}"] = np.where(
            np.isfinite(clips.ages), is_in_range, np.nan
        )
    for emotion in EMOTIONS:
        targets["emotion"][emotion] = np.where(clips.emotions != "", clips.emotions == emotion, np.nan)
    word_ratings = clips.dataset.pivot_word_labels().get_clip_means(clips.label_keys)
    for word, ratings in zip(clips.predictor.words, word_ratings.T, strict=True):
        if word not in ("old", "young", "middle-aged"):
            targets["rated words"][word] = binarize_ratings(ratings, clips.weights)
    qualities = ["breathy", "rough", "hoarse"]
    for word, ratings in zip(qualities, clips.get_labels(qualities).T, strict=True):
        targets["voice quality"][word] = binarize_ratings(ratings, clips.weights)
    return targets


def format_calibration_bins(probabilities, targets, weights):
    cells = []
    for lower_edge in (0.1, 0.4, 0.7):
        in_bin = (probabilities >= lower_edge) & (probabilities < lower_edge + 0.2)
        if in_bin.any():
            cells.append(f"{np.average(targets, weights=weights * in_bin):.0%} of {in_bin.sum()}")
        else:
            cells.append("")
    return cells


def benchmark_calibration(clips):
    rows = []
    all_observations = []
    for kind, targets_by_prompt in build_clause_targets(clips).items():
        observations = []
        for prompt, targets in targets_by_prompt.items():
            constraints = clips.vector_space.compile_query(prompt).constraints
            probabilities = constraints.compute_probabilities(clips.vectors)[:, 0]
            observations.append(np.stack([probabilities, targets, clips.weights])[:, np.isfinite(targets)])
        rows.append((kind, *format_calibration_bins(*np.hstack(observations))))
        all_observations += observations
    rows.append(("all", *format_calibration_bins(*np.hstack(all_observations))))
    header = ["Kind", "0.1 to 0.3", "0.4 to 0.6", "0.7 to 0.9"]
    print_table("Clauses that hold, by the chance that they were given", header, rows)


def benchmark_match_speed(clips):
    paths = [speaker.clips[0] for speaker in clips.dataset.speakers[:30]]
    prompt = clips.captions[0]
    jobs = {
        "describe": lambda: [clips.predictor.describe(path) for path in paths],
        "match": lambda: [description.match(prompt) for description in clips.descriptions[:30]],
    }
    seconds = time_interleaved(jobs)
    row = ("match, a used prompt", f"{seconds['match'] / seconds['describe']:.1%}")
    print_table("Time", ["Call", "Over describe's"], [row])


def benchmark_kokoro(predictor, voices_directory, rng):
    """Modify synthesized speech in two opposite ways, and check that each prompt prefers its own version."""
    sys.path.insert(0, str(EXAMPLES_DIRECTORY))
    from kokoro_synthesizer import Kokoro, load_voices

    synthesizer = Kokoro()
    noise = load_noise_recordings(DATA_DIRECTORY, "noise", held_out=True)["city"]

    def add_city_noise(samples, snr_db):
        return effects.add_noise(samples, effects.sample_excerpt(noise, len(samples), rng), snr_db)

    contrasts = [
        {
            "a high-pitched voice": partial(effects.change_voice, pitch=1.19),
            "a low-pitched voice": partial(effects.change_voice, pitch=0.84),
        },
        {
            "speaks quickly": partial(effects.change_voice, tempo=1.15),
            "speaks slowly": partial(effects.change_voice, tempo=0.87),
        },
        {
            "in a noisy room": partial(add_city_noise, snr_db=15),
            "very clear audio": partial(add_city_noise, snr_db=90),
        },
    ]
    is_correct: dict[str, list] = {" or ".join(contrast): [] for contrast in contrasts}
    for name, voice in list(load_voices(voices_directory).items())[::5]:
        samples, sample_rate = synthesizer.synthesize(KOKORO_TEXT, voice)
        samples = soxr.resample(samples, sample_rate, SAMPLE_RATE)
        subject = "A woman" if name[1] == "f" else "A man"
        for contrast in contrasts:
            descriptions = [
                predictor.describe((effect(samples), SAMPLE_RATE)) for effect in contrast.values()
            ]
            for expected_index, prompt in enumerate(contrast):
                scores = [description.match(f"{subject}, {prompt}").score for description in descriptions]
                is_correct[" or ".join(contrast)].append(np.argmax(scores) == expected_index)
    rows = [(prompts, f"{sum(outcomes)} of {len(outcomes)}") for prompts, outcomes in is_correct.items()]
    title = "Kokoro's renders, changed by 3 semitones, 15% or noise at 15 dB"
    print_table(title, ["Prompt", "The fitting one preferred"], rows)


def main():
    rng = np.random.default_rng(0)
    clips = HeldOutClips()
    benchmark_search(clips)
    benchmark_caption_accuracy(clips)
    benchmark_caption_retrieval(clips, rng)
    benchmark_calibration(clips)
    benchmark_match_speed(clips)
    if len(sys.argv) > 1:
        benchmark_kokoro(clips.predictor, Path(sys.argv[1]), rng)


if __name__ == "__main__":
    main()

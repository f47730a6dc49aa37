"""Reproduces Tables 2 to 5 of the paper.

Usage: python benchmarks/paper_tables.py RUNS [--steps N]

Every model is tested on the 73 rated speakers of dev-clean and dev-other, and trained on the other rated
speakers, with a tenth of them held out for early stopping. The two ECAPA runs use only LibriSpeech.
RUNS stores those runs, which resume from there, and the backbone's statistics.
"""

import argparse
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from shared import DATA_DIRECTORY, compute_within_group_correlations, load_components, print_table
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from voicelex import embed_attributes
from voicelex.audio.source import Clip
from voicelex.datasets.corpora.libritts import read_libritts
from voicelex.datasets.corpora.libritts_p import RATED_WORDS
from voicelex.encoders.features import ClipFeatures
from voicelex.evaluation import metrics
from voicelex.model import load_model
from voicelex.text.backends import CausalLMBackend, resolve_backend
from voicelex.training import train
from voicelex.training.augmentation.augmenter import Augmenter
from voicelex.training.encoding import encode_dataset
from voicelex.training.gradient.closed_set import ClosedSetObjective
from voicelex.training.gradient.execution import create_execution_context
from voicelex.training.gradient.linear_head import (
    collect_rated_clips,
    compute_mean_ratings,
    train_linear_layer,
)
from voicelex.training.gradient.loop import Schedule
from voicelex.training.gradient.open_set import PaperObjective
from voicelex.training.heads.fit import fit_head
from voicelex.training.release import backbone_features

THRESHOLDS = (0.2, 0.4, 0.6, 0.8)
KEYWORDS = ("speech", "voice", "face", "man", "apple", None)
ABLATIONS: list[dict[str, float]] = [
    {},
    {"negative_weight": 0.1},
    {"negative_weight": 1.0},
    {"margin": 0.1},
    {"margin": 0.3},
    {"k": 5},
    {"k": 10},
]
SYNONYMS = tomllib.loads((Path(__file__).parent / "words.toml").read_text())["synonyms"]
METRIC_NAMES = [*(f"F1 at {threshold}" for threshold in THRESHOLDS), "r", "Within sex"]
GEOMETRY_NAMES = ["center similarity", "total variance", "PCA log-determinant"]
BACKBONE_FOLD_COUNT = 3
TEXT_BACKEND = resolve_backend(None)


class PaperMetrics(NamedTuple):
    """The metrics of one head, keyed by `METRIC_NAMES`, when queried with the rated words or synonyms."""

    words: dict[str, float]
    synonyms: dict[str, float]


def read_corpus(*audio_directories):
    """Read subdirectories of the data bundle, and assign the train, validation and test splits."""
    corpus = read_libritts(
        [DATA_DIRECTORY / name for name in audio_directories], DATA_DIRECTORY / "libritts-p"
    )
    speakers = []
    for index, speaker in enumerate(corpus.speakers):
        if speaker.split == "validation":
            speakers.append(replace(speaker, split="test"))
        elif index % 10 == 0:
            speakers.append(replace(speaker, split="validation"))
        else:
            speakers.append(replace(speaker, split="train"))
    return replace(corpus, speakers=speakers)


def select_split(dataset, split):
    return dataset.select_speakers(speaker for speaker in dataset.speakers if speaker.split == split)


def load_or_train_ecapa(corpus, objective, run_directory, steps):
    if not (run_directory / "config.json").exists():
        train(
            corpus,
            run_directory,
            objective=objective,
            encoder="ecapa",
            train_encoder=True,
            steps=steps,
            patience=None,
            mixed_precision="bf16",
            text_backend=TEXT_BACKEND,
        )
    return load_model(run_directory)


def compute_geometry(vectors):
    """Compute the paper's three measures of compactness for (words, embedding_dim) unit vectors."""
    center = vectors.mean(axis=0)
    # Centering makes the last singular value zero, and its logarithm would be only rounding error.
    singular_values = np.linalg.svd((vectors - center).astype(float), compute_uv=False)[: len(vectors) - 1]
    center_similarity = float((vectors @ center).mean() / np.linalg.norm(center))
    total_variance = float(vectors.var(axis=0).sum())
    log_determinant = float(np.log(singular_values).sum())
    return center_similarity, total_variance, log_determinant


def evaluate_head(head, dataset, word_vectors=None):
    """Compute micro-F1 over clips, as in the paper, and correlations over speakers.

    Scores are cosine similarities to `word_vectors`, or the head's probabilities if it is None.
    """

    def compute_scores(clip_features):
        prediction = head.predict(clip_features)
        return prediction.probabilities if word_vectors is None else prediction.vectors @ word_vectors.T

    speakers = dataset.speakers
    ratings = compute_mean_ratings(collect_rated_clips(dataset))
    clip_features = [features for speaker in speakers for features in speaker.clip_features.values()]
    clip_scores = compute_scores(clip_features)
    clip_targets = np.repeat(ratings > 0, [len(speaker.clip_features) for speaker in speakers], axis=0)
    f1_scores = [metrics.compute_micro_f1(clip_scores >= threshold, clip_targets) for threshold in THRESHOLDS]

    speaker_scores = compute_scores([speaker.merged_features for speaker in speakers])
    correlations = metrics.compute_correlations(speaker_scores, ratings)
    sexes = np.array([speaker.sex for speaker in speakers])
    within_sex = compute_within_group_correlations(speaker_scores, ratings, sexes)
    within_sex = within_sex[[word not in metrics.SEX_WORDS for word in RATED_WORDS]]
    return dict(zip(METRIC_NAMES, [*f1_scores, correlations.mean(), within_sex.mean()], strict=True))


class FrozenEncoderExperiment:
    """Trains and tests heads on an encoded dataset."""

    def __init__(self, dataset):
        self.dataset = dataset
        self.training = select_split(self.dataset, "train")
        self.validation = select_split(self.dataset, "validation")
        self.test = select_split(self.dataset, "test")
        self.execution = create_execution_context("cpu")
        synonyms = [SYNONYMS[word] for word in RATED_WORDS]
        self.word_vectors = {key: embed_attributes(RATED_WORDS, TEXT_BACKEND, key) for key in KEYWORDS}
        self.synonym_vectors = {key: embed_attributes(synonyms, TEXT_BACKEND, key) for key in KEYWORDS}

    def train_head(self, objective):
        layer = train_linear_layer(objective, self.training, self.validation, Schedule(), self.execution)
        return objective.build_head(layer, self.training, self.validation)

    def evaluate_paper_objective(self, keyword="speech", **settings):
        objective = PaperObjective(self.word_vectors[keyword], TEXT_BACKEND.name, keyword, **settings)
        head = self.train_head(objective)
        return PaperMetrics(
            words=evaluate_head(head, self.test, self.word_vectors[keyword]),
            synonyms=evaluate_head(head, self.test, self.synonym_vectors[keyword]),
        )


def evaluate_constant_baselines(experiment):
    training_targets = experiment.training.pivot_word_labels().values.any(axis=1)
    test_targets = experiment.test.pivot_word_labels().values.any(axis=1)
    fixed_list = metrics.find_best_fixed_list(training_targets, np.ones_like(training_targets))
    baselines = {
        "Yes to everything": np.ones_like(test_targets),
        "Best fixed list": np.broadcast_to(fixed_list, test_targets.shape),
    }
    rows = []
    for name, predictions in baselines.items():
        f1_scores = [metrics.compute_micro_f1(predictions, test_targets)] * len(THRESHOLDS)
        rows.append((name, *f1_scores, 0.0, 0.0))
    return rows


def print_model_table(experiment, corpus, ecapa_models, paper_metrics):
    results = {}
    for objective, model in ecapa_models.items():
        test, _ = encode_dataset(model.pipeline, select_split(corpus, "test"))
        if objective == "paper":
            synonym_vectors = experiment.synonym_vectors["speech"]
            results["ECAPA, paper"] = evaluate_head(model.head, test, experiment.word_vectors["speech"])
            results["ECAPA, paper, synonyms"] = evaluate_head(model.head, test, synonym_vectors)
        else:
            results[f"ECAPA, {objective}"] = evaluate_head(model.head, test)

    default_head = fit_head(experiment.dataset.exclude_speakers(experiment.test.speakers)).head
    closed_set_head = experiment.train_head(ClosedSetObjective())
    results["Frozen encoder, closed-set"] = evaluate_head(closed_set_head, experiment.test)
    results["Frozen encoder, paper"] = paper_metrics.words
    results["Frozen encoder, default head"] = evaluate_head(default_head, experiment.test)
    rows = evaluate_constant_baselines(experiment)
    rows += [(name, *values.values()) for name, values in results.items()]
    print_table("Table 2", ["Model", *METRIC_NAMES], rows)


def print_geometry_tables(experiment, metrics_by_keyword):
    """Print each keyword's geometry, and the gain from the top-k negative loss."""
    rows = []
    for keyword, result in metrics_by_keyword.items():
        baseline = experiment.evaluate_paper_objective(keyword, negative_weight=0)
        gains = []
        for name in ("F1 at 0.8", "F1 at 0.4"):
            gains.append(result.words[name] - baseline.words[name])
            gains.append(result.synonyms[name] - baseline.synonyms[name])
        gains.append(result.words["r"] - baseline.words["r"])
        rows.append((keyword, *compute_geometry(experiment.word_vectors[keyword]), *gains))
    gain_names = ["Gain at 0.8", "synonyms", "Gain at 0.4", "synonyms", "Gain in r"]
    print_table("Table 4", ["Keyword", *GEOMETRY_NAMES, *gain_names], rows)


def print_input_table_geometry():
    backend = CausalLMBackend("HuggingFaceTB/SmolLM2-135M-Instruct")
    rows = [(key, *compute_geometry(embed_attributes(RATED_WORDS, backend, key))) for key in KEYWORDS]
    print_table("Table 4 for SmolLM2's input table", ["Keyword", *GEOMETRY_NAMES], rows)


def print_ablation_table(experiment):
    rows = []
    for settings in ABLATIONS:
        words, synonyms = experiment.evaluate_paper_objective(**settings)
        name = settings or "default"
        rows.append((name, words["F1 at 0.8"], synonyms["F1 at 0.8"], words["r"], words["Within sex"]))
    print_table("Table 5", ["Change", "F1 at 0.8", "synonyms", "r", "Within sex"], rows)


def create_feature_variants(dataset, cache):
    """Return datasets whose embeddings are the compact encoder's, the backbone's statistics, and both.

    Each has the first seconds of the clips for which the large model has backbone statistics. The paper's
    head takes one unit vector, so the statistics are reduced to as many principal components as an embedding.
    """
    dataset = backbone_features.attach_backbone_statistics(
        dataset, cache, backbone_features.is_sampled_libritts_clip
    )
    clip_indices = [min(speaker.clip_features) for speaker in dataset.speakers]
    pairs = list(zip(dataset.speakers, clip_indices, strict=True))
    seconds = backbone_features.CROP_SECONDS_BY_CORPUS["libritts"]
    crops = [Clip(speaker.clips[index], duration=seconds) for speaker, index in pairs]
    embeddings = np.array(
        [features.embedding for features in load_components().pipeline.encode_clips_or_raise(crops)]
    )
    statistics = StandardScaler().fit_transform(
        [speaker.clip_features[index].backbone_statistics for speaker, index in pairs]
    )
    components = PCA(embeddings.shape[1], random_state=0).fit_transform(statistics)
    components /= np.linalg.norm(components, axis=1, keepdims=True)

    variants = {}
    for name, vectors in {
        "Compact embedding": embeddings,
        "Backbone": components,
        "Both": np.hstack([embeddings, components]),
    }.items():
        speakers = [
            replace(speaker, clip_features={index: ClipFeatures.from_embedding(vector)})
            for (speaker, index), vector in zip(pairs, vectors, strict=True)
        ]
        variants[name] = replace(dataset, speakers=speakers)
    return variants


def print_backbone_table(experiment, cache):
    """Print the paper's objective on each kind of features, averaged over speaker-disjoint folds."""
    word_vectors = experiment.word_vectors["speech"]
    objective = PaperObjective(word_vectors, TEXT_BACKEND.name, "speech")
    rows = []
    for name, dataset in create_feature_variants(experiment.dataset, cache).items():
        fold_metrics = []
        for fold_index in range(BACKBONE_FOLD_COUNT):
            test = dataset.select_speakers(dataset.speakers[fold_index::BACKBONE_FOLD_COUNT])
            remaining = dataset.exclude_speakers(test.speakers)
            validation = remaining.select_speakers(remaining.speakers[::10])
            training = remaining.exclude_speakers(validation.speakers)
            layer = train_linear_layer(objective, training, validation, Schedule(), experiment.execution)
            head = objective.build_head(layer, training, validation)
            fold_metrics.append(list(evaluate_head(head, test, word_vectors).values()))
        rows.append((name, len(dataset.speakers), *np.mean(fold_metrics, axis=0)))
    print_table("The paper's objective on the large features", ["Features", "Speakers", *METRIC_NAMES], rows)


def print_frozen_encoder_tables(experiment, corpus, ecapa_models):
    metrics_by_keyword = {keyword: experiment.evaluate_paper_objective(keyword) for keyword in KEYWORDS}
    print_model_table(experiment, corpus, ecapa_models, metrics_by_keyword["speech"])
    rows = [(keyword, *result.synonyms.values()) for keyword, result in metrics_by_keyword.items()]
    print_table("Table 3", ["Keyword", *METRIC_NAMES], rows)
    print_geometry_tables(experiment, metrics_by_keyword)
    print_ablation_table(experiment)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, help="directory for the ECAPA runs and cached statistics")
    parser.add_argument("--steps", type=int, default=2_000, help="steps of each ECAPA run; 0 skips them")
    options = parser.parse_args()

    corpus = read_corpus("librispeech")
    objectives = ("closed-set", "paper") if options.steps else ()
    ecapa_models = {
        objective: load_or_train_ecapa(corpus, objective, options.runs / objective, options.steps)
        for objective in objectives
    }
    pipeline = load_components().pipeline
    dataset, _ = encode_dataset(pipeline, read_corpus("librispeech", "libritts-r"), augmenter=Augmenter())
    experiment = FrozenEncoderExperiment(dataset)
    print_frozen_encoder_tables(experiment, corpus, ecapa_models)
    print_input_table_geometry()
    cache = backbone_features.BackboneCache(
        options.runs / "backbone", pipeline.encoder, backbone_features.LARGE_BACKBONE
    )
    print_backbone_table(experiment, cache)


if __name__ == "__main__":
    main()

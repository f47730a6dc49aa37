"""Quality and speed of LISE, on the default encoder and on Resemblyzer.

Usage: python benchmarks/lise.py

LISE is fitted on up to two clips of each speaker that the encoder was trained on, and is tested on other
speakers. Resemblyzer is slow, so its fit uses a fifth of the training speakers.
"""

import warnings
from collections import defaultdict
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment, nnls
from scipy.stats import special_ortho_group
from shared import (
    DATA_DIRECTORY,
    DOCS_DIRECTORY,
    create_resemblyzer_embedder,
    load_engine,
    load_held_out_speakers,
    print_table,
    time_interleaved,
)
from sklearn.decomposition import NMF, PCA

from voicelex import LISEDecomposer
from voicelex.audio.windows import load_samples
from voicelex.datasets.bundle import get_held_out_speakers, read_data_bundle
from voicelex.encoders.features import ClipFeatures, stack_embeddings
from voicelex.evaluation.decomposition import sweep_component_counts
from voicelex.evaluation.verification import all_pairs, verify
from voicelex.lise import listening
from voicelex.lise.naming import standardize_columns
from voicelex.lise.plots import plot_sweep

COMPONENT_COUNT = 35
TEST_CORPORA = ("emo-db", "dev-other", "speechocean762")
LISTENING_CORPORA = ("dev-other", "speechocean762")


def load_speaker_splits():
    dataset = read_data_bundle(DATA_DIRECTORY)
    training_speakers = dataset.exclude_speakers(get_held_out_speakers(dataset)).speakers
    splits = {"training": [replace(speaker, clips=speaker.clips[:2]) for speaker in training_speakers]}
    for corpus in TEST_CORPORA:
        splits[corpus] = load_held_out_speakers(corpus)
    return splits


def embed_splits(splits):
    """Embed every clip that the default encoder accepts, with both encoders.

    Returns:
        The splits without the rejected clips; for each encoder and split, one (clips, embedding_dim) array
        per speaker; and the voice measures of each speaker in `LISTENING_CORPORA`.
    """
    embed_with_resemblyzer = create_resemblyzer_embedder()
    accepted_splits = defaultdict(list)
    embeddings: dict[str, dict] = {"default": defaultdict(list), "Resemblyzer": defaultdict(list)}
    measures = []
    for split, speakers in splits.items():
        for speaker_index, speaker in enumerate(speakers):
            results = zip(speaker.clips, load_engine().encode(speaker.clips), strict=True)
            features_by_path = {path: result for path, result in results if isinstance(result, ClipFeatures)}
            if not features_by_path:
                continue
            clip_features = list(features_by_path.values())
            accepted_splits[split].append(replace(speaker, clips=tuple(features_by_path)))
            embeddings["default"][split].append(stack_embeddings(clip_features))
            if split != "training" or speaker_index % 5 == 0:
                rows = [embed_with_resemblyzer(load_samples(path)) for path in features_by_path]
                embeddings["Resemblyzer"][split].append(np.array(rows))
            if split in LISTENING_CORPORA:
                measures.append(ClipFeatures.merge(clip_features).measures)
    return accepted_splits, embeddings, np.array(measures)


def create_trials(speakers, get_session=None):
    """Pair all clips, except same-speaker pairs for which `get_session(path)` is equal."""
    names = [speaker.name for speaker in speakers for _ in speaker.clips]
    if get_session is None:
        return all_pairs(names)
    return all_pairs(names, [get_session(path) for speaker in speakers for path in speaker.clips])


def compute_unit_means(embeddings_by_speaker):
    means = [embeddings.mean(0) for embeddings in embeddings_by_speaker]
    return np.array([mean / np.linalg.norm(mean) for mean in means])


def compute_matched_cosine(first, second):
    """Return the mean cosine similarity of two sets of components, under their best one-to-one matching."""
    first = first / np.linalg.norm(first, axis=1, keepdims=True)
    second = second / np.linalg.norm(second, axis=1, keepdims=True)
    similarities = first @ second.T
    return float(similarities[linear_sum_assignment(similarities, maximize=True)].mean())


def evaluate_components(training_embeddings, test_embeddings, trials):
    """Measure the orthogonality, exactness, stability and sparsity of the decomposition."""
    lise = LISEDecomposer(random_state=0).fit(training_embeddings)
    components = lise.components_.astype(float)
    orthogonality_error = np.abs(components @ components.T - np.eye(COMPONENT_COUNT)).max()
    nnls_weights = np.array([nnls(components.T, point - lise.origin_)[0] for point in test_embeddings])
    solver_error = np.abs(lise.transform(test_embeddings) - nnls_weights).max()

    subset = np.random.default_rng(0).permutation(training_embeddings)[: len(training_embeddings) * 9 // 10]
    alternatives = {
        "another seed": LISEDecomposer(random_state=1).fit(training_embeddings).components_,
        "a tenth of the speakers dropped": LISEDecomposer().fit(subset).components_,
        "a random rotation": special_ortho_group.rvs(COMPONENT_COUNT, random_state=0) @ components,
    }
    metrics: dict[str, object] = {
        "Largest entry of WᵀW − I": f"{orthogonality_error:.3f}",
        "Largest difference from nnls": f"{solver_error:.0e}",
    }
    for name, other_components in alternatives.items():
        metrics[f"Matched cosine, {name}"] = compute_matched_cosine(components, other_components)
    top_speakers = np.argsort(lise.transform(training_embeddings), axis=0)[-3:]
    metrics["Distinct speakers among the 35 top threes"] = len(np.unique(top_speakers))

    for sparsity in sorted({0, lise.sparsity, 0.2, 0.5}):
        decomposer = LISEDecomposer(sparsity=sparsity).fit(training_embeddings)
        weights = decomposer.transform(test_embeddings)
        eer = verify(decomposer.inverse_transform(weights), trials).eer
        metrics[f"sparsity={sparsity}: zero weights, EER"] = f"{(weights == 0).mean():.0%}, {eer:.2%}"
    return metrics


def evaluate_simulated_listener(training_embeddings, test_embeddings, measures):
    """Run the listening test with a nearest-centroid classifier on the voice measures as the listener."""
    pca_weights = PCA(COMPONENT_COUNT, svd_solver="full").fit(training_embeddings).transform(test_embeddings)
    lise_weights = LISEDecomposer().fit(training_embeddings).transform(test_embeddings)
    rounds = []
    for seed in range(20):
        rotated_weights = pca_weights @ special_ortho_group.rvs(COMPONENT_COUNT, random_state=seed)
        weights_by_method = {"LISE": lise_weights, "PCA": pca_weights, "random rotation": rotated_weights}
        rounds += listening.design_rounds(weights_by_method, seed=seed)

    z_scores = standardize_columns(measures)
    is_correct = defaultdict(list)
    for test_round in rounds:
        distances = {}
        for group in "AB":
            centroid = z_scores[test_round.groups[group]].mean(axis=0)
            distances[group] = np.square(z_scores[test_round.trials] - centroid).sum(axis=1)
        choices = np.where(distances["A"] < distances["B"], "A", "B")
        is_correct[test_round.method].extend(choices == test_round.ground_truth)
    return {f"Simulated listener, {name}": f"{np.mean(is_correct[name]):.1%}" for name in sorted(is_correct)}


def evaluate_encoder(splits, embeddings, measures):
    """Return the EERs by method and component count, and all other metrics, for one encoder."""
    training_means = compute_unit_means(embeddings["training"])
    listening_means = np.vstack([compute_unit_means(embeddings[corpus]) for corpus in LISTENING_CORPORA])
    test_embeddings = np.vstack(embeddings["dev-other"])
    trials = create_trials(splits["dev-other"])
    eers = sweep_component_counts(training_means, test_embeddings, trials)

    def format_eer(corpus, get_session=None):
        corpus_trials = create_trials(splits[corpus], get_session)
        return f"{verify(np.vstack(embeddings[corpus]), corpus_trials).eer:.2%}"

    metrics = {
        "EER, all pairs of dev-other": f"{eers['raw'][COMPONENT_COUNT]:.2%}",
        "EER, different chapters": format_eer("dev-other", lambda path: path.parent),
        "EER, speechocean762": format_eer("speechocean762"),
        # The sixth character of an EMO-DB file name encodes the emotion.
        "EER, EMO-DB across emotions": format_eer("emo-db", lambda path: path.name[5]),
        "LISE-35 over raw": eers["LISE"][COMPONENT_COUNT] / eers["raw"][COMPONENT_COUNT],
        "LISE-35 over PCA-35": eers["LISE"][COMPONENT_COUNT] / eers["PCA"][COMPONENT_COUNT],
        **evaluate_components(training_means, test_embeddings, trials),
        **evaluate_simulated_listener(training_means, listening_means, measures),
    }
    return eers, metrics


def benchmark_quality():
    splits, embeddings_by_encoder, measures = embed_splits(load_speaker_splits())
    eers_by_encoder = {}
    metrics_by_encoder = {}
    for encoder_name, embeddings in embeddings_by_encoder.items():
        eers, metrics = evaluate_encoder(splits, embeddings, measures)
        eers_by_encoder[encoder_name] = eers
        metrics_by_encoder[encoder_name] = metrics
        rows = [(count, *(f"{eers[method][count]:.2%}" for method in eers)) for count in eers["raw"]]
        print_table(f"EER by K: {encoder_name}", ["K", *eers], rows)

    rows = [
        (name, *(metrics[name] for metrics in metrics_by_encoder.values()))
        for name in metrics_by_encoder["default"]
    ]
    print_table(f"K = {COMPONENT_COUNT}", ["Measure", *metrics_by_encoder], rows)
    plot_sweep(DOCS_DIRECTORY / "lise-eer.png", eers_by_encoder)


def benchmark_speed():
    rng = np.random.default_rng(1)
    mixing_matrix = rng.normal(size=(192, 192)) / np.arange(1, 193)[:, None] ** 0.5 / 30
    points = (rng.gamma(4, 0.5, size=(100_000, 192)) @ mixing_matrix).astype(np.float32)
    training_points = points[:6_000]
    lise = LISEDecomposer().fit(training_points)
    basis = lise.components_.T.astype(float)
    nnls_points = (points[:5_000] - lise.origin_).astype(float)

    warnings.simplefilter("ignore")
    jobs = {
        "transform": lambda: lise.transform(points),
        "nnls": lambda: [nnls(basis, point) for point in nnls_points],
        "fit": lambda: LISEDecomposer().fit(training_points),
        "NMF": lambda: NMF(COMPONENT_COUNT).fit(training_points - training_points.min(axis=0)),
    }
    seconds = time_interleaved(jobs, rounds=3)
    transform_speedup = len(points) / len(nnls_points) * seconds["nnls"] / seconds["transform"]
    rows = [
        ("transform of 100,000 x 192, a row, against a loop of nnls on 5,000", transform_speedup),
        ("fit on 6,000 x 192, against NMF", seconds["NMF"] / seconds["fit"]),
    ]
    print_table("Speed", ["Job", "Times as fast"], rows)


if __name__ == "__main__":
    benchmark_quality()
    benchmark_speed()

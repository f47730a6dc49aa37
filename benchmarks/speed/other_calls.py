"""Speed of the functions whose main input is not audio."""

import json
from functools import partial

import numpy as np
import torch
from material import (
    CORPUS_CLIP_COUNT,
    build_large_vocabulary,
    create_output_path,
    prepare_clips,
    prepare_corpus,
    prepare_recording,
    run_ecapa_baseline,
)
from shared import DATA_DIRECTORY, load_engine, load_predictor, print_table, time_interleaved

from voicelex import AttributePredictor, LISEDecomposer, embed_attributes
from voicelex.corpus import VoiceIndex, annotate, search
from voicelex.corpus.report import write_report
from voicelex.corpus.voice_index import Hit
from voicelex.evaluation.verification import all_pairs, verify
from voicelex.lise import comparison, listening, naming
from voicelex.predictor import get_engine
from voicelex.text.backends import SentenceTransformerBackend
from voicelex.training import train
from voicelex.training.losses import top_k_negative_loss, weighted_cosine_loss
from voicelex.tts import VoiceSteerer


def write_correct_answers(key_path):
    """Write a listening test answer file in which every choice is correct, and return its path."""
    key = json.loads(key_path.read_text())
    rounds = [{"id": index, "choices": test_round["truth"]} for index, test_round in enumerate(key["rounds"])]
    answers = key | {"format": "voicelex-listening-answers", "listener": "key", "rounds": rounds}
    answers_path = create_output_path(".json")
    answers_path.write_text(json.dumps(answers))
    return answers_path


def create_vocabulary_jobs(words):
    """Return the jobs whose time depends on the number of words."""
    predictor = AttributePredictor.from_pretrained()
    description = load_predictor().describe(prepare_clips()[0], words)

    def build_uncached_vocabulary():
        predictor.define("radio", {"deep": 1})  # This clears the cache of vocabularies.
        get_engine(predictor).build_vocabulary(words)

    return {
        "a vocabulary's first use, after define": build_uncached_vocabulary,
        "top, compare and to_dict": lambda: (
            description.top(),
            description.compare(description),
            description.to_dict(),
        ),
        "chart": description.chart,
    }


def create_voice_jobs(voice_count):
    """Return the jobs whose time depends on the number of voices."""
    predictor = load_predictor()
    lise = LISEDecomposer.from_pretrained()
    rng = np.random.default_rng(0)
    descriptions = predictor.describe_batch(prepare_clips()) * (voice_count // 100)
    descriptions_by_name = {str(index): description for index, description in enumerate(descriptions)}
    embeddings = np.array([description.embedding for description in descriptions])
    embeddings = embeddings + rng.normal(0, 0.01, embeddings.shape)
    weights = lise.transform(embeddings)
    group_labels = [index % 2 for index in range(voice_count)]
    speaker_labels = [index // 10 for index in range(voice_count)]
    style_vectors = rng.normal(size=(voice_count, 256))
    steerer = VoiceSteerer(predictor).fit(style_vectors, descriptions)
    summary = annotate(prepare_corpus(voice_count), create_output_path(".jsonl"), predictor=predictor)
    loss_inputs = (torch.randn(voice_count, 768), torch.randn(44, 768), torch.rand(voice_count, 44).round())
    return {
        "describe_embeddings": lambda: predictor.describe_embeddings(embeddings),
        "to_prompt, for each": lambda: [description.to_prompt() for description in descriptions],
        "LISEDecomposer.fit": lambda: LISEDecomposer().fit(embeddings),
        "transform, inverse_transform and edit": lambda: (
            lise.inverse_transform(lise.transform(embeddings)),
            lise.edit(embeddings, {0: 1}),
        ),
        "name_components": lambda: naming.name_components(weights, descriptions_by_name),
        "compare_groups": lambda: comparison.compare_groups(weights, group_labels),
        "with_control and design_rounds": lambda: listening.design_rounds(
            listening.with_control(lise, embeddings)
        ),
        "all_pairs and verify": lambda: verify(embeddings, all_pairs(speaker_labels)),
        "VoiceSteerer.fit and steer": lambda: steerer.fit(style_vectors, descriptions).steer(
            style_vectors, "deeper"
        ),
        "search, from its file": lambda: search(summary.output, "a calm man", predictor=predictor),
        "write_report": lambda: write_report(
            summary.output, create_output_path(".html"), predictor=predictor
        ),
        "both losses": lambda: weighted_cosine_loss(*loss_inputs) + top_k_negative_loss(*loss_inputs),
    }


def create_fixed_size_jobs():
    predictor = load_predictor()
    lise = LISEDecomposer.from_pretrained()
    paths = prepare_clips()
    paths_by_name = {path.name: path for path in paths}
    descriptions = predictor.describe_batch(paths)
    weights = lise.transform(descriptions)
    components = naming.name_components(weights, dict(zip(paths_by_name, descriptions, strict=True)))
    rounds = listening.design_rounds({"LISE": weights})
    key_path = listening.write_listening_test(create_output_path(".html"), rounds, paths)
    answers_path = write_correct_answers(key_path)
    return {
        "from_pretrained": AttributePredictor.from_pretrained,
        "save_pretrained": lambda: predictor.save_pretrained(create_output_path()),
        "LISEDecomposer, loaded and saved": lambda: LISEDecomposer.from_pretrained().save_pretrained(
            create_output_path()
        ),
        "explain": lambda: predictor.explain("husky"),
        "match": lambda: descriptions[0].match("a deep, calm man"),
        "condition on a phrase": lambda: predictor.condition(["a deep, calm man"]),
        "explain_match": lambda: comparison.explain_match(lise, descriptions[0], descriptions[1]),
        "write_explorer, 100 speakers": lambda: naming.write_explorer(
            create_output_path(".html"), components, weights, paths_by_name
        ),
        "write_listening_test, 100 speakers": lambda: listening.write_listening_test(
            create_output_path(".html"), rounds, paths
        ),
        "score_answers": lambda: listening.score_answers(key_path, [answers_path]),
        "train, on dev-clean": lambda: train(
            DATA_DIRECTORY / "librispeech/dev-clean",
            create_output_path(),
            labels=DATA_DIRECTORY / "libritts-p",
        ),
    }


def print_relative_times(jobs_by_column):
    """Print each job's time relative to ECAPA's on one 10 s clip. All columns have the same jobs."""
    baseline_paths = [prepare_recording("10s.flac")] * 10
    cells_by_job: dict[str, list[str]] = {}
    for jobs in jobs_by_column.values():
        seconds = time_interleaved(jobs | {"ECAPA": partial(run_ecapa_baseline, baseline_paths)}, rounds=2)
        baseline_seconds = seconds["ECAPA"] / len(baseline_paths)
        for name in jobs:
            cells_by_job.setdefault(name, []).append(f"{seconds[name] / baseline_seconds:.3g}")
    rows = [(name, *cells) for name, cells in cells_by_job.items()]
    print_table("Time over ECAPA's on one clip of 10 s", ["Call", *jobs_by_column], rows)


def benchmark_other_calls():
    print_relative_times(
        {
            "44 words": create_vocabulary_jobs(load_predictor().words),
            "10,000 words": create_vocabulary_jobs(build_large_vocabulary()),
        }
    )
    print_relative_times(
        {f"{count:,} voices": create_voice_jobs(count) for count in (100, CORPUS_CLIP_COUNT)}
    )
    print_relative_times({"Once": create_fixed_size_jobs()})


def benchmark_text_embedding():
    backend = SentenceTransformerBackend()
    rows = []
    for words in (load_predictor().words, build_large_vocabulary()[:1_000]):
        jobs = {
            "voicelex": partial(embed_attributes, words, backend),
            "baseline": partial(backend.embed, [f"{word} speech" for word in words]),
        }
        is_small = len(words) < 100
        seconds = time_interleaved(jobs, rounds=5 if is_small else 1, warm_up=is_small)
        rows.append((len(words), f"{seconds['voicelex'] / seconds['baseline']:.2f}"))
    print_table("embed_attributes", ["Words", "Time over the text model's own"], rows)


def benchmark_search():
    predictor = load_predictor()
    engine = load_engine()
    clip_count = 1_000_000
    rng = np.random.default_rng(0)
    vectors = rng.multivariate_normal(
        engine.head.reference_mean, engine.head.covariance, clip_count, check_valid="ignore"
    ).astype(np.float32)
    hits = [Hit(0, "", None)] * clip_count
    index = VoiceIndex(predictor, engine.vector_space, vectors, hits, np.ones(clip_count))
    description = predictor.describe(prepare_clips()[0])
    jobs = {
        "a deep, calm older man": partial(index.search, "a deep, calm older man"),
        "a whole caption": partial(index.search, description.to_prompt()),
        "like this, but brighter": partial(index.search, "brighter", like=description),
    }

    def run_baseline():
        return np.argpartition(vectors @ vectors[0], -10)[-10:]

    seconds = time_interleaved(jobs | {"baseline": run_baseline}, rounds=15)
    rows = [(name, f"{seconds[name] / seconds['baseline']:.1f}") for name in jobs]
    print_table("One query over a million clips", ["Query", "Time over a bare product and top 10"], rows)

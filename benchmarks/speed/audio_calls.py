"""Speed of the functions that take audio, relative to ECAPA on the same audio."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import soundfile
import torch
from material import (
    CORPUS_CLIP_COUNT,
    RECORDING_SECONDS,
    build_large_vocabulary,
    create_output_path,
    load_ecapa,
    prepare_clips,
    prepare_corpus,
    prepare_recording,
    run_ecapa_baseline,
)
from shared import (
    create_resemblyzer_embedder,
    load_held_out_speakers,
    load_predictor,
    print_table,
    time_interleaved,
)

from voicelex import AttributePredictor, LISEDecomposer
from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.source import Clip
from voicelex.audio.windows import load_samples
from voicelex.corpus import annotate
from voicelex.errors import AudioError
from voicelex.predictor import get_engine


@cache
def load_float32_predictor():
    return AttributePredictor.from_pretrained(device="cpu", precision="float32")


def call_for_each(function, paths):
    return [function(path) for path in paths]


def benchmark_typical_clips():
    embed_with_resemblyzer = create_resemblyzer_embedder()
    paths = prepare_clips()[::3]
    predictor = load_predictor()
    float32_predictor = load_float32_predictor()
    words = build_large_vocabulary()
    jobs = {
        "ECAPA-512": lambda: run_ecapa_baseline(paths),
        "Resemblyzer": lambda: [
            embed_with_resemblyzer(soundfile.read(path, dtype="float32")[0]) for path in paths
        ],
        "describe": lambda: call_for_each(predictor.describe, paths),
        "describe, float32 on the CPU": lambda: call_for_each(float32_predictor.describe, paths),
        "describe, 10,000 words": lambda: [predictor.describe(path, words) for path in paths],
        "describe_batch": lambda: predictor.describe_batch(paths),
        "describe_batch, float32 on the CPU": lambda: float32_predictor.describe_batch(paths),
        "describe_batch, from a generator": lambda: predictor.describe_batch(iter(paths)),
        "decoding alone": lambda: call_for_each(load_samples, paths),
    }
    seconds = time_interleaved(jobs, rounds=3)
    rows = [
        (name, f"{seconds['ECAPA-512'] / seconds[name]:.1f}", f"{seconds[name] / seconds['describe']:.2f}")
        for name in jobs
    ]
    mean_duration = np.mean([soundfile.info(path).duration for path in paths])
    title = f"{len(paths)} FLAC clips of {mean_duration:.1f} s on {predictor.device}"
    print_table(title, ["Call", "Times ECAPA's speed", "Time over describe's"], rows)


def benchmark_single_files():
    predictor = load_predictor()
    functions = {
        "describe": predictor.describe,
        "describe, 10,000 words": partial(predictor.describe, vocab=build_large_vocabulary()),
        "describe_over_time": predictor.describe_over_time,
        "describe_conversation": predictor.describe_conversation,
        "embed": predictor.embed,
        "LISEDecomposer.transform": LISEDecomposer.from_pretrained(predictor=predictor).transform,
    }
    columns = []
    for file_name, duration in RECORDING_SECONDS.items():
        paths = [prepare_recording(file_name)] * max(1, 30 // duration)
        jobs = {name: partial(call_for_each, function, paths) for name, function in functions.items()}
        jobs["decode"] = partial(call_for_each, load_samples, paths)
        jobs["ECAPA"] = partial(run_ecapa_baseline, paths)
        seconds = time_interleaved(jobs, rounds=1 if duration > 60 else 3)
        speedups = [f"{seconds['ECAPA'] / seconds[name]:.1f}" for name in functions]
        columns.append([*speedups, f"{seconds['decode'] / seconds['describe']:.0%}"])
    rows = zip([*functions, "decoding's share of describe"], *columns, strict=True)
    print_table("One file: times ECAPA's speed", ["Call", *RECORDING_SECONDS], rows)


def annotate_paths(paths):
    manifest_path = create_output_path(".csv")
    manifest_path.write_text("\n".join(["audio", *map(str, paths)]))
    annotate(manifest_path, create_output_path(".jsonl"), predictor=load_predictor())


def benchmark_batches():
    """Time the batch functions. ECAPA's time for the corpus is scaled from the 100 clips that it repeats."""
    predictor = load_predictor()
    functions: dict[str, Callable] = {
        "describe_batch": predictor.describe_batch,
        "describe_batch, 10,000 words": partial(predictor.describe_batch, vocab=build_large_vocabulary()),
        "describe_speaker": predictor.describe_speaker,
        "condition": predictor.condition,
        "annotate": annotate_paths,
    }
    paths_by_name = {
        "1 FLAC": [prepare_recording("10s.flac")],
        f"{CORPUS_CLIP_COUNT:,} FLAC": sorted(prepare_corpus(CORPUS_CLIP_COUNT).glob("*/*")),
        "100 MP3": prepare_clips(".mp3"),
        "100 M4A": prepare_clips(".m4a"),
    }
    columns = []
    for paths in paths_by_name.values():
        is_large = len(paths) > 100
        baseline_paths = prepare_clips() if is_large else paths
        jobs = {name: partial(function, paths) for name, function in functions.items()}
        jobs["ECAPA"] = partial(run_ecapa_baseline, baseline_paths)
        rounds = 20 if len(paths) == 1 else 1
        seconds = time_interleaved(jobs, rounds, warm_up=not is_large)
        baseline_seconds = seconds["ECAPA"] * len(paths) / len(baseline_paths)
        columns.append([f"{baseline_seconds / seconds[name]:.1f}" for name in functions])
    rows = zip(functions, *columns, strict=True)
    print_table("Many files: times ECAPA's speed", ["Call", *paths_by_name], rows)


def benchmark_tensors():
    """Time in-memory waveforms of equal length, which ECAPA can batch without padding."""
    predictor = load_predictor()
    waveforms = np.array([np.resize(load_samples(path), 8 * SAMPLE_RATE) for path in prepare_clips()[:50]])
    samples = torch.tensor(waveforms, device=predictor.device)
    batch_size = 4 if predictor.device.type == "cpu" else 50

    @torch.inference_mode()
    def run_in_batches(module):
        return [module(batch).cpu() for batch in samples.split(batch_size)]

    jobs = {
        "ECAPA": partial(run_in_batches, load_ecapa()),
        "describe_batch": partial(predictor.describe_batch, samples, sample_rate=SAMPLE_RATE),
        "as_module()": partial(run_in_batches, predictor.as_module()),
    }
    seconds = time_interleaved(jobs, rounds=3)
    rows = [(name, f"{seconds['ECAPA'] / seconds[name]:.1f}") for name in jobs]
    title = f"{len(samples)} tensors of 8 s on {predictor.device}, in batches of {batch_size}"
    print_table(title, ["Call", "Times batched ECAPA's speed"], rows)


def benchmark_wavlm():
    """Time WavLM-large, which comparable libraries run once per trait. Random weights take the same time."""
    from transformers import WavLMConfig, WavLMModel

    config = WavLMConfig(
        hidden_size=1_024,
        num_hidden_layers=24,
        num_attention_heads=16,
        intermediate_size=4_096,
        feat_extract_norm="layer",
        do_stable_layer_norm=True,
    )
    predictor = load_predictor()
    wavlm = WavLMModel(config).eval().to(predictor.device)
    path = prepare_recording("10s.flac")
    repeat_count = 20

    @torch.inference_mode()
    def run_wavlm():
        return wavlm(torch.from_numpy(load_samples(path))[None].to(wavlm.device)).last_hidden_state.cpu()

    jobs = {"WavLM": run_wavlm, "voicelex": partial(call_for_each, predictor.describe, [path] * repeat_count)}
    seconds = time_interleaved(jobs, rounds=3)
    row = ("WavLM-large", repeat_count * seconds["WavLM"] / seconds["voicelex"])
    print_table("One clip of 10 s", ["Model", "Time over describe's"], [row])


def benchmark_precision():
    """Compare the scores of `describe` with those of float32 on the CPU, and with those of a batch."""
    speakers = [*load_held_out_speakers("dev-other"), *load_held_out_speakers("speechocean762")]
    waveforms = [load_samples(path) for speaker in speakers for path in speaker.clips[::4]]
    predictor = load_predictor()
    float32_predictor = load_float32_predictor()
    words = build_large_vocabulary()

    def stack_scores(descriptions):
        return np.array([[description.scores[word] for word in words] for description in descriptions])

    rows = []
    for name, duration in {"whole": None, "first 4 s": 4}.items():
        clips = [Clip(samples, 0, duration, sample_rate=SAMPLE_RATE) for samples in waveforms]
        # A few clips are rejected because their speech starts too late.
        results = zip(clips, get_engine(float32_predictor).encode(clips), strict=True)
        clips = [clip for clip, result in results if not isinstance(result, AudioError)]
        scores = stack_scores(predictor.describe(clip, words) for clip in clips)
        float32_error = np.abs(scores - stack_scores(float32_predictor.describe_batch(clips, words))).max()
        batch_error = np.abs(scores - stack_scores(predictor.describe_batch(clips, words))).max()
        rows.append((name, len(clips), f"{float32_error:.1g}", f"{batch_error:.1g}"))
    header = ["Clips", "Count", "From float32", "In a batch"]
    print_table("Largest change in any of 10,000 scores", header, rows)

"""Speed and peak memory of the subcommands, including process start-up."""

import subprocess
import sys
import time
from functools import partial
from typing import NamedTuple

from material import (
    CORPUS_CLIP_COUNT,
    RECORDING_SECONDS,
    build_large_vocabulary,
    create_output_path,
    prepare_clips,
    prepare_corpus,
    prepare_recording,
    prepare_shards,
    run_ecapa_baseline,
)
from other_calls import write_correct_answers
from shared import DATA_DIRECTORY, print_table, time_interleaved

# A child's peak memory starts at its parent's size, so commands run under this minimal wrapper process.
_WRAPPER_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class ResourceUsage(NamedTuple):
    seconds: float
    peak_memory: int


def run_python(*arguments):
    start = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, "-S", "-c", _WRAPPER_SCRIPT, sys.executable, *arguments]
    )
    return ResourceUsage(time.perf_counter() - start, int(output))


def run_voicelex(*arguments):
    """Run a subcommand. A callable argument is called, so that each run can get a new output path."""
    resolved_arguments = [argument() if callable(argument) else argument for argument in arguments]
    return run_python("-m", "voicelex", *resolved_arguments)


def prepare_command_lines():
    """Create the input files, and return the arguments of each command to time."""
    clip = prepare_recording("10s.flac")
    small_corpus = prepare_corpus(100)
    large_corpus = prepare_corpus(CORPUS_CLIP_COUNT)
    vocabulary_path = create_output_path(".txt")
    vocabulary_path.write_text("\n".join(build_large_vocabulary()), "utf-8")
    manifest_path = create_output_path(".csv")
    manifest_rows = [f"{path},{index},{index % 2}" for index, path in enumerate(prepare_clips())]
    manifest_path.write_text("\n".join(["audio,speaker,group", *manifest_rows]))

    clip_annotations = create_output_path(".jsonl")
    run_voicelex("annotate", clip, "-o", clip_annotations)
    corpus_annotations = create_output_path(".jsonl")
    run_voicelex("annotate", large_corpus, "-o", corpus_annotations)
    listening_page = create_output_path(".html")
    run_voicelex("lise", "listen", small_corpus, "-o", listening_page)
    key_path = listening_page.with_suffix(".key.json")

    create_html_path = partial(create_output_path, ".html")
    labeled_data = (DATA_DIRECTORY / "librispeech/dev-clean", "--labels", DATA_DIRECTORY / "libritts-p")
    return {
        "--help": ["--help"],
        **{f"describe {name}": ["describe", prepare_recording(name)] for name in RECORDING_SECONDS},
        "describe, 10,000 words": ["describe", clip, "--vocab-file", vocabulary_path],
        "describe, a new phrase again": ["describe", clip, "--vocab", "like melted chocolate"],
        "describe --speakers": ["describe", clip, "--speakers"],
        "describe --size large": ["describe", clip, "--size", "large"],
        "match": ["match", clip, "a deep, calm man"],
        "annotate, 1 clip": ["annotate", clip, "-o", partial(create_output_path, ".jsonl")],
        "search, 1 clip": ["search", clip_annotations, "a calm man"],
        "search, the corpus": ["search", corpus_annotations, "a calm man"],
        "search --report, the corpus": ["search", corpus_annotations, "--report", create_html_path],
        "prepare, 1 minute": ["prepare", prepare_recording("1min.flac"), "-o", create_output_path],
        "export": ["export", create_output_path],
        "train, dev-clean": ["train", *labeled_data, "-o", create_output_path],
        "evaluate, dev-clean": ["evaluate", *labeled_data],
        "lise transform": ["lise", "transform", clip],
        "lise edit": ["lise", "edit", clip, "--set", "0=1", "-o", partial(create_output_path, ".npy")],
        "lise match": ["lise", "match", clip, clip],
        "lise score": ["lise", "score", key_path, write_correct_answers(key_path)],
        "lise fit, 100 clips": ["lise", "fit", manifest_path, "-o", create_output_path],
        "lise names, 100 clips": ["lise", "names", small_corpus],
        "lise explore, 100 clips": ["lise", "explore", small_corpus, "-o", create_html_path],
        "lise groups, 100 clips": ["lise", "groups", manifest_path, "--by", "group"],
        "lise listen, 100 clips": ["lise", "listen", small_corpus, "-o", create_html_path],
        "lise sweep, 100 clips": ["lise", "sweep", manifest_path, small_corpus],
        "lise verify, 100 clips": ["lise", "verify", small_corpus],
        "lise verify, the corpus": ["lise", "verify", large_corpus],
    }


def benchmark_commands():
    command_lines = prepare_command_lines()
    torch_seconds = time_interleaved({"torch": partial(run_python, "-c", "import torch")}, rounds=3)["torch"]
    run_voicelex(*command_lines["describe, a new phrase again"])  # This fills the text cache.
    rows = [
        (name, f"{run_voicelex(*arguments).seconds / torch_seconds:.2f}")
        for name, arguments in command_lines.items()
    ]
    print_table("Whole processes", ["voicelex", "Time over import torch's"], rows)

    short_clip_memory = run_voicelex(*command_lines["describe 10s.flac"]).peak_memory
    long_clip_memory = run_voicelex("describe", prepare_recording("1h.flac")).peak_memory
    print(f"\nPeak memory for an hour over that for 10 s: {long_clip_memory / short_clip_memory:.2f}")


def measure_ecapa_seconds_per_clip():
    paths = prepare_clips()
    seconds = time_interleaved({"ECAPA": partial(run_ecapa_baseline, paths)}, rounds=1, warm_up=False)
    return seconds["ECAPA"] / len(paths)


def benchmark_annotation():
    """Time `annotate`. ECAPA is timed before and after each run, on the 100 clips that the corpus repeats."""
    run_ecapa_baseline(prepare_clips()[:10])  # Warm-up.
    source_factories = {"corpus": prepare_corpus, "shards": prepare_shards}
    configurations = [
        ("corpus", 100, ".jsonl", 1),
        ("corpus", CORPUS_CLIP_COUNT, ".jsonl", 1),
        ("corpus", CORPUS_CLIP_COUNT, ".jsonl", 2),
        ("shards", CORPUS_CLIP_COUNT, ".parquet", 1),
    ]
    rows = []
    usages = []
    for configuration in configurations:
        source_name, clip_count, suffix, job_count = configuration
        source = source_factories[source_name](clip_count)
        ecapa_before = measure_ecapa_seconds_per_clip()
        usage = run_voicelex("annotate", source, "-o", create_output_path(suffix), "--jobs", str(job_count))
        ecapa_after = measure_ecapa_seconds_per_clip()
        usages.append(usage)
        speedup = clip_count * (ecapa_before + ecapa_after) / 2 / usage.seconds
        time_ratio = usage.seconds / usages[0].seconds
        memory_ratio = usage.peak_memory / usages[0].peak_memory
        rows.append((*configuration, f"{speedup:.1f}", f"{time_ratio:.1f}", f"{memory_ratio:.2f}"))
    header = [
        "From",
        "Clips",
        "Output",
        "Jobs",
        "Times ECAPA's speed",
        "Time over the first",
        "Peak memory over the first",
    ]
    print_table("annotate, start-up included", header, rows)

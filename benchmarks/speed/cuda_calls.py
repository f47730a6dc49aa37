"""The CUDA tests, and speed on a GPU relative to ECAPA and to decoding alone."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from audio_calls import call_for_each
from large_calls import load_large_predictor
from material import load_ecapa, prepare_clips, prepare_corpus, run_ecapa_baseline
from shared import load_predictor, print_table, time_interleaved

from voicelex import AttributePredictor
from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.windows import load_samples

_REPOSITORY_ROOT = Path(__file__).parents[2]
_TENSOR_COUNT = 64
_REPEAT_COUNT = 20  # calls in each timed round, so that the GPU's clock has risen
_FILE_COUNT = 4_000


def benchmark_cuda():
    if not torch.cuda.is_available():
        print("\nSkipping the cuda part, which needs a GPU.")
        return
    command = [sys.executable, "-m", "pytest", "-n0", "-q", "tests/test_cuda.py"]
    subprocess.run(command, cwd=_REPOSITORY_ROOT, check=True)
    time_single_clips()
    time_tensors()
    time_files()


def call_repeatedly(function):
    for _ in range(_REPEAT_COUNT):
        function()


def print_speedups(title, seconds, call_count):
    """Print the time of one call, for jobs that make `call_count` calls each."""
    rows = [
        (name, f"{1_000 * seconds[name] / call_count:.1f}", f"{seconds['ECAPA-512'] / seconds[name]:.1f}")
        for name in seconds
    ]
    header = ["Call", "Milliseconds", "Times ECAPA's speed"]
    print_table(f"{title} on {torch.cuda.get_device_name()}", header, rows)


def time_single_clips():
    paths = prepare_clips()
    jobs = {
        "ECAPA-512": partial(run_ecapa_baseline, paths),
        "describe": partial(call_for_each, load_predictor().describe, paths),
    }
    print_speedups("One FLAC clip at a time", time_interleaved(jobs, rounds=3), len(paths))


def time_tensors():
    """Time one batch that is already on the GPU. Every job ends with its results on the host."""
    waveforms = [np.resize(load_samples(path), 8 * SAMPLE_RATE) for path in prepare_clips()[:_TENSOR_COUNT]]
    samples = torch.tensor(np.array(waveforms), device="cuda")
    predictor = load_predictor()
    float32_predictor = AttributePredictor.from_pretrained(precision="float32")

    @torch.inference_mode()
    def run_module(module):
        return module(samples).cpu()

    functions = {
        "ECAPA-512": partial(run_module, load_ecapa()),
        "describe_batch": partial(predictor.describe_batch, samples, sample_rate=SAMPLE_RATE),
        "describe_batch, float32": partial(
            float32_predictor.describe_batch, samples, sample_rate=SAMPLE_RATE
        ),
        "describe_batch, large": partial(
            load_large_predictor().describe_batch, samples, sample_rate=SAMPLE_RATE
        ),
        "as_module()": partial(run_module, predictor.as_module()),
        "as_module(), compiled": partial(
            run_module, torch.compile(predictor.as_module(), mode="reduce-overhead")
        ),
    }
    seconds = time_interleaved({name: partial(call_repeatedly, call) for name, call in functions.items()})
    print_speedups(f"{_TENSOR_COUNT} tensors of 8 s", seconds, _REPEAT_COUNT)


def decode_in_threads(paths):
    """Decode files on all cores, and discard the samples."""

    def decode_files(task_paths):
        for path in task_paths:
            load_samples(path)

    thread_count = os.process_cpu_count()
    with ThreadPoolExecutor(thread_count) as pool:
        list(pool.map(decode_files, np.array_split(paths, 8 * thread_count)))


def time_files():
    paths = sorted(prepare_corpus(_FILE_COUNT).glob("*/*"))
    predictor = load_predictor()
    jobs = {
        "decoding alone": partial(decode_in_threads, paths),
        "describe_batch": partial(predictor.describe_batch, paths),
        "describe_batch, from a generator": lambda: predictor.describe_batch(iter(paths)),
    }
    seconds = time_interleaved(jobs, rounds=3)
    rows = [
        (name, f"{len(paths) / seconds[name]:.0f}", f"{seconds['decoding alone'] / seconds[name]:.0%}")
        for name in jobs
    ]
    title = f"{_FILE_COUNT} FLAC files on {torch.cuda.get_device_name()} and {os.process_cpu_count()} cores"
    print_table(title, ["Call", "Files a second", "Share of decoding's speed"], rows)

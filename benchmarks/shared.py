"""Helpers for all benchmarks. The environment variable VOICELEX_DATA must name the data directory."""

import os
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np

from voicelex import AttributePredictor
from voicelex.datasets.bundle import get_held_out_speakers, read_data_bundle
from voicelex.evaluation.markdown import format_markdown_table
from voicelex.evaluation.metrics import center_by_group, compute_correlations
from voicelex.model import load_model
from voicelex.predictor import get_engine
from voicelex.training.augmentation.loading import load_training_augmenter
from voicelex.training.distillation.teachers import load_resemblyzer
from voicelex.training.encoding import encode_dataset

if not os.environ.get("VOICELEX_DATA"):
    sys.exit("VOICELEX_DATA is not set. Set it to the path of the data directory.")
DATA_DIRECTORY = Path(os.environ["VOICELEX_DATA"])
DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"
EXAMPLES_DIRECTORY = Path(__file__).parent.parent / "examples"


def get_sources_directory() -> Path:
    """Return the directory of unpacked sources, or exit if VOICELEX_SOURCES does not name it."""
    if not os.environ.get("VOICELEX_SOURCES"):
        sys.exit("VOICELEX_SOURCES is not set. Set it to the path of the sources directory.")
    return Path(os.environ["VOICELEX_SOURCES"])


@cache
def load_predictor() -> AttributePredictor:
    """Load the bundled predictor."""
    return AttributePredictor.from_pretrained()


def load_engine():
    """Load the bundled predictor, and return its inference engine."""
    return get_engine(load_predictor())


@cache
def load_components():
    """Load the pipeline and the head of the bundled model."""
    return load_model()


@cache
def load_encoded_dataset():
    """Encode every corpus except the test-only EMO-DB, with the augmentation used in training."""
    dataset = read_data_bundle(DATA_DIRECTORY)
    dataset = dataset.exclude_speakers(speaker for speaker in dataset.speakers if speaker.split == "test")
    augmenter = load_training_augmenter(DATA_DIRECTORY)
    encoded_dataset, _ = encode_dataset(load_components().pipeline, dataset, augmenter=augmenter)
    return encoded_dataset


@cache
def load_held_out_speakers(corpus):
    """Return the speakers that the encoder was not trained on, with `corpus` as a directory in their path.

    `corpus` can therefore be a subset, such as "dev-other" or "libritts-r".
    """
    speakers = get_held_out_speakers(read_data_bundle(DATA_DIRECTORY))
    return [speaker for speaker in speakers if corpus in speaker.clips[0].parts]


def create_resemblyzer_embedder():
    """Return a function from a 16 kHz waveform to its embedding, as Resemblyzer's examples compute it."""
    from resemblyzer import preprocess_wav

    encoder = load_resemblyzer(load_predictor().device)
    return lambda samples: encoder.embed_utterance(preprocess_wav(samples))


def compute_within_group_correlations(first, second, groups):
    """Correlate corresponding columns after subtracting each group's mean."""
    return compute_correlations(center_by_group(first, groups), center_by_group(second, groups))


def time_interleaved(jobs, rounds=5, *, warm_up=True):
    """Run the functions in the dict `jobs` in round-robin order, and return each one's median seconds.

    With `warm_up`, one additional round runs first and is not counted.
    """
    durations: dict[str, list[float]] = {name: [] for name in jobs}
    total_rounds = rounds + 1 if warm_up else rounds
    for _ in range(total_rounds):
        for name, job in jobs.items():
            time.sleep(0.15)  # The previous job's BLAS threads busy-wait for a short time.
            start = time.perf_counter()
            job()
            durations[name].append(time.perf_counter() - start)
    return {name: float(np.median(seconds[-rounds:])) for name, seconds in durations.items()}


def print_table(title, header, rows):
    """Print a Markdown table under a heading."""
    print(f"\n## {title}\n\n{format_markdown_table(header, rows)}", flush=True)


def run_requested_parts(benchmarks):
    """Run the functions of `benchmarks` that the command line names, or all of them if it names none."""
    requested_names = sys.argv[1:] or list(benchmarks)
    if unknown_names := set(requested_names) - benchmarks.keys():
        sys.exit(f"Unknown PART {min(unknown_names)!r}. Choose from: {' '.join(benchmarks)}")
    for name in requested_names:
        benchmarks[name]()

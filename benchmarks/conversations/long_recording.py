"""The time and memory of diarizing an hour, relative to describing it."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from recordings import sample_speakers, synthesize_conversation
from shared import load_held_out_speakers, load_predictor, print_table, time_interleaved

from voicelex.audio.constants import SAMPLE_RATE

PEAK_MEMORY_SCRIPT = """
import resource, sys, voicelex
getattr(voicelex.AttributePredictor.from_pretrained(), sys.argv[1])(sys.argv[2])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def measure_peak_memory(method_name, path):
    # A child's peak memory starts at its parent's size, so a shell is placed between the two.
    command = ["sh", "-c", '"$@"; true', "sh", sys.executable, "-c", PEAK_MEMORY_SCRIPT, method_name, path]
    return int(subprocess.check_output(command))


def benchmark_long_recording():
    method_names = ("describe", "describe_conversation")
    rng = np.random.default_rng(0)
    samples = synthesize_conversation(
        sample_speakers(load_held_out_speakers("dev-other"), 4, rng), 6, rng
    ).samples
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "hour.flac"
        soundfile.write(path, np.resize(samples, 3_600 * SAMPLE_RATE), SAMPLE_RATE)
        jobs = {name: partial(getattr(load_predictor(), name), path) for name in method_names}
        seconds = time_interleaved(jobs, rounds=1)
        memory = {name: measure_peak_memory(name, path) for name in method_names}
    time_ratio = seconds["describe_conversation"] / seconds["describe"]
    memory_ratio = memory["describe_conversation"] / memory["describe"]
    print_table("An hour, over describe's", ["Time", "Memory"], [(time_ratio, memory_ratio)])

"""The time of `prepare` relative to `describe`, and its memory on a long recording."""

import shutil
import subprocess
import sys
import time
from functools import partial

import numpy as np
import soundfile
import soxr
from shared import load_predictor, print_table

from voicelex.corpus import prepare

PEAK_MEMORY_SCRIPT = """
import sys
from voicelex.corpus import prepare
prepare(*sys.argv[1:], transcripts=False)
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""


def prepare_from_scratch(source, output_directory):
    shutil.rmtree(output_directory, ignore_errors=True)
    prepare(source, output_directory, transcripts=False, predictor=load_predictor())


def measure_seconds(job):
    """Return the processor time and the elapsed time of one call."""
    processor_start = time.process_time()
    start = time.perf_counter()
    job()
    return time.process_time() - processor_start, time.perf_counter() - start


def benchmark_time(podcast, calls, directory, rounds=2):
    """Time both calls in this process, so that start-up does not hide the difference."""
    samples, sample_rate = soundfile.read(podcast.path, dtype="float32")
    soundfile.write(directory / "podcast.mp3", np.stack([samples, samples], axis=1), sample_rate)
    soundfile.write(directory / "podcast.flac", soxr.resample(samples, sample_rate, 16_000), 16_000)
    sources = {
        "Podcast, 44.1 kHz stereo MP3": [directory / "podcast.mp3"],
        "Podcast, 44.1 kHz WAV": [podcast.path],
        "Podcast, 16 kHz FLAC": [directory / "podcast.flac"],
        "Calls, 8 kHz WAV": [call.path for call in calls],
    }
    rows = []
    for name, paths in sources.items():
        jobs = [
            partial(load_predictor().describe_batch, paths),
            partial(prepare_from_scratch, paths, directory / "timed"),
        ]
        describe_seconds, prepare_seconds = np.min(
            [list(map(measure_seconds, jobs)) for _ in range(rounds)], axis=0
        )
        rows.append((name, *(prepare_seconds / describe_seconds)))
    print_table(
        "Time without transcripts, over describe's", ["Input", "Processor time", "Elapsed time"], rows
    )


def benchmark_memory(podcast, directory, durations_hours=(0.5, 10)):
    """Measure the peak resident memory, on Linux, for one file that repeats `podcast` at 16 kHz."""
    samples, sample_rate = soundfile.read(podcast.path, dtype="float32")
    samples = soxr.resample(samples, sample_rate, 16_000)
    path = directory / "long.wav"
    rows = []
    for hours in durations_hours:
        with soundfile.SoundFile(path, "w", 16_000, channels=1) as file:
            for _ in range(round(hours * 3_600 / podcast.duration)):
                file.write(samples)
        command = [sys.executable, "-c", PEAK_MEMORY_SCRIPT, path, directory / f"long-{hours}"]
        rows.append((hours, round(int(subprocess.check_output(command)) / 1_024)))
    print_table("Memory on one recording", ["Hours", "Peak memory (MiB)"], rows)

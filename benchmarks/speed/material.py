"""Input files and vocabularies for the speed benchmarks, and the baseline: SpeechBrain's ECAPA-512."""

import itertools
import math
import tempfile
from functools import cache
from pathlib import Path

import av
import numpy as np
import soundfile
import soxr
from shared import load_held_out_speakers, load_predictor

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.windows import load_samples
from voicelex.encoders.trainable import SpeechBrainEncoder
from voicelex.text.lexicon import load_lexicon

RECORDING_SECONDS = {"1s.flac": 1, "10s.flac": 10, "10s.mp3": 10, "10s.m4a": 10, "10min.flac": 600}
CORPUS_CLIP_COUNT = 1_000
_OTHER_RECORDING_SECONDS = {"1min.flac": 60, "1h.flac": 3_600}
_LOSSY_SAMPLE_RATE = 44_100
_MAX_ECAPA_SAMPLES = 40 * SAMPLE_RATE
_temporary_directory = tempfile.TemporaryDirectory()  # Deleted when the process exits.
_WORK_DIRECTORY = Path(_temporary_directory.name)
_output_counter = itertools.count()


def create_output_path(suffix=""):
    """Return a temporary path that has not been used before."""
    return _WORK_DIRECTORY / f"output-{next(_output_counter)}{suffix}"


def write_audio(path, samples):
    """Write FLAC as mono at 16 kHz, or MP3 or M4A as stereo at 44.1 kHz. Returns `path`."""
    if path.suffix == ".flac":
        soundfile.write(path, samples, SAMPLE_RATE)
        return path
    stereo = np.stack([soxr.resample(samples, SAMPLE_RATE, _LOSSY_SAMPLE_RATE)] * 2)
    if path.suffix == ".mp3":
        soundfile.write(path, stereo.T, _LOSSY_SAMPLE_RATE)
        return path
    with av.open(str(path), "w") as container:
        stream = container.add_stream("aac", rate=_LOSSY_SAMPLE_RATE, layout="stereo")
        frame = av.AudioFrame.from_ndarray(stereo, "fltp", "stereo")
        frame.rate = _LOSSY_SAMPLE_RATE
        frame.pts = 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


@cache
def prepare_clips(suffix=".flac"):
    """Convert 100 clips of dev-other to the format of `suffix`, and return their paths."""
    paths = [path for speaker in load_held_out_speakers("dev-other") for path in speaker.clips][::5][:100]
    return [write_audio(_WORK_DIRECTORY / f"{path.stem}{suffix}", load_samples(path)) for path in paths]


@cache
def prepare_recording(name):
    """Write the file `name`, such as a key of `RECORDING_SECONDS`, and return its path."""
    seconds = (RECORDING_SECONDS | _OTHER_RECORDING_SECONDS)[name]
    speech = np.concatenate([load_samples(path) for path in prepare_clips()])[8_000:]
    return write_audio(_WORK_DIRECTORY / name, np.resize(speech, seconds * SAMPLE_RATE))


@cache
def prepare_corpus(clip_count):
    """Write a corpus with one subdirectory per speaker, and return its directory.

    The files repeat those of `prepare_clips`, each with a different circular shift to make it unique.
    """
    corpus_directory = _WORK_DIRECTORY / f"corpus-{clip_count}"
    clips = [(path.name.partition("-")[0], load_samples(path)) for path in prepare_clips()]
    for index in range(clip_count):
        speaker_name, samples = clips[index % len(clips)]
        speaker_directory = corpus_directory / speaker_name
        speaker_directory.mkdir(parents=True, exist_ok=True)
        write_audio(speaker_directory / f"{index}.flac", np.roll(samples, 17 * index))
    return corpus_directory


def pack_shards(paths, shard_count):
    """Pack audio files into Hugging Face-style Parquet shards, and return their glob."""
    import pyarrow.parquet

    prefix = create_output_path()
    for shard_index, shard_paths in enumerate(np.array_split(paths, shard_count)):
        rows = [
            {"audio": {"bytes": path.read_bytes(), "path": path.name}, "speaker": path.parent.name}
            for path in shard_paths
        ]
        shard_path = f"{prefix}-{shard_index}.parquet"
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), shard_path, row_group_size=100)
    return Path(f"{prefix}-*.parquet")


@cache
def prepare_shards(clip_count):
    """Pack the files of `prepare_corpus` into five shards, and return their glob."""
    return pack_shards(sorted(prepare_corpus(clip_count).glob("*/*")), shard_count=5)


@cache
def build_large_vocabulary():
    """Return 10,000 phrases: the lexicon's supported words, with and without modifiers."""
    words = [word for word, entry in load_lexicon().items() if entry.coverage]
    modifiers = ("", "not ", "very ", "slightly ", "not very ")
    return [modifier + word for modifier in modifiers for word in words][:10_000]


@cache
def load_ecapa():
    return SpeechBrainEncoder().eval().to(load_predictor().device)


def run_ecapa_baseline(paths):
    """Decode each file as voicelex does and embed it, in windows of at most 40 s."""
    for path in paths:
        samples = load_samples(path)
        load_ecapa().embed(np.array_split(samples, math.ceil(len(samples) / _MAX_ECAPA_SAMPLES)))

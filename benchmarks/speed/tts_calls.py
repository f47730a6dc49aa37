"""Speed of the functions that build a TTS dataset or design a voice."""

from functools import partial

import numpy as np
from material import create_output_path, prepare_clips, prepare_recording
from shared import load_predictor, print_table, time_interleaved

from voicelex.corpus import prepare
from voicelex.tts import VoiceSteerer

_DESIGN_PROMPT = "an elderly man, deep and raspy"
_STYLE_DIM = 256


def prepare_dataset(path, *, transcripts):
    prepare(path, create_output_path(), transcripts=transcripts, predictor=load_predictor())


def benchmark_prepare():
    """Time `prepare` against diarization alone. Transcription is much slower, so it gets a shorter file."""
    rows = []
    for file_name, transcripts in (("10min.flac", False), ("1min.flac", True)):
        path = prepare_recording(file_name)
        jobs = {
            "prepare": partial(prepare_dataset, path, transcripts=transcripts),
            "diarize": partial(load_predictor().describe_conversation, path),
        }
        seconds = time_interleaved(jobs, rounds=1)
        ratio = seconds["prepare"] / seconds["diarize"]
        rows.append((file_name, "yes" if transcripts else "no", f"{seconds['prepare']:.1f}", f"{ratio:.1f}"))
    print_table("prepare", ["File", "Transcripts", "Seconds", "Time over describe_conversation's"], rows)


def benchmark_design():
    """Time `design` without a synthesizer's own time: the stand-in returns the nearest fitted voice."""
    predictor = load_predictor()
    descriptions = predictor.describe_batch(prepare_clips())
    embeddings = np.array([description.embedding for description in descriptions])
    style_vectors = embeddings @ np.random.default_rng(0).normal(size=(embeddings.shape[1], _STYLE_DIM))
    steerer = VoiceSteerer(predictor).fit(style_vectors, descriptions)

    def find_nearest_voice(style_vector):
        return descriptions[np.linalg.norm(style_vectors - style_vector, axis=1).argmin()]

    jobs = {
        "design": partial(steerer.design, _DESIGN_PROMPT),
        "design, with synthesize": partial(steerer.design, _DESIGN_PROMPT, synthesize=find_nearest_voice),
        "describe": partial(predictor.describe, prepare_recording("10s.flac")),
    }
    seconds = time_interleaved(jobs, rounds=3)
    rows = [(name, f"{seconds[name] / seconds['describe']:.1f}") for name in jobs if name != "describe"]
    print_table("Four voices from 100 fitted ones", ["Call", "Time over describe's on 10 s"], rows)

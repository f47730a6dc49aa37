"""Kokoro's stock voices, and a disk cache of its renders, which take about a core-second per second."""

import hashlib
import os
from functools import cache
from pathlib import Path

import numpy as np
import torch
from kokoro_synthesizer import SAMPLE_RATE, Kokoro, load_voices

from voicelex import AttributePredictor
from voicelex.text.cache import get_cache_directory
from voicelex.tts import VoiceSteerer

FIT_TEXT = "She asked if the train would leave before noon."


@cache
def load_stock_voices():
    """Return the 54 voice packs by name, from the directory KOKORO_VOICES or else from the Hub."""
    directory = os.environ.get("KOKORO_VOICES")
    return load_voices(Path(directory) if directory else None)


@cache
def load_synthesizer():
    return Kokoro(thread_count=torch.get_num_threads())


def render_voice(voice, text=FIT_TEXT):
    """Return the waveform and sample rate of `text` spoken with the voice pack `voice`."""
    key = hashlib.sha256(text.encode() + voice.astype("<f4").tobytes()).hexdigest()
    path = get_cache_directory() / "kokoro-renders" / f"{key}.npy"
    if not path.exists():
        samples, _ = load_synthesizer().synthesize(text, voice)
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, samples)
    return np.load(path), SAMPLE_RATE


def render_stock_voices():
    """Return a render of each stock voice, in the order of `load_stock_voices`."""
    return [render_voice(voice) for voice in load_stock_voices().values()]


def fit_steerer(predictor):
    """Return a steerer fitted on all the stock voices."""
    return VoiceSteerer(predictor).fit(list(load_stock_voices().values()), describe_stock_voices(predictor))


@cache
def load_judge():
    """Load the model size that does not steer."""
    return AttributePredictor.from_pretrained(size="large")


@cache
def describe_stock_voices(predictor):
    """Return the Description of each stock voice, in the order of `load_stock_voices`."""
    return predictor.describe_batch(render_stock_voices())

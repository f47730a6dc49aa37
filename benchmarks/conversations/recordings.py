"""Test recordings with their true turns: real calls and meetings, and mixtures of single-speaker clips."""

from functools import cache
from typing import NamedTuple

import numpy as np
from shared import DATA_DIRECTORY, get_sources_directory

from voicelex.audio.constants import HOP_LENGTH, SAMPLE_RATE
from voicelex.audio.windows import load_samples
from voicelex.datasets.bundle import load_noise_recordings
from voicelex.datasets.corpora.ami import read_ami
from voicelex.datasets.corpora.harper_valley import load_aligned_sides, read_harper_valley, select_calls
from voicelex.training.augmentation import effects

_CANDIDATE_EXCERPT_COUNT = 4


class Recording(NamedTuple):
    """A 16 kHz waveform, and for each speaker the start and end of each turn in seconds."""

    samples: np.ndarray
    speaker_turns: list[list[tuple[float, float]]]


@cache
def load_waveforms(speaker):
    return [load_samples(clip) for clip in speaker.clips]


@cache
def load_noises():
    return list(load_noise_recordings(DATA_DIRECTORY, "noise", held_out=True).values())


def load_meetings():
    return [
        Recording(load_samples(meeting.path), list(meeting.turns_by_speaker.values()))
        for meeting in read_ami(get_sources_directory())
    ]


def load_held_out_calls():
    """Load the calls between two held-out speakers and every fourth call with one, each as one channel."""
    calls = read_harper_valley(get_sources_directory())
    selected = select_calls(calls, held_out_side_count=2) + select_calls(calls, held_out_side_count=1)[::4]
    return [
        Recording(load_aligned_sides(call).sum(axis=0), [list(side.turns) for side in call])
        for call in selected
    ]


def sample_turn(speaker, seconds, rng):
    """Draw a unit-RMS excerpt of one of a speaker's clips, avoiding the clip's first and last 0.25 s."""
    length = int(seconds * SAMPLE_RATE) // HOP_LENGTH * HOP_LENGTH
    waveforms = load_waveforms(speaker)
    trimmed = [samples[4_000:-4_000] for samples in waveforms if len(samples) > length + 8_000]
    candidates = trimmed or waveforms
    turn = effects.sample_excerpt(candidates[rng.integers(len(candidates))], length, rng)
    return turn / effects.compute_rms(turn)


def sample_interjection(speaker, seconds, rng):
    """Draw a short turn that is speech rather than a pause: the most constant in level of several."""
    turns = [sample_turn(speaker, seconds, rng) for _ in range(_CANDIDATE_EXCERPT_COUNT)]
    return max(turns, key=lambda turn: np.abs(turn).mean())


def sample_speakers(speakers, count, rng):
    """Draw `count` different speakers. A third of the draws are restricted to one sex."""
    sex = rng.choice([1, -1, 0], p=[1 / 6, 1 / 6, 2 / 3])  # 0 allows both.
    candidates = [speaker for speaker in speakers if sex in (0, speaker.sex)]
    return [candidates[index] for index in rng.choice(len(candidates), count, replace=False)]


def synthesize_conversation(speakers, round_count, rng):
    """Give each of `speakers` one turn of 1 to 6 s in each round. A third of the results are noisy."""
    sections = []
    speaker_turns = [[] for _ in speakers]
    previous_label = None
    for _ in range(round_count):
        order = rng.permutation(len(speakers))
        if order[0] == previous_label:
            order = order[::-1]
        for label in order:
            start = sum(map(len, sections)) / SAMPLE_RATE
            turn = sample_turn(speakers[label], rng.uniform(1, 6), rng)
            speaker_turns[label].append((start, start + len(turn) / SAMPLE_RATE))
            sections += [turn, np.zeros(rng.integers(20) * HOP_LENGTH, np.float32)]
        previous_label = order[-1]

    samples = 0.05 * np.concatenate(sections)
    if rng.random() < 1 / 3:
        noises = load_noises()
        noise = effects.sample_excerpt(noises[rng.integers(len(noises))], len(samples), rng)
        samples = effects.add_noise(samples, noise, rng.uniform(10, 20))
    return Recording(samples, speaker_turns)


def insert_second_voice(first, second, seconds, rng):
    """Insert `seconds` of the speaker `second` at a random time in 8 s of the speaker `first`."""
    host = sample_turn(first, 8, rng)
    return np.insert(host, rng.integers(len(host)), sample_interjection(second, seconds, rng))


def overlay_second_voice(first, second, seconds, host_seconds, rng):
    """Add `seconds` of `second` at a random time in `host_seconds` of `first`, at the same level."""
    host = sample_turn(first, host_seconds, rng)
    overlay = sample_interjection(second, seconds, rng)
    start = rng.integers(len(host) - len(overlay) + 1)
    return host + np.pad(overlay, (start, len(host) - len(overlay) - start))


def concatenate_turns(first, second, rng):
    return np.concatenate([sample_turn(first, 3, rng), sample_turn(second, 3, rng)])


# Each function builds a waveform from two different speakers and a random generator.
MIXTURES = {
    "3 s, then 3 s of a second voice": concatenate_turns,
    "2 s of a second voice inside 8 s": lambda first, second, rng: insert_second_voice(first, second, 2, rng),
    "1 s of a second voice inside 8 s": lambda first, second, rng: insert_second_voice(first, second, 1, rng),
    "3 s of two voices at once": lambda first, second, rng: overlay_second_voice(first, second, 3, 3, rng),
    "0.6 s of a second voice over 8 s": lambda first, second, rng: overlay_second_voice(
        first, second, 0.6, 8, rng
    ),
    "3 s, then 3 s of the same voice from any clip": lambda first, _, rng: concatenate_turns(
        first, first, rng
    ),
}

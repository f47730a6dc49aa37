"""Recordings with a known transcript and known speech times: telephone calls and synthetic podcasts."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import soxr
from shared import DATA_DIRECTORY, get_sources_directory

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.windows import load_samples
from voicelex.corpus.preparation.activity import FRAMES_PER_SECOND
from voicelex.datasets.bundle import load_noise_recordings
from voicelex.datasets.corpora import harper_valley
from voicelex.training.augmentation import effects
from voicelex.training.augmentation.music import synthesize_music

FRAME_SAMPLES = SAMPLE_RATE // FRAMES_PER_SECOND
SPEECH_RANGE_DB = 25  # a frame is speech if it is within this range of its utterance's loudest frame
SPEECH_RMS = 0.05
EVENT_TAG = re.compile(r"\[\w+\]|<\w+>")


class Utterance(NamedTuple):
    """A true segment. `channel` is None in a recording whose speakers share one signal."""

    speaker: str
    text: str
    start: float
    samples: np.ndarray  # at 16 kHz, without the other speakers and the music
    channel: int | None = None

    @property
    def end(self):
        return self.start + len(self.samples) / SAMPLE_RATE

    def find_speech_frames(self):
        """Return the recording's indices of the 10 ms frames in which this utterance has speech."""
        return round(self.start * FRAMES_PER_SECOND) + find_loud_frames(self.samples, SPEECH_RANGE_DB)


class Recording(NamedTuple):
    path: Path
    duration: float
    utterances: list[Utterance]
    music_spans: list[tuple[float, float]]


def find_loud_frames(samples, range_db):
    power = samples[: len(samples) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES).var(axis=1)
    return np.flatnonzero(power > power.max(initial=0) * 10 ** (-range_db / 10))


def write_calls(directory, count, *, is_stereo, held_out):
    """Write 8 kHz calls. Held-out ones are the few with two held-out speakers, then those with one."""
    all_calls = harper_valley.read_harper_valley(get_sources_directory())
    calls = []
    for side_count in (2, 1) if held_out else (0,):
        calls += harper_valley.select_calls(all_calls, held_out_side_count=side_count)
    recordings = []
    for index, call in enumerate(calls[:count]):
        sides = harper_valley.load_aligned_sides(call)
        path = directory / f"call-{index:03}.wav"
        samples = sides.T if is_stereo else sides.sum(axis=0)
        soundfile.write(path, soxr.resample(samples / 2, SAMPLE_RATE, 8_000), 8_000)
        utterances = list(extract_utterances(call, sides, is_stereo=is_stereo))
        recordings.append(Recording(path, sides.shape[1] / SAMPLE_RATE, utterances, []))
    return recordings


def extract_utterances(call, sides, *, is_stereo):
    for channel, side in enumerate(call):
        for (start, end), transcript in zip(side.turns, side.transcripts, strict=True):
            samples = sides[channel, round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)].copy()
            text = EVENT_TAG.sub("", transcript)
            yield Utterance(side.speaker, text, start, samples, channel if is_stereo else None)


@cache
def load_reader_utterances(reader_directory):
    """Return a LibriSpeech reader's utterances in order, trimmed to their speech and at one level."""
    utterances = []
    for transcript_path in sorted(reader_directory.glob("*/*.trans.txt")):
        for line in transcript_path.read_text().splitlines():
            name, _, text = line.partition(" ")
            if (path := transcript_path.with_name(f"{name}.opus")).exists():
                samples = load_samples(path)
                first, last = find_loud_frames(samples, 30)[[0, -1]]
                samples = samples[max(first - 5, 0) * FRAME_SAMPLES : (last + 8) * FRAME_SAMPLES]
                samples = samples * np.float32(SPEECH_RMS / effects.compute_rms(samples))
                utterances.append(Utterance(reader_directory.name, text, 0.0, samples))
    return utterances


@cache
def load_music(*, held_out):
    return next(iter(load_noise_recordings(DATA_DIRECTORY, "music", held_out=held_out).values()))


def sample_music(seconds, rms, rng, *, held_out):
    """Return recorded or synthesized music that fades in and out over 0.3 s."""
    length = round(seconds * SAMPLE_RATE)
    if rng.random() < 0.6:
        music = effects.sample_excerpt(load_music(held_out=held_out), length, rng)
    else:
        music = synthesize_music(length, rng)
    fade = np.minimum(1, np.minimum(np.arange(length), np.arange(length)[::-1]) / (0.3 * SAMPLE_RATE))
    return music * fade * rms / effects.compute_rms(music)


def synthesize_podcast(readers, rng, *, held_out):
    """Return the samples, utterances and music spans of an episode with all utterances of `readers`.

    A turn has one to three utterances. It starts 0.1 to 0.8 s after the previous one, or in 15% of cases
    overlaps it by up to 1 s. A jingle opens the episode and follows 8% of the turns. A fifth of the turns
    have a music bed 10 to 20 dB below the speech.
    """
    queues = [list(load_reader_utterances(reader)) for reader in readers]
    utterances = []
    music = []  # (start, samples)
    time = 0.0
    previous_queue = None
    while candidates := [queue for queue in queues if queue and queue is not previous_queue]:
        if not utterances or rng.random() < 0.08:
            seconds = rng.uniform(3, 8)
            music.append((time, sample_music(seconds, SPEECH_RMS, rng, held_out=held_out)))
            time += seconds
        time += -rng.uniform(0.2, 1) if rng.random() < 0.15 else rng.uniform(0.1, 0.8)
        turn_start = time
        previous_queue = candidates[rng.integers(len(candidates))]
        for index in range(min(rng.integers(1, 4), len(previous_queue))):
            pause = rng.uniform(0.2, 0.7) if index else 0
            utterances.append(previous_queue.pop(0)._replace(start=round(time + pause, 2)))
            time = utterances[-1].end
        if rng.random() < 0.2:
            rms = SPEECH_RMS * 10 ** (-rng.uniform(10, 20) / 20)
            music.append((turn_start, sample_music(time - turn_start, rms, rng, held_out=held_out)))

    duration = max(utterance.end for utterance in utterances) + 1
    mix = rng.normal(0, SPEECH_RMS / 300, round(duration * SAMPLE_RATE)).astype(np.float32)
    for start, samples in [*music, *((utterance.start, utterance.samples) for utterance in utterances)]:
        mix[round(start * SAMPLE_RATE) :][: len(samples)] += samples
    return mix, utterances, [(start, start + len(samples) / SAMPLE_RATE) for start, samples in music]


def write_podcasts(directory, count, *, held_out):
    """Write episodes of two to four readers, who recur across episodes, at 44.1 or 48 kHz."""
    subset = "dev-other" if held_out else "dev-clean"
    readers = sorted((DATA_DIRECTORY / "librispeech" / subset).iterdir())
    recordings = []
    for index in range(count):
        rng = np.random.default_rng(index)
        episode_readers = rng.choice(readers, rng.integers(2, 5), replace=False)
        mix, utterances, music_spans = synthesize_podcast(episode_readers, rng, held_out=held_out)
        path = directory / f"episode-{index}.wav"
        sample_rate = (44_100, 48_000)[index % 2]
        soundfile.write(path, soxr.resample(mix, SAMPLE_RATE, sample_rate), sample_rate)
        recordings.append(Recording(path, len(mix) / SAMPLE_RATE, utterances, music_spans))
    return recordings

"""Unusable input raises an error that names the clip and the cause."""

from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.support import MAN_PATH, WOMAN_PATH
from voicelex import VoicelexError
from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.source import Clip
from voicelex.datasets.bundle import load_noise_recordings
from voicelex.training.augmentation.effects import convert_to_whisper

TIMES = np.arange(4 * SAMPLE_RATE) / SAMPLE_RATE
NON_SPEECH_SIGNALS = {
    "white noise": np.random.default_rng(0).normal(size=len(TIMES)),
    "dither": np.random.default_rng(0).integers(-1, 2, size=len(TIMES)),
    "tone": np.sin(2 * np.pi * 220 * TIMES),
    "sweep": np.sin(2 * np.pi * (100 + 400 * TIMES) * TIMES),
    "hum": sum(np.sin(2 * np.pi * 50 * harmonic * TIMES) / harmonic for harmonic in range(1, 30)),
    "clicks": (np.arange(len(TIMES)) % 4_000 == 0).astype(float),
}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"this is not audio " * 100, "corrupt or not audio"),
        (b"RIFF" + bytes(100), "corrupt"),
        (Path(MAN_PATH).read_bytes()[:40_000], "cut short"),
        (f"ffconcat version 1.0\nfile {MAN_PATH}\n".encode(), "not audio"),
    ],
    ids=["empty", "text", "header", "truncated", "playlist"],
)
def test_describe_invalid_file_raises(predictor, tmp_path, content, cause):
    path = tmp_path / "bad.wav"
    path.write_bytes(content)
    with pytest.raises(VoicelexError, match=rf"bad\.wav: .*{cause}"):
        predictor.describe(path)


@pytest.mark.parametrize(
    ("audio", "cause"),
    [
        ("missing.wav", "missing.wav: no such file"),
        (".", "cannot be opened"),
        (None, "expected a path"),
        ({"text": "hello"}, "a row needs"),
        (np.zeros(SAMPLE_RATE), "sample_rate"),
        ((np.zeros(SAMPLE_RATE), SAMPLE_RATE), "silent"),
        ((np.zeros(0), SAMPLE_RATE), "empty"),
        ((np.full(SAMPLE_RATE, np.nan), SAMPLE_RATE), "NaN"),
        ((np.ones(SAMPLE_RATE), 16), "sample rate is 16"),
        ((np.ones((100, SAMPLE_RATE)), SAMPLE_RATE), "100 channels"),
        ((np.ones(SAMPLE_RATE, complex), SAMPLE_RATE), "real samples"),
        (Clip(MAN_PATH, start=2.0, duration=0.2), "too short"),
        (Clip(MAN_PATH, start=100.0), "ends before 100 s"),
        (Clip(MAN_PATH, channel=1), "channel 1"),
    ],
)
def test_describe_invalid_input_raises(predictor, audio, cause):
    with pytest.raises(VoicelexError, match=cause):
        predictor.describe(audio)


def test_describe_too_little_speech_raises(predictor, man_samples):
    fragment = man_samples[SAMPLE_RATE : SAMPLE_RATE + 3_000]
    with pytest.raises(VoicelexError, match="speech"):
        predictor.describe(np.pad(fragment, SAMPLE_RATE), sample_rate=SAMPLE_RATE)


def test_describe_header_without_samples_raises(predictor, tmp_path):
    path = tmp_path / "clip.wav"
    soundfile.write(path, np.zeros(0), SAMPLE_RATE)
    with pytest.raises(VoicelexError, match="empty"):
        predictor.describe(path)


@pytest.mark.parametrize("signal_name", NON_SPEECH_SIGNALS)
def test_describe_synthetic_non_speech_raises(predictor, signal_name):
    with pytest.raises(VoicelexError, match="speech"):
        predictor.describe(NON_SPEECH_SIGNALS[signal_name], sample_rate=SAMPLE_RATE)


@pytest.mark.parametrize("kind", ["noise", "music"])
def test_describe_held_out_non_speech_raises(predictor, data_directory, kind):
    for samples in load_noise_recordings(data_directory, kind, held_out=True).values():
        with pytest.raises(VoicelexError, match="speech"):
            predictor.describe(samples, sample_rate=SAMPLE_RATE)


def test_describe_accepts_whisper_as_speech_without_pitch(predictor, woman_samples):
    whisper = convert_to_whisper(woman_samples, np.random.default_rng(0))
    assert predictor.describe(whisper, sample_rate=SAMPLE_RATE).measures["pitch_hz"] is None


@pytest.mark.xfail(strict=True, reason="the bundled weights give 0.838")
def test_describe_scores_whisper_as_very_breathy(predictor, woman_samples):
    whisper = convert_to_whisper(woman_samples, np.random.default_rng(0))
    assert predictor.describe(whisper, ["breathy"], sample_rate=SAMPLE_RATE).scores["breathy"] > 0.85


def test_describe_batch_error_mentions_clip_index_and_name(predictor):
    with pytest.raises(VoicelexError, match=r"clip 1, missing\.wav"):
        predictor.describe_batch([WOMAN_PATH, "missing.wav", MAN_PATH])


@pytest.mark.parametrize("clips", [MAN_PATH, np.ones(SAMPLE_RATE), None], ids=["path", "waveform", "none"])
def test_describe_batch_single_clip_raises(predictor, clips):
    with pytest.raises(VoicelexError, match="list of clips"):
        predictor.describe_batch(clips, sample_rate=SAMPLE_RATE)


@pytest.mark.parametrize(("convert", "clip_count"), [(np.array, 8), (list, 8), (list, 2)])
def test_describe_batch_of_clips_as_one_clip_raises(
    predictor, man_samples, woman_samples, convert, clip_count
):
    starts = range(0, 60_000, 15_000)
    clips = [samples[start : start + 40_000] for samples in (man_samples, woman_samples) for start in starts]
    with pytest.raises(VoicelexError, match="describe_batch"):
        predictor.describe(convert(clips[:clip_count]), sample_rate=SAMPLE_RATE)


def test_describe_accepts_microphone_array(predictor, man_samples):
    channels = np.array([np.roll(man_samples, delay) for delay in range(8)])
    assert predictor.describe(channels, sample_rate=SAMPLE_RATE).speech_seconds > 5


def test_describe_oversized_vocabulary_raises_without_consuming_it(predictor):
    words = (f"word{index}" for index in range(10**9))
    with pytest.raises(VoicelexError, match="over 100,000 words"):
        predictor.describe(MAN_PATH, words)

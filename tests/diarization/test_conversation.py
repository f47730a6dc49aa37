"""Diarization of synthetic conversations between the two example voices."""

import io

import numpy as np
import pytest
import soundfile

from tests.support import MAN_PATH, WOMAN_PATH, max_score_difference
from voicelex import VoicelexError
from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.source import Clip

# The start and end of each turn, in seconds.
WOMAN_TURNS = [(0, 3), (7, 11)]
MAN_TURNS = [(3, 7), (11, 13)]


def arrange_turns(samples, turns):
    """Return 13 s of silence in which consecutive parts of `samples` fill the turns."""
    channel = np.zeros(13 * SAMPLE_RATE, np.float32)
    offset = 0
    for start, end in turns:
        length = (end - start) * SAMPLE_RATE
        channel[start * SAMPLE_RATE : end * SAMPLE_RATE] = samples[offset : offset + length]
        offset += length
    return channel


def add_crosstalk(stereo_samples, gain):
    return stereo_samples + gain * stereo_samples[::-1]


@pytest.fixture(scope="module")
def stereo_call(woman_samples, man_samples):
    return np.stack([arrange_turns(woman_samples, WOMAN_TURNS), arrange_turns(man_samples, MAN_TURNS)])


@pytest.fixture(scope="module")
def mono_call(stereo_call):
    return stereo_call.sum(axis=0)


@pytest.fixture(scope="module")
def mono_call_speakers(predictor, mono_call):
    return predictor.describe_conversation(mono_call, sample_rate=SAMPLE_RATE)


def test_describe_conversation_finds_turns(mono_call_speakers):
    woman, man = mono_call_speakers
    assert np.array(woman.turns) == pytest.approx(np.array(WOMAN_TURNS), abs=0.5)
    assert np.array(man.turns) == pytest.approx(np.array(MAN_TURNS), abs=0.5)


def test_describe_conversation_describes_each_speaker_separately(predictor, mono_call_speakers):
    for speaker, path in zip(mono_call_speakers, [WOMAN_PATH, MAN_PATH], strict=True):
        assert max_score_difference(speaker.description, predictor.describe(path)) < 0.15
        assert not speaker.description.several_speakers


def test_describe_conversation_reports_no_channel_for_mono(mono_call_speakers):
    assert [speaker.channel for speaker in mono_call_speakers] == [None, None]


def test_describe_conversation_of_one_speaker_matches_describe(predictor):
    clip = Clip(MAN_PATH, start=1)
    (speaker,) = predictor.describe_conversation(clip)
    assert max_score_difference(speaker.description, predictor.describe(clip)) < 0.03


def test_describe_conversation_turns_include_clip_start(predictor):
    (speaker,) = predictor.describe_conversation(Clip(MAN_PATH, start=1))
    first_start, _ = speaker.turns[0]
    assert first_start >= 1


def test_describe_conversation_merges_to_requested_speaker_count(predictor, mono_call):
    assert len(predictor.describe_conversation(mono_call, sample_rate=SAMPLE_RATE, speakers=1)) == 1


def test_describe_conversation_splits_to_requested_speaker_count(predictor):
    assert len(predictor.describe_conversation(MAN_PATH, speakers=2)) == 2


def test_describe_conversation_assigns_channels_despite_crosstalk(predictor, stereo_call):
    file = io.BytesIO()
    soundfile.write(file, add_crosstalk(stereo_call, 0.1).T, SAMPLE_RATE, format="WAV")
    speakers = predictor.describe_conversation(file)
    assert [(speaker.channel, len(speaker.turns)) for speaker in speakers] == [(0, 2), (1, 2)]


def test_describe_conversation_separates_panned_speakers(predictor, stereo_call):
    speakers = predictor.describe_conversation(add_crosstalk(stereo_call, 0.35), sample_rate=SAMPLE_RATE)
    assert [len(speaker.turns) for speaker in speakers] == [2, 2]


def test_describe_conversation_separates_identical_voices_by_channel(predictor, woman_samples):
    length = len(woman_samples)
    channels = np.stack([np.pad(woman_samples, (0, length)), np.pad(woman_samples, (length, 0))])
    speakers = predictor.describe_conversation(channels, sample_rate=SAMPLE_RATE)
    assert [speaker.channel for speaker in speakers] == [0, 1]


@pytest.mark.parametrize("gains", [(1.0, 0.5), (0.0, 1.0)])
def test_describe_conversation_finds_one_speaker_in_scaled_channels(predictor, woman_samples, gains):
    channels = np.stack([gain * woman_samples for gain in gains])
    assert len(predictor.describe_conversation(channels, sample_rate=SAMPLE_RATE)) == 1


def test_describe_conversation_tracks_speakers_across_windows(predictor, mono_call):
    # The count is given, because exact repetitions would be mistaken for independent evidence.
    speakers = predictor.describe_conversation(np.tile(mono_call, 8), sample_rate=SAMPLE_RATE, speakers=2)
    assert [len(speaker.turns) for speaker in speakers] == [16, 16]


@pytest.mark.parametrize(
    ("audio", "message"),
    [((np.zeros(50_000), SAMPLE_RATE), "no speech"), ("missing.wav", "missing.wav: no such")],
)
def test_describe_conversation_invalid_audio_raises(predictor, audio, message):
    with pytest.raises(VoicelexError, match=message):
        predictor.describe_conversation(audio)


def test_describe_conversation_does_not_split_looped_utterances(predictor, woman_samples, man_samples):
    samples = np.concatenate([woman_samples[:40_000], man_samples[:40_000]] * 14)
    speakers = predictor.describe_conversation(samples, sample_rate=SAMPLE_RATE)
    assert [len(speaker.turns) for speaker in speakers] == [14, 14]

import numpy as np
import pytest
import soundfile

from tests.datasets.source_files import write_calls
from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.windows import load_samples
from voicelex.datasets.corpora.harper_valley import (
    collect_call_speakers,
    load_aligned_sides,
    read_harper_valley,
    select_calls,
)

TELEPHONE_RATE = 8_000
TURNS = [
    ("caller", 0, 500, "[noise] yes"),
    ("caller", 600, 200, "[noise] [cough]"),
    ("agent", 3_000, 2_000, "good morning"),
]


@pytest.fixture
def calls(tmp_path):
    """Two calls with swapped roles. The agent's file starts at 2 s, and has a tone from 1 s to its end."""
    directory = write_calls(tmp_path, [("1", "2"), ("2", "1")], TURNS, agent_delay_ms=2_000)
    tone = 0.5 * np.sin(0.3 * np.arange(2 * TELEPHONE_RATE))
    soundfile.write(directory / "agent", np.pad(tone, (TELEPHONE_RATE, 0)), TELEPHONE_RATE, format="WAV")
    soundfile.write(directory / "caller", tone[: TELEPHONE_RATE // 2], TELEPHONE_RATE, format="WAV")
    return read_harper_valley(tmp_path)


def test_read_harper_valley_omits_turns_without_words(calls):
    assert calls[0].caller.turns == ((0, 0.5),)


def test_load_aligned_sides_matches_turn_times(calls):
    sides = load_aligned_sides(calls[0])
    for side, samples in zip(calls[0], sides, strict=True):
        active_seconds = np.flatnonzero(np.abs(samples) > 0.1) / SAMPLE_RATE
        assert active_seconds[[0, -1]] == pytest.approx(side.turns[0], abs=0.01)


def test_collect_call_speakers_merges_roles(calls):
    clip_counts = {speaker.name: len(speaker.clips) for speaker in collect_call_speakers(calls)}
    assert clip_counts == {"1": 1, "2": 1}


def test_collect_call_speakers_subtracts_delay_from_clip_start(calls):
    samples = load_samples(collect_call_speakers(calls)[0].clips[0])
    assert len(samples) == 2 * SAMPLE_RATE
    assert samples.reshape(20, -1).std(axis=1).min() > 0.3


def test_read_harper_valley_keeps_transcript_of_each_turn(calls):
    assert calls[0].caller.transcripts == ("[noise] yes",)


@pytest.mark.parametrize(("held_out_side_count", "expected_count"), [(0, 0), (1, 2), (2, 0)])
def test_select_calls_counts_held_out_speakers_in_both_roles(calls, held_out_side_count, expected_count):
    assert len(select_calls(calls, held_out_side_count=held_out_side_count)) == expected_count

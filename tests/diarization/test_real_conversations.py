"""Detection and diarization of real meetings and calls, whose speakers nothing was fitted on."""

import os
from pathlib import Path

import pytest

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.datasets.corpora.ami import read_ami
from voicelex.datasets.corpora.harper_valley import load_aligned_sides, read_harper_valley, select_calls
from voicelex.diarization.detection import has_multiple_speakers
from voicelex.encoders.features import ClipFeatures
from voicelex.predictor import get_engine


@pytest.fixture(scope="module")
def sources_directory():
    if not os.environ.get("VOICELEX_SOURCES"):
        pytest.skip("needs AMI and HarperValleyBank: set VOICELEX_SOURCES")
    return Path(os.environ["VOICELEX_SOURCES"])


def test_several_speakers_is_set_for_meetings(predictor, sources_directory):
    paths = [meeting.path for meeting in read_ami(sources_directory) if len(meeting.turns_by_speaker) > 1]
    results = get_engine(predictor).encode(paths)
    flagged_count = sum(
        isinstance(result, ClipFeatures) and has_multiple_speakers(result) for result in results
    )
    assert flagged_count >= 4  # of 9


def test_describe_conversation_counts_two_speakers_in_calls(predictor, sources_directory):
    calls = select_calls(read_harper_valley(sources_directory), held_out_side_count=2)
    waveforms = [load_aligned_sides(call).sum(axis=0) for call in calls]
    counts = [len(predictor.describe_conversation(samples, sample_rate=SAMPLE_RATE)) for samples in waveforms]
    assert counts.count(2) >= len(calls) - 1

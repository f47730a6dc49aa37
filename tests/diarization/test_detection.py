"""`several_speakers` on mixtures of the two example voices, and its agreement with diarization."""

import numpy as np
import pytest

from voicelex.audio.constants import SAMPLE_RATE


@pytest.fixture(scope="module")
def clips(woman_samples, man_samples):
    middle = len(woman_samples) // 2
    second_voice = man_samples[3 * SAMPLE_RATE : 4 * SAMPLE_RATE]  # speech without a pause
    overlaid = woman_samples.copy()
    overlaid[5 * SAMPLE_RATE : 6 * SAMPLE_RATE] += second_voice
    return {
        "one voice": woman_samples,
        "1 s inserted": np.insert(woman_samples, middle, second_voice),
        "1 s overlaid": overlaid,
    }


@pytest.mark.parametrize(
    ("name", "expected_count"), [("one voice", 1), ("1 s inserted", 2), ("1 s overlaid", 2)]
)
def test_several_speakers_agrees_with_describe_conversation(predictor, clips, name, expected_count):
    audio = (clips[name], SAMPLE_RATE)
    assert predictor.describe(audio).several_speakers == (expected_count > 1)
    assert len(predictor.describe_conversation(audio)) == expected_count


def test_several_speakers_is_unset_for_diarized_speaker_who_is_briefly_overlapped(predictor, clips):
    (speaker,) = predictor.describe_conversation(clips["1 s overlaid"], sample_rate=SAMPLE_RATE, speakers=1)
    assert not speaker.description.several_speakers

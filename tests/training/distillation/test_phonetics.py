import numpy as np
import pytest

from voicelex.training.distillation.phonetics import (
    compute_frame_syllable_rates,
    find_syllable_frames,
    find_syllable_onsets,
)


@pytest.mark.parametrize(
    ("word", "expected_count"),
    [("the", 1), ("make", 1), ("table", 2), ("wanted", 2), ("walked", 1), ("horses", 2)],
)
def test_find_syllable_onsets_skips_silent_suffixes(word, expected_count):
    assert len(find_syllable_onsets(word)) == expected_count


def test_find_syllable_frames_returns_frames_of_first_vowels():
    text = "MAKE A TABLE"
    assert find_syllable_frames(text, range(0, 10 * len(text), 10)) == [10, 50, 80, 110]


def test_compute_frame_syllable_rates_averages_to_articulation_rate():
    is_speech = np.repeat([True, False, True, False], 50)  # 2 s of speech
    is_onset = np.isin(
        np.arange(200), [0, 12, 30, 45, 51, 105, 120, 140, 199]
    )  # The last is far from speech.
    rates = compute_frame_syllable_rates(is_onset, is_speech)
    assert rates[is_speech].mean() == pytest.approx(4)
    assert not rates[~is_speech].any()

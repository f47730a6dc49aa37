"""Tests of speaker verification trials and metrics."""

import numpy as np
import pytest

from voicelex import VoicelexError
from voicelex.evaluation.verification import Trials, all_pairs, read_trials, verify

# Clip 0 against clips 1 to 8, of which the first four have its speaker.
TRIALS = Trials(first=np.zeros(8, int), second=np.arange(1, 9), same=np.arange(8) < 4)


def test_verify_matches_known_eer_and_cost():
    angles = np.array([0, 0.1, 0.2, 0.3, 0.6, 0.4, 0.7, 0.8, 0.9])
    embeddings = np.column_stack([np.cos(angles), np.sin(angles)])
    assert verify(embeddings, TRIALS) == pytest.approx((0.25, 0.25))


def test_verify_tied_scores_give_chance_level():
    assert verify(np.ones((9, 2)), TRIALS) == pytest.approx((0.5, 1))


def test_all_pairs_excludes_same_session_targets():
    assert all_pairs(speakers="aaab", sessions="xxyz").same.tolist() == [True, False, True, False, False]


def test_read_trials_accepts_windows_formatting(corpus_directory, tmp_path):
    path = tmp_path / "trials.txt"
    path.write_text("\ufeff1 f0/0.wav f0/1.wav\r\n\r\n0\tf0/0.wav\tm0\\0.wav\r\n")
    clips, trials = read_trials(path, corpus_directory)
    assert len(clips) == 3
    assert trials.second.tolist() == [1, 2]
    assert trials.same.tolist() == [True, False]


def test_read_trials_missing_file_error_mentions_location(corpus_directory, tmp_path):
    path = tmp_path / "trials.txt"
    path.write_text("1 f0/0.wav f0/1.wav\n0 f0/0.wav missing.wav\n")
    with pytest.raises(VoicelexError, match=r"trials.txt:2: no such file.*missing"):
        read_trials(path, corpus_directory)

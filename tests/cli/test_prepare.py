"""Tests of `voicelex prepare`."""

from pathlib import Path

from tests.support import MAN_PATH, WOMAN_PATH


def test_prepare_prints_hours_and_reasons(cli):
    options = ["--no-transcripts", "--format", "nemo", "--keep", "a man", "--sample-rate", "22050"]
    summary = cli("prepare", MAN_PATH, WOMAN_PATH, "-o", "dataset", *options).out
    assert "of 1 speaker from 2 recordings" in summary
    assert "lost: low match" in summary
    assert "see --min-match" in summary
    assert '"sample_rate": 22050' in Path("dataset/manifest.json").read_text()


def test_prepare_fails_if_no_clip_is_kept(cli):
    options = ["--no-transcripts", "--min-seconds", "19"]
    assert "lost: too short" in cli("prepare", MAN_PATH, "-o", "dataset", *options, expected_status=1).out

"""Locating the audible part of a problem clip."""

import numpy as np
import pytest

from voicelex.audio.source import Clip
from voicelex.corpus.report.issue_excerpts import create_issue_excerpt, find_issue_spans
from voicelex.corpus.report.quality_checks import MULTIPLE_SPEAKERS


def to_clip(samples, start=0):
    return Clip(samples.astype(np.float32), start=start, sample_rate=16_000)


def count_seconds_within(spans, start, end):
    return sum(max(min(span.end, end) - max(span.start, start), 0) for span in spans)


@pytest.fixture(scope="module")
def long_samples(woman_samples):
    """Twenty seconds of one speaker."""
    return np.resize(woman_samples, 20 * 16_000)


@pytest.mark.parametrize("start", [0, 6])
def test_find_issue_spans_includes_late_quiet_speaker(predictor, long_samples, man_samples, start):
    clip = to_clip(np.concatenate([long_samples, 0.3 * man_samples]), start)
    spans = find_issue_spans(predictor, clip, [MULTIPLE_SPEAKERS])
    assert count_seconds_within(spans, start, 20) >= 2
    assert count_seconds_within(spans, 20, 60) >= 2


def test_find_issue_spans_covers_each_defect(predictor, long_samples):
    samples = long_samples.copy()
    noisy_slice = slice(5 * 16_000, 10 * 16_000)
    samples[noisy_slice] += np.random.default_rng(0).normal(0, samples.std() / 2, 5 * 16_000)
    samples[15 * 16_000 :] = (20 * samples[15 * 16_000 :]).clip(-1, 1)
    assert find_issue_spans(predictor, to_clip(samples), ["noisy", "clipped"]) == [(5, 10), (15, 20)]


def test_create_issue_excerpt_plays_short_clip_whole(predictor, long_samples):
    assert create_issue_excerpt(predictor, to_clip(long_samples, 12), ["noisy"]).label == "whole clip"


def test_create_issue_excerpt_says_if_issue_was_not_located(predictor, long_samples):
    assert "may not show" in create_issue_excerpt(predictor, to_clip(long_samples), ["clipped"]).label

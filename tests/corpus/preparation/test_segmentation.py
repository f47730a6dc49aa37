"""Tests of pause detection, the selection of clips, and the division of a recording into sections."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from voicelex.audio.source import Clip
from voicelex.corpus.preparation.activity import detect_sound, find_runs
from voicelex.corpus.preparation.filters import Reason
from voicelex.corpus.preparation.sections import read_sections
from voicelex.corpus.preparation.segmentation import NO_SPEAKER, Segment, plan_segments
from voicelex.corpus.preparation.settings import ClipSettings


def build_masks(phrases):
    """Convert (frames of preceding silence, frames of sound, speaker) triples to the planner's input."""
    has_sound = []
    speakers = []
    for pause_frames, sound_frames, speaker in [*phrases, (100, 0, NO_SPEAKER)]:
        has_sound += [False] * pause_frames + [True] * sound_frames
        speakers += [NO_SPEAKER] * pause_frames + [speaker] * sound_frames
    return np.array(has_sound), np.array(speakers)


def plan_phrases(*phrases, **options):
    return plan_segments(*build_masks(phrases), ClipSettings(), **options)


@given(st.lists(st.tuples(st.integers(20, 250), st.integers(10, 900), st.integers(0, 1)), max_size=25))
def test_plan_segments_cuts_single_speaker_clips_in_pauses(phrases):
    has_sound, speakers = build_masks(phrases)
    coverage = np.zeros(len(has_sound), int)
    for start, end, speaker, reason in plan_segments(has_sound, speakers, ClipSettings()):
        coverage[start:end] += 1
        if reason is None:
            assert 300 <= end - start <= 2_000
            assert not has_sound[[start, end - 1]].any()
            assert set(speakers[start:end]) <= {speaker, NO_SPEAKER}
    assert (coverage <= 1).all()
    assert coverage[has_sound].all()


def test_plan_segments_cuts_long_turn_at_longest_pause():
    segments = plan_phrases((100, 700, 0), (25, 700, 0), (50, 700, 0), (25, 700, 0))
    assert segments == [Segment(80, 1_545, 0), Segment(1_555, 3_020, 0)]


def test_plan_segments_never_cuts_at_stop_closure():
    (segment,) = plan_phrases((100, 1_200, 0), (9, 1_200, 0))
    assert segment.reason == Reason.NO_PAUSE


def test_plan_segments_uses_short_pause_in_long_phrase():
    assert [segment.reason for segment in plan_phrases((100, 1_200, 0), (15, 1_200, 0))] == [None, None]


@pytest.mark.parametrize(
    ("phrases", "expected_reason"),
    [
        ([(100, 100, 0)], Reason.TOO_SHORT),
        ([(100, 1_990, 0)], Reason.NO_PAUSE),
        ([(100, 400, 0), (0, 100, 1)], Reason.SEVERAL_SPEAKERS),
        ([(100, 400, 0), (0, 300, NO_SPEAKER)], Reason.NO_PAUSE),
    ],
)
def test_plan_segments_gives_reason(phrases, expected_reason):
    assert [segment.reason for segment in plan_phrases(*phrases)] == [expected_reason]


def test_plan_segments_does_not_span_jingle():
    segments = plan_phrases((100, 150, 0), (20, 60, NO_SPEAKER), (20, 150, 0))
    assert all(segment.reason == Reason.TOO_SHORT for segment in segments)


@pytest.mark.parametrize(("other_speaker", "expected_start"), [(0, 80), (1, 210)])
def test_plan_segments_omits_isolated_word_only_in_conversation(other_speaker, expected_start):
    segments = plan_phrases((100, 30, 0), (100, 400, 0), (300, 400, other_speaker))
    assert next(segment.start for segment in segments if not segment.reason) == expected_start


@pytest.mark.parametrize(("is_first", "expected_reason"), [(True, None), (False, Reason.NO_PAUSE)])
def test_plan_segments_rejects_phrase_that_a_section_boundary_truncates(is_first, expected_reason):
    assert plan_phrases((0, 400, 0), is_first=is_first)[0].reason == expected_reason


@pytest.mark.parametrize("gain", [1e-3, 1, 3e4])
def test_detect_sound_counts_weak_fricative_as_sound(gain):
    rng = np.random.default_rng(0)
    samples = rng.normal(0, 1e-4, 48_000)
    samples[8_000:24_000] += 0.3 * np.sin(2 * np.pi * 150 * np.arange(16_000) / 16_000)
    samples[24_000:28_000] += np.diff(rng.normal(0, 0.002, 4_001))  # 37 dB below the vowel
    runs = find_runs(detect_sound((gain * samples).astype(np.float32)))
    np.testing.assert_allclose(runs, [[50, 175]], atol=2)


def test_read_sections_splits_long_recording_in_pause_without_loss():
    samples = np.random.default_rng(0).normal(0, 0.1, (8_000 * 700, 2)).astype(np.float32)
    samples[8_000 * 280 : 8_000 * 281] = 0
    sections = list(read_sections(Clip(samples, sample_rate=8_000)))
    assert 280 < sections[1].start < 281
    assert max(section.duration for section in sections) < 370
    assert [(section.is_first, section.is_last) for section in sections] == [
        (True, False),
        (False, False),
        (False, True),
    ]
    np.testing.assert_array_equal(np.concatenate([section.samples for section in sections]), samples)

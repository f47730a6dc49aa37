from types import SimpleNamespace

import pytest

from voicelex.corpus.preparation.filters import Reason, find_audio_rejection, find_transcript_rejection
from voicelex.corpus.preparation.settings import ClipSettings

CLEAN_RECORDING = {"music": 0.0, "overlap": 0.0, "dropout_percent": 0.0, "mos": 4.0}


@pytest.mark.parametrize(
    ("measure", "value", "expected_reason", "relaxed_settings"),
    [
        ("music", 0.9, Reason.MUSIC, ClipSettings(max_music=1)),
        ("overlap", 0.5, Reason.OVERLAP, ClipSettings(max_overlap=1)),
        ("dropout_percent", 15, Reason.DROPOUTS, ClipSettings(max_dropout_percent=100)),
        ("mos", 1.5, Reason.LOW_MOS, ClipSettings(min_mos=1)),
    ],
)
def test_find_audio_rejection_applies_threshold(measure, value, expected_reason, relaxed_settings):
    description = SimpleNamespace(recording=CLEAN_RECORDING | {measure: value}, several_speakers=False)
    assert find_audio_rejection(description, ClipSettings()) == (expected_reason, value)
    assert find_audio_rejection(description, relaxed_settings) is None


def test_find_audio_rejection_works_without_recording_measures():
    description = SimpleNamespace(recording=None, several_speakers=True)
    assert find_audio_rejection(description, ClipSettings()).reason == Reason.SEVERAL_SPEAKERS


@pytest.mark.parametrize(
    ("text", "expected_reason"),
    [
        ("", Reason.EMPTY_TRANSCRIPT),
        ("... ♪♪", Reason.EMPTY_TRANSCRIPT),
        ("[Music] (applause)", Reason.EMPTY_TRANSCRIPT),
        ("Thank you.", Reason.INCOMPLETE_TRANSCRIPT),
        (
            "And then he said that he said that he said that he said that he said that",
            Reason.LOOPING_TRANSCRIPT,
        ),
        ("ありがとう" * 6, Reason.LOOPING_TRANSCRIPT),
        ("It was " + "o" * 60, Reason.LOOPING_TRANSCRIPT),
        (" ".join(map(str, range(100))), Reason.LOOPING_TRANSCRIPT),
    ],
)
def test_find_transcript_rejection_gives_reason(text, expected_reason):
    assert find_transcript_rejection(text, duration=6, syllable_count=20).reason == expected_reason


@pytest.mark.parametrize(
    "text",
    [
        "No, no, no, no, no, that is not what I meant at all.",
        "My number is zero zero zero zero, one two one two.",
        "The reference is 40017-29958.",
        "今天的天气很好，我们一起去公园散步吧。",
        "आज मौसम बहुत अच्छा है और हम सब मिलकर बगीचे में घूमने जा रहे हैं।",
    ],
)
def test_find_transcript_rejection_accepts_ordinary_text(text):
    assert find_transcript_rejection(text, duration=6, syllable_count=20) is None

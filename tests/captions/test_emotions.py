"""The emotions that captions name in real speech, for speakers whom the encoder was not trained on."""

import re

import numpy as np
import pytest

from voicelex.datasets.bundle import get_held_out_speakers, read_data_bundle

EMOTION_PATTERN = re.compile(r"\b(angry|disgusted|fearful|happy|sad)\b")


@pytest.fixture(scope="module")
def held_out_speakers(data_directory):
    return get_held_out_speakers(read_data_bundle(data_directory))


@pytest.fixture(scope="module")
def strongly_acted(predictor, held_out_speakers):
    """By emotion, the Descriptions of CREMA-D's clips at the high level."""
    paths = [path for speaker in held_out_speakers for path in speaker.clips]
    return {
        emotion: predictor.describe_batch([path for path in paths if path.stem.endswith(suffix)])
        for emotion, suffix in [("happy", "_HAP_HI"), ("sad", "_SAD_HI")]
    }


@pytest.mark.parametrize("emotion", ["happy", "sad"])
def test_caption_names_half_of_strongly_acted_clips(strongly_acted, emotion):
    named = [EMOTION_PATTERN.findall(description.to_prompt()) for description in strongly_acted[emotion]]
    assert named.count([emotion]) >= len(named) / 2


@pytest.mark.parametrize("style", ["plain", "parler", "promptttspp"])
def test_caption_emotion_does_not_fail_its_own_match(strongly_acted, style):
    for description in [*strongly_acted["happy"], *strongly_acted["sad"]]:
        clauses = description.match(description.to_prompt(style)).clauses
        assert all(clause.verdict != "fails" for clause in clauses if EMOTION_PATTERN.search(clause.text))


def test_known_neutral_emotion_suppresses_detection(strongly_acted):
    for description in strongly_acted["sad"]:
        assert not EMOTION_PATTERN.search(description.to_prompt(known={"emotion": "neutral"}))


def test_caption_seldom_names_emotion_in_neutral_speech(predictor, held_out_speakers):
    paths = [path for speaker in held_out_speakers for path in speaker.clips if "_NEU_" in path.stem]
    captions = [description.to_prompt() for description in predictor.describe_batch(paths[::2])]
    assert np.mean([bool(EMOTION_PATTERN.search(caption)) for caption in captions]) <= 0.03


def test_caption_omits_rated_words_with_another_everyday_sense(speaker_descriptions):
    for description in speaker_descriptions.values():
        caption = description.to_prompt() + description.to_prompt("promptttspp")
        assert not re.search(r"\b(modest|intellectual|dark|relaxed|hard|elegant)\b", caption)

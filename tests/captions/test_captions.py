"""Captions in each style, and their round trip through the prompt parser."""

import re

import numpy as np
import pytest

from voicelex import VoicelexError
from voicelex.training.augmentation import effects, sounds

STYLES = ["plain", "parler", "promptttspp"]
# PromptTTS++ uses these as labels of sex.
SEX_LABELS = {"woman": "feminine", "man": "masculine"}


@pytest.fixture(scope="module", params=STYLES)
def round_trips(request, speaker_descriptions):
    """(caption, its Match against the same voice) for every speaker and six wordings, in one style."""
    results = []
    for description in speaker_descriptions.values():
        for seed in (None, *range(5)):
            caption = description.to_prompt(request.param, seed=seed)
            results.append((caption, description.match(caption)))
    return results


def test_caption_parses_completely(round_trips):
    for caption, match in round_trips:
        assert not match.ignored, caption
        assert not match.corrections, caption


def test_caption_has_no_failing_clause(round_trips):
    for caption, match in round_trips:
        failing_texts = {clause.text for clause in match.clauses if clause.verdict == "fails"}
        assert not failing_texts, caption


def test_caption_round_trip_includes_quality_clauses(round_trips):
    qualities = {
        clause.text for _, match in round_trips for clause in match.clauses if clause.kind == "quality"
    }
    assert qualities - set(SEX_LABELS.values())


def test_promptttspp_sex_label_agrees_with_caption_noun(speaker_descriptions):
    for description in speaker_descriptions.values():
        caption = description.to_prompt("promptttspp")
        words = set(re.findall(r"\w+", caption))
        for noun, label in SEX_LABELS.items():
            assert (label in words) == (noun in words), caption


def test_caption_has_at_most_55_words(round_trips):
    for caption, _ in round_trips:
        assert len(caption.split()) <= 55


@pytest.mark.parametrize("style", STYLES)
def test_caption_is_reproducible_from_seed(speaker_descriptions, style):
    description = speaker_descriptions["m1"]
    assert description.to_prompt(style, seed=3) == description.to_prompt(style, seed=3)


@pytest.mark.parametrize("style", STYLES)
def test_caption_template_varies_with_seed(speaker_descriptions, style):
    captions = [speaker_descriptions["m1"].to_prompt(style, seed=seed) for seed in range(12)]
    assert len({caption.split()[0] for caption in captions}) > 1


def test_caption_omits_unmeasured_attributes(predictor, speaker_descriptions):
    (description,) = predictor.describe_embeddings(speaker_descriptions["m0"].embedding)
    assert " man speaks." in description.to_prompt()
    assert "recording" not in description.to_prompt("parler")


@pytest.mark.parametrize(
    ("speaker", "style", "pattern"),
    [
        ("m0", "plain", r" man with a (very )?low-pitched voice"),
        ("f6", "plain", r"high-pitched"),
        ("f3", "parler", r"female speaker.* The recording .*(very clear|almost no noise).*close-sounding"),
        ("f3", "promptttspp", r"pitch, \w+ speaking speed and \w+ volume"),
    ],
)
def test_caption_states_salient_attributes(speaker_descriptions, speaker, style, pattern):
    assert re.search(pattern, speaker_descriptions[speaker].to_prompt(style))


def test_promptttspp_caption_lists_at_least_five_words(speaker_descriptions):
    for description in speaker_descriptions.values():
        word_list = description.to_prompt("promptttspp").partition("described as")[2]
        assert word_list.count(",") >= 4


def test_caption_unknown_style_raises(speaker_descriptions):
    with pytest.raises(VoicelexError, match="parler"):
        speaker_descriptions["m0"].to_prompt("poem")


def test_caption_states_noise_and_telephone_band(predictor, man_samples):
    noise = sounds.synthesize_stationary_noise(len(man_samples), np.random.default_rng(0))
    samples = effects.apply_telephone_band(effects.add_noise(man_samples, noise, 8))
    caption = predictor.describe(samples, sample_rate=16_000).to_prompt()
    assert caption.endswith("The recording is very noisy. It sounds like a phone call.")


def test_caption_of_whisper_omits_pitch(predictor, man_samples):
    samples = effects.convert_to_whisper(man_samples, np.random.default_rng(0))
    caption = predictor.describe(samples, sample_rate=16_000).to_prompt()
    assert " whispers " in caption
    assert "pitch" not in caption


@pytest.mark.parametrize(
    ("metadata", "expected_start"),
    [
        ({"sex": "female", "age": 62}, "An older woman "),
        ({"sex": "M", "age": "twenties"}, "A young man "),
        ({"sex": "f", "age": np.int64(7)}, "A little girl "),
        ({"sex": None, "age": "80-89"}, "An elderly man "),
        ({"age": "over 60"}, "An older man "),
        ({"age": 45.0, "emotion": float("nan")}, "A middle-aged man "),
    ],
)
def test_caption_metadata_overrides_predictions(speaker_descriptions, metadata, expected_start):
    assert speaker_descriptions["m3"].to_prompt(known=metadata).startswith(expected_start)


@pytest.mark.parametrize(
    "metadata",
    [
        {"gender": "f"},
        {"sex": "yes"},
        {"age": -3},
        {"age": "soon"},
        {"age": "not over 60"},
        {"emotion": "x"},
        ["sex"],
    ],
)
def test_caption_invalid_metadata_raises(speaker_descriptions, metadata):
    with pytest.raises(VoicelexError, match="known"):
        speaker_descriptions["m3"].to_prompt(known=metadata)


@pytest.mark.parametrize("style", STYLES)
def test_caption_of_multiple_speakers_omits_voice(predictor, woman_samples, man_samples, style):
    description = predictor.describe(np.concatenate([woman_samples, man_samples]), sample_rate=16_000)
    caption = description.to_prompt(style, known={"sex": "f"})
    assert caption.startswith("Several people speak.")
    assert not re.search("man|male|pitch", caption)

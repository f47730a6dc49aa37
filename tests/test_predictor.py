"""The describing methods of `AttributePredictor`."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tests.support import MAN_PATH, WOMAN_PATH, TrigramBackend, add_roughness, max_score_difference
from voicelex import AttributePredictor, VoicelexError
from voicelex.audio.source import Clip
from voicelex.errors import AudioError
from voicelex.predictor import get_engine
from voicelex.training.augmentation import effects
from voicelex.training.distillation.phonetics import compute_praat_frames

SAMPLE_RATE = 16_000
MARKUP_WORD = "<b>x</b>\x1b[2J"


@pytest.fixture(scope="module")
def paper_predictor():
    return AttributePredictor.from_pretrained(head="paper")


@pytest.fixture(scope="module")
def woman_description(predictor):
    return predictor.describe(WOMAN_PATH)


@pytest.fixture(scope="module")
def man_description(predictor):
    return predictor.describe(MAN_PATH)


@pytest.fixture(scope="module")
def two_speaker_samples(woman_samples, man_samples):
    """The woman, 16 seconds of silence, and the man."""
    return np.concatenate([woman_samples, np.zeros(16 * SAMPLE_RATE, np.float32), man_samples])


@pytest.fixture(scope="module")
def markup_description():
    """A Description from an unpickled predictor, of a defined word with HTML and a terminal command."""
    predictor = AttributePredictor.from_pretrained()
    predictor.define(MARKUP_WORD, {"deep": 1})
    return pickle.loads(pickle.dumps(predictor)).describe(MAN_PATH, [MARKUP_WORD, "calm"])


def assert_words_follow_effect(predictor, original, modified, rising_word, falling_word):
    words = [rising_word, falling_word]
    before, after = predictor.describe_batch([original, modified], words, sample_rate=SAMPLE_RATE)
    differences = after.compare(before)
    assert differences[rising_word] > 0.02
    assert differences[falling_word] < -0.02


def test_describe_separates_male_and_female(woman_description, man_description):
    assert woman_description.scores["feminine"] > 0.7
    assert man_description.scores["feminine"] < 0.3
    assert man_description.chances["masculine"] > 0.8
    assert woman_description.chances["masculine"] < 0.3
    assert man_description.intensities["masculine"] > 0.6 > woman_description.intensities["masculine"]


def test_describe_ranks_all_rated_words(man_description):
    scores = list(man_description.scores.values())
    assert len(scores) == 44
    assert scores == sorted(scores, reverse=True)


def test_describe_reports_reliability_per_word(man_description):
    assert man_description.reliability["feminine"] > 0.85
    assert man_description.reliability["nasal"] < 0.3


def test_describe_is_independent_of_batching_and_threads(predictor, woman_samples, man_samples):
    clips = [
        woman_samples,
        man_samples[: SAMPLE_RATE * 2 + 7],
        np.tile(man_samples, 6),
        woman_samples[5_001:] * 1e-3,
        man_samples,
        woman_samples[:SAMPLE_RATE],
    ]
    separate = [predictor.describe(clip, sample_rate=SAMPLE_RATE) for clip in clips]
    batched = predictor.describe_batch(clips, sample_rate=SAMPLE_RATE)
    streamed_in_reverse = predictor.describe_batch(iter(clips[::-1]), sample_rate=SAMPLE_RATE)[::-1]
    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(lambda clip: predictor.describe(clip, sample_rate=SAMPLE_RATE), clips))
    for descriptions in (batched, streamed_in_reverse, threaded):
        for expected, actual in zip(separate, descriptions, strict=True):
            assert max_score_difference(expected, actual) < 1e-4
            assert np.abs(expected.vector - actual.vector).max() < 1e-4
            assert np.abs(expected.embedding - actual.embedding).max() < 1e-4


def test_describe_ignores_autocast(predictor):
    with torch.autocast("cpu"):
        actual = predictor.describe(MAN_PATH, ["deep", "calm"])
    assert max_score_difference(actual, predictor.describe(MAN_PATH, ["calm", "deep"])) < 1e-5


def test_describe_batch_of_no_clips_is_empty(predictor):
    assert predictor.describe_batch([]) == []


def test_describe_batch_raises_with_index_of_invalid_clip(predictor):
    with pytest.raises(AudioError, match=r"clip 1.*missing\.wav"):
        predictor.describe_batch([WOMAN_PATH, "missing.wav"])


@pytest.mark.parametrize("container", [list, iter])
def test_describe_batch_returns_errors_at_their_indices(
    predictor, woman_description, man_description, container
):
    silence = (np.zeros(SAMPLE_RATE, np.float32), SAMPLE_RATE)
    clips = container(["missing.wav", WOMAN_PATH, silence, MAN_PATH])
    missing_result, woman_result, silence_result, man_result = predictor.describe_batch(
        clips, errors="return"
    )
    assert isinstance(missing_result, AudioError)
    assert "missing.wav" in str(missing_result)
    assert isinstance(silence_result, AudioError)
    assert max_score_difference(woman_result, woman_description) < 1e-4
    assert max_score_difference(man_result, man_description) < 1e-4


def test_describe_batch_returning_errors_raises_for_invalid_reference(predictor):
    with pytest.raises(VoicelexError, match="women"):
        predictor.describe_batch([WOMAN_PATH], reference="women", errors="return")


def test_describe_batch_unknown_errors_mode_raises(predictor):
    with pytest.raises(VoicelexError, match="errors is 'ignore'"):
        predictor.describe_batch([WOMAN_PATH], errors="ignore")


def test_embed_returns_unit_vector(predictor):
    assert np.linalg.norm(predictor.embed(Clip(MAN_PATH, 0, 4))) == pytest.approx(1, abs=1e-5)


def test_embed_separates_speakers(predictor):
    anchor = predictor.embed(Clip(MAN_PATH, 0, 4))
    assert anchor @ predictor.embed(Clip(MAN_PATH, 4)) > anchor @ predictor.embed(WOMAN_PATH) + 0.4


@pytest.mark.parametrize(
    "split_seconds",
    [
        3,
        pytest.param(4, marks=pytest.mark.xfail(strict=True, reason="the bundled weights move old by 0.051")),
        5,
    ],
)
def test_describe_speaker_approximates_concatenated_clips(predictor, man_description, split_seconds):
    pooled = predictor.describe_speaker([Clip(MAN_PATH, 0, split_seconds), Clip(MAN_PATH, split_seconds)])
    assert max_score_difference(pooled, man_description) < 0.05


def test_describe_speaker_without_clips_raises(predictor):
    with pytest.raises(VoicelexError, match="no clips"):
        predictor.describe_speaker([])


def test_describe_pitch_matches_praat(woman_samples, man_samples, woman_description, man_description):
    pytest.importorskip("parselmouth", reason="the expected pitch comes from Praat")
    for samples, description in ((woman_samples, woman_description), (man_samples, man_description)):
        expected_hz = np.nanmedian(compute_praat_frames(samples).pitch_hz)
        assert description.measures["pitch_hz"] == pytest.approx(expected_hz, rel=0.03)


def test_describe_pace_is_in_syllables_per_second(woman_description, man_description):
    for description in (woman_description, man_description):
        assert 3 < description.measures["pace_syllables_per_second"] < 6.5


@pytest.mark.parametrize(
    ("parameters", "rising_word", "falling_word"),
    [
        ({"pitch": 1.2}, "high-pitched", "deep"),
        ({"tempo": 1.25}, "talks fast", "slow"),
        ({"pitch_range": 0.3}, "monotone", "melodic"),
    ],
)
def test_scores_follow_prosody_change(predictor, woman_samples, parameters, rising_word, falling_word):
    pytest.importorskip("parselmouth", reason="change_voice needs Parselmouth")
    modified = effects.change_voice(woman_samples, **parameters)
    assert_words_follow_effect(predictor, woman_samples, modified, rising_word, falling_word)


@pytest.mark.parametrize(
    ("apply_effect", "rising_word", "falling_word"),
    [
        (lambda samples, rng: effects.apply_spectral_tilt(samples, 3), "tinny", "dull"),
        (lambda samples, rng: effects.add_breath_noise(samples, 10, rng), "breathy", "ringing"),
        (lambda samples, rng: add_roughness(samples, 0.7, rng), "rough", "smooth"),
    ],
)
def test_scores_follow_timbre_change(predictor, woman_samples, apply_effect, rising_word, falling_word):
    modified = apply_effect(woman_samples, np.random.default_rng(0))
    assert_words_follow_effect(predictor, woman_samples, modified, rising_word, falling_word)


def test_scores_of_short_clip_shrink_toward_half(predictor, woman_description):
    short_clip_score = predictor.describe(Clip(WOMAN_PATH, 0.3, 0.8)).scores["feminine"]
    assert 0.5 < short_clip_score < woman_description.scores["feminine"]


def test_describe_detects_multiple_speakers(predictor, two_speaker_samples, woman_description):
    assert "several speakers" in repr(predictor.describe(two_speaker_samples, sample_rate=SAMPLE_RATE))
    assert not woman_description.several_speakers


def test_describe_over_time_follows_speakers_and_omits_silence(predictor, two_speaker_samples):
    windows = predictor.describe_over_time(two_speaker_samples, sample_rate=SAMPLE_RATE, seconds=4)
    assert windows[0].description.scores["feminine"] > 0.5 > windows[-1].description.scores["feminine"]
    assert windows[0].start == 0
    assert windows[-1].end == pytest.approx(len(two_speaker_samples) / SAMPLE_RATE)
    assert 12 not in [window.start for window in windows]


def test_scores_are_relative_to_named_reference(predictor):
    scores = {
        reference: predictor.describe(WOMAN_PATH, ["deep"], reference=reference).scores["deep"]
        for reference in ("all", "female", "male")
    }
    assert scores["female"] > scores["all"] > scores["male"]


def test_scores_are_relative_to_reference_descriptions(predictor, speaker_descriptions):
    high_voices = [speaker_descriptions["f6"], speaker_descriptions["f7"]]
    assert predictor.describe(WOMAN_PATH, ["deep"], reference=high_voices).scores["deep"] > 0.8


@pytest.mark.parametrize("reference", ["women", [], [MAN_PATH]])
def test_describe_invalid_reference_raises(predictor, reference):
    with pytest.raises(VoicelexError):
        predictor.describe(WOMAN_PATH, reference=reference)


def test_compare_sorts_by_absolute_difference(predictor, man_description):
    differences = man_description.compare(predictor.describe(WOMAN_PATH, ["calm"]))
    magnitudes = [abs(difference) for difference in differences.values()]
    assert magnitudes == sorted(magnitudes, reverse=True)
    assert differences["masculine"] > 0.3


def test_compare_across_models_raises(man_description, paper_predictor):
    with pytest.raises(VoicelexError, match="one predictor"):
        man_description.compare(paper_predictor.describe(MAN_PATH))


def test_paper_head_separates_male_and_female(paper_predictor):
    woman, man = paper_predictor.describe_batch([WOMAN_PATH, MAN_PATH])
    differences = man.compare(woman)
    assert differences["masculine"] > 0.1
    assert differences["feminine"] < 0
    assert man.chances["masculine"] > woman.chances["masculine"]
    assert man.intensities["masculine"] > woman.intensities["masculine"]


@pytest.mark.xfail(strict=True, reason="the bundled paper head gives a difference of -0.098")
def test_paper_head_scores_woman_clearly_more_feminine(paper_predictor):
    woman, man = paper_predictor.describe_batch([WOMAN_PATH, MAN_PATH])
    assert man.compare(woman)["feminine"] < -0.1


def test_paper_head_raw_values_are_cosines(paper_predictor):
    description = paper_predictor.describe(MAN_PATH)
    word_vector = get_engine(paper_predictor).head.word_vectors[paper_predictor.words.index("calm")]
    assert description.raw["calm"] == pytest.approx(description.vector @ word_vector, abs=1e-5)


def test_paper_head_with_other_text_backend_raises():
    with pytest.raises(VoicelexError, match=r"all-mpnet-base-v2.*letters"):
        AttributePredictor.from_pretrained(head="paper", text_backend=TrigramBackend())


def test_html_chart_escapes_words(markup_description):
    assert "&lt;b&gt;" in markup_description._repr_html_()


def test_html_chart_escapes_ignored_spans(predictor):
    chart = predictor.describe(MAN_PATH, ["deep, with a Scottish <b> accent"])._repr_html_()
    assert "ignored" in chart
    assert "<b>" not in chart


def test_text_chart_escapes_control_characters(markup_description):
    assert "\x1b" not in str(markup_description)


def test_description_to_dict_is_json_serializable(markup_description):
    serialized = json.dumps(markup_description.to_dict(), allow_nan=False)
    assert json.loads(serialized)["scores"] == markup_description.scores


def test_description_pickles(markup_description):
    assert pickle.loads(pickle.dumps(markup_description)).to_prompt() == markup_description.to_prompt()

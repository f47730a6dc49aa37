"""Age, emotion and voice quality in a Description, and the reliability that it reports for each word."""

import re

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from tests.support import MAN_PATH, WOMAN_PATH, add_roughness
from voicelex import AttributePredictor, Description
from voicelex.datasets.corpora.emo_db import read_emo_db
from voicelex.datasets.corpora.libritts_p import RATED_WORDS
from voicelex.display import grade_trust
from voicelex.heads.outputs import EMOTIONS
from voicelex.predictor import get_engine
from voicelex.training.augmentation import effects

EMOTION_SYNONYMS = "furious revolted scared joyful emotionless gloomy".split()  # in the order of EMOTIONS
LABEL_SOURCES = {
    "calm": "LibriTTS-P's ratings",
    "not calm": "LibriTTS-P's ratings",
    "old": "true ages",
    "angry": "CREMA-D's votes",
    "breathy": "clinicians' breathiness",
    "high-pitched": "Praat's pitch",
}
ESTIMATED_WORDS = ["childlike", "deep", "warm", "furious", "arousal", "roughness", "calm and kind"]


def describe_valid_clips(predictor, clips, words=None):
    """Return the Descriptions of the clips that the model accepts, and the mask of those clips."""
    results = predictor.describe_batch(clips, words, errors="return")
    valid_mask = np.array([isinstance(result, Description) for result in results])
    return [result for result in results if isinstance(result, Description)], valid_mask


def format_reliability_texts(predictor, description, word):
    """Return the word's line in the chart, and its explanation."""
    lines = {line.split("  ")[0]: line for line in description.chart(details=True).splitlines()}
    return lines[word], repr(predictor.explain(word))


@pytest.fixture(scope="module")
def woman_description(predictor):
    return predictor.describe(WOMAN_PATH)


@pytest.fixture(scope="module")
def man_description(predictor):
    return predictor.describe(MAN_PATH, [*LABEL_SOURCES, *ESTIMATED_WORDS])


@pytest.fixture(scope="module")
def embedding_description(predictor, man_description):
    return predictor.describe_embeddings(man_description.embedding, ["talks fast", "pitch", "masculine"])[0]


@pytest.fixture(scope="module")
def emo_db(predictor, data_directory):
    """The Descriptions, acted emotions and female mask of Emo-DB, which is not in the training data."""
    dataset = read_emo_db(data_directory / "emo-db")
    clips = [clip for speaker in dataset.speakers for clip in speaker.clips]
    words = [*EMOTIONS, *EMOTION_SYNONYMS, "feminine", "masculine"]
    descriptions, valid_mask = describe_valid_clips(predictor, clips, words)
    emotion_labels = dataset.pivot_labels([f"acted.{name}" for name in EMOTIONS], with_audio=False).means
    is_female = np.array([speaker.sex == 1 for speaker in dataset.speakers for _ in speaker.clips])
    return descriptions, emotion_labels[valid_mask], is_female[valid_mask]


@pytest.fixture(scope="module")
def common_voice_descriptions(predictor, data_directory):
    paths = sorted(data_directory.glob("common-voice/*/*_0.opus"))[::7]
    return describe_valid_clips(predictor, paths)[0]


def test_axes_have_stable_order(predictor):
    assert predictor.words == predictor.axes[:44] == RATED_WORDS
    assert predictor.axes[44:] == (
        *"pitch pitch-movement pace pauses brightness breathiness roughness childhood age".split(),
        *EMOTIONS,
        *"arousal breathy rough strained asthenic hoarse effort whispering".split(),
        *"snr c50 narrowband clipping music mos dropouts".split(),
        *"valence vulnerable malicious humorous interested longing".split(),
    )


def test_age_range_contains_age(speaker_descriptions):
    for description in speaker_descriptions.values():
        low, high = description.age_range
        assert 5 < low < description.age_years < high < 100


def test_age_appears_in_chart_and_dict(woman_description):
    assert f"about {woman_description.age_years:.0f} years old" in str(woman_description)
    assert woman_description.to_dict()["age_range"] == list(woman_description.age_range)


def test_emotions_sum_to_one(speaker_descriptions):
    for description in speaker_descriptions.values():
        assert description.emotions.keys() == set(EMOTIONS)
        assert sum(description.emotions.values()) == pytest.approx(1, abs=1e-5)


def test_emotions_rank_neutral_first_for_read_speech(woman_description):
    assert next(iter(woman_description.emotions)) == "neutral"


def test_paper_head_has_no_age_or_emotions():
    description = AttributePredictor.from_pretrained(head="paper").describe(WOMAN_PATH)
    assert (description.age_years, description.age_range, description.emotions) == (None, None, None)


@pytest.mark.parametrize(
    ("word", "axis", "sign"),
    [
        ("old", "age", 1),
        ("young", "age", -1),
        ("elderly", "age", 1),
        ("youthful", "age", -1),
        ("raspy", "rough", 1),
        ("gravelly", "rough", 1),
        ("weak", "asthenic", 1),
        ("smooth", "rough", -1),
        ("furious", "angry", 1),
        ("gloomy", "sad", 1),
        ("scared", "fearful", 1),
        ("cheerful", "happy", 1),
    ],
)
def test_word_correlates_with_expected_axis(predictor, word, axis, sign):
    engine = get_engine(predictor)
    word_values, axis_values = engine.build_vocabulary([word, axis]).directions @ engine.head.reference.T
    assert sign * np.corrcoef(word_values, axis_values)[0, 1] > 0.65


def test_age_of_slowed_adult_stays_above_childhood(predictor, man_samples, woman_samples):
    clips = [effects.change_speed(samples, 0.8) for samples in (man_samples, woman_samples)]
    for description in predictor.describe_batch(clips, sample_rate=16_000):
        assert description.age_range[0] > 13


def test_age_of_sped_up_woman_is_in_childhood(predictor, woman_samples):
    assert predictor.describe(effects.change_speed(woman_samples, 1.35), sample_rate=16_000).age_years < 13


def test_scores_do_not_saturate_for_voice_deeper_than_training_data(predictor, man_samples):
    scores = predictor.describe(effects.change_speed(man_samples, 0.82), sample_rate=16_000).scores
    assert scores["thick"] > 0.8
    assert max(scores["halting"], scores["weak"]) < 0.85


def test_scores_rise_with_simulated_hoarseness(predictor, man_samples):
    rng = np.random.default_rng(0)
    hoarse_samples = effects.add_breath_noise(add_roughness(man_samples, 0.7, rng), 10, rng)
    words = ["hoarse", "raspy", "rough", "breathy"]
    before, after = predictor.describe_batch([man_samples, hoarse_samples], words, sample_rate=16_000)
    assert min(after.compare(before).values()) > 0.05


def test_measured_against_names_label_sources(man_description):
    assert man_description.measured_against == LABEL_SOURCES | dict.fromkeys(ESTIMATED_WORDS)


@pytest.mark.parametrize("word", LABEL_SOURCES)
def test_measured_reliability_is_printed_as_r(predictor, man_description, word):
    for text in format_reliability_texts(predictor, man_description, word):
        assert f"r {man_description.reliability[word]:.2f} against {LABEL_SOURCES[word]}" in text


@pytest.mark.parametrize("word", ESTIMATED_WORDS)
def test_estimated_reliability_is_printed_as_estimate(predictor, man_description, word):
    for text in format_reliability_texts(predictor, man_description, word):
        assert f"estimate {man_description.reliability[word]:.2f}" in text
        assert not re.search(r"\br \d", text)


@pytest.mark.parametrize(
    ("reliability", "measured_against", "expected"),
    [
        (0.87, "ratings", "good"),
        (0.697, "ratings", "good"),
        (0.49, "ratings", "fair"),
        (0.2, "ratings", "weak"),
        (0.9, None, "unchecked"),
    ],
)
def test_grade_trust_follows_displayed_reliability(reliability, measured_against, expected):
    assert grade_trust(reliability, measured_against) == expected


def test_chart_shows_one_number_and_trust_for_each_word(man_description):
    for word, line in zip(man_description.scores, man_description.chart().splitlines(), strict=False):
        assert re.findall(r"\d\.\d\d", line) == [f"{man_description.scores[word]:.2f}"]
        assert f"trust: {man_description.trust[word]}" in line


def test_reliability_matches_model_card(predictor, man_description):
    assert f"| angry | {man_description.reliability['angry']:.2f} |" in get_engine(predictor).model_card


def test_describe_embeddings_cannot_score_measured_words(embedding_description):
    assert embedding_description.basis == {"talks fast": "unheard", "pitch": "unheard", "masculine": "rated"}
    assert embedding_description.scores["talks fast"] == 0.5
    assert embedding_description.reliability["talks fast"] == 0


def test_describe_embeddings_reports_only_estimates(embedding_description):
    assert set(embedding_description.measured_against.values()) == {None}


def test_describe_embeddings_separates_male_and_female(predictor, embedding_description, woman_description):
    (woman,) = predictor.describe_embeddings(woman_description.embedding)
    assert embedding_description.scores["masculine"] > 0.6
    assert woman.scores["masculine"] < 0.4


@pytest.mark.parametrize(("words", "min_auc"), [(EMOTIONS, 0.91), (EMOTION_SYNONYMS, 0.89)])
def test_emotion_scores_generalize_to_emo_db(emo_db, words, min_auc):
    descriptions, emotion_labels, _ = emo_db
    scores = [[description.scores[word] for word in words] for description in descriptions]
    assert roc_auc_score(emotion_labels, scores) > min_auc


def test_sex_scores_generalize_to_emo_db(emo_db):
    descriptions, _, is_female = emo_db
    predictions = [
        description.scores["feminine"] > description.scores["masculine"] for description in descriptions
    ]
    assert np.mean(is_female == predictions) > 0.97


def test_captions_vary_across_home_recordings(common_voice_descriptions):
    captions = [description.to_prompt() for description in common_voice_descriptions]
    for word in ("slow", "fast", "high-pitched", "low-pitched", "monotone", "expressive"):
        assert 0.1 < np.mean([word in caption for caption in captions]) < 0.55, word


def test_scores_average_near_half_on_home_recordings(predictor, common_voice_descriptions):
    for word in predictor.words:
        mean_score = np.mean([description.scores[word] for description in common_voice_descriptions])
        assert abs(mean_score - 0.5) < 0.2, word

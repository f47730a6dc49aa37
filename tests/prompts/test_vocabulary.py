"""The two scales of `describe`: probabilities for categorical terms, and ranks for gradable ones."""

import json
import pickle

import numpy as np
import pytest
import torch

from tests.support import MAN_PATH, WOMAN_PATH
from voicelex import AttributePredictor
from voicelex.predictor import get_engine
from voicelex.training.augmentation import effects
from voicelex.voice_module import ScoringModule

PROBABILITY_WORDS = [
    *("female", "a woman", "not a man", "girl", "toddler", "a teenager", "in her 20s", "70 years old"),
    *("whispering", "not whispering", "shouting", "phone call", "background music", "around 200 Hz"),
    *("a deep-voiced woman", "an old man", "a Scottish woman", "medium-pitched", "a moderate pace"),
]
RANK_WORDS = [
    *("deep", "loud", "whispery", "noisy", "angry", "feminine", "old", "very old", "not young"),
    *("middle-aged", "older", "elderly", "childlike", "young and calm", "wizard", "a wizard"),
]
WORDS = PROBABILITY_WORDS + RANK_WORDS


@pytest.fixture(scope="module")
def woman(predictor):
    return predictor.describe(WOMAN_PATH, WORDS)


@pytest.fixture(scope="module")
def man(predictor):
    return predictor.describe(MAN_PATH, WORDS)


def select_scores(description, words):
    return [description.scores[word] for word in words]


@pytest.mark.parametrize("word", WORDS)
def test_scale_is_probability_only_for_categorical_term(predictor, woman, word):
    expected = "probability" if word in PROBABILITY_WORDS else "rank"
    assert woman.scale[word] == predictor.explain(word).scale == expected


def test_midpoint_term_is_most_probable_for_typical_voice(predictor, woman_samples):
    waveforms = [effects.change_speed(woman_samples, speed) for speed in (0.8, 1.4)]
    typical, high = predictor.describe_batch(waveforms, ["medium-pitched"], sample_rate=16_000)
    assert typical.basis["medium-pitched"] == "measured"
    assert typical.scores["medium-pitched"] > 0.8
    assert high.scores["medium-pitched"] < 0.1


def test_rated_words_are_ranks(predictor):
    assert set(predictor.describe(WOMAN_PATH, predictor.words).scale.values()) == {"rank"}


def test_ranks_do_not_depend_on_probability_words(predictor, woman):
    expected = select_scores(predictor.describe(WOMAN_PATH, RANK_WORDS), RANK_WORDS)
    assert select_scores(woman, RANK_WORDS) == pytest.approx(expected, abs=1e-5)


def test_true_terms_have_high_probability(woman):
    assert min(select_scores(woman, ["female", "a woman", "not a man", "not whispering"])) > 0.97


def test_false_terms_have_low_probability(man):
    absent_states = ["whispering", "shouting", "phone call", "background music"]
    other_people = ["female", "a woman", "girl", "toddler", "in her 20s"]
    assert max(select_scores(man, absent_states + other_people)) < 0.05


def test_present_states_have_high_probability(predictor, man_samples):
    clips = {
        "whispering": effects.convert_to_whisper(man_samples, np.random.default_rng(0)),
        "phone call": effects.apply_telephone_band(man_samples),
    }
    for word, samples in clips.items():
        assert predictor.describe(samples, [word], sample_rate=16_000).scores[word] > 0.9


def test_shouting_separates_intense_anger_from_neutral_speech(predictor, data_directory):
    for pattern, expected in {"*/*_IEO_ANG_HI.opus": 1, "*/*_IEO_NEU_XX.opus": 0}.items():
        paths = sorted((data_directory / "crema-d").glob(pattern))[:12]
        scores = [item.scores["shouting"] for item in predictor.describe_batch(paths, ["shouting"])]
        assert np.median(scores) == pytest.approx(expected, abs=0.25)


def test_term_with_implied_clause_has_joint_probability(predictor):
    scores = predictor.describe(WOMAN_PATH, ["in her twenties", "female", "twenties"]).scores
    assert scores["in her twenties"] == pytest.approx(scores["female"] * scores["twenties"], abs=5e-3)


@pytest.mark.parametrize("phrase", ["a deep-voiced woman", "an old man", "female", "whispering"])
def test_phrase_scores_as_match(woman, phrase):
    assert woman.scores[phrase] == pytest.approx(woman.match(phrase).score, abs=1e-5)


def test_negation_has_complementary_probability(woman):
    assert woman.scores["whispering"] + woman.scores["not whispering"] == pytest.approx(1, abs=1e-3)


def test_reference_affects_only_ranks(predictor, woman, man):
    for reference in ("male", [man]):
        description = predictor.describe(WOMAN_PATH, WORDS, reference=reference)
        assert select_scores(description, PROBABILITY_WORDS) == select_scores(woman, PROBABILITY_WORDS)
        assert description.scores["deep"] < woman.scores["deep"] - 0.05


def test_short_clip_does_not_shrink_probability(predictor, woman_samples):
    description = predictor.describe(woman_samples[16_000:32_000], WORDS, sample_rate=16_000)
    assert description.scores["whispering"] < 0.02


def test_compare_subtracts_scores_on_each_scale(woman, man):
    expected = {word: woman.scores[word] - man.scores[word] for word in WORDS}
    assert woman.compare(man) == pytest.approx(expected, abs=1e-4)


def test_describe_speaker_gives_probabilities(predictor, woman_samples):
    description = predictor.describe_speaker(np.array_split(woman_samples, 2), WORDS, sample_rate=16_000)
    assert description.scores["female"] > 0.9
    assert description.scores["phone call"] < 0.05


def test_probability_does_not_claim_validation_of_nearest_word(woman):
    assert woman.basis["70 years old"] == woman.basis["around 200 Hz"] == "measured"
    assert woman.measured_against["70 years old"] is None
    assert 0 < woman.reliability["70 years old"] < woman.reliability["female"]


def test_chart_gives_scale_and_partial_coverage(woman):
    lines = {line.split("  ")[0]: line for line in woman.chart().splitlines()}
    assert lines["a woman"].endswith("; probability")
    assert "probability; coverage 50%" in lines["a Scottish woman"]
    assert "probability" not in lines["deep"]


def test_to_dict_gives_scale_and_coverage(woman):
    record = json.loads(json.dumps(woman.to_dict()))
    assert record["scale"] == woman.scale
    assert record["coverage"]["a Scottish woman"] == 0.5


def test_rank_phrase_reports_unsupported_clause(predictor):
    description = predictor.describe(WOMAN_PATH, ["deep and Scottish"])
    assert description.coverage == {"deep and Scottish": 0.5}
    assert "not understood: Scottish\n" in description.chart()


def test_unsupported_word_has_reason_but_no_bar(predictor):
    description = predictor.describe(WOMAN_PATH, ["singing", "a man"])
    first_line, second_line = description.chart().splitlines()[:2]
    assert first_line.startswith("a man")
    assert second_line.startswith("singing  not heard by this model: ")
    assert description._repr_html_().count("<meter") == 1


def test_embedding_has_probability_only_without_measures(predictor, woman):
    (description,) = predictor.describe_embeddings(woman.embedding, WORDS)
    assert description.scores["female"] > 0.9
    assert description.basis["whispering"] == description.basis["around 200 Hz"] == "unheard"


def test_model_without_ages_does_not_score_girl_as_female(ageless_predictor):
    assert ageless_predictor.describe(WOMAN_PATH, ["a woman", "girl"]).scale == {
        "a woman": "probability",
        "girl": "rank",
    }


def test_defined_word_is_rank():
    predictor = AttributePredictor.from_pretrained(device="cpu")
    predictor.describe(WOMAN_PATH, ["woman", "whispering"])
    predictor.define("woman", {"calm": 1})
    predictor.define("whispering", {"breathy": 1})
    assert set(predictor.describe(WOMAN_PATH, ["woman", "whispering"]).scale.values()) == {"rank"}


def test_signature_identifies_probability_words(predictor):
    engine = get_engine(predictor)
    assert engine.build_vocabulary(RANK_WORDS).table.signature is None
    female_signature = engine.build_vocabulary(["female"]).table.signature
    assert not np.array_equal(female_signature, engine.build_vocabulary(["male"]).table.signature)


def test_table_size_is_linear_in_probability_word_count(predictor):
    def measure_table_bytes(word_count):
        words = [f"around {80 + index} Hz" for index in range(word_count)]
        return len(pickle.dumps(get_engine(predictor).build_vocabulary(words).table))

    assert measure_table_bytes(300) < 10 * measure_table_bytes(30)


def test_scoring_module_matches_describe_and_has_finite_gradients(predictor, woman, woman_samples):
    table = pickle.loads(pickle.dumps(get_engine(predictor).build_vocabulary(WORDS).table))
    waveforms = torch.tensor(woman_samples[None], requires_grad=True)
    scores, _, _ = ScoringModule(predictor.as_module(), table)(waveforms, torch.tensor([len(woman_samples)]))
    scores.sum().backward()
    assert scores[0].tolist() == pytest.approx(select_scores(woman, WORDS), abs=0.03)
    assert waveforms.grad.isfinite().all()

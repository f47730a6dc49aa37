"""Evaluating voices against prompts."""

import json
import math

import numpy as np
import pytest

from tests.support import MAN_PATH, WOMAN_PATH
from voicelex import VoicelexError
from voicelex.corpus import VoiceIndex
from voicelex.predictor import get_engine

MISSPELLED_PROMPT = "a high-pitched womn with a French accent"


@pytest.fixture(scope="module")
def engine(predictor):
    return get_engine(predictor)


@pytest.fixture(scope="module")
def descriptions(predictor):
    return dict(zip(("woman", "man"), predictor.describe_batch([WOMAN_PATH, MAN_PATH]), strict=True))


@pytest.fixture(scope="module")
def match(descriptions):
    return descriptions["woman"].match(
        "A woman with a Scottish accent and a very deep voice, in a quiet room"
    )


def test_match_gives_verdict_per_clause(match):
    assert [(clause.text, clause.kind, clause.verdict) for clause in match.clauses] == [
        ("woman", "sex", "holds"),
        ("woman", "age", "holds"),
        ("very deep", "pitch", "fails"),
        ("quiet room", "recording", "holds"),
    ]


def test_match_reports_ignored_spans(match):
    assert match.ignored == ["Scottish accent"]
    assert "ignored" in repr(match)


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("a woman", 1),
        ("a woman with a Scottish accent", 1 / 2),
        ("A woman singing in German with a thick Scottish accent", 1 / 4),
    ],
)
def test_match_coverage_is_fraction_of_demands(descriptions, prompt, expected):
    match = descriptions["woman"].match(prompt)
    assert match.coverage == match.to_dict()["coverage"] == pytest.approx(expected)
    assert repr(match).splitlines()[0] == f"match  {match.score:.2f}  coverage {expected:.0%}"


def test_match_coverage_counts_age_that_model_cannot_evaluate(ageless_predictor):
    description = ageless_predictor.describe(WOMAN_PATH)
    assert description.match("a woman").coverage == 1
    assert description.match("a girl").coverage == 1 / 2


@pytest.mark.parametrize("position_seconds", [0, 3, 100])
def test_match_with_second_speaker_gives_lowest_score(
    predictor, woman_samples, man_samples, position_seconds
):
    position = min(position_seconds * 16_000, len(woman_samples))
    samples = np.insert(woman_samples, position, man_samples[16_000:48_000])
    description = predictor.describe(samples, sample_rate=16_000)
    for prompt in ("a woman", "a man"):
        match = description.match(prompt)
        assert match.several_speakers
        assert match.score < 0.3
        assert match.clauses[0].verdict == "fails"
        assert "several speakers" in repr(match)
    assert description.match("an adult").score > 0.6


def test_match_with_one_speaker_does_not_report_several(match):
    assert match.to_dict()["several_speakers"] is False
    assert "several" not in repr(match)


def test_match_promptttspp_sex_label_has_probability_of_sex(speaker_descriptions):
    label_count = 0
    for description in speaker_descriptions.values():
        clauses = description.match(description.to_prompt("promptttspp")).clauses
        for label in (clause for clause in clauses if clause.text in ("masculine", "feminine")):
            label_count += 1
            assert label.verdict == "holds"
            assert label.chance == pytest.approx(next(item.chance for item in clauses if item.kind == "sex"))
    assert label_count >= 12


def test_match_graded_sex_word_is_relative_to_stated_sex(descriptions):
    man = descriptions["man"]
    assert man.match("a man, very masculine").clauses[-1].chance < man.match("very masculine").score - 0.1


def test_match_score_is_geometric_mean(match):
    assert match.score == pytest.approx(math.prod(clause.chance for clause in match.clauses) ** 0.25)


def test_match_to_dict_is_json_serializable(match):
    assert json.loads(json.dumps(match.to_dict()))["clauses"][2]["read_as"] == "very deep"


def test_match_ignored_spans_do_not_affect_score(descriptions):
    expected = descriptions["man"].match("a deep man").score
    prompt = "a deep man with a heavy Russian accent, for a children's audiobook"
    assert descriptions["man"].match(prompt).score == expected


@pytest.mark.parametrize("prompt", ["deep", "very fast", "angry", "over 60", "female", "background music"])
def test_match_negation_has_complementary_probability(descriptions, prompt):
    man = descriptions["man"]
    assert man.match(prompt).score + man.match(f"not {prompt}").score == pytest.approx(1, abs=5e-3)


def test_match_not_too_deep_accepts_average_and_high_voices_equally(speaker_descriptions):
    deep, average, high = (
        speaker_descriptions[name].match("a man, not too deep").clauses[-1].chance
        for name in ("m0", "m4", "m7")
    )
    assert deep < 0.6
    assert average > 0.9
    assert high - average < 0.1


@pytest.mark.parametrize("emotion", ["angry", "happy", "sad"])
def test_query_emotion_holds_from_plurality_of_votes(engine, emotion):
    head = engine.head
    outputs = np.tile(head.reference_outputs.mean(axis=0), (3, 1))
    outputs[:, head.outputs.index(emotion)] = [0.2, 0.37, 0.6]
    constraints = engine.vector_space.compile_query(emotion).constraints
    below_threshold, at_threshold, above_threshold = constraints.compute_scores(head.compute_vectors(outputs))
    assert below_threshold < 0.2
    assert at_threshold == pytest.approx(0.5, abs=0.02)
    assert above_threshold > 0.9


@pytest.mark.parametrize("emotion", ["angry", "happy", "sad"])
def test_query_target_vector_satisfies_emotion(engine, emotion):
    query = engine.vector_space.compile_query(emotion)
    assert query.constraints.compute_scores(query.compute_target_vector()[None]) > 0.6


def test_query_rare_word_holds_for_fewer_voices(engine):
    def compute_mean_score(word):
        constraints = engine.vector_space.compile_query(word).constraints
        return constraints.compute_scores(engine.head.reference).mean()

    assert compute_mean_score("hard") < 0.3 < compute_mean_score("calm")


@pytest.mark.parametrize("speaker", ["woman", "man"])
@pytest.mark.parametrize(
    ("measure", "template"),
    [("pitch_hz", "{:.0f} Hz"), ("pace_syllables_per_second", "{:.1f} syllables a second")],
)
def test_match_number_holds_only_near_measured_value(descriptions, speaker, measure, template):
    description = descriptions[speaker]
    value = description.measures[measure]
    assert description.match(template.format(value)).score > 0.7
    assert description.match(template.format(1.5 * value)).score < 0.05


@pytest.mark.parametrize("speaker", ["woman", "man"])
def test_match_clean_clip_satisfies_only_high_snr(descriptions, speaker):
    assert descriptions[speaker].match("SNR of 10 dB").score < 0.05
    assert descriptions[speaker].match("SNR over 30 dB").score > 0.9


def test_match_age_probabilities_sum_to_one(descriptions):
    age_ranges = ["under 12", "13 to 30", "31 to 50", "over 51"]
    probabilities = [descriptions["man"].match(f"aged {age_range}").score for age_range in age_ranges]
    assert sum(probabilities) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("prompt", "expected"), [("over 60", "age 60 or more"), ("aged 30 to 40", "age 30 to 40")]
)
def test_match_formats_open_and_closed_age_ranges(descriptions, prompt, expected):
    assert descriptions["man"].match(prompt).clauses[0].read_as == expected


def test_search_ranks_by_match_score(predictor, speaker_descriptions):
    hits = VoiceIndex.of(predictor, speaker_descriptions).search(MISSPELLED_PROMPT, top=16)
    expected = [speaker_descriptions[hit.audio].match(MISSPELLED_PROMPT).score for hit in hits]
    assert [hit.score for hit in hits] == pytest.approx(expected, rel=1e-4)
    assert hits[0].score > 0.6
    assert hits[-1].score < 0.3


def test_search_logs_ignored_spans_and_corrections(predictor, speaker_descriptions, caplog):
    VoiceIndex.of(predictor, speaker_descriptions).search(MISSPELLED_PROMPT)
    assert "French accent" in caplog.text
    assert "womn to woman" in caplog.text


def test_match_without_audio_ignores_measured_clauses(predictor, descriptions):
    (description,) = predictor.describe_embeddings(descriptions["man"].embedding)
    assert description.match("a man, 150 Hz, in a noisy room").ignored == ["150 Hz", "noisy room"]


@pytest.mark.parametrize(
    ("prompt", "message"),
    [("", "empty"), (" . ", "empty"), (None, "expected a word"), (["a"], "expected a word")],
)
def test_match_invalid_prompt_raises(descriptions, prompt, message):
    with pytest.raises(VoicelexError, match=message):
        descriptions["man"].match(prompt)


def test_verdict_depends_only_on_displayed_probability(speaker_descriptions):
    prompt = "aged 25-30, deep, slightly intense, angry, a moderate pace"
    clauses = [clause for voice in speaker_descriptions.values() for clause in voice.match(prompt).clauses]
    results = {
        (round(clause.chance, 2), ("fails", "unsure", "holds").index(clause.verdict)) for clause in clauses
    }
    ranks = [rank for _, rank in sorted(results)]
    assert ranks == sorted(ranks)
    assert set(ranks) == {0, 1, 2}
    assert len(results) == len(dict(results))


def test_match_explains_narrow_age_range(speaker_descriptions):
    description = speaker_descriptions["f3"]
    assert "no voice scores over" in repr(description.match("aged 25-30"))
    assert not description.match("an older woman").notes

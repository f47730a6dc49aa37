"""Tests of the prompt parser, with the terms of the bundled model."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from voicelex import VoicelexError
from voicelex.predictor import get_engine
from voicelex.text.lexicon import load_lexicon

ADULT_CLAUSE = "age 18 or more"
UNSUPPORTED_PROMPTS = ["eine tiefe Männerstimme", "低い声", "a strong Scottish accent", "for a bank"]
FUZZ_WORDS = "not very high low pace free moderate or and is , . deep voice xyz - 30 40s hz for like her room"


@pytest.fixture(scope="module")
def scorer(predictor):
    return get_engine(predictor).scorer


@pytest.mark.parametrize(
    ("prompt", "expected_clauses", "expected_ignored"),
    [
        ("The recording is of very high quality.", ["very high fidelity"], []),
        (
            "a moderate speed and pitch",
            ["neither high pitched nor its opposite", "neither fast nor its opposite"],
            [],
        ),
        (
            "low quality phone recording of a man",
            ["the opposite of high fidelity", "phone", "male", ADULT_CLAUSE],
            [],
        ),
        ("a man with a heavy Russian accent", ["male", ADULT_CLAUSE], ["heavy Russian accent"]),
        ("a strong voice and a strong Scottish accent", ["strong"], ["strong Scottish accent"]),
        ("female, 30-40", ["female", "age 30 to 40"], []),
        ("a little girl, about 7 years old", ["female", "age 6 to 8"], []),
        ("a young girl", ["female", "age 3 to 12"], []),
        ("a voice for a children's audiobook, adult male", [ADULT_CLAUSE, "male"], ["children's audiobook"]),
        ("a man, not too deep, not too fast", ["male", ADULT_CLAUSE, "not very deep", "not very fast"], []),
        ("deep voice without any rasp or breathiness", ["deep", "not rasp", "not breathiness"], []),
        ("not warm or kind, but calm", ["not warm", "not kind", "calm"], []),
        ("no rasp and a deep voice", ["not rasp", "deep"], []),
        (
            "pitch around 120 Hz, 150 words per minute",
            ["pitch_hz 110.4 to 129.6", "words_per_minute 132 to 168"],
            [],
        ),
        ("SNR above 30 dB, gain at 3 dB", ["snr_db 30 or more"], ["gain at 3 dB"]),
        ("in her mid-to-late thirties", ["female", "age 33 to 39"], []),
        ("a thirty-five-year-old, 600 pages", ["age 30 to 40"], ["600 pages"]),
        ("no background noise, music or echo", ["not noisy", "not music behind", "not echoey"], []),
        ("without noise and reverb", ["not noisy", "not echoey"], []),
        ("no rasp, warm and deep", ["not rasp", "warm", "deep"], []),
        ("not only deep but also warm", ["deep", "warm"], []),
        ("as deep as possible", ["deep"], []),
        ("a woman, not a man", ["female", ADULT_CLAUSE, "not male"], []),
        ("a woman, not a girl", ["female", ADULT_CLAUSE, "not age 3 to 17"], []),
        ("a woman with a child", ["female", ADULT_CLAUSE], ["child"]),
        ("a woman under 30", ["female", "age 18 to 30"], []),
        ("male, 20 years of experience", ["male"], ["20 years of experience"]),
        ("male, six month old", ["male"], ["six month old"]),
        ("SNR of -5 dB", ["snr_db -10 to 0"], []),
        ('He says "I am so angry and old" calmly', ["male", "calm"], ["I am so angry and old"]),
        ("no older than 35", ["age 0 to 35"], []),
        ("moderate intonation", ["neither expressive nor its opposite"], []),
        ("her voice is distant-sounding", ["female", "distant sounding"], []),
        (
            "His pitch and volume are low",
            ["male", "the opposite of high pitched", "the opposite of loud"],
            [],
        ),
        ("high in pitch, with a relaxed pace", ["high pitched", "the opposite of fast"], []),
        ("a clean voice in a large room", ["clean voice", "large room"], []),
        ("calm, for deep sea fishing", ["calm"], ["deep sea fishing"]),
        ("a calm woman reads a sad poem slowly", ["calm", "female", ADULT_CLAUSE, "slow"], ["sad poem"]),
        ("neither fast nor slow", ["neither slow nor its opposite"], []),
        ("moderately paced", ["neither fast nor its opposite"], []),
        ("noise: none; distance: close", ["the opposite of noisy", "the opposite of distant sounding"], []),
        ("taking her time, right next to the mic", ["female", "slow", "close"], []),
        ("he never raises his voice", ["male", "not loud"], []),
        ("calm, for our voicemail", ["calm"], ["voicemail"]),
        ("warm would be nice. The last one was too dramatic", ["warm", "not dramatic"], ["last"]),
        ("a bratty girl in college", ["bratty", "female", "age 18 to 25"], []),
        ("a ferryman, over the rumble of an engine", ["male", ADULT_CLAUSE, "noisy"], []),
        ("deep, with a band playing softly", ["deep", "music behind"], []),
        ("calm, reads to a crowd", ["calm"], ["crowd"]),
        ("a man; our customers are over 70", ["male", ADULT_CLAUSE], ["customers are over 70"]),
        ("noisy speech from a woman, $275 flat", ["noisy", "female", ADULT_CLAUSE], ["$275 flat"]),
        ("male or female, warm", ["warm"], ["male", "female"]),
        ("a tired nurse, hoarse", ["tired", "hoarse"], ["nurse"]),
        ("warm, like a nurse", ["warm", "nurse"], []),
        (
            "Un hombre habla muy despacio con voz grave, no noise",
            ["not noisy"],
            ["Un hombre habla muy despacio con voz grave"],
        ),
    ],
)
def test_parse_returns_clauses_and_ignored_text(predictor, prompt, expected_clauses, expected_ignored):
    explanation = predictor.explain(prompt)
    assert sorted(clause.read_as for clause in explanation.clauses) == sorted(expected_clauses)
    assert explanation.ignored == expected_ignored


@pytest.mark.parametrize(
    ("phrase", "expected_weights"),
    [
        ("raspier", {"raspy": 1}),
        ("thinner", {"thin": 1}),
        ("colorless", {"colourless": 1}),
        ("sombre", {"somber": 1}),
        ("apologising", {"apologizing": 1}),
        ("not commercial", {"commercial": -1}),
        ("unbreathy", {"breathy": -1}),
        ("mumbles", {"mumbling": 1}),
        ("pretty deep, not pretty", {"deep": 1, "pretty": -1}),
        ("non-nasal", {"nasal": -1}),
        ("rasp-free", {"rasp": -1}),
        ("less breathy", {"breathy": -1}),
        ("neither warm nor cold", {"warm": -1, "cold": -1}),
        ("not too deep", {"deep": -1.5}),
        ("a very calm, kind woman who talks fast", {"calm": 1.5, "kind": 1, "woman": 1, "talks fast": 1}),
        ("kind of gravelly-sounding", {"gravelly": 1 / 1.5}),
        ("low breathiness", {"breathiness": -1}),
        ("at a moderate pace", {"fast": 0}),
        ("slow pace", {"slow": 1}),
        ("like this, but brighter", {"bright": 1}),
        ("like melted chocolate", {"melted chocolate": 1}),
        ("manner", {}),
        ("hardy", {"hardy": 1}),
    ],
)
def test_parse_assigns_term_weights(scorer, phrase, expected_weights):
    clauses = scorer.parse_phrase(phrase).clauses
    weights = {clause.term: clause.weight for clause in clauses if clause.term}
    assert weights == pytest.approx(expected_weights)


@pytest.mark.parametrize(
    ("prompt", "expected_min_age"),
    [("a woman", 18), ("elderly", 65), ("not elderly", 65), ("over 40", 40), ("95 years old", 81)],
)
def test_parse_leaves_upper_age_bound_open(scorer, prompt, expected_min_age):
    bounds = [clause.bounds for clause in scorer.parse_phrase(prompt).clauses if clause.bounds]
    assert bounds == [("age", expected_min_age, math.inf)]


def test_parse_selects_narrowest_open_age_range(scorer):
    clauses = scorer.parse_phrase("a woman, a grandmother").clauses
    assert [clause.bounds for clause in clauses if clause.bounds] == [("age", 60, math.inf)]


def test_negation_reverses_every_lexicon_term(scorer):
    words = [word for word, entry in load_lexicon().items() if entry.coverage]
    terms = scorer.resolve_phrases(words)
    negated_terms = scorer.resolve_phrases(f"not {word}" for word in words)
    for word, term, negated_term in zip(words, terms, negated_terms, strict=True):
        assert term.direction @ negated_term.direction < 0, word


def test_explain_reports_spelling_corrections(predictor):
    explanation = predictor.explain("yuong womn")
    assert explanation.corrections == {"yuong": "young", "womn": "woman"}
    assert "corrected: yuong to young" in repr(explanation)


def test_match_scores_typos_like_their_corrections(speaker_descriptions):
    description = speaker_descriptions["f3"]
    assert description.match("yuong womn").score == description.match("young woman").score


def test_parse_does_not_correct_english_words(scorer):
    assert not scorer.parse_phrase("a deep voice for a calf").corrections


@pytest.mark.parametrize("prompt", UNSUPPORTED_PROMPTS)
def test_explain_ignores_unsupported_prompt(predictor, prompt):
    explanation = predictor.explain(prompt)
    assert explanation.basis == "unheard"
    assert explanation.ignored == [prompt]


@pytest.mark.parametrize("prompt", UNSUPPORTED_PROMPTS)
def test_match_unsupported_prompt_raises(speaker_descriptions, prompt):
    with pytest.raises(VoicelexError, match="says nothing that this model can hear"):
        speaker_descriptions["f3"].match(prompt)


@given(st.lists(st.sampled_from(FUZZ_WORDS.split()) | st.text(max_size=4), max_size=9))
def test_parse_accepts_any_nonempty_text(scorer, tokens):
    phrase = " ".join(tokens)
    try:
        result = scorer.parse_phrase(phrase)
    except VoicelexError as error:
        assert "empty" in str(error)
        return
    for start, end in [clause.span for clause in result.clauses] + result.ignored_spans:
        assert 0 <= start < end <= len(phrase)
    for clause in result.clauses:
        if clause.term and not clause.is_out_of_vocabulary:
            assert scorer.resolver.contains_term(clause.term)

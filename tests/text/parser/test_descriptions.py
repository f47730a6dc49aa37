"""Tests of the parser on the constructions of voice catalogs, character sheets and dataset captions."""

from itertools import permutations

import pytest

from voicelex.predictor import get_engine
from voicelex.text.parser.parse import parse_prompt

ADULT_CLAUSE = "age 18 or more"
MAN = ["male", ADULT_CLAUSE]
WOMAN = ["female", ADULT_CLAUSE]
MEDIUM_PITCH = "neither high pitched nor its opposite"
EMOTION_ADJECTIVES = {
    "Amusement": "amused",
    "Awe": "awestruck",
    "Bitterness": "bitter",
    "Concentration": "focused",
    "Confusion": "confused",
    "Contemplation": "contemplative",
    "Contentment": "content",
    "Disappointment": "disappointed",
    "Distress": "distressed",
    "Doubt": "doubtful",
    "Elation": "elated",
    "Embarrassment": "embarrassed",
    "Emotional Numbness": "numb",
    "Helplessness": "helpless",
    "Infatuation": "infatuated",
    "Interest": "interested",
    "Longing": "longing",
    "Malevolence": "malevolent",
    "Pain": "pained",
    "Pride": "proud",
    "Relief": "relieved",
    "Sexual Lust": "lustful",
    "Shame": "ashamed",
    "Sourness": "sour",
    "Teasing": "teasing",
    "Triumph": "triumphant",
}


@pytest.fixture(scope="module")
def scorer(predictor):
    return get_engine(predictor).scorer


def read_clauses(predictor, prompt):
    return sorted(clause.read_as for clause in predictor.explain(prompt).clauses)


def get_span_texts(prompt, spans):
    return [prompt[start:end] for start, end in spans]


@pytest.mark.parametrize(
    ("prompt", "expected_clauses"),
    [
        # The speaker's sex and age before a compound noun.
        ("a male audiobook narrator", ["male", "narrator"]),
        ("a deep male podcast host", ["deep", "male"]),
        ("an elderly female documentary presenter", ["female", "age 65 or more"]),
        # A downtoner before a negation.
        ("almost no noise", ["not noisy"]),
        ("a man, almost no echo", [*MAN, "not echoey"]),
        ("almost without rasp", ["not rasp"]),
        # A noun that names the voice, but is also a term.
        ("a woman, silky texture", [*WOMAN, "silky"]),
        ("a man with a smooth texture", [*MAN, "smooth"]),
        # Use cases.
        ("a young male for adverts, children's content, and music", ["male", "age 18 to 35"]),
        ("a calm woman, ideal for sad films, loud promos or phone calls", [*WOMAN, "calm"]),
        ("a warm quality that is perfect for adverts", ["warm"]),
        ("a soft quality, excellent for meditation", ["soft"]),
        # An amount of a quality.
        ("a man with low confidence", [*MAN, "the opposite of confidence"]),
        ("a woman with high anxiety", [*WOMAN, "anxiety"]),
        ("a man with deep empathy", [*MAN, "empathy"]),
        # Adjectives before a scale.
        ("a woman, calm, fast pace", [*WOMAN, "calm", "fast"]),
        ("a man, gentle, high volume", [*MAN, "gentle", "loud"]),
        ("a medium-high pitch", ["slightly high pitched"]),
        ("a medium-low pitch", ["the opposite of slightly high pitched"]),
        # A word with a voice sense and a recording sense.
        ("a woman, clipped, stern", [*WOMAN, "clipped speech", "stern"]),
        ("a stern woman. The audio is clipped.", [*WOMAN, "clipped audio", "stern"]),
        # "To" that introduces no topic.
        ("young to middle-aged woman", ["female", "age 18 to 59"]),
        ("male, late teens to early 20s", ["male", "age 16 to 23"]),
        ("the voice belongs to an old woman", ["female", "age 60 or more"]),
        # An origin beside the sex and the age.
        ("elderly woman Welsh accent", ["female", "age 65 or more"]),
        ("tired, young Kenyan woman", ["tired", "female", "age 18 to 35"]),
        ("old Peruvian man", ["male", "age 60 or more"]),
        # A negated degree word.
        ("young female, no accent, not too high", ["female", "age 18 to 35", "not very high pitched"]),
        # Negation across an adjective.
        ("a man devoid of natural warmth", [*MAN, "not warmth"]),
        ("a woman without any real enthusiasm", [*WOMAN, "not enthusiasm"]),
        # A new predicate ends a negation.
        ("It has almost no noise and is very close-sounding.", ["not noisy", "very close sounding"]),
        ("a voice that has no rasp and is deep", ["not rasp", "deep"]),
        # Parts of a decade, and the middle of a scale.
        ("in her late teens", ["female", "age 16 to 19"]),
        ("a young adult male, late teens", ["male", "age 16 to 19"]),
        ("mid-range", [MEDIUM_PITCH]),
        ("medium-pitched", [MEDIUM_PITCH]),
        # A sex adjective is the sex only beside an age.
        ("Feminine, mid-30s", ["female", "age 33 to 37"]),
        ("a masculine woman", [*WOMAN, "masculine"]),
    ],
)
def test_parse_reads_description(predictor, prompt, expected_clauses):
    assert read_clauses(predictor, prompt) == sorted(expected_clauses)


@pytest.mark.parametrize("prompt", ["a noir detective", "an emo singer", "a jedi mentor"])
def test_parse_does_not_correct_rare_words(scorer, prompt):
    result = scorer.parse_phrase(prompt)
    assert not result.corrections
    assert not any(clause.negated for clause in result.clauses)


@pytest.mark.parametrize(("noun", "adjective"), EMOTION_ADJECTIVES.items())
def test_parse_reads_emotion_noun_as_its_adjective(scorer, noun, adjective):
    prompt = f"The speaker expresses or conveys {noun}."
    result = scorer.parse_phrase(prompt)
    assert len(result.clauses) == 1
    assert not result.ignored_spans
    assert not result.context_spans
    from_prompt, from_noun, from_adjective = scorer.resolve_phrases([prompt, noun, adjective])
    assert from_prompt.direction == pytest.approx(from_adjective.direction)
    assert from_noun.direction == pytest.approx(from_adjective.direction)


@pytest.mark.parametrize(
    "items",
    [
        ("tired", "young", "Kenyan", "woman"),
        ("elderly woman", "Welsh accent", "raspy"),
        ("a nurse", "calm", "fast pace", "no echo"),
    ],
)
def test_parse_reads_the_same_clauses_in_any_order(predictor, items):
    readings = {tuple(read_clauses(predictor, ", ".join(order))) for order in permutations(items)}
    assert len(readings) == 1


@pytest.mark.parametrize(
    ("prompt", "expected_demands", "expected_context"),
    [
        ("A woman speaking in German with a thick Scottish accent", ["German", "thick Scottish accent"], []),
        ("a warm voice, perfect for adverts", [], ["perfect for adverts"]),
        ("a Kenyan man reads a sad poem", ["Kenyan"], ["sad poem"]),
        ("a calm woman for a French bakery", [], ["French bakery"]),
        ("a man with a soft Geordie lilt", ["soft Geordie lilt"], []),
    ],
)
def test_parse_separates_demands_from_context(scorer, prompt, expected_demands, expected_context):
    result = scorer.parse_phrase(prompt)
    assert get_span_texts(prompt, result.ignored_spans) == expected_demands
    assert get_span_texts(prompt, result.context_spans) == expected_context


def test_explain_reports_event_as_ignored(predictor):
    assert predictor.explain("a woman singing in German").ignored == ["singing", "German"]


@pytest.mark.parametrize("term", ["zorbly", "brand sound", "table", "scottish"])
def test_parse_reads_custom_term(term):
    def look_up_term(text):
        return text if text in (term, "calm") else None

    for prompt, expected_weight in [(f"a calm man, very {term}", 1.5), (f"a {term} woman", 1)]:
        clauses = parse_prompt(prompt, look_up_term, custom_terms={term}).clauses
        assert [clause.weight for clause in clauses if clause.term == term] == [expected_weight]


def test_parse_reads_defined_accent_word(scorer):
    defined_scorer = scorer.copy_with_head(scorer.head, scorer.fingerprint, {})
    defined_scorer.define_word("scottish", {"rough": 1})
    clauses = defined_scorer.parse_phrase("a man with a Scottish accent").clauses
    assert "scottish" in [clause.term for clause in clauses]

"""Accents, languages and trained classes in prompts, scores and captions."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.prompts.support import ACCENTS, LANGUAGES, create_class_predictor
from tests.support import MAN_PATH, WOMAN_PATH
from voicelex import AttributePredictor, VoicelexError
from voicelex.datasets.classes import ACCENT_CLASSES, LANGUAGE_NAMES
from voicelex.heads import classifiers
from voicelex.predictor import get_engine
from voicelex.prompts.query import compile_query
from voicelex.text.parser import origins
from voicelex.voice_module import ScoringModule

BRITISH = "British Isles accent"
AMERICAN = "North American accent"
NON_NATIVE = "Indian or other accent"
FUZZ_WORDS = """not or , . a in from of very southern British English French Korean Scotsman native non accent
accented speaker speaking woman style high newsreader"""
WORDS = ["British accent", "not British", "Glaswegian", "French accent", "speaking Polish", "Korean", "calm"]


@pytest.fixture(scope="module")
def class_predictor():
    return create_class_predictor()


@pytest.fixture(scope="module")
def scorer(class_predictor):
    return get_engine(class_predictor).scorer


@pytest.fixture(scope="module")
def british_woman(class_predictor):
    return class_predictor.describe(WOMAN_PATH, WORDS)


@pytest.fixture(scope="module")
def polish_man(class_predictor):
    return class_predictor.describe(MAN_PATH, WORDS)


@pytest.fixture(scope="module")
def base_description(predictor):
    return predictor.describe(WOMAN_PATH, WORDS)


def read_class_clauses(scorer, prompt):
    query = compile_query(scorer, f"calm, {prompt}")
    return [clause.read_as for clause in query.clauses if clause.kind in scorer.classes.names]


def test_parser_and_heads_use_same_output_names():
    for name in ("ACCENT_OUTPUT", "LANGUAGE_OUTPUT", "OTHER_CLASS"):
        assert getattr(origins, name) == getattr(classifiers, name)


def test_parser_knows_large_model_classes():
    tables = origins.load_origin_tables()
    assert tables.accent_classes == ACCENT_CLASSES
    assert LANGUAGE_NAMES.items() <= tables.language_codes.items()


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("a British woman", [BRITISH]),
        ("Indian accent", ["Indian accent"]),
        ("Indian-accented English", ["Indian accent"]),
        ("American English", [AMERICAN]),
        ("a warm Southern drawl", [AMERICAN]),
        ("a man from southern England", [BRITISH]),
        ("an Englishman", [BRITISH]),
        ("an English gentleman", [BRITISH]),
        ("an English male voice", ["speaking English"]),
        ("accent: Australian", ["Australian accent"]),
        ("South African accent", ["other accent"]),
        ("non-native", [NON_NATIVE]),
        ("a non-native English speaker", [NON_NATIVE]),
        ("a foreign accent", [NON_NATIVE]),
        ("a native speaker", ["North American or British Isles or Australian accent"]),
        ("speaking Polish", ["speaking Polish"]),
        ("in German", ["speaking German"]),
        ("a Polish-speaking man", ["speaking Polish"]),
        ("speaks in clear Mexican Spanish", ["speaking Spanish"]),
        ("Mandarin", ["speaking Chinese"]),
        ("a German woman", ["other accent or speaking German"]),
        ("speaking English with a Scottish accent", ["speaking English", BRITISH]),
        ("speaking Spanish with a Mexican accent", ["speaking Spanish"]),
        # Negation and alternatives.
        ("not British", [f"not {BRITISH}"]),
        ("doesn't have a strong American accent", [f"not {AMERICAN}"]),
        ("no rasp or British accent", [f"not {BRITISH}"]),
        ("not too fast with a British accent", [BRITISH]),
        ("non-English", ["not speaking English"]),
        ("neither British nor American", [f"not British Isles or {AMERICAN}"]),
        ("a British, Irish or Indian accent", ["British Isles or Indian accent"]),
        ("a British accent or an Indian accent", ["British Isles or Indian accent"]),
        ("speaks French or German", ["speaking French or German"]),
        # Topics, other senses and ambiguous names.
        ("for a French bakery", []),
        ("a course about American history", []),
        ("with polish and warmth", []),
        ("tell us a story", []),
        ("an African American man", []),
        ("an Italian-American man", []),
        ('she says "I am British"', []),
        # Trained classes.
        ("not a newsreader", ["not style: newsreader"]),
        ("newsreader or bedtime story", ["style: newsreader or bedtime story"]),
        ("for a bedtime story", []),
        ("high pitch", []),
        ("style: high", ["style: high"]),
    ],
)
def test_parse_reads_class_clauses(scorer, prompt, expected):
    assert read_class_clauses(scorer, prompt) == expected


@pytest.mark.parametrize(
    "prompt", ["a non-native English speaker", "accent: Australian", "a thick Irish brogue"]
)
def test_parse_leaves_no_part_of_accent_ignored(scorer, prompt):
    assert compile_query(scorer, prompt).ignored == ()


@given(st.lists(st.sampled_from(FUZZ_WORDS.split()), min_size=1, max_size=8))
@settings(max_examples=300)
def test_parse_gives_valid_class_clauses_for_any_word_order(scorer, words):
    phrase = " ".join([*words, "calm"] if set(words) <= set(",.") else words)
    result = scorer.parse_phrase(phrase)
    for start, end in [clause.span for clause in result.clauses] + result.ignored_spans:
        assert 0 <= start < end <= len(phrase)
    for clause in result.clauses:
        assert not clause.category or set(clause.category.classes) <= scorer.classes.columns.keys()


def test_every_origin_name_is_parsed_as_accent(scorer):
    for name in origins.load_origin_tables().origins:
        clauses = scorer.parse_phrase(f"a {name.title()} accent").clauses
        assert [clause.kind for clause in clauses if clause.category] == ["accent"], name


def test_description_has_class_distributions(british_woman):
    assert british_woman.accents.keys() == set(ACCENTS)
    assert british_woman.languages.keys() == set(LANGUAGES)
    assert [next(iter(values)) for values in british_woman.classes.values()] == [
        "British Isles",
        "English",
        "bedtime story",
    ]
    assert sum(british_woman.accents.values()) == pytest.approx(1)
    assert british_woman.to_dict()["accents"] == british_woman.accents


def test_class_word_scores_as_its_probability(british_woman, polish_man):
    probability = british_woman.accents["British Isles"]
    assert british_woman.scale["British accent"] == "probability"
    assert british_woman.scores["British accent"] == pytest.approx(probability, abs=1e-3)
    assert british_woman.scores["not British"] == pytest.approx(1 - probability, abs=1e-3)
    assert british_woman.match("British accent").score == pytest.approx(probability, abs=1e-3)
    assert polish_man.scores["speaking Polish"] == pytest.approx(polish_man.languages["Polish"], abs=6e-3)
    assert british_woman.compare(polish_man)["speaking Polish"] < -0.8


def test_alternatives_add_their_probabilities(british_woman):
    expected = british_woman.accents["British Isles"] + british_woman.accents["Indian"]
    assert british_woman.match("a British or Indian accent").score == pytest.approx(expected, abs=1e-3)


def test_accent_is_not_scored_for_other_language(polish_man):
    match = polish_man.match("Indian accent")
    assert polish_man.accents is None
    assert match.clauses[0].verdict == "fails"
    assert "only for English" in repr(match)
    assert "accent" not in polish_man.to_prompt()


def test_finer_term_is_reported_and_unchecked(british_woman):
    assert british_woman.scores["Glaswegian"] == british_woman.scores["British accent"]
    assert "Glaswegian: judged as British Isles" in british_woman.chart()
    assert (british_woman.trust["British accent"], british_woman.trust["Glaswegian"]) == ("good", "unchecked")


def test_accent_of_class_other_has_partial_coverage(british_woman):
    assert british_woman.coverage["French accent"] == 0.5


def test_missing_language_is_unheard(british_woman):
    assert british_woman.basis["Korean"] == "unheard"
    assert "Korean is not one of this model's languages" in british_woman.chart()


def test_speaker_accent_comes_only_from_english_clips(class_predictor, british_woman, man_samples):
    speaker = class_predictor.describe_speaker([WOMAN_PATH, (man_samples[:48_000], 16_000)])
    assert speaker.languages["Polish"] > 0.1
    assert speaker.accents == pytest.approx(british_woman.accents, abs=1e-4)


def test_query_without_classes_reports_them_as_ignored(scorer):
    query = compile_query(scorer, "a calm British woman", with_classes=False)
    assert query.ignored == ("British",)
    assert not query.constraints.is_class_constraint.any()


def test_scoring_module_scores_classes(class_predictor, british_woman, woman_samples):
    table = get_engine(class_predictor).build_vocabulary(WORDS).table
    module = ScoringModule(class_predictor.as_module(), table)
    scores, _, _ = module(torch.from_numpy(woman_samples)[None], torch.tensor([len(woman_samples)]))
    assert scores[0].tolist() == pytest.approx([british_woman.scores[word] for word in WORDS], abs=1e-3)


def test_pickled_scorer_keeps_classes(scorer):
    assert pickle.loads(pickle.dumps(scorer)).classes == scorer.classes


def test_explain_class_has_no_axes(class_predictor):
    explanation = class_predictor.explain("Glaswegian")
    assert explanation.axes == {}
    assert "judged as British Isles" in repr(explanation)


def test_large_model_leaves_classes_of_embedding_unheard(british_woman):
    large_predictor = AttributePredictor.from_pretrained(size="large", device="cpu")
    (description,) = large_predictor.describe_embeddings(british_woman.embedding, ["British accent"])
    assert description.classes == {}
    assert description.basis == {"British accent": "unheard"}


def test_base_model_leaves_classes_unheard(base_description):
    assert (base_description.accents, base_description.languages) == (None, None)
    assert [word for word in WORDS if base_description.basis[word] != "unheard"] == ["calm"]
    assert base_description.chart().count('size="large"') == len(WORDS) - 1


def test_base_model_match_points_to_large_model(base_description):
    assert 'size="large"' in repr(base_description.match("a British woman"))
    with pytest.raises(VoicelexError, match='size="large"'):
        base_description.match("speaking Polish")


@pytest.mark.parametrize("style", ["plain", "parler", "promptttspp"])
def test_caption_states_likely_classes_that_match(british_woman, polish_man, style):
    for description, kinds in [(british_woman, {"accent", "style"}), (polish_man, {"language", "style"})]:
        clauses = description.match(description.to_prompt(style)).clauses
        verdicts = {clause.kind: clause.verdict for clause in clauses if clause.kind in description.classes}
        assert verdicts == dict.fromkeys(kinds, "holds")


def test_caption_omits_unlikely_classes(class_predictor, british_woman):
    space = get_engine(class_predictor).vector_space
    probabilities = np.full(len(space.classes.columns), 0.2)
    caption = space.generate_caption(british_woman.vector, class_probabilities=probabilities)
    assert caption == space.generate_caption(british_woman.vector)


@pytest.mark.parametrize(
    ("known", "expected"),
    [
        ({"accent": "scottish"}, "a Scottish accent"),
        ({"accent": "United States English"}, "an American accent"),
        ({"accent": "Ukraine"}, "a Ukrainian accent"),
        ({"accent": "non-native"}, "a non-native accent"),
        ({"language": "pt-BR"}, "in Portuguese"),
        ({"language": "Mandarin"}, "in Mandarin"),
    ],
)
def test_known_class_replaces_prediction(british_woman, base_description, known, expected):
    for description in (british_woman, base_description):
        caption = description.to_prompt(known=known)
        assert expected in caption
        assert "British" not in caption


def test_known_trained_class_replaces_prediction(british_woman):
    assert "The style is newsreader." in british_woman.to_prompt(known={"style": "Newsreader"})


@pytest.mark.parametrize("known", [{"accent": "Martian"}, {"language": 3}, {"style": "opera"}, {"mood": "x"}])
def test_invalid_known_class_raises(british_woman, known):
    with pytest.raises(VoicelexError, match="known"):
        british_woman.to_prompt(known=known)

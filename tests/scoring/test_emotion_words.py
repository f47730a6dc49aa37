"""The bundled model's words for VoiceNet's emotions, and their fallbacks for earlier models."""

import os
from pathlib import Path

import numpy as np
import pytest

from tests.stored.restore import V1_DIRECTORY, restore_v2_checkpoint
from tests.support import MAN_PATH, WOMAN_PATH
from voicelex import AttributePredictor
from voicelex.datasets.corpora.voicenet import VOICENET_EMOTIONS, get_vote_label, read_voicenet
from voicelex.datasets.sources import HELD_OUT_FOLD, split_source_folds
from voicelex.evaluation.clip_scores import score_speakers
from voicelex.evaluation.metrics import compute_correlations
from voicelex.predictor import get_engine
from voicelex.training.encoding import encode_dataset

ADJECTIVES = list(VOICENET_EMOTIONS.values())
NOUN_PROMPTS = [f"The speaker expresses or conveys {name.replace('_', ' ')}." for name in VOICENET_EMOTIONS]


@pytest.fixture(scope="module")
def released_predictors(tmp_path_factory):
    directories = {
        "0.1.0": V1_DIRECTORY / "shipped",
        "0.2.0": restore_v2_checkpoint("default", tmp_path_factory.mktemp("v2")),
    }
    return {
        version: AttributePredictor.from_pretrained(directory, device="cpu")
        for version, directory in directories.items()
    }


def test_each_emotion_is_measured_against_votes(predictor):
    description = predictor.describe(MAN_PATH, ADJECTIVES)
    assert set(description.measured_against.values()) == {"VoiceNet's votes", "CREMA-D's votes"}


def test_noun_prompt_ranks_voices_as_its_adjective_does(predictor):
    scorer = get_engine(predictor).scorer
    noun_values = scorer.head.reference @ scorer.get_vocabulary(NOUN_PROMPTS).directions.T
    adjective_values = scorer.head.reference @ scorer.get_vocabulary(ADJECTIVES).directions.T
    correlations = compute_correlations(noun_values, adjective_values)
    assert [prompt for prompt, r in zip(NOUN_PROMPTS, correlations, strict=True) if r < 0.95] == []


def test_emotional_numbness_opposes_emotional(predictor):
    scorer = get_engine(predictor).scorer
    directions = scorer.get_vocabulary(["Emotional Numbness", "emotional"]).directions
    assert np.corrcoef(directions @ scorer.head.reference.T)[0, 1] < -0.5


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
def test_emotion_words_resolve_with_earlier_model(released_predictors, version):
    words = [*ADJECTIVES, "pride", "smug", "valence", "confident"]
    description = released_predictors[version].describe(MAN_PATH, words)
    assert set(description.basis.values()) <= {"lexicon", "rated"}


def test_voice_vector_starts_with_axes_of_previous_release(predictor, released_predictors):
    expected = released_predictors["0.2.0"].describe(WOMAN_PATH)
    actual = predictor.describe(WOMAN_PATH)
    assert actual.axes[:72] == expected.axes
    assert np.corrcoef(actual.vector[:72], expected.vector)[0, 1] > 0.95  # the values are refitted


def test_emotion_words_correlate_with_votes_on_held_out_speakers(predictor):
    if not os.environ.get("VOICELEX_SOURCES"):
        pytest.skip("needs VoiceNet: set VOICELEX_SOURCES")
    voicenet = read_voicenet(Path(os.environ["VOICELEX_SOURCES"]))
    engine = get_engine(predictor)
    held_out = voicenet.select_speakers(split_source_folds(voicenet.speakers)[HELD_OUT_FOLD])
    held_out, _ = encode_dataset(engine.pipeline, held_out)
    clip_scores = score_speakers(engine.scorer, held_out.speakers, ADJECTIVES)
    vote_matrix = held_out.pivot_labels([get_vote_label(word) for word in ADJECTIVES])
    votes = vote_matrix.get_clip_means(clip_scores.label_keys)
    correlations = compute_correlations(np.column_stack(list(clip_scores.scores.values())), votes)
    assert np.average(correlations, weights=np.isfinite(votes).sum(axis=0)) > 0.3

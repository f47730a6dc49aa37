"""Editing embeddings by a word, through the names of a decomposer's components."""

import copy

import numpy as np
import pytest

from tests.support import MAN_PATH, WOMAN_PATH
from voicelex import LISEDecomposer, VoicelexError

NAMES = [
    "low-pitched; low: high-pitched",
    "fast; low: slow",
    "no clear name",
    "my favorite",
    "slow; low: fast",
    "zorblish; low: quibbly",
]


@pytest.fixture
def named_decomposer(decomposer):
    named = copy.copy(decomposer)
    named.component_names_ = NAMES
    return named


@pytest.fixture
def interior_embedding(decomposer):
    """An embedding whose weights are all far from zero."""
    return decomposer.inverse_transform(np.full((1, 6), 8.0))


@pytest.mark.parametrize(
    ("changes", "expected_steps"),
    [
        ("deeper", [1, 0, 0, 0, 0, 0]),
        ({"higher": 2}, [-2, 0, 0, 0, 0, 0]),
        ({"quicker": 2**0.5}, [0, 1, 0, 0, -1, 0]),
        ({"My favorite": -1, 2: 3}, [0, 0, 3, -1, 0, 0]),
    ],
)
def test_edit_by_word_moves_related_components(named_decomposer, interior_embedding, changes, expected_steps):
    weights = named_decomposer.transform(named_decomposer.edit(interior_embedding, changes, relative=True))
    assert (weights[0] - 8) / named_decomposer.weight_stds_ == pytest.approx(expected_steps, abs=1e-3)


@pytest.mark.parametrize("word", ["older", "raspy", "calm"])
def test_edit_by_word_with_bundled_decomposer_raises_score(predictor, word):
    descriptions = predictor.describe_batch([MAN_PATH, WOMAN_PATH])
    lise = LISEDecomposer.from_pretrained()
    lowered, raised = (
        predictor.describe_embeddings(lise.edit(descriptions, {word: amount}), [word]) for amount in (-1, 1)
    )
    for low, high in zip(lowered, raised, strict=True):
        assert high.raw[word] > low.raw[word]


@pytest.mark.parametrize(
    ("changes", "message"),
    [("telephone", "no component's name"), ("scottish", "nothing that"), ({"deeper": np.nan}, "finite")],
)
def test_edit_invalid_word_raises(named_decomposer, interior_embedding, changes, message):
    with pytest.raises(VoicelexError, match=message):
        named_decomposer.edit(interior_embedding, changes)


def test_edit_by_word_without_names_raises(decomposer, interior_embedding):
    with pytest.raises(VoicelexError, match="no names"):
        decomposer.edit(interior_embedding, "deeper")

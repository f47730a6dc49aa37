"""Tests of `embed_attributes`."""

import numpy as np
import pytest

from tests.support import TrigramBackend
from voicelex import VoicelexError, embed_attributes


def test_embed_attributes_returns_unit_vectors():
    vectors = embed_attributes(["cute", "calm"], TrigramBackend())
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1)


def test_embed_attributes_appends_default_keyword():
    backend = TrigramBackend()
    embed_attributes(["cute", "calm"], backend)
    assert backend.requested_texts == ["cute speech", "calm speech"]


def test_embed_attributes_without_keyword_embeds_word_only():
    backend = TrigramBackend()
    embed_attributes(["cute"], backend, keyword=None)
    assert backend.requested_texts == ["cute"]


@pytest.mark.parametrize(
    ("backend_output", "expected_message"),
    [
        (np.ones(2), "shape"),
        (np.ones((3, 4)), "shape"),
        (np.full((2, 4), np.nan), "NaN"),
        (np.zeros((2, 4)), "zeros"),
        ([[1], [1, 2]], "array"),
    ],
)
def test_embed_attributes_invalid_backend_output_raises(backend_output, expected_message):
    backend = TrigramBackend()
    backend.embed = lambda texts: backend_output
    with pytest.raises(VoicelexError, match=f"{backend.name}.*{expected_message}"):
        embed_attributes(["a", "b"], backend)

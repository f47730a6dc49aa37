"""Tests of the disk cache of text vectors."""

import pytest

from tests.support import TrigramBackend
from voicelex import AttributePredictor
from voicelex.text.backends import SentenceTransformerBackend
from voicelex.text.cache import CachedTextEmbedder


class FakeHubBackend(SentenceTransformerBackend):
    """A backend with a Hub id that computes trigram vectors, so that it downloads nothing."""

    def __init__(self, embedding_dim):
        super().__init__("org/trigrams")
        self.delegate = TrigramBackend(embedding_dim=embedding_dim)

    def embed(self, texts):
        return self.delegate.embed(texts)


@pytest.fixture
def cached_explanation(tmp_path, monkeypatch):
    """The explanation of an unknown word, whose vector a 32-dimensional model has put in an empty cache."""
    monkeypatch.setenv("VOICELEX_CACHE", str(tmp_path))
    return AttributePredictor.from_pretrained(text_backend=FakeHubBackend(32)).explain("raspissimo")


def test_cache_is_invalidated_when_backend_name_is_reused():
    assert CachedTextEmbedder(TrigramBackend("reused", 8))(["warm"]).shape == (1, 8)
    assert CachedTextEmbedder(TrigramBackend("reused", 16))(["warm"]).shape == (1, 16)


def test_cache_hit_does_not_call_hub_backend(cached_explanation):
    backend = FakeHubBackend(48)
    predictor = AttributePredictor.from_pretrained(text_backend=backend)
    assert predictor.explain("raspissimo") == cached_explanation
    assert backend.delegate.requested_texts == []


@pytest.mark.usefixtures("cached_explanation")
def test_adapter_is_refitted_after_hub_model_changes():
    updated_backend = FakeHubBackend(48)
    predictor = AttributePredictor.from_pretrained(text_backend=updated_backend)
    predictor.explain("raspissimo")  # fits the adapter on the previous model's cached vectors
    actual = predictor.explain("breathissimo")
    expected = AttributePredictor.from_pretrained(text_backend=updated_backend).explain("breathissimo")
    assert actual == expected


def test_embedder_works_with_unusable_cache_directory(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("VOICELEX_CACHE", str(tmp_path / "file"))
    assert CachedTextEmbedder(TrigramBackend())(["warm", "cold"]).shape == (2, 64)

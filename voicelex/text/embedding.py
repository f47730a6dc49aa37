"""Embedding of words as unit vectors, with validation of the backend's output."""

from collections.abc import Iterable, Sequence

import numpy as np

from voicelex.errors import VocabularyError
from voicelex.text.backends import TextBackend, resolve_backend
from voicelex.text.normalization import normalize_phrase, validate_word_list


def embed_attributes(
    words: Iterable[str], backend: TextBackend | str | None = None, keyword: str | None = "speech"
) -> np.ndarray:
    """Embed each word with `keyword` appended: "cute" is embedded as "cute speech".

    Args:
        words: Words or phrases.
        backend: A text backend, or the name of a sentence-transformers model. The default is
            all-mpnet-base-v2.
        keyword: The text to append, or None to embed the words alone.

    Returns:
        A float32 array of shape (words, embedding_dim) whose rows have unit length.
    """
    words = validate_word_list(words, "words")
    for word in words:
        normalize_phrase(word)  # only validates; the backend receives the word as it was given
    texts = [append_keyword(word, keyword) for word in words]
    return compute_unit_vectors(resolve_backend(backend), texts)


def append_keyword(word: str, keyword: str | None) -> str:
    """Strip `word`, and append `keyword` after a space unless it is None or empty."""
    return f"{word.strip()} {keyword}" if keyword else word.strip()


def compute_unit_vectors(backend: TextBackend, texts: Sequence[str]) -> np.ndarray:
    """Embed `texts` as a float32 array of shape (texts, embedding_dim) whose rows have unit length.

    Raises:
        VocabularyError: If the backend does not return one finite, non-zero vector for each text.
    """
    output = backend.embed(list(texts))
    try:
        vectors = np.asarray(output, dtype=np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise VocabularyError(f"backend {backend.name!r} did not return an array ({error}).") from error
    if vectors.ndim != 2 or len(vectors) != len(texts):
        raise VocabularyError(
            f"backend {backend.name!r} returned shape {vectors.shape} for {len(texts)} texts; "
            f"expected ({len(texts)}, embedding_dim)."
        )
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    invalid_rows = np.flatnonzero(~np.isfinite(norms) | (norms == 0))
    if len(invalid_rows):
        raise VocabularyError(
            f"backend {backend.name!r} returned NaN, infinity or all zeros for {texts[invalid_rows[0]]!r}."
        )
    return (vectors / norms).astype(np.float32)

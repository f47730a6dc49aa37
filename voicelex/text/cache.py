"""A SQLite cache of text vectors, so that each text is embedded only once."""

import logging
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from voicelex.checkpoint.format import BUNDLED_WEIGHTS_DIRECTORY, Checkpoint, open_checkpoint
from voicelex.errors import VocabularyError
from voicelex.text.backends import ModelUnavailableError, TextBackend, is_default_backend, is_hub_backend
from voicelex.text.embedding import compute_unit_vectors

logger = logging.getLogger(__name__)

type VectorsByText = dict[str, np.ndarray]

# This text is embedded again to detect that a backend's name now refers to a different model.
_PROBE_TEXT = "a warm, low voice"
_MIN_PROBE_SIMILARITY = 0.999
_DEFAULT_BATCH_SIZE = 512  # for a backend that has no `batch_size` attribute
# Bundled vectors use 6 of their 8 bits, so that they compress by a quarter more in the wheel.
_MAX_QUANTIZED_VALUE = 31
_CREATE_TABLE = "CREATE TABLE IF NOT EXISTS vectors (backend, text, vector, PRIMARY KEY (backend, text))"


def get_cache_directory() -> Path:
    """Return the directory that VOICELEX_CACHE names, or else the platform's user cache directory."""
    import platformdirs

    return Path(os.environ.get("VOICELEX_CACHE") or platformdirs.user_cache_dir("voicelex"))


class CachedTextEmbedder:
    """Embeds texts through the disk cache and, for the default backend, the bundled lexicon vectors.

    The vector of a text is the normalized mean of its unit vectors over `templates`, which are strings
    with `{}` in place of the text.

    Attributes:
        backend: The backend that embeds the texts that are not cached.
        model_generation: A counter that increases when the backend's model is found to have changed.
            Vectors from different generations must not be used together.
    """

    def __init__(self, backend: TextBackend, templates: Sequence[str] = ("{}",)) -> None:
        self.backend = backend
        self.model_generation = 0
        self._templates = templates
        self._cache_key = repr([backend.name, *templates])
        self._is_model_verified = is_default_backend(backend)

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Return a float32 array of shape (texts, embedding_dim) whose rows have unit length."""
        unique_texts = list(dict.fromkeys(texts))
        vectors = self._read_vectors(unique_texts)

        # A Hub id identifies one model, so that model is loaded only for new texts. Other names can be
        # reused for a different model, so they are always verified.
        has_new_texts = len(vectors) < len(unique_texts)
        if not self._is_model_verified and (has_new_texts or not is_hub_backend(self.backend)):
            self._invalidate_if_model_changed()
            vectors = self._read_vectors(unique_texts)
        if has_new_texts and is_default_backend(self.backend):
            vectors |= _load_bundled_vectors(self._cache_key)
        self._validate_dimensions(vectors)

        if missing_texts := [text for text in unique_texts if text not in vectors]:
            cached_vectors = vectors | self._read_vectors([_PROBE_TEXT])
            vectors |= self._embed_and_cache(missing_texts, cached_vectors)
        return np.stack([vectors[text] for text in texts])

    def to_checkpoint(self, texts: Sequence[str]) -> Checkpoint:
        """Return the vectors of `texts` as they are bundled: int8, which changes a cosine by about 0.001."""
        vectors = self(texts)
        scaled_vectors = vectors / np.abs(vectors).max(axis=1, keepdims=True)
        quantized = np.round(_MAX_QUANTIZED_VALUE * scaled_vectors).astype(np.int8)
        config = {"key": self._cache_key, "texts": list(texts)}
        return Checkpoint("text-vectors", config, {"vectors": quantized})

    def _embed_and_cache(self, texts: Sequence[str], cached_vectors: VectorsByText) -> VectorsByText:
        """Embed and cache each batch in turn, so that an interruption or a quota error loses at most one.

        A batch is cached only if its dimension equals that of `cached_vectors`.
        """
        backend_batch_size = getattr(self.backend, "batch_size", None) or _DEFAULT_BATCH_SIZE
        batch_size = max(1, backend_batch_size // len(self._templates))
        vectors: VectorsByText = {}
        for start in range(0, len(texts), batch_size):
            batch = texts[start : start + batch_size]
            try:
                batch_vectors = dict(zip(batch, self._embed_texts(batch), strict=True))
            except ModelUnavailableError as error:
                if not vectors:
                    raise
                raise ModelUnavailableError(
                    f"{error} {len(vectors)} of {len(texts)} texts are cached; a retry resumes from there."
                ) from error
            self._validate_dimensions(cached_vectors | vectors | batch_vectors)
            self._write_vectors(batch_vectors)
            vectors |= batch_vectors
        return vectors

    def _validate_dimensions(self, vectors: VectorsByText) -> None:
        dimensions = {len(vector) for vector in vectors.values()}
        if len(dimensions) > 1:
            raise VocabularyError(
                f"backend {self.backend.name!r} returned embeddings of dimensions {sorted(dimensions)}; "
                "expected one dimension."
            )

    def _embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        sentences = [template.replace("{}", text) for template in self._templates for text in texts]
        sentence_vectors = compute_unit_vectors(self.backend, sentences)
        sums = sentence_vectors.reshape(len(self._templates), len(texts), -1).sum(axis=0)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-9)

    def _invalidate_if_model_changed(self) -> None:
        """Delete this backend's cached vectors unless it reproduces the cached vector of the probe text."""
        cached_probe = self._read_vectors([_PROBE_TEXT]).get(_PROBE_TEXT)
        try:
            probe = self._embed_texts([_PROBE_TEXT])[0]
        except ModelUnavailableError:
            if cached_probe is None:
                raise
            return  # the cached vectors are still consistent with each other
        is_same_model = (
            cached_probe is not None
            and cached_probe.shape == probe.shape
            and cached_probe @ probe >= _MIN_PROBE_SIMILARITY
        )
        if not is_same_model:
            with _open_database() as database:
                database.execute("DELETE FROM vectors WHERE backend = ?", [self._cache_key])
            self._write_vectors({_PROBE_TEXT: probe})
            self.model_generation += 1
        self._is_model_verified = True

    def _read_vectors(self, texts: Sequence[str]) -> VectorsByText:
        vectors = {}
        query = "SELECT vector FROM vectors WHERE backend = ? AND text = ?"
        with _open_database() as database:
            for text in texts:
                if row := database.execute(query, [self._cache_key, text]).fetchone():
                    vectors[text] = np.frombuffer(row[0], dtype="<f4")
        return vectors

    def _write_vectors(self, vectors: VectorsByText) -> None:
        rows = [(self._cache_key, text, vector.astype("<f4").tobytes()) for text, vector in vectors.items()]
        with _open_database() as database:
            database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", rows)


@contextmanager
def _open_database() -> Iterator[sqlite3.Connection]:
    """Open the cache in a transaction. The cache only saves time, so its errors are logged, not raised."""
    path = get_cache_directory() / "text-vectors-1.sqlite"
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        database = sqlite3.connect(path, timeout=30)
        database.execute(_CREATE_TABLE)
    except (OSError, sqlite3.Error) as error:
        logger.warning("text vectors are not cached: %s (%s)", path, error)
        database = sqlite3.connect(":memory:")
        database.execute(_CREATE_TABLE)
    try:
        with closing(database), database:
            yield database
    except sqlite3.Error as error:
        logger.warning("text vectors are not cached: %s (%s)", path, error)


def _load_bundled_vectors(cache_key: str) -> VectorsByText:
    """Return the bundled vectors if they were computed for `cache_key`, and otherwise an empty dict."""
    directory = BUNDLED_WEIGHTS_DIRECTORY / "text"
    if not directory.exists():  # while the bundled weights are being rebuilt
        return {}
    with open_checkpoint(directory, "text-vectors") as checkpoint:
        if checkpoint.config.get("key") != cache_key:
            return {}
        vectors = checkpoint.tensors["vectors"].astype(np.float32)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return dict(zip(checkpoint.config["texts"], vectors, strict=True))

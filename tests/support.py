"""Helper functions and test doubles shared by all tests."""

import os
import subprocess
import sys
import threading
import zlib
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

from voicelex.text.backends import ModelUnavailableError

REPOSITORY_ROOT = Path(__file__).parent.parent
WOMAN_PATH = str(REPOSITORY_ROOT / "examples" / "clips" / "woman.flac")
MAN_PATH = str(REPOSITORY_ROOT / "examples" / "clips" / "man.flac")


def max_score_difference(first, second):
    """Return the largest absolute difference between the scores of two Descriptions."""
    return max(abs(score - second.scores[word]) for word, score in first.scores.items())


def add_roughness(samples, amount, rng):
    """Add jitter and shimmer, which perturb the timing and amplitude of successive pitch periods.

    `amount` ranges from 0 to about 1.
    """
    sample_indices = np.arange(len(samples))
    knots = sample_indices[::100]
    delay = np.interp(sample_indices, knots, rng.standard_normal(len(knots)))
    log_gain = np.interp(sample_indices, knots, rng.standard_normal(len(knots)))
    warped = ndimage.map_coordinates(samples, [sample_indices + 4 * amount * delay], mode="nearest")
    return (warped * np.exp(0.3 * amount * log_gain)).astype(np.float32)


class TrigramBackend:
    """A text backend that counts hashed character trigrams, so it needs no model.

    `requested_texts` records every text passed to `embed`.
    """

    def __init__(self, name="letters", embedding_dim=64):
        self.name = name
        self.embedding_dim = embedding_dim
        self.requested_texts = []

    def embed(self, texts):
        self.requested_texts += texts
        vectors = np.zeros((len(texts), self.embedding_dim))
        for vector, text in zip(vectors, texts, strict=True):
            for start in range(len(text)):
                trigram = text[start : start + 3]
                vector[zlib.crc32(trigram.encode()) % self.embedding_dim] += 1
        return vectors


def require_backend(backend):
    """Return `backend` with its model loaded, or skip the test if the model cannot be downloaded."""
    try:
        backend.embed(["warm"])
    except ModelUnavailableError as error:
        pytest.skip(f"needs a model from the Hub: {error}")
    return backend


def require_speechbrain():
    """Import SpeechBrain, or skip the test if its native libraries do not load."""
    try:
        import speechbrain  # noqa: F401
    except OSError:
        pytest.skip("SpeechBrain needs a torchaudio that matches this torch")
    # SpeechBrain's aliases for renamed modules raise when Hypothesis iterates over sys.modules.
    for name, module in list(sys.modules.items()):
        if type(module).__name__ == "DeprecatedModuleRedirect":
            del sys.modules[name]


def run_python(code, *arguments, **environment):
    """Run `code` in a new interpreter, assert that it succeeds, and return its standard output."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    process = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, check=False
    )
    assert process.returncode == 0, process.stderr[-3_000:]
    return process.stdout


@contextmanager
def serve_http(handler):
    """Serve the request handler class `handler` on a free loopback port, and yield the base URL."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()

"""Fixtures shared by the LISE tests."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from voicelex import LISEDecomposer
from voicelex.lise.listening import Round, design_rounds, write_listening_test


class ListeningFiles(NamedTuple):
    page_path: Path
    key_path: Path
    rounds: list[Round]


@pytest.fixture(scope="session")
def planted_factorization():
    """Six orthonormal components in 40 dimensions, and 2,000 noisy non-negative combinations of them."""
    rng = np.random.default_rng(0)
    components = np.linalg.qr(rng.normal(size=(40, 6)))[0].T
    embeddings = rng.exponential(size=(2_000, 6)) @ components + 0.02 * rng.normal(size=(2_000, 40)) - 3
    return components, embeddings


@pytest.fixture(scope="session")
def planted_components(planted_factorization):
    return planted_factorization[0]


@pytest.fixture(scope="session")
def embeddings(planted_factorization):
    return planted_factorization[1]


@pytest.fixture(scope="session")
def decomposer(embeddings):
    return LISEDecomposer(6).fit(embeddings)


@pytest.fixture(scope="session")
def pitches(speaker_descriptions):
    """Each synthetic speaker's pitch in Hz, of shape (speakers, 1)."""
    return np.array([[description.measures["pitch_hz"]] for description in speaker_descriptions.values()])


@pytest.fixture(scope="session")
def listening_files(speaker_descriptions, pitches, corpus_directory, tmp_path_factory):
    """A listening test with two sessions of two rounds each."""
    rounds = design_rounds({"LISE": np.hstack([pitches] * 2), "PCA": np.hstack([-pitches] * 2)})
    clips = [corpus_directory / name / "0.wav" for name in speaker_descriptions]
    page_path = tmp_path_factory.mktemp("listening") / "test.html"
    return ListeningFiles(page_path, write_listening_test(page_path, rounds, clips, minutes=4), rounds)

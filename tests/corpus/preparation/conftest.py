from functools import partial
from itertools import cycle

import numpy as np
import pytest
import soundfile

from voicelex.corpus import prepare
from voicelex.corpus.preparation.transcription import Transcript, WhisperTranscriber

DEFAULT_TEXT = "This sentence stands in for the words that Whisper would recognize in the clip."


@pytest.fixture(scope="session")
def dialogue_samples(woman_samples, man_samples):
    """The woman, a pause of one second, and the man, at 16 kHz."""
    return np.concatenate([woman_samples, np.zeros(16_000, np.float32), man_samples])


@pytest.fixture
def raw_directory(tmp_path, dialogue_samples):
    """A directory that contains dialogue.wav."""
    directory = tmp_path / "raw"
    directory.mkdir()
    soundfile.write(directory / "dialogue.wav", dialogue_samples, 16_000)
    return directory


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "dataset"


@pytest.fixture
def run_prepare(predictor, raw_directory, output_directory):
    """`prepare` from `raw_directory` to `output_directory`, without transcripts unless they are requested."""
    return partial(
        prepare,
        source=raw_directory,
        output_directory=output_directory,
        predictor=predictor,
        transcripts=False,
    )


class StubWhisper:
    """Gives the clips the values of `texts` in turn, and records their names in `clip_names`."""

    def __init__(self):
        self.texts = cycle([DEFAULT_TEXT])
        self.clip_names = []

    def transcribe_paths(self, paths):
        assert all(path.exists() for path in paths)
        transcripts = {path.stem: Transcript(next(self.texts), "en") for path in paths}
        self.clip_names += transcripts
        return transcripts


@pytest.fixture
def stub_whisper(monkeypatch):
    stub = StubWhisper()
    monkeypatch.setattr(WhisperTranscriber, "from_options", classmethod(lambda cls, *options: cls(*options)))
    monkeypatch.setattr(WhisperTranscriber, "process_chunk", stub.transcribe_paths)
    return stub

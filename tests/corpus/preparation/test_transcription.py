"""Tests of transcription. Those with the smallest Whisper model are skipped if it cannot be downloaded."""

import pytest
import soundfile
import torch

from tests.corpus.preparation.support import read_metadata
from voicelex.corpus.preparation.transcription import (
    WhisperTranscriber,
    choose_language_indices,
    detect_token_loops,
    select_asr_model,
)
from voicelex.errors import CheckpointError, DataError

TINY_MODEL = "openai/whisper-tiny"


@pytest.fixture(scope="module")
def tiny_model():
    try:
        return WhisperTranscriber.from_options(TINY_MODEL, None, "cpu").model
    except CheckpointError as error:
        pytest.skip(f"needs a model from the Hub: {error}")


def test_prepare_transcribes_with_whisper(
    run_prepare, raw_directory, output_directory, man_samples, tiny_model
):
    soundfile.write(raw_directory / "dialogue.wav", man_samples, 16_000)
    run_prepare(transcripts=True, asr_model=tiny_model)
    rows = read_metadata(output_directory)
    assert {row["language"] for row in rows} == {"en"}
    assert "some are warm and slow" in " ".join(row["text"] for row in rows).lower()


def test_transcriber_accepts_language_name(tiny_model):
    assert WhisperTranscriber.from_options(tiny_model, "German", "cpu").language == "de"


def test_transcriber_unknown_language_raises(tiny_model):
    with pytest.raises(DataError, match=r"language.* is 'xx'"):
        WhisperTranscriber.from_options(tiny_model, "xx", "cpu")


@pytest.mark.parametrize(
    ("config", "expected_message"), [('{"model_type": "bert"}', "expected a Whisper"), ("{", "did not load")]
)
def test_prepare_invalid_asr_model_raises(run_prepare, tmp_path, output_directory, config, expected_message):
    (tmp_path / "config.json").write_text(config)
    with pytest.raises(CheckpointError, match=expected_message):
        run_prepare(transcripts=True, asr_model=tmp_path)
    assert not output_directory.exists()


def test_select_asr_model_depends_on_device():
    assert select_asr_model(torch.device("cpu")) == "openai/whisper-small"
    assert select_asr_model(torch.device("cuda:1")) == "openai/whisper-large-v3-turbo"


def test_detect_token_loops_stops_only_periodic_row():
    tokens = torch.stack([torch.arange(100), torch.arange(100) % 7])
    assert detect_token_loops(tokens).tolist() == [False, True]
    assert not detect_token_loops(tokens[:, :30]).any()


def test_choose_language_indices_overrides_only_uncertain_clip():
    probabilities = torch.tensor(
        [[0.98, 0.01, 0.01], [0.95, 0.04, 0.01], [0.3, 0.6, 0.1], [0.02, 0.02, 0.96]]
    )
    assert choose_language_indices(probabilities.log()) == [0, 0, 0, 2]

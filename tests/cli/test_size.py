"""The `--size` option, with the bundled large model and the real backbone."""

import json

import pytest
import soundfile

from tests.encoders.support import require_backbone
from voicelex.audio.constants import SAMPLE_RATE
from voicelex.encoders.backbone_config import WHISPER_SMALL


@pytest.fixture(autouse=True)
def cached_backbone():
    require_backbone(WHISPER_SMALL)


def test_annotate_and_search_use_large_model(cli, man_samples, tmp_path):
    soundfile.write(tmp_path / "clip.wav", man_samples[: 3 * SAMPLE_RATE], SAMPLE_RATE)
    cli("annotate", "clip.wav", "-o", "voices.jsonl", "--size", "large")
    languages = json.loads((tmp_path / "voices.jsonl").read_text())["languages"]
    assert max(languages, key=languages.get) == "English"
    assert "clip.wav" in cli("search", "voices.jsonl", "speaking English", "--size", "large").out


def test_export_writes_large_model_that_loads(cli):
    assert "voicelex-large" in cli("export", "hub", "--size", "large").out
    output = cli("export", "large.onnx", "--onnx", "--model", "hub/voicelex-large", expected_status=1)
    assert "large model cannot be exported" in output.err

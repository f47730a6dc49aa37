"""The steering example verifies Kokoro's voice files against a pinned checksum."""

import hashlib
import importlib

import numpy as np
import pytest

from tests.support import REPOSITORY_ROOT

VOICE_PACK = np.ones((510, 1, 256), "<f4")


@pytest.fixture
def example(monkeypatch, tmp_path):
    """The example's module, with a mock Hub that has one voice, at the pinned revision only."""
    monkeypatch.syspath_prepend(REPOSITORY_ROOT / "examples")
    module = importlib.import_module("kokoro_synthesizer")
    (tmp_path / "voices").mkdir()
    VOICE_PACK.tofile(tmp_path / "voices" / "af_one.bin")
    snapshots = {module.REVISION: tmp_path}
    monkeypatch.setattr(module, "snapshot_download", lambda _, revision, allow_patterns: snapshots[revision])
    return module


def test_load_voices_from_hub_with_wrong_checksum_exits(example):
    with pytest.raises(SystemExit, match="not the 54 pinned ones"):
        example.load_voices()


def test_load_voices_from_hub_with_matching_checksum_succeeds(example, monkeypatch):
    checksum = hashlib.sha256(b"af_one" + VOICE_PACK.tobytes()).hexdigest()
    monkeypatch.setattr(example, "VOICES_SHA256", checksum)
    assert (example.load_voices()["af_one"] == VOICE_PACK).all()


def test_load_voices_from_directory_with_other_voices_warns(example, tmp_path):
    with pytest.warns(UserWarning, match="not the 54 pinned ones"):
        assert list(example.load_voices(tmp_path / "voices")) == ["af_one"]


def test_load_voices_truncated_file_exits(example, tmp_path):
    VOICE_PACK[:100].tofile(tmp_path / "voices" / "af_truncated.bin")
    with pytest.raises(SystemExit, match=r"af_truncated\.bin"):
        example.load_voices(tmp_path / "voices")

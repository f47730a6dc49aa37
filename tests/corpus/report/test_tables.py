"""The excerpts that the report's tables embed."""

import torch

from tests.support import MAN_PATH, WOMAN_PATH
from voicelex.audio.excerpts import create_excerpt_uri
from voicelex.corpus.report.tables import ExcerptStore
from voicelex.corpus.voice_index import Hit


def test_add_voice_excerpts_in_threads_keeps_order_and_skips_missing_file(monkeypatch, caplog):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    paths = [MAN_PATH, "missing.wav", WOMAN_PATH, MAN_PATH]
    store = ExcerptStore()

    assert store.add_voice_excerpts([Hit(0, str(path), None) for path in paths]) == [0, None, 1, 2]
    assert store.uris == [create_excerpt_uri(path) for path in (MAN_PATH, WOMAN_PATH, MAN_PATH)]
    assert "no player for missing.wav" in caplog.text

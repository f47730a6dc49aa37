from pathlib import Path

import pandas as pd
import pytest

from tests.support import MAN_PATH
from voicelex.corpus.in_memory import describe_corpus


def test_describe_corpus_keeps_only_audio_of_longest_clip(predictor, corpus_directory, tmp_path):
    paths = [corpus_directory / "m3" / "0.wav", Path(MAN_PATH), corpus_directory / "m3" / "1.wav"]
    shard = tmp_path / "shard.parquet"
    pd.DataFrame({"audio": [{"bytes": path.read_bytes()} for path in paths], "speaker": "bob"}).to_parquet(
        shard
    )

    corpus = describe_corpus(predictor, shard)
    assert [entry.clip.audio for entry in corpus.entries] == [f"{shard}#{number}" for number in (1, 2, 3)]
    actual = predictor.describe(corpus.example_clips["bob"]).speech_seconds
    assert actual == pytest.approx(predictor.describe(MAN_PATH).speech_seconds)

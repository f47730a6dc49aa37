"""All code blocks of docs/parler-tts.md run, from one `load_dataset` to the one that Parler-TTS calls."""

import re
from pathlib import Path

import datasets

from tests.support import REPOSITORY_ROOT, WOMAN_PATH


def test_parler_page_result_loads_with_audio_and_caption(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Otherwise `load_dataset` reports its use to a download counter, even for local files.
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    audio_bytes = Path(WOMAN_PATH).read_bytes()
    cells = [{"bytes": content, "path": None} for content in (b"corrupt", audio_bytes)]
    source = datasets.Dataset.from_dict({"audio": cells, "text": ["first", "second"]})
    source.cast_column("audio", datasets.Audio()).to_parquet("your/dataset/train.parquet")

    namespace = {}
    page = (REPOSITORY_ROOT / "docs" / "parler-tts.md").read_text("utf-8")
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code, namespace)

    captioned = namespace["captioned"]
    assert isinstance(captioned.features["audio"], datasets.Audio)
    (row,) = captioned.cast_column("audio", datasets.Audio(decode=False))
    assert (row["text"], row["audio"]["bytes"]) == ("second", audio_bytes)
    assert "female speaker" in row["text_description"]

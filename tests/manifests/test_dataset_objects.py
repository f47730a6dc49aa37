"""Tests of `datasets` objects whose audio is at a URL, in a sidecar layout or behind a filter."""

import json
import zipfile
from pathlib import Path

import datasets
import fsspec
import pytest

from tests.manifests.support import write_tar
from tests.support import MAN_PATH
from voicelex import VoicelexError
from voicelex.audio.source import to_clip
from voicelex.manifests.reader import read_corpus
from voicelex.manifests.shards import resolve_audio_reference


def create_dataset(paths, **columns):
    cells = [{"bytes": None, "path": path} for path in paths]
    return datasets.Dataset.from_dict({"audio": cells, **columns}).cast_column("audio", datasets.Audio())


def get_contents(entries):
    return [entry.error_message or to_clip(entry.clip).audio for entry in entries]


def test_zipped_audiofolder_is_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "train.zip", "w") as archive:
        archive.writestr("a.flac", b"first")
        archive.writestr("x/b [1].flac", b"second")
        archive.writestr("metadata.csv", "speech_file_name,speaker\na.flac,ann\nx/b [1].flac,bob\n")
    data_files = str(tmp_path / "train.zip")
    dataset = datasets.load_dataset("audiofolder", data_files=data_files, split="train", streaming=True)
    entries = list(read_corpus(dataset))
    assert get_contents(entries) == [b"first", b"second"]
    assert [entry.speaker for entry in entries] == ["ann", "bob"]


def test_missing_url_affects_only_its_row(tmp_path):
    directory = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").pipe_file(f"{directory}/b.flac", b"audio")
    missing, content = get_contents(
        read_corpus(create_dataset([f"{directory}/a.flac", f"{directory}/b.flac"]))
    )
    assert "cannot read memory://" in missing
    assert content == b"audio"


@pytest.fixture
def opened_urls(monkeypatch):
    """The URLs that reach fsspec, which is replaced so that it opens nothing."""
    urls = []

    def record_url(url):
        urls.append(url)
        raise FileNotFoundError(url)

    monkeypatch.setattr(fsspec, "url_to_fs", record_url)
    return urls


@pytest.mark.parametrize(
    ("url", "allow_remote", "is_opened"),
    [
        ("hf://datasets/x/y/a.wav", False, True),
        ("https://example.invalid/a.wav", False, False),
        ("zip://a.wav::https://example.invalid/a.zip", False, False),
        ("https://example.invalid/a.wav", True, True),
        ("reference://a.wav", True, False),
        ("filecache::memory://a.wav", True, False),
    ],
)
def test_url_is_opened_only_if_protocol_is_allowed(opened_urls, url, allow_remote, is_opened):
    dataset = create_dataset([url])
    list(read_corpus(dataset, allow_remote=allow_remote))
    assert opened_urls == ([url] if is_opened else [])


def test_times_beside_path_only_audio_require_option():
    dataset = create_dataset([MAN_PATH], start=[1.0], end=[3.0])
    with pytest.raises(VoicelexError, match="time_unit="):
        list(read_corpus(dataset))
    assert [entry.clip.duration for entry in read_corpus(dataset, time_unit="seconds")] == [2]
    assert [entry.clip.duration for entry in read_corpus(dataset, ignore_columns=["start", "end"])] == [None]


def test_webdataset_speaker_is_read_from_json_column(tmp_path):
    sidecar = json.dumps({"speaker": "EN_S1", "wav": "stale/a.mp3", "duration": 3}).encode()
    path = write_tar(tmp_path / "a.tar", {"a.json": sidecar, "a.mp3": b"audio"})
    dataset = datasets.load_dataset("webdataset", data_files=str(path), split="train", streaming=True)
    (entry,) = read_corpus(dataset)
    assert (entry.speaker, get_contents([entry])) == ("EN_S1", [b"audio"])


def test_filtered_stream_passes_on_undecodable_clip():
    contents = [b"not audio", b"omitted", Path(MAN_PATH).read_bytes()]
    columns = {
        "audio": [{"bytes": content, "path": None} for content in contents],
        "keep": [True, False, True],
    }
    dataset = datasets.Dataset.from_dict(columns).cast_column("audio", datasets.Audio())
    stream = dataset.to_iterable_dataset().filter(lambda row: row["keep"]).take(2)
    assert get_contents(read_corpus(stream)) == contents[::2]


def test_two_embedded_columns_require_option(tmp_path):
    columns = {f"{name}_audio": [{"bytes": name.encode(), "path": None}] for name in ("ref", "generated")}
    datasets.Dataset.from_dict(columns).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(VoicelexError, match="--audio-column"):
        list(read_corpus(tmp_path / "a.parquet"))
    (entry,) = read_corpus(tmp_path / "a.parquet", audio_column="generated_audio")
    assert entry.clip.audio["bytes"] == resolve_audio_reference(entry.clip.name)["bytes"] == b"generated"

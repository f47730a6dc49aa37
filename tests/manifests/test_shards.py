"""Tests of corpora with embedded audio: Parquet shards, tar files and `datasets` objects."""

import json
from pathlib import Path

import datasets
import pytest

from tests.manifests.support import write_tar
from tests.support import MAN_PATH, WOMAN_PATH
from voicelex import VoicelexError
from voicelex.corpus import annotate, search
from voicelex.corpus.annotation.formats import read_rows
from voicelex.manifests.reader import read_corpus

ENCODED_CLIPS = [Path(MAN_PATH).read_bytes(), b"not audio", Path(WOMAN_PATH).read_bytes()]
SPEAKER_IDS = [7, 8, 9]


@pytest.fixture(scope="module")
def dataset():
    columns = {
        "audio": [{"bytes": clip, "path": "stale.flac"} for clip in ENCODED_CLIPS],
        "path": ["/missing/stale.flac"] * 3,
        "speaker_id": SPEAKER_IDS,
        "start": [100.0, 200.0, 300.0],  # offsets in the recording that the clips were cut from
    }
    return datasets.Dataset.from_dict(columns).cast_column("audio", datasets.Audio())


def create_parquet_source(dataset, directory):
    for shard_index, rows in enumerate([[0], [1, 2]]):
        dataset.select(rows).to_parquet(directory / f"train-{shard_index}.parquet", batch_size=1)
    return str(directory / "train-*.parquet")


def create_tar_source(dataset, directory):
    content_by_name = {}
    for speaker_id, clip in zip(SPEAKER_IDS, ENCODED_CLIPS, strict=True):
        content_by_name[f"../{speaker_id}.json"] = json.dumps({"speaker": speaker_id}).encode()
        content_by_name[f"../{speaker_id}.flac"] = clip
    return write_tar(directory / "a.tar", content_by_name)


def create_streaming_source(dataset, directory):
    pattern = create_parquet_source(dataset, directory)
    return datasets.load_dataset("parquet", data_files=pattern, split="train", streaming=True)


def get_in_memory_source(dataset, directory):
    return dataset


@pytest.mark.parametrize(
    "create_source", [create_parquet_source, create_tar_source, create_streaming_source, get_in_memory_source]
)
@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_annotate_embedded_audio_matches_files(predictor, dataset, tmp_path, create_source, suffix):
    source = create_source(dataset, tmp_path)
    summary = annotate(source, tmp_path / f"out{suffix}", ["deep"], predictor=predictor)
    man_row, corrupt_row, woman_row = read_rows(summary.output)
    for row, path in ((man_row, MAN_PATH), (woman_row, WOMAN_PATH)):
        assert row["scores"] == pytest.approx(predictor.describe(path, ["deep"]).scores, abs=2e-4)
    assert "corrupt or not audio" in corrupt_row["error"]
    assert summary.speakers == 3
    assert woman_row["speaker"] == "9"
    assert summary.output.stat().st_size < 30_000  # the audio is not copied
    assert annotate(source, summary.output, ["deep"], predictor=predictor).resumed == 2


@pytest.mark.parametrize("create_source", [create_parquet_source, create_tar_source])
def test_search_hit_resolves_audio_in_shard(predictor, dataset, tmp_path, create_source):
    summary = annotate(create_source(dataset, tmp_path), tmp_path / "out.csv", predictor=predictor, jobs=1)
    (hit,) = search(summary.output, "a woman", top=1, predictor=predictor)
    assert predictor.describe(hit.clip).scores == predictor.describe(WOMAN_PATH).scores


def test_annotate_dataset_dict_raises(predictor, dataset, tmp_path):
    with pytest.raises(VoicelexError, match="Give one"):
        annotate(datasets.DatasetDict(train=dataset), tmp_path / "out.csv", predictor=predictor)


def test_annotate_shard_directory_error_mentions_glob(predictor, dataset, tmp_path):
    create_parquet_source(dataset, tmp_path)
    with pytest.raises(VoicelexError, match="give a glob"):
        annotate(tmp_path, tmp_path / "out.csv", predictor=predictor)


def test_annotate_unsupported_source_raises(predictor, tmp_path):
    with pytest.raises(VoicelexError, match="expected a path"):
        annotate(7, tmp_path / "out.csv", predictor=predictor)


def test_annotate_resume_with_different_dataset_raises(predictor, dataset, tmp_path):
    annotate(dataset.select([0]), tmp_path / "out.jsonl", predictor=predictor)
    with pytest.raises(VoicelexError, match="not in this input"):
        annotate(dataset.select([2]), tmp_path / "out.jsonl", predictor=predictor)


@pytest.mark.parametrize("create_source", [get_in_memory_source, create_parquet_source])
def test_read_corpus_decodes_class_labels(dataset, tmp_path, create_source):
    dataset = dataset.add_column("age", [1, 0, -1])
    dataset = dataset.cast_column("age", datasets.ClassLabel(names=["teens", "forties"]))
    entries = read_corpus(create_source(dataset, tmp_path))
    assert [entry.columns["age"] for entry in entries] == ["forties", "teens", None]


@pytest.mark.parametrize("create_source", [get_in_memory_source, create_parquet_source])
def test_read_corpus_omits_binary_columns(dataset, tmp_path, create_source):
    dataset = dataset.add_column("references", [[{"bytes": ENCODED_CLIPS[0]}]] * 3)
    columns = [entry.columns for entry in read_corpus(create_source(dataset, tmp_path))]
    assert len(repr(columns)) < 500


def test_tar_undecodable_text_affects_only_its_row(tmp_path):
    path = write_tar(
        tmp_path / "a.tar", {"good.flac": b"{}", "bad.flac": b"\xff\xff", "bad.txt": b"\xff\xff"}
    )
    rows = [(entry.columns["audio"], entry.error_message) for entry in read_corpus(path)]
    assert rows == [("good.flac", None), ("bad.flac", "bad.txt is not UTF-8 text")]


def test_tar_interleaved_rows_raise(tmp_path):
    path = write_tar(tmp_path / "a.tar", dict.fromkeys(["a.flac", "b.flac", "a.json", "b.json"], b"{}"))
    with pytest.raises(VoicelexError, match="not adjacent"):
        list(read_corpus(path))

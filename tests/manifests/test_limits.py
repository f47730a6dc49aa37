"""Tests of corrupt and oversized manifests."""

import gzip
import json
import tarfile

import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.manifests.support import read_manifest_text, write_tar
from voicelex import VoicelexError
from voicelex.manifests.limits import MAX_AUDIO_BYTES, MAX_TEXT_LENGTH, MIB, compute_parquet_batch_size
from voicelex.manifests.reader import read_corpus


def write_parquet(path, cells):
    parquet.write_table(pa.table({"audio": ["a.wav"] * len(cells), "text": cells}), path, compression="zstd")
    return path


def test_long_transcript_is_read(tmp_path):
    (entry,) = read_manifest_text(tmp_path, f"audio,text\na.wav,{'x' * 200_000}")
    assert len(entry.columns["text"]) == 200_000


@pytest.mark.parametrize("file_name", ["m.csv.gz", "m.jsonl.gz"])
def test_oversized_line_raises(tmp_path, file_name):
    (tmp_path / file_name).write_bytes(gzip.compress(b"x" * (MAX_TEXT_LENGTH + 1), compresslevel=1))
    with pytest.raises(VoicelexError, match="limit of 16 MiB"):
        list(read_corpus(tmp_path / file_name))


def test_corrupt_gzip_raises(tmp_path):
    content = gzip.compress(b"audio\n" + b"a.wav\n" * 100)
    (tmp_path / "m.csv.gz").write_bytes(content[:10] + b"\xff" * 8 + content[18:])
    with pytest.raises(VoicelexError, match="cannot read"):
        list(read_corpus(tmp_path / "m.csv.gz"))


@pytest.mark.parametrize("depth", [101, 2_000, 200_000])
def test_deeply_nested_cell_raises(tmp_path, depth):
    with pytest.raises(VoicelexError, match=r"m\.jsonl:1: .*100 levels"):
        read_manifest_text(tmp_path, f'{{"audio": "a.wav", "x": {"[" * depth}{"]" * depth}}}', "m.jsonl")


def test_deeply_nested_sidecar_gives_error_entry(tmp_path):
    sidecar = f'{{"x": {"[" * 2_000}{"]" * 2_000}}}'.encode()
    (entry,) = read_corpus(write_tar(tmp_path / "a.tar", {"a.wav": b"x", "a.json": sidecar}))
    assert "a.json is not a JSON object" in entry.error_message


@pytest.mark.parametrize(("name", "size"), [("a.wav", MAX_AUDIO_BYTES + 1), ("a.json", MAX_TEXT_LENGTH + 1)])
def test_oversized_tar_member_raises_before_it_is_read(tmp_path, name, size):
    header = tarfile.TarInfo(name)
    header.size = size
    (tmp_path / "a.tar").write_bytes(header.tobuf())
    with pytest.raises(VoicelexError, match="exceeds the limit"):
        list(read_corpus(tmp_path / "a.tar"))


@pytest.mark.parametrize(("row_count", "message"), [(1, "expands to 16 MiB"), (4, "exceeds the limit")])
def test_oversized_parquet_text_raises(tmp_path, row_count, message):
    cells = ["x" * (MAX_TEXT_LENGTH + 1)] + [""] * (row_count - 1)
    with pytest.raises(VoicelexError, match=message):
        list(read_corpus(write_parquet(tmp_path / "m.parquet", cells)))


def test_oversized_parquet_list_raises(tmp_path):
    element_count = 3_000_000
    cells = pa.ListArray.from_arrays([0, element_count], pa.repeat(pa.scalar(0, pa.int8()), element_count))
    with pytest.raises(VoicelexError, match="expands to"):
        list(read_corpus(write_parquet(tmp_path / "m.parquet", cells)))


@pytest.mark.parametrize(("cell_length", "expected"), [(100, range(64, 65)), (8 * MIB, range(1, 8))])
def test_parquet_batch_size_accounts_for_repeated_cell(tmp_path, cell_length, expected):
    cells = pa.DictionaryArray.from_arrays([0] * 100, ["x" * cell_length])
    path = write_parquet(tmp_path / "m.parquet", cells)
    assert compute_parquet_batch_size(path, parquet.read_metadata(path), 0) in expected


def test_json_list_may_exceed_line_limit(tmp_path):
    rows = [{"audio": "a.wav", "text": "x" * MIB}] * 17
    assert len(read_manifest_text(tmp_path, json.dumps(rows), "m.json")) == 17


def test_parquet_list_of_repeated_string_raises(tmp_path):
    strings = pa.DictionaryArray.from_arrays([0] * 1_000, ["x" * 100_000])
    path = write_parquet(tmp_path / "m.parquet", pa.ListArray.from_arrays([0, 1_000], strings))
    with pytest.raises(VoicelexError, match="expands to 95 MiB"):
        list(read_corpus(path))


@pytest.mark.parametrize(
    ("cell", "cell_type"),
    [
        ([f"word{index}" for index in range(5_000)], None),
        ([{"start": 1.0, "word": "a", "phones": ["a", None]}] * 3, None),
        ([("a", "x"), ("b", "y")], pa.map_(pa.string(), pa.string())),
    ],
    ids=["list", "structs", "map"],
)
def test_parquet_nested_strings_are_read(tmp_path, cell, cell_type):
    entries = read_corpus(write_parquet(tmp_path / "m.parquet", pa.array([cell, None], cell_type)))
    assert [entry.columns["text"] for entry in entries] == [cell, None]

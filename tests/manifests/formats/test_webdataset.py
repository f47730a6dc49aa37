"""Tests of how the members of a tar file form rows."""

import json
import tarfile

import pytest

from tests.manifests.support import write_tar
from voicelex import VoicelexError
from voicelex.manifests.reader import read_corpus

FOURTH_HEADER_OFFSET = 3 * 2 * tarfile.BLOCKSIZE  # each member has one header block and one data block


@pytest.mark.parametrize("mode", ["w", "w:gz"])
@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("a.1.wav a.2.json a.2.wav", {"a.1.wav": None, "a.2.wav": "a.2.json"}),
        ("a.1.wav a.2.json", {"a.1.wav": None}),
        ("a.1.flac a.1.json a.2.flac", {"a.1.flac": "a.1.json", "a.2.flac": None}),
        ("0.clean.wav 0.noisy.wav 0.json", {"0.clean.wav": "0.json", "0.noisy.wav": "0.json"}),
        ("0.json 0.a.wav 0.b.json 0.b.wav", {"0.a.wav": "0.json", "0.b.wav": "0.b.json"}),
        ("0.audio.flac 0.meta.json 1.json 2.wav", {"0.audio.flac": "0.meta.json", "2.wav": None}),
    ],
)
def test_tar_sidecar_belongs_to_its_own_audio(tmp_path, mode, names, expected):
    content_by_name = {name: json.dumps({"speaker": name}).encode() for name in names.split()}
    entries = list(read_corpus(write_tar(tmp_path / "a.tar", content_by_name, mode)))
    assert {entry.columns["audio"]: entry.speaker for entry in entries} == expected
    assert [entry.clip.audio["bytes"] for entry in entries] == [content_by_name[name] for name in expected]


@pytest.mark.parametrize(
    "damage",
    [
        lambda head, tail: head + b"\xff" * 100 + tail[100:],
        lambda head, tail: head + bytes(tarfile.BLOCKSIZE) + tail[tarfile.BLOCKSIZE :],
        lambda head, tail: head,
        lambda head, tail: head + tail[:100],
        lambda head, tail: head + tail[: tarfile.BLOCKSIZE + 2],
        lambda head, tail: 2 * (head + tail),
    ],
    ids=["bad header", "zeroed header", "cut before header", "cut in header", "cut in data", "concatenated"],
)
def test_damaged_tar_raises(tmp_path, damage):
    path = write_tar(tmp_path / "a.tar", {f"{index}.wav": b"audio" for index in range(6)})
    content = path.read_bytes()
    path.write_bytes(damage(content[:FOURTH_HEADER_OFFSET], content[FOURTH_HEADER_OFFSET:]))
    with pytest.raises(VoicelexError, match="as a tar file"):
        list(read_corpus(path))


def test_tar_link_gives_error_entry(tmp_path):
    link = tarfile.TarInfo("a.wav")
    link.type = tarfile.SYMTYPE
    link.linkname = "b.wav"
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(link)
    (entry,) = read_corpus(tmp_path / "a.tar")
    assert "a.wav is a link" in entry.error_message

"""Tests of how `read_corpus` assigns speakers to clips."""

import os

import pytest

from tests.manifests.support import create_empty_files
from voicelex import VoicelexError
from voicelex.manifests.reader import read_corpus


def read_speakers(source, **options):
    return [entry.speaker for entry in read_corpus(source, **options)]


def test_directory_search_skips_hidden_files_and_link_cycles(tmp_path):
    relative_paths = [
        "ann/a.WAV",
        "ann/._a.wav",
        "ann/notes.txt",
        "dev-clean/19/198/19-198-0001.flac",
        "train/bob/b.wav",
        "wavs/c.wav",
        "z.mp3",
    ]
    create_empty_files(tmp_path, relative_paths)
    (tmp_path / "ann" / "loop").symlink_to(tmp_path)
    (tmp_path / "itself").symlink_to("itself")
    assert read_speakers(tmp_path) == ["ann", "19", "bob", None, None]


@pytest.mark.parametrize(
    "speaker_by_path",
    [
        {"WAVE/SPEAKER0001/000010011.WAV": "SPEAKER0001", "WAVE/SPEAKER0002/000020011.WAV": "SPEAKER0002"},
        {"dev/aac/id00012/21Uxsk56VDQ/00001.m4a": "id00012"},
        {"TEST/DR1/FAKS0/SA1.WAV": "FAKS0", "TRAIN/DR1/FCJF0/SA1.WAV": "FCJF0"},
        {"EN-B000000/EN_B00000_S00003_W000001.mp3": "EN_B00000_S00003"},
        {"Ann/a.wav": "Ann", "Dev/a.wav": "Dev", "Val/a.wav": "Val"},
        {"dev/a.wav": None, "train/a.wav": None},
        {"french/ann/a.wav": None},
        {"2023/ann/2023-01-05.wav": None, "en/clips/a.mp3": None},
    ],
)
def test_speaker_inference_requires_unambiguous_layout(tmp_path, speaker_by_path):
    create_empty_files(tmp_path, speaker_by_path)
    assert read_speakers(tmp_path) == list(speaker_by_path.values())


@pytest.mark.parametrize("level", [None, 1, -1])
def test_speaker_from_undecodable_directory_is_escaped(tmp_path, level):
    root = tmp_path / os.fsdecode(b"caf\xe9")
    create_empty_files(root, [os.fsdecode(b"ren\xe9/a.wav")])
    (speaker,) = read_speakers(root, speaker=level)
    assert speaker.isascii()
    assert speaker.startswith("ren\\")


@pytest.mark.parametrize(
    ("pattern", "level", "expected"),
    [
        ("", 1, "french"),
        ("", 2, "ann"),
        ("", -1, "ann"),
        ("", 3, None),
        ("**", -1, "ann"),
        ("*/*/*.wav", -1, "ann"),
    ],
)
def test_speaker_option_selects_directory_level(tmp_path, pattern, level, expected):
    create_empty_files(tmp_path, ["french/ann/a.wav"])
    assert read_speakers(tmp_path / pattern, speaker=level) == [expected]


@pytest.fixture
def manifest_path(tmp_path):
    path = tmp_path / "m.csv"
    path.write_text("audio,Speaker Name,Voice Actor\na.wav,ann,bob\n")
    return path


@pytest.mark.parametrize(("column", "expected"), [(None, "ann"), ("voice actor", "bob")])
def test_speaker_option_selects_column(manifest_path, column, expected):
    assert read_speakers(manifest_path, speaker=column) == [expected]


def test_speaker_option_unknown_column_raises(manifest_path):
    with pytest.raises(VoicelexError, match="no column 'who'"):
        read_speakers(manifest_path, speaker="who")

"""Tests of pipe-separated lists."""

import pytest

from tests.manifests.support import create_empty_files, read_manifest_text
from voicelex import VoicelexError

TEXTS = ['"Open the file', "and then, the path", 'close it."']
SPEAKERS = ["ann", "bob", "ann"]


def format_lines(template):
    rows = enumerate(zip(SPEAKERS, TEXTS, strict=True))
    return "".join(template.format(id=index, speaker=speaker, text=text) for index, (speaker, text) in rows)


@pytest.mark.parametrize(
    ("header", "template", "speakers"),
    [
        ("audio_file|text\n", "wavs/{id}.wav|{text}\n", [None] * 3),
        ("audio_file|text|speaker_name\n", "wavs/{id}.wav|{text}|{speaker}\n", SPEAKERS),
        ("", "{id}|{text}\n", [None] * 3),
        ("", "{id}|{text}|{text} one\n", [None] * 3),
        ("", "{id}|{speaker}|{text}\n", SPEAKERS),
        ("", "wavs/{id}.wav|{speaker}|EN|{text}\n", SPEAKERS),
        ("", "{id}.wav|{text}|{id}\n", ["0", "1", "2"]),
    ],
    ids=["F5-TTS", "XTTS", "Piper", "LJSpeech", "Piper with speakers", "GPT-SoVITS", "StyleTTS 2"],
)
def test_layout_gives_every_row_with_its_speaker(tmp_path, header, template, speakers):
    relative_paths = [f"wavs/{index}.wav" for index in range(3)]
    create_empty_files(tmp_path, relative_paths)
    entries = read_manifest_text(tmp_path, header + format_lines(template), "train.list")
    assert [entry.clip.audio for entry in entries] == [str(tmp_path / path) for path in relative_paths]
    assert [entry.columns["text"] for entry in entries] == TEXTS
    assert [entry.speaker for entry in entries] == speakers


def test_ambiguous_layout_requires_header_option(tmp_path):
    text = format_lines("{id}|{text}|{speaker}\n")
    with pytest.raises(VoicelexError, match="--header"):
        read_manifest_text(tmp_path, text)
    entries = read_manifest_text(tmp_path, text, header=["id", "text", "speaker"])
    assert [entry.speaker for entry in entries] == SPEAKERS


def test_line_without_speaker_gives_error_entry(tmp_path):
    *_, entry = read_manifest_text(tmp_path, format_lines("{id}|{speaker}|{text}\n") + "3|Hello")
    assert entry.speaker is None
    assert "expected id|speaker|text" in entry.error_message


def test_quoted_cell_may_contain_delimiter(tmp_path):
    (entry,) = read_manifest_text(tmp_path, 'audio|text|speaker\na.wav|"a|""b"""|ann')
    assert (entry.columns["text"], entry.speaker) == ('a|"b"', "ann")


@pytest.mark.parametrize(
    "text",
    [
        "sep=|\na|ann|Hi.\n||\nb|bob|Bye.",
        "a|ann|Hi.|\nb|bob|Bye.|",
        '"a"|"ann"|"Hi."\n"b"|"bob"|"Bye."',
        "id|text|speaker\na|Hi.|ann\nb|Bye.|bob",
        "My list||\naudio_file|speaker|text\na.wav|ann|Hi.\nb.wav|bob|Bye.",
    ],
)
def test_spreadsheet_export_gives_same_rows(tmp_path, text):
    entries = read_manifest_text(tmp_path, text)
    assert [(entry.clip.audio, entry.speaker, entry.columns["text"]) for entry in entries] == [
        (str(tmp_path / "a.wav"), "ann", "Hi."),
        (str(tmp_path / "b.wav"), "bob", "Bye."),
    ]

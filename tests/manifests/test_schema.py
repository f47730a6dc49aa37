"""Tests of how a table's audio column, base directory, times and channel are resolved."""

import logging
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.manifests.support import create_empty_files, read_manifest_text, write_json_lines
from tests.support import MAN_PATH
from voicelex import VoicelexError
from voicelex.manifests.reader import read_corpus
from voicelex.manifests.table_sample import MAX_SAMPLE_ROWS


def get_file_names(entries):
    return [Path(entry.clip.audio).name for entry in entries]


def test_schema_is_logged_once(tmp_path, caplog):
    (tmp_path / "m.csv").write_text("Path,spk,start_ms,end_ms\na.wav,ann,0,900\n")
    corpus = read_corpus(tmp_path / "m.csv")
    with caplog.at_level(logging.INFO, "voicelex"):
        assert list(corpus) == list(corpus)
    assert caplog.messages == [
        f"Reading {tmp_path / 'm.csv'}: audio from 'Path'; paths relative to the manifest; start from "
        "'start_ms' in milliseconds; end from 'end_ms' in milliseconds; speaker from 'spk'."
    ]


@pytest.mark.parametrize(
    "text",
    [
        "file_name,audio\nother.wav,a.wav",
        "ref_audio,audio\nother.wav,a.wav",
        "ref_audio,path\nother.wav,a.wav",
        "audio,wav_path\nutterance-1,a.wav",
        "filename,path\na.wav,clips/a.wav",
        "speech_file_name,image_file_name\na.wav,a.png",
        "speech_file_name\na.wav",
        "My audio\n\nid,Target Audio\n1,a.wav",
    ],
)
def test_audio_column_is_inferred(tmp_path, text):
    assert get_file_names(read_manifest_text(tmp_path, text)) == ["a.wav"]


@pytest.mark.parametrize(
    "text",
    [
        "ref_audio,generated_audio\na.wav,b.wav",
        "ref_audio,generated_audio\na.wav,",
        "audio,generated\na.wav,b.wav",
        "path,wav_path\nreal/a.wav,fake/a.wav",
        "reference,hypothesis\na.wav,b.wav",
    ],
)
def test_ambiguous_audio_column_error_mentions_option(tmp_path, text):
    with pytest.raises(VoicelexError, match="--audio-column"):
        read_manifest_text(tmp_path, text)


def test_audio_column_option_selects_column(tmp_path):
    entries = read_manifest_text(tmp_path, "reference,Hypothesis\na.wav,b.wav", audio_column="hypothesis")
    assert get_file_names(entries) == ["b.wav"]


@pytest.mark.parametrize("other_column", ["file_name", "ref_audio"])
def test_null_audio_gives_error_entry(tmp_path, other_column):
    rows = [{"audio": "a.wav", other_column: "x.wav"}, {"audio": None, other_column: "y.wav"}]
    valid_entry, null_entry = read_corpus(write_json_lines(tmp_path / "m.jsonl", rows))
    assert get_file_names([valid_entry]) == ["a.wav"]
    assert "m.jsonl:2: the row names no audio file" in null_entry.error_message


@pytest.mark.parametrize("generated_files", [["generated/wavs/1.wav"], ["generated/wavs/.keep"]])
def test_missing_file_is_not_replaced_from_working_directory(tmp_path, monkeypatch, generated_files):
    create_empty_files(tmp_path, ["wavs/1.wav", "wavs/2.wav", *generated_files])
    monkeypatch.chdir(tmp_path)
    entries = read_manifest_text(tmp_path / "generated", "audio\nwavs/1.wav\nwavs/2.wav")
    assert entries[1].clip.audio == str(tmp_path / "generated/wavs/2.wav")


def test_paths_may_be_relative_to_working_directory(tmp_path, monkeypatch):
    create_empty_files(tmp_path, ["wavs/1.wav", "lists/.keep"])
    monkeypatch.chdir(tmp_path)
    entries = read_manifest_text(tmp_path / "lists", "audio\nwavs/0.wav\nwavs\\1.wav")
    assert [entry.clip.audio for entry in entries] == ["wavs/0.wav", "wavs/1.wav"]


def test_audio_root_option_overrides_manifest_directory(tmp_path):
    create_empty_files(tmp_path, ["a.wav", "other/a.wav"])
    (entry,) = read_manifest_text(tmp_path, "audio\na.wav", audio_root=tmp_path / "other")
    assert entry.clip.audio == str(tmp_path / "other/a.wav")


def test_tilde_expands_only_before_separator(tmp_path):
    entries = read_manifest_text(tmp_path, "audio\n~a.wav\n~/a.wav")
    assert [entry.clip.audio for entry in entries] == [str(tmp_path / "~a.wav"), str(Path.home() / "a.wav")]


def test_url_in_manifest_file_gives_error_entry(tmp_path):
    (entry,) = read_manifest_text(tmp_path, "audio\nmemory://a.wav")
    assert "never fetched" in entry.error_message


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("Start (mins),End (mins)", "1,2"),
        ("Start (mm:ss),End (mm:ss)", "1:00,2:00"),
        ("start_msecs,duration_msecs", "60000,60000"),
        ("startmillis,durationmillis", "60000,60000"),
        ("start_\N{MICRO SIGN}s,end_\N{MICRO SIGN}s", "6e7,12e7"),
        ("start,end,duration", "60000,120000,60"),
        ("start,end,duration", "960000,1920000,60"),
        ("start,end,duration", "60,120,3600.5e3"),
        ("start,end,duration_ms", "60,120,60000"),
        ("turn_start,turn_duration", "60,60"),
        ("start,duration,stop_reason,min_duration", "60,60,eos,1"),
    ],
)
def test_time_unit_is_inferred(tmp_path, header, cells):
    (entry,) = read_manifest_text(tmp_path, f"audio,{header}\n{MAN_PATH},{cells}")
    assert (entry.clip.start, entry.clip.duration) == pytest.approx((60, 60))


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("start_ticks,end_ticks", "1,2"),
        ("Start (10 ms),End (10 ms)", "1,2"),
        ("start,duration_frames", "1,2"),
        ("start,duration_cs", "1,2"),
        ("start_ms,end", "1,2"),
        ("start,end,duration", "6000,12000,60"),
        ("start,end,duration", "1,2,60"),
    ],
)
def test_ambiguous_time_unit_error_mentions_option(tmp_path, header, cells):
    with pytest.raises(VoicelexError, match="--time-unit"):
        read_manifest_text(tmp_path, f"audio,{header}\n{MAN_PATH},{cells}")


@pytest.mark.parametrize(
    ("header", "cells", "unit"),
    [
        ("start,end", "1000,3000", "milliseconds"),
        ("start_sample,end_sample", "16000,48000", "samples"),
        ("start_ms,end", "1000,3", "seconds"),
    ],
)
def test_time_unit_option_applies_to_columns_without_unit(tmp_path, header, cells, unit):
    (entry,) = read_manifest_text(tmp_path, f"audio,{header}\n{MAN_PATH},{cells}", time_unit=unit)
    assert (entry.clip.start, entry.clip.duration) == (1, 2)


def test_ignore_columns_option_keeps_column_as_data(tmp_path):
    (entry,) = read_manifest_text(tmp_path, "audio,start,begin,end\na.wav,1,2,3", ignore_columns=["Start"])
    assert (entry.clip.start, entry.columns["start"]) == (2, "1")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (",3", "start is empty"),
        (",", "start is empty"),
        ("1,", "duration is empty"),
        ("1,0", "lasts 0 s"),
        ("-1,2", "starts at -1 s"),
        ("1e308,1", "starts at 1e+308 s"),
        ("1,1e308", "lasts 1e+308 s"),
        ("9" * 400 + ":00,1", "expected a number"),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_time_gives_error_entry(tmp_path, cells, message):
    valid_entry, entry = read_manifest_text(tmp_path, f"audio,start,duration\na.wav,1,2\na.wav,{cells}")
    assert valid_entry.error_message is None
    assert message in entry.error_message


def test_columns_first_filled_after_sample_are_resolved(tmp_path):
    rows = [{"audio": "a.wav"}] * MAX_SAMPLE_ROWS + [{"audio": "a.wav", "start": 1, "end": 3, "spk": "ann"}]
    *_, whole_entry, segment_entry = read_corpus(write_json_lines(tmp_path / "m.jsonl", rows))
    assert (whole_entry.clip.duration, whole_entry.error_message) == (None, None)
    assert (segment_entry.clip.duration, segment_entry.speaker) == (2, "ann")


def test_empty_speaker_is_not_taken_from_another_column(tmp_path):
    entries = read_manifest_text(tmp_path, "audio,speaker,speaker_id\na.wav,ann,1\nb.wav,,2")
    assert [entry.speaker for entry in entries] == ["ann", None]


def read_channels(directory, cells, **options):
    soundfile.write(directory / "call.wav", np.zeros((1_600, 2)), 16_000)
    lines = ["audio,channel", *(f"call.wav,{cell}" for cell in cells)]
    entries = read_manifest_text(directory, "\n".join(lines), **options)
    return ["error" if entry.error_message else entry.clip.channel for entry in entries]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["A", "B"], [0, 1]),
        (["right", "Left", ""], [1, 0, None]),
        (["1", "1"], [1, 1]),
        (["A", "B", "agent"], [0, 1, "error"]),
        (["BBC", "CNN", "7"], [None, None, None]),
    ],
)
def test_channel_column_selects_channel(tmp_path, cells, expected):
    assert read_channels(tmp_path, cells) == expected


def test_channels_from_one_require_option(tmp_path):
    cells = ["1"] * MAX_SAMPLE_ROWS + ["2"]
    with pytest.raises(VoicelexError, match="--first-channel"):
        read_channels(tmp_path, cells)
    assert read_channels(tmp_path, cells, first_channel=1)[-2:] == [0, 1]


def test_annotation_file_is_read_by_its_own_columns(tmp_path):
    text = "audio,start,duration,speaker,Audio,Speaker,end,voicelex\na.wav,,7,'-AbC,x.wav,x,3,2/x\n"
    whole_entry, segment_entry = read_manifest_text(tmp_path, text + "b.wav,1,2,ann,y.wav,y,9,2/x")
    assert get_file_names([whole_entry, segment_entry]) == ["a.wav", "b.wav"]
    assert (whole_entry.clip.duration, whole_entry.speaker) == (None, "-AbC")
    assert (segment_entry.clip.start, segment_entry.clip.duration) == (1, 2)


def test_long_list_cell_is_copied(tmp_path):
    tokens = list(range(5_000))
    (entry,) = read_corpus(write_json_lines(tmp_path / "m.jsonl", [{"audio": "a.wav", "tokens": tokens}]))
    assert entry.columns["tokens"] == tokens


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_unit": "frames"}, "time_unit is 'frames'"),
        ({"audio_root": "missing"}, "not a directory"),
        ({"ignore_columns": "start"}, "expected a list"),
        ({"ignore_columns": ["start"]}, "no column 'start'"),
        ({"audio_column": "wave"}, "no column 'wave'"),
    ],
)
def test_invalid_option_raises(tmp_path, options, message):
    with pytest.raises(VoicelexError, match=message):
        read_manifest_text(tmp_path, "audio\na.wav", **options)


def test_unknown_keyword_raises(tmp_path):
    with pytest.raises(TypeError, match="audio_colum"):
        read_corpus(tmp_path, audio_colum="a")


def test_directory_search_counts_other_files(tmp_path):
    create_empty_files(tmp_path, ["a.m4v", "a.txt", "x/b.TXT", "x/b.xyz", ".hidden"])
    corpus = read_corpus(tmp_path)
    assert get_file_names(corpus) == get_file_names(corpus) == ["a.m4v"]
    assert corpus.skipped_file_counts == {".txt": 2, ".xyz": 1}


def test_tab_separated_header_may_end_with_audio_column(tmp_path):
    (entry,) = read_manifest_text(tmp_path, "client_id\tpath\nann\ta.wav", "m.tsv")
    assert (get_file_names([entry]), entry.speaker) == (["a.wav"], "ann")


@pytest.mark.parametrize(("start", "expected"), [("1,5", 1.625), ("1", None)])
def test_comma_is_decimal_only_if_another_time_shows_it(tmp_path, start, expected):
    (entry,) = read_manifest_text(tmp_path, f"audio;start;end\na.wav;{start};3,125")
    assert entry.clip.duration == expected
    assert bool(entry.error_message) == (expected is None)

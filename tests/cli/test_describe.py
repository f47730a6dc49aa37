"""Tests of `voicelex describe`."""

import json
import os
import shutil

import numpy as np
import pytest
import soundfile

from tests.support import MAN_PATH, WOMAN_PATH


@pytest.fixture
def conversation_path(tmp_path, woman_samples, man_samples):
    """The relative path, which contains a space, of a recording of a woman and then a man."""
    soundfile.write(tmp_path / "a talk.wav", np.concatenate([woman_samples, man_samples]), 16_000)
    return "a talk.wav"


def test_describe_continues_after_missing_file(cli):
    files = [MAN_PATH, "missing.wav", WOMAN_PATH]
    output = cli("describe", *files, "--json", "--vocab", "deep, not nasal", expected_status=1)
    records = [json.loads(line) for line in output.out.splitlines()]
    assert [record["audio"] for record in records] == [MAN_PATH, WOMAN_PATH]
    assert all(set(record["scores"]) == {"deep", "not nasal"} for record in records)
    assert output.err == "voicelex: missing.wav: no such file.\n"


def test_describe_empty_vocab_fails(cli):
    assert "empty" in cli("describe", MAN_PATH, "--vocab", "", expected_status=1).err


def test_describe_all_charts_every_rated_word(cli):
    assert cli("describe", MAN_PATH, "--all").out.count("trust: ") == 44


def test_describe_details_adds_reliability(cli):
    assert "against" not in cli("describe", MAN_PATH, "--vocab", "calm").out
    assert "basis: rated; reliability: r 0." in cli("describe", MAN_PATH, "--vocab", "calm", "--details").out


def test_describe_reads_vocab_file_exported_by_spreadsheet(cli, tmp_path):
    (tmp_path / "words.txt").write_text('\ufeff# comment\r\nwarm;;\r\n\r\n"deep, calm"\r\n', "utf-8")
    record = json.loads(cli("describe", MAN_PATH, "--vocab-file", "words.txt", "--json").out)
    assert set(record["scores"]) == {"warm", "deep, calm"}


@pytest.mark.parametrize("flag", ["--all", "--json", "--speakers", "--rttm"])
def test_describe_escapes_non_utf8_file_name(cli, flag):
    path = os.fsdecode(b"caf\xe9.flac")
    shutil.copy(MAN_PATH, path)
    assert "caf\\udce9" in cli("describe", path, flag).out


def test_describe_speakers_detects_speaker_count(cli, conversation_path):
    assert "speaker 2 of 2" in cli("describe", conversation_path, "--speakers").out


def test_describe_speakers_uses_given_count(cli, conversation_path):
    assert json.loads(cli("describe", conversation_path, "--speakers", 1, "--json").out)["talker"] == 1


def test_describe_speakers_count_out_of_range_fails(cli, conversation_path):
    assert "1 to 20" in cli("describe", conversation_path, "--speakers", 0, expected_status=1).err


def test_describe_rttm_prints_speaker_turns(cli, conversation_path):
    lines = cli("describe", conversation_path, "--rttm").out.splitlines()
    first_fields = lines[0].split()
    last_fields = lines[-1].split()
    assert first_fields[:3] == ["SPEAKER", "a_talk", "1"]
    assert first_fields[7] == "talker_1"
    assert last_fields[7] == "talker_2"
    assert len(last_fields) == 10

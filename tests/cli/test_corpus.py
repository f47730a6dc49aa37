"""Tests of `voicelex annotate` and `voicelex search`."""

import json
import os

import numpy as np
import pytest
import soundfile

from voicelex.cli.main import main


@pytest.fixture(scope="module")
def annotations_path(tmp_path_factory, corpus_directory):
    path = tmp_path_factory.mktemp("annotations") / "annotations.csv"
    assert main(["annotate", str(corpus_directory), "-o", str(path), "--vocab", "calm"]) == 0
    return path


def test_annotate_prints_summary(cli, corpus_directory):
    summary = cli("annotate", corpus_directory, "-o", "annotations.csv", "--vocab", "calm").out
    assert "32 clips, 0 with errors" in summary


def test_annotate_escapes_non_utf8_output_name(cli, corpus_directory):
    output_path = os.fsdecode(b"caf\xe9.jsonl")
    assert "caf\\udce9" in cli("annotate", corpus_directory / "f0", "-o", output_path).out


def test_search_query_finds_matching_sex(cli, annotations_path):
    top_row = cli("search", annotations_path, "a deep man", "--top", 1).out.splitlines()[1]
    _, speaker, *_ = top_row.split()
    assert speaker.startswith("m")


def test_search_like_finds_same_speaker(cli, annotations_path, corpus_directory):
    output = cli("search", annotations_path, "--like", corpus_directory / "f2/1.wav", "--top", 1, "--json")
    assert json.loads(output.out)["speaker"] == "f2"


def test_search_report_writes_page_and_prints_only_hits(cli, annotations_path, tmp_path):
    output = cli("search", annotations_path, "husky", "--report", "report.html", "--top", 1, "--json")
    assert json.loads(output.out)["audio"]
    assert "“husky”" in (tmp_path / "report.html").read_text("utf-8")


def test_search_logs_coverage(cli, annotations_path, caplog):
    cli("search", annotations_path, "a deep, Scottish voice")
    assert "coverage 50%" in caplog.text


def test_search_like_warns_about_multiple_speakers(cli, annotations_path, caplog, woman_samples, man_samples):
    soundfile.write("both.wav", np.concatenate([woman_samples, man_samples]), 16_000)
    cli("search", annotations_path, "--like", "both.wav")
    assert "both.wav seems to hold several speakers" in caplog.text

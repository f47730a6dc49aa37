"""Tests of `voicelex match`."""

import json

import pytest

from tests.support import MAN_PATH, WOMAN_PATH


@pytest.fixture
def prompt_table(tmp_path):
    """A table of four rows: a match, a mismatch, an unsupported prompt and a missing file."""
    rows = [
        (MAN_PATH, "A man, for an ad"),
        (WOMAN_PATH, "A man"),
        (WOMAN_PATH, "Welsh"),
        ("missing.wav", "deep"),
    ]
    path = tmp_path / "prompts.csv"
    path.write_text("audio,Prompt\n" + "".join(f'{audio},"{prompt}"\n' for audio, prompt in rows))
    return path


def test_match_clip_prints_verdict(cli):
    assert "holds" in cli("match", MAN_PATH, "a man with a Welsh accent").out


def test_match_clip_json_lists_ignored_text(cli):
    record = json.loads(cli("match", MAN_PATH, "a man with a Welsh accent", "--json").out)
    assert record["ignored"] == ["Welsh accent"]


def test_match_clip_without_prompt_fails(cli):
    assert "give a prompt" in cli("match", MAN_PATH, expected_status=1).err


def test_match_table_prints_summary(cli, prompt_table):
    summary = cli("match", prompt_table, expected_status=1).out
    assert summary.startswith("2 clips, mean match 0.5")
    sex_row = next(line for line in summary.splitlines() if line.startswith("sex"))
    assert sex_row.split() == ["sex", "2", "0.50", "50%", "50%"]
    assert "ad (1)" in summary


def test_match_table_reports_failed_rows(cli, prompt_table):
    errors = cli("match", prompt_table, expected_status=1).err
    assert "says nothing" in errors
    assert "missing.wav" in errors


def test_match_table_json_has_record_per_row(cli, prompt_table):
    lines = cli("match", prompt_table, "--json", expected_status=1).out.splitlines()
    assert ["score" in json.loads(line) for line in lines] == [True, True, False, False]


def test_match_table_without_prompt_column_fails(cli, tmp_path):
    (tmp_path / "audio_only.csv").write_text(f"audio\n{MAN_PATH}\n")
    assert "has no prompts" in cli("match", "audio_only.csv", expected_status=1).err


@pytest.mark.parametrize(
    ("arguments", "expected"), [([], ["a man", ""]), (["--prompt-column", "prompt"], ["deep", "calm"])]
)
def test_match_table_reads_prompts_from_one_column(cli, tmp_path, arguments, expected):
    (tmp_path / "t.csv").write_text(f"audio,description,prompt\n{MAN_PATH},a man,deep\n{MAN_PATH},,calm\n")
    output = cli("match", "t.csv", "--json", *arguments, expected_status=expected.count("")).out
    records = [json.loads(line) for line in output.splitlines()]
    assert [record["prompt"] for record in records] == expected
    assert ["error" in record for record in records] == [not prompt for prompt in expected]


def test_match_table_prints_mean_coverage(cli, tmp_path):
    (tmp_path / "t.csv").write_text(f"audio,prompt\n{MAN_PATH},a man\n{MAN_PATH},a man with a Welsh accent\n")
    assert "mean coverage 75%" in cli("match", "t.csv").out

import shutil

import pytest

from tests.corpus.support import write_manifest
from tests.support import MAN_PATH, WOMAN_PATH
from voicelex import VoicelexError
from voicelex.corpus import annotate
from voicelex.corpus.annotation.formats import read_rows


def test_annotate_per_speaker_without_speaker_names_raises(predictor, tmp_path):
    shutil.copy(MAN_PATH, tmp_path)
    with pytest.raises(VoicelexError, match="--speaker"):
        annotate(tmp_path, tmp_path / "out.csv", predictor=predictor, per_speaker=True)


def test_annotate_captions_use_declared_sex_and_age(predictor, tmp_path):
    estimated_caption = predictor.describe(WOMAN_PATH).to_prompt("parler")
    expected_prefixes = {
        "female_feminine,seventies": "An older female speaker",
        "male_masculine,fourties": "A middle-aged male speaker",
        "other,": estimated_caption,
        "F,9": "A little girl",
        ",unknown": estimated_caption,
    }
    manifest = tmp_path / "in.csv"
    lines = [f"{WOMAN_PATH},{cells}" for cells in expected_prefixes]
    manifest.write_text("\n".join(["audio,Gender,age", *lines]))
    output = annotate(manifest, tmp_path / "out.jsonl", predictor=predictor, style="parler").output
    for row, prefix in zip(read_rows(output), expected_prefixes.values(), strict=True):
        assert row["caption"].startswith(prefix)


def test_annotate_segment_far_past_end_of_file_is_error(predictor, tmp_path):
    manifest = tmp_path / "in.csv"
    manifest.write_text(f"audio,start,end\n{WOMAN_PATH},0,60\n{WOMAN_PATH},1,8.9\n")
    output = annotate(manifest, tmp_path / "out.jsonl", predictor=predictor).output
    overlong_row, within_tolerance_row = read_rows(output)
    assert "should run to 60 s, but ends at" in overlong_row["error"]
    assert "error" not in within_tolerance_row


def test_annotate_summary_ignores_field_names_nested_in_user_columns(predictor, tmp_path):
    row = {"audio": MAN_PATH, "labels": {"several_speakers": True, "error": "none"}}
    manifest = write_manifest(tmp_path / "in.jsonl", [row])
    summary = annotate(manifest, tmp_path / "out.jsonl", predictor=predictor)
    assert summary.several_speakers == 0
    assert summary.errors == 0


def test_annotate_summary_counts_multi_speaker_rows(predictor, multi_speaker_directory, tmp_path):
    summary = annotate(multi_speaker_directory, tmp_path / "out.jsonl", predictor=predictor)
    assert summary.several_speakers == 1


def test_annotate_summary_counts_other_files_and_escapes_names(predictor, tmp_path):
    shutil.copy(MAN_PATH, tmp_path)
    for name in ("a.txt", "b.txt"):
        (tmp_path / name).touch()
    text = str(annotate(tmp_path, tmp_path / "\x1b[2J.jsonl", predictor=predictor))
    assert "2 other files skipped (.txt 2)" in text
    assert r"\x1b[2J.jsonl" in text

"""A rerun recomputes changed and failed rows, reuses the others, and never destroys an existing file."""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.corpus.support import read_vectors, write_mixed_manifest
from tests.support import MAN_PATH, WOMAN_PATH
from voicelex import VoicelexError
from voicelex.corpus import annotate
from voicelex.corpus.annotation.formats import OUTPUT_SUFFIXES, read_rows
from voicelex.corpus.annotation.summary import AnnotationSummary
from voicelex.engine import InferenceEngine
from voicelex.predictor import get_engine


class Rerun(NamedTuple):
    summary: AnnotationSummary
    rows_before: dict[str, dict]
    rows_after: dict[str, dict]


class FinishedRun(NamedTuple):
    manifest: Path
    output: Path


def create_corpus(directory):
    """Write five valid clips, a corrupt one and their manifest, and return the manifest's path."""
    for name in "abcde":
        shutil.copy(WOMAN_PATH, directory / f"{name}.flac")
    (directory / "corrupt.flac").write_bytes(b"no")
    return write_csv_manifest(directory)


def write_csv_manifest(directory, **changed_lines):
    """Write one line per clip. `changed_lines` replaces or adds lines by name, and None removes one."""
    lines = {name: f"{name}.flac,{name},hello,0" for name in ("a", "b", "c", "d", "e", "corrupt")}
    lines.update(changed_lines)
    manifest = directory / "in.csv"
    manifest.write_text("\n".join(["audio,speaker,text,start", *filter(None, lines.values())]))
    return manifest


def read_rows_by_speaker(annotations):
    return {row["speaker"]: row for row in read_rows(annotations)}


@pytest.fixture(scope="module", params=OUTPUT_SUFFIXES)
def rerun(request, predictor, tmp_path_factory):
    """A second run after two files were replaced, and manifest rows were edited, removed and added."""
    if request.param == ".parquet":
        pytest.importorskip("pyarrow", reason="Parquet output requires pyarrow")
    directory = tmp_path_factory.mktemp("rerun")
    output = directory / f"out{request.param}"
    annotate(create_corpus(directory), output, ["deep"], predictor=predictor)
    rows_before = read_rows_by_speaker(output)

    for name in ("a", "corrupt"):
        shutil.copy(MAN_PATH, directory / f"{name}.flac")
    manifest = write_csv_manifest(
        directory, b="b.flac,bob,goodbye,0", c="c.flac,c,hello,4", d=None, new="e.flac,new,hi,0"
    )
    summary = annotate(manifest, output, ["deep"], predictor=predictor)
    return Rerun(summary, rows_before, read_rows_by_speaker(output))


@pytest.fixture
def finished_run(predictor, tmp_path):
    manifest = create_corpus(tmp_path)
    return FinishedRun(manifest, annotate(manifest, tmp_path / "out.jsonl", predictor=predictor).output)


@pytest.fixture(scope="module", params=[".jsonl", ".csv"])
def single_word_run(request, predictor, tmp_path_factory):
    directory = tmp_path_factory.mktemp("single-word")
    manifest = write_mixed_manifest(directory)
    output = annotate(manifest, directory / f"out{request.param}", ["deep"], predictor=predictor).output
    return FinishedRun(manifest, output)


def test_rerun_summary_counts_reused_rows(rerun):
    assert (rerun.summary.clips, rerun.summary.errors, rerun.summary.resumed) == (6, 0, 1)


@pytest.mark.parametrize("speaker", ["a", "corrupt"])
def test_rerun_recomputes_replaced_file(rerun, speaker):
    assert rerun.rows_after[speaker]["scores"]["deep"] > rerun.rows_before["a"]["scores"]["deep"] + 0.2


def test_rerun_follows_manifest_edits(rerun):
    assert list(rerun.rows_after) == ["a", "bob", "c", "e", "corrupt", "new"]
    assert rerun.rows_after["bob"]["text"] == "goodbye"


def test_rerun_recomputes_changed_segment(rerun):
    assert rerun.rows_after["c"]["speech_seconds"] < rerun.rows_before["c"]["speech_seconds"] - 3


def test_rerun_preserves_unchanged_row(rerun):
    expected = rerun.rows_before["e"]
    assert {name: rerun.rows_after["e"][name] for name in expected} == expected


def test_rerun_deletes_journals_and_archives_removed_segment_and_clip(rerun):
    (archive,) = rerun.summary.output.parent.glob("out.*.*")
    assert archive.suffix == ".removed"
    assert [json.loads(line)["speaker"] for line in archive.read_text().splitlines()] == ["c", "d"]


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
def test_rerun_per_speaker_recomputes_only_changed_speakers(predictor, tmp_path, suffix):
    manifest = create_corpus(tmp_path)
    output = tmp_path / f"out{suffix}"
    annotate(manifest, output, ["deep"], predictor=predictor, per_speaker=True)
    rows_before = list(read_rows(output))
    shutil.copy(MAN_PATH, tmp_path / "b.flac")

    summary = annotate(manifest, output, ["deep"], predictor=predictor, per_speaker=True)
    assert summary.resumed == 4
    is_unchanged = [before == after for before, after in zip(rows_before, read_rows(output), strict=True)]
    assert is_unchanged == [True, False, True, True, True, True]


@pytest.mark.parametrize("truncation", ["empty", "mid_file", "before_last_newline"])
def test_rerun_completes_truncated_output(
    predictor, corpus_directory, corpus_annotations, tmp_path, truncation
):
    content = corpus_annotations.read_bytes()
    byte_counts = {
        "empty": 0,
        "mid_file": int(0.37 * len(content)),
        "before_last_newline": len(content) - 1,
    }
    output = tmp_path / "out.jsonl"
    output.write_bytes(content[: byte_counts[truncation]])
    annotate(corpus_directory, output, predictor=predictor)
    assert read_vectors(output) == pytest.approx(read_vectors(corpus_annotations), abs=1e-4)


def test_rerun_after_crash_reuses_preserved_output(predictor, finished_run, monkeypatch):
    def raise_error(engine, clips):
        raise RuntimeError("simulated crash")

    expected_content = finished_run.output.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(InferenceEngine, "encode", raise_error)
        with pytest.raises(RuntimeError, match="simulated crash"):
            annotate(finished_run.manifest, finished_run.output, predictor=predictor)
    assert finished_run.output.read_bytes() == expected_content
    assert annotate(finished_run.manifest, finished_run.output, predictor=predictor).resumed == 5


def test_rerun_on_small_subset_raises(predictor, finished_run, tmp_path):
    expected_content = finished_run.output.read_bytes()
    with pytest.raises(VoicelexError, match="most of its clips are not in this input"):
        annotate(tmp_path / "a.flac", finished_run.output, predictor=predictor)
    assert finished_run.output.read_bytes() == expected_content


def test_rerun_summary_reports_lost_clip(predictor, finished_run, tmp_path):
    (tmp_path / "a.flac").unlink()
    summary = annotate(finished_run.manifest, finished_run.output, predictor=predictor)
    assert "1 fewer clips" in str(summary)


def test_rerun_with_most_files_missing_raises(predictor, finished_run, tmp_path):
    expected_content = finished_run.output.read_bytes()
    for name in "abcde":
        (tmp_path / f"{name}.flac").unlink()
    with pytest.raises(VoicelexError, match="describes 5 clips, but only 0 can be read now"):
        annotate(finished_run.manifest, finished_run.output, predictor=predictor)
    assert finished_run.output.read_bytes() == expected_content


@pytest.mark.parametrize(
    "settings",
    [{"vocab": ["low"]}, {"vocab": ["deep"], "reference": "male"}, {"vocab": ["deep"], "per_speaker": True}],
    ids=["vocab", "reference", "per_speaker"],
)
def test_rerun_with_other_settings_raises(predictor, single_word_run, settings):
    expected_content = single_word_run.output.read_bytes()
    with pytest.raises(VoicelexError, match="exists and was made with other settings"):
        annotate(single_word_run.manifest, single_word_run.output, predictor=predictor, **settings)
    assert single_word_run.output.read_bytes() == expected_content


def test_rerun_does_not_mix_ranks_with_probabilities(predictor, tmp_path, monkeypatch):
    """Version 2 scored every word as a rank, so its settings hash had no signature of the probabilities."""
    output = tmp_path / "out.jsonl"
    table_class = type(get_engine(predictor).build_vocabulary(["female"]).table)
    with monkeypatch.context() as patch:
        patch.setattr(table_class, "signature", None)
        annotate(MAN_PATH, output, ["female"], predictor=predictor)
    with pytest.raises(VoicelexError, match=r"other settings.*scale"):
        annotate(MAN_PATH, output, ["female"], predictor=predictor)


def test_rerun_on_other_corpus_raises(predictor, corpus_directory, single_word_run):
    expected_content = single_word_run.output.read_bytes()
    with pytest.raises(VoicelexError, match="exists"):
        annotate(corpus_directory, single_word_run.output, ["deep"], predictor=predictor)
    assert single_word_run.output.read_bytes() == expected_content


def test_annotate_does_not_overwrite_input(predictor, tmp_path):
    manifest = write_mixed_manifest(tmp_path)
    expected_content = manifest.read_bytes()
    with pytest.raises(VoicelexError, match="is the input"):
        annotate(manifest, manifest, predictor=predictor)
    assert manifest.read_bytes() == expected_content


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
@pytest.mark.parametrize(
    "content",
    [
        '{"audio": "important.wav"}',
        "plain text",
        '{"audio": "a.wav", "note": None}\n{"audio": "b.wav", "note": None}\n',
        '{"audio": "a.wav", "note": None}',
        '{"aud',
    ],
)
def test_annotate_does_not_overwrite_user_file(predictor, tmp_path, suffix, content):
    user_file = tmp_path / f"user{suffix}"
    user_file.write_text(content)
    with pytest.raises(VoicelexError, match="exists and is not an annotation file"):
        annotate(write_mixed_manifest(tmp_path), user_file, predictor=predictor)
    assert user_file.read_text() == content

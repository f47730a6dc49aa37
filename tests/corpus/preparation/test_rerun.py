"""Tests of resuming and updating a dataset, and of the files that a run must not change."""

import shutil
from contextlib import suppress
from itertools import count, cycle
from pathlib import Path

import pytest
import soundfile

from tests.corpus.preparation.support import list_clip_files, read_metadata, read_rejected, snapshot_files
from tests.support import MAN_PATH, WOMAN_PATH
from voicelex.corpus.preparation.directory import DatasetDirectory
from voicelex.errors import DataError


def assert_manifest_lists_all_clips(directory):
    assert sorted(row["file_name"] for row in read_metadata(directory)) == list_clip_files(directory)


def test_rerun_repeats_no_work(run_prepare, output_directory, stub_whisper):
    first_summary = run_prepare(transcripts=True)
    rows = read_metadata(output_directory)
    assert run_prepare(transcripts=True).resumed == 1
    assert read_metadata(output_directory) == rows
    assert len(stub_whisper.clip_names) == first_summary.clips


def test_rerun_with_other_filter_reuses_transcripts(run_prepare, output_directory, stub_whisper):
    clip_count = run_prepare(transcripts=True).clips
    assert 0 < run_prepare(transcripts=True, keep="a man").clips < clip_count
    assert_manifest_lists_all_clips(output_directory)
    assert run_prepare(transcripts=True).clips == len(stub_whisper.clip_names) == clip_count


def test_rerun_with_other_format_replaces_manifest(run_prepare, output_directory):
    run_prepare()
    assert run_prepare(format="nemo").resumed == 1
    assert {path.name for path in output_directory.glob("[!.]*")} == {"manifest.json", "rejected.csv", "wavs"}


def test_rerun_with_more_files_keeps_speaker_names(run_prepare, raw_directory, output_directory):
    run_prepare()
    rows = read_metadata(output_directory)
    shutil.copy(MAN_PATH, raw_directory / "a.flac")
    assert run_prepare().resumed == 1
    updated_rows = read_metadata(output_directory)
    assert updated_rows[-len(rows) :] == rows
    assert updated_rows[0]["speaker"] == rows[-1]["speaker"] == "speaker_2"


def test_rerun_cuts_changed_recording_again(run_prepare, raw_directory, output_directory, man_samples):
    run_prepare()
    soundfile.write(raw_directory / "dialogue.wav", man_samples, 16_000)
    summary = run_prepare()
    assert (summary.resumed, summary.speakers) == (0, 1)
    assert_manifest_lists_all_clips(output_directory)


def test_rerun_restores_clip_that_a_transcript_had_rejected(run_prepare, output_directory, stub_whisper):
    stub_whisper.texts = cycle(["again and " * 8])
    assert run_prepare(transcripts=True).clips == 0
    assert "looping transcript" in {row["reason"] for row in read_rejected(output_directory)}
    assert run_prepare(transcripts=True).resumed == 1
    assert run_prepare().clips > 0
    assert_manifest_lists_all_clips(output_directory)


def test_rerun_archives_clips_of_missing_recording(run_prepare, raw_directory, output_directory):
    shutil.copy(MAN_PATH, raw_directory)
    clip_count = run_prepare().clips
    (raw_directory / "man.flac").unlink()
    summary = run_prepare()
    assert (
        summary.removed == len(list((output_directory / ".removed").iterdir())) == clip_count - summary.clips
    )
    assert summary.removed > 0


def test_rerun_with_other_corpus_raises(run_prepare, output_directory):
    run_prepare()
    files = snapshot_files(output_directory)
    with pytest.raises(DataError, match="lacks 1 of them"):
        run_prepare(source=WOMAN_PATH)
    assert snapshot_files(output_directory) == files


def test_rerun_after_manifest_edit_raises(run_prepare, output_directory):
    run_prepare()
    manifest = output_directory / "metadata.jsonl"
    manifest.write_text(manifest.read_text().replace("speaker_1", "Ann"))
    with pytest.raises(DataError, match=r"metadata\.jsonl was edited"):
        run_prepare(format="nemo")
    assert "Ann" in manifest.read_text()


def test_rerun_recovers_from_interruption_at_each_rename(
    run_prepare, output_directory, tmp_path, stub_whisper, monkeypatch, raw_directory, man_samples
):
    soundfile.write(raw_directory / "dialogue.wav", man_samples[:80_000], 16_000)
    run_prepare(transcripts=True, output_directory=tmp_path / "expected", sample_rate=8_000)
    run_prepare(transcripts=True, output_directory=tmp_path / "initial")
    replace_path = Path.replace
    for rename_count in count():
        shutil.rmtree(output_directory, ignore_errors=True)
        shutil.copytree(tmp_path / "initial", output_directory)
        remaining_renames = iter(range(rename_count))

        def interrupt_rename(path, target, remaining_renames=remaining_renames):
            if next(remaining_renames, None) is None:
                raise KeyboardInterrupt
            return replace_path(path, target)

        summary = None
        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(Path, "replace", interrupt_rename)
            # Unlike an exception, a kill leaves the temporary files.
            patch.setattr(Path, "unlink", lambda path, missing_ok=False: None)
            summary = run_prepare(transcripts=True, sample_rate=8_000)
        assert all((output_directory / row["file_name"]).exists() for row in read_metadata(output_directory))
        run_prepare(transcripts=True, sample_rate=8_000)
        assert read_metadata(output_directory) == read_metadata(tmp_path / "expected")
        assert_manifest_lists_all_clips(output_directory)
        assert not list(output_directory.rglob("*.writing"))
        if summary:
            break
    assert rename_count > 5


def test_rerun_ignores_truncated_transcript(run_prepare, output_directory, stub_whisper):
    clip_count = run_prepare(transcripts=True).clips
    (journal,) = output_directory.glob(".voicelex/transcripts/*")
    journal.write_bytes(journal.read_bytes()[:-9])
    for _ in range(2):
        assert run_prepare(transcripts=True).clips == clip_count
    assert len(stub_whisper.clip_names) == clip_count + 1


@pytest.mark.parametrize("pattern", ["", "*", "**/*.wav"])
def test_output_inside_source_is_not_read(run_prepare, raw_directory, pattern):
    source_files = snapshot_files(raw_directory)
    for _ in range(2):
        summary = run_prepare(source=raw_directory / pattern, output_directory=raw_directory / "dataset")
        assert summary.recordings == 1
    assert snapshot_files(raw_directory).items() >= source_files.items()


def test_other_dataset_inside_source_is_not_read(run_prepare, raw_directory):
    run_prepare(output_directory=raw_directory / "first")
    assert run_prepare().recordings == 1


def test_output_equal_to_source_raises(run_prepare, raw_directory):
    with pytest.raises(DataError, match="is part of the output"):
        run_prepare(output_directory=raw_directory)


def test_unrelated_files_in_output_are_preserved(run_prepare, output_directory):
    output_directory.mkdir()
    (output_directory / "notes.txt").write_text("notes")
    run_prepare()
    shutil.copy(MAN_PATH, output_directory / "wavs" / "extra_0001.wav")
    run_prepare(keep="a man")
    assert (output_directory / "notes.txt").exists()
    assert (output_directory / "wavs" / "extra_0001.wav").exists()


@pytest.mark.parametrize("name", ["metadata.csv", "rejected.csv", "wavs/a.wav"])
def test_foreign_dataset_in_output_raises(run_prepare, output_directory, name):
    path = output_directory / name
    path.parent.mkdir(parents=True)
    path.write_text("content")
    with pytest.raises(DataError, match="not written by `voicelex prepare`"):
        run_prepare()
    assert snapshot_files(output_directory) == {path: b"content"}


def test_concurrent_run_raises(run_prepare, output_directory):
    with DatasetDirectory(output_directory).open_for_run(), pytest.raises(DataError, match="another run"):
        run_prepare()

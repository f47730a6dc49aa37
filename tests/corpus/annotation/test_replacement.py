"""A rerun keeps the user's edits, the file's mode and links, and every row that it cannot replace."""

import os
import shutil
import stat
from datetime import date
from pathlib import Path

import pandas as pd
import pytest
import soundfile

from tests.support import MAN_PATH
from voicelex import VoicelexError
from voicelex.corpus import annotate, search
from voicelex.corpus.annotation.formats import OUTPUT_SUFFIXES, read_rows
from voicelex.corpus.annotation.run import AnnotationRun

CLIP_NAMES = "abcdef"
CORRECTED_CAPTION = "A corrected caption."


def write_manifest(names=CLIP_NAMES, text="hello"):
    lines = [f"{name}.wav,{name},{text}" for name in names]
    Path("in.csv").write_text("\n".join(["audio,speaker,text", *lines, "missing.wav,19,"]))


def edit_table(path, edit=lambda frame: None):
    """Load an annotation file with pandas, call `edit(frame)`, and save it."""
    if path.suffix == ".csv":
        frame = pd.read_csv(path)
        edit(frame)
        frame.to_csv(path, index=False)
    elif path.suffix == ".parquet":
        frame = pd.read_parquet(path)
        edit(frame)
        frame.to_parquet(path)
    else:
        frame = pd.read_json(path, lines=True)
        edit(frame)
        frame.to_json(path, orient="records", lines=True)


def correct_first_row(frame):
    frame.loc[0, "caption"] = CORRECTED_CAPTION
    frame.loc[0, "speaker"] = "Ann"
    frame["note"] = [f"note {index}" for index in range(len(frame))]


def assert_has_corrections(path):
    rows = list(read_rows(path))
    assert (rows[0]["caption"], rows[0]["speaker"]) == (CORRECTED_CAPTION, "Ann")
    assert [row["note"] for row in rows] == [f"note {index}" for index in range(len(rows))]
    assert not any(name.startswith("previous_") for row in rows for name in row)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, woman_samples):
    """A current directory with six clips and a manifest, which also lists a missing file."""
    monkeypatch.chdir(tmp_path)
    for name in CLIP_NAMES:
        soundfile.write(f"{name}.wav", woman_samples[:32_000], 16_000)
    write_manifest()


@pytest.fixture
def annotator(predictor):
    return lambda output, **options: annotate("in.csv", output, ["deep"], predictor=predictor, **options)


@pytest.fixture(params=OUTPUT_SUFFIXES)
def edited_output(request, annotator):
    output = annotator(f"out{request.param}").output
    edit_table(output, correct_first_row)
    return output


@pytest.fixture
def output(annotator):
    return annotator("out.csv").output


def test_search_reads_pandas_round_trip(edited_output, predictor):
    hits = search(edited_output, "a woman", predictor=predictor)
    assert {hit.speaker for hit in hits} == {"Ann", *CLIP_NAMES[1:]}


def test_rerun_after_chmod_reuses_rows_with_edits(annotator, edited_output):
    Path("a.wav").chmod(0o600)
    assert annotator(edited_output).resumed == 6
    assert_has_corrections(edited_output)


def test_rerun_merges_edits_with_changed_manifest(annotator, edited_output):
    annotator(edited_output)
    write_manifest(text="goodbye")
    annotator(edited_output)
    assert_has_corrections(edited_output)
    assert next(read_rows(edited_output))["text"] == "goodbye"


def test_rerun_moves_correction_of_replaced_audio(annotator, edited_output):
    shutil.copy(MAN_PATH, "a.wav")
    assert annotator(edited_output).conflicts == 1
    annotator(edited_output)
    row = next(read_rows(edited_output))
    assert " man " in row["caption"]
    assert (row["previous_caption"], row["note"]) == (CORRECTED_CAPTION, "note 0")


def test_rerun_restores_edits_when_unreadable_clip_returns(annotator, edited_output):
    os.rename("a.wav", "elsewhere.wav")
    assert annotator(edited_output).removed == 1
    assert annotator(edited_output).removed == 0
    os.rename("elsewhere.wav", "a.wav")
    assert annotator(edited_output).resumed == 6
    assert_has_corrections(edited_output)
    assert not list(Path().glob("out.*.*"))


@pytest.mark.parametrize("options", [{"per_speaker": True}, {"cluster_speakers": True}], ids=str)
def test_rerun_with_grouping_preserves_edits(annotator, options):
    output = annotator("out.csv", **options).output
    edit_table(output, correct_first_row)
    for _ in range(2):
        annotator(output, **options)
        assert_has_corrections(output)
        os.utime("a.wav", (0, 0))


def test_rerun_keeps_edits_with_their_duplicate_row(annotator):
    write_manifest("aaa")
    output = annotator("out.csv").output
    edit_table(output, correct_first_row)
    annotator(output)
    assert_has_corrections(output)
    assert [row.get("caption") for row in read_rows(output)].count(CORRECTED_CAPTION) == 1


def test_rerun_preserves_edits_made_during_run(annotator, output, monkeypatch):
    write_output = AnnotationRun.write_output

    def edit_and_write_output(run):
        edit_table(output, correct_first_row)
        write_output(run)

    monkeypatch.setattr(AnnotationRun, "write_output", edit_and_write_output)
    annotator(output)
    assert_has_corrections(output)


def test_rerun_does_not_attach_edits_to_other_clip_of_shard(predictor):
    def annotate_shard(paths):
        pd.DataFrame({"audio": [{"bytes": Path(path).read_bytes()} for path in paths]}).to_parquet(
            "in.parquet"
        )
        return annotate("in.parquet", "out.csv", ["deep"], predictor=predictor).output

    output = annotate_shard(["a.wav"])
    edit_table(output, lambda frame: frame.insert(0, "note", "a woman"))
    assert "note" not in next(read_rows(annotate_shard([MAN_PATH])))
    assert "a woman" in Path("out.csv.removed").read_text()


def test_rerun_preserves_empty_column_and_column_order(annotator, output):
    edit_table(output, lambda frame: frame.insert(1, "to do", None))
    expected_columns = list(pd.read_csv(output).columns)
    assert list(pd.read_csv(annotator(output).output).columns) == expected_columns


def test_rerun_preserves_types_of_added_parquet_columns(annotator):
    def add_columns(frame):
        frame["reviewed"] = date(2027, 1, 1)
        frame["tags"] = [["calm", "clear"]] * len(frame)

    output = annotator("out.parquet").output
    edit_table(output, add_columns)
    row = next(read_rows(annotator(output).output))
    assert (row["reviewed"], row["tags"]) == (date(2027, 1, 1), ["calm", "clear"])


def test_rerun_of_version_2_file_preserves_added_column_and_caption(annotator, output):
    def convert_to_version_2(frame):
        correct_first_row(frame)
        frame["voicelex"] = "2" + frame["voicelex"].str[1:]
        del frame["field_hashes"]

    edit_table(output, convert_to_version_2)
    first_row, second_row, *_ = read_rows(annotator(output).output)
    assert (first_row["previous_caption"], first_row["note"]) == (CORRECTED_CAPTION, "note 0")
    assert "previous_caption" not in second_row


def test_rerun_detects_replacement_with_same_size_and_time(annotator, output, man_samples):
    status = os.stat("a.wav")
    soundfile.write("a.wav", man_samples[:32_000], 16_000)
    os.utime("a.wav", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert annotator(output).resumed == 5


@pytest.mark.parametrize(
    "remove_clips",
    [
        lambda count: write_manifest(CLIP_NAMES[count:]),
        lambda count: [Path(f"{name}.wav").unlink(missing_ok=True) for name in CLIP_NAMES[:count]],
    ],
    ids=["from_manifest", "from_disk"],
)
def test_reruns_cannot_lose_most_clips_in_steps(annotator, output, remove_clips):
    remove_clips(2)
    assert "2 earlier rows moved to out.csv.removed" in str(annotator(output))
    remove_clips(4)
    expected_content = output.read_bytes()
    with pytest.raises(VoicelexError, match=r"counting those in out\.csv\.removed"):
        annotator(output)
    assert output.read_bytes() == expected_content
    Path("out.csv.removed").unlink()
    assert annotator(output).removed == 2


@pytest.mark.parametrize("suffix", OUTPUT_SUFFIXES)
def test_rerun_preserves_mode_and_symbolic_link(annotator, suffix):
    target = annotator(f"target{suffix}").output
    target.chmod(0o600)
    link = Path(f"link{suffix}")
    link.symlink_to(target)
    write_manifest(CLIP_NAMES[1:])
    annotator(link)
    assert link.is_symlink()
    assert len(list(read_rows(target))) == 6
    for path in (target, Path(f"{link}.removed")):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_interrupted_first_run_leaves_no_searchable_output(annotator, predictor, monkeypatch):
    def interrupt_run(run, lines):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(AnnotationRun, "_count_rows", interrupt_run)
        annotator("out.jsonl")
    assert not Path("out.jsonl").exists()
    for name in ("out.jsonl", "out.jsonl.partial"):
        with pytest.raises(VoicelexError, match="unfinished"):
            search(name, "deep", predictor=predictor)
    assert annotator("out.jsonl").resumed == 4

import csv

import pytest

from tests.corpus.support import INJECTION_TEXT, write_manifest, write_mixed_manifest
from tests.support import MAN_PATH, WOMAN_PATH
from voicelex.corpus import annotate, search
from voicelex.corpus.annotation.formats import OUTPUT_SUFFIXES, read_rows
from voicelex.corpus.report import write_report

WORDS = ["deep", "calm"]


@pytest.fixture(scope="module", params=OUTPUT_SUFFIXES)
def summary(request, predictor, tmp_path_factory):
    """The result of annotating the mixed manifest, once for each output format."""
    if request.param == ".parquet":
        pytest.importorskip("pyarrow", reason="Parquet output requires pyarrow")
    directory = tmp_path_factory.mktemp("formats")
    output = directory / f"out{request.param}"
    return annotate(write_mixed_manifest(directory), output, WORDS, predictor=predictor)


@pytest.fixture(scope="module")
def rows(summary):
    return dict(zip(("man", "missing", "segment"), read_rows(summary.output), strict=True))


def test_summary_counts_clips_and_errors(summary):
    assert summary.clips == 3
    assert summary.errors == 1


def test_row_matches_description(rows, predictor):
    assert rows["man"]["scores"] == pytest.approx(predictor.describe(MAN_PATH, WORDS).scores, abs=2e-4)
    assert rows["man"]["caption"] == predictor.describe(MAN_PATH).to_prompt()


def test_row_age_is_within_range(rows):
    assert rows["man"]["age_low"] < rows["man"]["age_years"] < rows["man"]["age_high"]


def test_row_emotions_sum_to_one(rows):
    assert sum(rows["man"]["emotions"].values()) == pytest.approx(1, abs=0.01)


def test_row_preserves_user_columns(rows):
    assert rows["man"]["speaker"] == INJECTION_TEXT
    assert rows["man"]["input_scores"] == "user value"


def test_missing_file_gives_error_row(rows):
    assert "no such file" in rows["missing"]["error"]
    assert "scores" not in rows["missing"]


def test_segment_row_covers_only_segment(rows):
    assert rows["segment"]["speech_seconds"] < 5


def test_search_returns_segment_location(summary, predictor):
    hit = search(summary.output, "a woman", predictor=predictor)[0]
    assert (hit.audio, hit.speaker, hit.start, hit.duration) == (WOMAN_PATH, "ann", 1, 5)


def test_rerun_reuses_rows_and_leaves_no_temporary_files(summary, predictor):
    directory = summary.output.parent
    assert annotate(directory / "in.jsonl", summary.output, WORDS, predictor=predictor).resumed == 2
    assert {path.name for path in directory.iterdir()} == {"in.jsonl", summary.output.name}


def test_csv_escapes_formulas(predictor, tmp_path):
    output = annotate(write_mixed_manifest(tmp_path), tmp_path / "out.csv", predictor=predictor).output
    with output.open(newline="") as file:
        row = next(csv.DictReader(file))
    assert row["speaker"] == f"'{INJECTION_TEXT}"
    assert row["'@note"] == "'-2+3"
    assert row["n"] == "-4"


@pytest.mark.parametrize(
    ("suffix", "expected_text"), [(".jsonl", "a\ud83d"), (".csv", r"a\ud83d"), (".parquet", r"a\ud83d")]
)
def test_lone_surrogate_from_json_manifest_is_written(predictor, tmp_path, suffix, expected_text):
    """Truncating a transcript inside an emoji leaves a lone surrogate, which JSON allows."""
    if suffix == ".parquet":
        pytest.importorskip("pyarrow", reason="Parquet output requires pyarrow")
    manifest = write_manifest(tmp_path / "in.jsonl", [{"audio": MAN_PATH, "text": "a\ud83d"}])
    (row,) = read_rows(annotate(manifest, tmp_path / f"out{suffix}", predictor=predictor).output)
    assert row["text"] == expected_text


def test_csv_with_line_breaks_in_words_reads_back(predictor, tmp_path):
    output = annotate(MAN_PATH, tmp_path / "out.csv", ["deep\n", "very\nslow"], predictor=predictor).output
    assert next(read_rows(output))["scores"].keys() == {"deep", "very slow"}


def test_row_has_no_scale_if_all_scores_are_ranks(rows):
    assert "scale" not in rows["man"]


@pytest.mark.parametrize("per_speaker", [False, True])
def test_row_has_scale_of_each_word(predictor, tmp_path, per_speaker):
    manifest = write_manifest(tmp_path / "in.jsonl", [{"audio": MAN_PATH, "speaker": "bob"}])
    output = tmp_path / "out.csv"
    annotate(manifest, output, ["deep", "a man"], predictor=predictor, per_speaker=per_speaker)
    (row,) = read_rows(output)
    assert row["scale"] == {"deep": "rank", "a man": "probability"}
    assert row["scores"]["a man"] > 0.9
    assert "a man (probability)" in write_report(output, tmp_path / "r.html", predictor=predictor).read_text()


@pytest.mark.parametrize("name", ["scale", "scale.kind"])
def test_version_2_scale_column_is_read_as_user_column(tmp_path, name):
    path = write_manifest(tmp_path / "v2.jsonl", [{"audio": "a.wav", name: "major", "voicelex": "2/a/b"}])
    assert next(read_rows(path))[f"input_{name}"] == "major"

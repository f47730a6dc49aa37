import pytest

from voicelex.corpus import VoiceIndex, annotate
from voicelex.corpus.annotation.formats import read_rows


@pytest.fixture(scope="module")
def summary(predictor, multi_speaker_directory, tmp_path_factory):
    output = tmp_path_factory.mktemp("speaker-rows") / "speakers.csv"
    return annotate(multi_speaker_directory, output, predictor=predictor, per_speaker=True)


@pytest.fixture(scope="module")
def rows(summary):
    return dict(zip(("ann", "both"), read_rows(summary.output), strict=True))


@pytest.fixture(scope="module")
def ann_description(predictor, multi_speaker_directory):
    return predictor.describe_speaker(sorted(multi_speaker_directory.glob("ann/*")))


def test_speaker_rows_follow_corpus_order_and_scores(
    predictor, corpus_directory, speaker_descriptions, tmp_path
):
    output = annotate(corpus_directory, tmp_path / "out.csv", predictor=predictor, per_speaker=True).output
    rows = list(read_rows(output))
    assert [(row["speaker"], row["clips"]) for row in rows] == [(name, 2) for name in speaker_descriptions]
    assert rows[3]["scores"] == pytest.approx(speaker_descriptions["f3"].scores, abs=1e-3)


def test_speaker_row_excludes_multi_speaker_clip(rows):
    row = rows["ann"]
    assert (row["clips"], row["left_out_clips"], row["several_speakers"]) == (2, 1, False)
    assert not row["audio"].endswith("0.wav")


def test_speaker_row_flags_different_speakers_under_one_name(rows):
    assert rows["both"]["several_speakers"]
    assert rows["both"]["caption"].startswith("Several people")


def test_speaker_row_matches_describe_speaker(rows, ann_description):
    assert rows["ann"]["vector"] == pytest.approx(ann_description.vector, abs=2e-3)
    assert rows["ann"]["age_years"] == pytest.approx(ann_description.age_years, abs=0.1)
    assert rows["ann"]["caption"] == ann_description.to_prompt()


def test_summary_reports_speakers_and_excluded_clips(summary):
    expected = "2 speakers, from directory and file names; 1 rows sound like several people; 1 clips"
    assert expected in str(summary)


def test_index_by_speaker_matches_describe_speaker(
    predictor, multi_speaker_directory, ann_description, tmp_path
):
    output = annotate(multi_speaker_directory, tmp_path / "clips.jsonl", predictor=predictor).output
    index = VoiceIndex.load(output, predictor=predictor).by_speaker()
    assert index.vectors[0] == pytest.approx(ann_description.vector, abs=2e-3)
    assert not index.hits[0].audio.endswith("0.wav")


def test_describe_speaker_logs_excluded_clips(predictor, multi_speaker_directory, caplog):
    predictor.describe_speaker(sorted(multi_speaker_directory.glob("ann/*")))
    assert "1 of 3 clips hold several people" in caplog.text


def test_describe_speaker_flags_different_speakers(predictor, multi_speaker_directory):
    assert predictor.describe_speaker(sorted(multi_speaker_directory.glob("both/*"))).several_speakers

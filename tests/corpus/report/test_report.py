import os
import re
import shutil

import numpy as np
import pytest
import soundfile

from tests.browser import (
    DESKTOP_VIEWPORT,
    PHONE_VIEWPORT,
    assert_audio_plays,
    download_csv_rows,
    fits_viewport,
    launch_browser,
    open_page,
)
from tests.corpus.support import INJECTION_TEXT, write_manifest
from tests.prompts.support import create_class_predictor
from tests.support import MAN_PATH, WOMAN_PATH
from voicelex import VoicelexError
from voicelex.corpus import annotate, search
from voicelex.corpus.annotation.formats import read_rows
from voicelex.corpus.report import write_report

QUERY = "a husky man, Welsh accent <img>"


@pytest.fixture(scope="module")
def manifest(tmp_path_factory, woman_samples, man_samples):
    """A manifest with two clean clips, and a two-speaker, a missing, a noisy and a corrupt one."""
    directory = tmp_path_factory.mktemp("report")
    soundfile.write(directory / "dialog.wav", np.concatenate([woman_samples, man_samples]), 16_000)
    noise = np.random.default_rng(0).normal(0, woman_samples.std() / 2, len(woman_samples))
    soundfile.write(directory / "noisy.wav", woman_samples + noise, 16_000)
    (directory / "corrupt.wav").write_text("not audio")
    segment = {"offset": 1, "duration": 5}
    rows = [
        {"audio": MAN_PATH, "speaker": INJECTION_TEXT, "gender": "M", "age": 64},
        {"audio": WOMAN_PATH, "speaker": "first", **segment, "gender": "F", "age": "thirties"},
        {"audio": "dialog.wav", "speaker": "first"},
        {"audio": "missing.wav", "speaker": "first"},
        {"audio": "noisy.wav", "speaker": "second"},
        {"audio": "corrupt.wav", "speaker": "failed"},
    ]
    return write_manifest(directory / "in.jsonl", rows)


@pytest.fixture(scope="module")
def annotations(predictor, manifest):
    return annotate(manifest, manifest.with_name("out.csv"), ["deep", "warm"], predictor=predictor).output


@pytest.fixture(scope="module")
def report_path(predictor, annotations):
    return write_report(annotations, annotations.with_name("report.html"), predictor=predictor)


@pytest.fixture(scope="module")
def browser_tab(report_path):
    with launch_browser() as browser, open_page(browser, report_path.as_uri()) as tab:
        yield tab


@pytest.fixture
def page(browser_tab, report_path):
    """The report without a query, freshly loaded at desktop size."""
    browser_tab.set_viewport_size(DESKTOP_VIEWPORT)
    browser_tab.goto(report_path.as_uri())
    return browser_tab


def read_column(page, table_name, label):
    return page.locator(f"#{table_name}-table td[data-label='{label}']").all_text_contents()


def export_table(page, table_name, directory):
    return download_csv_rows(page, page.locator(f"#{table_name}-table .export"), directory)


def add_word_column(page, word):
    page.get_by_label("A word to add").fill(word)
    page.get_by_role("button", name="Add column").click()


def test_report_escapes_speaker_names(page):
    assert page.locator("img").count() == 0


def test_report_shows_totals(page):
    assert "4 clips, 3 speakers; another 2 clips could not be used" in page.inner_text("body")


def test_report_shows_declared_age_bands(page):
    row_headings = page.locator(".card", has_text="As stated").locator("tr > th:first-child")
    assert row_headings.all_inner_texts() == ["Age", "30–39", "60–69", "unknown", "all"]


def test_report_shows_pitch_by_sex(page):
    female_text, male_text = page.locator("#pitch .card").all_inner_texts()
    assert re.match(r"Pitch \(Hz\), female\s+Median \d+ Hz, 2 speakers", female_text)
    assert re.match(r"Pitch \(Hz\), male\s+Median \d+ Hz, 1 speaker", male_text)


def test_report_shows_accent_and_language_balance(page, tmp_path):
    predictor = create_class_predictor()
    rows = [{"audio": WOMAN_PATH, "language": "English"}, {"audio": MAN_PATH}]
    output = annotate(
        write_manifest(tmp_path / "in.jsonl", rows), tmp_path / "out.jsonl", predictor=predictor
    ).output
    page.goto(
        write_report(output, tmp_path / "report.html", query="British accent", predictor=predictor).as_uri()
    )
    for title, expected_names in {
        "Accent, as estimated": ["British Isles", "not English"],
        "Language, as estimated": ["English", "Polish"],
        "Language, as stated": ["English", "unknown"],
    }.items():
        assert (
            page.locator(".card", has_text=title).locator("td:first-child").all_inner_texts()
            == expected_names
        )
    assert "British" in read_column(page, "speakers", "caption")[0]


def test_report_fits_desktop_viewport(page):
    assert fits_viewport(page)


def test_report_fits_phone_viewport(page):
    page.set_viewport_size(PHONE_VIEWPORT)
    page.click("summary")
    assert fits_viewport(page)


def test_report_plays_audio(page):
    assert_audio_plays(page)


def test_issue_table_lists_most_severe_first(page):
    assert read_column(page, "problems", "clip")[:3] == ["missing.wav", "corrupt.wav", "▶ dialog.wav"]


def test_issue_table_shows_reasons(page):
    clip_names = read_column(page, "problems", "clip")
    reasons = dict(zip(clip_names, read_column(page, "problems", "reason"), strict=True))
    assert reasons["missing.wav"] == "no such file."
    assert "several people" in reasons["▶ dialog.wav"]
    assert "noisy: SNR" in reasons["▶ noisy.wav"]


def test_issue_table_says_which_part_plays(page):
    labels = dict(
        zip(read_column(page, "problems", "clip"), read_column(page, "problems", "plays"), strict=True)
    )
    assert labels["▶ dialog.wav"].startswith("excerpt: ")
    assert labels["missing.wav"] == ""


def test_issue_table_of_speaker_rows_exports_only_problem_clips(page, predictor, manifest, tmp_path):
    output = annotate(manifest, tmp_path / "out.jsonl", per_speaker=True, predictor=predictor).output
    page.goto(write_report(output, tmp_path / "report.html", predictor=predictor).as_uri())
    assert WOMAN_PATH not in read_column(page, "problems", "path")
    assert {row["speaker"]: row["audio"] for row in export_table(page, "problems", tmp_path)} == {
        "first": "",
        "second": str(manifest.with_name("noisy.wav")),
        "failed": str(manifest.with_name("corrupt.wav")),
    }


def test_issue_table_exports_filtered_rows(page, manifest, tmp_path):
    page.select_option("#problems-table select", "unusable")
    exported_paths = [row["audio"] for row in export_table(page, "problems", tmp_path)]
    assert exported_paths == [str(manifest.with_name(name)) for name in ("missing.wav", "corrupt.wav")]


def test_speaker_table_sorts_both_ways_with_empty_cells_last(page):
    for expected_index in (0, 2):  # Descending, then ascending.
        page.get_by_role("button", name="deep").click()
        names = read_column(page, "speakers", "speaker")
        assert names[expected_index] == f"▶ {INJECTION_TEXT}"
        assert names[3] == "failed"


def test_speaker_table_explains_speaker_without_usable_clip(page):
    assert "No usable clip: the file is corrupt" in read_column(page, "speakers", "caption")[3]


def test_speaker_table_marks_estimated_sex(page):
    assert sorted(read_column(page, "speakers", "sex")) == ["", "female", "male", "~female"]


def test_speaker_table_filter_matches_word_starts(page):
    page.get_by_label("Filter the speakers").fill("male")
    assert read_column(page, "speakers", "path") == [MAN_PATH]


def test_speaker_table_filter_agrees_with_rows_after_back(page):
    page.get_by_label("Filter the speakers").fill("second")
    page.goto("about:blank")
    page.go_back()
    filter_text = page.get_by_label("Filter the speakers").input_value()
    assert (filter_text, len(read_column(page, "speakers", "speaker"))) in [("", 4), ("second", 1)]


def test_speaker_table_added_word_is_sorted_and_exported(page, predictor, tmp_path):
    add_word_column(page, "Low-pitched")
    expected_score = predictor.describe(MAN_PATH, ["low-pitched"]).scores["low-pitched"]
    assert read_column(page, "speakers", "path")[0] == MAN_PATH
    assert float(read_column(page, "speakers", "low pitched")[0]) == pytest.approx(expected_score, abs=0.02)
    exported_scores = [row["score low pitched"] for row in export_table(page, "speakers", tmp_path)]
    assert float(exported_scores[0]) == pytest.approx(expected_score, abs=0.02)
    assert exported_scores[-1] == ""


def test_speaker_table_added_word_can_be_removed(page):
    add_word_column(page, "calm")
    page.get_by_role("button", name="calm (trust: ").click()
    assert read_column(page, "speakers", "calm") == []


@pytest.mark.parametrize("word", ["deep", "no such word"])
def test_speaker_table_adds_no_duplicate_or_unknown_column(page, word):
    headings = page.locator("#speakers-table th").all_text_contents()
    add_word_column(page, word)
    assert page.locator("#speakers-table th").all_text_contents() == headings


def test_speaker_table_filter_offers_to_sort_by_word(page):
    page.get_by_label("Filter the speakers").fill("calm")
    page.get_by_role("button", name="Sort everyone by “calm”").click()
    *scores, failed_score = read_column(page, "speakers", "calm")
    assert (len(scores), failed_score) == (3, "")
    assert scores == sorted(scores, reverse=True)


def test_speaker_table_export_escapes_formulas(page, tmp_path):
    speakers = {row["speaker"] for row in export_table(page, "speakers", tmp_path)}
    assert speakers == {f"'{INJECTION_TEXT}", "first", "second", "failed"}


def test_speaker_table_export_is_valid_manifest(page, predictor, tmp_path):
    export_table(page, "speakers", tmp_path)
    output = annotate(tmp_path / "speakers.csv", tmp_path / "out.jsonl", predictor=predictor).output
    (row,) = (row for row in read_rows(output) if row["speaker"] == "first")
    assert (row["audio"], row["start"], row["duration"]) == (WOMAN_PATH, 1, 5)
    assert "error" not in row


@pytest.mark.parametrize("criteria", [{"query": QUERY}, {"like": WOMAN_PATH}], ids=["query", "like"])
def test_speaker_table_ranking_matches_search(page, predictor, annotations, tmp_path, criteria):
    hits = search(annotations, **criteria, per_speaker=True, predictor=predictor)
    page.goto(write_report(annotations, tmp_path / "report.html", **criteria, predictor=predictor).as_uri())
    assert read_column(page, "speakers", "speaker")[:3] == [f"▶ {hit.speaker}" for hit in hits]
    match_scores = [float(text) for text in read_column(page, "speakers", "match")[:3]]
    assert match_scores == pytest.approx([hit.score for hit in hits], abs=0.006)


def test_report_shows_query_clauses_and_escaped_ignored_spans(page, predictor, annotations, tmp_path):
    page.goto(write_report(annotations, tmp_path / "report.html", query=QUERY, predictor=predictor).as_uri())
    assert len(read_column(page, "speakers", "“husky”")) == 4
    assert "Welsh accent" in page.inner_text(".ignored")
    assert page.locator("img").count() == 0


def test_report_on_speaker_rows_counts_failed_and_excluded_clips(predictor, manifest, tmp_path):
    pytest.importorskip("pyarrow", reason="Parquet output requires pyarrow")
    output = annotate(manifest, tmp_path / "out.parquet", per_speaker=True, predictor=predictor).output
    html = write_report(output, tmp_path / "report.html", predictor=predictor).read_text("utf-8")
    assert "3 speakers; another 2 clips could not be used, which leaves 1 more speaker with none" in html
    assert "several people seem to talk in 1 of" in html


def test_write_report_accepts_non_utf8_directory_name(predictor, tmp_path):
    speaker_directory = tmp_path / "in" / os.fsdecode(b"Ren\xe9")
    speaker_directory.mkdir(parents=True)
    shutil.copy(MAN_PATH, speaker_directory)
    output = annotate(tmp_path / "in", tmp_path / "out.jsonl", predictor=predictor).output
    html = write_report(output, tmp_path / "report.html", predictor=predictor).read_text("utf-8")
    assert "Ren" in html
    assert "data:audio/" in html


def test_write_report_replaces_previous_report(predictor, annotations, report_path, tmp_path):
    path = tmp_path / "report.html"
    shutil.copy(report_path, path)
    assert "“husky”" in write_report(annotations, path, query="husky", predictor=predictor).read_text("utf-8")


def test_write_report_does_not_overwrite_user_file(predictor, annotations, tmp_path):
    path = tmp_path / "index.html"
    path.write_text("<p>user content</p>")
    with pytest.raises(VoicelexError, match="exists"):
        write_report(annotations, path, predictor=predictor)
    assert path.read_text() == "<p>user content</p>"

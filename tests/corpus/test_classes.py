"""Accents, languages and trained classes in annotation files and in search."""

import json

import pytest

from tests.prompts.support import create_class_predictor
from tests.support import MAN_PATH, WOMAN_PATH
from voicelex import VoicelexError
from voicelex.corpus import VoiceIndex, annotate, search
from voicelex.corpus.annotation.formats import parse_row, read_rows

PROMPTS = ["a British woman", "speaking Polish", "not Indian, calm", "newsreader"]


@pytest.fixture(scope="module")
def class_predictor():
    return create_class_predictor()


@pytest.fixture(scope="module")
def descriptions(class_predictor):
    return {path: class_predictor.describe(path, PROMPTS) for path in (WOMAN_PATH, MAN_PATH)}


@pytest.fixture(scope="module")
def manifest_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("classes") / "clips.csv"
    path.write_text(f"audio,speaker,accents\n{WOMAN_PATH},ann,Scottish English\n{MAN_PATH},jan,\n")
    return path


@pytest.fixture(scope="module")
def annotation_path(class_predictor, manifest_path):
    path = manifest_path.with_name("rows.jsonl")
    annotate(manifest_path, path, predictor=class_predictor)
    return path


def write_edited_rows(annotation_path, output_path, edit_row):
    rows = [edit_row(json.loads(line)) for line in annotation_path.read_text().splitlines()]
    output_path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return output_path


@pytest.mark.parametrize(("suffix", "per_speaker"), [(".csv", False), (".parquet", False), (".jsonl", True)])
def test_annotation_file_keeps_classes(class_predictor, descriptions, manifest_path, suffix, per_speaker):
    path = manifest_path.with_name(f"output{suffix}")
    annotate(manifest_path, path, PROMPTS, predictor=class_predictor, per_speaker=per_speaker)
    for row in read_rows(path):
        description = descriptions[row["audio"]]
        assert row["languages"] == pytest.approx(description.languages, abs=1e-3)
        assert row.get("accents", {}) == pytest.approx(description.accents or {}, abs=1e-3)
        assert row["scores"] == pytest.approx(description.scores, abs=1e-3)
        assert row["classes"]["style.high"] == pytest.approx(description.classes["style"]["high"], abs=1e-3)


def test_annotation_caption_uses_declared_accent(annotation_path):
    woman_row, man_row = read_rows(annotation_path)
    assert woman_row["input_accents"] == "Scottish English"
    assert "a Scottish accent" in woman_row["caption"]
    assert "in Polish" in man_row["caption"]


@pytest.mark.parametrize("per_speaker", [False, True])
def test_search_scores_equal_match(class_predictor, descriptions, annotation_path, per_speaker):
    for prompt in PROMPTS:
        for hit in search(annotation_path, prompt, predictor=class_predictor, per_speaker=per_speaker):
            assert hit.score == pytest.approx(descriptions[hit.audio].match(prompt).score, abs=2e-3)


def test_search_like_clip_applies_class_clause(class_predictor, descriptions):
    index = VoiceIndex.of(class_predictor, descriptions)
    for prompt, min_score, max_score in [("British", 0.8, 1), ("Indian", 0, 0.1)]:
        hit = index.search(prompt, like=descriptions[WOMAN_PATH])[0]
        assert min_score < hit.score <= max_score


def test_search_reports_output_that_file_lacks(class_predictor, annotation_path, tmp_path):
    path = write_edited_rows(annotation_path, tmp_path / "rows.jsonl", lambda row: row | {"classes": None})
    index = VoiceIndex.load(path, predictor=class_predictor)
    assert index.space.classes.names == ("accent", "language")
    assert index.search("speaking Polish")[0].audio == MAN_PATH


@pytest.mark.parametrize("value", ["most", 7, [1]])
def test_load_invalid_class_probability_raises(class_predictor, annotation_path, tmp_path, value):
    edit = {"languages": {"English": value}}
    path = write_edited_rows(annotation_path, tmp_path / "rows.jsonl", lambda row: row | edit)
    with pytest.raises(VoicelexError, match="class probability"):
        VoiceIndex.load(path, predictor=class_predictor)


def test_parse_row_keeps_users_column_of_earlier_version():
    row = parse_row({"voicelex": "3/a/b", "accents": "Welsh", "classes.math": "A"}, "rows.csv:2")
    assert row == {"voicelex": "3/a/b", "input_accents": "Welsh", "input_classes.math": "A"}

"""Files written by release 0.2.0 load with the released values. See tests/stored/README.md."""

import json
from unittest.mock import ANY

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.checkpoint.support import describe_as_ranks
from tests.stored.restore import V2_DIRECTORY, restore_v2_checkpoint
from tests.support import MAN_PATH, WOMAN_PATH
from voicelex import AttributePredictor, LISEDecomposer
from voicelex.checkpoint.format import compute_fingerprint
from voicelex.corpus import VoiceIndex, search
from voicelex.corpus.annotation.formats import read_rows
from voicelex.corpus.report import write_report
from voicelex.lise.listening import Round, score_answers
from voicelex.tts import VoiceSteerer

EXPECTED = json.loads((V2_DIRECTORY / "expected.json").read_text())
MODEL_NAMES = ["default", "added-words", "closed-set", "paper"]
CLIP_FILES = ["voices.jsonl", "voices.csv", "voices.parquet"]
ANNOTATION_FILES = [*CLIP_FILES, "speakers.jsonl"]
CLIP_PATHS = {"woman": WOMAN_PATH, "man": MAN_PATH}


def read_config(directory):
    return json.loads((directory / "config.json").read_text())


def parse_change(key):
    """Convert a JSON key to a steering change, which is a phrase or a component index."""
    return int(key) if key.isdigit() else key


@pytest.fixture(scope="module")
def checkpoint_directories(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("v2")
    return {name: restore_v2_checkpoint(name, output_directory) for name in MODEL_NAMES}


@pytest.fixture(scope="module")
def models(checkpoint_directories):
    return {
        name: AttributePredictor.from_pretrained(directory, device="cpu", precision="float32")
        for name, directory in checkpoint_directories.items()
    }


def test_default_model_fingerprint_is_pinned(predictor):
    """Annotation files and steerers are tied to this value, so a refactoring must not change it."""
    assert predictor.fingerprint == "0c4395c971a11818-2c3368a4"


def test_v2_default_model_fingerprint_is_pinned(models):
    assert models["default"].fingerprint == "d40f4f91df5b5e0b-fd0ee60e"


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_restored_checkpoint_matches_original_checksum(checkpoint_directories, name):
    config = read_config(checkpoint_directories[name])
    checksum = config.pop("checksum")
    tensors = load_file(checkpoint_directories[name] / "model.safetensors")
    assert compute_fingerprint(tensors, json.dumps(config)) == checksum


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_v2_predictor_keeps_fingerprint(models, name):
    assert models[name].fingerprint == EXPECTED[name]["fingerprint"]


@pytest.mark.parametrize("name", MODEL_NAMES)
@pytest.mark.parametrize("clip_name", CLIP_PATHS)
def test_v2_predictor_gives_released_description(models, name, clip_name):
    expected = EXPECTED[name][clip_name]
    description = describe_as_ranks(models[name], CLIP_PATHS[clip_name], expected["scores"])
    for field in ("scores", "intensities", "chances", "vector", "emotions"):
        assert getattr(description, field) == pytest.approx(expected[field], abs=2e-4), field
    for field in ("age_years", "age_range", "measures", "recording"):
        if expected[field] is None:
            assert getattr(description, field) is None, field
        else:
            assert getattr(description, field) == pytest.approx(expected[field], rel=1e-3, abs=2e-3), field
    for field in ("basis", "reliability", "measured_against"):
        assert getattr(description, field) == pytest.approx(EXPECTED[name][field], abs=2e-4), field


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_v2_predictor_gives_released_embedding_scores(models, name):
    expected = EXPECTED[name]["man"]["from_embedding"]
    (description,) = models[name].describe_embeddings(models[name].embed(MAN_PATH), expected)
    # The phrase names a sex, so it now scores as a probability.
    rank_words = expected.keys() - {"a tired old man"}
    actual = {word: description.scores[word] for word in rank_words}
    assert actual == pytest.approx({word: expected[word] for word in rank_words}, abs=2e-4)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_v2_predictor_save_reproduces_released_files(models, checkpoint_directories, name, tmp_path):
    """Version 3 adds two keys to the config, and keeps every other stored key and value."""
    models[name].save_pretrained(tmp_path)
    expected = read_config(checkpoint_directories[name]) | {"format_version": 3, "backbone": None}
    expected["encoder"] |= {"channels": [192, 256, 192], "measures_quality": False}
    assert read_config(tmp_path) == expected | {"checksum": ANY}
    np.testing.assert_equal(
        load_file(tmp_path / "model.safetensors"),
        load_file(checkpoint_directories[name] / "model.safetensors"),
    )
    assert (tmp_path / "README.md").read_text() == (V2_DIRECTORY / name / "README.md").read_text()


@pytest.mark.parametrize("file_name", CLIP_FILES[1:])
def test_v2_annotation_table_has_same_rows_as_json_lines(file_name):
    lines = (V2_DIRECTORY / "voices.jsonl").read_text().splitlines()
    assert len(lines) == 32
    for row, line in zip(read_rows(V2_DIRECTORY / file_name), lines, strict=True):
        expected_row = json.loads(line)
        assert row.keys() == expected_row.keys()
        for column, expected in expected_row.items():
            assert row[column] == pytest.approx(expected, abs=1e-6), column


@pytest.mark.parametrize("file_name", ANNOTATION_FILES)
def test_v2_annotation_search_gives_released_hits(models, file_name):
    for query, expected in EXPECTED["search"].items():
        hits = search(V2_DIRECTORY / file_name, query, top=3, per_speaker=True, predictor=models["default"])
        assert [hit.speaker for hit in hits] == list(expected)
        assert {hit.speaker: hit.score for hit in hits} == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("file_name", ANNOTATION_FILES)
def test_v2_annotation_search_works_with_current_default_model(predictor, file_name):
    index = VoiceIndex.load(V2_DIRECTORY / file_name, predictor=predictor).by_speaker()
    assert index.vectors.shape == (16, 72)
    for query, expected in EXPECTED["search"].items():
        assert index.search(query, top=1)[0].speaker in expected


def test_v2_annotation_search_finds_added_word(models):
    hits = search(
        V2_DIRECTORY / "added-words.jsonl",
        "tubalike",
        top=3,
        per_speaker=True,
        predictor=models["added-words"],
    )
    expected = EXPECTED["added-words search"]["tubalike"]
    assert {hit.speaker: hit.score for hit in hits} == pytest.approx(expected, abs=1e-3)


def test_v2_added_words_model_reads_base_model_annotations(models):
    expected = EXPECTED["search"]["a very deep man"]
    hits = search(
        V2_DIRECTORY / "voices.jsonl",
        "a very deep man",
        top=3,
        per_speaker=True,
        predictor=models["added-words"],
    )
    assert {hit.speaker: hit.score for hit in hits} == pytest.approx(expected, abs=1e-3)


def test_v2_annotation_report_counts_all_rows(predictor, tmp_path):
    page = write_report(V2_DIRECTORY / "voices.jsonl", tmp_path / "report.html", predictor=predictor)
    assert "32 clips, 16 speakers" in page.read_text()


@pytest.mark.parametrize("key", EXPECTED["steerer"])
def test_v2_steerer_gives_released_direction(models, key):
    steerer = VoiceSteerer.from_pretrained(V2_DIRECTORY / "steerer", predictor=models["default"])
    assert steerer.compute_direction(parse_change(key)) == pytest.approx(EXPECTED["steerer"][key], abs=1e-3)


@pytest.mark.parametrize("key", EXPECTED["steerer"])
def test_v2_steerer_works_with_current_default_model(predictor, key):
    steerer = VoiceSteerer.from_pretrained(V2_DIRECTORY / "steerer", predictor=predictor)
    direction = steerer.compute_direction(parse_change(key))
    expected = EXPECTED["steerer"][key]
    assert direction @ expected > 0.95 * np.linalg.norm(direction) * np.linalg.norm(expected)


def test_v2_steerer_save_reproduces_released_config(models, tmp_path):
    steerer = VoiceSteerer.from_pretrained(V2_DIRECTORY / "steerer", predictor=models["default"])
    actual = read_config(steerer.save_pretrained(tmp_path))
    expected = read_config(V2_DIRECTORY / "steerer")
    # The checksum depends on the order of the tensors, which safetensors does not preserve.
    del actual["checksum"], expected["checksum"]
    assert actual == expected


def test_v2_decomposer_gives_released_weights_and_names():
    decomposer = LISEDecomposer.from_pretrained(V2_DIRECTORY / "decomposer")
    assert decomposer.transform(MAN_PATH)[0] == pytest.approx(EXPECTED["decomposer"]["weights"], abs=5e-3)
    assert decomposer.component_names_ == EXPECTED["decomposer"]["names"]


def test_v2_decomposer_save_reproduces_released_config(tmp_path):
    LISEDecomposer.from_pretrained(V2_DIRECTORY / "decomposer").save_pretrained(tmp_path)
    assert read_config(tmp_path) == read_config(V2_DIRECTORY / "decomposer")


def test_v2_predictor_selects_its_bundled_decomposer(models):
    weights = LISEDecomposer.from_pretrained(predictor=models["default"]).transform(MAN_PATH)
    assert weights[0] == pytest.approx(EXPECTED["bundled decomposer"], abs=1e-3)


def test_v2_listening_answers_give_released_accuracy():
    accuracy = score_answers(V2_DIRECTORY / "listening.key.json", [V2_DIRECTORY / "answers.json"])
    expected = EXPECTED["listening"]
    assert accuracy.overall == {method: tuple(counts) for method, counts in expected["overall"].items()}
    assert accuracy.descriptions == {("LISE", 0): expected["descriptions"]}


def test_v2_listening_key_rounds_keep_stored_keys():
    records = json.loads((V2_DIRECTORY / "listening.key.json").read_text())["rounds"]
    assert [Round.from_state(record).to_state() for record in records] == records

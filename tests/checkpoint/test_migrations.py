"""Files written by release 0.1.0 load with the released values. See tests/stored/README.md."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.checkpoint.support import describe_as_ranks
from tests.stored.restore import V1_DIRECTORY
from tests.support import MAN_PATH, WOMAN_PATH
from voicelex import AttributePredictor, LISEDecomposer, VoicelexError
from voicelex.checkpoint.format import add_prefix, select_by_prefix
from voicelex.corpus import VoiceIndex, annotate, search
from voicelex.corpus.annotation.formats import read_rows
from voicelex.corpus.report import write_report
from voicelex.lise.listening import score_answers
from voicelex.predictor import get_engine
from voicelex.tts import VoiceSteerer

EXPECTED = json.loads((V1_DIRECTORY / "expected.json").read_text())
# Keys of `EXPECTED`. "shipped" is the default model of 0.1.0, and "paper" is its second head.
MODEL_NAMES = ["shipped", "paper", "trained", "closed-set"]
ANNOTATION_FILES = ["voices.jsonl", "voices.csv", "voices.parquet", "speakers.jsonl"]
CLIP_PATHS = {"woman": WOMAN_PATH, "man": MAN_PATH}


def load_predictor(directory, head=None):
    return AttributePredictor.from_pretrained(directory, head=head, device="cpu", precision="float32")


def assert_released_results(model, expected_results):
    assert model.fingerprint == expected_results["fingerprint"]
    for clip_name, path in CLIP_PATHS.items():
        expected = expected_results[clip_name]
        description = describe_as_ranks(model, path, expected["scores"])
        for field in ("scores", "intensities", "chances"):
            assert getattr(description, field) == pytest.approx(expected[field], abs=2e-4)
        assert description.vector[:64] == pytest.approx(expected["vector"], abs=2e-4)
        for field in ("age_years", "age_range", "emotions", "recording"):
            assert getattr(description, field) is None

        (embedding_description,) = model.describe_embeddings(description.embedding)
        assert embedding_description.scores == pytest.approx(expected["from_embedding"], abs=2e-4)


@pytest.fixture(scope="module")
def checkpoint_directories(tmp_path_factory):
    default_tensors = load_file(V1_DIRECTORY / "shipped" / "model.safetensors")
    encoder_tensors = add_prefix("encoder", select_by_prefix("encoder", default_tensors))
    directories = {"shipped": V1_DIRECTORY / "shipped", "paper": V1_DIRECTORY / "shipped"}
    for name in ("trained", "closed-set"):
        directories[name] = shutil.copytree(V1_DIRECTORY / name, tmp_path_factory.mktemp("v1") / name)
        weights_path = directories[name] / "model.safetensors"
        save_file(load_file(weights_path) | encoder_tensors, weights_path)
    return directories


@pytest.fixture(scope="module")
def models(checkpoint_directories):
    return {
        name: load_predictor(directory, head="paper" if name == "paper" else None)
        for name, directory in checkpoint_directories.items()
    }


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_v1_predictor_gives_released_results(models, name):
    assert_released_results(models[name], EXPECTED[name])


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_v1_predictor_gives_released_results_after_save(models, name, tmp_path):
    assert_released_results(load_predictor(models[name].save_pretrained(tmp_path)), EXPECTED[name])


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_v1_predictor_save_drops_speaker_name_hashes(models, name, tmp_path):
    models[name].save_pretrained(tmp_path)
    (head_config,) = json.loads((tmp_path / "config.json").read_text())["heads"].values()
    assert "seen" not in head_config


def test_v1_predictor_with_tuned_encoder_gives_released_results(checkpoint_directories, tmp_path):
    directory = shutil.copytree(checkpoint_directories["trained"], tmp_path / "model")
    tensors = load_file(directory / "model.safetensors")
    tuned_tensors = add_prefix("outside.compact", select_by_prefix("encoder", tensors))
    save_file(tensors | tuned_tensors, directory / "model.safetensors")
    config = json.loads((directory / "config.json").read_text())
    config["tensors"] |= {name: tensor.shape for name, tensor in tuned_tensors.items()}
    config["outside_encoder"] = {"kind": "tuned", "arguments": {}}
    (directory / "config.json").write_text(json.dumps(config))

    migrated_model = load_predictor(directory)
    reloaded_model = load_predictor(migrated_model.save_pretrained(tmp_path / "saved"))
    expected_scores = EXPECTED["tuned"]["scores"]
    for model in (migrated_model, reloaded_model):
        assert model.fingerprint == EXPECTED["tuned"]["fingerprint"]
        assert model.describe(MAN_PATH, expected_scores).scores == pytest.approx(expected_scores, abs=2e-3)


def test_v1_predictor_selects_its_bundled_decomposer(models):
    model = models["shipped"]
    weights = LISEDecomposer.from_pretrained(predictor=model).transform(MAN_PATH)
    assert weights[0] == pytest.approx(EXPECTED["shipped decomposer"], abs=1e-3)
    assert model.condition([MAN_PATH]).lise.numpy() == pytest.approx(weights, abs=1e-3)


def test_v1_predictor_ignores_order_of_measured_axes_in_config(tmp_path):
    directory = shutil.copytree(V1_DIRECTORY / "shipped", tmp_path / "model")
    config = json.loads((directory / "config.json").read_text())
    config["heads"]["default"]["measured"].reverse()
    (directory / "config.json").write_text(json.dumps(config))
    score = load_predictor(directory).describe(WOMAN_PATH, ["deep"]).scores["deep"]
    assert score == pytest.approx(EXPECTED["shipped"]["woman"]["scores"]["deep"], abs=2e-4)


def test_save_over_v1_checkpoint_preserves_readme(checkpoint_directories, predictor, tmp_path):
    """A version 1 card has no hash, so it cannot be distinguished from a README that the user wrote."""
    directory = shutil.copytree(checkpoint_directories["trained"], tmp_path / "model")
    predictor.save_pretrained(directory)
    assert (directory / "README.md").read_text() == (V1_DIRECTORY / "trained" / "README.md").read_text()
    assert (directory / "README.new.md").read_text() == get_engine(predictor).model_card


@pytest.mark.parametrize("file_name", ANNOTATION_FILES)
def test_v1_annotation_search_works_with_current_default_model(predictor, file_name):
    index = VoiceIndex.load(V1_DIRECTORY / file_name, predictor=predictor).by_speaker()
    assert index.vectors.shape == (16, 52)
    for query in ("a very deep man", "a high-pitched woman", "elderly"):
        assert index.search(query, top=1)[0].speaker in EXPECTED["search"][query]
    assert index.search("furious", top=1)


@pytest.mark.parametrize("file_name", ANNOTATION_FILES)
def test_v1_annotation_similarity_search_finds_same_speaker(predictor, file_name, corpus_directory):
    index = VoiceIndex.load(V1_DIRECTORY / file_name, predictor=predictor).by_speaker()
    description = predictor.describe_speaker(sorted(corpus_directory.glob("m3/*")))
    assert "m3" in [hit.speaker for hit in index.search(like=description, top=2)]


def test_v1_annotation_search_gives_released_hits(models):
    for query, expected_speakers in EXPECTED["search"].items():
        hits = search(
            V1_DIRECTORY / "voices.jsonl", query, top=3, per_speaker=True, predictor=models["shipped"]
        )
        assert [hit.speaker for hit in hits] == expected_speakers


def test_v1_annotation_search_finds_trained_word(models):
    (hit,) = search(V1_DIRECTORY / "trained.jsonl", "tubalike", top=1, predictor=models["trained"])
    assert hit.speaker.startswith("m")


def test_v1_annotation_search_with_unrelated_model_raises():
    with pytest.raises(VoicelexError, match="Pass that model"):
        search(V1_DIRECTORY / "trained.jsonl", "deep")


def test_v1_annotation_report_has_counts_and_captions(predictor, tmp_path):
    page = write_report(V1_DIRECTORY / "voices.jsonl", tmp_path / "report.html", predictor=predictor)
    html = page.read_text()
    assert "32 clips, 16 speakers" in html
    assert "A man with" in html


def test_v1_annotation_rerun_recomputes_all_rows(models, corpus_directory, tmp_path):
    """Version 1 rows have no checksums, so they cannot be verified and reused."""
    output_path = tmp_path / "speakers.jsonl"
    shutil.copy(V1_DIRECTORY / "speakers.jsonl", output_path)
    v1_rows = list(read_rows(output_path))
    (tmp_path / "speakers.jsonl.partial").write_text(json.dumps(v1_rows[0] | {"audio": "a"}) + "\n")

    summary = annotate(corpus_directory, output_path, ["deep"], predictor=models["shipped"], per_speaker=True)
    assert summary.resumed == 0
    for row, v1_row in zip(read_rows(output_path), v1_rows, strict=True):
        assert row["scores"] == pytest.approx(v1_row["scores"], abs=0.02)


def test_v1_steerer_gives_released_directions(models):
    steerer = VoiceSteerer.from_pretrained(V1_DIRECTORY / "steerer", predictor=models["shipped"])
    for key, expected in EXPECTED["steerer"].items():
        change = int(key) if key.isdigit() else key
        assert steerer.compute_direction(change) == pytest.approx(expected, abs=1e-3)


def test_v1_steerer_works_with_current_default_model_after_save(predictor, tmp_path):
    VoiceSteerer.from_pretrained(V1_DIRECTORY / "steerer", predictor=predictor).save_pretrained(tmp_path)
    steerer = VoiceSteerer.from_pretrained(tmp_path)
    for key, expected in EXPECTED["steerer"].items():
        change = int(key) if key.isdigit() else key
        direction = steerer.compute_direction(change)
        assert direction @ expected > 0.95 * np.linalg.norm(direction) * np.linalg.norm(expected)


def test_v1_decomposer_gives_released_weights():
    decomposer = LISEDecomposer.from_pretrained(V1_DIRECTORY / "decomposer")
    assert decomposer.transform(MAN_PATH)[0] == pytest.approx(EXPECTED["decomposer"], abs=5e-3)


def test_v1_decomposer_with_description_from_current_encoder_raises(predictor):
    decomposer = LISEDecomposer.from_pretrained(V1_DIRECTORY / "decomposer")
    with pytest.raises(VoicelexError, match="belongs to the encoder"):
        decomposer.transform(predictor.describe(MAN_PATH))


def test_v1_listening_answers_give_released_accuracy():
    accuracy = score_answers(V1_DIRECTORY / "listening.key.json", [V1_DIRECTORY / "answers.json"])
    assert accuracy.overall == {"LISE": (6, 6), "PCA": (6, 6)}

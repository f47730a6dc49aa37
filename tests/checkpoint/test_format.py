"""Saving and loading checkpoint directories, including corrupt files and interrupted saves."""

import json
import pickle
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.support import WOMAN_PATH, run_python
from voicelex import AttributePredictor, VoicelexError
from voicelex.checkpoint.format import Checkpoint, export_bundled_models, open_checkpoint
from voicelex.checkpoint.provenance import add_provenance
from voicelex.predictor import get_engine

# Copies a checkpoint, and exits abruptly after the given number of renames.
INTERRUPTED_SAVE_SCRIPT = """
import os, sys
from voicelex.checkpoint.format import open_checkpoint

source, destination = sys.argv[1:3]
remaining_renames = int(sys.argv[3])
original_replace = os.replace

def replace_or_exit(*paths):
    global remaining_renames
    if remaining_renames == 0:
        os._exit(0)
    remaining_renames -= 1
    original_replace(*paths)

os.replace = replace_or_exit
with open_checkpoint(source, "predictor") as checkpoint:
    checkpoint.save(destination)
sys.exit("the save was not interrupted")
"""


def edit_card(directory):
    """Change the title of the card in `directory` and return the new text."""
    path = directory / "README.md"
    edited_text = path.read_text().replace("# A voicelex model", "# Our casting model")
    path.write_text(edited_text)
    return edited_text


@pytest.fixture
def checkpoint_directory(predictor, tmp_path):
    return predictor.save_pretrained(tmp_path / "model")


@pytest.fixture(scope="module")
def paper_predictor():
    return AttributePredictor.from_pretrained(head="paper")


@pytest.fixture(scope="module")
def predictor_with_new_card():
    predictor = AttributePredictor.from_pretrained()
    get_engine(predictor).model_card = "New figures"
    return predictor


@pytest.mark.parametrize("head", ["default", "paper"])
def test_save_pretrained_round_trip_preserves_model(head, tmp_path):
    original = AttributePredictor.from_pretrained(head=head)
    original.define("radio", {"calm": 1, "raspy": -0.5})
    reloaded = AttributePredictor.from_pretrained(original.save_pretrained(tmp_path))

    assert reloaded.fingerprint == original.fingerprint
    assert get_engine(reloaded).head_name == head
    expected_scores = original.describe(WOMAN_PATH, ["radio", "calm"]).scores
    assert reloaded.describe(WOMAN_PATH, ["radio", "calm"]).scores == pytest.approx(expected_scores)
    assert "LibriTTS-P" in (tmp_path / "README.md").read_text()


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda tensors: tensors.pop("encoder.projection.bias"), "missing tensor encoder.projection.bias"),
        (
            lambda tensors: tensors.pop("heads.default.features.sex_probe"),
            "missing tensor heads.default.features.sex_probe",
        ),
        (lambda tensors: tensors.update(unused=np.zeros(1)), "extra tensor unused"),
        (lambda tensors: tensors.update({"heads.default.sexes": np.zeros(2)}), "has shape"),
        (lambda tensors: tensors["encoder.projection.bias"].fill(np.nan), "NaN"),
    ],
)
def test_from_pretrained_invalid_tensor_raises(checkpoint_directory, corrupt, message):
    weights_path = checkpoint_directory / "model.safetensors"
    tensors = load_file(weights_path)
    corrupt(tensors)
    save_file(tensors, weights_path)
    with pytest.raises(VoicelexError, match=message):
        AttributePredictor.from_pretrained(checkpoint_directory)


@pytest.mark.parametrize(
    "corrupt",
    [lambda content: content[:-100], lambda _: pickle.dumps({"a": 1}), lambda _: b""],
    ids=["truncated", "pickle", "empty"],
)
def test_from_pretrained_invalid_weights_file_raises(checkpoint_directory, corrupt):
    weights_path = checkpoint_directory / "model.safetensors"
    weights_path.write_bytes(corrupt(weights_path.read_bytes()))
    with pytest.raises(VoicelexError, match="truncated, a pickle"):
        AttributePredictor.from_pretrained(checkpoint_directory)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"format_version": 4}, "version 4.*upgrade"),
        ({"format": "bert"}, "expected"),
        ({"heads": 3}, "does not describe"),
    ],
)
def test_from_pretrained_invalid_config_raises(checkpoint_directory, overrides, message):
    config_path = checkpoint_directory / "config.json"
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | overrides))
    with pytest.raises(VoicelexError, match=message):
        AttributePredictor.from_pretrained(checkpoint_directory)


def test_from_pretrained_reordered_config_raises(checkpoint_directory):
    config_path = checkpoint_directory / "config.json"
    config = json.loads(config_path.read_text())
    config["heads"]["default"]["measures"].reverse()
    config_path.write_text(json.dumps(config))
    with pytest.raises(VoicelexError, match="changed after they were saved"):
        AttributePredictor.from_pretrained(checkpoint_directory)


@pytest.mark.parametrize("location", ["runs/bset", "./a/b", "/no/such", "model", "a/b/c", Path("org/name")])
def test_from_pretrained_mistyped_path_is_not_a_hub_id(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("runs").mkdir()
    with pytest.raises(VoicelexError, match="no directory"):
        AttributePredictor.from_pretrained(location)


def test_from_pretrained_unknown_head_raises():
    with pytest.raises(VoicelexError, match=r"no head 'x'.*paper"):
        AttributePredictor.from_pretrained(head="x")


def test_from_pretrained_unknown_device_raises():
    with pytest.raises(VoicelexError, match="device 'gpu'"):
        AttributePredictor.from_pretrained(device="gpu")


def test_save_pretrained_write_error_preserves_checkpoint(
    predictor, paper_predictor, checkpoint_directory, monkeypatch
):
    original_write_bytes = Path.write_bytes

    def write_bytes_except_weights(path, content):
        if path.name.startswith(".model"):
            raise OSError("disk full")
        return original_write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", write_bytes_except_weights)
    with pytest.raises(VoicelexError, match="disk full"):
        paper_predictor.save_pretrained(checkpoint_directory)
    assert AttributePredictor.from_pretrained(checkpoint_directory).fingerprint == predictor.fingerprint
    assert len(list(checkpoint_directory.iterdir())) == 3


@pytest.mark.parametrize(("is_first_save", "rename_count"), [(False, 0), (False, 1), (False, 2), (True, 1)])
def test_save_interrupted_between_renames_leaves_valid_checkpoint(
    predictor, paper_predictor, checkpoint_directory, tmp_path, is_first_save, rename_count
):
    source = paper_predictor.save_pretrained(tmp_path / "paper")
    destination = tmp_path / "new" if is_first_save else checkpoint_directory
    run_python(INTERRUPTED_SAVE_SCRIPT, source, destination, rename_count)
    expected_model = paper_predictor if rename_count > 0 else predictor
    assert AttributePredictor.from_pretrained(destination).fingerprint == expected_model.fingerprint

    predictor.save_pretrained(destination)
    assert AttributePredictor.from_pretrained(destination).fingerprint == predictor.fingerprint


def test_save_pretrained_same_model_preserves_edited_card(predictor, checkpoint_directory):
    edited_text = edit_card(checkpoint_directory)
    predictor.save_pretrained(checkpoint_directory)
    assert (checkpoint_directory / "README.md").read_text() == edited_text
    assert len(list(checkpoint_directory.iterdir())) == 3


def test_save_pretrained_new_card_goes_beside_edited_card(
    predictor_with_new_card, checkpoint_directory, tmp_path
):
    edited_text = edit_card(checkpoint_directory)
    copy_directory = AttributePredictor.from_pretrained(checkpoint_directory).save_pretrained(
        tmp_path / "copy"
    )
    for directory in (checkpoint_directory, copy_directory):
        predictor_with_new_card.save_pretrained(directory)
        assert (directory / "README.md").read_text() == edited_text
        assert (directory / "README.new.md").read_text().startswith("New figures")


def test_save_pretrained_preserves_edited_new_card(predictor_with_new_card, checkpoint_directory):
    edit_card(checkpoint_directory)
    (checkpoint_directory / "README.new.md").write_text("User's draft")
    predictor_with_new_card.save_pretrained(checkpoint_directory)
    assert (checkpoint_directory / "README.new.md").read_text() == "User's draft"
    assert (checkpoint_directory / "README.new2.md").read_text().startswith("New figures")


def test_save_concurrent_calls_leave_files_of_one_checkpoint(tmp_path, monkeypatch):
    original_replace = Path.replace

    def replace_with_delay(path, target):
        """Without a lock, the first save renames its config after the second save has finished."""
        if threading.current_thread().name == "first" and target.name == "config.json":
            second_save.start()
            time.sleep(0.2)
        return original_replace(path, target)

    def save_checkpoint(number):
        Checkpoint("lise", {"number": number}, {"weights": np.full(3, number)}).save(tmp_path)

    monkeypatch.setattr(Path, "replace", replace_with_delay)
    first_save = threading.Thread(target=save_checkpoint, args=[1], name="first")
    second_save = threading.Thread(target=save_checkpoint, args=[2])
    first_save.start()
    first_save.join()
    second_save.join()
    assert json.loads((tmp_path / "config.json").read_text())["number"] == 2
    assert load_file(tmp_path / "model.safetensors")["weights"].tolist() == [2, 2, 2]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["config.json", "model.safetensors"]


@pytest.mark.parametrize("depth", [500, 500_000])
@pytest.mark.parametrize("file_name", ["config.json", "model.safetensors"])
def test_open_checkpoint_deeply_nested_config_raises(tmp_path, file_name, depth):
    config = '{"format": "voicelex-lise", "format_version": ' + "[" * depth + "]" * depth + "}"
    if file_name == "config.json":
        (tmp_path / file_name).write_text(config)
    else:
        save_file({}, tmp_path / file_name, {"config": config})
    with pytest.raises(VoicelexError, match=file_name), open_checkpoint(tmp_path, "lise"):
        pass


def test_export_bundled_models_does_not_replace_fitted_model(tmp_path):
    add_provenance(Checkpoint("predictor", {}, {}), {"warm": ["0"]}).save(tmp_path / "voicelex")
    with pytest.raises(VoicelexError, match="that you fitted"):
        export_bundled_models(tmp_path)


def test_save_pretrained_replaces_unedited_card(predictor_with_new_card, checkpoint_directory):
    predictor_with_new_card.save_pretrained(checkpoint_directory)
    assert (checkpoint_directory / "README.md").read_text().startswith("New figures")


def test_save_pretrained_preserves_user_readme(predictor, tmp_path):
    (tmp_path / "README.md").write_text("User's notes")
    predictor.save_pretrained(tmp_path)
    assert (tmp_path / "README.md").read_text() == "User's notes"


def test_save_pretrained_over_unrelated_config_raises(predictor, checkpoint_directory):
    (checkpoint_directory / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(VoicelexError, match="already holds"):
        predictor.save_pretrained(checkpoint_directory)

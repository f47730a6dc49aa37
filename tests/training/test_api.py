"""The objectives, encoders and resumption of `train`."""

import json
from functools import partialmethod

import numpy as np
import pytest

from tests.support import MAN_PATH, WOMAN_PATH, TrigramBackend, require_speechbrain
from voicelex import AttributePredictor, VoicelexError
from voicelex.encoders.trainable import SpeechBrainEncoder
from voicelex.predictor import get_engine
from voicelex.training import train
from voicelex.training.gradient import linear_head

END_TO_END_SETTINGS = {
    "objective": "closed-set",
    "train_encoder": True,
    "steps": 6,
    "validate_every": 2,
    "batch_size": 3,
}
SEX_CENTROIDS = {"m": [1, 0, 0, 1], "f": [0, 1, 0, 1]}


class SpectrumEncoder:
    """A custom speaker encoder: the mean magnitude in 16 low-frequency bands."""

    name = "spectral"

    def embed(self, clips):
        magnitudes = np.array([np.abs(np.fft.rfft(clip, 2**16))[:1_280] for clip in clips])
        return magnitudes.reshape(len(clips), 16, -1).mean(axis=2)


@pytest.fixture(scope="module", params=["default", "paper", "closed-set"])
def objective_run(request, word_list_table, tmp_path_factory):
    """The result and output directory of training from scratch with each objective."""
    output_directory = tmp_path_factory.mktemp("model")
    result = train(
        word_list_table,
        output_directory,
        base=None,
        objective=request.param,
        text_backend=TrigramBackend(embedding_dim=2_880),
        steps=100,
        seed=3,
    )
    return result, output_directory


def test_train_learns_new_words(objective_run):
    _, output_directory = objective_run
    loaded = AttributePredictor.from_pretrained(output_directory)
    man, woman = loaded.describe_batch([MAN_PATH, WOMAN_PATH])
    assert loaded.words == ("flutelike", "tubalike", "zippy")
    assert man.raw["tubalike"] > woman.raw["tubalike"]


def test_trained_model_generates_caption(objective_run):
    _, output_directory = objective_run
    description = AttributePredictor.from_pretrained(output_directory).describe(MAN_PATH)
    assert description.to_prompt().startswith("A speaker")


def test_train_splits_are_disjoint(objective_run):
    result, _ = objective_run
    assert not set(result.splits["train"]) & set(result.splits["validation"])


def test_train_reports_unreadable_clip(objective_run):
    result, _ = objective_run
    assert len(result.unreadable) == 1
    assert "missing.wav" in result.unreadable[0]


def test_train_writes_metrics_to_model_card(objective_run):
    result, output_directory = objective_run
    assert f"{result.figures.values['r']:.3f}" in (output_directory / "README.md").read_text()


@pytest.fixture
def interrupted_directory(word_list_table, tmp_path, monkeypatch):
    """The output directory of a run that was interrupted after its first validation."""
    sample_example = linear_head._sample_example
    call_count = 0

    def sample_until_interrupted(*args, **kwargs):
        nonlocal call_count
        call_count += 1
        if call_count > 25:
            raise KeyboardInterrupt
        return sample_example(*args, **kwargs)

    output_directory = tmp_path / "interrupted"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(linear_head, "_sample_example", sample_until_interrupted)
        train(word_list_table, output_directory, **END_TO_END_SETTINGS)
    assert (output_directory / "training/state.pt").exists()
    return output_directory


def test_train_resumed_run_equals_uninterrupted_run(word_list_table, interrupted_directory, tmp_path):
    expected = train(word_list_table, tmp_path / "uninterrupted", **END_TO_END_SETTINGS).predictor
    train(word_list_table, interrupted_directory, **END_TO_END_SETTINGS)
    assert AttributePredictor.from_pretrained(interrupted_directory).fingerprint == expected.fingerprint


def test_train_resuming_with_other_settings_raises(word_list_table, interrupted_directory):
    with pytest.raises(VoicelexError, match="unfinished run"):
        train(word_list_table, interrupted_directory, **END_TO_END_SETTINGS, seed=1)


def test_train_stops_early_without_improvement(word_list_table, tmp_path):
    train(
        word_list_table,
        tmp_path,
        objective="closed-set",
        steps=5_000,
        validate_every=5,
        patience=2,
        learning_rate=5,
    )
    log = [json.loads(line) for line in (tmp_path / "training/validation.jsonl").read_text().splitlines()]
    assert np.argmin([entry["validation_loss"] for entry in log]) == len(log) - 3
    assert log[-1]["step"] < 5_000


def test_train_ecapa_in_mixed_precision_round_trips(word_list_table, tmp_path, monkeypatch):
    require_speechbrain()
    # A narrow network and short crops, because many CPUs emulate bfloat16 slowly.
    narrow_constructor = partialmethod(SpeechBrainEncoder.__init__, channels=32)
    monkeypatch.setattr(SpeechBrainEncoder, "__init__", narrow_constructor)
    monkeypatch.setattr(linear_head, "CROP_SECONDS", 1)
    trained = train(
        word_list_table,
        tmp_path,
        encoder="ecapa",
        train_encoder=True,
        steps=2,
        batch_size=2,
        mixed_precision="bf16",
    ).predictor
    loaded = AttributePredictor.from_pretrained(tmp_path)
    assert loaded.embed(MAN_PATH) == pytest.approx(trained.embed(MAN_PATH), abs=1e-5)
    assert get_engine(trained).pipeline.external_encoder.to_config()["architecture"] == "ecapa"


@pytest.fixture(scope="module")
def custom_encoder_run(word_list_table, tmp_path_factory):
    """The predictor and output directory of training on `SpectrumEncoder`."""
    output_directory = tmp_path_factory.mktemp("model")
    return train(word_list_table, output_directory, encoder=SpectrumEncoder()).predictor, output_directory


def test_custom_encoder_model_round_trips(custom_encoder_run):
    trained, output_directory = custom_encoder_run
    loaded = AttributePredictor.from_pretrained(output_directory, encoder=SpectrumEncoder())
    assert loaded.describe(MAN_PATH).scores == trained.describe(MAN_PATH).scores


def test_custom_encoder_model_without_encoder_raises(custom_encoder_run):
    _, output_directory = custom_encoder_run
    with pytest.raises(VoicelexError, match=r"'spectral'.*not stored"):
        AttributePredictor.from_pretrained(output_directory).describe(MAN_PATH)


def test_bundled_model_with_custom_encoder_raises():
    with pytest.raises(VoicelexError, match="built-in encoder"):
        AttributePredictor.from_pretrained(encoder=SpectrumEncoder())


@pytest.fixture(scope="module")
def embedding_predictor(word_list_table, tmp_path_factory):
    """A model that was trained on precomputed four-dimensional embeddings."""
    rng = np.random.default_rng(0)
    embeddings = {}
    for sex, centroid in SEX_CENTROIDS.items():
        for index in range(8):
            embeddings[f"{sex}{index}"] = rng.normal(centroid, 0.1, (2, 4))
    output_directory = tmp_path_factory.mktemp("model")
    train(word_list_table, output_directory, embeddings=embeddings)
    return AttributePredictor.from_pretrained(output_directory)


def test_train_learns_from_precomputed_embeddings(embedding_predictor):
    descriptions = embedding_predictor.describe_embeddings(list(SEX_CENTROIDS.values()))
    assert [description.top(1)[0][0] for description in descriptions] == ["tubalike", "flutelike"]


def test_embedding_model_wrong_dimension_raises(embedding_predictor):
    with pytest.raises(VoicelexError, match=r"expected \(n, 4\)"):
        embedding_predictor.describe_embeddings(np.ones(5))

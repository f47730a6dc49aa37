"""Each interface with a large model, whose backbone here is tiny and random."""

import io
import pickle
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
from torch.nn.utils.rnn import pad_sequence

from tests.encoders.support import create_tiny_backbone, create_tiny_large_predictor
from tests.support import MAN_PATH, WOMAN_PATH
from voicelex import AttributePredictor, VoicelexError
from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.source import Clip
from voicelex.checkpoint.format import open_checkpoint
from voicelex.corpus import VoiceIndex, annotate
from voicelex.errors import CheckpointError, DataError
from voicelex.model import create_checkpoint
from voicelex.onnx_export import export_onnx
from voicelex.predictor import get_engine
from voicelex.runtime.pipeline import EncoderPipeline
from voicelex.training import train
from voicelex.tts import VoiceLoss


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return create_tiny_backbone(tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="module")
def large_predictor(backbone):
    return create_tiny_large_predictor(backbone)


@pytest.fixture(scope="module")
def man(large_predictor):
    return large_predictor.describe(MAN_PATH)


@pytest.fixture(scope="module")
def checkpoint_directory(large_predictor, tmp_path_factory):
    return large_predictor.save_pretrained(tmp_path_factory.mktemp("large"))


def get_statistics(description):
    return description._features.backbone_statistics


def test_size_names_each_model(large_predictor, predictor):
    assert (predictor.size, large_predictor.size) == ("base", "large")


def test_describe_uses_backbone_and_keeps_embedding(large_predictor, man, predictor):
    assert np.abs(man.vector - predictor.describe(MAN_PATH).vector).max() > 0.05
    np.testing.assert_allclose(large_predictor.embed(MAN_PATH), predictor.embed(MAN_PATH), atol=1e-5)


def test_describe_batch_matches_single_clips(large_predictor, man_samples):
    clips = [np.resize(man_samples, length) for length in (195_001, 193_000, 30_001, 29_000)]
    descriptions = large_predictor.describe_batch(clips, sample_rate=SAMPLE_RATE)
    for clip, actual in zip(clips, descriptions, strict=True):
        expected = large_predictor.describe(clip, sample_rate=SAMPLE_RATE)
        np.testing.assert_allclose(actual.vector, expected.vector, atol=1e-3)


def test_describe_adds_windows_of_long_clip(large_predictor, man_samples):
    window = np.resize(man_samples, 30 * SAMPLE_RATE)
    actual, expected = large_predictor.describe_batch([np.tile(window, 2), window], sample_rate=SAMPLE_RATE)
    np.testing.assert_allclose(get_statistics(actual), get_statistics(expected), atol=1e-4)


def test_describe_gives_each_speaker_of_clip_own_statistics(large_predictor, man_samples, woman_samples):
    description = large_predictor.describe((np.concatenate([man_samples, woman_samples]), SAMPLE_RATE))
    first, second = (speaker.backbone_statistics for speaker in description._features.speakers)
    assert first.shape == get_statistics(description).shape
    assert np.abs(first - second).max() > 0.01


def test_describe_conversation_encodes_each_speaker_alone(large_predictor, man_samples, woman_samples):
    class UnseekableFile(io.BytesIO):
        def seekable(self):
            return False

    samples = np.concatenate([np.zeros(SAMPLE_RATE), man_samples, woman_samples])
    file = io.BytesIO()
    soundfile.write(file, samples, SAMPLE_RATE, "FLOAT", format="WAV")
    speakers = large_predictor.describe_conversation(Clip(UnseekableFile(file.getvalue()), start=1))
    assert len(speakers) == 2
    for speaker in speakers:
        turns = [
            samples[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)] for start, end in speaker.turns
        ]
        expected = large_predictor.describe((np.concatenate(turns), SAMPLE_RATE))
        np.testing.assert_allclose(get_statistics(speaker.description), get_statistics(expected), atol=1e-3)


def test_module_matches_describe(large_predictor, man, man_samples):
    clips = [torch.from_numpy(man_samples), torch.from_numpy(np.tile(man_samples, 3))]
    lengths = torch.tensor([len(clip) for clip in clips])
    vectors = large_predictor.as_module()(pad_sequence(clips, batch_first=True), lengths)
    np.testing.assert_allclose(vectors[0], man.vector, atol=1e-3)


def test_loss_backpropagates_through_frozen_backbone(large_predictor, man, woman_samples):
    voice_loss = VoiceLoss(large_predictor)
    waveforms = torch.from_numpy(woman_samples[None, :32_000]).requires_grad_()
    (gradient,) = torch.autograd.grad(voice_loss(waveforms, None, man, sample_rate=16_000), waveforms)
    voice_loss.voice.backbone.register_forward_hook(lambda _module, _inputs, states: states.detach())
    (compact_gradient,) = torch.autograd.grad(voice_loss(waveforms, None, man, sample_rate=16_000), waveforms)
    assert gradient.isfinite().all()
    assert not torch.allclose(gradient, compact_gradient)
    assert not any(parameter.requires_grad for parameter in voice_loss.parameters())


def test_condition_matches_describe(large_predictor, man):
    conditioning = large_predictor.condition([MAN_PATH, "a deep man"])
    np.testing.assert_allclose(conditioning.vector[0], man.vector, atol=1e-4)


def test_pickled_predictor_matches(large_predictor, man):
    restored = pickle.loads(pickle.dumps(large_predictor))
    np.testing.assert_allclose(restored.describe(MAN_PATH).vector, man.vector, atol=1e-5)


def test_annotations_are_searchable(large_predictor, man, tmp_path):
    annotate([MAN_PATH, WOMAN_PATH], tmp_path / "voices.jsonl", predictor=large_predictor)
    index = VoiceIndex.load(tmp_path / "voices.jsonl", predictor=large_predictor)
    np.testing.assert_allclose(index.vectors[0], man.vector, atol=1e-2)


def test_export_onnx_raises(large_predictor, tmp_path):
    vocabulary = get_engine(large_predictor).build_vocabulary()
    with pytest.raises(VoicelexError, match="large model cannot be exported"):
        export_onnx(large_predictor.as_module(), vocabulary, tmp_path / "large.onnx")


def test_checkpoint_names_backbone_without_its_weights(checkpoint_directory, backbone):
    with open_checkpoint(checkpoint_directory, "predictor") as checkpoint:
        assert checkpoint.version == 3
        assert checkpoint.config["backbone"] == backbone.to_state()
        assert {name.partition(".")[0] for name in checkpoint.tensors} == {"encoder", "heads"}


def test_saved_model_loads_as_large(checkpoint_directory, large_predictor, man):
    restored = AttributePredictor.from_pretrained(checkpoint_directory, device="cpu")
    assert (restored.size, restored.fingerprint) == ("large", large_predictor.fingerprint)
    np.testing.assert_allclose(restored.describe(MAN_PATH).vector, man.vector, atol=1e-5)


def test_checkpoint_without_encoder_uses_bundled_encoder(large_predictor, tmp_path):
    engine = get_engine(large_predictor)
    checkpoint = create_checkpoint(engine.pipeline, {"default": engine.head}, {}, None, copy_encoder=False)
    assert all(name.startswith("heads.") for name in checkpoint.tensors)
    assert AttributePredictor.from_pretrained(checkpoint.save(tmp_path)).fingerprint == engine.fingerprint

    checkpoint.config["encoder"]["bundled"] = "0123456789abcdef"
    with pytest.raises(CheckpointError, match="needs the bundled encoder '0123456789abcdef'"):
        AttributePredictor.from_pretrained(checkpoint.save(tmp_path))


def test_from_pretrained_mismatched_layers_raise(large_predictor, backbone, tmp_path):
    engine = get_engine(large_predictor)
    pipeline = EncoderPipeline(engine.pipeline.encoder, backbone=replace(backbone, layers=(1, 3)))
    create_checkpoint(pipeline, {"default": engine.head}, {}, None, copy_encoder=False).save(tmp_path)
    with pytest.raises(CheckpointError, match=r"backbone layers \(1, 2\)"):
        AttributePredictor.from_pretrained(tmp_path)


def test_from_pretrained_unknown_size_raises():
    with pytest.raises(VoicelexError, match="size is 'small'; expected 'base' or 'large'"):
        AttributePredictor.from_pretrained(size="small")


def test_from_pretrained_large_size_with_base_checkpoint_raises(predictor, tmp_path):
    with pytest.raises(CheckpointError, match="is a base model"):
        AttributePredictor.from_pretrained(predictor.save_pretrained(tmp_path), size="large")


@pytest.mark.parametrize("arguments", [{"base": None}, {"objective": "paper"}])
def test_train_large_size_from_scratch_raises(arguments, tmp_path):
    with pytest.raises(DataError, match="size is 'large'"):
        train(tmp_path / "ratings.csv", tmp_path / "model", size="large", **arguments)


def test_train_adds_word_to_large_model(checkpoint_directory, corpus_directory, man, tmp_path):
    rows = [f"{path},{path.parent.name},{path.parent.name[1]}" for path in corpus_directory.glob("*/0.wav")]
    (tmp_path / "ratings.csv").write_text("\n".join(["audio,speaker,zesty", *rows]))
    train(tmp_path / "ratings.csv", tmp_path / "model", base=checkpoint_directory, device="cpu")
    trained = AttributePredictor.from_pretrained(tmp_path / "model", device="cpu")
    assert trained.size == "large"
    assert "zesty" in trained.words
    np.testing.assert_allclose(trained.describe(MAN_PATH).vector[: len(man.vector)], man.vector, atol=1e-3)

"""Loading of SpeechBrain models, checked against SpeechBrain's own inference."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.support import require_speechbrain, run_python
from voicelex import VoicelexError
from voicelex.encoders.trainable import SpeechBrainEncoder

CONFIG_FILE = "hyperparams.yaml"
WEIGHTS_FILE = "embedding_model.ckpt"
ECAPA = "ECAPA_TDNN.ECAPA_TDNN\n  input_size: !ref <n_mels>\n  channels: [32, 32, 32, 32, 96]"
XVECTOR = "Xvector.Xvector\n  in_channels: !ref <n_mels>\n  activation: !name:torch.nn.LeakyReLU"
CONFIG_TEMPLATE = """
n_mels: {n_mels}
compute_features: !new:speechbrain.lobes.features.Fbank
  n_mels: !ref <n_mels>
  {fbank_options}
normalization: !new:speechbrain.processing.features.InputNormalization
  norm_type: sentence
  std_norm: False
embedding_model: !new:speechbrain.lobes.models.{model}
modules:
  compute_features: !ref <compute_features>
  mean_var_norm: !ref <normalization>
  embedding_model: !ref <embedding_model>
"""
CONFIGS = {
    "ecapa": CONFIG_TEMPLATE.format(n_mels=80, fbank_options="", model=ECAPA),
    "xvector": CONFIG_TEMPLATE.format(n_mels=24, fbank_options="", model=XVECTOR),
    "60 mels": CONFIG_TEMPLATE.format(
        n_mels=60, fbank_options="left_frames: 0\n  deltas: false", model=f"{ECAPA}\n  lin_neurons: 256"
    ),
    "20 ms hop": CONFIG_TEMPLATE.format(
        n_mels=40,
        fbank_options="hop_length: 20\n  f_max: 7600",
        model=f"{ECAPA}\n  dilations: [1, 1, 2, 2, 1]",
    ),
}


def write_speechbrain_model(directory, config):
    """Write `config` and random weights to `directory`, and return SpeechBrain's own encoder for them."""
    require_speechbrain()
    from hyperpyyaml import load_hyperpyyaml
    from speechbrain.inference.classifiers import EncoderClassifier

    torch.manual_seed(0)
    hyperparameters = load_hyperpyyaml(config)
    torch.save(hyperparameters["embedding_model"].state_dict(), directory / WEIGHTS_FILE)
    (directory / CONFIG_FILE).write_text(config)
    return EncoderClassifier(hyperparameters["modules"], hyperparameters, run_opts={"device": "cpu"})


@pytest.fixture(scope="module", params=CONFIGS)
def model(request, tmp_path_factory):
    """A model as loaded by voicelex and by SpeechBrain. Executing its config would create `marker_path`."""
    directory = tmp_path_factory.mktemp("speechbrain")
    reference = write_speechbrain_model(directory, CONFIGS[request.param])
    marker_path = directory / "executed"
    with (directory / CONFIG_FILE).open("a") as file:
        file.write(f"unused: !apply:os.mkdir [{marker_path}]\ndata_directory: !PLACEHOLDER\n")
    encoder = SpeechBrainEncoder.from_pretrained(directory)
    return SimpleNamespace(encoder=encoder, reference=reference, marker_path=marker_path)


@pytest.fixture(scope="module")
def clips(man_samples, woman_samples):
    return [man_samples[:16_000], woman_samples[:48_000]]


def test_embed_matches_speechbrain(model, clips):
    for clip, actual in zip(clips, model.encoder.embed(clips), strict=True):
        expected = model.reference.encode_batch(torch.from_numpy(clip)).numpy()
        assert np.abs(actual - expected).max() < 1e-4


def test_embed_is_batch_invariant(model, clips):
    for clip, batched_embedding in zip(clips, model.encoder.embed(clips), strict=True):
        assert (batched_embedding == model.encoder.embed([clip])[0]).all()


def test_embed_accepts_very_short_clip(model, man_samples):
    assert np.isfinite(model.encoder.embed([man_samples[8_000:8_300]])).all()


def test_from_state_restores_embeddings(model, clips):
    config = json.loads(json.dumps(model.encoder.to_config()))
    restored = SpeechBrainEncoder.from_state(config, model.encoder.to_tensors())
    assert (restored.embed(clips) == model.encoder.embed(clips)).all()


def test_from_pretrained_does_not_execute_config(model):
    assert not model.marker_path.exists()


@pytest.mark.parametrize("config_name", ["xvector", "60 mels"])
def test_from_pretrained_without_config_infers_model_and_warns(config_name, tmp_path, caplog):
    write_speechbrain_model(tmp_path, CONFIGS[config_name])
    expected_name = SpeechBrainEncoder.from_pretrained(tmp_path).name
    (tmp_path / CONFIG_FILE).unlink()
    assert SpeechBrainEncoder.from_pretrained(tmp_path).name == expected_name
    assert "has no hyperparams.yaml" in caplog.text


@pytest.mark.parametrize(
    ("original", "replacement", "cause"),
    [
        (
            "new:speechbrain.lobes.features.Fbank",
            "name:speechbrain.Tacotron2.mel_spectogram",
            "mel_spectogram",
        ),
        ("compute_features:", "n_mel_channels:", "mel spectrogram"),
        ("ECAPA_TDNN.ECAPA_TDNN", "ResNet.ResNet", "ResNet"),
        ("  n_mels: !ref <n_mels>", "  deltas: True", "deltas: True"),
        ("  n_mels: !ref <n_mels>", "  sample_rate: 8000", "sample_rate: 8000"),
        ("n_mels: 80", "n_mels: 80\nsample_rate: 8000", "sample_rate is 8000"),
        ("n_mels: 80", "n_mels: !apply:int [80]", "n_mels: !apply:int"),
        ("n_mels: 80", "n_mels: !ref <n_mels>", "n_mels: !ref"),
        ("norm_type: sentence", "norm_type: global", "norm_type: 'global'"),
        ("  std_norm: False\n", "", "std_norm: True"),
        ("  input_size: !ref <n_mels>", "  activation: !name:torch.nn.GELU", "GELU"),
        ("n_mels: 80", "n_mels: !!python/object/apply:int [80]", "not readable YAML"),
        ("n_mels: 80", "n_mels: [80", "not readable YAML"),
        (CONFIGS["ecapa"], "a/symlink/that/was/copied/as/text", "no settings"),
    ],
    ids=lambda text: text[:30],
)
def test_from_pretrained_error_mentions_unsupported_setting(tmp_path, original, replacement, cause):
    (tmp_path / CONFIG_FILE).write_text(CONFIGS["ecapa"].replace(original, replacement))
    with pytest.raises(VoicelexError, match=cause):
        SpeechBrainEncoder.from_pretrained(tmp_path)


def test_from_pretrained_reports_shape_mismatch_instead_of_corruption(tmp_path):
    write_speechbrain_model(tmp_path, CONFIGS["60 mels"])
    (tmp_path / CONFIG_FILE).write_text(CONFIGS["ecapa"])
    with pytest.raises(VoicelexError, match=r"does not fit the model that.*\(32, 60, 5\)") as raised:
        SpeechBrainEncoder.from_pretrained(tmp_path)
    assert "download" not in str(raised.value)


def test_from_pretrained_unknown_architecture_raises(tmp_path):
    torch.save({"conv1.weight": torch.ones(8, 1, 3, 3)}, tmp_path / WEIGHTS_FILE)
    with pytest.raises(VoicelexError, match=r"another network.*ResNet"):
        SpeechBrainEncoder.from_pretrained(tmp_path)


def test_from_pretrained_does_not_execute_pickled_code(tmp_path):
    marker_path = tmp_path / "executed"

    class MarkerCreator:
        def __reduce__(self):
            return marker_path.touch, ()

    torch.save(MarkerCreator(), tmp_path / WEIGHTS_FILE)
    with pytest.raises(VoicelexError, match="plain weights"):
        SpeechBrainEncoder.from_pretrained(tmp_path)
    assert not marker_path.exists()


def test_speechbrain_encoder_preserves_torch_settings():
    require_speechbrain()
    code = """
import torch
from voicelex.encoders.trainable import SpeechBrainEncoder
SpeechBrainEncoder()
print(torch.get_float32_matmul_precision())
"""
    assert run_python(code).strip() == "highest"

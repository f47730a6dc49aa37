"""Backbones for tests, and a large model that needs no download."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from tests.heads.support import add_random_backbone_inputs
from voicelex import AttributePredictor
from voicelex.encoders.backbone import Backbone, download_backbone
from voicelex.encoders.backbone_config import BackboneConfig
from voicelex.errors import CheckpointError
from voicelex.model import load_model
from voicelex.runtime.pipeline import EncoderPipeline

TINY_WIDTH = 16
WHISPER_TINY = BackboneConfig(
    "openai/whisper-tiny", "169d4a4341b33bc18d8881c4b69c2e104e1cc0af", layers=(1, 2)
)


def create_tiny_backbone(directory: Path) -> BackboneConfig:
    """Write a Whisper encoder with three small random layers, and select the first two."""
    architecture = {
        "d_model": TINY_WIDTH,
        "num_mel_bins": 80,
        "encoder_attention_heads": 2,
        "encoder_ffn_dim": 2 * TINY_WIDTH,
    }
    all_layers = BackboneConfig(str(directory), "0" * 40, layers=(3,))
    generator = torch.Generator().manual_seed(0)
    weights = {
        f"model.encoder.{name}": 0.3 * torch.randn(tensor.shape, generator=generator)
        for name, tensor in Backbone(all_layers, architecture).state_dict().items()
    }
    directory.mkdir(parents=True, exist_ok=True)
    save_file(weights, directory / "model.safetensors")
    (directory / "config.json").write_text(json.dumps(architecture))
    return BackboneConfig(str(directory), "0" * 40, layers=(1, 2))


def create_tiny_large_predictor(backbone: BackboneConfig) -> AttributePredictor:
    """Return the default model with a probe that also depends on the result of `create_tiny_backbone`."""
    components = load_model(device="cpu")
    statistics_dim = 2 * len(backbone.layers) * TINY_WIDTH
    head = add_random_backbone_inputs(components.head, backbone.layers, statistics_dim)
    pipeline = EncoderPipeline(components.pipeline.encoder, backbone=backbone)
    return AttributePredictor(components._replace(pipeline=pipeline, head=head))


def require_backbone(config: BackboneConfig) -> Path:
    """Return the backbone's directory, or skip the test if it cannot be downloaded."""
    try:
        return download_backbone(config)
    except CheckpointError as error:
        pytest.skip(f"needs a model from the Hub: {error}")

"""Speed of the large model, relative to a bare forward pass of its backbone and to the base model."""

from functools import cache, partial

import torch
from audio_calls import call_for_each
from material import prepare_clips, prepare_recording
from shared import load_predictor, print_table, time_interleaved
from torch.nn.functional import gelu

from voicelex import AttributePredictor
from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.windows import load_samples
from voicelex.encoders.backbone import download_backbone
from voicelex.predictor import get_engine

_CLIP_COUNT = 8


@cache
def load_large_predictor():
    return AttributePredictor.from_pretrained(size="large")


def create_bare_forward(predictor, paths):
    """Return a function that runs transformers' own layers on the precomputed features of `paths`.

    It has the same layers and windows as the predictor's backbone, and pads nothing.
    """
    from transformers import WhisperFeatureExtractor, WhisperModel

    config = get_engine(predictor).pipeline.backbone
    model = WhisperModel.from_pretrained(download_backbone(config), dtype=torch.float32)
    encoder = model.encoder.to(predictor.device)
    extract_features = WhisperFeatureExtractor(feature_size=model.config.num_mel_bins)
    windows = []
    for path in paths:
        inputs = extract_features(
            load_samples(path), sampling_rate=SAMPLE_RATE, padding=False, return_tensors="pt"
        )
        window_frames = config.window_seconds * SAMPLE_RATE // extract_features.hop_length
        windows += inputs.input_features.to(predictor.device).split(window_frames, dim=2)

    @torch.inference_mode()
    def run_layers():
        for features in windows:
            hidden = gelu(encoder.conv2(gelu(encoder.conv1(features)))).mT
            hidden = hidden + encoder.embed_positions.weight[: hidden.shape[1]]
            for layer in encoder.layers[: config.layers[-1]]:
                hidden = layer(hidden, None)
            hidden.cpu()

    return run_layers


def benchmark_large_size():
    large_predictor = load_large_predictor()
    clips = prepare_clips()[:_CLIP_COUNT]
    short_clips = [prepare_recording("1s.flac")] * _CLIP_COUNT
    rows = []
    for input_name, paths in {"FLAC clips": clips, "1 s clips": short_clips}.items():
        jobs = {
            "bare": create_bare_forward(large_predictor, paths),
            "large describe": partial(call_for_each, large_predictor.describe, paths),
            "base describe": partial(call_for_each, load_predictor().describe, paths),
            "large describe_batch": partial(large_predictor.describe_batch, paths),
            "base describe_batch": partial(load_predictor().describe_batch, paths),
        }
        seconds = time_interleaved(jobs, rounds=2)
        for call in ("describe", "describe_batch"):
            large_seconds = seconds[f"large {call}"]
            ratios = (large_seconds / seconds["bare"], large_seconds / seconds[f"base {call}"])
            rows.append((input_name, call, f"{ratios[0]:.2f}", f"{ratios[1]:.0f}"))
    header = ["Input", "Call", "Time over a bare forward pass", "Time over the base model's"]
    print_table(f"The large model on {large_predictor.device}", header, rows)

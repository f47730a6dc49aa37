"""The frozen Whisper encoder whose hidden states the large model pools and the compact encoder learns from.

The layers are defined here because importing them from transformers takes longer than importing torch, and
its encoder accepts neither an attention mask nor input shorter than 30 s.
"""

import json
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.nn import functional as F

from voicelex.audio.constants import FRAME_RATE, HOP_LENGTH, SAMPLE_RATE
from voicelex.audio.resampling import remove_dc_offset
from voicelex.checkpoint.format import CONFIG_FILE, WEIGHTS_FILE
from voicelex.checkpoint.hub import translate_hub_errors
from voicelex.encoders.backbone_config import MAX_WINDOW_SECONDS, BackboneConfig
from voicelex.encoders.compact.model import GROUP_FRAMES, MIN_PEAK
from voicelex.encoders.compact.network import compute_mean_and_std
from voicelex.encoders.compact.spectrum import create_triangular_filters
from voicelex.errors import CheckpointError

_INPUT_RMS = 0.05  # Whisper's features depend on the level, so every window is scaled to this one
# Whisper's own feature extractor.
_FFT_SIZE = 400
_MEL_HOP_LENGTH = HOP_LENGTH // 2
_MIN_MEL_POWER = 1e-10
_DYNAMIC_RANGE_BELS = 8.0
# Slaney's mel scale is linear up to this frequency, and logarithmic above it.
_BREAK_HZ = 1_000
_BREAK_MELS = 15
_MELS_PER_LOG_UNIT = 27 / np.log(6.4)


class Backbone(nn.Module):
    """Whisper's encoder, up to the last layer that `config` selects. Create one with `from_config`.

    It is differentiable, never synchronizes with the host, and gives a clip the same states in any batch.
    The input is not padded to 30 s, since the padding would take most of the computation. Submodules are
    named as in the Hub's weights file.

    Args:
        config: The layers to return, and the window's duration.
        architecture: The contents of the Hub's `config.json`, of which only the sizes are read.
    """

    def __init__(self, config: BackboneConfig, architecture: dict[str, Any]) -> None:
        super().__init__()
        self.config = config
        self.width = width = int(architecture["d_model"])
        self.log_mel = _LogMelSpectrogram(architecture["num_mel_bins"])
        with torch.device("meta"):
            self.conv1 = _UninitializedConv1d(architecture["num_mel_bins"], width, kernel_size=3, padding=1)
            self.conv2 = _UninitializedConv1d(width, width, kernel_size=3, stride=2, padding=1)
            positions = torch.empty(MAX_WINDOW_SECONDS * FRAME_RATE, width)
            self.embed_positions = nn.Embedding.from_pretrained(positions)
            self.layers = nn.ModuleList(
                _TransformerLayer(
                    width, architecture["encoder_attention_heads"], architecture["encoder_ffn_dim"]
                )
                for _ in range(config.layers[-1])
            )

    @classmethod
    def from_config(cls, config: BackboneConfig) -> Self:
        """Load frozen float32 weights on the CPU, downloading them if they are not cached.

        Float32 weights are memory-mapped, so worker processes share one copy.

        Raises:
            CheckpointError: If the files are unavailable, or are not a Whisper model with these layers.
        """
        directory = download_backbone(config)
        try:
            backbone = cls(config, json.loads((directory / CONFIG_FILE).read_bytes()))
            with safe_open(directory / WEIGHTS_FILE, "pt") as weights_file:
                weights = {
                    name: weights_file.get_tensor(f"model.encoder.{name}").float()
                    for name in backbone.state_dict()
                }
            backbone.load_state_dict(weights, assign=True)
        except (OSError, SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
            raise CheckpointError(
                f"{directory} does not hold a Whisper encoder with {config.layers[-1]} layers ({error!r}). "
                f"If the download is damaged, run: hf download {config.repo_id} {CONFIG_FILE} {WEIGHTS_FILE} "
                f"--revision {config.revision} --force-download"
            ) from error
        return backbone.eval().requires_grad_(False)

    @property
    def statistics_dim(self) -> int:
        """The size of `ClipFeatures.backbone_statistics`."""
        return 2 * len(self.config.layers) * self.width

    @property
    def moments_dim(self) -> int:
        """The number of columns that `compute_group_moments` returns."""
        return self.statistics_dim + 1

    def forward(self, waveforms: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Return the layer-normalized states of the selected layers, for each complete 20 ms frame.

        Args:
            waveforms: 16 kHz waveforms of shape (batch, samples), of any duration.
            lengths: The number of valid samples in each row, of shape (batch,). None means all.

        Returns:
            Shape (batch, frames, layers * width). The states of padding are finite but meaningless.
        """
        frame_count = waveforms.shape[1] // HOP_LENGTH
        window_frames = self.config.window_seconds * FRAME_RATE
        window_states = [
            waveforms.new_zeros(len(waveforms), 0, self.statistics_dim // 2, dtype=torch.float32)
        ]
        for start in range(0, frame_count, window_frames):
            end = min(start + window_frames, frame_count)
            frame_counts = None if lengths is None else (lengths // HOP_LENGTH - start).clamp(0, end - start)
            window = waveforms[:, start * HOP_LENGTH : end * HOP_LENGTH]
            window_states.append(self._encode_window(window, frame_counts))
        return torch.cat(window_states, dim=1)

    def compute_group_moments(
        self, waveforms: Tensor, lengths: Tensor | None, speech_weights: Tensor
    ) -> Tensor:
        """Return sum(w * h), sum(w * h^2) and sum(w) over each of the compact encoder's frame groups.

        Args:
            waveforms: As for `forward`, which gives the states h.
            lengths: As for `forward`.
            speech_weights: `SufficientStatistics.speech_weights`, which are the weights w.

        Returns:
            Shape (batch, groups, moments_dim).
        """
        states = self(waveforms, lengths)
        frame_count = states.shape[1]
        weights = speech_weights[:, GROUP_FRAMES : GROUP_FRAMES + frame_count]
        if lengths is not None:
            weights = weights * _create_mask(lengths // HOP_LENGTH, frame_count)
        padding = (GROUP_FRAMES, speech_weights.shape[1] - GROUP_FRAMES - frame_count)
        weights = F.pad(weights, padding).unflatten(1, (-1, 1, GROUP_FRAMES))
        states = F.pad(states, (0, 0, *padding)).unflatten(1, (-1, GROUP_FRAMES))
        with torch.autocast(states.device.type, enabled=False):
            sums = [weights @ states, weights @ states.square(), weights.sum(3, keepdim=True)]
        return torch.cat(sums, dim=3)[:, :, 0]

    def finalize_statistics(self, moments: Tensor) -> Tensor:
        """Convert (batch, moments_dim) sums over any frame groups to `FeatureBatch.backbone_statistics`."""
        means_and_stds = compute_mean_and_std(moments[:, :-1], speech_frames=moments[:, -1])
        return means_and_stds.unflatten(1, (2, -1, self.width)).transpose(1, 2).flatten(1)

    def convert_linear_layers(self, dtype: torch.dtype) -> None:
        """Run the matrix products in `dtype`. The residual stream and its normalization stay in float32."""
        for module in self.modules():
            if isinstance(module, nn.Linear):
                module.to(dtype)

    def _encode_window(self, window: Tensor, frame_counts: Tensor | None) -> Tensor:
        """Encode (batch, frames * HOP_LENGTH) samples with (batch,) valid frames. None means no padding."""
        frame_count = window.shape[1] // HOP_LENGTH
        key_mask = None
        if frame_counts is None:
            frame_counts = torch.full((len(window),), frame_count, device=window.device)
        else:
            # A row without frames attends to its first one, because a softmax over nothing is NaN.
            key_mask = _create_mask(frame_counts.clamp_min(1), frame_count)[:, None, None]
        with torch.autocast(window.device.type, enabled=False):
            features = self.log_mel(window.float(), frame_counts * HOP_LENGTH)
        hidden = F.gelu(self.conv2(F.gelu(self.conv1(features)))).mT
        hidden = (hidden + self.embed_positions.weight[:frame_count]).contiguous()

        layer_states = []
        for layer_number, layer in enumerate(self.layers, start=1):
            hidden = layer(hidden, key_mask)
            if layer_number in self.config.layers:
                layer_states.append(F.layer_norm(hidden, (self.width,)))
        return torch.cat(layer_states, dim=2)


def download_backbone(config: BackboneConfig) -> Path:
    """Return the directory of a backbone's files. Unless they are cached, download them with a progress bar.

    Raises:
        CheckpointError: If the files are not cached and the Hub cannot be reached.
    """
    if Path(config.repo_id).is_absolute():
        return Path(config.repo_id)
    from huggingface_hub import hf_hub_download

    size = f" ({config.download_megabytes} MB)" if config.download_megabytes else ""
    with translate_hub_errors(
        f"this model needs {config.repo_id}{size}, which is not cached and did not download from the "
        "Hugging Face Hub. Connect once to cache it, or use the base model, which works offline. The cause"
    ):
        hf_hub_download(config.repo_id, CONFIG_FILE, revision=config.revision)
        return Path(hf_hub_download(config.repo_id, WEIGHTS_FILE, revision=config.revision)).parent


class _LogMelSpectrogram(nn.Module):
    """Whisper's input features for a padded batch. Each row gets the features that it would get alone."""

    taper: Tensor
    filters: Tensor  # (frequency bins, mel bands)

    def __init__(self, band_count: int) -> None:
        super().__init__()
        self.register_buffer("taper", torch.hann_window(_FFT_SIZE), persistent=False)
        self.register_buffer("filters", _create_mel_filters(band_count), persistent=False)

    def forward(self, samples: Tensor, lengths: Tensor) -> Tensor:
        """Map (batch, samples) waveforms to (batch, bands, samples / 160) features that are 0 in padding."""
        samples = _reflect_edges(_normalize_level(samples, lengths), lengths)
        windows = samples.unfold(1, _FFT_SIZE, _MEL_HOP_LENGTH)[:, :-1]
        spectra = torch.fft.rfft(windows * self.taper)
        mask = _create_mask(lengths // _MEL_HOP_LENGTH, windows.shape[1])[..., None]
        mel_power = (spectra.real.square() + spectra.imag.square()) @ self.filters * mask
        log_power = mel_power.clamp_min(_MIN_MEL_POWER).log10()
        log_power = log_power.maximum(log_power.amax((1, 2), keepdim=True) - _DYNAMIC_RANGE_BELS)
        return ((log_power + 4) / 4 * mask).mT


def _create_mel_filters(band_count: int) -> Tensor:
    """Return triangular filters of unit area on Slaney's mel scale, of shape (frequency bins, band_count)."""
    max_mels = _BREAK_MELS + _MELS_PER_LOG_UNIT * np.log(SAMPLE_RATE / 2 / _BREAK_HZ)
    mels = np.linspace(0, max_mels, band_count + 2)
    log_scale_factors = np.exp((mels - _BREAK_MELS) / _MELS_PER_LOG_UNIT)
    edges_hz = _BREAK_HZ * np.where(mels < _BREAK_MELS, mels / _BREAK_MELS, log_scale_factors)
    areas = (edges_hz[2:] - edges_hz[:-2]) / 2
    return torch.tensor(create_triangular_filters(_FFT_SIZE, edges_hz) / areas, dtype=torch.float32)


class _UninitializedLinear(nn.Linear):
    def reset_parameters(self) -> None:
        """Do nothing. Random numbers on the meta device would import SymPy, which is slow."""


class _UninitializedConv1d(nn.Conv1d):
    def reset_parameters(self) -> None:
        """Do nothing, as in `_UninitializedLinear`."""


class _SelfAttention(nn.Module):
    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self._head_count = head_count
        self.q_proj = _UninitializedLinear(width, width)
        self.k_proj = _UninitializedLinear(width, width, bias=False)
        self.v_proj = _UninitializedLinear(width, width)
        self.out_proj = _UninitializedLinear(width, width)

    def forward(self, hidden: Tensor, key_mask: Tensor | None) -> Tensor:
        queries, keys, values = (
            projection(hidden).unflatten(2, (self._head_count, -1)).transpose(1, 2)
            for projection in (self.q_proj, self.k_proj, self.v_proj)
        )
        attended = F.scaled_dot_product_attention(queries, keys, values, key_mask)
        return self.out_proj(attended.transpose(1, 2).flatten(2))


class _TransformerLayer(nn.Module):
    def __init__(self, width: int, head_count: int, feedforward_dim: int) -> None:
        super().__init__()
        self.self_attn_layer_norm = nn.LayerNorm(width)
        self.self_attn = _SelfAttention(width, head_count)
        self.final_layer_norm = nn.LayerNorm(width)
        self.fc1 = _UninitializedLinear(width, feedforward_dim)
        self.fc2 = _UninitializedLinear(feedforward_dim, width)

    def forward(self, hidden: Tensor, key_mask: Tensor | None) -> Tensor:
        dtype = self.fc1.weight.dtype
        hidden = hidden + self.self_attn(self.self_attn_layer_norm(hidden).to(dtype), key_mask)
        return hidden + self.fc2(F.gelu(self.fc1(self.final_layer_norm(hidden).to(dtype))))


def _create_mask(counts: Tensor, size: int) -> Tensor:
    """Return a (batch, size) mask that is true for the first `counts` elements of each row."""
    return torch.arange(size, device=counts.device) < counts[:, None]


def _normalize_level(samples: Tensor, lengths: Tensor) -> Tensor:
    """Remove each row's DC offset and scale it to `_INPUT_RMS`."""
    samples = remove_dc_offset(samples, lengths)
    # Dividing by the peak first keeps the squares of very quiet or very loud audio within float32's range.
    samples = samples / samples.detach().abs().amax(1, keepdim=True).clamp_min(MIN_PEAK)
    mean_square = samples.square().sum(1, keepdim=True) / lengths.clamp_min(1)[:, None]
    return samples * (_INPUT_RMS / mean_square.clamp_min(1e-12).sqrt())


def _reflect_edges(samples: Tensor, lengths: Tensor) -> Tensor:
    """Pad both ends of each row with half an FFT window, by reflection about its own end samples."""
    margin = _FFT_SIZE // 2
    indices = torch.arange(-margin, samples.shape[1] + margin, device=samples.device).abs()
    last_indices = lengths[:, None] - 1
    return samples.gather(1, indices.minimum(2 * last_indices - indices).clamp_min(0))

"""Speaker encoders that can be trained end to end: SpeechBrain's, and a copy of the compact encoder."""

import logging
import os
import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.checkpoint.format import Location, Tensors, add_prefix, compute_fingerprint, select_by_prefix
from voicelex.checkpoint.hub import resolve_model_directory
from voicelex.encoders.checkpoint_module import CheckpointModule
from voicelex.encoders.compact.frame_statistics import compute_speech_weights
from voicelex.encoders.compact.model import (
    EMBEDDING_DIM,
    CompactEncoder,
    drop_quality_tensors,
    pad_and_normalize,
)
from voicelex.encoders.compact.network import DEFAULT_CHANNELS, pool_statistics
from voicelex.errors import CheckpointError, VoicelexError

logger = logging.getLogger(__name__)

_SPEECHBRAIN_WEIGHTS_FILE = "embedding_model.ckpt"
_SPEECHBRAIN_CONFIG_FILE = "hyperparams.yaml"
# The names of each architecture's first and last weight tensors.
_SPEECHBRAIN_BOUNDARY_WEIGHTS = {
    "ecapa": ("blocks.0.conv.conv.weight", "fc.conv.weight"),
    "xvector": ("blocks.0.conv.weight", "blocks.16.w.weight"),
}
_MIN_CLIP_SAMPLES = SAMPLE_RATE // 4  # a shorter clip is repeated to this length


class TrainableEncoder(CheckpointModule):
    """A `SpeakerEncoder` that is a torch module and can be stored in a checkpoint.

    `forward` maps unpadded 16 kHz waveforms of shape (batch, samples) to (batch, embedding_dim).
    """

    embedding_dim: int

    @property
    def name(self) -> str:
        """The class name and a hash of the weights. Renaming a subclass changes its models' fingerprints."""
        return f"{type(self).__name__}-{compute_fingerprint(self.to_tensors())}"

    def to_config(self) -> dict[str, Any]:
        """Return the constructor's arguments under their stored keys."""
        raise NotImplementedError

    @classmethod
    def from_state(cls, config: Mapping[str, Any], tensors: Tensors) -> Self:
        """Build a frozen encoder from the results of `to_config` and `to_tensors`."""
        raise NotImplementedError

    @torch.inference_mode()
    def embed(self, clips: Sequence[np.ndarray]) -> np.ndarray:
        """Embed mono 16 kHz clips as an array of shape (clips, embedding_dim).

        Clips are not batched, because padding would change their embeddings.
        """
        self.eval()
        embeddings = []
        for clip in clips:
            samples = np.resize(clip, max(len(clip), _MIN_CLIP_SAMPLES))
            embeddings.append(self(torch.tensor(samples[None], dtype=torch.float32, device=self.device)))
        return torch.cat(embeddings).cpu().numpy()


class SpeechBrainEncoder(TrainableEncoder):
    """SpeechBrain's ECAPA-TDNN or x-vector network, with its Fbank front end.

    The constructor initializes random weights. `from_pretrained` loads trained ones.

    Args:
        architecture: The network to build.
        channels: The number of channels in each of the first four layers.
        features: Arguments of the Fbank that override those of SpeechBrain's VoxCeleb recipe.
        layers: Arguments of the network that override those of the recipe.
    """

    def __init__(
        self,
        architecture: Literal["ecapa", "xvector"] = "ecapa",
        channels: int = 512,
        *,
        features: Mapping[str, Any] | None = None,
        layers: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        # Importing SpeechBrain would otherwise change these torch settings for the whole process.
        os.environ.setdefault(
            "SB_DISABLE_QUIRKS", "allow_tf32,disable_jit_profiling,disable_cudnn_benchmarking"
        )
        try:
            from speechbrain.lobes.features import Fbank
            from speechbrain.lobes.models.ECAPA_TDNN import ECAPA_TDNN
            from speechbrain.lobes.models.Xvector import Xvector
        except (ImportError, OSError) as error:
            raise VoicelexError(
                f"SpeechBrain does not import ({error}). With a CPU-only torch, install torchaudio "
                "from the same index as torch."
            ) from error
        self._architecture = architecture
        self._channels = channels
        self._feature_overrides = dict(features or {})
        self._layer_overrides = dict(layers or {})

        is_ecapa = architecture == "ecapa"
        feature_arguments = {"n_mels": 80 if is_ecapa else 24} | self._feature_overrides
        layer_arguments = {"lin_neurons": 192 if is_ecapa else 512} | self._layer_overrides
        self.embedding_dim = layer_arguments["lin_neurons"]
        self.fbank = Fbank(**feature_arguments)
        if is_ecapa:
            layer_arguments.setdefault("channels", [channels] * 4 + [3 * channels])
            self.model = ECAPA_TDNN(feature_arguments["n_mels"], **layer_arguments)
        else:
            layer_arguments.setdefault("tdnn_channels", [channels] * 4 + [1500])
            self.model = Xvector(in_channels=feature_arguments["n_mels"], **layer_arguments)
            pooling_layer = self.model.blocks[-2]
            pooling_layer._get_gauss_noise = _create_constant_pooling_noise

    @classmethod
    def from_pretrained(cls, location: Location, *, revision: str | None = None) -> Self:
        """Load a SpeechBrain model. Its `hyperparams.yaml` is parsed as data and never executed.

        Args:
            location: A directory, or a Hub id such as speechbrain/spkrec-ecapa-voxceleb.
            revision: A Hub branch, tag or commit.

        Raises:
            CheckpointError: If the files are unreadable, or hold a model that voicelex cannot reproduce.
        """
        from voicelex.encoders.speechbrain_config import read_encoder_arguments

        file_names = [_SPEECHBRAIN_WEIGHTS_FILE, _SPEECHBRAIN_CONFIG_FILE]
        directory = resolve_model_directory(location, file_names, revision)
        weights_path = directory / _SPEECHBRAIN_WEIGHTS_FILE
        config_path = directory / _SPEECHBRAIN_CONFIG_FILE
        declared_arguments = read_encoder_arguments(config_path) if os.path.lexists(config_path) else None
        model_tensors = _load_weights(weights_path)
        arguments = declared_arguments or _infer_arguments_from_shapes(model_tensors, weights_path)
        try:
            with torch.random.fork_rng(devices=[]):
                fbank_tensors = select_by_prefix("fbank", cls(**arguments).to_tensors())
            tensors = add_prefix("model", model_tensors) | add_prefix("fbank", fbank_tensors)
            return cls.from_tensors(tensors, **arguments)
        except (CheckpointError, AssertionError, LookupError, TypeError, ValueError, RuntimeError) as error:
            if declared_arguments:
                expected_model = f"the model that {config_path.name} describes"
            else:
                expected_model = f"the model assumed without a {config_path.name}"
            reason = str(error).partition(". ")[0] or type(error).__name__
            raise CheckpointError(f"{weights_path} does not fit {expected_model} ({reason}).") from error

    def to_config(self) -> dict[str, Any]:
        """Return the constructor's arguments under their stored keys, omitting empty overrides."""
        config: dict[str, Any] = {"architecture": self._architecture, "channels": self._channels}
        if self._feature_overrides:
            config["features"] = self._feature_overrides
        if self._layer_overrides:
            config["layers"] = self._layer_overrides
        return config

    @classmethod
    def from_state(cls, config: Mapping[str, Any], tensors: Tensors) -> Self:
        """Build a frozen encoder from the results of `to_config` and `to_tensors`."""
        return cls.from_tensors(
            tensors,
            architecture=config["architecture"],
            channels=config["channels"],
            features=config.get("features"),
            layers=config.get("layers"),
        )

    def forward(self, samples: Tensor) -> Tensor:
        """Embed 16 kHz waveforms of shape (batch, samples) as (batch, embedding_dim)."""
        with torch.autocast(samples.device.type, enabled=False):
            log_mels = self.fbank(samples)
        embeddings = self.model(log_mels - log_mels.mean(dim=1, keepdim=True))
        return embeddings[:, 0]


def _load_weights(path: Path) -> Tensors:
    """Load a torch state dict as arrays, without executing pickled code."""
    try:
        state_dict = torch.load(path, map_location="cpu", weights_only=True)
        return {name: tensor.numpy() for name, tensor in state_dict.items()}
    except (OSError, EOFError, pickle.UnpicklingError, RuntimeError, KeyError, AttributeError) as error:
        raise CheckpointError(
            f"{path} is missing, or is not the plain weights of a model ({type(error).__name__})."
        ) from error


def _infer_arguments_from_shapes(tensors: Tensors, weights_path: Path) -> dict[str, Any]:
    """Infer the encoder's arguments for a checkpoint of SpeechBrain's trainer, which has no config file."""
    for architecture, (first_name, last_name) in _SPEECHBRAIN_BOUNDARY_WEIGHTS.items():
        if first_name in tensors and last_name in tensors:
            logger.warning(
                "%s has no %s, so it is assumed to be trained on SpeechBrain's default 16 kHz Fbank.",
                weights_path.parent,
                _SPEECHBRAIN_CONFIG_FILE,
            )
            channels, n_mels = tensors[first_name].shape[:2]
            return {
                "architecture": architecture,
                "channels": channels,
                "features": {"n_mels": n_mels},
                "layers": {"lin_neurons": len(tensors[last_name])},
            }
    raise CheckpointError(
        f"{weights_path} holds another network than SpeechBrain's ECAPA-TDNN or x-vector, such as its "
        "ResNet. Pass encoder= an object with `name` and `embed(clips)`."
    )


def _create_constant_pooling_noise(shape: torch.Size, device: Any = "cpu") -> Tensor:
    """Return the midpoint of the noise that the x-vector's pooling adds, to make embeddings deterministic.

    SpeechBrain adds random values of 1e-5 to 9e-5, even in evaluation mode.
    """
    return torch.full(shape, 5e-5, device=device)


class TunedEncoder(TrainableEncoder):
    """A copy of the compact encoder for fine-tuning. The pipeline still detects speech with the original.

    Args:
        legacy_fingerprint: The `name` that these weights had in a previous checkpoint format.
    """

    embedding_dim = EMBEDDING_DIM

    def __init__(
        self, *, channels: Sequence[int] = DEFAULT_CHANNELS, legacy_fingerprint: str | None = None
    ) -> None:
        super().__init__()
        self.legacy_fingerprint = legacy_fingerprint
        self.compact = CompactEncoder(channels=channels)

    @property
    def name(self) -> str:
        """The legacy fingerprint if there is one, or else the class name and a hash of the weights."""
        return self.legacy_fingerprint or super().name

    @classmethod
    def from_encoder(cls, encoder: CompactEncoder) -> Self:
        """Copy the weights of a compact encoder."""
        tensors = add_prefix("compact", drop_quality_tensors(encoder.to_tensors()))
        return cls.from_tensors(tensors, channels=encoder.channels)

    def to_config(self) -> dict[str, Any]:
        """Return the constructor's arguments under their stored keys."""
        return {"channels": list(self.compact.channels), "alias": self.legacy_fingerprint}

    @classmethod
    def from_state(cls, config: Mapping[str, Any], tensors: Tensors) -> Self:
        """Build a frozen encoder from the results of `to_config` and `to_tensors`."""
        channels = config.get("channels", DEFAULT_CHANNELS)
        return cls.from_tensors(tensors, channels=channels, legacy_fingerprint=config.get("alias"))

    def forward(self, samples: Tensor) -> Tensor:
        """Embed 16 kHz waveforms of shape (batch, samples) as unit vectors, (batch, embedding_dim)."""
        with torch.autocast(samples.device.type, enabled=False):
            padded, frame_mask, _ = pad_and_normalize(samples, None)
            spectra = self.compact.spectrum(padded, frame_mask)
        output = self.compact.network(spectra.bands, spectra.details, frame_mask)
        pooling_weights = (compute_speech_weights(output.frame_outputs.detach()) + 1e-3) * frame_mask
        with torch.autocast(samples.device.type, enabled=False):
            return self.compact.compute_embeddings(pool_statistics(output.hidden_states, pooling_weights))

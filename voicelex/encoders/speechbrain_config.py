"""A safe reader for SpeechBrain's `hyperparams.yaml`.

SpeechBrain's own loader imports and calls whatever the file names. This one parses the file as data.
"""

import re
import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.errors import CheckpointError


class _TaggedNode(NamedTuple):
    """A YAML node with a tag such as `!new:package.Class`, which is recorded and never instantiated."""

    tag: str
    value: Any

    def __repr__(self) -> str:
        value = reprlib.repr(self.value) if self.value else ""
        return f"!{self.tag} {value}".strip()


class _ArgumentSchema(NamedTuple):
    """The accepted constructor arguments of a SpeechBrain class. Any other argument is an error.

    Attributes:
        forwarded: Numeric arguments that are passed to the class.
        fixed: Arguments for which voicelex implements only the given value.
        ignored: Arguments that cannot affect an embedding, given the fixed ones.
        defaults: SpeechBrain's defaults, where they differ from voicelex's.
    """

    forwarded: tuple[str, ...]
    fixed: Mapping[str, Any]
    ignored: tuple[str, ...]
    defaults: Mapping[str, Any]


_FBANK_TAG = "new:speechbrain.lobes.features.Fbank"
_NORMALIZATION_TAG = "new:speechbrain.processing.features.InputNormalization"
_ECAPA_TAG = "new:speechbrain.lobes.models.ECAPA_TDNN.ECAPA_TDNN"
_XVECTOR_TAG = "new:speechbrain.lobes.models.Xvector.Xvector"
_ARCHITECTURES_BY_TAG = {_ECAPA_TAG: "ecapa", _XVECTOR_TAG: "xvector"}
_SCHEMAS_BY_TAG = {
    _FBANK_TAG: _ArgumentSchema(
        forwarded=("n_mels", "n_fft", "win_length", "hop_length", "f_min", "f_max"),
        fixed={
            "sample_rate": SAMPLE_RATE,
            "deltas": False,
            "context": False,
            "requires_grad": False,
            "filter_shape": "triangular",
        },
        ignored=("left_frames", "right_frames", "param_change_factor", "param_rand_factor"),
        defaults={"n_mels": 40},
    ),
    _NORMALIZATION_TAG: _ArgumentSchema(
        forwarded=(),
        fixed={"norm_type": "sentence", "mean_norm": True, "std_norm": False, "length_dim": 1},
        ignored=(
            "avg_factor",
            "requires_grad",
            "update_until_epoch",
            "avoid_padding_norm",
            "epsilon",
            "device",
        ),
        defaults={"norm_type": "global", "std_norm": True},
    ),
    _ECAPA_TAG: _ArgumentSchema(
        forwarded=(
            "channels",
            "kernel_sizes",
            "dilations",
            "groups",
            "lin_neurons",
            "attention_channels",
            "res2net_scale",
            "se_channels",
            "global_context",
        ),
        fixed={"activation": _TaggedNode("name:torch.nn.ReLU", "")},
        ignored=("input_size", "dropout", "device"),
        defaults={},
    ),
    _XVECTOR_TAG: _ArgumentSchema(
        forwarded=("tdnn_blocks", "tdnn_channels", "tdnn_kernel_sizes", "tdnn_dilations", "lin_neurons"),
        fixed={"activation": _TaggedNode("name:torch.nn.LeakyReLU", "")},
        ignored=("in_channels", "device"),
        defaults={},
    ),
}
_MAX_REFERENCE_DEPTH = 20  # references may form a cycle


class _TagPreservingLoader(yaml.SafeLoader):
    def construct_tagged_node(self, tag: str, node: Any) -> _TaggedNode:
        if isinstance(node, yaml.MappingNode):
            return _TaggedNode(tag, self.construct_mapping(node))
        if isinstance(node, yaml.SequenceNode):
            return _TaggedNode(tag, self.construct_sequence(node))
        return _TaggedNode(tag, node.value)


_TagPreservingLoader.add_multi_constructor("!", _TagPreservingLoader.construct_tagged_node)


def read_encoder_arguments(path: Path) -> dict[str, Any]:
    """Return the constructor arguments of the `SpeechBrainEncoder` that a `hyperparams.yaml` describes.

    Raises:
        CheckpointError: If the file is unreadable, or describes a model that voicelex cannot reproduce.
    """
    try:
        document = yaml.load(path.read_bytes(), _TagPreservingLoader)
        if not isinstance(document, dict):
            raise ValueError("it holds no settings")
        return _Hyperparameters(document).to_encoder_arguments()
    except (OSError, yaml.YAMLError, RecursionError) as error:
        reason = " ".join(str(error).split())
        raise CheckpointError(f"{path} is not readable YAML ({reason}).") from error
    except ValueError as error:
        raise CheckpointError(
            f"{path} describes an unsupported model: {error}. voicelex runs SpeechBrain's ECAPA-TDNN and "
            "x-vector on its 16 kHz Fbank, with per-utterance mean normalization. For another model, pass "
            "encoder= an object with `name` and `embed(clips)`."
        ) from error


class _Hyperparameters:
    """A parsed `hyperparams.yaml`. Its methods raise `ValueError` with the first unsupported setting."""

    def __init__(self, document: dict[str, Any]) -> None:
        self._document = document
        # SpeechBrain runs the entries of `modules`, whichever top-level keys they refer to.
        modules = self._resolve_reference(document.get("modules"))
        self._modules = document | modules if isinstance(modules, dict) else document

    def to_encoder_arguments(self) -> dict[str, Any]:
        model = self._get_module("embedding_model", _ECAPA_TAG, _XVECTOR_TAG)
        if "compute_features" not in self._modules and "n_mel_channels" in self._document:
            raise ValueError("its features are the mel spectrogram of MelSpectrogramEncoder, not an Fbank")
        feature_arguments = self._parse_arguments(self._get_module("compute_features", _FBANK_TAG))
        self._parse_arguments(self._get_module("mean_var_norm", _NORMALIZATION_TAG))  # only validated
        self._validate_sample_rate(self._document)
        audio_normalizer = self._resolve_reference(self._document.get("audio_normalizer"))
        if isinstance(audio_normalizer, _TaggedNode) and isinstance(audio_normalizer.value, dict):
            self._validate_sample_rate(audio_normalizer.value)
        return {
            "architecture": _ARCHITECTURES_BY_TAG[model.tag],
            "features": feature_arguments,
            "layers": self._parse_arguments(model),
        }

    def _validate_sample_rate(self, settings: dict[str, Any]) -> None:
        sample_rate = self._resolve_reference(settings.get("sample_rate"))
        if isinstance(sample_rate, int | float) and sample_rate != SAMPLE_RATE:
            raise ValueError(f"its sample_rate is {sample_rate}")

    def _get_module(self, key: str, *allowed_tags: str) -> _TaggedNode:
        module = self._resolve_reference(self._modules.get(key))
        if module is None:
            raise ValueError(f"it names no {key}")
        if not isinstance(module, _TaggedNode):
            raise ValueError(f"its {key} is {reprlib.repr(module)}")
        if module.tag not in allowed_tags:
            raise ValueError(f"its {key} is !{module.tag}")
        return module

    def _parse_arguments(self, module: _TaggedNode) -> dict[str, Any]:
        """Validate a module's arguments against its schema, and return the forwarded ones."""
        schema = _SCHEMAS_BY_TAG[module.tag]
        class_name = module.tag.rpartition(".")[2]
        if module.value and not isinstance(module.value, dict):
            raise ValueError(f"its {class_name}'s arguments have no names")
        declared_arguments = {**schema.defaults, **(module.value or {})}
        forwarded_arguments = {}
        for key, declared_value in declared_arguments.items():
            value = self._resolve_reference(declared_value)
            if isinstance(value, list):
                value = [self._resolve_reference(item) for item in value]
            has_fixed_value = key in schema.fixed and value == schema.fixed[key]
            if key in schema.forwarded and _is_numeric_argument(value):
                forwarded_arguments[key] = value
            elif key not in schema.ignored and not has_fixed_value:
                formatted_value = repr(value) if isinstance(value, _TaggedNode) else reprlib.repr(value)
                raise ValueError(f"its {class_name} has {key}: {formatted_value}")
        return forwarded_arguments

    def _resolve_reference(self, value: Any) -> Any:
        """Follow a chain of `!ref <key>` nodes. A reference with arithmetic is returned unresolved."""
        for _ in range(_MAX_REFERENCE_DEPTH):
            key = _parse_reference_key(value)
            if key is None or key not in self._document:
                break
            value = self._document[key]
        return value


def _parse_reference_key(value: Any) -> str | None:
    """Return the key in `!ref <key>` or `!copy <key>`, or None for any other value."""
    if not isinstance(value, _TaggedNode) or value.tag not in ("ref", "copy"):
        return None
    match = re.fullmatch(r"<(\w+)>", value.value) if isinstance(value.value, str) else None
    return match[1] if match else None


def _is_numeric_argument(value: Any) -> bool:
    """Return whether `value` is None, a number or a list of numbers."""
    if isinstance(value, list):
        return all(isinstance(item, int | float) for item in value)
    return value is None or isinstance(value, int | float)

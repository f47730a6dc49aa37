"""The encoder and head as a single differentiable torch module."""

from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from voicelex.audio.constants import FRAME_RATE, SAMPLE_RATE
from voicelex.audio.resampling import Resampler
from voicelex.encoders.backbone import Backbone
from voicelex.encoders.compact.frame_statistics import SPEECH_INDEX
from voicelex.encoders.compact.model import CompactEncoder
from voicelex.errors import AudioError, VoicelexError
from voicelex.heads.base import Head
from voicelex.runtime.pipeline import EncoderPipeline
from voicelex.runtime.voice_model import ModelOutputs, VoiceModel
from voicelex.scoring.calibration import ScoreTable
from voicelex.scoring.class_layout import ClassLayout


class VoiceModule(VoiceModel):
    """Maps padded waveforms to voice vectors. It is frozen, and differentiable in the waveforms.

    The module never synchronizes with its device, so it cannot reject a clip by its content. A clip without
    speech gives a finite but meaningless vector. Use `measure` to detect such clips.

    Args:
        pipeline: A pipeline without an external encoder.
        head: The head to apply to the encoder's features.
        sample_rate: The sample rate of the input waveforms, in Hz.
    """

    def __init__(self, pipeline: EncoderPipeline, head: Head, sample_rate: int = SAMPLE_RATE) -> None:
        if pipeline.external_encoder:
            raise VoicelexError(
                "only a model on the default encoder can be a module; this model uses the encoder "
                f"{pipeline.external_encoder.name!r}. Use describe() instead."
            )
        # The encoder is copied, so that moving or training the module does not modify the predictor.
        encoder = CompactEncoder.from_state(pipeline.encoder.to_config(), pipeline.encoder.to_tensors())
        backbone = Backbone.from_config(pipeline.backbone) if pipeline.backbone else None
        super().__init__(encoder, head, backbone)
        self.axes = head.axes
        self.classes = ClassLayout(head.categorical_outputs)
        self.sample_rate = sample_rate
        self.resampler = None if sample_rate == SAMPLE_RATE else Resampler(sample_rate)
        self.to(pipeline.encoder.device).eval()

    def forward(self, waveforms: Tensor, lengths: Tensor | None = None) -> Tensor:  # type: ignore[override]
        """Return the voice vectors, of shape (batch, axes). The arguments are those of `measure`."""
        vectors, _ = self.measure(waveforms, lengths)
        return vectors

    def measure(self, waveforms: Tensor, lengths: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Compute each clip's voice vector and speech duration.

        Args:
            waveforms: Shape (batch, samples) or (batch, 1, samples), padded at the end.
            lengths: Shape (batch,), each clip's length in samples. None means that there is no padding.

        Returns:
            The voice vectors, of shape (batch, axes), and the seconds of speech, of shape (batch,).
        """
        outputs = self.predict(waveforms, lengths)
        assert outputs.prediction is not None
        return outputs.prediction.vectors, outputs.frame_sums[:, SPEECH_INDEX] / FRAME_RATE

    def predict(self, waveforms: Tensor, lengths: Tensor | None = None) -> ModelOutputs:
        """Return all of the model's outputs. The arguments are those of `measure`."""
        waveforms, lengths = validate_batch(waveforms, lengths)
        if self.resampler:
            waveforms, lengths = self.resampler(waveforms, lengths)
        return super().forward(waveforms, lengths)


class ScoringModule(nn.Module):
    """A `VoiceModule` followed by the score table of a fixed vocabulary, for export to ONNX."""

    def __init__(self, voice_module: VoiceModule, score_table: ScoreTable) -> None:
        super().__init__()
        self.voice_module = voice_module
        self.score_table = DataclassModule(score_table).to(voice_module.encoder.device)

    def forward(self, waveforms: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return (batch, words) scores, (batch, axes) voice vectors and (batch,) seconds of speech."""
        outputs = self.voice_module.predict(waveforms, lengths)
        assert outputs.prediction is not None
        vectors = outputs.prediction.vectors
        speech_seconds = outputs.frame_sums[:, SPEECH_INDEX] / FRAME_RATE
        class_probabilities = self.voice_module.classes.apply_conditions(
            outputs.prediction.class_probabilities
        )
        scores = self.score_table().compute_scores(vectors, speech_seconds, class_probabilities)
        return scores, vectors, speech_seconds


class DataclassModule(nn.Module):
    """Registers the NumPy fields of a dataclass as buffers, so that they can be moved to a device.

    Nested dataclasses and tuples of dataclasses become submodules. The buffers are not in `state_dict()`.
    """

    def __init__(self, instance: Any) -> None:
        super().__init__()
        self._dataclass_type = type(instance)
        self._constant_fields = {}
        for field in fields(instance):
            value = getattr(instance, field.name)
            if isinstance(value, np.ndarray):
                dtype = torch.float32 if value.dtype.kind == "f" else torch.long
                self.register_buffer(field.name, torch.tensor(value, dtype=dtype), persistent=False)
            elif is_dataclass(value):
                self.add_module(field.name, DataclassModule(value))
            elif isinstance(value, tuple) and value and is_dataclass(value[0]):
                self.add_module(field.name, nn.ModuleList(DataclassModule(item) for item in value))
            else:
                self._constant_fields[field.name] = value

    def forward(self) -> Any:
        """Return a copy of the dataclass in which each array is replaced by its buffer."""
        nested_fields = {}
        for name, child in self.named_children():
            if isinstance(child, nn.ModuleList):
                nested_fields[name] = tuple(module() for module in child)
            else:
                nested_fields[name] = child()
        return self._dataclass_type(**self._constant_fields, **self._buffers, **nested_fields)


def validate_batch(waveforms: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
    """Validate a padded batch and return (batch, samples) waveforms and (batch,) lengths on one device.

    Only shapes and dtypes are checked, because checking values would synchronize with the device. Lengths
    are clamped to the range from 0 to `samples`.
    """
    if not isinstance(waveforms, Tensor):
        raise AudioError(
            f"waveforms has type {type(waveforms).__name__}; expected a (batch, samples) tensor."
        )
    if waveforms.ndim == 3 and waveforms.shape[1] == 1:  # vocoders return a channel dimension
        waveforms = waveforms[:, 0]
    if waveforms.ndim != 2 or waveforms.numel() == 0:
        raise AudioError(f"waveforms has shape {tuple(waveforms.shape)}; expected (batch, samples).")

    batch_size, sample_count = waveforms.shape
    if lengths is None:
        return waveforms, torch.full((batch_size,), sample_count, device=waveforms.device)
    lengths = torch.as_tensor(lengths)
    if lengths.shape != (batch_size,) or lengths.is_floating_point():
        raise AudioError(
            f"lengths has dtype {lengths.dtype} and shape {tuple(lengths.shape)}; expected a whole number "
            f"of samples for each of the {batch_size} waveforms."
        )
    # A non-blocking copy to the host could be read before it has finished.
    lengths = lengths.to(waveforms.device, non_blocking=not waveforms.is_cpu)
    return waveforms, lengths.clamp(0, sample_count)

"""The student model: the compact encoder plus the batch norms and output layers that only training needs."""

import copy
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from voicelex.encoders.compact.model import EMBEDDING_DIM, CompactEncoder
from voicelex.encoders.compact.network import HIDDEN_CHANNELS, POOLED_DIM, NetworkOutput, pool_statistics
from voicelex.encoders.compact.precision import get_fastest_dtype
from voicelex.encoders.compact.spectrum import Spectra
from voicelex.training.distillation.batches import (
    CLASSIFIED_ROWS,
    REAL_ROWS_END,
    SYNTHETIC_ROWS_END,
    WHISPER_ROWS_END,
    Batch,
)
from voicelex.training.distillation.examples import ExampleBatch
from voicelex.training.distillation.teacher_cache import CHUNK_FRAMES
from voicelex.training.distillation.teacher_probes import TEACHER_PROJECTION_DIM, TRAITS
from voicelex.training.distillation.teachers import RESEMBLYZER_EMBEDDING_DIM

# The first dimensions of the embedding must discriminate speakers by themselves, for LISE. They get their
# own speaker losses, as in Matryoshka representation learning (Kusupati et al., 2022).
NESTED_EMBEDDING_DIM = 35
# The other dimensions are scaled by this after training, which improved verification of held-out speakers.
_TRAILING_DIM_SCALE = 0.65
_KERNEL_RMS = 0.08  # Approximately where Muon's updates and its weight decay are in equilibrium.
_DROPOUT_PROBABILITY = 0.1


class NetworkInputs(NamedTuple):
    """The fields of `Spectra` that the network reads, for crops without padding."""

    bands: Tensor
    details: Tensor


class SpeakerOutput(NamedTuple):
    """Speaker predictions from a prefix of the embedding.

    Attributes:
        class_similarities: (len(CLASSIFIED_ROWS), classes). The cosine similarity to each speaker class.
        teacher_embeddings: (SYNTHETIC_ROWS_END, 256). Predictions of the speaker teacher's embeddings.
    """

    class_similarities: Tensor
    teacher_embeddings: Tensor


class StudentOutput(NamedTuple):
    """The student's predictions for a `Batch`.

    Attributes:
        frame_outputs: (rows, frames, len(FrameOutput)).
        pitch_logits: (rows, frames, N_PITCH_BINS).
        timbre_offsets: (rows, frames, 2). Brightness and breathiness in dB, of the clean audio minus those
            of the degraded audio. This is a target, but it depends on the student's random spectral floor.
        pooled: (WHISPER_ROWS_END, POOLED_DIM). The normalized pooled statistics.
        embeddings: (WHISPER_ROWS_END, EMBEDDING_DIM), not normalized.
        chunk_states: (REAL_ROWS_END, chunks, TEACHER_PROJECTION_DIM). Predictions of Whisper's states.
        mean_states: (REAL_ROWS_END, TEACHER_PROJECTION_DIM). Predictions of their means over speech.
        traits: (WHISPER_ROWS_END, len(TRAITS)).
        nested_speaker: Predictions from the first `NESTED_EMBEDDING_DIM` dimensions of the embedding.
        speaker: Predictions from the full embedding.
    """

    frame_outputs: Tensor
    pitch_logits: Tensor
    timbre_offsets: Tensor
    pooled: Tensor
    embeddings: Tensor
    chunk_states: Tensor
    mean_states: Tensor
    traits: Tensor
    nested_speaker: SpeakerOutput
    speaker: SpeakerOutput


class EncoderStudent(nn.Module):
    """A copy of a `CompactEncoder` with batch norms, which initially computes the same function.

    Args:
        initial_encoder: The encoder to copy. It must have the quality outputs.
        inputs: The batch whose statistics initialize the batch norms.

    Attributes:
        kernels: The weights of the convolutions, which Muon optimizes.
    """

    def __init__(self, initial_encoder: CompactEncoder, inputs: NetworkInputs) -> None:
        super().__init__()
        self.encoder = CompactEncoder.from_state(initial_encoder.to_config(), initial_encoder.to_tensors())
        self.encoder.requires_grad_(True)
        network: Any = self.encoder.network
        self.kernels = [conv.weight for conv in (*network.layers, *network.context)]

        calls = record_layer_calls(self.encoder, inputs, [*network.layers, *network.context])
        network.layers = nn.ModuleList(_add_batch_norm(conv, calls[conv].output) for conv in network.layers)
        network.context = nn.ModuleList(_add_batch_norm(conv, calls[conv].output) for conv in network.context)

    def run_network(self, inputs: NetworkInputs) -> NetworkOutput:
        """Run the network, in bfloat16 on a GPU that supports it."""
        device = inputs.bands.device
        with torch.autocast(device.type, torch.bfloat16, enabled=get_fastest_dtype(device) == torch.bfloat16):
            return self.encoder.network(*inputs, torch.ones_like(inputs.bands[..., 0]))

    def export_encoder(self) -> CompactEncoder:
        """Return an inference encoder on the CPU, with each batch norm folded into the adjacent layer."""
        student = copy.deepcopy(self).cpu().eval()
        student._fold_batch_norms()
        # float16 has no significant effect on accuracy, and halves the size of the weights in the wheel.
        tensors = {name: array.astype(np.float16) for name, array in student.encoder.to_tensors().items()}
        return CompactEncoder.from_state(student.encoder.to_config(), tensors)

    def _fold_batch_norms(self) -> None:
        network: Any = self.encoder.network
        network.layers = nn.ModuleList(fuse_conv_bn_eval(conv, norm) for conv, norm in network.layers)
        network.context = nn.ModuleList(fuse_conv_bn_eval(conv, norm) for conv, norm in network.context)

    def _fold_standardization(self, mean: Tensor, std: Tensor) -> None:
        """Make the projection read the pooled statistics x, in place of (x - mean) / std."""
        projection = self.encoder.projection
        projection.weight.data /= std
        projection.bias.data -= projection.weight.data @ mean


class Student(EncoderStudent):
    """An `EncoderStudent` with the output layers for the speaker and Whisper targets of distillation.

    Args:
        initial_encoder: The encoder to copy.
        class_weights: The initial embedding of each speaker class, of shape (classes, EMBEDDING_DIM).
        batch: The batch whose statistics initialize the batch norms.
    """

    def __init__(self, initial_encoder: CompactEncoder, class_weights: Tensor, batch: Batch) -> None:
        spectra = compute_training_spectra(initial_encoder, batch.examples)
        inputs = NetworkInputs(spectra.bands, spectra.details)
        super().__init__(initial_encoder, inputs)
        hidden_states = run_frozen_network(initial_encoder, inputs).hidden_states
        pooled = pool_statistics(hidden_states, batch.examples.speech_mask)[:SYNTHETIC_ROWS_END]

        # Normalize the pooled statistics, and apply the inverse transform in the projection.
        self.pooled_norm = nn.BatchNorm1d(POOLED_DIM, affine=False)
        self.pooled_norm.running_var, self.pooled_norm.running_mean = torch.var_mean(pooled, 0)
        projection = self.encoder.projection
        projection.bias.data += projection.weight.data @ pooled.mean(0)
        projection.weight.data *= pooled.std(0)
        _scale_trailing_dims(projection, 1 / _TRAILING_DIM_SCALE)

        self.pooled_output = _create_zero_linear(POOLED_DIM, TEACHER_PROJECTION_DIM + len(TRAITS))
        self.chunk_output = _create_zero_linear(HIDDEN_CHANNELS, TEACHER_PROJECTION_DIM)
        self.nested_speaker_output = nn.Linear(NESTED_EMBEDDING_DIM, RESEMBLYZER_EMBEDDING_DIM)
        self.speaker_output = nn.Linear(EMBEDDING_DIM, RESEMBLYZER_EMBEDDING_DIM)
        self.class_weights = nn.Parameter(class_weights.clone())

    def forward(self, batch: Batch) -> StudentOutput:
        """Predict every target of `batch`. Pooling uses the batch's ground-truth speech mask."""
        speech_mask = batch.examples.speech_mask
        spectra = compute_training_spectra(self.encoder, batch.examples)
        network_output = self.run_network(NetworkInputs(spectra.bands, spectra.details))
        timbre_offsets = self._compute_timbre_offsets(batch.examples, spectra.power)

        hidden_states = network_output.hidden_states[:WHISPER_ROWS_END].float()
        pooled = self.pooled_norm(pool_statistics(hidden_states, speech_mask[:WHISPER_ROWS_END]))
        regularized = F.dropout(pooled, _DROPOUT_PROBABILITY, training=self.training)
        embeddings = self.encoder.projection(regularized)
        mean_states, traits = self.pooled_output(regularized).split([TEACHER_PROJECTION_DIM, len(TRAITS)], 1)
        # The hidden states have half the frame rate.
        chunk_means = hidden_states[:REAL_ROWS_END].unflatten(1, (-1, CHUNK_FRAMES // 2)).mean(2)
        return StudentOutput(
            frame_outputs=network_output.frame_outputs,
            pitch_logits=network_output.pitch_logits,
            timbre_offsets=timbre_offsets,
            pooled=pooled,
            embeddings=embeddings,
            chunk_states=self.chunk_output(chunk_means),
            mean_states=mean_states[:REAL_ROWS_END],
            traits=traits,
            nested_speaker=self._predict_speakers(embeddings, self.nested_speaker_output),
            speaker=self._predict_speakers(embeddings, self.speaker_output),
        )

    def _fold_batch_norms(self) -> None:
        super()._fold_batch_norms()
        norm: Any = self.pooled_norm
        self._fold_standardization(norm.running_mean, (norm.running_var + norm.eps).sqrt())
        _scale_trailing_dims(self.encoder.projection, _TRAILING_DIM_SCALE)

    def _compute_timbre_offsets(self, examples: ExampleBatch, degraded_power: Tensor) -> Tensor:
        frame_mask = torch.ones_like(examples.speech_mask)
        clean_power, _ = self.encoder.spectrum.compute_long_power(examples.clean_samples, frame_mask)
        clean_timbre = torch.stack(self.encoder.timbre(clean_power), dim=2)
        degraded_timbre = torch.stack(self.encoder.timbre(degraded_power), dim=2)
        return clean_timbre - degraded_timbre

    def _predict_speakers(self, embeddings: Tensor, output_layer: nn.Linear) -> SpeakerOutput:
        """Predict from the first `output_layer.in_features` dimensions of `embeddings`."""
        prefix_dim = output_layer.in_features
        unit_embeddings = F.normalize(embeddings[list(CLASSIFIED_ROWS), :prefix_dim])
        unit_class_weights = F.normalize(self.class_weights[:, :prefix_dim])
        return SpeakerOutput(
            class_similarities=unit_embeddings @ unit_class_weights.T,
            teacher_embeddings=output_layer(embeddings[:SYNTHETIC_ROWS_END, :prefix_dim]),
        )


def compute_training_spectra(encoder: CompactEncoder, examples: ExampleBatch) -> Spectra:
    """Compute the spectra of `examples` with a random floor.

    The floor is randomized because, at inference, other sounds can bias the estimated speech level.
    """
    frame_mask = torch.ones_like(examples.speech_mask)
    floor_scale = 10 ** (0.25 * torch.randn_like(frame_mask[:, :1]))
    return encoder.spectrum(examples.samples, frame_mask, floor_scale)


@torch.no_grad()
def run_frozen_network(encoder: CompactEncoder, inputs: NetworkInputs) -> NetworkOutput:
    """Run an encoder's network without gradients."""
    return encoder.network(*inputs, torch.ones_like(inputs.bands[..., 0]))


class LayerCall(NamedTuple):
    """The activations that a layer read and wrote."""

    input: Tensor
    output: Tensor


def record_layer_calls(
    encoder: CompactEncoder, inputs: NetworkInputs, layers: Iterable[nn.Module]
) -> dict[nn.Module, LayerCall]:
    """Run the network of `encoder`, and return the activations of its `layers` in order of execution."""
    calls: dict[nn.Module, LayerCall] = {}

    def record_call(layer: nn.Module, arguments: Any, output: Tensor) -> None:
        calls[layer] = LayerCall(arguments[0], output.clone())  # The network applies its ReLU in place.

    hooks = [layer.register_forward_hook(record_call) for layer in layers]
    run_frozen_network(encoder, inputs)
    for hook in hooks:
        hook.remove()
    return calls


@torch.no_grad()
def _add_batch_norm(conv: Any, conv_output: Tensor) -> nn.Sequential:
    """Append a batch norm to `conv`, initialized so that the pair still produces `conv_output`.

    `conv` is modified: its kernels are scaled to `_KERNEL_RMS`, and its bias moves into the batch norm.
    """
    std, mean = torch.std_mean(conv_output, (0, 2, 3))
    kernel_scales = _KERNEL_RMS / conv.weight.square().mean((1, 2, 3)).sqrt().clamp_min(1e-9)
    norm = nn.BatchNorm2d(conv.out_channels, momentum=0.02)
    norm.weight.data = std
    norm.bias.data = mean
    norm.running_mean = (mean - conv.bias) * kernel_scales
    norm.running_var = (std * kernel_scales).square()
    conv.weight *= kernel_scales[:, None, None, None]
    conv.bias.requires_grad_(False).zero_()
    return nn.Sequential(conv, norm)


def _scale_trailing_dims(projection: nn.Linear, scale: float) -> None:
    for parameter in projection.parameters():
        parameter.data[NESTED_EMBEDDING_DIM:] *= scale


def _create_zero_linear(input_dim: int, output_dim: int) -> nn.Linear:
    layer = nn.Linear(input_dim, output_dim)
    nn.init.zeros_(layer.weight)
    return layer

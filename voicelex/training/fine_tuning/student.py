"""The student of fine-tuning, which predicts the initial encoder's pooled statistics from its own."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voicelex.encoders.compact.model import CompactEncoder
from voicelex.encoders.compact.network import POOLED_DIM, NetworkOutput, pool_statistics
from voicelex.training.distillation.examples import ExampleBatch
from voicelex.training.distillation.losses import find_speech_rows
from voicelex.training.distillation.student import EncoderStudent, NetworkInputs, run_frozen_network
from voicelex.training.distillation.teacher_probes import TEACHER_PROJECTION_DIM, TRAITS
from voicelex.training.fine_tuning.pool import PoolRows
from voicelex.training.regression import fit_weight_and_bias

STATISTICS_ROW_STRIDE = 16  # Every 16th initial row sets the statistics of the network's layers.
_ANCHOR_DIM = 384  # The number of principal components of the initial encoder's statistics that are kept.
_RIDGE_PENALTY = 0.02
_DROPOUT_PROBABILITY = 0.05
_CLASS_WEIGHT_NORM = 4  # A larger norm makes Adam move the speaker centroids more slowly.


class FineTuningOutput(NamedTuple):
    """The student's predictions for some rows of the pool.

    Attributes:
        network: The outputs for each frame.
        embeddings: (rows, EMBEDDING_DIM), not normalized.
        anchor_components: (rows, _ANCHOR_DIM). Predictions of `FineTuningStudent.project_anchors`.
        traits: (rows, len(TRAITS)).
        whisper_states: (rows, TEACHER_PROJECTION_DIM).
    """

    network: NetworkOutput
    embeddings: Tensor
    anchor_components: Tensor
    traits: Tensor
    whisper_states: Tensor


class FineTuningStudent(EncoderStudent):
    """An `EncoderStudent` whose pooled output layers start as ridge regressions on their anchors.

    Args:
        encoder: The encoder whose network is copied.
        initial_encoder: The encoder that computed the anchors.
        rows: The rows on which the layers are initialized.
        speaker_centroids: The initial embedding of each speaker class.
    """

    pooled_mean: Tensor
    pooled_std: Tensor
    anchor_mean: Tensor
    anchor_projection: Tensor

    def __init__(
        self,
        encoder: CompactEncoder,
        initial_encoder: CompactEncoder,
        rows: PoolRows,
        speaker_centroids: Tensor,
    ) -> None:
        super().__init__(encoder, NetworkInputs(*(tensor[::STATISTICS_ROW_STRIDE] for tensor in rows.inputs)))
        is_anchored = find_anchored_rows(rows.examples)
        pooled = _pool_rows(encoder, rows)[is_anchored]
        anchors = rows.anchors.pooled[is_anchored]
        self.register_buffer("pooled_mean", pooled.mean(0))
        self.register_buffer("pooled_std", _compute_floored_std(pooled))
        self.register_buffer("anchor_mean", anchors.mean(0))
        self.register_buffer("anchor_projection", _fit_anchor_projection(anchors))
        self.initial_projection = copy.deepcopy(initial_encoder.projection).requires_grad_(False)

        standardized = self._standardize(pooled)
        embeddings = self.initial_projection(anchors)
        self.encoder.projection = _fit_linear(standardized, embeddings - encoder.projection(pooled))
        self._add_projection(encoder.projection, 1 / embeddings.std())
        self.anchor_output = _fit_linear(standardized, self.project_anchors(anchors))
        self.whisper_output = _fit_linear(
            standardized, torch.zeros(len(pooled), len(TRAITS) + TEACHER_PROJECTION_DIM)
        )
        self.class_weights = nn.Parameter(_CLASS_WEIGHT_NORM * speaker_centroids)

    def forward(self, rows: PoolRows) -> FineTuningOutput:
        """Predict every target of `rows`. Pooling uses their ground-truth speech masks."""
        network_output = self.run_network(rows.inputs)
        pooled = self._standardize(pool_statistics(network_output.hidden_states, rows.examples.speech_mask))
        regularized = F.dropout(pooled, _DROPOUT_PROBABILITY, training=self.training)
        traits, states = self.whisper_output(regularized).split([len(TRAITS), TEACHER_PROJECTION_DIM], 1)
        embeddings = self.encoder.projection(regularized)
        return FineTuningOutput(network_output, embeddings, self.anchor_output(pooled), traits, states)

    def project_anchors(self, anchors: Tensor) -> Tensor:
        """Map the initial encoder's (rows, POOLED_DIM) statistics to their (rows, _ANCHOR_DIM) components."""
        return (anchors - self.anchor_mean) @ self.anchor_projection

    @torch.no_grad()
    def _add_projection(self, projection: nn.Linear, scale: Tensor) -> None:
        """Add a projection of unstandardized statistics to the student's, and scale the sum."""
        self.encoder.projection.weight.add_(projection.weight * self.pooled_std).mul_(scale)
        self.encoder.projection.bias.add_(projection(self.pooled_mean)).mul_(scale)

    def _standardize(self, pooled: Tensor) -> Tensor:
        return (pooled - self.pooled_mean) / self.pooled_std

    def _fold_batch_norms(self) -> None:
        super()._fold_batch_norms()
        self._fold_standardization(self.pooled_mean, self.pooled_std)


def find_anchored_rows(examples: ExampleBatch) -> Tensor:
    """Return the (rows,) mask of one speaker's speech. The student is free for all other sounds."""
    return find_speech_rows(examples) & examples.single_speaker_mask.all(1)


def _pool_rows(encoder: CompactEncoder, rows: PoolRows) -> Tensor:
    pooled = []
    for indices in torch.arange(len(rows.inputs.bands)).split(64):
        output = run_frozen_network(encoder, NetworkInputs(*(tensor[indices] for tensor in rows.inputs)))
        pooled.append(pool_statistics(output.hidden_states, rows.examples.speech_mask[indices]))
    return torch.cat(pooled)


def _compute_floored_std(pooled: Tensor) -> Tensor:
    """Return each statistic's standard deviation, with a floor for channels that are almost never active."""
    std = pooled.std(0)
    return std.clamp_min(0.25 * std.median())


def _fit_anchor_projection(anchors: Tensor) -> Tensor:
    """Return the (POOLED_DIM, _ANCHOR_DIM) map to partially whitened components with a mean variance of 1.

    Without whitening, the loss would ignore the weak components, which the heads also read.
    """
    std = _compute_floored_std(anchors)
    _, singular_values, directions = torch.linalg.svd((anchors - anchors.mean(0)) / std, full_matrices=False)
    component_stds = (singular_values[:_ANCHOR_DIM] / len(anchors) ** 0.5).clamp_min(0.1)
    scales = (component_stds * component_stds.mean()).rsqrt()
    return directions[:_ANCHOR_DIM].T * scales / std[:, None]


def _fit_linear(inputs: Tensor, targets: Tensor) -> nn.Linear:
    layer = nn.Linear(POOLED_DIM, targets.shape[1])
    weight, bias = fit_weight_and_bias(inputs, targets, _RIDGE_PENALTY)
    layer.load_state_dict({"weight": weight, "bias": bias})
    return layer

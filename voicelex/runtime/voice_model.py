"""The one torch module from waveforms to outputs, which every kind of inference runs."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from voicelex.encoders.backbone import Backbone
from voicelex.encoders.compact.model import CompactEncoder, SufficientStatistics
from voicelex.encoders.features import FeatureBatch
from voicelex.heads.base import Head, Prediction


class ModelOutputs(NamedTuple):
    """The results of `VoiceModel` for a batch.

    Attributes:
        groups: The encoder's sums over each frame group. A backbone's moments are appended to the columns of
            `groups.frame_sums`, so code that adds frame sums is the same for both sizes.
        frame_sums: `groups.frame_sums` summed over each row, of shape (batch, columns).
        moments: `groups.moments` summed over each row, of shape (batch, POOLED_DIM).
        features: Each row's features.
        prediction: The head's results, or None for a model without a head.
    """

    groups: SufficientStatistics
    frame_sums: Tensor
    moments: Tensor
    features: FeatureBatch
    prediction: Prediction | None


class VoiceModel(nn.Module):
    """The encoders followed by a head. It is differentiable and never synchronizes with its device.

    Args:
        encoder: The encoder, which is not copied.
        head: The head, or None to compute only features.
        backbone: The large model's backbone on the encoder's device, or None.
    """

    def __init__(self, encoder: CompactEncoder, head: Head | None, backbone: Backbone | None = None) -> None:
        super().__init__()
        self.encoder = encoder
        self.backbone = backbone
        self.head = head.create_layers().to(encoder.device) if head else None

    def forward(self, waveforms: Tensor, lengths: Tensor | None = None) -> ModelOutputs:
        """Run the model on 16 kHz (batch, samples) waveforms with (batch,) lengths. None means no padding."""
        groups = self.encoder.compute_statistics(waveforms, lengths)
        if self.backbone is not None:
            backbone_moments = self.backbone.compute_group_moments(waveforms, lengths, groups.speech_weights)
            groups = groups._replace(frame_sums=torch.cat([groups.frame_sums, backbone_moments], dim=2))
        frame_sums = groups.frame_sums.sum(1)
        moments = groups.moments.sum(1)
        return ModelOutputs(groups, frame_sums, moments, *self.finalize_sums(frame_sums, moments))

    def finalize_sums(self, frame_sums: Tensor, moments: Tensor) -> tuple[FeatureBatch, Prediction | None]:
        """Run the rest of the model on sums over any frame groups, such as all the windows of a long clip."""
        if self.backbone is None:
            features = self.encoder.finalize_features(frame_sums, moments)
        else:
            compact_sums, backbone_moments = frame_sums.tensor_split([-self.backbone.moments_dim], dim=1)
            features = self.encoder.finalize_features(compact_sums, moments)
            features = features._replace(
                backbone_statistics=self.backbone.finalize_statistics(backbone_moments)
            )
        if self.head is None:
            return features, None
        with torch.autocast(frame_sums.device.type, enabled=False):
            return features, self.head(features)

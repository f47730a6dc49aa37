"""Conversion of encoder features to the input matrix of the default head's probes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from voicelex.checkpoint.format import Tensors
from voicelex.encoders.features import ClipFeatures, FeatureBatch
from voicelex.encoders.measures import VOICE_MEASURE_NAMES
from voicelex.errors import CheckpointError
from voicelex.heads.array_ops import AffineMap, register_arrays
from voicelex.heads.derived_outputs import MeasureScale, MeasureScaler, get_derived_scales

# The measure behind each measured axis. Harmonicity and voicing are probe inputs but have no axis.
MEASURED_AXES = {
    "pitch": "pitch_hz",
    "pitch-movement": "pitch_movement_semitones",
    "pace": "pace_syllables_per_second",
    "pauses": "pauses_percent",
    "brightness": "brightness_db",
    "breathiness": "breathiness_db",
    "roughness": "roughness_percent",
}
# Probe inputs are clipped to this z-score, so that the probes do not extrapolate far beyond their labels.
_MAX_MEASURE_Z_SCORE = 3.0


def get_measure_output_name(axis_name: str) -> str:
    """Return the output name that checkpoints use for a key of `MEASURED_AXES`."""
    return f"measure.{axis_name}"


def get_measure_column(output_name: str) -> int:
    """Return the index in `VOICE_MEASURE_NAMES` of an output such as "measure.pitch"."""
    return VOICE_MEASURE_NAMES.index(MEASURED_AXES[output_name.removeprefix("measure.")])


def stack_measures(clip_features: Sequence[ClipFeatures]) -> np.ndarray:
    """Return the clips' voice measures, of shape (clips, measures), with pitch as log(Hz)."""
    measures = np.array([features.measures for features in clip_features])
    return np.hstack([np.log(measures[:, :1]), measures[:, 1:]])


def apply_sex_gate(base_features: np.ndarray, pooled: np.ndarray, sex: np.ndarray) -> np.ndarray:
    """Return the probe inputs for a given `sex`, as `FeatureLayers.apply_sex_gate` does for tensors."""
    return FeatureLayers.apply_sex_gate(*map(torch.tensor, (base_features, pooled, sex))).numpy()


@dataclass(frozen=True, eq=False)
class FeatureExtractor:
    """The weights of `FeatureLayers`, with methods that run those layers on NumPy arrays for training.

    Attributes:
        measure_scaling: Shape (2, measures), the mean and standard deviation of each measure.
        sex_probe: Shape (1, embedding_dim + measures + pooled_dim + 1), an affine map whose tanh is the
            apparent sex.
        pooled_weights: Shape (pooled_dim, embedding_dim + 1), an affine map that imputes the pooled
            statistics when only an embedding is available. `pooled_dim` is 0 if the head does not use them.
        pooled_limits: Shape (2, pooled_dim), the range to which pooled statistics are clipped. An unusual
            voice can drive a channel far outside the range that the probes were fitted on.
        backbone_layers: The backbone layers whose statistics are the last features, if any.
        backbone_projection: Shape (rank, embedding_dim + 1), the first of two affine maps that impute the
            backbone's statistics when only an embedding is available.
        backbone_basis: Shape (backbone_dim, rank + 1), the second map. Without a backbone it has no rows.
    """

    measure_scaling: np.ndarray
    sex_probe: np.ndarray
    pooled_weights: np.ndarray
    pooled_limits: np.ndarray
    backbone_layers: tuple[int, ...] = ()
    backbone_projection: np.ndarray = field(default_factory=lambda: np.empty((0, 1)))
    backbone_basis: np.ndarray = field(default_factory=lambda: np.empty((0, 1)))

    def __call__(self, batch: FeatureBatch) -> np.ndarray:
        """Return the probe inputs, of shape (clips, features)."""
        features, _ = FeatureLayers(self)(batch.to_tensors())
        return features.numpy()

    def extract_ungated(self, batch: FeatureBatch) -> tuple[np.ndarray, np.ndarray]:
        """Return the base features and the pooled statistics. See `FeatureLayers.extract_ungated`."""
        base_features, pooled, _ = FeatureLayers(self).extract_ungated(batch.to_tensors())
        return base_features.numpy(), pooled.numpy()

    def extract_backbone_statistics(self, batch: FeatureBatch) -> np.ndarray:
        """Return the (clips, backbone_dim) statistics. See `FeatureLayers.extract_backbone_statistics`."""
        return FeatureLayers(self).extract_backbone_statistics(batch.to_tensors()).numpy()

    def compute_measured_outputs(self, batch: FeatureBatch, output_names: Sequence[str]) -> np.ndarray:
        """Return the outputs that need no probe, of shape (clips, len(output_names))."""
        _, _, measured_outputs = FeatureLayers(self, output_names).extract_ungated(batch.to_tensors())
        return measured_outputs.numpy()

    def to_tensors(self) -> Tensors:
        """Return the arrays under the names that checkpoints use."""
        tensors = {
            "measure_scaling": self.measure_scaling,
            "sex_probe": self.sex_probe,
            "pooled_weights": self.pooled_weights,
            "pooled_limits": self.pooled_limits,
        }
        if self.backbone_layers:
            tensors["backbone_projection"] = self.backbone_projection
            tensors["backbone_basis"] = self.backbone_basis
        return tensors

    @classmethod
    def from_tensors(cls, tensors: Tensors, backbone_layers: tuple[int, ...]) -> Self:
        """Create an extractor from the result of `to_tensors`."""
        extractor = cls(
            measure_scaling=tensors["measure_scaling"],
            sex_probe=tensors["sex_probe"],
            pooled_weights=tensors["pooled_weights"],
            pooled_limits=tensors["pooled_limits"],
        )
        if not backbone_layers:
            return extractor
        return replace(
            extractor,
            backbone_layers=backbone_layers,
            backbone_projection=tensors["backbone_projection"],
            backbone_basis=tensors["backbone_basis"],
        )


class FeatureLayers(nn.Module):
    """Builds probe inputs from the embedding, standardized measures, and pooled and backbone statistics.

    Args:
        extractor: The weights.
        measured_outputs: The names of the outputs that need no probe: standardized measures ("measure.*")
            and derived outputs ("direct.*"). Like the probes' inputs, each is 0 where its measure is missing.
    """

    pooled_minimums: Tensor
    pooled_maximums: Tensor

    def __init__(self, extractor: FeatureExtractor, measured_outputs: Sequence[str] = ()) -> None:
        super().__init__()
        z_scales = _create_z_scales(extractor.measure_scaling)
        input_scales = [
            scale._replace(minimum=-_MAX_MEASURE_Z_SCORE, maximum=_MAX_MEASURE_Z_SCORE) for scale in z_scales
        ]
        derived_scales = get_derived_scales()
        output_scales = [
            derived_scales[name] if name in derived_scales else z_scales[get_measure_column(name)]
            for name in measured_outputs
        ]
        self._scale_counts = [len(input_scales), len(output_scales)]
        self.measure_scaler = MeasureScaler(input_scales + output_scales)
        self.sex_probe = AffineMap(extractor.sex_probe)
        self.pooled_imputer = AffineMap(extractor.pooled_weights)
        self.backbone_imputer = nn.Sequential(
            AffineMap(extractor.backbone_projection), AffineMap(extractor.backbone_basis)
        )
        self._backbone_dim = len(extractor.backbone_basis)
        register_arrays(
            self, pooled_minimums=extractor.pooled_limits[0], pooled_maximums=extractor.pooled_limits[1]
        )

    def forward(self, batch: FeatureBatch) -> tuple[Tensor, Tensor]:
        """Return the (clips, features) probe inputs and the (clips, outputs) measured outputs."""
        base_features, pooled, measured_outputs = self.extract_ungated(batch)
        sex = self.sex_probe(torch.cat([base_features, pooled], dim=1)).tanh()
        features = self.apply_sex_gate(base_features, pooled, sex)
        if self._backbone_dim:
            features = torch.cat([features, self.extract_backbone_statistics(batch)], dim=1)
        return features, measured_outputs

    def extract_ungated(self, batch: FeatureBatch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the values that do not depend on apparent sex.

        Returns:
            The base features, of shape (clips, embedding_dim + measures); the pooled statistics, of shape
            (clips, pooled_dim); and the measured outputs.

        Raises:
            CheckpointError: If the head and the batch both have pooled statistics, of different sizes.
        """
        z_scores, measured_outputs = self.measure_scaler(batch).split(self._scale_counts, dim=1)
        return torch.cat([batch.embedding, z_scores], dim=1), self._extract_pooled(batch), measured_outputs

    def extract_backbone_statistics(self, batch: FeatureBatch) -> Tensor:
        """Return the (clips, backbone_dim) statistics, which are imputed for embeddings without audio.

        Raises:
            CheckpointError: If the head and the batch both have backbone statistics, of different sizes.
        """
        actual_dim = batch.backbone_statistics.shape[1]
        if self._backbone_dim in (0, actual_dim):
            return batch.backbone_statistics[:, : self._backbone_dim]
        if actual_dim == 0:
            return self.backbone_imputer(batch.embedding)
        raise CheckpointError(
            f"the backbone statistics have size {actual_dim}, but this head expects size "
            f"{self._backbone_dim}. Use the backbone that the head was trained on."
        )

    @staticmethod
    def apply_sex_gate(base_features: Tensor, pooled: Tensor, sex: Tensor) -> Tensor:
        """Return the probe inputs `[base_features, sex * base_features, sex, pooled]`.

        Listeners use many words differently for men and women. The interaction term lets a linear probe
        learn a different slope for each.

        Args:
            base_features: Shape (clips, embedding_dim + measures).
            pooled: Shape (clips, pooled_dim).
            sex: Shape (clips, 1), the apparent sex from -1 (male) to 1 (female).
        """
        return torch.cat([base_features, sex * base_features, sex, pooled], dim=1)

    def _extract_pooled(self, batch: FeatureBatch) -> Tensor:
        expected_dim = len(self.pooled_minimums)
        actual_dim = batch.pooled.shape[1]
        if actual_dim == expected_dim:
            return batch.pooled.clamp(self.pooled_minimums, self.pooled_maximums)
        if expected_dim == 0:  # the head does not use pooled statistics
            return batch.pooled[:, :0]
        if actual_dim == 0:  # the input is an embedding without audio
            return self.pooled_imputer(batch.embedding)
        raise CheckpointError(
            f"the pooled features have size {actual_dim}, but this head expects size {expected_dim}. "
            "Use the encoder that the head was trained on."
        )


def _create_z_scales(measure_scaling: np.ndarray) -> list[MeasureScale]:
    """Return the scales that standardize the voice measures. Pitch is standardized as log(Hz)."""
    # A head from an earlier release uses fewer measures than the encoder now provides.
    return [
        MeasureScale(name, center=mean, unit=std, log_offset=0 if name == "pitch_hz" else None)
        for name, (mean, std) in zip(VOICE_MEASURE_NAMES, measure_scaling.T.tolist(), strict=False)
    ]

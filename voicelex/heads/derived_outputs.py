"""Head outputs that are fixed functions of the encoder's measures and therefore need no training.

The functions are not stored in checkpoints. Changing one changes the results of every saved model.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from voicelex.audio.constants import MAX_BANDWIDTH_HZ
from voicelex.encoders.features import FeatureBatch
from voicelex.encoders.measures import RECORDING_MEASURE_NAMES, VOICE_MEASURE_NAMES
from voicelex.heads.array_ops import register_arrays
from voicelex.heads.outputs import Level

_TELEPHONE_BANDWIDTH_HZ = 3_600
_MEASURE_NAMES = (*VOICE_MEASURE_NAMES, *RECORDING_MEASURE_NAMES)


class MeasureScale(NamedTuple):
    """The function clip((f(x) - center) / unit, minimum, maximum) of the measure x that `measure` names.

    f(x) is log(x + log_offset), or x if `log_offset` is None.
    """

    measure: str
    center: float = 0.0
    unit: float = 1.0
    log_offset: float | None = None
    minimum: float = -math.inf
    maximum: float = math.inf


class MeasureScaler(nn.Module):
    """Applies all of `scales` at once, so that the number of operations does not depend on their count.

    Args:
        scales: The function of each output column.
        fill_value: The output where a measure is missing.
    """

    columns: Tensor
    centers: Tensor
    units: Tensor
    is_logarithmic: Tensor
    log_offsets: Tensor
    minimums: Tensor
    maximums: Tensor
    fill_value: Tensor

    def __init__(self, scales: Sequence[MeasureScale], fill_value: float = 0.0) -> None:
        super().__init__()
        register_arrays(
            self,
            columns=np.array([_MEASURE_NAMES.index(scale.measure) for scale in scales], dtype=int),
            centers=np.array([scale.center for scale in scales], dtype=float),
            units=np.array([scale.unit for scale in scales], dtype=float),
            is_logarithmic=np.array([scale.log_offset is not None for scale in scales], dtype=bool),
            log_offsets=np.array([scale.log_offset or 0 for scale in scales], dtype=float),
            minimums=np.array([scale.minimum for scale in scales], dtype=float),
            maximums=np.array([scale.maximum for scale in scales], dtype=float),
            fill_value=np.array(fill_value, dtype=float),
        )

    def forward(self, batch: FeatureBatch) -> Tensor:
        """Map a batch of tensors to outputs of shape (clips, len(scales))."""
        values = torch.cat([batch.measures, batch.recording], dim=1).index_select(1, self.columns)
        is_missing = values.isnan()
        # NaN is also replaced before the logarithm, because it would otherwise make the gradient NaN.
        return torch.where(is_missing, self.fill_value, self.scale_values(values.masked_fill(is_missing, 1)))

    def scale_values(self, values: Tensor) -> Tensor:
        """Apply each scale to its column of (clips, len(scales)) `values`."""
        logarithms = (values + self.log_offsets).clamp_min(1e-6).log()
        values = torch.where(self.is_logarithmic, logarithms, values)
        return ((values - self.centers) / self.units).clamp(self.minimums, self.maximums)


class DerivedOutput(NamedTuple):
    """The definition of an output that is computed from a single measure.

    Attributes:
        level: The level of the corresponding axis.
        scale: The function from the measure, in its physical unit, to the output.
        is_sparse: If true, the output is 0 for most clips and about 1 where the property is clearly
            present. Otherwise it is approximately a z-score among the reference voices.
    """

    level: Level
    scale: MeasureScale
    is_sparse: bool = False

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Map (clips,) values of the measure to the output."""
        return MeasureScaler([self.scale]).scale_values(torch.tensor(values[:, None]))[:, 0].numpy()


# Keyed by axis name, in the order of the voice vector.
DERIVED_OUTPUTS = {
    "whispering": DerivedOutput(
        "clip", MeasureScale("voicing_percent", center=40, unit=-30, minimum=0, maximum=1), is_sparse=True
    ),
    "snr": DerivedOutput("recording", MeasureScale("snr_db", center=38, unit=12)),
    "c50": DerivedOutput("recording", MeasureScale("c50_db", center=28, unit=9)),
    "narrowband": DerivedOutput(
        "recording",
        MeasureScale(
            "bandwidth_hz", center=MAX_BANDWIDTH_HZ, unit=_TELEPHONE_BANDWIDTH_HZ - MAX_BANDWIDTH_HZ
        ),
        is_sparse=True,
    ),
    "clipping": DerivedOutput(
        "recording",
        MeasureScale("clipping_percent", center=math.log(0.2), unit=3, log_offset=0.2),  # log(1 + 5 x) / 3
        is_sparse=True,
    ),
    "music": DerivedOutput("recording", MeasureScale("music"), is_sparse=True),
    "mos": DerivedOutput("recording", MeasureScale("mos", center=4, unit=0.55)),
    "dropouts": DerivedOutput(
        "recording",
        MeasureScale("dropout_percent", center=0, unit=2.5, log_offset=1),  # log(1 + x) / 2.5
        is_sparse=True,
    ),
}

# A copy of the whispering output for use by other axes. Training inflates the variance of sparse outputs,
# and axes that use this copy do not inherit that variance.
UNVOICED_OUTPUT = "direct.unvoiced"


def get_derived_output_name(axis_name: str) -> str:
    """Return the output name that checkpoints use for a key of `DERIVED_OUTPUTS`."""
    return f"direct.{axis_name}"


def get_derived_scales() -> dict[str, MeasureScale]:
    """Return the scale of every derived output, by output name."""
    scales = {get_derived_output_name(name): output.scale for name, output in DERIVED_OUTPUTS.items()}
    return scales | {UNVOICED_OUTPUT: DERIVED_OUTPUTS["whispering"].scale}


def compute_derived_outputs(batch: FeatureBatch) -> dict[str, np.ndarray]:
    """Return every derived output by output name, each of shape (clips,), with NaN for a missing measure."""
    scales = get_derived_scales()
    outputs = MeasureScaler(list(scales.values()), fill_value=np.nan)(batch.to_tensors())
    return dict(zip(scales, outputs.numpy().T, strict=True))

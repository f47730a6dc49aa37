"""The measurement of generated waveforms for `VoiceLoss`, with gradients where the model's own are zero.

Several axes are clamped. For example, "whispering" is exactly 0 for every clip that is over 40% voiced, so
its gradient is zero for all ordinary speech. Such an axis gets a surrogate gradient, as in a
straight-through estimator: that of the unclamped per-frame output from which it is computed.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voicelex.encoders.compact.frame_statistics import contains_speech
from voicelex.encoders.compact.network import FrameOutput, NetworkOutput
from voicelex.voice_module import VoiceModule

# A clip lacks speech if less than this fraction of its duration is speech.
_MIN_SPEECH_FRACTION = 0.2
_EPSILON = 1e-6


class Surrogate(NamedTuple):
    """A clamped axis is approximately `slope` times the mean of a per-frame output, plus a constant."""

    output: FrameOutput
    slope: float  # approximate, in units of the axis per unit of the output
    is_logit: bool = False  # whether the mean is taken after a sigmoid


SURROGATES = {
    "whispering": Surrogate(FrameOutput.VOICED, -10.0, is_logit=True),
    "pauses": Surrogate(FrameOutput.SPEECH, -10.0, is_logit=True),
    "snr": Surrogate(FrameOutput.NOISE, -1 / 12),
    "c50": Surrogate(FrameOutput.C50, 1 / 9),
    "narrowband": Surrogate(FrameOutput.BANDWIDTH, -1 / 1_500),
    "clipping": Surrogate(FrameOutput.CLIPPED, 0.3),
}


class Measurement(NamedTuple):
    """The differentiable results for a batch of waveforms.

    Attributes:
        vectors: (batch, axes) voice vectors.
        class_probabilities: (batch, classes) probabilities. Unlike those of a Description, the accents are
            not set to 0 for speech in another language, which would leave them without a gradient.
        surrogates: (batch, axes) zeros. The column of each axis in `SURROGATES` has its surrogate gradient.
        speech_deficits: (batch,) 1 for a clip without speech, falling to 0 as it reaches enough speech.
        detector_costs: (batch,) the mean negative log probability that a frame is speech. Unlike
            `speech_deficits`, it has a gradient where no frame is detected as speech.
    """

    vectors: Tensor
    class_probabilities: Tensor
    surrogates: Tensor
    speech_deficits: Tensor
    detector_costs: Tensor

    def select_rows(self, rows: Tensor) -> Measurement:
        """Return the results of the clips whose indices are `rows`."""
        return Measurement._make(field[rows] for field in self)


def measure_waveforms(module: VoiceModule, waveforms: Tensor, lengths: Tensor) -> Measurement:
    """Run `module` on (batch, samples) waveforms with (batch,) lengths, without synchronizing."""
    captured = {}

    def capture_frames(_: nn.Module, inputs: tuple[Any, ...], output: NetworkOutput) -> None:
        captured["mask"] = inputs[-1]
        captured["outputs"] = output.frame_outputs

    with module.encoder.network.register_forward_hook(capture_frames):
        outputs = module.predict(waveforms, lengths)
    assert outputs.prediction is not None

    with torch.autocast(waveforms.device.type, enabled=False):
        frame_mask = captured["mask"]
        frame_outputs = captured["outputs"].float()
        speech_weights = outputs.groups.speech_weights
        speech_fractions = _compute_weighted_means(speech_weights, frame_mask)
        # The detector also responds weakly to some tones and noises, which `describe` rejects too.
        speech_fractions = speech_fractions * contains_speech(outputs.frame_sums.T)
        frame_costs = F.softplus(-frame_outputs[..., FrameOutput.SPEECH.value])
        return Measurement(
            vectors=outputs.prediction.vectors,
            class_probabilities=outputs.prediction.class_probabilities,
            surrogates=_compute_surrogates(module.axes, frame_outputs, speech_weights.detach()),
            speech_deficits=(1 - speech_fractions / _MIN_SPEECH_FRACTION).relu(),
            detector_costs=_compute_weighted_means(frame_costs, frame_mask),
        )


def _compute_surrogates(axes: tuple[str, ...], frame_outputs: Tensor, speech_weights: Tensor) -> Tensor:
    """Return the field `surrogates` from (batch, frames, outputs) `frame_outputs`."""
    columns = [torch.zeros_like(speech_weights[:, 0])] * len(axes)
    for index, axis in enumerate(axes):
        if surrogate := SURROGATES.get(axis):
            values = frame_outputs[..., surrogate.output.value]
            if surrogate.is_logit:
                values = values.sigmoid()
            columns[index] = surrogate.slope * _compute_weighted_means(values, speech_weights)
    surrogates = torch.stack(columns, dim=1)
    return surrogates - surrogates.detach()


def _compute_weighted_means(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum(1) / (weights.sum(1) + _EPSILON)

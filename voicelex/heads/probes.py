"""Linear probes, each of which maps the default head's features to a group of outputs."""

from dataclasses import dataclass
from typing import Final, Literal

import numpy as np
import torch
from torch import Tensor, nn

from voicelex.heads.array_ops import apply_affine, register_arrays
from voicelex.heads.outputs import MAX_INTENSITY

# The function that a probe applies after its affine map. These strings are stored in checkpoints.
#   identity, sigmoid, softmax: the functions of those names.
#   intensity: a sigmoid scaled to the range of ratings, 0 to `MAX_INTENSITY`.
#   age: piecewise linear curves that give `AGE_OUTPUTS`.
#   chance: a sigmoid that gives the probability that an annotator uses a word. No axis uses these outputs.
Link = Literal["identity", "sigmoid", "intensity", "softmax", "age", "chance"]
WORD_PROBABILITY_LINK: Final = "chance"

AGE_OUTPUTS = ("age", "age.low", "age.high", "age.midlife")
# For each age output, the range of childhood probability over which it changes from the adult value to the
# child value. The lower bound of the age range changes before the estimate does, and the upper bound after.
_CHILD_TRANSITION_RANGES = ((0.35, 0.65), (0.1, 0.3), (0.7, 0.9), (0.35, 0.65))


@dataclass(frozen=True, eq=False)
class LinearProbe:
    """An affine map followed by a link function.

    Attributes:
        outputs: The names of the outputs.
        link: The link function.
        weights: Shape (outputs, features + 1), with the bias last. An age probe has two rows instead: an
            adult age score and the logit of childhood. A probe that does not use the backbone's statistics,
            which are the last features, has no columns for them.
        curves: For an age probe only, shape (1 + outputs, 1 + knots). Row 0 contains the adult age score at
            each knot, and the other rows contain the outputs there. Column 0 contains a child's outputs.
    """

    outputs: tuple[str, ...]
    link: Link
    weights: np.ndarray
    curves: np.ndarray | None = None

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Map (clips, features) inputs to (clips, outputs)."""
        return self.apply_link(apply_affine(features[:, : self.weights.shape[1] - 1], self.weights))

    def apply_link(self, logits: np.ndarray) -> np.ndarray:
        """Map the affine map's result, of shape (clips, len(weights)), to (clips, outputs)."""
        logit_tensor = torch.tensor(logits)
        return self.create_link().to(logit_tensor.dtype)(logit_tensor).numpy()

    def create_link(self) -> nn.Module:
        """Return the link function as a module."""
        if self.link == "identity":
            return nn.Identity()
        if self.link == "softmax":
            return nn.Softmax(dim=1)
        if self.curves is not None:
            return _AgeLink(self.curves)
        if self.link == "intensity":
            return _IntensityLink()
        return nn.Sigmoid()


class _IntensityLink(nn.Module):
    def forward(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() * MAX_INTENSITY


class _AgeLink(nn.Module):
    """Interpolates the adult age curves, then blends toward a child's values by childhood probability.

    The interpolation is written as a sum over segments, so that it needs no index lookup.
    """

    segment_starts: Tensor
    segment_widths: Tensor
    first_outputs: Tensor
    output_deltas: Tensor
    child_outputs: Tensor
    transition_starts: Tensor
    transition_widths: Tensor

    def __init__(self, curves: np.ndarray) -> None:
        super().__init__()
        deltas = np.diff(curves[:, 1:])
        transition_starts, transition_ends = np.transpose(_CHILD_TRANSITION_RANGES)
        register_arrays(
            self,
            segment_starts=curves[0, 1:-1],
            segment_widths=deltas[0] + 1e-12,
            first_outputs=curves[1:, 1],
            output_deltas=deltas[1:].T,
            child_outputs=curves[1:, 0],
            transition_starts=transition_starts,
            transition_widths=transition_ends - transition_starts,
        )

    def forward(self, logits: Tensor) -> Tensor:
        adult_scores, child_logits = logits.split(1, dim=1)
        segment_fractions = ((adult_scores - self.segment_starts) / self.segment_widths).clamp(0, 1)
        adult_outputs = torch.addmm(self.first_outputs, segment_fractions, self.output_deltas)
        transitions = (child_logits.sigmoid() - self.transition_starts) / self.transition_widths
        return adult_outputs.lerp(self.child_outputs, transitions.clamp(0, 1))

"""Detection of happiness and sadness that a minority of listeners would name.

From the sound alone, most of CREMA-D's listeners miss even strongly acted happiness or sadness. These two
therefore seldom get the most votes, although their predicted fractions of the votes rank such clips well.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from voicelex.heads.axes_head import AxesHead
from voicelex.heads.base import Head
from voicelex.heads.outputs import EMOTIONS

_MIN_VOTE_FRACTION = 0.1
_LOG_FLOOR = 1e-4  # a stored vector is rounded, so a small fraction can come out negative


class _Detector(NamedTuple):
    """A linear classifier on the log vote fractions of `EMOTIONS` and on other axes."""

    log_fraction_weights: Mapping[str, float]
    axis_weights: Mapping[str, float]
    threshold: float

    @property
    def weights(self) -> list[float]:
        """The weight of each input, in the order of `build_inputs`."""
        return [*self.log_fraction_weights.values(), *self.axis_weights.values()]

    def build_inputs(self, fractions: Mapping[str, float], axis_values: Mapping[str, float]) -> list[float]:
        """Return one voice's log vote fractions, followed by its axis values. A missing axis is 0."""
        log_fractions = [math.log(fractions[name]) for name in self.log_fraction_weights]
        return log_fractions + [axis_values.get(name, 0) for name in self.axis_weights]


# Logistic regressions of CREMA-D's acted emotion against its other clips and read speech, on the encoder's
# training speakers. The thresholds keep the two together under 3% of their LibriTTS and Common Voice clips.
# With more axes, the regressions identify CREMA-D's studio, and detect nothing elsewhere.
# `benchmarks/emotion_detectors.py` refits them.
DETECTORS = {
    "happy": _Detector({"happy": 1.87, "neutral": -0.77}, {}, threshold=-2.75),
    "sad": _Detector(
        {"sad": 1.08, "angry": -0.58, "happy": -0.74},
        {"interested": -0.72, "fluent": 0.23, "pitch-movement": 0.24},
        threshold=4.52,
    ),
}


def detect_minority_emotion(head: Head, vector: np.ndarray) -> str | None:
    """Return "happy" or "sad" if the voice vector of shape (axes,) shows that emotion, and otherwise None.

    An axis that `head` lacks counts as typical. A head without the axes of `EMOTIONS` detects nothing.
    """
    fractions = compute_vote_fractions(head, vector)
    if len(fractions) < len(EMOTIONS):
        return None
    axis_values = dict(zip(head.axes, vector.tolist(), strict=True))
    for emotion, detector in DETECTORS.items():
        evidence = math.sumprod(detector.weights, detector.build_inputs(fractions, axis_values))
        if fractions[emotion] >= _MIN_VOTE_FRACTION and evidence > detector.threshold:
            return emotion
    return None


def compute_vote_fractions(head: Head, vector: np.ndarray) -> dict[str, float]:
    """Invert axis value = weight * fraction + offset, for each axis that scales one of `EMOTIONS`."""
    fractions = {}
    if isinstance(head, AxesHead):
        for axis, value in zip(head.axis_records, vector.tolist(), strict=True):
            if axis.name in EMOTIONS and axis.name in axis.sources:
                fractions[axis.name] = max((value - axis.offset) / axis.sources[axis.name], _LOG_FLOOR)
    return fractions

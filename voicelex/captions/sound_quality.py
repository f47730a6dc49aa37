"""The effect of dropouts and of the predicted mean opinion score (MOS) on what a caption says."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from voicelex.heads.axes_head import AxesHead
from voicelex.heads.base import Head
from voicelex.heads.derived_outputs import DERIVED_OUTPUTS

# These equal the thresholds of `QUALITY_RULES`.
_MIN_DROPOUT_PERCENT = 2.0
_MIN_ACCEPTABLE_MOS = 3.0
# The lowest noise level that a caption states under each MOS. Level -3 is "very clean" and -1 "fairly clean".
_MIN_NOISE_LEVELS = {4.0: -2, 3.5: -1}


def apply_sound_quality(
    head: Head, vector: np.ndarray, levels: Mapping[str, int], degradations: Sequence[str]
) -> tuple[dict[str, int], list[str]]:
    """Return `levels` and `degradations`, corrected so that damaged audio with little noise is not clean.

    A low MOS is stated only if nothing else in the caption explains it.
    """
    levels = dict(levels)
    degradations = list(degradations)
    if "noise" not in levels:
        return levels, degradations
    if _compare_with_measure(head, vector, "dropouts", _MIN_DROPOUT_PERCENT) > 0:
        degradations.append("dropouts")
    for mos, min_level in _MIN_NOISE_LEVELS.items():
        if _compare_with_measure(head, vector, "mos", mos) < 0:
            levels["noise"] = max(levels["noise"], min_level)
    is_explained = bool(degradations) or levels["noise"] > 0
    if not is_explained and _compare_with_measure(head, vector, "mos", _MIN_ACCEPTABLE_MOS) < 0:
        degradations.append("low quality")
    return levels, degradations


def _compare_with_measure(head: Head, vector: np.ndarray, axis_name: str, measure: float) -> float:
    """Return the voice's value on a measured axis minus that of `measure`, or 0 without that axis."""
    if not isinstance(head, AxesHead) or axis_name not in head.axes:
        return 0.0
    index = head.axes.index(axis_name)
    axis = head.axis_records[index]
    if axis.is_added or axis.basis != "measured":
        return 0.0
    (weight,) = axis.sources.values()
    return float(vector[index] - (weight * _scale_measure(axis_name, measure) + axis.offset))


@functools.cache
def _scale_measure(output_name: str, measure: float) -> float:
    return float(DERIVED_OUTPUTS[output_name].transform(np.array([measure]))[0])

"""The axes of released default models, which keep their stored voice vectors usable after a rebuild.

Annotation files and steerers store voice vectors and the fingerprint of the model that produced them.
`releases.json` maps the fingerprint of each released default model to a record with two keys:

- "axes": the release's axis records, in the checkpoint format. Each is a weighted sum of outputs.
- "output_scaling": the mean and standard deviation that the release used for each "measure.*" output.

Only "measure.*" outputs change scale when a head is refitted. Probe outputs are in the units of their
labels, and "direct.*" outputs are fixed functions of the encoder's measures.

At each release, add `create_release_record(head)` to the file under the default model's fingerprint.
"""

import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from voicelex.heads.axes_head import AxesHead
from voicelex.heads.features import MEASURED_AXES, get_measure_column, get_measure_output_name
from voicelex.heads.outputs import Axis

logger = logging.getLogger(__name__)

RELEASES_PATH = Path(__file__).with_name("releases.json")

# Maps an output name to {"mean": ..., "std": ...}, in the unit of its measure. Pitch is in log(Hz).
type OutputScaling = Mapping[str, Mapping[str, float]]


def create_release_record(head: AxesHead) -> dict[str, Any]:
    """Return the entry of `releases.json` that describes `head`."""
    return {
        "output_scaling": _get_output_scaling(head),
        "axes": [axis.to_state() for axis in head.axis_records],
    }


def compute_released_axes(head: AxesHead) -> dict[str, tuple[Axis, ...]]:
    """Express the axes of each release in terms of the outputs of `head`.

    Returns:
        A value for `AxesHead.compatible_axis_sets`. A release that uses an output which `head` lacks is
        omitted with a warning.
    """
    head_scaling = _get_output_scaling(head)
    axis_sets = {}
    for fingerprint, record in json.loads(RELEASES_PATH.read_bytes()).items():
        axes = [Axis.from_state(axis_record) for axis_record in record["axes"]]
        required_outputs = {output_name for axis in axes for output_name in axis.sources}
        missing_outputs = sorted(required_outputs - set(head.outputs))
        if missing_outputs:
            logger.warning(
                "The new head cannot read voice vectors from the released model %s: it lacks the outputs %s.",
                fingerprint,
                ", ".join(missing_outputs),
            )
            continue
        axis_sets[fingerprint] = tuple(
            _rescale_axis(axis, record["output_scaling"], head_scaling) for axis in axes
        )
    return axis_sets


def _get_output_scaling(head: AxesHead) -> OutputScaling:
    scaling = {}
    for axis_name in MEASURED_AXES:
        output_name = get_measure_output_name(axis_name)
        if output_name in head.outputs:
            mean, std = head.feature_extractor.measure_scaling[:, get_measure_column(output_name)].tolist()
            scaling[output_name] = {"mean": mean, "std": std}
    return scaling


def _rescale_axis(axis: Axis, release_scaling: OutputScaling, head_scaling: OutputScaling) -> Axis:
    """Return an axis that gives the same values from outputs that are standardized by `head_scaling`.

    For a measure x, the release's output is z_r = (x - mean_r) / std_r and the head's output is
    z_h = (x - mean_h) / std_h. Therefore z_r = z_h * std_h / std_r + (mean_h - mean_r) / std_r.
    """
    sources = dict(axis.sources)
    offset = axis.offset
    for output_name, weight in axis.sources.items():
        if output_name in release_scaling:
            release_statistics = release_scaling[output_name]
            head_statistics = head_scaling[output_name]
            mean_difference = head_statistics["mean"] - release_statistics["mean"]
            sources[output_name] = weight * head_statistics["std"] / release_statistics["std"]
            offset += weight * mean_difference / release_statistics["std"]
    return replace(axis, sources=sources, offset=offset)

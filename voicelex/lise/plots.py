"""Plots of LISE weights and verification results. They require matplotlib, from the `plots` extra."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from voicelex.atomic_io import OutputType
from voicelex.checkpoint.format import Location
from voicelex.errors import VoicelexError

# The total height of one component's bars, as a fraction of the distance between components.
_BAR_GROUP_HEIGHT = 0.8
_CREATOR = "voicelex plot"
# The metadata key that names the creator in each format. A file in another format is never replaced.
_CREATOR_KEYS = {
    ".png": "Software",
    ".svg": "Creator",
    ".pdf": "Creator",
    ".eps": "Creator",
    ".ps": "Creator",
}
PLOT_OUTPUT = OutputType(
    "a plot",
    (*_CREATOR_KEYS, ".jpg", ".jpeg", ".tif", ".tiff", ".webp"),
    lambda path: _CREATOR.encode() in path.read_bytes(),
)


def plot_weights(
    path: Location, weights: Mapping[str, np.ndarray], names: Sequence[str] | None = None
) -> None:
    """Save a horizontal bar chart with a group of bars for each component.

    Args:
        path: The output file. Its suffix selects the image format.
        weights: Maps the label of each voice or group to its weights, of shape (components,).
        names: The components' names.
    """
    component_count = len(next(iter(weights.values())))
    figure = _create_figure(8, 1 + component_count * (0.14 + 0.07 * len(weights)))
    axes = figure.subplots()
    positions = np.arange(component_count)
    bar_height = _BAR_GROUP_HEIGHT / len(weights)
    bars = []
    for series_index, values in enumerate(weights.values()):
        bars.append(axes.barh(positions + series_index * bar_height, values, bar_height))

    # Labels come from the user, so "$" in them must not be parsed as mathtext.
    tick_labels = [f"{names[index]}  {index}" if names else str(index) for index in range(component_count)]
    tick_positions = positions + _BAR_GROUP_HEIGHT / 2 - bar_height / 2
    axes.set_yticks(tick_positions, tick_labels, fontsize=8, parse_math=False)
    axes.set(xlabel="weight", ylim=(component_count, -0.6))
    for text in axes.legend(bars, list(weights)).get_texts():
        text.set_parse_math(False)
    _save_figure(figure, Path(path))


def plot_sweep(path: Location, panels: Mapping[str, Mapping[str, Mapping[int, float]]]) -> None:
    """Save line charts of the equal error rate (EER) against the number of components.

    Args:
        path: The output file. Its suffix selects the image format.
        panels: `panels[title][method][component_count]` is an EER from 0 to 1. Each title is a panel and
            each method is a line. The method "raw" is drawn as a dashed baseline.
    """
    figure = _create_figure(5.2 * len(panels), 3.6)
    panel_axes = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (title, eers_by_method) in zip(panel_axes, panels.items(), strict=True):
        for method, eers in eers_by_method.items():
            percentages = [100 * eer for eer in eers.values()]
            line_format = "k--" if method == "raw" else "o-"
            axes.plot(list(eers), percentages, line_format, label=method, markersize=3)
        axes.set(title=title, xlabel="components", ylabel="EER (%)", ylim=(0, None))
        axes.grid(alpha=0.3)
        axes.legend()
    _save_figure(figure, Path(path))


def _save_figure(figure: Any, path: Path) -> None:
    suffix = path.suffix.lower()
    metadata = {_CREATOR_KEYS[suffix]: _CREATOR} if suffix in _CREATOR_KEYS else None
    with PLOT_OUTPUT.write_file(path) as temporary_path:
        figure.savefig(temporary_path, format=suffix.removeprefix("."), metadata=metadata)


def _create_figure(width_inches: float, height_inches: float) -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise VoicelexError("plots need matplotlib. Install it: pip install matplotlib") from None
    return Figure((width_inches, height_inches), dpi=110, layout="constrained")

"""The model card sections that describe a training run and its metrics."""

import json
import re
from typing import Any

from voicelex.checkpoint.model_card import create_predictor_card
from voicelex.evaluation.markdown import format_markdown_table
from voicelex.evaluation.word_metrics import EvaluationMetrics
from voicelex.heads.axes_head import AxesHead
from voicelex.heads.outputs import Axis, CompositeAxis
from voicelex.training.modes import TrainedModel

CREDITS_HEADING = "## Data and credits"
# The credits end at the checksum comment that a saved card has, or else at the end of the card.
_CREDITS_PATTERN = re.compile(rf"{CREDITS_HEADING}\n.*?(?=\n<!-- voicelex|\Z)", re.DOTALL)


def create_training_card(trained: TrainedModel, settings: dict[str, Any], metrics: EvaluationMetrics) -> str:
    """Return the Markdown card of a trained model, including the credits of its base model."""
    dataset = trained.splits.train
    sections = [
        "## Training\n",
        f"{len(dataset.speakers)} speakers; {len(trained.clip_errors)} clips could not be used.\n",
        f"```json\n{json.dumps(settings, indent=1)}\n```\n",
    ]
    if dataset.columns:
        column_table = format_markdown_table(["Column", "Taken as"], dataset.columns.items())
        sections.append(f"{column_table}\n")
    sections.append(f"## Measured figures\n\n{metrics.to_markdown()}\n")
    if base_credits := _CREDITS_PATTERN.search(trained.components.card or ""):
        sections.append(base_credits[0])
    return create_predictor_card(*sections)


def format_validation_table(head: AxesHead) -> str:
    """Return a Markdown table of each validated axis's r, as `explain` prints it, highest first."""
    axes: list[Axis | CompositeAxis] = [*head.axis_records, *head.composite_axes]
    validations = {axis.name: axis.validation for axis in axes if axis.validation}
    names = sorted(validations, key=lambda name: -validations[name].correlation)
    rows = [(name, f"{validations[name].correlation:.2f}", validations[name].label_source) for name in names]
    return format_markdown_table(["Axis", "r", "Against"], rows)


def format_recall_table(head: AxesHead) -> str:
    """Return a Markdown table of the measured recall of each class of the categorical outputs."""
    rows = [
        (spec.name, class_name, f"{recall:.2f}")
        for spec in head.categorical_outputs
        if spec.metric
        for class_name, recall in spec.metric.recalls.items()
    ]
    return format_markdown_table(["Output", "Class", "Recall"], rows)

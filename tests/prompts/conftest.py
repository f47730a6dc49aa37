"""Fixtures for the tests of prompts."""

from dataclasses import replace

import pytest

from voicelex import AttributePredictor
from voicelex.model import load_model


@pytest.fixture(scope="package")
def ageless_predictor():
    """The default model without its age axis, like one that was trained without ages."""
    components = load_model(device="cpu")
    axis_records = tuple(
        replace(axis, name="unused") if axis.name == "age" else axis for axis in components.head.axis_records
    )
    head = replace(components.head, axis_records=axis_records, composite_axes=())
    return AttributePredictor(components._replace(head=head))

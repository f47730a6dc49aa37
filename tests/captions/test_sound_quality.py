"""A caption never calls a recording clean if it has dropouts or a low predicted quality."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support import WOMAN_PATH
from voicelex.captions.attributes import select_caption_attributes
from voicelex.captions.sound_quality import apply_sound_quality
from voicelex.captions.styles import render_caption
from voicelex.heads.derived_outputs import DERIVED_OUTPUTS
from voicelex.heads.outputs import Axis
from voicelex.predictor import get_engine

CLEAN_LEVELS = {"noise": -3, "room": 0}


@pytest.fixture(scope="module")
def create_caption(predictor):
    """A function from a style and quality measures to the caption of a recording without noise."""
    engine = get_engine(predictor)
    attributes = select_caption_attributes(engine.scorer, predictor.describe(WOMAN_PATH).vector)
    # These two axes replace any that the head has, so that the test sets their values directly.
    quality_axes = [Axis(name, "recording", "measured", {"age": 1}) for name in ("mos", "dropouts")]
    head = replace(engine.head, axis_records=(*quality_axes, *engine.head.axis_records))

    def create_caption(style, mos, dropout_percent):
        measures = {"mos": mos, "dropouts": dropout_percent}
        outputs = [
            DERIVED_OUTPUTS[name].transform(np.array([value], float)) for name, value in measures.items()
        ]
        vector = np.concatenate(outputs)
        levels, degradations = apply_sound_quality(head, vector, CLEAN_LEVELS, [])
        return render_caption(attributes._replace(levels=levels, degradations=degradations), style)

    return create_caption


@pytest.mark.parametrize(
    ("mos", "dropout_percent", "expected_ending"),
    [
        (4.4, 0.5, "The recording is very clean."),
        (3.8, 0, "The recording is clean."),
        (3.2, 0, "The recording is fairly clean."),
        (2.9, 0, "The recording is of low quality."),
        (4.4, 2.1, "The audio has dropouts."),
        (2.0, 20, "The audio has dropouts."),
    ],
)
def test_caption_follows_sound_quality(create_caption, mos, dropout_percent, expected_ending):
    caption = create_caption("plain", mos, dropout_percent)
    assert caption.endswith(expected_ending)
    assert caption.count("clean") == expected_ending.count("clean")


@pytest.mark.parametrize(("mos", "dropout_percent"), [(2.9, 0), (4.4, 2.1)])
def test_parler_caption_of_damaged_audio_is_not_very_clear(create_caption, mos, dropout_percent):
    assert "very clear" in create_caption("parler", 4.4, 0)
    assert "is very clear" not in create_caption("parler", mos, dropout_percent)

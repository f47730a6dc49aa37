"""The age groups that captions name in real speech, for speakers whom the encoder was not trained on."""

import numpy as np
import pytest

from voicelex.datasets.bundle import get_held_out_speakers, read_data_bundle
from voicelex.datasets.examples import CHILD_AGE_LIMIT, MIN_ADULT_AGE


@pytest.fixture(scope="module")
def labeled_captions(predictor, data_directory):
    """Each clip's true age and whether its caption names a child, for speechocean762."""
    dataset = read_data_bundle(data_directory)
    speakers = [speaker for speaker in get_held_out_speakers(dataset) if speaker.corpus == "speechocean762"]
    clip_keys = [(*speaker.key, index) for speaker in speakers for index in range(len(speaker.clips))]
    ages = dataset.pivot_labels(["age"], with_audio=False).get_clip_means(clip_keys)[:, 0]
    descriptions = predictor.describe_batch([path for speaker in speakers for path in speaker.clips])
    return ages, np.array(["child" in description.to_prompt() for description in descriptions])


def test_caption_names_most_children(labeled_captions):
    ages, names_child = labeled_captions
    assert names_child[ages < CHILD_AGE_LIMIT].mean() > 0.6


def test_caption_calls_no_adult_a_child(labeled_captions):
    ages, names_child = labeled_captions
    assert names_child[ages >= MIN_ADULT_AGE].mean() == 0

"""Naming components, and the explorer page."""

import re

import numpy as np
import pytest

from tests.browser import PHONE_VIEWPORT, assert_audio_plays, fits_viewport, launch_browser, open_page
from voicelex import LISEDecomposer
from voicelex.lise.naming import name_components, write_explorer


@pytest.fixture(scope="module")
def pitch_weights(pitches):
    """Two components: one that rises with pitch and one that falls."""
    return np.hstack([pitches, -pitches])


@pytest.fixture(scope="module")
def page(pitch_weights, speaker_descriptions, corpus_directory, tmp_path_factory):
    # The names contain markup, which the page must show as text.
    descriptions = {f"<i>{name}": description for name, description in speaker_descriptions.items()}
    clips = {f"<i>{name}": corpus_directory / name / "0.wav" for name in speaker_descriptions}
    components = name_components(pitch_weights, descriptions)
    path = tmp_path_factory.mktemp("explorer") / "explorer.html"
    write_explorer(path, components, pitch_weights, clips, stored_names=["<b>shrill", "dull"])
    with launch_browser() as browser, open_page(browser, path.as_uri()) as page:
        yield page


def test_name_components_uses_correlated_measure(pitch_weights, speaker_descriptions):
    rising, falling = name_components(pitch_weights, speaker_descriptions)
    assert re.match("high-pitched.*; low: low-pitched", rising.name)
    assert re.match("low-pitched.*; low: high-pitched", falling.name)


def test_name_components_examples_have_extreme_weights(pitch_weights, speaker_descriptions):
    rising, _ = name_components(pitch_weights, speaker_descriptions)
    assert rising.highest[0] == "f7"
    assert rising.lowest[0] == "m0"


def test_name_components_breaks_ties_by_embedding(speaker_descriptions, pitches):
    weights = (pitches - np.sort(pitches[:, 0])[8]).clip(0)
    (component,) = name_components(weights, speaker_descriptions)
    (reversed_component,) = name_components(weights[::-1], dict(reversed(speaker_descriptions.items())))
    assert component.lowest == reversed_component.lowest

    tied_names = [
        name for name, weight in zip(speaker_descriptions, weights[:, 0], strict=True) if weight == 0
    ]
    assert set(component.lowest) < set(tied_names)
    assert component.lowest != sorted(tied_names)[:3]


def test_name_components_words_correlate_with_their_end(speaker_descriptions):
    descriptions = list(speaker_descriptions.values())
    weights = LISEDecomposer.from_pretrained().transform(descriptions)
    scored_words = descriptions[0].scores.keys()

    def compute_correlation(component, word):
        scores = [description.scores[word] for description in descriptions]
        return np.corrcoef(weights[:, component.number], scores)[0, 1]

    checked_count = 0
    for component in name_components(weights, speaker_descriptions):
        high_text, _, low_text = component.name.partition("; low: ")
        high_words = scored_words & {*high_text.split(", "), *component.words}
        low_words = scored_words & set(low_text.split(", "))
        for word in high_words:
            correlation = compute_correlation(component, word)
            assert correlation >= 0.5
            assert component.words[word] == pytest.approx(correlation, abs=1e-4)
        for word in low_words:
            assert compute_correlation(component, word) <= -0.5
        checked_count += len(high_words) + len(low_words)
    assert checked_count > 20


@pytest.mark.parametrize("speaker_count", [6, 8, 16])
@pytest.mark.parametrize("zero_fraction", [0, 0.7])
def test_name_components_rarely_names_random_weights(speaker_descriptions, speaker_count, zero_fraction):
    rng = np.random.default_rng(0)
    names = rng.permutation(list(speaker_descriptions))[:speaker_count]
    weights = rng.exponential(size=(speaker_count, 500)) * (rng.random((speaker_count, 500)) > zero_fraction)
    components = name_components(weights, {name: speaker_descriptions[name] for name in names})
    assert np.mean([bool(component.words or component.low_words) for component in components]) <= 0.05


def test_name_components_distinguishes_measure_from_scored_word(predictor, corpus_directory):
    clips = sorted(corpus_directory.glob("*/0.wav"))
    descriptions = predictor.describe_batch(clips, ["high-pitched"])
    weights = np.array([[description.measures["pitch_hz"]] for description in descriptions])
    (component,) = name_components(weights, dict(zip(map(str, clips), descriptions, strict=True)))
    assert component.words["high-pitched (measured)"] == pytest.approx(1)


def test_explorer_shows_words_and_playable_examples(page, pitches):
    pattern = r"Stored name: <b>shrill.*Low end\s+low-pitched.*High end\s+high-pitched"
    assert re.search(pattern, page.inner_text("#component-0"), re.DOTALL)
    assert page.locator("button").first.inner_text().split() == ["▶", "<i>m0", f"{pitches.min():.2f}"]
    assert "component_names_" in page.inner_text("dl")
    assert_audio_plays(page)


def test_explorer_fits_phone_viewport(page):
    page.set_viewport_size(PHONE_VIEWPORT)
    assert fits_viewport(page)

"""The HTML fragments of the app, without a browser."""

import re

import numpy as np
import pytest
import soundfile

from tests.prompts.support import create_class_predictor
from tests.support import MAN_PATH, WOMAN_PATH
from voicelex import AttributePredictor
from voicelex.app.describe_view import DescribeView
from voicelex.app.search_view import generate_search_fragments
from voicelex.app.uploads import Upload, create_upload
from voicelex.corpus import VoiceIndex
from voicelex.errors import CheckpointError
from voicelex.text.backends import ModelUnavailableError

WOMAN_UPLOAD = Upload(WOMAN_PATH)
UNKNOWN_WORD = "zorblaxian"


class UnavailableBackend:
    name = "unavailable"

    def embed(self, texts):
        raise ModelUnavailableError("the text model did not load.")


def raise_download_error(size):
    raise CheckpointError(f"the {size} model cannot be downloaded.")


@pytest.fixture(scope="module")
def offline_predictor():
    return AttributePredictor.from_pretrained(device="cpu", text_backend=UnavailableBackend())


@pytest.fixture(scope="module")
def view(offline_predictor):
    return DescribeView(offline_predictor, raise_download_error)


@pytest.fixture(scope="module")
def index(offline_predictor, speaker_descriptions):
    return VoiceIndex.of(offline_predictor, speaker_descriptions)


@pytest.fixture(scope="module")
def dialog(tmp_path_factory, woman_samples, man_samples):
    """An upload in which two speakers take 14 turns each."""
    path = tmp_path_factory.mktemp("dialog") / "dialog.wav"
    soundfile.write(path, np.concatenate([woman_samples[:40_000], man_samples[:40_000]] * 14), 16_000)
    return create_upload(path, str)


def render_descriptions(view, upload=WOMAN_UPLOAD, *, words="", prompt="", size="base", speaker_count=0):
    return list(view.generate_fragments(upload, words, prompt, size, speaker_count, "all", "plain"))


def render_hits(index, prompt, example=None):
    return list(generate_search_fragments(index, prompt, example, 3))[-1]


def find_scored_words(html):
    return set(re.findall(r'class="score">\s*<span>(.*?)</span>', html))


def test_description_marks_only_probabilities(view):
    assert render_descriptions(view, words="deep, a woman")[-1].count("; probability") == 1


def test_description_shows_one_number_for_word_in_both_boxes(view):
    html = render_descriptions(view, words="deep", prompt="deep, calm")[-1]
    visible_rows = re.findall(r"<summary.*?</summary>", html, re.DOTALL)
    assert len(re.findall(r"\d\.\d\d", re.sub("<.*?>", "", "".join(visible_rows)))) == 1


def test_description_names_file_in_every_fragment(view):
    assert all("woman.flac" in html for html in render_descriptions(view, words=UNKNOWN_WORD))


def test_description_keeps_known_text_while_text_model_loads_or_fails(view):
    *_, loading_html, final_html = render_descriptions(
        view, words=f"deep, {UNKNOWN_WORD}", prompt=f"not {UNKNOWN_WORD}, a woman"
    )
    assert "first use downloads" in loading_html
    assert f"Not scored: “{UNKNOWN_WORD}”" in final_html
    for html in (loading_html, final_html):
        assert find_scored_words(html) == {"deep"}
        assert 'class="holds"' in html
        assert 'class="fails"' not in html


def test_description_reports_download_and_failure_of_large_model(view):
    loading_html, final_html = render_descriptions(view, size="large")
    assert "Loading the large model" in loading_html
    assert "the large model cannot be downloaded" in final_html


def test_description_shows_classes_of_selected_model(predictor):
    view = DescribeView(predictor, lambda size: create_class_predictor())
    assert "Language" not in render_descriptions(view)[-1]
    woman_html = render_descriptions(view, size="large")[-1]
    assert re.search(
        r"(?s)Accent</span>\s*<b>\d+% British Isles.*Language</span>\s*<b>\d+% English", woman_html
    )
    man_html = render_descriptions(view, Upload(MAN_PATH), size="large")[-1]
    assert "Accent</span>" not in man_html
    assert "does not seem to be English" in man_html


def test_description_of_undivided_dialog_warns_beside_match(view, dialog):
    assert (
        "the score is the lowest" in render_descriptions(view, dialog, prompt="a woman", speaker_count=1)[-1]
    )


def test_timeline_shows_every_turn(view, dialog, predictor):
    turn_count = sum(len(speaker.turns) for speaker in predictor.describe_conversation(dialog.clip))
    assert turn_count >= 28
    html = render_descriptions(view, dialog)[-1]
    assert html.count("<i data-start") == html.count("<button data-start") == turn_count


def test_search_warns_only_if_example_has_multiple_speakers(index, dialog):
    assert "dialog.wav seems to hold several speakers" in render_hits(index, "", dialog)
    assert "seems to hold several speakers" not in render_hits(index, "", WOMAN_UPLOAD)


def test_search_shows_coverage_beside_each_score(index):
    assert render_hits(index, "a woman with a Welsh accent").count("coverage 50%") == 3


@pytest.mark.parametrize(
    ("prompt", "example", "expected_error"),
    [
        (f"deep, {UNKNOWN_WORD}", None, "Not scored"),
        (UNKNOWN_WORD, WOMAN_UPLOAD, "Not scored"),
        ("???", WOMAN_UPLOAD, "The words were not used"),
        ("deep", Upload("missing.wav"), "The example clip was not used"),
    ],
)
def test_search_uses_whatever_input_is_usable(index, prompt, example, expected_error):
    html = render_hits(index, prompt, example)
    assert expected_error in html
    assert html.count('class="hit"') == 3

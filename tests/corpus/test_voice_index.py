import os
import shutil

import pytest

from tests.support import MAN_PATH
from voicelex import AttributePredictor, VoicelexError
from voicelex.corpus import VoiceIndex, annotate, search


@pytest.fixture(scope="module")
def speaker_index(predictor, corpus_annotations):
    return VoiceIndex.load(corpus_annotations, predictor=predictor).by_speaker()


@pytest.fixture(scope="module")
def top_hit_finder(speaker_index, speaker_descriptions):
    """A function that searches the index and returns the description of the best speaker."""

    def find_top_hit(query=None, like=None):
        return speaker_descriptions[speaker_index.search(query, like=like)[0].speaker]

    return find_top_hit


def is_feminine(description):
    """Use the scores instead of the speaker's name, because a pitch-shifted man can sound feminine."""
    return description.scores["feminine"] > description.scores["masculine"]


def get_pitch(description):
    return description.measures["pitch_hz"]


def test_search_by_prompt_finds_deepest_voice(top_hit_finder):
    result = top_hit_finder("a very deep voice")
    assert not is_feminine(result)
    assert get_pitch(result) == pytest.approx(95, abs=10)


def test_search_by_prompt_finds_deep_female_voice(top_hit_finder, speaker_descriptions):
    result = top_hit_finder("a deep woman's voice")
    assert is_feminine(result)
    assert get_pitch(result) < get_pitch(speaker_descriptions["f4"]) - 10


def test_search_by_prompt_finds_high_pitched_male_voice(top_hit_finder, speaker_descriptions):
    result = top_hit_finder("a high-pitched man")
    assert not is_feminine(result)
    assert get_pitch(result) > get_pitch(speaker_descriptions["m4"])


def test_search_by_similarity_finds_same_speaker(top_hit_finder, speaker_descriptions):
    result = top_hit_finder(like=speaker_descriptions["f4"])
    assert is_feminine(result)
    assert get_pitch(result) == get_pitch(speaker_descriptions["f4"])


def test_search_by_similarity_with_change_preserves_sex(top_hit_finder, speaker_descriptions):
    result = top_hit_finder("like this, but deeper", like=speaker_descriptions["f4"])
    assert is_feminine(result)
    assert get_pitch(result) < get_pitch(speaker_descriptions["f4"]) - 10


def test_search_unsupported_prompt_raises(speaker_index):
    with pytest.raises(VoicelexError, match="nothing that this model can hear"):
        speaker_index.search("scottish")


def test_search_with_unrelated_model_raises(corpus_annotations):
    with pytest.raises(VoicelexError, match="fingerprint"):
        search(corpus_annotations, "calm", predictor=AttributePredictor.from_pretrained(head="paper"))


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
def test_hit_clip_opens_non_utf8_path(predictor, tmp_path, suffix):
    speaker_directory = tmp_path / "in" / os.fsdecode(b"Ren\xe9")
    speaker_directory.mkdir(parents=True)
    shutil.copy(MAN_PATH, speaker_directory)
    output = annotate(tmp_path / "in", tmp_path / f"out{suffix}", predictor=predictor).output
    (hit,) = search(output, "a man", predictor=predictor)
    assert predictor.describe(hit.clip).scores == predictor.describe(MAN_PATH).scores

"""Splitting of the word lists that users type."""

import pytest

from voicelex.text.normalization import split_word_list


@pytest.mark.parametrize("separator", [",", ", ", ";", " ; ", "\n", "\r\n", ",\n\n", "、"])
def test_split_word_list_accepts_separator(separator):
    words = ["deep", "over 60", "40 years old", "around 1,000 Hz", "not nasal"]
    assert split_word_list(separator.join(words) + separator) == words

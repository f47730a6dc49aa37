"""Tests of reading a LibriSpeech-style directory with LibriTTS-P's labels."""

import shutil

import pytest

from tests.support import MAN_PATH
from voicelex import VoicelexError
from voicelex.datasets.labels import get_word_label
from voicelex.datasets.loading import read_labeled_dataset

LABEL_LINES = "1|very calm,slightly raspy,feminine\n2|masculine\n3|masculine\n4|calm\n5|calm\n"


@pytest.fixture
def libritts_directory(tmp_path):
    """Five rated speakers: 1, 2 and 5 have audio, 3 is train, 4 is test, and 5 is on the exclusion list."""
    for relative_path in (
        "train-clean-100/1/7/1-7-0001.flac",
        "dev-clean/2/8/2_8_000001_000000.wav",
        "dev-clean/5/8/5-8-1.flac",
    ):
        (tmp_path / relative_path).parent.mkdir(parents=True)
        shutil.copy(MAN_PATH, tmp_path / relative_path)
    for annotator in "123":
        (tmp_path / f"df{annotator}_en.csv").write_text(LABEL_LINES)
    (tmp_path / "excluded_spk_list.txt").write_text("5\n")
    (tmp_path / "SPEAKERS.TXT").write_text(
        "; ID | SEX\n3 | M | train-other-500 | 9 | A|B\n4 | F | test-clean | 9 | C\n"
    )
    return tmp_path


def test_libritts_infers_split_and_sex(libritts_directory):
    dataset = read_labeled_dataset(libritts_directory)
    speakers = {(speaker.name, speaker.split, speaker.sex) for speaker in dataset.speakers}
    assert speakers == {("1", "train", 1), ("2", "validation", -1)}


def test_libritts_converts_modifiers_to_intensities(libritts_directory):
    axes = [get_word_label(word) for word in ("calm", "feminine", "raspy", "old")]
    matrix = read_labeled_dataset(libritts_directory).pivot_labels(axes, with_audio=False)
    row = matrix.label_keys.index(("libritts", "1", None))
    assert matrix.means[row].tolist() == [1.5, 1, 0.5, 0]


def test_libritts_labels_omit_test_and_excluded_speakers(libritts_directory):
    dataset = read_labeled_dataset(libritts_directory)
    assert {label.speaker for label in dataset.labels} == {"1", "2", "3"}


@pytest.mark.parametrize(
    ("line", "message"),
    [("oops", "expected"), ("6|clam", "'clam'"), ("1|calm", "already"), ("9|calm", "speaker 9")],
)
def test_libritts_invalid_line_error_mentions_location(libritts_directory, line, message):
    (libritts_directory / "df2_en.csv").write_text(LABEL_LINES + line)
    with pytest.raises(VoicelexError, match=rf"df2_en\.csv:6: .*{message}"):
        read_labeled_dataset(libritts_directory)


def test_libritts_unknown_speaker_raises(libritts_directory):
    for path in libritts_directory.glob("df*"):
        path.write_text(LABEL_LINES + "99|calm")
    with pytest.raises(VoicelexError, match=r"_en\.csv:6: unknown speaker 99"):
        read_labeled_dataset(libritts_directory)


def test_libritts_labels_without_audio_raise(libritts_directory, corpus_directory):
    with pytest.raises(VoicelexError, match="none of the 4 speakers"):
        read_labeled_dataset(corpus_directory, libritts_directory)

"""The readers of unpacked sources, on a small directory in their layout."""

import json

import pytest

from voicelex.datasets.corpora.voicenet import read_voicenet
from voicelex.datasets.labels import LabeledSpeaker
from voicelex.datasets.sources import read_source_dataset, read_source_index, split_source_folds
from voicelex.errors import DataError


def write_index(directory, *rows):
    directory.mkdir()
    (directory / "index.tsv").write_text("".join("\t".join(row) + "\n" for row in rows))


@pytest.fixture
def voicenet_labels(tmp_path):
    directory = tmp_path / "voicenet-yodas"
    write_index(
        directory,
        ["repository", "audio_blob", "speaker", "votes", "model_scores_blob"],
        ["owner/name", "0a", "first", "Awe=1/0/2;Jealousy___Envy=0/1/1", "0b"],
    )
    scores = {"Jealousy_&_Envy_best": 1.5, "Confident_vs._Hesitant_best": 2.0, "Age_best": 3.0}
    (directory / "0b").write_text(json.dumps(scores))
    return {label.axis: label.value for label in read_voicenet(tmp_path).labels}


def test_read_source_index_expands_blobs_to_paths(tmp_path):
    write_index(tmp_path / "calls", ["repository", "agent_blob", "turns_blob"], ["owner/name", "001e3", ""])
    (row,) = read_source_index(tmp_path, "calls")
    assert row["agent_blob"] == str(tmp_path / "calls" / "001e3")
    assert not row["turns_blob"]


def test_read_source_index_missing_source_raises(tmp_path):
    with pytest.raises(DataError, match="Unpack the source 'calls'"):
        read_source_index(tmp_path, "calls")


@pytest.mark.parametrize(("name", "expected_split"), [("test-ages", "test"), ("ages", None)])
def test_read_source_dataset_marks_test_sources(tmp_path, name, expected_split):
    rows = [["owner/name", "0a", "first", "f"], ["owner/name", "0b", "first", "f"]]
    write_index(tmp_path / name, ["repository", "audio_blob", "speaker", "sex"], *rows)
    (speaker,) = read_source_dataset(tmp_path, name, lambda row: {}).speakers
    assert (speaker.split, speaker.sex, len(speaker.clips)) == (expected_split, 1, 2)


def test_split_source_folds_is_independent_of_order():
    speakers = [LabeledSpeaker("corpus", f"speaker{index}", ()) for index in range(18)]
    folds = split_source_folds(speakers)
    assert [len(fold) for fold in folds] == [3] * 6
    assert split_source_folds(speakers[::-1]) == folds


def test_read_voicenet_labels_only_voted_emotions(voicenet_labels):
    votes = {axis: value for axis, value in voicenet_labels.items() if axis.startswith("votes.")}
    assert votes == pytest.approx({"votes.awestruck": 4 / 3, "votes.jealous": 1.5})


def test_read_voicenet_orients_model_scores_by_word(voicenet_labels):
    scores = {axis: value for axis, value in voicenet_labels.items() if axis.startswith("model.")}
    assert scores == {"model.jealous": 1.5, "model.confident": -2.0}

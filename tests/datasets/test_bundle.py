"""Tests that the data bundle keeps evaluation speakers out of training. They need VOICELEX_DATA."""

import pytest

from voicelex.datasets.bundle import read_data_bundle
from voicelex.manifests.tables import read_table_rows


@pytest.fixture(scope="module")
def bundle_dataset(data_directory):
    return read_data_bundle(data_directory)


def test_bundle_has_no_labels_of_reserved_speakers(bundle_dataset, data_directory):
    reserved_keys = set()
    for line in (data_directory / "librispeech/SPEAKERS.TXT").read_text().splitlines():
        cells = line.split("|")
        if len(cells) > 3 and "test" in cells[2]:
            reserved_keys.add(("libritts", cells[0].strip()))
    for path in data_directory.glob("*/held-out.tsv"):
        reserved_keys |= {(path.parent.name, row["speaker"]) for _, row in read_table_rows(path, ["speaker"])}

    labeled_keys = {(label.corpus, label.speaker) for label in bundle_dataset.labels}
    assert len(reserved_keys) > 100
    assert not reserved_keys & labeled_keys


def test_bundle_test_split_is_emo_db(bundle_dataset):
    assert {speaker.corpus for speaker in bundle_dataset.speakers if speaker.split == "test"} == {"emo-db"}

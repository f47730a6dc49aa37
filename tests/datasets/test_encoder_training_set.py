"""The encoder's training set, from sources that have indexes but no audio."""

from itertools import pairwise

import pytest

from tests.datasets.source_files import write_calls, write_source_index
from voicelex.datasets.encoder_training_set import read_encoder_training_set
from voicelex.datasets.labels import Dataset, LabeledSpeaker
from voicelex.datasets.sources import HELD_OUT_FOLD, split_source_folds

NAMES = [f"speaker{index}" for index in range(12)]
HELD_OUT_FOLD_SPEAKERS = split_source_folds(LabeledSpeaker("", name, ()) for name in NAMES)[HELD_OUT_FOLD]
HELD_OUT_NAMES = [speaker.name for speaker in HELD_OUT_FOLD_SPEAKERS]
TRAINING_NAMES = [name for name in NAMES if name not in HELD_OUT_NAMES]
ALIASES = {
    TRAINING_NAMES[0]: "held-out-english",
    TRAINING_NAMES[1]: "alias-of-training",
    HELD_OUT_NAMES[0]: "alias-of-held-out",
}
BUNDLE_LANGUAGES = {
    "held-out-english": "en",
    "alias-of-training": "en",
    "alias-of-held-out": "en",
    "english-without-alias": "en",
    "held-out-welsh": "cy",
    "welsh": "cy",
}


def get_speaker_names(training_set, corpus):
    return {speaker.name for speaker in training_set.dataset.speakers if speaker.corpus == corpus}


def get_ages(training_set, corpus):
    """Return the speaker-level age labels of `corpus`, by speaker name."""
    labels = training_set.dataset.labels_by_axis["age"]
    return {
        label.speaker: label.value for label in labels if label.corpus == corpus and label.clip_index is None
    }


def write_sources(directory):
    rows = [{"audio_blob": name, "speaker": name, "sex": "f"} for name in NAMES]
    english_rows = [row | {"age": "30s", "same_as": ALIASES.get(row["speaker"], "")} for row in rows]
    write_source_index(directory / "common-voice-en", english_rows)
    rows_2017 = [{"audio_blob": name, "sex": "m", "age": "teens"} for name in NAMES]
    write_source_index(directory / "common-voice-2017", rows_2017)
    coswara_rows = [row | {"age": 2 if row["speaker"] == TRAINING_NAMES[0] else 41} for row in rows]
    write_source_index(directory / "coswara", coswara_rows)
    voicenet_rows = [row | {"votes": "Awe=1/0/2", "model_scores_blob": "scores"} for row in rows]
    write_source_index(directory / "voicenet-yodas", voicenet_rows)
    (directory / "voicenet-yodas" / "scores").write_text("{}")
    write_calls(directory, pairwise(NAMES), [("agent", 0, 3_000, "hello")])


@pytest.fixture(scope="module")
def training_set(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sources")
    write_sources(directory)
    (directory / "common-voice").mkdir()
    lines = [f"{name}.opus\t{name}\t{language}\n" for name, language in BUNDLE_LANGUAGES.items()]
    (directory / "common-voice" / "clips.tsv").write_text("".join(["audio\tspeaker\tlanguage\n", *lines]))
    speakers = [
        LabeledSpeaker("common-voice", name, (), in_encoder_training_set=not name.startswith("held-out"))
        for name in BUNDLE_LANGUAGES
    ]
    return read_encoder_training_set(Dataset(speakers, []), directory, directory)


def test_training_set_drops_english_and_held_out_bundle_speakers(training_set):
    assert get_speaker_names(training_set, "common-voice") == {"welsh"}


def test_training_set_drops_source_speakers_held_out_under_either_name(training_set):
    assert get_speaker_names(training_set, "common-voice-en") == set(TRAINING_NAMES[1:])


@pytest.mark.parametrize("corpus", ["coswara", "voicenet-yodas"])
def test_training_set_drops_held_out_fold(training_set, corpus):
    assert get_speaker_names(training_set, corpus) == set(TRAINING_NAMES)


def test_training_set_keeps_every_2017_clip(training_set):
    assert get_speaker_names(training_set, "common-voice-2017") == set(NAMES)


def test_training_set_drops_calls_with_any_held_out_speaker(training_set):
    expected_pairs = [pair for pair in pairwise(NAMES) if set(pair) <= set(TRAINING_NAMES)]
    assert [(call.agent.speaker, call.caller.speaker) for call in training_set.calls] == expected_pairs
    assert get_speaker_names(training_set, "harper-valley") == set().union(*expected_pairs)


@pytest.mark.parametrize(("corpus", "expected_age"), [("common-voice-en", 35), ("common-voice-2017", 17)])
def test_training_set_labels_age_bands_by_midpoint(training_set, corpus, expected_age):
    assert get_ages(training_set, corpus)[TRAINING_NAMES[1]] == expected_age


def test_training_set_omits_implausible_coswara_age(training_set):
    assert get_ages(training_set, "coswara") == dict.fromkeys(TRAINING_NAMES[1:], 41)

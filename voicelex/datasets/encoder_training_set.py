"""The audio that the encoder is trained on: the data bundle and the sources, without held-out speakers."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from voicelex.datasets.bundle import get_held_out_speakers
from voicelex.datasets.corpora.common_voice_english import (
    read_bundle_aliases,
    read_common_voice_2017,
    read_common_voice_en,
)
from voicelex.datasets.corpora.coswara import read_coswara
from voicelex.datasets.corpora.harper_valley import Call, collect_call_speakers, read_harper_valley
from voicelex.datasets.corpora.voicenet import read_voicenet
from voicelex.datasets.labels import Dataset
from voicelex.datasets.sources import HELD_OUT_FOLD, split_source_folds
from voicelex.manifests.tables import read_table_rows

_BUNDLE_COMMON_VOICE = "common-voice"


class EncoderTrainingSet(NamedTuple):
    """The encoder's training audio.

    Attributes:
        dataset: The speakers, with single-speaker clips, and their labels.
        calls: Two-party calls, in which neither speaker is held out.
    """

    dataset: Dataset
    calls: Sequence[Call]


def read_encoder_training_set(
    bundle: Dataset, data_directory: Path, sources_directory: Path
) -> EncoderTrainingSet:
    """Combine the training speakers of the data bundle with those of the sources.

    Args:
        bundle: The result of `read_data_bundle(data_directory)`.
        data_directory: The data bundle.
        sources_directory: The directory of unpacked sources.

    Raises:
        DataError: If `sources_directory` lacks one of the sources.
    """
    calls = _exclude_held_out_calls(read_harper_valley(sources_directory))
    datasets = [
        _merge_common_voice(bundle, data_directory, sources_directory),
        read_common_voice_2017(sources_directory),
        _exclude_held_out_fold(read_coswara(sources_directory)),
        _exclude_held_out_fold(read_voicenet(sources_directory)),
        Dataset(collect_call_speakers(calls), labels=[]),
    ]
    return EncoderTrainingSet(Dataset.concatenate(datasets), calls)


def _exclude_held_out_fold(dataset: Dataset) -> Dataset:
    return dataset.exclude_speakers(split_source_folds(dataset.speakers)[HELD_OUT_FOLD])


def _exclude_held_out_calls(calls: Sequence[Call]) -> list[Call]:
    """Drop every call that has a held-out speaker on either side."""
    held_out_speakers = split_source_folds(collect_call_speakers(calls))[HELD_OUT_FOLD]
    held_out_names = {speaker.name for speaker in held_out_speakers}
    return [call for call in calls if held_out_names.isdisjoint(side.speaker for side in call)]


def _merge_common_voice(bundle: Dataset, data_directory: Path, sources_directory: Path) -> Dataset:
    """Return the bundle's training speakers, with "common-voice-en" in place of its English Common Voice.

    Any English speaker of the bundle may be in that source, with or without a known alias. Dropping them
    all gives each person one speaker class, and keeps the source's held-out speakers out of training. A
    speaker of the source whose alias is held out in the bundle is dropped too.
    """
    aliases = read_bundle_aliases(sources_directory)
    bundle_rows = read_table_rows(data_directory / _BUNDLE_COMMON_VOICE / "clips.tsv", ["audio"])
    replaced_names = {row["speaker"] for _, row in bundle_rows if row["language"] == "en"}
    replaced_names.update(aliases.values())
    replaced_speakers = [
        speaker
        for speaker in bundle.speakers
        if speaker.corpus == _BUNDLE_COMMON_VOICE and speaker.name in replaced_names
    ]
    held_out_speakers = get_held_out_speakers(bundle)
    held_out_keys = {speaker.key for speaker in held_out_speakers}

    english = _exclude_held_out_fold(read_common_voice_en(sources_directory))
    english = english.exclude_speakers(
        speaker
        for speaker in english.speakers
        if (_BUNDLE_COMMON_VOICE, aliases.get(speaker.name)) in held_out_keys
    )
    return Dataset.concatenate([bundle.exclude_speakers([*held_out_speakers, *replaced_speakers]), english])

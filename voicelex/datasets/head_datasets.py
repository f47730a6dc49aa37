"""The speakers that the bundled heads are fitted on, and those that are held out to measure them."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from voicelex.audio.source import Audio
from voicelex.datasets.bundle import get_held_out_speakers
from voicelex.datasets.corpora.common_voice_english import (
    COMMON_VOICE_2017,
    COMMON_VOICE_EN,
    read_bundle_aliases,
    read_common_voice_en,
)
from voicelex.datasets.corpora.coswara import COSWARA, read_coswara
from voicelex.datasets.corpora.voicenet import read_voicenet
from voicelex.datasets.encoder_training_set import read_encoder_training_set
from voicelex.datasets.labels import Dataset, LabeledSpeaker
from voicelex.datasets.sources import HELD_OUT_FOLD, split_source_folds

_MAX_ENGLISH_CLIP_COUNT = 3  # for each speaker of "common-voice-en", which has up to 12


class HeadDatasets(NamedTuple):
    """The data of the bundled heads.

    Attributes:
        training: The encoder's training speakers in the data bundle, Common Voice and Coswara.
        held_out: The other speakers of those corpora, and EMO-DB. Nothing is fitted on them.
        voicenet: All speakers of VoiceNet, which `add_affect_axes` divides into folds.
        clip_ranks: For each clip of `training` and `held_out`, its position among its speaker's clips in a
            seeded order.
    """

    training: Dataset
    held_out: Dataset
    voicenet: Dataset
    clip_ranks: dict[Audio, int]

    @property
    def validation(self) -> Dataset:
        """The held-out speakers on which each axis's r is measured: all but those of EMO-DB."""
        return self.held_out.exclude_speakers(
            speaker for speaker in self.held_out.speakers if speaker.split == "test"
        )


def read_head_datasets(bundle: Dataset, data_directory: Path, sources_directory: Path) -> HeadDatasets:
    """Combine the data bundle with the sources that have ages, accents or emotions.

    Args:
        bundle: The result of `read_data_bundle(data_directory)`.
        data_directory: The data bundle.
        sources_directory: The directory of unpacked sources.
    """
    sources = [read_common_voice_en(sources_directory), read_coswara(sources_directory)]
    corpora = {speaker.corpus for speaker in bundle.speakers} | {COMMON_VOICE_EN, COMMON_VOICE_2017, COSWARA}
    training = read_encoder_training_set(bundle, data_directory, sources_directory).dataset
    training = training.exclude_speakers(
        speaker for speaker in training.speakers if speaker.corpus not in corpora
    )

    held_out_datasets = [bundle.select_speakers(get_held_out_speakers(bundle))]
    for source in sources:
        held_out_datasets.append(source.select_speakers(split_source_folds(source.speakers)[HELD_OUT_FOLD]))
    held_out = Dataset.concatenate(held_out_datasets)
    # A speaker with an alias is either in the encoder's training audio or already among the held-out ones.
    aliases = read_bundle_aliases(sources_directory)
    held_out = held_out.exclude_speakers(
        speaker
        for speaker in held_out.speakers
        if speaker.corpus == COMMON_VOICE_EN and speaker.name in aliases
    )

    all_speakers = [speaker for dataset in (bundle, *sources) for speaker in dataset.speakers]
    all_speakers += [speaker for speaker in training.speakers if speaker.corpus == COMMON_VOICE_2017]
    clip_ranks: dict[Audio, int] = {}
    for corpus in corpora:
        clip_ranks |= _rank_clips(speaker for speaker in all_speakers if speaker.corpus == corpus)
    return HeadDatasets(
        training=replace(training, speakers=_limit_english_clips(training.speakers, clip_ranks)),
        held_out=replace(held_out, speakers=_limit_english_clips(held_out.speakers, clip_ranks)),
        voicenet=read_voicenet(sources_directory),
        clip_ranks=clip_ranks,
    )


def _rank_clips(speakers: Iterable[LabeledSpeaker]) -> dict[Audio, int]:
    """Shuffle the clips of one corpus, and number each speaker's clips from 0 in that order."""
    named_clips = [(speaker.name, clip) for speaker in speakers for clip in speaker.clips]
    random.Random(0).shuffle(named_clips)
    clip_counts: Counter[str] = Counter()
    ranks = {}
    for name, clip in named_clips:
        ranks[clip] = clip_counts[name]
        clip_counts[name] += 1
    return ranks


def _limit_english_clips(
    speakers: Sequence[LabeledSpeaker], clip_ranks: dict[Audio, int]
) -> list[LabeledSpeaker]:
    """Drop the later clips in "common-voice-en". Its labels are of speakers, so none has a clip index."""
    limited_speakers = []
    for speaker in speakers:
        clips = speaker.clips
        if speaker.corpus == COMMON_VOICE_EN:
            clips = tuple(clip for clip in clips if clip_ranks[clip] < _MAX_ENGLISH_CLIP_COUNT)
        limited_speakers.append(replace(speaker, clips=clips))
    return limited_speakers

"""Encoding of the bundled heads' datasets, with augmented copies for some training speakers."""

import zlib
from dataclasses import replace

from voicelex.datasets.corpora.common_voice_english import COMMON_VOICE_2017
from voicelex.datasets.head_datasets import HeadDatasets
from voicelex.datasets.labels import Dataset, LabeledSpeaker
from voicelex.runtime.pipeline import EncoderPipeline
from voicelex.training.augmentation.augmenter import Augmenter
from voicelex.training.encoding import encode_dataset

# The copies of all speakers are pooled into one penalty, so a subset is enough.
_AUGMENTED_SPEAKER_STRIDE = 2


def encode_head_datasets(
    pipeline: EncoderPipeline, datasets: HeadDatasets, augmenter: Augmenter
) -> HeadDatasets:
    """Encode every clip of `datasets`. Speakers with no usable clip are dropped."""
    return datasets._replace(
        training=_encode_training_speakers(pipeline, datasets.training, augmenter),
        held_out=encode_dataset(pipeline, datasets.held_out)[0],
        voicenet=encode_dataset(pipeline, datasets.voicenet)[0],
    )


def _encode_training_speakers(pipeline: EncoderPipeline, dataset: Dataset, augmenter: Augmenter) -> Dataset:
    augmented_speakers = [speaker for speaker in dataset.speakers if _is_augmented(speaker)]
    augmented, _ = encode_dataset(pipeline, dataset.select_speakers(augmented_speakers), augmenter=augmenter)
    unaugmented, _ = encode_dataset(pipeline, dataset.exclude_speakers(augmented_speakers))

    encoded_by_key = augmented.speakers_by_key | unaugmented.speakers_by_key
    speakers = [encoded_by_key.get(speaker.key, speaker) for speaker in dataset.speakers]
    dataset = replace(dataset, speakers=speakers)
    return dataset.exclude_speakers(speaker for speaker in speakers if not speaker.clip_features)


def _is_augmented(speaker: LabeledSpeaker) -> bool:
    if speaker.corpus == "pvqd":  # Augmentation also provides the excerpts that its long clips need.
        return True
    if speaker.corpus == COMMON_VOICE_2017:
        return False
    return zlib.crc32(speaker.name.encode()) % _AUGMENTED_SPEAKER_STRIDE == 0

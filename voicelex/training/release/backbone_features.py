"""The backbone's statistics for a subset of the heads' clips, with a cache of one file for each clip.

The backbone is about 50 times slower than the compact encoder. So the large model is fitted on one clip of
most speakers, on more where speakers are scarce, and on the first seconds of long clips.
"""

import json
import zlib
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from voicelex.atomic_io import write_atomically
from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.source import Audio, to_clip
from voicelex.audio.windows import read_samples
from voicelex.checkpoint.format import compute_fingerprint
from voicelex.datasets.classes import LARGE_MODEL_CLASSES
from voicelex.datasets.corpora.common_voice_english import COMMON_VOICE_2017, COMMON_VOICE_EN
from voicelex.datasets.corpora.coswara import COSWARA
from voicelex.datasets.head_datasets import HeadDatasets
from voicelex.datasets.labels import Dataset, LabeledSpeaker, get_class_label
from voicelex.encoders.backbone_config import WHISPER_SMALL, BackboneConfig
from voicelex.encoders.compact.model import CompactEncoder
from voicelex.encoders.features import ClipFeatures
from voicelex.heads.classifiers import ACCENT_OUTPUT, LANGUAGE_OUTPUT
from voicelex.runtime.pipeline import EncoderPipeline
from voicelex.training.augmentation.augmenter import Augmenter

LARGE_BACKBONE = replace(WHISPER_SMALL, layers=(2, 4, 6, 8, 10, 12))

CROP_SECONDS_BY_CORPUS = {"libritts": 5, COSWARA: 6, "voicenet-yodas": 8}  # Others get one window.
_CLIP_COUNT_BY_CORPUS = {"crema-d": 15, "speechocean762": 2, "emo-db": 100}  # Others get 1.
_SCARCE_CLIP_COUNT = 3  # for an old speaker, or one with a scarce accent or language
_MIN_SCARCE_AGE = 50
_MIN_COMMON_LANGUAGE_SPEAKER_COUNT = 30
_LIBRITTS_SPEAKER_FRACTION = 0.4  # They are needed only as reference voices.
_DEGRADED_SPEAKER_COUNT = 190


@dataclass
class BackboneCache:
    """Computes a backbone's statistics, and stores them by the clip's path.

    The compact encoder only weights the frames, so it is not part of the key.

    Attributes:
        directory: The directory of the cached arrays.
        encoder: The compact encoder.
        backbone: The backbone, which is loaded at the first clip that is not cached.
    """

    directory: Path
    encoder: CompactEncoder
    backbone: BackboneConfig

    def __post_init__(self) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        self.pipeline = EncoderPipeline(self.encoder, precision="float32", backbone=self.backbone)

    def get_path(self, clip: Audio, seconds: float, *, is_degraded: bool) -> Path:
        """Return the file that holds the statistics of the first `seconds` of `clip`."""
        key = json.dumps([self.backbone.to_state(), str(clip), seconds, is_degraded])
        return self.directory / f"{compute_fingerprint({}, key)}.npy"

    def get_or_compute(
        self, clip: Audio, seconds: float, degrade: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> np.ndarray:
        """Return the statistics of the first `seconds` of `clip`, which are empty if those lack speech."""
        path = self.get_path(clip, seconds, is_degraded=degrade is not None)
        if not path.exists():
            samples = read_samples(to_clip(clip), seconds)
            (result,) = self.pipeline.encode_clips(
                [degrade(samples) if degrade else samples], sample_rate=SAMPLE_RATE
            )
            statistics = result.backbone_statistics if isinstance(result, ClipFeatures) else np.empty(0)
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                np.save(file, statistics.astype(np.float16))
        return np.load(path).astype(np.float32)


def attach_backbone_datasets(
    datasets: HeadDatasets, cache: BackboneCache, augmenter: Augmenter
) -> HeadDatasets:
    """Return the encoded `datasets` with only the selected clips, whose features have backbone statistics."""
    clip_counts = _choose_clip_counts(Dataset.concatenate([datasets.training, datasets.held_out]))

    def is_selected(speaker: LabeledSpeaker, clip: Audio) -> bool:
        if speaker.corpus == "libritts":
            return is_sampled_libritts_clip(speaker, clip)
        return datasets.clip_ranks[clip] < clip_counts[speaker.key]

    training = attach_backbone_statistics(datasets.training, cache, is_selected)
    return datasets._replace(
        training=_add_degraded_pairs(training, datasets.clip_ranks, cache, augmenter),
        held_out=attach_backbone_statistics(datasets.held_out, cache, is_selected),
        voicenet=attach_backbone_statistics(datasets.voicenet, cache),
    )


def is_sampled_libritts_clip(speaker: LabeledSpeaker, clip: Audio) -> bool:
    """Return whether `clip` is the LibriTTS-R clip of a speaker in a seeded sample of the rated speakers."""
    is_sampled = zlib.crc32(speaker.name.encode()) < _LIBRITTS_SPEAKER_FRACTION * 2**32
    return is_sampled and "libritts-r" in Path(clip).parts


def attach_backbone_statistics(
    dataset: Dataset,
    cache: BackboneCache,
    is_selected: Callable[[LabeledSpeaker, Audio], bool] = lambda speaker, clip: True,
) -> Dataset:
    """Add backbone statistics to the selected encoded clips. Other clips and augmented copies are dropped."""
    speakers = []
    for speaker in tqdm(dataset.speakers, desc="backbone", unit="speaker", leave=False, disable=None):
        seconds = CROP_SECONDS_BY_CORPUS.get(speaker.corpus, cache.backbone.window_seconds)
        clip_features = {}
        for clip_index, features in speaker.clip_features.items():
            clip = speaker.clips[clip_index]
            if is_selected(speaker, clip) and len(statistics := cache.get_or_compute(clip, seconds)):
                clip_features[clip_index] = replace(features, backbone_statistics=statistics)
        speakers.append(
            replace(
                speaker,
                clip_features=clip_features,
                excerpt_features=(),
                degraded_pairs=(),
                speed_perturbed=(),
            )
        )
    dataset = replace(dataset, speakers=speakers)
    return dataset.exclude_speakers(speaker for speaker in speakers if not speaker.clip_features)


def _choose_clip_counts(dataset: Dataset) -> dict[tuple[str, str], int]:
    """Return the number of clips to select for each speaker, by key."""
    accents = _get_speaker_classes(dataset, ACCENT_OUTPUT)
    languages = _get_speaker_classes(dataset, LANGUAGE_OUTPUT)
    language_counts = Counter(languages.values())
    ages = {(label.corpus, label.speaker): label.value for label in dataset.labels_by_axis.get("age", ())}

    clip_counts = {}
    for key, speaker in dataset.speakers_by_key.items():
        is_old = ages.get(key, 0) >= _MIN_SCARCE_AGE
        clip_count = _CLIP_COUNT_BY_CORPUS.get(speaker.corpus, 1)
        if speaker.corpus == COMMON_VOICE_2017:
            # Without speaker ids, its clips may repeat a few voices, so only the scarcest kinds are used.
            clip_count = int(is_old or accents.get(key) not in (None, "North American", "British Isles"))
        elif speaker.corpus == COMMON_VOICE_EN:
            if is_old or accents.get(key) not in (None, "North American"):
                clip_count = _SCARCE_CLIP_COUNT
        elif key in languages and language_counts[languages[key]] < _MIN_COMMON_LANGUAGE_SPEAKER_COUNT:
            clip_count = _SCARCE_CLIP_COUNT
        clip_counts[key] = clip_count
    return clip_counts


def _get_speaker_classes(dataset: Dataset, output_name: str) -> dict[tuple[str, str], str]:
    return {
        (label.corpus, label.speaker): class_name
        for class_name in LARGE_MODEL_CLASSES[output_name]
        for label in dataset.labels_by_axis.get(get_class_label(output_name, class_name), ())
        if label.value
    }


def _add_degraded_pairs(
    dataset: Dataset, clip_ranks: Mapping[Audio, int], cache: BackboneCache, augmenter: Augmenter
) -> Dataset:
    """Pair one clip of some English speakers with a copy whose backbone statistics are of degraded audio."""
    candidates = [speaker for speaker in dataset.speakers if speaker.corpus == COMMON_VOICE_EN]
    candidates.sort(key=lambda speaker: zlib.crc32(speaker.name.encode()))
    paired_speakers = {}
    for speaker in candidates[:_DEGRADED_SPEAKER_COUNT]:
        clip_index = min(speaker.clip_features, key=lambda index: clip_ranks[speaker.clips[index]])
        statistics = _compute_degraded_statistics(speaker, clip_index, cache, augmenter)
        if len(statistics):
            clean = speaker.clip_features[clip_index]
            pair = (clean, replace(clean, backbone_statistics=statistics))
            paired_speakers[speaker.key] = replace(speaker, degraded_pairs=[pair])
    return replace(dataset, speakers=list((dataset.speakers_by_key | paired_speakers).values()))


def _compute_degraded_statistics(
    speaker: LabeledSpeaker, clip_index: int, cache: BackboneCache, augmenter: Augmenter
) -> np.ndarray:
    rng = np.random.default_rng(zlib.crc32(speaker.name.encode()))
    return cache.get_or_compute(
        speaker.clips[clip_index],
        cache.backbone.window_seconds,
        lambda samples: augmenter.degrade_audio(samples, rng).samples,
    )

"""The data bundle: the directory of corpora that the default model is trained on, and its held-out sets."""

import zlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from voicelex.audio.windows import load_samples
from voicelex.datasets.corpora.common_voice import read_common_voice
from voicelex.datasets.corpora.crema_d import read_crema_d
from voicelex.datasets.corpora.emo_db import read_emo_db
from voicelex.datasets.corpora.libritts import read_libritts
from voicelex.datasets.corpora.pvqd import read_pvqd
from voicelex.datasets.corpora.speechocean import read_speechocean
from voicelex.datasets.labels import Dataset, LabeledSpeaker
from voicelex.errors import DataError
from voicelex.manifests.directories import find_audio_files

SOUND_KINDS = ("noise", "sounds", "music", "rooms")

_CORPUS_READERS: dict[str, Callable[[Path], Dataset]] = {
    "common-voice": read_common_voice,
    "crema-d": read_crema_d,
    "emo-db": read_emo_db,
    "pvqd": read_pvqd,
    "speechocean762": read_speechocean,
}
_REQUIRED_SUBDIRECTORIES = ("librispeech", "libritts-r", "libritts-p", *_CORPUS_READERS, *SOUND_KINDS)
_HELD_OUT_SOUNDS = frozenset(
    "city summer-night rain rooster chainsaw sugar-plum-fairy rymer-auditorium".split()
)


def is_data_bundle(directory: Path) -> bool:
    """Return whether `directory` has a subdirectory for each corpus and each kind of sound."""
    return all((directory / name).is_dir() for name in _REQUIRED_SUBDIRECTORIES)


def read_data_bundle(directory: Path) -> Dataset:
    """Read all corpora of the bundle as one dataset, and mark the encoder's training speakers."""
    if not is_data_bundle(directory):
        raise DataError(f"{directory} must contain the directories {', '.join(_REQUIRED_SUBDIRECTORIES)}.")
    datasets = [
        read_libritts([directory / "librispeech", directory / "libritts-r"], directory / "libritts-p")
    ]
    datasets += [read_dataset(directory / name) for name, read_dataset in _CORPUS_READERS.items()]
    dataset = Dataset.concatenate(datasets)
    held_out_keys = {speaker.key for speaker in _select_held_out_speakers(dataset)}
    speakers = [
        replace(speaker, in_encoder_training_set=speaker.key not in held_out_keys)
        for speaker in dataset.speakers
    ]
    return replace(dataset, speakers=speakers)


def get_held_out_speakers(dataset: Dataset) -> list[LabeledSpeaker]:
    """Return the speakers that the default encoder is never trained on."""
    return [speaker for speaker in dataset.speakers if not speaker.in_encoder_training_set]


def load_noise_recordings(data_directory: Path, kind: str, *, held_out: bool) -> dict[str, np.ndarray]:
    """Load the bundle's non-speech recordings of one kind.

    Args:
        data_directory: The data bundle.
        kind: One of `SOUND_KINDS`. "rooms" are impulse responses.
        held_out: Whether to load the recordings reserved for evaluation, or those for training.

    Returns:
        16 kHz waveforms, keyed by path relative to the subdirectory `kind`, without the suffix.
    """
    directory = data_directory / kind
    recordings = {}
    for path in find_audio_files(directory):
        name = path.relative_to(directory).with_suffix("")
        is_held_out = name.parts[0] in _HELD_OUT_SOUNDS
        if is_held_out == held_out:
            recordings[name.as_posix()] = load_samples(path)
    return recordings


def _select_held_out_speakers(dataset: Dataset) -> list[LabeledSpeaker]:
    """Select dev-other, all of EMO-DB, a third of speechocean762 and a sixth of each other corpus.

    The sixth excludes LibriSpeech's speakers, because the initial encoder was trained on them.
    """
    held_out = []
    candidates_by_corpus = defaultdict(list)
    for speaker in dataset.speakers:
        path_components = {name for clip in speaker.clips for name in Path(clip).parts[-5:]}
        if speaker.split == "test" or "dev-other" in path_components:
            held_out.append(speaker)
        elif "librispeech" not in path_components:
            candidates_by_corpus[speaker.corpus].append(speaker)

    held_out += candidates_by_corpus.pop("speechocean762", [])[::3]
    for candidates in candidates_by_corpus.values():
        shuffled = sorted(candidates, key=lambda speaker: zlib.crc32(speaker.name.encode()))
        held_out += shuffled[::6]
    return held_out

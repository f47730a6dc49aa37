"""Cache keys for the three stages of distillation: teacher segments, teacher targets and training.

Each key hashes the code and the inputs of its stage, and the keys of the preceding stage. A change to any
of them therefore invalidates that stage and those after it.
"""

import hashlib
import inspect
from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import Path

import numpy as np

from voicelex.audio.source import Audio, to_clip
from voicelex.checkpoint.format import compute_fingerprint
from voicelex.datasets.corpora.harper_valley import Call
from voicelex.datasets.labels import Dataset, LabeledSpeaker
from voicelex.encoders.compact.model import CompactEncoder
from voicelex.training.augmentation.augmenter import Augmenter

_SEGMENT_MODULES = (
    "voicelex.audio.constants",
    "voicelex.encoders.backbone",
    "voicelex.training.distillation.phonetics",
    "voicelex.training.distillation.teacher_cache",
    "voicelex.training.distillation.teachers",
)
_TARGET_MODULES = (
    "voicelex.training.augmentation.effects",
    "voicelex.training.distillation.targets",
    "voicelex.training.distillation.teacher_probes",
    "voicelex.training.heads.ridge",
)
_TRAINING_MODULES = (
    "voicelex.encoders.measures",
    "voicelex.encoders.compact.spectrum",
    "voicelex.encoders.compact.network",
    "voicelex.datasets.corpora.harper_valley",
    "voicelex.training.augmentation.transmission",
    "voicelex.training.augmentation.vocal_events",
    "voicelex.training.gradient.loop",
    "voicelex.training.distillation.batches",
    "voicelex.training.distillation.crops",
    "voicelex.training.distillation.examples",
    "voicelex.training.distillation.trainer",
    "voicelex.training.distillation.losses",
    "voicelex.training.distillation.muon",
    "voicelex.training.distillation.student",
)


def compute_segments_key(speaker: LabeledSpeaker) -> str:
    """Compute the cache key of one speaker's teacher segments."""
    return compute_fingerprint({}, hash_modules(_SEGMENT_MODULES), _hash_clips(speaker.clips))


def compute_targets_key(dataset: Dataset, augmenter: Augmenter) -> str:
    """Compute the cache key of the teacher targets for `dataset`."""
    tensors = {"augmenter": _compute_augmenter_signature(augmenter)}
    labels = repr([dataset.labels, [speaker.sex for speaker in dataset.speakers]])
    segment_keys = [compute_segments_key(speaker) for speaker in dataset.speakers]
    return compute_fingerprint(tensors, hash_modules(_TARGET_MODULES), labels, *segment_keys)


def compute_training_key(
    targets_key: str, initial_encoder: CompactEncoder, calls: Sequence[Call], steps: int
) -> str:
    """Compute the cache key of the state of a training run."""
    sides = [side for call in calls for side in call]
    call_audio = _hash_clips(side.path for side in sides)
    call_times = repr([(side.delay_seconds, side.turns) for side in sides])
    modules = hash_modules(_TRAINING_MODULES)
    return compute_fingerprint(
        initial_encoder.to_tensors(), modules, targets_key, call_audio, call_times, str(steps)
    )


def _compute_augmenter_signature(augmenter: Augmenter) -> np.ndarray:
    """Return the levels of 200 seeded outputs, which depend on the augmenter's code and recordings."""
    rng = np.random.default_rng(0)
    waveforms = []
    for _ in range(200):
        samples = augmenter.sample_non_speech(8_000, rng)
        waveforms.append(augmenter.degrade_audio(samples, rng).samples)
    return np.abs(waveforms).mean(axis=1).round(3)


def hash_modules(module_names: Iterable[str]) -> str:
    """Hash the modules' source, and the current values of their constants, which callers can override."""
    texts = []
    for module_name in module_names:
        module = import_module(module_name)
        constants = {
            name: value
            for name, value in vars(module).items()
            if name.isupper() and isinstance(value, int | float | str | tuple | dict)
        }
        texts += [inspect.getsource(module), repr(constants)]
    return compute_fingerprint({}, *texts)


def _hash_clips(clips: Iterable[Audio]) -> str:
    """Hash the content and the time range of clips that are stored in files."""
    texts = []
    for clip in map(to_clip, clips):
        checksum = hashlib.sha256(Path(clip.audio).read_bytes()).hexdigest()
        texts.append(f"{checksum} {clip.start} {clip.duration}")
    return compute_fingerprint({}, *texts)

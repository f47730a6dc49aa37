"""An interrupted and resumed fine-tuning run on the two example clips, with a pool of a few examples."""

from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.support import MAN_PATH, WOMAN_PATH
from voicelex.audio.windows import load_samples
from voicelex.datasets.corpora.harper_valley import Call, CallSide
from voicelex.datasets.encoder_training_set import EncoderTrainingSet
from voicelex.datasets.labels import Dataset, Label, LabeledSpeaker
from voicelex.encoders.compact.network import DEFAULT_CHANNELS
from voicelex.runtime.serialization import load_default_pipeline
from voicelex.training.augmentation.augmenter import Augmenter
from voicelex.training.distillation import trainer as distillation
from voicelex.training.distillation.teacher_probes import TEACHER_PROJECTION_DIM, TRAITS
from voicelex.training.fine_tuning import pool, recipe, segments, student, targets, trainer
from voicelex.training.gradient import loop

STEP_COUNT = 10


@pytest.fixture(scope="module")
def initial_encoder():
    return load_default_pipeline("cpu").encoder


def compute_constant_targets(covered_segments, dataset, pooled, deltas):
    """Replace the Whisper probes, which need more speakers, with each clip's first statistic."""
    return torch.tensor(pooled[:, :1]).float().expand(-1, len(TRAITS) + TEACHER_PROJECTION_DIM)


@pytest.fixture(scope="module")
def resumed_run(initial_encoder, tmp_path_factory):
    """The fine-tuned encoder, and the steps at which the state was saved."""
    for package in ("distillmos", "parselmouth", "silero_vad", "onnxruntime"):
        if not find_spec(package):  # Importing silero_vad would change torch's thread count.
            pytest.skip(f"fine-tuning needs {package}")
    paths = [Path(MAN_PATH), Path(WOMAN_PATH)]
    speakers = [LabeledSpeaker("libritts", path.stem, (path,)) for path in paths]
    call = Call(*(CallSide(path.stem, path, 0, ((0.5, 3),)) for path in paths))
    training_set = EncoderTrainingSet(Dataset(speakers, [Label(*speakers[0].key, None, "age", 30)]), [call])
    whisper = targets.WhisperStatistics({paths[0]: np.ones(4)}, np.zeros((1, 4)))
    cache_directory = tmp_path_factory.mktemp("cache")
    arguments = (training_set, whisper, Augmenter(), cache_directory, STEP_COUNT, torch.device("cpu"))
    save_state = loop._save_state
    saved_steps = []

    def save_and_interrupt_once(state_directory, progress, stateful_objects):
        save_state(state_directory, progress, stateful_objects)
        saved_steps.append(progress.step)
        if len(saved_steps) == 1:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in vars(pool) if name.startswith("_") and name.endswith("_COUNT")]:
            patch.setattr(pool, name, 2)
        patch.setattr(targets, "compute_pooled_targets", compute_constant_targets)
        patch.setattr(student, "STATISTICS_ROW_STRIDE", 1)
        patch.setattr(trainer, "INITIAL_SHARD_COUNT", 3)
        patch.setattr(trainer, "BATCH_SIZE", 24)
        patch.setattr(trainer, "LEARNING_RATE", 2e-4)
        patch.setattr(distillation, "CHECKPOINT_INTERVAL", STEP_COUNT // 2)
        patch.setattr(loop, "_save_state", save_and_interrupt_once)
        with pytest.raises(KeyboardInterrupt):
            recipe.fine_tune_encoder(initial_encoder, *arguments)
        # The second run fails unless it reads the segments and the targets from the cache.
        patch.setattr(segments, "_label_speaker", None)
        patch.setattr(recipe, "compute_fine_tuning_targets", None)
        return recipe.fine_tune_encoder(initial_encoder, *arguments), saved_steps


@pytest.fixture(scope="module")
def features_before_and_after(initial_encoder, resumed_run, woman_samples):
    encoder, _ = resumed_run
    samples = torch.from_numpy(woman_samples)[None]
    return initial_encoder(samples), encoder(samples)


def test_fine_tune_encoder_resumes_from_saved_step(resumed_run):
    _, saved_steps = resumed_run
    assert saved_steps == [STEP_COUNT // 2, STEP_COUNT]


def test_fine_tune_encoder_preserves_voice_outputs(resumed_run, features_before_and_after):
    encoder, _ = resumed_run
    before, after = features_before_and_after
    assert encoder.channels == DEFAULT_CHANNELS
    assert (before.embedding * after.embedding).sum() > 0.98
    torch.testing.assert_close(after.measures[0, :3], before.measures[0, :3], rtol=0.05, atol=0)


def test_compute_fine_tuning_targets_shares_only_speaker_level_values(initial_encoder, monkeypatch):
    monkeypatch.setattr(targets, "compute_pooled_targets", compute_constant_targets)
    dataset = Dataset(
        [LabeledSpeaker("libritts", "0", ("a", "b", "c")), LabeledSpeaker("common-voice-2017", "1", ("d",))],
        [],
    )
    samples = load_samples(WOMAN_PATH)
    clip_segments = [
        SimpleNamespace(
            speaker_index=speaker_index,
            teacher_segment=SimpleNamespace(clip_index=clip_index),
            samples=samples,
        )
        for speaker_index, clip_index in [(0, 0), (0, 1), (0, 2), (1, 0)]
    ]
    whisper = targets.WhisperStatistics({"a": np.array([1.0]), "c": np.array([3.0])}, np.zeros((1, 1)))
    result = targets.compute_fine_tuning_targets(initial_encoder, clip_segments, dataset, whisper)

    np.testing.assert_array_equal(result.segment_traits[:, 0], [1, np.nan, 3, np.nan])
    np.testing.assert_array_equal(result.segment_states[:, 0], [1, 2, 3, np.nan])
    np.testing.assert_array_equal(result.speaker_traits[:, 0], [2, np.nan])
    assert result.has_speaker_id.tolist() == [True, False]

import pytest

from voicelex.audio.source import Clip
from voicelex.datasets.labels import Dataset, Label, LabeledSpeaker
from voicelex.runtime.serialization import load_default_pipeline
from voicelex.training.augmentation.augmenter import Augmenter
from voicelex.training.distillation import cache_keys, recipe, teacher_cache, teacher_probes, trainer


def compute_keys(encoder, augmenter, clip_path, labels=()):
    speaker = LabeledSpeaker("corpus", "1", (clip_path,))
    targets_key = cache_keys.compute_targets_key(Dataset([speaker], list(labels)), augmenter)
    return {
        "segments": cache_keys.compute_segments_key(speaker),
        "targets": targets_key,
        "training": cache_keys.compute_training_key(targets_key, encoder, [], 100),
    }


@pytest.fixture(scope="module")
def clip_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("clips") / "a.wav"
    path.write_bytes(b"first")
    return path


@pytest.fixture(scope="module")
def stage_finder(clip_path):
    """A function that returns the stages whose keys differ from those computed at set-up."""
    encoder = load_default_pipeline("cpu").encoder
    augmenter = Augmenter()
    original_keys = compute_keys(encoder, augmenter, clip_path)

    def find_invalidated_stages(labels=(), initial_encoder=encoder, clip=clip_path):
        keys = compute_keys(initial_encoder, augmenter, clip, labels)
        return [stage for stage, key in keys.items() if key != original_keys[stage]]

    return find_invalidated_stages


def test_cache_keys_are_deterministic(stage_finder):
    assert stage_finder() == []


def test_cache_keys_loss_weight_invalidates_only_training(stage_finder, monkeypatch):
    monkeypatch.setitem(trainer.LOSS_WEIGHTS, "pitch", 1.0)
    assert stage_finder() == ["training"]


def test_cache_keys_initial_encoder_invalidates_only_training(stage_finder):
    assert stage_finder(initial_encoder=recipe.create_random_encoder()) == ["training"]


def test_cache_keys_time_range_invalidates_all_stages(stage_finder, clip_path):
    assert stage_finder(clip=Clip(clip_path, start=1.0)) == ["segments", "targets", "training"]


def test_cache_keys_projection_dim_invalidates_targets_and_training(stage_finder, monkeypatch):
    monkeypatch.setattr(teacher_probes, "TEACHER_PROJECTION_DIM", 10)
    assert stage_finder() == ["targets", "training"]


def test_cache_keys_new_label_invalidates_targets_and_training(stage_finder):
    assert stage_finder(labels=[Label("corpus", "1", None, "age", 30)]) == ["targets", "training"]


def test_cache_keys_chunk_size_invalidates_all_stages(stage_finder, monkeypatch):
    monkeypatch.setattr(teacher_cache, "CHUNK_FRAMES", 10)
    assert stage_finder() == ["segments", "targets", "training"]


def test_cache_keys_audio_content_invalidates_all_stages(stage_finder, clip_path):
    original_content = clip_path.read_bytes()
    clip_path.write_bytes(b"other")
    try:
        assert stage_finder() == ["segments", "targets", "training"]
    finally:
        clip_path.write_bytes(original_content)

"""Overfits one small synthetic batch, which needs neither the teachers nor the data directory."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from tests.support import MAN_PATH, WOMAN_PATH
from voicelex.audio.constants import HOP_LENGTH
from voicelex.audio.windows import load_samples
from voicelex.encoders.compact.network import MIN_PITCH_HZ, PITCH_BINS_PER_OCTAVE, FrameOutput
from voicelex.runtime.serialization import load_default_pipeline
from voicelex.training.augmentation import effects
from voicelex.training.distillation import batches, recipe, trainer
from voicelex.training.distillation.examples import ExampleBatch
from voicelex.training.distillation.losses import compute_losses
from voicelex.training.distillation.targets import FrameTarget
from voicelex.training.distillation.teacher_cache import CHUNK_FRAMES
from voicelex.training.distillation.teacher_probes import TEACHER_PROJECTION_DIM, TRAITS
from voicelex.training.distillation.teachers import RESEMBLYZER_EMBEDDING_DIM

STEP_COUNT = 40
FRAME_COUNT = 24
SPEECH_FRAME_COUNT = 20
VOICED_FRAME_COUNT = 12
# Rows cycle through this many excerpts, so each clean copy has the same excerpt as its degraded row.
EXCERPT_COUNT = batches.CLEAN_COPY_COUNT

# These targets are far from the truth, so every output of the pretrained encoder has to change.
SYLLABLE_RATE = 12.0
PITCH_HZ = 400.0
HARMONICITY_DB = 28.0
JITTER_PERCENT = 7.0
NOISE_DB = 5.0
C50_DB = 0.0
MOS = 1.2
BANDWIDTH_HZ = 3_000.0
CODEC_BREATHINESS_DB = 5.0


def create_waveforms(rng):
    """Return the degraded and the clean waveforms, each of shape (rows, samples)."""
    recordings = [load_samples(MAN_PATH), load_samples(WOMAN_PATH)]
    length = FRAME_COUNT * HOP_LENGTH
    excerpts = [effects.sample_excerpt(recordings[index % 2], length, rng) for index in range(EXCERPT_COUNT)]
    clean = np.array([excerpts[row % EXCERPT_COUNT] for row in range(batches.BATCH_SIZE)])
    degraded = clean.copy()
    for row in range(batches.CLEAN_COPY_COUNT, batches.BATCH_SIZE):
        noise = rng.standard_normal(length, dtype=np.float32)
        degraded[row] = effects.apply_spectral_tilt(effects.add_noise(clean[row], noise, 10), 4)
    return F.normalize(torch.tensor(degraded), p=np.inf), F.normalize(torch.tensor(clean), p=np.inf)


def create_frame_targets():
    targets = torch.full((FRAME_COUNT, len(FrameTarget)), torch.nan)
    targets[:, [FrameTarget.SPEECH, FrameTarget.SYLLABLE_RATE]] = 0
    targets[:SPEECH_FRAME_COUNT, FrameTarget.SPEECH] = 1
    targets[:SPEECH_FRAME_COUNT, FrameTarget.SYLLABLE_RATE] = SYLLABLE_RATE
    targets[:VOICED_FRAME_COUNT, FrameTarget.PITCH] = PITCH_HZ
    targets[:VOICED_FRAME_COUNT, FrameTarget.HARMONICITY] = HARMONICITY_DB
    targets[:VOICED_FRAME_COUNT, FrameTarget.JITTER] = JITTER_PERCENT
    return targets.expand(batches.BATCH_SIZE, -1, -1)


def compute_prediction_errors(output, batch):
    """Measure each prediction's mean squared error, without using the losses under test."""
    speech_frames = output.frame_outputs[:, :SPEECH_FRAME_COUNT]
    voiced_frames = output.frame_outputs[:, :VOICED_FRAME_COUNT]
    probabilities = output.frame_outputs.sigmoid()
    pitch_bins = output.pitch_logits[:, :VOICED_FRAME_COUNT].argmax(-1)
    brightness_db, breathiness_db = output.timbre_offsets[:, :VOICED_FRAME_COUNT].unbind(-1)
    is_voiced = batch.examples.frame_targets[..., FrameTarget.PITCH].isfinite()
    copy_count = batches.CLEAN_COPY_COUNT
    embeddings = F.normalize(output.embeddings)
    differences = {
        "speech": probabilities[..., FrameOutput.SPEECH] - batch.examples.speech_mask,
        "voiced": probabilities[..., FrameOutput.VOICED] - is_voiced.float(),
        "pitch": MIN_PITCH_HZ * 2 ** (pitch_bins / PITCH_BINS_PER_OCTAVE) - PITCH_HZ,
        "syllables": speech_frames[..., FrameOutput.SYLLABLES] - SYLLABLE_RATE,
        "harmonicity": voiced_frames[..., FrameOutput.HARMONICITY] - HARMONICITY_DB,
        "jitter": voiced_frames[..., FrameOutput.JITTER] - JITTER_PERCENT,
        "brightness": voiced_frames[..., FrameOutput.BRIGHTNESS] - brightness_db,
        "breathiness": voiced_frames[..., FrameOutput.BREATHINESS] - (breathiness_db - CODEC_BREATHINESS_DB),
        "snr": speech_frames[..., FrameOutput.NOISE].mean(1) - NOISE_DB,
        "frame_noise": speech_frames[..., FrameOutput.NOISE] - NOISE_DB,
        "c50": speech_frames[..., FrameOutput.C50].mean(1) - C50_DB,
        "bandwidth": speech_frames[..., FrameOutput.BANDWIDTH].mean(1) - BANDWIDTH_HZ,
        "music": speech_frames[..., FrameOutput.MUSIC].sigmoid() - 1,
        "clipped": speech_frames[..., FrameOutput.CLIPPED].sigmoid() - 1,
        "overlap": speech_frames[..., FrameOutput.OVERLAP].sigmoid() - 1,
        "dropouts": speech_frames[..., FrameOutput.DROPOUT].sigmoid() - 1,
        "mos": 1 + 4 * speech_frames[..., FrameOutput.MOS].mean(1).sigmoid() - MOS,
        "chunk_states": output.chunk_states - batch.whisper_states,
        "mean_states": output.mean_states - batch.whisper_states.mean(1),
        "traits": output.traits - batch.traits[: batches.WHISPER_ROWS_END],
        "same_speaker": embeddings[:copy_count] - embeddings[copy_count : 2 * copy_count],
        "consistency": output.pooled[:copy_count] - output.pooled[copy_count : 2 * copy_count],
    }
    for name, speaker_output in {"speaker": output.speaker, "nested_speaker": output.nested_speaker}.items():
        is_misclassified = speaker_output.class_similarities.argmax(1) != batch.speaker_classes
        differences[f"{name}_class"] = is_misclassified.float()
        unit_embeddings = F.normalize(speaker_output.teacher_embeddings)
        differences[f"{name}_embedding"] = unit_embeddings - batch.speaker_embeddings
    return {name: difference.square().mean().item() for name, difference in differences.items()}


def train_student(initial_encoder, batch, steps):
    sampler = SimpleNamespace(segments=[], class_count=EXCERPT_COUNT, sample_batch=lambda rng: batch)
    return trainer.distill_encoder(initial_encoder, sampler, steps, None, torch.device("cpu"))


@torch.no_grad()
def predict_batch(student, batch):
    torch.manual_seed(0)  # Fixes the dropout mask and the spectral floor.
    return student(batch)


@pytest.fixture(scope="module")
def batch():
    torch.manual_seed(0)
    samples, clean_samples = create_waveforms(np.random.default_rng(0))
    row_count = batches.BATCH_SIZE
    excerpt_indices = torch.arange(row_count) % EXCERPT_COUNT
    embeddings = F.normalize(torch.randn(EXCERPT_COUNT, RESEMBLYZER_EMBEDDING_DIM))[excerpt_indices]
    states = torch.randn(EXCERPT_COUNT, 1, TEACHER_PROJECTION_DIM)[excerpt_indices]
    recording_targets = torch.tensor([-NOISE_DB, C50_DB, BANDWIDTH_HZ])
    examples = ExampleBatch(
        samples=samples,
        clean_samples=clean_samples,
        frame_targets=create_frame_targets(),
        noise_db=torch.full((row_count, FRAME_COUNT), NOISE_DB),
        clipped_fraction=torch.ones(row_count, FRAME_COUNT),
        overlap=torch.ones(row_count, FRAME_COUNT),
        dropout_fraction=torch.ones(row_count, FRAME_COUNT),
        recording_bounds=torch.stack([recording_targets - 1, recording_targets + 1], 1).repeat(
            row_count, 1, 1
        ),
        has_music=torch.ones(row_count),
        has_clipping_label=torch.ones(row_count),
        min_source_snr_db=torch.full((row_count,), 40.0),
        codec_breathiness_db=torch.full((row_count,), CODEC_BREATHINESS_DB),
        mos=torch.full((row_count,), MOS),
    )
    return batches.Batch(
        examples=examples,
        speaker_classes=excerpt_indices[list(batches.CLASSIFIED_ROWS)],
        has_speaker_id=torch.ones(len(batches.CLASSIFIED_ROWS), dtype=torch.bool),
        speaker_embeddings=embeddings[: batches.SYNTHETIC_ROWS_END],
        whisper_states=states[: batches.REAL_ROWS_END].repeat(1, FRAME_COUNT // CHUNK_FRAMES, 1),
        traits=torch.randn(EXCERPT_COUNT, len(TRAITS))[excerpt_indices],
    )


@pytest.fixture(scope="module")
def initial_encoder():
    return load_default_pipeline("cpu").encoder


@pytest.fixture(scope="module")
def output_before(initial_encoder, batch):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(trainer, "LEARNING_RATE", 0.0)
        return predict_batch(train_student(initial_encoder, batch, 1), batch)


@pytest.fixture(scope="module")
def output_after(initial_encoder, batch):
    return predict_batch(train_student(initial_encoder, batch, STEP_COUNT), batch)


@pytest.mark.parametrize("name", trainer.LOSS_WEIGHTS)
def test_distill_encoder_reduces_each_loss(name, output_before, output_after, batch):
    loss_before = compute_losses(output_before, batch, margin=0.2)[name]
    loss_after = compute_losses(output_after, batch, margin=0.2)[name]
    assert 0 <= loss_after < 0.95 * loss_before


@pytest.mark.parametrize("name", trainer.LOSS_WEIGHTS)
def test_distill_encoder_moves_each_prediction_toward_its_target(name, output_before, output_after, batch):
    error_before = compute_prediction_errors(output_before, batch)[name]
    error_after = compute_prediction_errors(output_after, batch)[name]
    assert error_after < 0.95 * error_before


def test_compute_losses_ignores_classes_without_speaker_id(output_before, batch):
    anonymous_batch = batch._replace(has_speaker_id=torch.zeros_like(batch.has_speaker_id))
    assert compute_losses(output_before, anonymous_batch, margin=0.2)["speaker_class"] == 0


def test_distill_encoder_learns_from_random_weights(batch):
    encoder = recipe.create_random_encoder()
    errors_before = compute_prediction_errors(predict_batch(train_student(encoder, batch, 1), batch), batch)
    errors_after = compute_prediction_errors(predict_batch(train_student(encoder, batch, 6), batch), batch)
    for name in ("speech", "syllables", "pitch", "speaker_class", "speaker_embedding"):
        assert errors_after[name] < 0.95 * errors_before[name], name


def test_create_random_encoder_is_deterministic():
    np.testing.assert_equal(*(recipe.create_random_encoder().to_tensors() for _ in range(2)))
